"""The C API's constants, by the names that Python gives them, and the form of its arguments.

The numbers never change. A test compares them with the headers. Dtypes, recipes, scale layouts and
activations are read from the library's tables, where a row's place is its number.
"""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from . import _native
from .errors import InvalidArgumentError

#: Slot, address, dtype, shape, row stride, and an object that keeps the memory alive.
Buffer: TypeAlias = tuple[int, int, int, tuple[int, ...], int, object]
Attributes: TypeAlias = tuple[tuple[int, int], ...]
Tensor: TypeAlias = tuple[Attributes, list[Buffer]]
#: Options and their values, whose type chooses the setter.
Config: TypeAlias = list[tuple[int, "int | float | Tensor | Epilogue | _native.Program"]]
Epilogue: TypeAlias = tuple["_native.Program", list[Tensor], list[float]]
#: These two options have calls of their own in C.
EPILOGUE, DECODER = -1, -2

AUTO = -1
EMULATOR = -2


class Activation(NamedTuple):
    always_gated: bool
    #: The defaults; 0 for one that it ignores.
    alpha: float
    limit: float


def _numbered(names: Iterable[str], first: int = 0) -> dict[str, int]:
    names = names.split() if isinstance(names, str) else names
    return {name: number for number, name in enumerate(names, first)}


DTYPES = _numbered(_native.DTYPES)
#: The name of the NumPy or PyTorch dtype that stores each.
ARRAY_NAMES = {name: array_name for name, (_, array_name, *_) in _native.DTYPES.items()}
#: The dtypes that hold values without scales, and the floats of which two share a byte.
PLAIN = tuple(name for name, (plain, *_) in _native.DTYPES.items() if plain)
PAIRED = tuple(name for name, array_name in ARRAY_NAMES.items() if "float4" in array_name)
#: Those floats and the 4-bit integers, whose pairs PyTorch holds as plain bytes.
FOUR_BITS = tuple(name for name, (_, _, bits, _) in _native.DTYPES.items() if bits == 4)
RECIPES = _numbered(_native.RECIPES)
SCALINGS = ("tensor", "group", "block", "mx", "nvfp4", "integer")
SCALE_LAYOUTS = _native.SCALE_LAYOUTS
ACTIVATIONS = {name: Activation(*row) for name, row in _native.ACTIVATIONS.items()}
SLOTS = _numbered("data columnwise_data scale amax scale_inv columnwise_scale_inv columnwise_amax")
SLOTS["zero_point"] = 10
ATTRIBUTES = _numbered("recipe device group_size scale_layout columnwise_transposed")
ATTRIBUTES["weight_order"] = 7
ORDERS = _numbered("standard for-16-bits for-fp8")

#: For each option that is an enumeration, its values.
CHOICES = {
    "activation": _numbered(ACTIVATIONS),
    "norm": _numbered("none rms layer"),
    "gate_layout": _numbered(
        "interleaved-up-first interleaved-gate-first halves-up-first halves-gate-first"
    ),
    "main_loop": _numbered("auto hopper portable"),
    "orientation": _numbered("auto tokens-on-m channels-on-m"),
    "moe_format": _numbered("auto unquantized fp8-tensor fp8-row fp8-group mxfp8 nvfp4"),
    "scoring": _numbered("softmax sigmoid"),
}
CHOICES["activation_format"] = CHOICES["moe_format"]

OPTIONS = _numbered("""
    power_of_two_scales amax_epsilon noop current_scaling group_epsilon fp8_min fp8_max
    mx_floor_scales nvfp4_2d nvfp4_reciprocal_order stochastic_rounding random_state
    residual residual_output norm norm_epsilon gamma beta zero_centered_gamma mean rsigma
    activation gated alpha limit gradient bias_gradient hadamard hadamard_signs
    workspace most_recent_amax margin
    token_scales channel_scales bias swiglu gate_layout
    swiglu_limit gate_scale swiglu_alpha swiglu_beta result_scale
    tile_size route_map tile_batches tile_limits live_tiles padded_rows scales_follow_padded_rows
    main_loop orientation gemm_schedule
    hadamard_matrix hide_nan nvfp4_prescaled accumulate fast_accumulation
    gather_rows grouped_along_k gamma_gradient beta_gradient
    transposed_activations transposed_weights
""") | _numbered(
    "first_expert all_experts moe_tile_size moe_format fc1_calibration fc2_calibration fc2_bias "
    "fc2_schedule valid_n valid_k activation_format scoring renormalize routing_scale score_bias "
    "expert_groups top_groups shared_experts gated_shared_experts",
    first=64,
)


def check_choice(call: str, argument: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InvalidArgumentError(
            f"{call}: {argument} is {value!r}, but must be one of: {', '.join(choices)}"
        )
