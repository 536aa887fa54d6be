"""The keyword options of the calls. The types here also give the ops' schemas and the C options."""

import typing
from collections.abc import Mapping
from typing import Any, Literal, TypedDict

from torch import Tensor

from .. import _abi
from ..errors import InvalidArgumentError
from ..formats import _refuse_option
from ._buffers import check_type, plain

GateLayout = Literal[
    "halves-gate-first", "halves-up-first", "interleaved-gate-first", "interleaved-up-first"
]


class Fusions(TypedDict, total=False):
    """What is computed from the input first, in this order; see docs/formats.md."""

    residual: Tensor | None
    norm: Literal["rms", "layer"] | None
    norm_epsilon: float | None
    gamma: Tensor | None
    beta: Tensor | None
    zero_centered_gamma: bool | None
    activation: Literal["gelu", "qgelu", "silu", "relu", "srelu", "clamped-swiglu"] | None
    #: Each row is [u | g], and the result, half as wide, is activation(u) * g.
    gated: bool | None
    alpha: float | None
    limit: float | None
    #: Selects the activation's backward form.
    gradient: Tensor | None


class _Scaling(TypedDict, total=False):
    #: For fp8-tensor: the factor to apply.
    scale: Tensor | None
    #: For fp8-tensor and nvfp4: the amax that the scales follow.
    amax: Tensor | None


class _QuantizeInputs(Fusions, _Scaling, total=False):
    #: INT64 [seed, offset]; by default drawn from PyTorch's generator.
    random_state: Tensor | None


class QuantizeOptions(_QuantizeInputs, total=False):
    """Fusions and scaling; and tensors of yours that the call writes."""

    #: One FP32. If it is 1, the call writes nothing. Needs `out`.
    noop: Tensor | None
    #: Gets x + residual. May be either of them.
    residual_output: Tensor | None
    mean: Tensor | None
    rsigma: Tensor | None
    bias_gradient: Tensor | None
    #: One FP32, which is raised to the amax of what is quantized.
    amax_output: Tensor | None


class _Product(TypedDict, total=False):
    channel_scales: Tensor | None
    bias: Tensor | None
    #: By default halves-gate-first: all the gate's rows of the weights, then all the others.
    gate_layout: GateLayout | None
    swiglu_limit: Tensor | None
    swiglu_alpha: Tensor | None
    swiglu_beta: Tensor | None
    main_loop: Literal["hopper", "portable"] | None
    orientation: Literal["tokens-on-m", "channels-on-m"] | None
    gemm_schedule: int | None


class Epilogue(_Product, _Scaling, total=False):
    """What a product does to its sums, and its choice of kernel; see docs/formats.md."""

    token_scales: Tensor | None
    swiglu: bool | None
    gate_scale: Tensor | None
    result_scale: Tensor | None


class MoeOptions(_Product, total=False):
    """The options of a layer; see docs/formats.md. `channel_scales` and `bias` are FC1's."""

    fc2_bias: Tensor | None
    first_expert: int | None
    all_experts: int | None
    moe_tile_size: int | None
    #: Of both products' activations. By default it follows the weights.
    moe_format: (
        Literal["unquantized", "fp8-tensor", "fp8-row", "fp8-group", "mxfp8", "nvfp4"] | None
    )
    fc1_calibration: Tensor | None
    fc2_calibration: Tensor | None
    #: This and the next three are as in Format, for both products' activations.
    power_of_two_scales: bool | None
    amax_floor: float | None
    floor_scales: bool | None
    reciprocal_order: bool | None
    fc2_schedule: int | None


WRITTEN = ("residual_output", "mean", "rsigma", "bias_gradient", "amax_output")
#: Read tensors whose rows may be strided. The library needs the others dense.
_MATRICES = ("residual", "gradient")
#: The options that have Format's names, and what C calls them.
_C_NAMES = {
    "amax_floor": "group_epsilon",
    "floor_scales": "mx_floor_scales",
    "reciprocal_order": "nvfp4_reciprocal_order",
}
_SCHEMA_TYPES = {Tensor: "Tensor", bool: "bool", int: "int", float: "float", str: "str"}

Options = Mapping[str, Any]


class OptionTable:
    """One of the TypedDicts above, at run time."""

    def __init__(self, options: type) -> None:
        self.kinds: dict[str, type] = {}
        self._choices: dict[str, tuple[str, ...]] = {}
        for name, hint in typing.get_type_hints(options).items():
            kind = typing.get_args(hint)[0]
            if typing.get_origin(kind) is Literal:
                self._choices[name], kind = typing.get_args(kind), str
            self.kinds[name] = kind

    def schema(self) -> list[str]:
        return [
            f"{_SCHEMA_TYPES[kind]}{f'({name}!)' if name in WRITTEN else ''}? {name}=None"
            for name, kind in self.kinds.items()
        ]

    def given(self, call: str, options: Options) -> dict[str, Any]:
        """Checks what the user passed, and leaves out those that are None."""
        checked = {}
        for name, value in options.items():
            if name not in self.kinds:
                _refuse_option(f"tilecast.torch.{call}", name, self.kinds)
            if value is None:
                continue
            kind = self.kinds[name]
            if kind is str:
                _abi.check_choice(f"tilecast.torch.{call}", name, value, self._choices[name])
            elif not (kind is float and isinstance(value, int)):
                check_type(call, name, value, kind)
            checked[name] = value
        return checked

    def config(self, options: Options) -> _abi.Config:
        """Those that are options in C too. The rest, such as `amax`, are slots there."""
        config: _abi.Config = []
        for name, value in options.items():
            option = _abi.OPTIONS.get(_C_NAMES.get(name, name))
            if option is None:
                continue
            kind = self.kinds[name]
            if kind is Tensor:
                written = name in WRITTEN
                tensor = value if written or name in _MATRICES else value.contiguous()
                value = plain(name, tensor, written)
            elif kind is str:
                value = _abi.CHOICES[name][value]
            elif kind is int and not -(2**63) <= value < 2**63:
                raise InvalidArgumentError(f"tilecast.torch: {name} is {value}, past 64 bits")
            else:
                value = kind(value)
            config.append((option, value))
        return config


FUSIONS = OptionTable(Fusions)
QUANTIZE_INPUTS = OptionTable(_QuantizeInputs)
QUANTIZE_OPTIONS = OptionTable(QuantizeOptions)
EPILOGUE = OptionTable(Epilogue)
MOE_OPTIONS = OptionTable(MoeOptions)
