"""Puts a kernel's call into the graph of torch.compile, without Dynamo reading the tracer."""

from typing import Any

from torch._dynamo import nonstrict_trace

from ..formats import Format, _parse
from ..language._kernel import KERNELS, Kernel
from ._kernel import STAND_IN, dispatch


def call_in_graph(kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    named = {name: _encoded(each) for name, each in kwargs.items()}
    return _call(kernel.key, [_encoded(each) for each in args], named)


def _encoded(value: object) -> object:
    return STAND_IN + value._text if isinstance(value, Format) else value


def _decoded(value: object) -> object:
    return _parse(value[1:]) if isinstance(value, str) and value[:1] == STAND_IN else value


def _dispatch(key: int, args: list[Any], kwargs: dict[str, Any]) -> Any:
    named = {name: _decoded(each) for name, each in kwargs.items()}
    return dispatch(KERNELS[key], tuple(map(_decoded, args)), named)


_call = nonstrict_trace(_dispatch)
