"""Puts a kernel's call into the graph of torch.compile, without Dynamo reading the tracer."""

from typing import Any

from torch import Tensor
from torch._dynamo import nonstrict_trace
from torch._dynamo.comptime import comptime
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource

from ..errors import Error, InvalidArgumentError
from ..formats import Format, _parse
from ..language._kernel import KERNELS, Kernel
from ._epilogues import OPS
from ._kernel import STAND_IN, assembler, dispatch, form_of


def call_in_graph(kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    named = {name: _encoded(each) for name, each in kwargs.items()}
    ((form, parts),) = _call(kernel.key, [_encoded(each) for each in args], named).items()
    if isinstance(form, str):
        raise InvalidArgumentError(form)
    comptime(_guard_generation)
    return assembler(*form)(parts)


def _guard_generation(context: Any) -> None:
    """Dynamo does not see what the kernel reads from outside, but must compile again with it."""
    kernel = context.get_local("kernel")._i_will_not_complain_if_bc_breaks_VariableTracker()
    install_guard(AttrSource(kernel.source, "generation").make_guard(GuardBuilder.EQUALS_MATCH))


def call_with_epilogue_in_graph(
    name: str,
    kernel: Kernel,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    out: list[Tensor],
    arguments: tuple[Any, ...],
    has_rows: bool,
) -> list[Tensor]:
    named = {name: _encoded(each) for name, each in kwargs.items()}
    own, others = ([_encoded(each) for each in values] for values in (args, arguments))
    found = _call_with_epilogue(name, kernel.key, own, named, out, others, has_rows)
    ((error, parts),) = found.items()
    if error:
        raise InvalidArgumentError(error)
    comptime(_guard_generation)
    return [*parts]


def _encoded(value: object) -> object:
    """Dynamo lets neither a Format nor None through."""
    if value is None:
        return STAND_IN
    return STAND_IN + value._text if isinstance(value, Format) else value


def _decoded(value: object) -> object:
    if not (isinstance(value, str) and value[:1] == STAND_IN):
        return value
    return _parse(value[1:]) if value[1:] else None


def _dispatch(key: int, args: list[Any], kwargs: dict[str, Any]) -> dict[Any, list[Tensor]]:
    """Only tensors can leave it as values, so the form of the results, or an error, is a key."""
    named = {name: _decoded(each) for name, each in kwargs.items()}
    try:
        traced, parts = dispatch(KERNELS[key], tuple(map(_decoded, args)), named)
    except (Error, TypeError) as error:
        return {str(error): []}
    return {(form_of(traced), traced.returns_tuple): parts}


def _dispatch_with_epilogue(
    name: str,
    key: int,
    args: list[Any],
    kwargs: dict[str, Any],
    out: list[Tensor],
    arguments: list[Any],
    has_rows: bool,
) -> dict[str, list[Tensor]]:
    named = {name: _decoded(each) for name, each in kwargs.items()}
    own, others = (tuple(map(_decoded, values)) for values in (args, arguments))
    try:
        return {"": OPS[name].dispatch(key, own, named, out, others, has_rows)}
    except (Error, TypeError) as error:
        return {str(error): []}


_call = nonstrict_trace(_dispatch)
_call_with_epilogue = nonstrict_trace(_dispatch_with_epilogue)
