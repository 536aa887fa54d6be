"""Registers functions as custom ops, and calls them directly when nothing is tracing."""

from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Generic, TypeVar

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch.compiler import is_dynamo_compiling

from . import _work
from ._options import Options, OptionTable
from ._work import Work

Result = TypeVar("Result")

_LIBRARY = torch.library.Library("tilecast", "DEF")
_REAL_TYPES = (Tensor, torch.nn.Parameter)


def is_eager(tensor: Tensor) -> bool:
    """Whether a call may go round the dispatcher, which takes about as long as all the rest."""
    return (
        not is_dynamo_compiling()
        and type(tensor) in _REAL_TYPES
        and not tensor.is_meta
        and not _len_torch_dispatch_stack()
        and not _is_tracing()
        and not _are_functorch_transforms_active()
    )


def _first_tensor(arguments: tuple[Any, ...]) -> Tensor:
    first: Tensor = arguments[0][0] if type(arguments[0]) is list else arguments[0]
    return first


class Op(Generic[Result]):
    """The op tilecast::`name`, whose first argument is a tensor or a list of them.

    `run` and `fake` take the `arguments`, and then, if there is a table, a dict of its options.
    `run` takes a Work before them, and is skipped once that can be repeated.
    """

    def __init__(
        self,
        name: str,
        arguments: str,
        returns: str,
        run: Callable[Concatenate[Work, ...], Result],
        fake: Callable[..., Result],
        table: OptionTable | None = None,
    ) -> None:
        self._first_run = run
        self._name = name
        self._returns_list = returns == "Tensor[]"
        self._has_options = table is not None
        required = arguments.split(", ")
        schema = ", ".join(required + (table.schema() if table else []))
        names = list(table.kinds) if table else []

        def gathering_options(function: Callable[..., Result]) -> Callable[..., Result]:
            def call(*values: Any) -> Result:
                pairs = zip(names, values[len(required) :], strict=False)
                options = {name: value for name, value in pairs if value is not None}
                return function(*values[: len(required)], options)

            return call if table else function

        library: Any = _LIBRARY
        library.define(f"{name}({schema}) -> {returns}", tags=[torch.Tag.pt2_compliant_tag])
        library.impl(name, gathering_options(self.run), "CompositeExplicitAutograd")
        library.impl(name, torch.library.fallthrough_kernel, "Autograd")
        torch.library.register_fake(f"tilecast::{name}", gathering_options(fake), lib=library)
        self._overload: Callable[..., Result] = getattr(torch.ops.tilecast, name).default

    def run(self, *arguments: Any) -> Result:
        """Goes round the dispatcher."""
        results: Any = _work.repeats.run(self._name, arguments)
        if results is None:
            work = Work(_first_tensor(arguments))
            made: Any = self._first_run(work, *arguments)
            results = made if self._returns_list else [] if made is None else [made]
            work.keep(self._name, arguments, results)
        result: Any = results if self._returns_list else results[0] if results else None
        return result  # type: ignore[no-any-return]

    def __call__(self, *arguments: Any) -> Result:
        if is_eager(_first_tensor(arguments)):
            return self.run(*arguments)
        if not self._has_options:
            return self._overload(*arguments)
        options: Options = arguments[-1]
        return self._overload(*arguments[:-1], **options)


def no_result(*_: Any) -> None:
    """The fake of an op that only writes to its arguments."""


def is_e8m0(tensor: Tensor) -> bool:
    return tensor.dtype == torch.float8_e8m0fnu


def _copy_bits(_: Work, tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.view(torch.uint8).clone().view(dtype)


#: Unlike a view, this keeps E8M0 out of the kernels that Inductor generates.
_copy_bits_op = Op(
    "copy_bits",
    "Tensor tensor, ScalarType dtype",
    "Tensor",
    _copy_bits,
    lambda tensor, dtype: torch.empty_like(tensor, dtype=dtype),
)


def without_e8m0(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Inductor fails on an op that writes to an argument and has one of E8M0. It gets bytes."""
    return [
        _copy_bits_op(each, torch.uint8) if is_e8m0(each) and not is_eager(each) else each
        for each in tensors
    ]


def copy_e8m0_back(tensors: Sequence[Tensor], written: Sequence[Tensor]) -> None:
    """Takes the argument and the result of without_e8m0()."""
    for tensor, staged in zip(tensors, written, strict=True):
        if staged.dtype != tensor.dtype:
            tensor.copy_(_copy_bits_op(staged, tensor.dtype))
