"""The C API's constants, by the names that Python gives them, and the form of its arguments.

The numbers never change. A test compares them with the headers.
"""

from typing import TypeAlias

from .errors import InvalidArgumentError

#: Slot, address, dtype, shape, row stride, and an object that keeps the memory alive.
Buffer: TypeAlias = tuple[int, int, int, tuple[int, ...], int, object]
Attributes: TypeAlias = tuple[tuple[int, int], ...]
Tensor: TypeAlias = tuple[Attributes, list[Buffer]]
#: Options and their values, whose type chooses the setter.
Config: TypeAlias = list[tuple[int, int | float | Tensor]]

AUTO = -1
EMULATOR = -2


def _numbered(names: str) -> dict[str, int]:
    return {name: number for number, name in enumerate(names.split())}


DTYPES = _numbered("uint8 int16 int32 int64 fp32 fp16 bf16 e4m3 e5m2 e8m0 e2m1")
RECIPES = _numbered("per-tensor per-group per-row block-1x128 block-128x128 mxfp8 mxfp4 nvfp4")
SCALE_LAYOUTS = _numbered("row-major column-major packed-ue8m0 padded swizzled-128x4 swizzled-8x4")
SLOTS = _numbered("data columnwise_data scale amax scale_inv columnwise_scale_inv columnwise_amax")
ATTRIBUTES = _numbered("recipe device group_size scale_layout columnwise_transposed")

#: For each option that is an enumeration, its values.
CHOICES = {
    "activation": _numbered("none gelu qgelu silu relu srelu clamped-swiglu"),
    "norm": _numbered("none rms layer"),
    "gate_layout": _numbered(
        "interleaved-up-first interleaved-gate-first halves-up-first halves-gate-first"
    ),
    "main_loop": _numbered("auto hopper portable"),
    "orientation": _numbered("auto tokens-on-m channels-on-m"),
    "moe_format": _numbered("auto unquantized fp8-tensor fp8-row fp8-group mxfp8 nvfp4"),
}

OPTIONS = {
    "power_of_two_scales": 0,
    "amax_epsilon": 1,
    "noop": 2,
    "current_scaling": 3,
    "group_epsilon": 4,
    "fp8_min": 5,
    "fp8_max": 6,
    "mx_floor_scales": 7,
    "nvfp4_2d": 8,
    "nvfp4_reciprocal_order": 9,
    "stochastic_rounding": 10,
    "random_state": 11,
    "residual": 12,
    "residual_output": 13,
    "norm": 14,
    "norm_epsilon": 15,
    "gamma": 16,
    "beta": 17,
    "zero_centered_gamma": 18,
    "mean": 19,
    "rsigma": 20,
    "activation": 21,
    "gated": 22,
    "alpha": 23,
    "limit": 24,
    "gradient": 25,
    "bias_gradient": 26,
    "hadamard": 27,
    "hadamard_signs": 28,
    "workspace": 29,
    "most_recent_amax": 30,
    "margin": 31,
    "token_scales": 32,
    "channel_scales": 33,
    "bias": 34,
    "swiglu": 35,
    "gate_layout": 36,
    "swiglu_limit": 37,
    "gate_scale": 38,
    "swiglu_alpha": 39,
    "swiglu_beta": 40,
    "result_scale": 41,
    "tile_size": 42,
    "route_map": 43,
    "tile_batches": 44,
    "tile_limits": 45,
    "live_tiles": 46,
    "padded_rows": 47,
    "scales_follow_padded_rows": 48,
    "main_loop": 49,
    "orientation": 50,
    "gemm_schedule": 51,
    "hide_nan": 53,
    "first_expert": 64,
    "all_experts": 65,
    "moe_tile_size": 66,
    "moe_format": 67,
    "fc1_calibration": 68,
    "fc2_calibration": 69,
    "fc2_bias": 70,
    "fc2_schedule": 71,
}


def check_choice(call: str, argument: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InvalidArgumentError(
            f"{call}: {argument} is {value!r}, but must be one of: {', '.join(choices)}"
        )
