"""The parts of a quantized tensor in PyTorch: their names, their memory and their description."""

import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _abi
from .._layout import Layout, Shape, ceil_div, layout_of
from ..errors import InvalidArgumentError
from ..formats import Format
from ._buffers import DTYPES, PAIRED, ROW_ALIGNMENT, buffer
from ._work import Work

#: Layouts whose scales PyTorch sees transposed, so that their first index is the block's row.
COLUMN_MAJOR = ("column-major", "packed-ue8m0")
_SCALES = ("scale_inv", "columnwise_scale_inv")
#: These have an entry for each block of the rowwise data.
_ROWWISE = ("scale_inv", "zero_point")


class Allocation(NamedTuple):
    shape: Shape
    dtype: torch.dtype
    #: None for dense rows.
    strides: Shape | None = None


def part_names(format: Format, computes_amax: bool) -> list[str]:
    """The parts that a call allocates, in the order in which its op returns them."""
    scaled = bool(format._scaling)
    names = []
    if format.rowwise:
        names += ["data", "scale_inv"] if scaled else ["data"]
    if format.zero_point:
        names.append("zero_point")
    if format.columnwise:
        names += ["columnwise_data", "columnwise_scale_inv"] if scaled else ["columnwise_data"]
    if computes_amax:
        names += ["amax", "columnwise_amax"] if format.hadamard else ["amax"]
    return names


def blocks_would_span_matrices(layout: Layout, tensor: Tensor) -> bool:
    """A product's weights start a new block in each matrix, but the library sees only rows."""
    return tensor.ndim > 2 and tensor.shape[-2] % (layout.block[0] or 1) != 0


def plan(
    text: str, shape: Shape, computes_amax: bool, values: torch.dtype | None = None
) -> tuple[Allocation, ...]:
    """INT4's scales get the dtype of the `values`, or else BF16."""
    layout = layout_of(text)
    format = layout.format
    allocations = {name: Allocation((1,), torch.float32) for name in ("amax", "columnwise_amax")}
    for name, (dtype, stored) in layout.parts(shape).items():
        strides = None
        if dtype in _abi.FOUR_BITS:
            if stored[-1] % 2 != 0:
                raise InvalidArgumentError(
                    f"tilecast.torch: {name} would have shape {list(stored)}, but {format.name} "
                    "packs pairs, so its last extent must be even"
                )
            stored = (*stored[:-1], stored[-1] // 2)
        elif name in _SCALES and format.scale_layout in COLUMN_MAJOR:
            stored, strides = stored[::-1], (1, stored[1])
        elif name in _ROWWISE and len(stored) == 2 and format.scale_layout == "row-major":
            rows = (ceil_div(extent, layout.block[0]) for extent in shape[-2:-1])
            stored = (*shape[:-2], *rows, stored[1])
        own = values if name == "scale_inv" and layout.plain_scales else None
        allocations[name] = Allocation(stored, own or DTYPES[dtype], strides)
    return tuple(allocations[name] for name in part_names(format, computes_amax))


#: Not for fakes, whose symbolic extents cannot be hashed.
_known_plan = functools.lru_cache(maxsize=4096)(plan)


def named_parts(format: Format, parts: list[Tensor]) -> dict[str, Tensor]:
    """Takes an op's list, whose E8M0 may be bytes."""
    named = dict(zip(part_names(format, True), parts, strict=False))
    in_bytes = (name for name in _SCALES if name in named and named[name].dtype == torch.uint8)
    return named | {name: named[name].view(torch.float8_e8m0fnu) for name in in_bytes}


def allocate(beside: Tensor, allocations: Iterable[Allocation]) -> list[Tensor]:
    return [
        beside.new_empty(shape, dtype=dtype)
        if strides is None
        else beside.new_empty_strided(shape, strides, dtype=dtype)
        for shape, dtype, strides in allocations
    ]


def describe(
    layout: Layout, parts: Mapping[str, Tensor], written: bool = False, operand: bool = False
) -> _abi.Tensor:
    """A GEMM's `operand` is copied unless it is aligned."""
    buffers, repacked = [], layout.order != "standard"
    for name, part in parts.items():
        part = part.t() if name in _SCALES and layout.format.scale_layout in COLUMN_MAJOR else part
        alignment = 1 if not operand else ROW_ALIGNMENT if name == "data" or repacked else 4
        codes = layout.dtype if name.endswith("data") else "uint8"
        buffers.append(buffer(name, _abi.SLOTS[name], part, written, alignment, codes))
    return layout.attributes, buffers


def new_result(
    work: Work, beside: Tensor, text: str, shape: Shape, computes_amax: bool
) -> dict[str, Tensor]:
    names = part_names(layout_of(text).format, computes_amax)
    parts = allocate(beside, _known_plan(text, shape, computes_amax, beside.dtype))
    if 0 in shape:
        # No kernel runs, but a tensor-wide scale, or a row's, is there all the same.
        for part in parts:
            if part.numel() != 0:
                part.fill_(1)
                work.repeatable = False
    return dict(zip(names, parts, strict=True))


def read_parts(
    layout: Layout, data: Tensor, scale_inv: Tensor | None, extra: Tensor | None
) -> dict[str, Tensor]:
    """Rowwise parts, with the dimensions that from_parts() lets them have or lack set right."""
    parts = {"data": data}
    if scale_inv is not None:
        parts["scale_inv"] = _with_blocks(layout, data, scale_inv)
    if extra is not None and layout.format.zero_point:
        parts["zero_point"] = _with_blocks(layout, data, extra)
    elif extra is not None:
        parts["amax"] = extra.flatten().contiguous()
    return parts


def _with_blocks(layout: Layout, data: Tensor, scales: Tensor) -> Tensor:
    if layout.order != "standard":
        return scales
    if layout.block[0] == 0:
        return scales.flatten().contiguous()
    lacks_blocks = layout.block[0] == 1 and _has_one_for_each_row(layout, data, scales)
    return scales.unsqueeze(-1) if lacks_blocks else scales


def _has_one_for_each_row(layout: Layout, data: Tensor, scale_inv: Tensor) -> bool:
    *rows, width = logical_shape(data, layout)
    one_block = layout.format.scale_layout == "row-major" and not 0 < layout.block[1] < width
    return one_block and data.ndim > 2 and list(scale_inv.shape) == rows


def describe_operand(
    data: Tensor, scale_inv: Tensor | None, extra: Tensor | None, text: str
) -> _abi.Tensor:
    """Describes a GEMM's operand, from the four arguments that operand_schema() names."""
    layout = layout_of(text)
    return describe(layout, read_parts(layout, data, scale_inv, extra), operand=True)


def describe_matrices(
    layout: Layout, parts: Mapping[str, Tensor], written: bool = False
) -> list[_abi.Tensor]:
    """Describes each matrix of a stack by itself. A lone scale or amax serves them all."""
    matrices = parts["data"].shape[:-2]
    split = {}
    for name, part in parts.items():
        is_cell = name == "amax" or (name == "scale_inv" and layout.block[0] == 0)
        if is_cell and part.shape == (1,):
            split[name] = part.expand(*matrices, 1)
        elif is_cell and part.shape == (matrices.numel(),):
            split[name] = part.view(*matrices, 1)
        elif part.shape[:-2] == matrices:
            split[name] = part
        else:
            raise InvalidArgumentError(
                f"tilecast.torch: {name} has shape {list(part.shape)}, but must have an entry for "
                f"each of the {list(matrices)} matrices of data"
            )
    # Flattening would copy some strides, and lose what is written.
    return [
        describe(layout, {name: part[index] for name, part in split.items()}, written)
        for index in itertools.product(*map(range, matrices))
    ]


def operand_schema(name: str) -> str:
    """The extra part is NVFP4's amax, or INT4's zero points."""
    return f"Tensor {name}, Tensor? {name}_scale_inv, Tensor? {name}_extra, str {name}_format"


def logical_shape(data: Tensor, layout: Layout | None = None) -> Shape:
    """Counts elements, where PyTorch counts pairs. Only the layout tells INT4 from bytes."""
    if data.dtype in PAIRED or (layout is not None and layout.dtype in _abi.FOUR_BITS):
        return (*data.shape[:-1], 2 * data.shape[-1])
    return tuple(data.shape)
