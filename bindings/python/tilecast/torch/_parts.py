"""The parts of a quantized tensor in PyTorch: their names, their memory and their description."""

import functools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _abi
from .._layout import Layout, Shape, ceil_div, layout_of
from ..errors import InvalidArgumentError
from ..formats import Format
from ._buffers import DTYPES, buffer

#: Layouts whose scales PyTorch sees transposed, so that their first index is the block's row.
COLUMN_MAJOR = ("column-major", "packed-ue8m0")
_SCALES = ("scale_inv", "columnwise_scale_inv")


class Allocation(NamedTuple):
    shape: Shape
    dtype: torch.dtype
    #: None for dense rows.
    strides: Shape | None = None


def part_names(format: Format, computes_amax: bool) -> list[str]:
    """The parts that a call allocates, in the order in which its op returns them."""
    scaled = format.name not in ("bf16", "fp16", "fp32")
    names = []
    if format.rowwise:
        names += ["data", "scale_inv"] if scaled else ["data"]
    if format.columnwise:
        names += ["columnwise_data", "columnwise_scale_inv"] if scaled else ["columnwise_data"]
    if computes_amax:
        names += ["amax", "columnwise_amax"] if format.hadamard else ["amax"]
    return names


def blocks_would_span_matrices(format: Format, tensor: Tensor) -> bool:
    """A product's weights start a new block in each matrix, but the library sees only rows."""
    return format.name == "fp8-block" and tensor.ndim > 2 and tensor.shape[-2] % 128 != 0


def plan(text: str, shape: Shape, computes_amax: bool) -> tuple[Allocation, ...]:
    layout = layout_of(text)
    format = layout.format
    allocations = {name: Allocation((1,), torch.float32) for name in ("amax", "columnwise_amax")}
    for name, (dtype, stored) in layout.parts(shape).items():
        strides = None
        if dtype == "e2m1":
            if stored[-1] % 2 != 0:
                raise InvalidArgumentError(
                    f"tilecast.torch: {name} would have shape {list(stored)}, but {format.name} "
                    "packs pairs, so its last extent must be even"
                )
            stored = (*stored[:-1], stored[-1] // 2)
        elif name in _SCALES and format.scale_layout in COLUMN_MAJOR:
            stored, strides = stored[::-1], (1, stored[1])
        elif name == "scale_inv" and len(stored) == 2 and format.scale_layout == "row-major":
            rows = (ceil_div(extent, layout.block[0]) for extent in shape[-2:-1])
            stored = (*shape[:-2], *rows, stored[1])
        allocations[name] = Allocation(stored, DTYPES[dtype], strides)
    return tuple(allocations[name] for name in part_names(format, computes_amax))


#: Not for fakes, whose symbolic extents cannot be hashed.
_known_plan = functools.lru_cache(maxsize=4096)(plan)


def allocate(beside: Tensor, allocations: Iterable[Allocation]) -> list[Tensor]:
    return [
        beside.new_empty(shape, dtype=dtype)
        if strides is None
        else beside.new_empty_strided(shape, strides, dtype=dtype)
        for shape, dtype, strides in allocations
    ]


def describe(
    layout: Layout, parts: Iterable[tuple[str, Tensor | None]], written: bool = False
) -> _abi.Tensor:
    transposed = layout.format.scale_layout in COLUMN_MAJOR
    return layout.attributes, [
        buffer(
            name, _abi.SLOTS[name], part.t() if transposed and name in _SCALES else part, written
        )
        for name, part in parts
        if part is not None
    ]


def new_result(beside: Tensor, text: str, shape: Shape, computes_amax: bool) -> dict[str, Tensor]:
    names = part_names(layout_of(text).format, computes_amax)
    parts = allocate(beside, _known_plan(text, shape, computes_amax))
    return dict(zip(names, parts, strict=True))


def describe_operand(
    data: Tensor, scale_inv: Tensor | None, amax: Tensor | None, text: str
) -> _abi.Tensor:
    """Takes the four arguments that operand_schema() names."""
    return describe(layout_of(text), (("data", data), ("scale_inv", scale_inv), ("amax", amax)))


def describe_matrices(
    layout: Layout, parts: Mapping[str, Tensor], written: bool = False
) -> list[_abi.Tensor]:
    """Describes each matrix of a stack by itself. A lone scale or amax serves them all."""
    count = parts["data"].shape[:-2].numel()
    split = {}
    for name, part in parts.items():
        split[name] = part.flatten(0, -3) if part.ndim > 2 else part.reshape(-1, 1)
        if part.numel() == 1:
            split[name] = split[name].expand(count, *split[name].shape[1:])
        if len(split[name]) != count:
            raise InvalidArgumentError(
                f"tilecast.torch: {name} has shape {list(part.shape)}, but must have an entry for "
                f"each of the {count} matrices of data"
            )
    return [
        describe(layout, ((name, part[index]) for name, part in split.items()), written)
        for index in range(count)
    ]


def operand_schema(name: str) -> str:
    return f"Tensor {name}, Tensor? {name}_scale_inv, Tensor? {name}_amax, str {name}_format"


def logical_shape(data: Tensor) -> Shape:
    """Counts elements, where PyTorch counts pairs of FP4."""
    if data.dtype == torch.float4_e2m1fn_x2:
        return (*data.shape[:-1], 2 * data.shape[-1])
    return tuple(data.shape)
