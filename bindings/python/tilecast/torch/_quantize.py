"""Quantization."""

from typing import Unpack

import torch
from torch import Tensor

from .. import _abi, _native
from .._layout import Layout, Shape, layout_of
from ..errors import InvalidArgumentError, UnsupportedError
from ..formats import Format, _as_format
from ._buffers import add_workspace, buffer, check_tensor, place_of, plain
from ._ops import Op, copy_e8m0_back, is_eager, mark_written, no_result, without_e8m0
from ._options import QUANTIZE_INPUTS, QUANTIZE_OPTIONS, WRITTEN, Options, QuantizeOptions
from ._parts import (
    Allocation,
    allocate,
    blocks_would_span_matrices,
    describe,
    describe_matrices,
    part_names,
    plan,
    result_of,
)
from ._quantized import QuantizedTensor, assemble

_CURRENT_SCALING = (_abi.OPTIONS["current_scaling"], 1)
_SCALE, _AMAX = _abi.SLOTS["scale"], _abi.SLOTS["amax"]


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
    check_tensor("quantize", "x", x, 1)
    if not options and out is None and not format.stochastic:
        return assemble(format, x.dtype, _quantize_op(x, format._text, options))

    given = QUANTIZE_OPTIONS.given("quantize", options)
    _check_options(format, given, out)
    if format.stochastic and "random_state" not in given:
        given["random_state"] = torch.randint(2**47, (2,), dtype=torch.int64, device=x.device)
    amaxes = (
        _split_amax(format, given["amax"]) if format.name == "nvfp4" and "amax" in given else {}
    )
    if out is not None:
        parts = _parts_of(out, format, part_names(format, _computes_amax(format, given)))
        kept = _parts_of(out, format, list(amaxes))
        written = without_e8m0(parts)
        _quantize_into_op(x, written, format._text, given)
        copy_e8m0_back(parts, written)
        for part, amax in zip(kept, amaxes.values(), strict=True):
            if part is not amax:
                part.copy_(amax)
        return out

    inputs = {name: value for name, value in given.items() if name not in WRITTEN}
    if len(inputs) == len(given):
        parts = _quantize_op(x, format._text, given)
    elif is_eager(x):
        parts = _quantize(x, format._text, given)
        _mark_options_written(given)
    else:
        parts = _empty_op(x, format._text, inputs)
        _quantize_into_op(x, parts, format._text, given)
        parts = _bytes_as_e8m0(parts)
    result = assemble(format, x.dtype, parts)
    if amaxes:
        result.amax, result.columnwise_amax = amaxes["amax"], amaxes.get("columnwise_amax")
    return result


def check_scaling(call: str, format: Format, options: Options) -> None:
    for name, formats in (("scale", ("fp8-tensor",)), ("amax", ("fp8-tensor", "nvfp4"))):
        if name in options and format.name not in formats:
            raise InvalidArgumentError(
                f"tilecast.torch.{call}: {name} is given, but is for {' and '.join(formats)}, not "
                + format.name
            )
    if "scale" in options and "amax" in options:
        raise InvalidArgumentError(f"tilecast.torch.{call}: give scale or amax, but not both")


def _check_options(format: Format, options: Options, out: QuantizedTensor | None) -> None:
    check_scaling("quantize", format, options)
    problem = None
    if "amax_output" in options and (format.name == "nvfp4" or _computes_amax(format, options)):
        problem = "amax_output is not for nvfp4, nor for fp8-tensor with no scale; see result.amax"
    elif "noop" in options and out is None:
        problem = "noop needs out, since a new result would hold nothing"
    elif "random_state" in options and not format.stochastic:
        problem = "random_state is given, but needs Format(..., stochastic=True)"
    elif "amax" in options and options["amax"].numel() != 1 + format.hadamard:
        problem = (
            f"amax has {options['amax'].numel()} elements, but needs {1 + format.hadamard}, as "
            "compute_amax() gives for this format"
        )
    if problem:
        raise InvalidArgumentError(f"tilecast.torch.quantize: {problem}")


def _computes_amax(format: Format, options: Options) -> bool:
    tensor_wide = format.name in ("fp8-tensor", "nvfp4")
    return tensor_wide and "scale" not in options and "amax" not in options


def _split_amax(format: Format, amax: Tensor) -> dict[str, Tensor]:
    return {"amax": amax[:1], "columnwise_amax": amax[1:]} if format.hadamard else {"amax": amax}


def _parts_of(out: QuantizedTensor, format: Format, names: list[str]) -> list[Tensor]:
    if not isinstance(out, QuantizedTensor) or out.format._text != format._text:
        raise InvalidArgumentError(
            f"tilecast.torch.quantize: out is {getattr(out, 'format', type(out))}, but must be a "
            f"QuantizedTensor in {format}"
        )
    parts = [getattr(out, name) for name in names]
    for name, part in zip(names, parts, strict=True):
        check_tensor("quantize", f"out.{name}", part)
    return parts


def scale_from_amax(layout: Layout, amax: Tensor) -> Tensor:
    """The factor of fp8-tensor, as current scaling derives it."""
    device, stream = place_of(amax)
    scale = amax.new_empty(1, dtype=torch.float32)
    no_data = (_abi.SLOTS["data"], 0, _abi.DTYPES[layout.dtype], (1, 0), 0, None)
    slots = [no_data, buffer("amax", _AMAX, amax), buffer("scale", _SCALE, scale)]
    _native.compute_scale(device, ((), slots), [*layout.options], stream)
    return scale


def scaling_slots(layout: Layout, options: Options) -> list[_abi.Buffer]:
    """The slots of the output that `scale`, `amax` and `amax_output` stand for."""
    slots = []
    if "scale" in options:
        slots.append(buffer("scale", _SCALE, options["scale"]))
    elif "amax" in options and layout.format.name == "nvfp4":
        amaxes = _split_amax(layout.format, options["amax"])
        slots += [buffer(name, _abi.SLOTS[name], amax) for name, amax in amaxes.items()]
    elif "amax" in options:
        slots.append(buffer("amax", _SCALE, scale_from_amax(layout, options["amax"])))
    if "amax_output" in options:
        slots.append(buffer("amax_output", _AMAX, options["amax_output"], written=True))
    return slots


def _launch_each_matrix(x: Tensor, parts: list[Tensor], layout: Layout, options: Options) -> None:
    if options or layout.format.columnwise or layout.format.scale_layout != "row-major":
        raise UnsupportedError(
            f"tilecast.torch.quantize: x has shape {list(x.shape)}, whose matrices are not whole "
            "fp8-blocks high. That needs rowwise data, row-major scales and no options; or else "
            "flatten x to a matrix"
        )
    device, stream = place_of(x)
    inputs = [plain("x", matrix) for matrix in x.flatten(0, -3)]
    outputs = describe_matrices(layout, {"data": parts[0], "scale_inv": parts[1]}, written=True)
    _native.quantize_list(device, inputs, outputs, [*layout.options], stream)


def _launch(
    x: Tensor, parts: list[Tensor], output: _abi.Tensor, layout: Layout, options: Options
) -> None:
    format = layout.format
    if blocks_would_span_matrices(format, x):
        return _launch_each_matrix(x, parts, layout, options)
    device, stream = place_of(x)
    source = plain("x", x)
    config: _abi.Config = [*layout.options]
    if _computes_amax(format, options):
        config.append(_CURRENT_SCALING)
    if options:
        config += QUANTIZE_OPTIONS.config(options)
        output[1].extend(scaling_slots(layout, options))
        # Only these can need scratch memory, and asking takes time.
        if "bias_gradient" in options or format.columnwise or format.group_size > 1024:
            size = _native.quantize_workspace_size(device, source, output, config)
            add_workspace(config, x, size)
    _native.quantize(device, source, output, config, stream)


def _result_shape(x: Tensor, options: Options) -> Shape:
    gated = options.get("gated") or options.get("activation") == "clamped-swiglu"
    if gated and "gradient" not in options:
        return (*x.shape[:-1], x.shape[-1] // 2)
    return x.shape


def _plan(x: Tensor, text: str, options: Options) -> tuple[Allocation, ...]:
    computes_amax = _computes_amax(layout_of(text).format, options)
    return plan(text, _result_shape(x, options), computes_amax)


def _empty(x: Tensor, text: str, options: Options) -> list[Tensor]:
    return allocate(x, _plan(x, text, options))


def _empty_with_bytes(x: Tensor, text: str, options: Options) -> list[Tensor]:
    """Has uint8 in place of E8M0; without_e8m0() says why."""
    allocations = [
        each._replace(dtype=torch.uint8) if each.dtype == torch.float8_e8m0fnu else each
        for each in _plan(x, text, options)
    ]
    return allocate(x, allocations)


def _bytes_as_e8m0(parts: list[Tensor]) -> list[Tensor]:
    return [p.view(torch.float8_e8m0fnu) if p.dtype == torch.uint8 else p for p in parts]


def _quantize(x: Tensor, text: str, options: Options) -> list[Tensor]:
    layout = layout_of(text)
    shape = _result_shape(x, options) if options else x.shape
    parts, output = result_of(text, shape, _computes_amax(layout.format, options)).allocate(x)
    _launch(x, parts, output, layout, options)
    return parts


def _quantize_into(x: Tensor, parts: list[Tensor], text: str, options: Options) -> None:
    layout = layout_of(text)
    names = part_names(layout.format, _computes_amax(layout.format, options))
    output = describe(layout, zip(names, _bytes_as_e8m0(parts), strict=True), written=True)
    _launch(x, parts, output, layout, options)
    mark_written(*parts)
    _mark_options_written(options)


def _mark_options_written(options: Options) -> None:
    mark_written(*[options[name] for name in WRITTEN if name in options])


# An op that writes to its arguments cannot also return a list, so that case takes two.
_ARGUMENTS = "Tensor x, str format"
_quantize_op = Op("quantize", _ARGUMENTS, "Tensor[]", _quantize, _empty, QUANTIZE_INPUTS)
_empty_op = Op(
    "empty_quantized", _ARGUMENTS, "Tensor[]", _empty_with_bytes, _empty_with_bytes, QUANTIZE_INPUTS
)
_quantize_into_op = Op(
    "quantize_into",
    "Tensor x, Tensor(parts!)[] parts, str format",
    "()",
    _quantize_into,
    no_result,
    QUANTIZE_OPTIONS,
)
