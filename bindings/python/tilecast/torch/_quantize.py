"""Quantization, and its ops."""

from collections.abc import Callable, Iterable
from typing import Unpack

import torch
from torch import Tensor

from .._layout import layout_of
from .._options import Options, computes_amax
from ..errors import InvalidArgumentError
from ..formats import Format, _as_format
from ._buffers import check_out, check_tensor
from ._ops import (
    Op,
    copy_e8m0_back,
    derived,
    is_e8m0,
    is_eager,
    no_result,
    sources_of_scales,
    without_e8m0,
)
from ._options import QUANTIZE_INPUTS, QUANTIZE_OPTIONS, WRITTEN, QuantizeOptions
from ._parts import Allocation, allocate, logical_shape, named_parts, new_result, part_names, plan
from ._quantize_call import call_quantize, check_arguments, result_shape, split_amax
from ._quantized import QuantizedTensor, assemble
from ._stacks import matrices_restart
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
    format = _as_format("tilecast.torch.quantize", format, takes_custom=True)
    if format.stochastic and options.get("random_state") is None:
        check_tensor("quantize", "x", x)
        options["random_state"] = torch.randint(2**47, (2,), dtype=torch.int64, device=x.device)
    if out is not None:
        given = check_arguments(x, format, options)

        def write(parts: list[Tensor]) -> None:
            _quantize_into_op(x, parts, format._text, given)

        return write_to("quantize", out, format, x.dtype, [x], given, write)
    if options and options.get("noop") is not None:
        raise InvalidArgumentError(
            "tilecast.torch.quantize: noop needs out, since a new result would hold nothing"
        )

    parts = _quantize_op.run_eagerly((x, format._text, options))
    if parts is None:
        parts = _trace(x, format, check_arguments(x, format, options))
    result = assemble(format, x.dtype, parts)
    if format._scaling == "nvfp4" and (amax := options.get("amax")) is not None:
        for name, cell in split_amax(format, amax).items():
            setattr(result, name, cell.clone())
    return result


def _trace(x: Tensor, format: Format, options: Options) -> list[Tensor]:
    inputs = {name: value for name, value in options.items() if name not in WRITTEN}
    sources = sources_of_scales("quantize", format, (x, inputs))
    if len(inputs) == len(options):
        return _quantize_op(x, format._text, options)
    # An op that writes to its arguments cannot also return a list.
    parts = _empty_op(x, format._text, inputs)
    _quantize_into_op(x, parts, format._text, options)
    named = named_parts(format, parts).values()
    return [derived("quantize", part, sources) if is_e8m0(part) else part for part in named]


def write_to(
    call: str,
    out: object,
    format: Format,
    dtype: torch.dtype,
    inputs: Iterable[object],
    options: Options,
    op: Callable[[list[Tensor]], None],
) -> QuantizedTensor:
    """Has `op` write the parts of `out`, which then holds values of `dtype`."""
    if not isinstance(out, QuantizedTensor) or out.format._text != format._text:
        raise InvalidArgumentError(
            f"tilecast.torch.{call}: out is {getattr(out, 'format', type(out))}, but must be a "
            f"QuantizedTensor in {format}"
        )
    if out.order != "standard":
        raise InvalidArgumentError(
            f"tilecast.torch.{call}: out is repacked, but must be in the standard order"
        )
    names = part_names(format, computes_amax(format, options))
    keeps_amax = format._scaling == "nvfp4" and "amax" in options
    amaxes = split_amax(format, options["amax"]) if keeps_amax else {}
    for name in (*names, *amaxes):
        check_tensor(call, f"out.{name}", getattr(out, name))
    for name in amaxes:
        if getattr(out, name).numel() != 1:
            raise InvalidArgumentError(
                f"tilecast.torch.{call}: out.{name} has shape {list(getattr(out, name).shape)}, "
                "but the result gets one amax; stack the results of its matrices instead"
            )

    parts = [getattr(out, name) for name in names]
    sources = sources_of_scales(call, format, (*inputs, options))
    written = without_e8m0(call, parts)
    op(written)
    copy_e8m0_back(call, parts, written, sources)
    for name, amax in amaxes.items():
        kept = getattr(out, name)
        if not (is_eager(kept) and is_eager(amax) and kept.data_ptr() == amax.data_ptr()):
            noop = options.get("noop")
            amax = amax if amax.shape == kept.shape else amax.view_as(kept)
            kept.copy_(amax if noop is None else torch.where(noop.view(()) == 1, kept, amax))
    if out.dtype != dtype:
        # After a no-op it still holds the old values.
        out.dtype = torch.promote_types(out.dtype, dtype) if "noop" in options else dtype
    return out


def _plan(x: Tensor, text: str, options: Options) -> tuple[Allocation, ...]:
    with_amax = computes_amax(layout_of(text).format, options)
    return plan(text, result_shape(x, options), with_amax, x.dtype)


def _empty(x: Tensor, text: str, options: Options) -> list[Tensor]:
    return allocate(x, _plan(x, text, options))


def _as_bytes(parts: Iterable[Tensor]) -> list[Tensor]:
    """Has uint8 in place of E8M0; without_e8m0() says why."""
    return [part.view(torch.uint8) if is_e8m0(part) else part for part in parts]


def _new_result(work: Work, x: Tensor, text: str, options: Options) -> dict[str, Tensor]:
    with_amax = computes_amax(layout_of(text).format, options)
    return new_result(work, x, text, result_shape(x, options), with_amax)


def _quantize(work: Work, x: Tensor, text: str, options: Options) -> list[Tensor]:
    layout = layout_of(text)
    options = check_arguments(x, layout.format, options)
    parts = _new_result(work, x, text, options)
    call_quantize(work, x, layout, parts, options)
    return [*parts.values()]


def _check_out(x: Tensor, text: str, parts: dict[str, Tensor], options: Options) -> None:
    """The library sees only rows, so it would write one matrix's scales over a stack's."""
    layout, shape = layout_of(text), result_shape(x, options)
    if "data" not in parts or not any(
        matrices_restart(layout, each) for each in (shape, logical_shape(parts["data"], layout))
    ):
        return
    for (name, part), needed in zip(parts.items(), _plan(x, text, options), strict=True):
        if name in ("data", "scale_inv"):
            check_out("quantize", f"out.{name}", part, needed.shape)


def _quantize_into(work: Work, x: Tensor, parts: list[Tensor], text: str, options: Options) -> None:
    layout = layout_of(text)
    options = check_arguments(x, layout.format, options)
    named = named_parts(layout.format, parts)
    _check_out(x, text, named, options)
    call_quantize(work, x, layout, named, options)
    work.wrote(*parts)


_ARGUMENTS = "Tensor x, str format"
_quantize_op = Op("quantize", _ARGUMENTS, "Tensor[]", _quantize, _empty, QUANTIZE_INPUTS)
_empty_op = Op(
    "empty_quantized",
    _ARGUMENTS,
    "Tensor[]",
    lambda *arguments: _as_bytes(_new_result(*arguments).values()),
    lambda *arguments: _as_bytes(_empty(*arguments)),
    QUANTIZE_INPUTS,
    call="quantize",
)
_quantize_into_op = Op(
    "quantize_into",
    "Tensor x, Tensor(parts!)[] parts, str format",
    "()",
    _quantize_into,
    no_result,
    QUANTIZE_OPTIONS,
    call="quantize",
)
