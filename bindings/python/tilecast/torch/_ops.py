"""Registers functions as custom ops, and calls them directly when nothing is tracing."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Concatenate, Generic, TypeVar

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch.compiler import is_dynamo_compiling
from torch.utils.checkpoint import SAC_IGNORED_OPS

from ..errors import Error, InvalidArgumentError
from ..formats import Format, _recipe_of
from . import _work
from ._buffers import DTYPES, dense_copy, has_own_memory
from ._gradients import differentiated, forbid_backward, in_forward_mode, may_be_differentiated
from ._options import OptionTable
from ._work import Work

Result = TypeVar("Result")
#: All that a module makes an op's arguments from: see repeated().
Sources = tuple[Any, ...]

_LIBRARY = torch.library.Library("tilecast", "FRAGMENT")
_BELOW_AUTOGRAD = torch._C._after_autograd_keyset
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


def repeated(sources: Sources) -> list[Tensor] | None:
    """Runs an op that was given such sources before, which spares making its arguments again."""
    return None if in_forward_mode() else _work.plans.run(None, sources, is_grad_enabled())


def _first_tensor(arguments: tuple[Any, ...]) -> Tensor:
    first = arguments[0]
    tensor: Tensor = first[0] if type(first) is list and first else first
    return tensor


def _tensors_in(values: Iterable[Any]) -> list[Tensor]:
    tensors = []
    for value in values:
        if isinstance(value, Tensor):
            tensors.append(value)
        elif type(value) in (list, dict):
            items = value.values() if type(value) is dict else value
            tensors += [item for item in items if isinstance(item, Tensor)]
    return tensors


class Op(Generic[Result]):
    """The op tilecast::`name`, whose first argument is a tensor or a list of them.

    `run` and `fake` take the `arguments`, and then, if there is a table, a dict of its options.
    `run` takes a Work before them, and is skipped once it has a plan. Errors name the op's
    argument `call` if it has one, and else the `call` given here, which by default is `name`.
    One called empty_* allocates results for another to write.
    """

    def __init__(
        self,
        name: str,
        arguments: str,
        returns: str,
        run: Callable[Concatenate[Work, ...], Result],
        fake: Callable[..., Result],
        table: OptionTable | None = None,
        *,
        call: str | None = None,
    ) -> None:
        self._first_run = run
        self._fake = fake
        self._name = name
        self._call = call or name
        self._returns_list = returns == "Tensor[]"
        required = arguments.split(", ")
        self._required = len(required)
        self._options = list(table.kinds) if table else None
        self._call_at = required.index("str call") if "str call" in required else None
        parameters = required + (table.schema() if table else [])
        self._written_at = [at for at, each in enumerate(parameters) if "!)" in each]

        library: Any = _LIBRARY
        schema = f"{name}({', '.join(parameters)}) -> {returns}"
        library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
        library.impl(name, self._backend_kernel, "CompositeExplicitAutograd")
        library.impl(name, self._autograd_kernel, "Autograd", with_keyset=True)
        torch.library.register_fake(f"tilecast::{name}", self._fake_kernel, lib=library)
        self._overload = getattr(torch.ops.tilecast, name).default
        if self._written_at or name.startswith("empty_"):
            # Selective checkpointing would repeat such a call from its results, and write nothing.
            SAC_IGNORED_OPS.add(self._overload)

    def __call__(self, *arguments: Any, sources: Sources | None = None) -> Result:
        if (results := self.run_eagerly(arguments, sources)) is not None:
            return self._unpack(results)
        result: Result
        if self._options is None:
            result = self._overload(*arguments)
        else:
            result = self._overload(*arguments[:-1], **arguments[-1])
        return result

    def run_eagerly(
        self, arguments: tuple[Any, ...], sources: Sources | None = None
    ) -> list[Tensor] | None:
        """Goes round the dispatcher; or gives None, having done nothing, if that is needed."""
        if not is_eager(_first_tensor(arguments)) or in_forward_mode():
            return None
        results = None if sources else _work.plans.run(self._name, arguments, is_grad_enabled())
        if results is not None:
            return results
        tensors = _tensors_in(arguments)
        if may_be_differentiated(tensors) or not all(map(has_own_memory, tensors)):
            return None
        return self._run_python(arguments, tensors, sources)

    def _run_python(
        self, arguments: tuple[Any, ...], tensors: list[Tensor], sources: Sources | None = None
    ) -> list[Tensor]:
        for tensor in tensors:
            if problem := _memory_problem(tensor):
                raise InvalidArgumentError(
                    f"tilecast.torch.{self._call_of(arguments)}: a tensor {problem}, but must "
                    "have its values in strided memory on cuda or cpu"
                )
        work = Work(_first_tensor(arguments))
        name, key = (None, sources) if sources else (self._name, arguments)
        try:
            return _work.plans.make(
                name, key, work, lambda: self._pack(self._first_run(work, *arguments))
            )
        except Error as error:
            # Name the user's call, and not the query of its workspace.
            source, colon, cause = str(error).partition(": ")
            if source == "tilecast.torch":
                source += f".{self._call_of(arguments)}"
            error.args = (source.removesuffix("_workspace_size") + colon + cause,)
            raise

    # The dispatcher passes options by position, and leaves out the last ones if they are None.

    def _backend_kernel(self, *values: Any) -> Result:
        arguments = self._gather_options(values)
        results = _work.plans.run(self._name, arguments, False)
        if results is None:
            results = self._run_python(arguments, _tensors_in(values))
        return self._unpack(results)

    def _autograd_kernel(self, keys: torch.DispatchKeySet, *values: Any) -> Result:
        # Compiled code calls this, and a second dispatch would double its cost.
        if not torch._is_functional_tensor(_first_tensor(values)):
            results = self.run_eagerly(self._gather_options(values))
            if results is not None:
                return self._unpack(results)
        call = self._call_of(values)
        written = _tensors_in(values[at] for at in self._written_at if at < len(values))
        sources = differentiated(call, _tensors_in(values), written)
        # This comes first, since autograd refuses writes to some views.
        forbid_backward(call, written, sources)
        with torch._C._AutoDispatchBelowAutograd():
            result: Result = self._overload.redispatch(keys & _BELOW_AUTOGRAD, *values)
        forbid_backward(call, self._pack(result), sources, by_scales=self is copy_op)
        return result

    def _fake_kernel(self, *values: Any) -> Result:
        # One meta tensor is enough to get here, and a result beside a real one would hold nothing.
        if len({tensor.is_meta for tensor in _tensors_in(values)}) > 1:
            raise InvalidArgumentError(
                f"tilecast.torch.{self._call_of(values)}: a tensor is on meta, but others are not"
            )
        return self._fake(*self._gather_options(values))

    def _gather_options(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        if self._options is None:
            return values
        pairs = zip(self._options, values[self._required :], strict=False)
        options = {name: value for name, value in pairs if value is not None}
        return *values[: self._required], options

    def _call_of(self, values: tuple[Any, ...]) -> str:
        return self._call if self._call_at is None else str(values[self._call_at])

    def _pack(self, result: Any) -> list[Tensor]:
        return list(result) if self._returns_list else [] if result is None else [result]

    def _unpack(self, results: list[Tensor]) -> Result:
        result: Any = results if self._returns_list else results[0] if results else None
        return result  # type: ignore[no-any-return]


def _memory_problem(tensor: Tensor) -> str | None:
    if not has_own_memory(tensor):
        return f"is a {type(tensor).__name__}"
    if tensor.is_nested:
        return "is nested"
    if tensor.layout != torch.strided:
        return f"is {tensor.layout}"
    if not (tensor.is_cuda or tensor.is_cpu):
        return f"is on {tensor.device}"
    return None


def no_result(*_: Any) -> None:
    """The fake of an op that only writes to its arguments."""


def is_e8m0(tensor: Tensor) -> bool:
    return tensor.dtype == torch.float8_e8m0fnu


def _copy(_: Work, tensor: Tensor, sources: list[Tensor], dtype: torch.dtype, call: str) -> Tensor:
    return dense_copy(tensor).view(dtype)


#: Copies bits. Unlike PyTorch's ops, this keeps E8M0 and FP4 out of the kernels that Inductor
#: generates. To autograd the copy also depends on `sources`, through `call`.
copy_op = Op(
    "copy",
    "Tensor tensor, Tensor[] sources, ScalarType dtype, str call",
    "Tensor",
    _copy,
    lambda tensor, sources, dtype, call: tensor.new_empty(tensor.shape, dtype=dtype),
)


def derived(call: str, result: Tensor, sources: list[Tensor]) -> Tensor:
    """For what `call` made of `sources` out of autograd's sight, so that a backward pass raises."""
    if not may_be_differentiated(sources):
        return result
    return copy_op(result, sources, result.dtype, call)


def sources_of_scales(call: str, format: Format, inputs: Iterable[Any]) -> list[Tensor]:
    """Autograd cannot follow codes that are bytes, so their scales must depend on the inputs."""
    recipe = _recipe_of(format)
    in_bytes = DTYPES[recipe.dtypes[0]] == torch.uint8
    if not (in_bytes and may_be_differentiated(sources := _tensors_in(inputs))):
        return []
    if format.scale_layout == "packed-ue8m0" or "int" in (recipe.scale_dtype or ""):
        raise InvalidArgumentError(
            f"tilecast.torch.{call}: an input requires a gradient, but {format} is all integers, "
            "so a backward pass would take it for a constant; call it under torch.no_grad()"
        )
    return sources


def without_e8m0(call: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Inductor fails on an op that writes to an argument and has one of E8M0. It gets bytes."""
    return [
        copy_op(each, [], torch.uint8, call) if is_e8m0(each) and not is_eager(each) else each
        for each in tensors
    ]


def copy_e8m0_back(
    call: str, tensors: Sequence[Tensor], written: Sequence[Tensor], sources: Sequence[Tensor] = ()
) -> None:
    """Takes the argument and the result of without_e8m0(), and that of sources_of_scales()."""
    for tensor, staged in zip(tensors, written, strict=True):
        if staged.dtype != tensor.dtype:
            tensor.copy_(copy_op(staged, [*sources], tensor.dtype, call))
