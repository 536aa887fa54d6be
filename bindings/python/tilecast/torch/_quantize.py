"""Quantization, and its ops."""

from typing import Unpack

import torch
from torch import Tensor

from .._layout import layout_of
from ..errors import InvalidArgumentError
from ..formats import Format, _as_format
from ._buffers import check_tensor
from ._ops import Op, copy_e8m0_back, is_eager, no_result, without_e8m0
from ._options import QUANTIZE_INPUTS, QUANTIZE_OPTIONS, WRITTEN, Options, QuantizeOptions
from ._parts import Allocation, allocate, new_result, part_names, plan
from ._quantize_call import call_quantize, check_arguments, computes_amax, result_shape, split_amax
from ._quantized import QuantizedTensor, assemble
from ._work import Work


def quantize(
    x: Tensor,
    format: Format | str,
    *,
    out: QuantizedTensor | None = None,
    **options: Unpack[QuantizeOptions],
) -> QuantizedTensor:
    """Quantizes `x` (FP32, FP16 or BF16), after the fusions that the options name.

    The last dimension is the width, and the others are rows. fp8-tensor and nvfp4 first find the
    tensor's amax, unless `scale` or `amax` is given. The result is new, or is written to `out`.
    """
    format = _as_format("tilecast.torch.quantize", format)
    if format.stochastic and options.get("random_state") is None:
        check_tensor("quantize", "x", x)
        options["random_state"] = torch.randint(2**47, (2,), dtype=torch.int64, device=x.device)
    if out is not None:
        return _quantize_to(out, x, format, check_arguments(x, format, options))
    if options and options.get("noop") is not None:
        raise InvalidArgumentError(
            "tilecast.torch.quantize: noop needs out, since a new result would hold nothing"
        )

    if is_eager(x):
        parts = _quantize_op.run(x, format._text, options)
    else:
        parts = _trace(x, format, check_arguments(x, format, options))
    result = assemble(format, x.dtype, parts)
    if format.name == "nvfp4" and (amax := options.get("amax")) is not None:
        amaxes = split_amax(format, amax)
        result.amax, result.columnwise_amax = amaxes["amax"], amaxes.get("columnwise_amax")
    return result


def _trace(x: Tensor, format: Format, options: Options) -> list[Tensor]:
    inputs = {name: value for name, value in options.items() if name not in WRITTEN}
    if len(inputs) == len(options):
        return _quantize_op(x, format._text, options)
    # An op that writes to its arguments cannot also return a list.
    parts = _empty_op(x, format._text, inputs)
    _quantize_into_op(x, parts, format._text, options)
    return _bytes_as_e8m0(parts)


def _quantize_to(
    out: QuantizedTensor, x: Tensor, format: Format, options: Options
) -> QuantizedTensor:
    if not isinstance(out, QuantizedTensor) or out.format._text != format._text:
        raise InvalidArgumentError(
            f"tilecast.torch.quantize: out is {getattr(out, 'format', type(out))}, but must be a "
            f"QuantizedTensor in {format}"
        )
    names = part_names(format, computes_amax(format, options))
    keeps_amax = format.name == "nvfp4" and "amax" in options
    amaxes = split_amax(format, options["amax"]) if keeps_amax else {}
    for name in (*names, *amaxes):
        check_tensor("quantize", f"out.{name}", getattr(out, name))

    parts = [getattr(out, name) for name in names]
    written = without_e8m0(parts)
    _quantize_into_op(x, written, format._text, options)
    copy_e8m0_back(parts, written)
    for name, amax in amaxes.items():
        kept = getattr(out, name)
        if not is_eager(x) or kept.data_ptr() != amax.data_ptr():
            noop = options.get("noop")
            kept.copy_(amax if noop is None else torch.where(noop.view(()) == 1, kept, amax))
    return out


def _plan(x: Tensor, text: str, options: Options) -> tuple[Allocation, ...]:
    return plan(text, result_shape(x, options), computes_amax(layout_of(text).format, options))


def _empty(x: Tensor, text: str, options: Options) -> list[Tensor]:
    return allocate(x, _plan(x, text, options))


def _empty_with_bytes(x: Tensor, text: str, options: Options) -> list[Tensor]:
    """Has uint8 in place of E8M0; without_e8m0() says why."""
    allocations = [
        each._replace(dtype=torch.uint8) if each.dtype == torch.float8_e8m0fnu else each
        for each in _plan(x, text, options)
    ]
    return allocate(x, allocations)


def _empty_quantized(_: Work, x: Tensor, text: str, options: Options) -> list[Tensor]:
    return _empty_with_bytes(x, text, options)


def _bytes_as_e8m0(parts: list[Tensor]) -> list[Tensor]:
    return [p.view(torch.float8_e8m0fnu) if p.dtype == torch.uint8 else p for p in parts]


def _quantize(work: Work, x: Tensor, text: str, options: Options) -> list[Tensor]:
    layout = layout_of(text)
    options = check_arguments(x, layout.format, options)
    parts = new_result(x, text, result_shape(x, options), computes_amax(layout.format, options))
    call_quantize(work, x, layout, parts, options)
    return [*parts.values()]


def _quantize_into(work: Work, x: Tensor, parts: list[Tensor], text: str, options: Options) -> None:
    layout = layout_of(text)
    options = check_arguments(x, layout.format, options)
    names = part_names(layout.format, computes_amax(layout.format, options))
    call_quantize(work, x, layout, dict(zip(names, _bytes_as_e8m0(parts), strict=True)), options)
    work.wrote(*parts)


_ARGUMENTS = "Tensor x, str format"
_quantize_op = Op("quantize", _ARGUMENTS, "Tensor[]", _quantize, _empty, QUANTIZE_INPUTS)
_empty_op = Op(
    "empty_quantized", _ARGUMENTS, "Tensor[]", _empty_quantized, _empty_with_bytes, QUANTIZE_INPUTS
)
_quantize_into_op = Op(
    "quantize_into",
    "Tensor x, Tensor(parts!)[] parts, str format",
    "()",
    _quantize_into,
    no_result,
    QUANTIZE_OPTIONS,
)
