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
from ._parts import Result, blocks_would_span_matrices, describe, describe_matrices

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
    """Serves the calls whose arguments differ only in the addresses of their tensors."""

    def __init__(self, x: Tensor, text: str, options: Options) -> None:
        self.layout = layout_of(text)
        format = self.layout.format
        options = check_arguments(x, format, options)
        self.result = Result(text, result_shape(x, options), computes_amax(format, options))
        self._each_matrix = blocks_would_span_matrices(format, x)
        if self._each_matrix and (
            options or format.columnwise or format.scale_layout != "row-major"
        ):
            raise UnsupportedError(
                f"tilecast.torch.quantize: x has shape {list(x.shape)}, whose matrices are not "
                "whole fp8-blocks high. That needs rowwise data, row-major scales and no options; "
                "or else flatten x to a matrix"
            )
        self._given = list(options)
        self._written = [name for name in options if name in WRITTEN]

        # In the order of their slots: those of the output, and then those of the config.
        self._tensors = [name for name in ("scale", "amax", "amax_output") if name in options]
        self._tensors += [
            name for name in options if name in _abi.OPTIONS and isinstance(options[name], Tensor)
        ]
        dense = x.is_contiguous() and all(options[name].is_contiguous() for name in self._tensors)
        derives_slots = "amax" in options and (format.name != "nvfp4" or format.hadamard)
        self._is_repeatable = dense and not derives_slots
        self._repeats: dict[int, _native.Quantization] = {}

    def run(self, x: Tensor, options: Options, parts: list[Tensor] | None = None) -> list[Tensor]:
        """Returns the result's parts. Any that are given must be laid out like new ones."""
        device, stream = place_of(x)
        parts = parts or self.result.allocate(x, device)
        addresses = [x.data_ptr(), *map(Tensor.data_ptr, parts)]
        for name in self._tensors:
            addresses.append(options[name].data_ptr())
        repeat = self._repeats.get(device)
        if repeat is None or not repeat.try_run(addresses, stream):
            self._launch(x, parts, self.result.describe(parts), options, self._is_repeatable)
        if self._written:
            mark_written(*[options[name] for name in self._written])
        return parts

    def run_into(self, x: Tensor, parts: list[Tensor], options: Options) -> None:
        if self.result.is_like(parts):
            self.run(x, options, parts)
        else:
            named = zip(self.result.names, parts, strict=True)
            self._launch(x, parts, describe(self.layout, named, written=True), options, keep=False)
        mark_written(*parts, *[options[name] for name in self._written])

    def _launch(
        self, x: Tensor, parts: list[Tensor], output: _abi.Tensor, options: Options, keep: bool
    ) -> None:
        device, stream = place_of(x)
        options = {name: options[name] for name in self._given}
        config = [*self.layout.options, *QUANTIZE_OPTIONS.config(options)]
        if self._each_matrix:
            inputs = [plain("x", matrix) for matrix in x.flatten(0, -3)]
            named = {"data": parts[0], "scale_inv": parts[1]}
            outputs = describe_matrices(self.layout, named, written=True)
            _native.quantize_list(device, inputs, outputs, config, stream)
            return

        source = plain("x", x)
        if computes_amax(self.layout.format, options):
            config.append((_abi.OPTIONS["current_scaling"], 1))
        add_scaling_slots(output, self.layout, options)
        scratch = _native.quantize_workspace_size(device, source, output, config) if options else 0
        add_workspace(config, x, scratch)
        _native.quantize(device, source, output, config, stream)
        if keep and not scratch:
            self._repeats[device] = _native.Quantization(device, source, output, config)


_calls: dict[tuple[object, ...], QuantizeCall] = {}


def call_for(x: Tensor, text: str, options: Options) -> QuantizeCall:
    key: tuple[object, ...] = text, x.shape, x.dtype, x.is_contiguous()
    for name, value in options.items():
        if isinstance(value, Tensor):
            key += name, value.shape, value.dtype, value.is_contiguous()
        else:
            # Anything else is None, or will be refused.
            key += name, value if isinstance(value, _VALUES) else type(value)
    found = _calls.get(key)
    if found is None:
        if len(_calls) >= _MOST_CALLS:
            _calls.clear()
        found = _calls[key] = QuantizeCall(x, text, options)
    return found
