"""Users' own programs in the `tile` dialect."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from .. import _native
from ..errors import InvalidArgumentError
from ._buffers import check_tensor, check_type, plain
from ._ops import Op, copy_e8m0_back, is_e8m0, no_result, without_e8m0
from ._parts import logical_shape
from ._work import Work

_parsed = functools.lru_cache(maxsize=256)(_native.Program)


class Program:
    """A kernel written in the `tile` dialect; see docs/kernels.md."""

    def __init__(self, text: str) -> None:
        """Parses and verifies `text`. The error for a wrong program has its line and column."""
        check_type("Program", "text", text, str)
        self._written = [bool(each) for each in _parsed(text).written_views()]
        self._text = text

    def __call__(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        scalars: Sequence[float] = (),
        *,
        domain: Sequence[int] | None = None,
    ) -> None:
        """Runs the program, whose views take `inputs` and then `outputs`, in order.

        The program's text says which of them it writes. `domain` is (rows, width), by default
        those of the first tensor.
        """
        for name, tensors in (("inputs", inputs), ("outputs", outputs)):
            if not isinstance(tensors, list | tuple):
                raise TypeError(
                    f"tilecast.torch.Program: {name} is {type(tensors)}, but must be a list"
                )
            for tensor in tensors:
                check_tensor("Program", f"one of the {name}", tensor)
        if len(outputs) == 0 or (domain is not None and len(domain) != 2):
            raise InvalidArgumentError(
                "tilecast.torch.Program: there must be an output, and a domain is (rows, width)"
            )
        views = [*inputs, *outputs]
        if len(views) != len(self._written):
            raise InvalidArgumentError(
                f"tilecast.torch.Program: there are {len(views)} inputs and outputs, but the "
                f"program has {len(self._written)} views"
            )
        first = views[0]
        if domain is None:
            check_tensor("Program", "the first tensor", first, rank=1)
            domain = first.shape[:-1].numel(), logical_shape(first)[-1]
        floats = [float(scalar) for scalar in scalars]
        e8m0 = [is_e8m0(view) for view in views]
        read = [view for view, written in zip(views, self._written, strict=True) if not written]
        targets = [view for view, written in zip(views, self._written, strict=True) if written]
        staged = without_e8m0("Program", targets)
        _op(staged, without_e8m0("Program", read), e8m0, self._text, domain[0], domain[1], floats)
        copy_e8m0_back("Program", targets, staged)


def _launch(
    work: Work,
    targets: list[Tensor],
    read: list[Tensor],
    e8m0: list[bool],
    text: str,
    rows: int,
    width: int,
    scalars: list[float],
) -> None:
    program = _parsed(text)
    tensors = iter(read), iter(targets)
    views = []
    for i, written in enumerate(program.written_views()):
        view = next(tensors[written])
        view = view.view(torch.float8_e8m0fnu) if e8m0[i] else view
        views.append(plain(f"view {i}", view, bool(written)))
    work.call(program.launch, rows, width, views, scalars)
    work.wrote(*targets)


_op = Op(
    "launch_program",
    "Tensor(a!)[] targets, Tensor[] read, bool[] e8m0, str text, SymInt rows, SymInt width, "
    "float[] scalars",
    "()",
    _launch,
    no_result,
    call="Program",
)
