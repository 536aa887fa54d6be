"""A quantization's call into the library."""

import torch
from torch import Tensor

from .. import _abi, _native
from .._layout import Layout, Shape
from .._options import Options, check_scaling, computes_amax, is_gated
from ..errors import InvalidArgumentError, UnsupportedError
from ..formats import Format
from ._buffers import DATA, buffer, check_tensor, plain
from ._custom_formats import encode
from ._options import QUANTIZE_OPTIONS, WRITTEN
from ._parts import blocks_would_span_matrices, describe, describe_matrices
from ._work import Work

_SCALE, _AMAX = _abi.SLOTS["scale"], _abi.SLOTS["amax"]


def result_shape(x: Tensor, options: Options) -> Shape:
    if "gather_rows" in options:
        return options["gather_rows"].numel(), x.shape[-1]
    if is_gated(options) and "gradient" not in options:
        return (*x.shape[:-1], x.shape[-1] // 2)
    return x.shape


def split_amax(format: Format, amax: Tensor) -> dict[str, Tensor]:
    return {"amax": amax[:1], "columnwise_amax": amax[1:]} if format.hadamard else {"amax": amax}


def check_arguments(x: Tensor, format: Format, options: Options) -> Options:
    """Returns the options that are not None."""
    check_tensor("quantize", "x", x, rank=1)
    options = QUANTIZE_OPTIONS.given("tilecast.torch.quantize", options)
    check_scaling("tilecast.torch.quantize", format, options)
    problem = None
    if options and format.definition:
        problem = f"{next(iter(options))} is given, but the custom {format.name} takes no options"
    elif "amax_output" in options and (
        format._scaling == "nvfp4" or computes_amax(format, options)
    ):
        problem = "amax_output is not for nvfp4, nor for fp8-tensor with no scale; see result.amax"
    elif "gather_rows" in options and x.ndim != 2:
        problem = f"gather_rows is given, so x must be a matrix, but has shape {list(x.shape)}"
    elif "random_state" in options and not format.stochastic:
        problem = "random_state is given, but needs Format(..., stochastic=True)"
    elif "amax" in options and options["amax"].numel() != 1 + format.hadamard:
        problem = (
            f"amax has {options['amax'].numel()} elements, but needs {1 + format.hadamard}, as "
            "compute_amax() gives for this format"
        )
    if problem:
        raise InvalidArgumentError(f"tilecast.torch.quantize: {problem}")
    return options


def _scale_from_amax(work: Work, layout: Layout, amax: Tensor) -> Tensor:
    """The factor of fp8-tensor, as current scaling derives it."""
    scale = work.scratch(1, torch.float32)
    no_data = (DATA, 0, _abi.DTYPES[layout.dtype], (1, 0), 0, None)
    slots = [no_data, buffer("amax", _AMAX, amax), buffer("scale", _SCALE, scale)]
    cells: _abi.Tensor = (), slots
    config: _abi.Config = [*layout.options]
    work.call(_native.compute_scale, cells, config)
    return scale


def add_scaling_slots(work: Work, output: _abi.Tensor, layout: Layout, options: Options) -> None:
    """`scale`, `amax` and `amax_output` are slots of the output in C."""
    slots = output[1]
    if (scale := options.get("scale")) is not None:
        slots.append(buffer("scale", _SCALE, scale))
    elif (amax := options.get("amax")) is not None:
        if layout.format._scaling == "nvfp4":
            for name, cell in split_amax(layout.format, amax).items():
                slots.append(buffer(name, _abi.SLOTS[name], cell))
        else:
            slots.append(buffer("amax", _SCALE, _scale_from_amax(work, layout, amax)))
    if (raised := options.get("amax_output")) is not None:
        slots.append(buffer("amax_output", _AMAX, raised, written=True))


def call_quantize(
    work: Work, x: Tensor, layout: Layout, parts: dict[str, Tensor], options: Options
) -> None:
    """Takes the options that check_arguments() gives."""
    format = layout.format
    if format.definition:
        return encode(work, layout, x, parts)
    config = [*layout.options, *QUANTIZE_OPTIONS.config("quantize", options)]
    if blocks_would_span_matrices(layout, x):
        if options or format.columnwise or format.scale_layout != "row-major":
            raise UnsupportedError(
                f"tilecast.torch.quantize: x has shape {list(x.shape)}, whose matrices are not "
                "whole fp8-blocks high. That needs rowwise data, row-major scales and no options; "
                "or else flatten x to a matrix"
            )
        inputs = [plain("x", matrix) for matrix in x.flatten(0, -3)]
        outputs = describe_matrices(layout, parts, written=True)
        work.call(_native.quantize_list, inputs, outputs, config)
        return

    source, output = plain("x", x), describe(layout, parts, written=True)
    if computes_amax(format, options):
        config.append((_abi.OPTIONS["current_scaling"], 1))
    add_scaling_slots(work, output, layout, options)
    if options:
        work.add_workspace(
            config, _native.quantize_workspace_size(work.device, source, output, config)
        )
    work.call(_native.quantize, source, output, config)
    work.wrote(*[options[name] for name in WRITTEN if name in options])
