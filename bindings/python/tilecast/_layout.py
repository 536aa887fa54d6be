"""What a Format means to the C API: attributes, options, and the dtypes and shapes of its parts.

The shapes are those of tilecast_tensor_plan_slot(), which a test confirms. They are worked out here
because the frameworks ask for them with symbolic extents.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from . import _abi, _native
from .errors import InvalidArgumentError, UnsupportedError
from .formats import _RECIPES, Format, _parse, _recipe_of

Shape = tuple[int, ...]
#: To C, a group that is at least as wide as a row is the row.
_WHOLE_ROW = 2**62
#: For each format of activations, the order of the weights that go with them.
_ORDERS = {
    **dict.fromkeys(("bf16", "fp16", "unquantized"), "for-16-bits"),
    **dict.fromkeys(("fp8-tensor", "fp8-row", "fp8-group", "fp8-1x128"), "for-fp8"),
}


class Part(NamedTuple):
    #: A key of _abi.DTYPES.
    dtype: str
    #: In elements, also for E2M1.
    shape: Shape


def ceil_div(count: int, unit: int) -> int:
    return (count + unit - 1) // unit


def _round_up(count: int, unit: int) -> int:
    return ceil_div(count, unit) * unit


class Layout:
    def __init__(self, format: Format, order: str = "standard") -> None:
        recipe = _recipe_of(format)
        self.format = format
        self.order = order
        self.dtype: str = format.dtype or recipe.dtypes[-1 if format.zero_point else 0]
        #: None if the format is not quantized.
        self.scale_dtype = recipe.scale_dtype
        #: Whether scales may have any plain dtype instead. A quantizer gives them its input's.
        self.plain_scales = recipe.scaling == "integer"
        self.block = (1, format.group_size) if recipe.takes("group_size") else recipe.block
        self.attributes = self._attributes()
        self.options = self._options()

    def parts(self, shape: Sequence[int]) -> dict[str, Part]:
        """The data, scales and zero points of a tensor of `shape`, by the names of their slots."""
        format = self.format
        rows, width = math.prod(shape[:-1]), shape[-1]
        parts = {}
        if format.rowwise:
            parts["data"] = Part(self.dtype, tuple(shape))
            if self.scale_dtype:
                parts["scale_inv"] = self._scales(self.scale_dtype, rows, width)
            if format.zero_point:
                parts["zero_point"] = self._scales("uint8", rows, width)
        if format.columnwise:
            transposed = format.columnwise_transposed
            stored = (width, *(shape[:-1] or (1,))) if transposed else tuple(shape)
            parts["columnwise_data"] = Part(self.dtype, stored)
            if self.scale_dtype:
                scales = self._scales(self.scale_dtype, width, rows)
                if not transposed and format.scale_layout in ("row-major", "padded"):
                    scales = Part(scales.dtype, scales.shape[::-1])
                parts["columnwise_scale_inv"] = scales
        return parts

    def repacked_scales(self, shape: Sequence[int], scale_dtype: str) -> Part:
        """What holds the scales and zero points of weights of `shape`, once they are repacked."""
        shape = tuple(map(int, shape))
        parts = {"data": Part(self.dtype, shape), "scale_inv": Part(scale_dtype, (1,))}
        slots: list[_abi.Buffer] = [
            (_abi.SLOTS[name], 0, _abi.DTYPES[dtype], extents, 0, None)
            for name, (dtype, extents) in parts.items()
        ]
        return Part(scale_dtype, tuple(_native.repacked_scales((self.attributes, slots))))

    def _scales(self, dtype: str, rows: int, width: int) -> Part:
        block_rows, block_width = self.block
        if block_rows == 0:
            return Part(dtype, (1,))
        rows = ceil_div(rows, block_rows)
        columns = ceil_div(width, block_width) if block_width else 1
        match self.format.scale_layout:
            case "row-major":
                return Part(dtype, (rows, columns))
            case "column-major":
                return Part(dtype, (columns, _round_up(rows, 4)))
            case "packed-ue8m0":
                return Part("int32", (ceil_div(columns, 4), _round_up(rows, 4)))
            case "swizzled-8x4":
                unit = 8
            case _:
                unit = 1 if dtype == "fp32" else 128
        return Part(dtype, (_round_up(rows, unit), _round_up(columns, 4)))

    def _attributes(self) -> _abi.Attributes:
        values = {
            "recipe": _abi.RECIPES.get(self.format.name, 0),
            "group_size": self.format.group_size or _WHOLE_ROW,
            "scale_layout": _abi.SCALE_LAYOUTS[self.format.scale_layout],
            "columnwise_transposed": int(self.format.columnwise_transposed),
            "weight_order": _abi.ORDERS[self.order],
        }
        return tuple((_abi.ATTRIBUTES[name], value) for name, value in values.items())

    def _options(self) -> tuple[tuple[int, int | float], ...]:
        format = self.format
        floor = "group_epsilon" if format._scaling == "group" else "amax_epsilon"
        floats = {floor: format.amax_floor, "fp8_min": format.fp8_min, "fp8_max": format.fp8_max}
        ints = {
            "power_of_two_scales": format.power_of_two_scales,
            "mx_floor_scales": format.floor_scales,
            "nvfp4_2d": format.square_blocks,
            "nvfp4_reciprocal_order": format.reciprocal_order,
            "stochastic_rounding": format.stochastic,
            "hadamard": format.hadamard,
            "hadamard_signs": format.hadamard_signs,
        }
        return (
            *((_abi.OPTIONS[name], float(x)) for name, x in floats.items() if x is not None),
            *((_abi.OPTIONS[name], int(x)) for name, x in ints.items() if x),
        )


def orders_of(format: Format) -> tuple[str, ...]:
    """Those into which weights can be repacked."""
    recipe = _recipe_of(format)
    if format.definition or not recipe.is_for_weights:
        return ()
    return ("for-16-bits", "for-fp8") if recipe.decoded else ("for-16-bits",)


def order_for(call: str, format: Format, activations: str) -> str:
    """The order in which a GEMM with these activations reads weights fastest."""
    _abi.check_choice(call, "activations", activations, tuple(_ORDERS))
    orders = orders_of(format)
    if not orders:
        takers = (name for name, recipe in _RECIPES.items() if recipe.is_for_weights)
        raise UnsupportedError(
            f"{call}: weight is in {format.name}, but must be in one of: {', '.join(takers)}"
        )
    if _ORDERS[activations] not in orders:
        raise InvalidArgumentError(
            f"{call}: activations is {activations}, but then a GEMM reads {format.name} weights "
            "as they are; they are repacked only for bf16 or fp16"
        )
    return _ORDERS[activations]


def rowwise_part(format: Format) -> Format:
    """What is left of a format once weights are repacked."""
    if format.scale_layout == "row-major" and not format.columnwise:
        return format
    return dataclasses.replace(
        format, scale_layout="row-major", columnwise=False, hadamard=False, hadamard_signs=0
    )


@functools.lru_cache(maxsize=1024)
def layout_of(text: str) -> Layout:
    """Takes a Format's `_text`, which for repacked weights goes on with @ and their order."""
    text, _, order = text.partition("@")
    return Layout(_parse(text), order or "standard")
