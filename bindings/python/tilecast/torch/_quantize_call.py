"""A quantization's call into the library. What does not depend on addresses is worked out once."""

import torch
from torch import Tensor

from .. import _abi, _native
from .._layout import Layout, Shape, layout_of
from ..errors import InvalidArgumentError, UnsupportedError
from ..formats import Format
from ._buffers import DATA, add_workspace, buffer, check_tensor, place_of, plain
from ._ops import mark_written
from ._options import QUANTIZE_OPTIONS, WRITTEN, Options
from ._parts import Result, blocks_would_span_matrices, describe_matrices

_SCALE, _AMAX = _abi.SLOTS["scale"], _abi.SLOTS["amax"]
_MOST_CALLS = 4096
_VALUES = (str, int, float)


def computes_amax(format: Format, options: Options) -> bool:
    tensor_wide = format.name in ("fp8-tensor", "nvfp4")
    return tensor_wide and "scale" not in options and "amax" not in options


def result_shape(x: Tensor, options: Options) -> Shape:
    gated = options.get("gated") or options.get("activation") == "clamped-swiglu"
    if gated and "gradient" not in options:
        return (*x.shape[:-1], x.shape[-1] // 2)
    return x.shape


def split_amax(format: Format, amax: Tensor) -> dict[str, Tensor]:
    return {"amax": amax[:1], "columnwise_amax": amax[1:]} if format.hadamard else {"amax": amax}


def check_scaling(call: str, format: Format, options: Options) -> None:
    for name, formats in (("scale", ("fp8-tensor",)), ("amax", ("fp8-tensor", "nvfp4"))):
        if name in options and format.name not in formats:
            raise InvalidArgumentError(
                f"tilecast.torch.{call}: {name} is given, but is for {' and '.join(formats)}, not "
                + format.name
            )
    if "scale" in options and "amax" in options:
        raise InvalidArgumentError(f"tilecast.torch.{call}: give scale or amax, but not both")


def check_arguments(x: Tensor, format: Format, options: Options) -> Options:
    """Returns the options that are not None."""
    check_tensor("quantize", "x", x, rank=1)
    options = QUANTIZE_OPTIONS.given("quantize", options)
    check_scaling("quantize", format, options)
    problem = None
    if "amax_output" in options and (format.name == "nvfp4" or computes_amax(format, options)):
        problem = "amax_output is not for nvfp4, nor for fp8-tensor with no scale; see result.amax"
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


def _scale_from_amax(layout: Layout, amax: Tensor) -> Tensor:
    """The factor of fp8-tensor, as current scaling derives it."""
    device, stream = place_of(amax)
    scale = amax.new_empty(1, dtype=torch.float32)
    no_data = (DATA, 0, _abi.DTYPES[layout.dtype], (1, 0), 0, None)
    slots = [no_data, buffer("amax", _AMAX, amax), buffer("scale", _SCALE, scale)]
    _native.compute_scale(device, ((), slots), [*layout.options], stream)
    return scale


def add_scaling_slots(output: _abi.Tensor, layout: Layout, options: Options) -> None:
    """`scale`, `amax` and `amax_output` are slots of the output in C."""
    slots = output[1]
    if (scale := options.get("scale")) is not None:
        slots.append(buffer("scale", _SCALE, scale))
    elif (amax := options.get("amax")) is not None:
        if layout.format.name == "nvfp4":
            for name, cell in split_amax(layout.format, amax).items():
                slots.append(buffer(name, _abi.SLOTS[name], cell))
        else:
            slots.append(buffer("amax", _SCALE, _scale_from_amax(layout, amax)))
    if (raised := options.get("amax_output")) is not None:
        slots.append(buffer("amax_output", _AMAX, raised, written=True))


class QuantizeCall:
    """Serves the calls that differ only in x's memory, and in the tensors among their options."""

    def __init__(self, x: Tensor, text: str, options: Options) -> None:
        self.layout = layout = layout_of(text)
        format = layout.format
        options = check_arguments(x, format, options)
        current = computes_amax(format, options)
        self.result = Result(text, result_shape(x, options), current)
        _, _, self._dtype, self._shape, _, _ = buffer(
            "x", DATA, x.new_empty(x.shape, device="meta")
        )

        tensors = [name for name, value in options.items() if isinstance(value, Tensor)]
        numbers = {name: value for name, value in options.items() if name not in tensors}
        self._config = [*layout.options, *QUANTIZE_OPTIONS.config(numbers)]
        if current:
            self._config.append((_abi.OPTIONS["current_scaling"], 1))
        self._tensors = [name for name in tensors if name in _abi.OPTIONS]
        self._has_scaling_slots = len(self._tensors) != len(tensors)
        self._written = [name for name in tensors if name in WRITTEN]
        self._may_need_workspace = bool(options) and (
            "bias_gradient" in options or format.columnwise or format.group_size > 1024
        )
        self._each_matrix = blocks_would_span_matrices(format, x)
        if self._each_matrix and (
            options or format.columnwise or format.scale_layout != "row-major"
        ):
            raise UnsupportedError(
                f"tilecast.torch.quantize: x has shape {list(x.shape)}, whose matrices are not "
                "whole fp8-blocks high. That needs rowwise data, row-major scales and no options; "
                "or else flatten x to a matrix"
            )

    def run(
        self, x: Tensor, options: Options, into: tuple[list[Tensor], _abi.Tensor] | None = None
    ) -> list[Tensor]:
        """Returns the result's parts: new ones, or those that `into` has and describes."""
        device, stream = place_of(x)
        parts, output = into or self.result.allocate(x, device)
        config = self._config
        if self._each_matrix:
            inputs = [plain("x", matrix) for matrix in x.flatten(0, -3)]
            named = {"data": parts[0], "scale_inv": parts[1]}
            outputs = describe_matrices(self.layout, named, written=True)
            _native.quantize_list(device, inputs, outputs, config, stream)
            return parts

        source: _abi.Tensor
        if x.is_contiguous():
            source = (), [(DATA, x.data_ptr(), self._dtype, self._shape, 0, x)]
        else:
            source = plain("x", x)
        if options:
            config = config.copy()
            for name in self._tensors:
                config.append(QUANTIZE_OPTIONS.tensor_option(name, options[name]))
            if self._has_scaling_slots:
                add_scaling_slots(output, self.layout, options)
            if self._may_need_workspace:
                size = _native.quantize_workspace_size(device, source, output, config)
                add_workspace(config, x, size)
        _native.quantize(device, source, output, config, stream)
        if self._written:
            mark_written(*[options[name] for name in self._written])
        return parts


_calls: dict[tuple[object, ...], QuantizeCall] = {}


def call_for(x: Tensor, text: str, options: Options) -> QuantizeCall:
    key: tuple[object, ...] = text, x.shape, x.dtype
    for name, value in options.items():
        # Anything else is a tensor, or will be refused.
        key += name, value if isinstance(value, _VALUES) else type(value)
    found = _calls.get(key)
    if found is None:
        if len(_calls) >= _MOST_CALLS:
            _calls.clear()
        found = _calls[key] = QuantizeCall(x, text, options)
    return found
