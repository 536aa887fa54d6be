"""The keyword options of the calls. The types here also give the ops' schemas and the C options."""

from typing import Any, Literal, TypedDict

from torch import Tensor

from .. import _abi, _options
from .._options import Options
from ..errors import InvalidArgumentError
from ._buffers import plain


class Fusions(_options.Fusions[Tensor], total=False):
    """What is computed from the input first; see docs/formats.md."""


class _Scaling(TypedDict, total=False):
    #: For fp8-tensor: the factor to apply.
    scale: Tensor | None
    #: For fp8-tensor and nvfp4: the amax that the scales follow.
    amax: Tensor | None


class _QuantizeInputs(Fusions, _Scaling, total=False):
    #: INT64 [seed, offset]; by default drawn from PyTorch's generator.
    random_state: Tensor | None
    #: INT32 [rows]: the row of `x` that each takes, or zeros for -1. Not with a fusion.
    gather_rows: Tensor | None


class QuantizeOptions(_QuantizeInputs, total=False):
    """Fusions and scaling; and tensors of yours that the call writes."""

    #: One FP32. If it is 1, the call writes nothing. Needs `out`.
    noop: Tensor | None
    #: Gets x + residual. May be either of them.
    residual_output: Tensor | None
    mean: Tensor | None
    rsigma: Tensor | None
    bias_gradient: Tensor | None
    gamma_gradient: Tensor | None
    beta_gradient: Tensor | None
    #: One FP32, which is raised to the amax of what is quantized.
    amax_output: Tensor | None


class KernelChoice(TypedDict, total=False):
    main_loop: Literal["hopper", "portable"] | None
    orientation: Literal["tokens-on-m", "channels-on-m"] | None
    gemm_schedule: int | None


class _Product(KernelChoice, total=False):
    channel_scales: Tensor | None


class Epilogue(_options.Epilogue[Tensor, Tensor], _Product, _Scaling, total=False):
    """What a GEMM does to its accumulator, and its choice of kernel; see docs/formats.md."""

    token_scales: Tensor | None
    gate_scale: Tensor | None
    #: The result is added to `out`, in FP32.
    accumulate: bool | None
    #: `gemm` first quantizes `x` to this.
    activation_format: Literal["fp8-row", "fp8-group"] | None


class MoeOptions(_options.Moe[Tensor, Tensor], _Product, total=False):
    """A layer's options; see docs/formats.md. `channel_scales` and `bias` are FC1's."""

    first_expert: int | None
    all_experts: int | None
    moe_tile_size: int | None
    #: This and the next three are as in Format, for both products' activations.
    power_of_two_scales: bool | None
    amax_floor: float | None
    floor_scales: bool | None
    reciprocal_order: bool | None
    fc2_schedule: int | None


class RouterOptions(TypedDict, total=False):
    """How logits become tokens' experts and routing weights."""

    #: By default softmax.
    scoring: Literal["softmax", "sigmoid"] | None
    #: Whether a token's weights are divided by their sum, as they are by default.
    renormalize: bool | None
    #: Then multiplies them.
    routing_scale: float | None
    #: FP32 [experts]: is added to the scores for the choice, but not for the weights.
    score_bias: Tensor | None
    #: Experts are chosen from the best `top_groups` of so many runs. A group counts by its best
    #: score, or with a bias by the sum of its best two.
    expert_groups: int | None
    top_groups: int | None
    #: So many more, whose ids follow the router's, take every token with a weight of 1; or if they
    #: are gated, with the sigmoids of as many more logits.
    shared_experts: int | None
    gated_shared_experts: bool | None


class LogitsOptions(MoeOptions, RouterOptions, total=False):
    """Those of a layer and its router."""


WRITTEN = ("residual_output", "mean", "rsigma", *_options.COLUMN_SUMS, "amax_output")
#: Read tensors whose rows may be strided. The library needs the others dense.
_MATRICES = ("residual", "gradient")
#: The options that have Format's names, and what C calls them.
_C_NAMES = {
    "amax_floor": "group_epsilon",
    "floor_scales": "mx_floor_scales",
    "reciprocal_order": "nvfp4_reciprocal_order",
}
_SCHEMA_TYPES = {Tensor: "Tensor", bool: "bool", int: "int", float: "float", str: "str"}


class OptionTable(_options.Table):
    def __init__(self, options: type) -> None:
        super().__init__(options)
        self.kinds = {name: x if x in _SCHEMA_TYPES else Tensor for name, x in self.kinds.items()}

    def schema(self) -> list[str]:
        return [
            f"{_SCHEMA_TYPES[kind]}{f'({name}!)' if name in WRITTEN else ''}? {name}=None"
            for name, kind in self.kinds.items()
        ]

    def _checked(self, call: str, name: str, value: Any, kind: Any) -> Any:
        if not isinstance(value, (int, float) if kind is float else kind):
            raise TypeError(f"{call}: {name} is {type(value)}, but must be of type {kind.__name__}")
        return value

    def config(self, call: str, options: Options) -> _abi.Config:
        """Those that are options in C too. The rest, such as `amax`, are slots there."""
        self.check_numbers(f"tilecast.torch.{call}", options)
        config: _abi.Config = []
        for name, value in options.items():
            if name == "epilogue":
                config.append((_abi.EPILOGUE, value))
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


ACTIVATION = OptionTable(_options.Activation)
FUSIONS = OptionTable(Fusions)
QUANTIZE_INPUTS = OptionTable(_QuantizeInputs)
QUANTIZE_OPTIONS = OptionTable(QuantizeOptions)
EPILOGUE = OptionTable(Epilogue)
KERNEL_CHOICE = OptionTable(KernelChoice)
LAYER_ACTIVATION = OptionTable(_options.LayerActivation)
MOE_OPTIONS = OptionTable(MoeOptions)
ROUTER_OPTIONS = OptionTable(RouterOptions)
LOGITS_OPTIONS = OptionTable(LogitsOptions)
