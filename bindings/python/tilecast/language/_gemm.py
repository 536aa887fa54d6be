"""Functions that run inside a GEMM: its epilogue, and the decoder of a format's weights."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from .._definitions import BLOCKS, CONTAINERS, SCALE_DTYPES, Definition
from ..formats import Format
from ._arguments import Array
from ._kernel import Kernel
from ._places import refuse
from ._traced import Traced
from ._tracing import place_of, trace_alone, trace_slot
from ._values import Value

#: A format is traced at both, to show that its text suits any width.
_WIDTHS = (768, 1024)


class _InGemm(Kernel):
    _tracer = staticmethod(trace_slot)


class BoundEpilogue(NamedTuple):
    """An epilogue with its operands."""

    kernel: Kernel
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Epilogue:
    """A function of a GEMM's accumulator. Calling it binds its other arguments."""

    def __init__(self, function: Callable[..., object]) -> None:
        functools.update_wrapper(self, function)
        self._kernel = _InGemm(function)

    def __call__(self, *args: Any, **kwargs: Any) -> BoundEpilogue:
        return BoundEpilogue(self._kernel, args, kwargs)


def epilogue(function: Callable[..., object]) -> Epilogue:
    """Makes an epilogue of a function of the accumulator, or if gated of the gate and up.

    It returns the result, and after that any extra outputs. docs/kernels.md is the manual.
    """
    return Epilogue(function)


def custom_format(
    name: str, encode: Callable[[Value], tuple[Value, Value]], decode: Callable[..., Value]
) -> Format:
    """Defines a format for weights, by two functions that are written with tilecast.language.

    `encode(x)` gives codes of 4 or 8 bits, and a scale for each 16, 32, 64 or 128 columns.
    `decode(codes, scales)` gives each value from its own code and scale.
    """
    encoder = _for_any_width(encode, functools.partial(_trace_encoder, encode))
    codes, scales = (result.memories[0] for result in encoder.results)
    block = codes.columns // scales.columns

    def trace_decoder(width: int) -> Traced:
        given = {
            "codes": Array(codes.dtype, (2, width), supplied=True),
            "scales": Array(
                scales.dtype, (2, width // block), supplied=True, repeated=(block, width)
            ),
        }
        return trace_slot(_by_position(decode, 2), given)

    decoder = _for_any_width(decode, trace_decoder)
    definition = Definition(codes.dtype, scales.dtype, block, encoder.text, decoder.text)
    return Format(name, definition=definition.register())


def _by_position(function: Callable[..., object], count: int) -> Callable[..., object]:
    """Lets the text name the arguments as a Definition expects, not as their author does."""
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        refuse(
            f"the function must take {'codes and scales' * (count - 1) or 'x'}", place_of(function)
        )
    return functools.wraps(function)(lambda **given: function(*given.values()))


def _trace_encoder(encode: Callable[..., object], width: int) -> Traced:
    traced = trace_alone(_by_position(encode, 1), {"x": Array("fp32", (2, width))})
    parts = [r.memories[0] for r in traced.results if not r.format and r.memories[0].by_row]
    if traced.written or len(traced.results) != 2 or len(parts) != 2:
        traced.refuse("encode must return the codes and the scales, and leave its argument alone")
    codes, scales = parts
    if codes.dtype not in CONTAINERS or codes.columns != width:
        traced.refuse(
            f"the codes are {codes.dtype}, but there must be one for each value, converted with "
            f".to() to one of: {', '.join(CONTAINERS)}"
        )
    if scales.dtype not in SCALE_DTYPES or width / scales.columns not in BLOCKS:
        traced.refuse(
            f"the scales are {scales.dtype}, but there must be one for each block of 16, 32, 64 or "
            f"128 values, in one of: {', '.join(SCALE_DTYPES)}"
        )
    if [traced.names[each] for each in traced.tensors] != ["x", "result0", "result1"]:
        traced.refuse("encode must compute both the codes and the scales from all of its argument")
    return traced


def _for_any_width(function: Callable[..., object], trace_at: Callable[[int], Traced]) -> Traced:
    first, second = map(trace_at, _WIDTHS)
    if first.text != second.text:
        refuse("a format serves any width, so this cannot depend on it", place_of(function))
    first.program  # noqa: B018 - Errors can show the author's line only now.
    return first
