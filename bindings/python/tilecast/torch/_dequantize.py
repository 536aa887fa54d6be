"""The ops that read one direction of a quantized tensor."""

import dataclasses
import math
from typing import Any

from torch import Tensor

from .. import _native
from .._layout import Layout, Shape, layout_of
from ..errors import UnsupportedError
from ._buffers import plain
from ._custom_formats import decode
from ._ops import Op
from ._parts import (
    COLUMN_MAJOR,
    Allocation,
    allocate,
    describe,
    describe_matrices,
    logical_shape,
    plan,
    read_parts,
)
from ._stacks import blocks_span_matrices, check_form, scale_shape, scaled_apart
from ._work import Work


def shape_of(data: Tensor, layout: Layout, columnwise: bool) -> Shape:
    shape = logical_shape(data, layout)
    return (*shape[1:], shape[0]) if columnwise and layout.format.columnwise_transposed else shape


def _parts(
    layout: Layout, data: Tensor, scale_inv: Tensor | None, extra: Tensor | None, columnwise: bool
) -> dict[str, Tensor]:
    if not columnwise:
        check_form(layout, data, scale_inv)
        return read_parts(layout, data, scale_inv, extra)
    parts = {"data": data, "scale_inv": scale_inv, "amax": extra}
    return {f"columnwise_{name}": part for name, part in parts.items() if part is not None}


def _allocate_values(data: Tensor, *arguments: Any) -> Tensor:
    *_, text, columnwise, dtype = arguments
    return data.new_empty(shape_of(data, layout_of(text), columnwise), dtype=dtype)


def _dequantize(work: Work, *arguments: Any) -> Tensor:
    data, scale_inv, extra, text, columnwise, _ = arguments
    layout = layout_of(text)
    values = _allocate_values(*arguments)
    parts = _parts(layout, data, scale_inv, extra, columnwise)
    cells = parts.get("amax") if layout.block[0] else scale_inv
    has_own_cells = data.ndim > 2 and cells is not None and cells.numel() > 1
    if layout.format.definition:
        decode(work, layout, parts, values)
    elif not columnwise and (has_own_cells or scaled_apart(layout, data, scale_inv)):
        if layout.block[0] and scale_inv is not None and scale_inv.ndim < 3:
            parts["scale_inv"], text = row_major_scales(work, data, scale_inv, text)
            layout = layout_of(text)
        outputs = [plain("output", matrix) for matrix in values.flatten(0, -3)]
        work.call(_native.dequantize_list, describe_matrices(layout, parts), outputs)
    else:
        work.call(_native.dequantize, describe(layout, parts), plain("output", values))
    return values


dequantize_op = Op(
    "dequantize",
    "Tensor data, Tensor? scale_inv, Tensor? extra, str format, bool columnwise, ScalarType dtype",
    "Tensor",
    _dequantize,
    _allocate_values,
    call="QuantizedTensor.dequantize",
)


def _allocate_scales(
    data: Tensor, scale_inv: Tensor, text: str, new_text: str, columnwise: bool
) -> Tensor:
    old, new = layout_of(text), layout_of(new_text)
    shape = shape_of(data, new, columnwise)
    allocation = plan(new_text, shape, False)[-1 if columnwise else 1]
    if not columnwise and scaled_apart(old, data, scale_inv):
        if new.format.scale_layout in COLUMN_MAJOR:
            raise UnsupportedError(
                f"tilecast.torch.QuantizedTensor.with_scale_layout: each matrix of {list(shape)} "
                f"starts new blocks or padding, which {new.format.scale_layout} scales cannot "
                "hold; convert each matrix by itself"
            )
        allocation = Allocation((*shape[:-2], *scale_shape(new, *shape[-2:])), allocation.dtype)
    elif not columnwise and blocks_span_matrices(old, data, scale_inv):
        allocation = plan(new_text, (math.prod(shape[:-1]), shape[-1]), False)[1]
    return allocate(data, [allocation])[0]


def _convert_scales(
    work: Work, data: Tensor, scale_inv: Tensor, text: str, new_text: str, columnwise: bool
) -> Tensor:
    converted = _allocate_scales(data, scale_inv, text, new_text, columnwise)
    apart = not columnwise and scaled_apart(layout_of(text), data, scale_inv)
    sides = []
    for layout, scales in ((layout_of(text), scale_inv), (layout_of(new_text), converted)):
        parts = _parts(layout, data, scales, None, columnwise)
        sides.append(describe_matrices(layout, parts) if apart else [describe(layout, parts)])
    for old, new in zip(*sides, strict=True):
        work.call(_native.convert_scales, old, new)
    return converted


def row_major_scales(work: Work, data: Tensor, scale_inv: Tensor, text: str) -> tuple[Tensor, str]:
    """A copy with the data's leading dimensions, and its format's text."""
    new_text = dataclasses.replace(layout_of(text).format, scale_layout="row-major")._text
    work.temporaries.append(_convert_scales(work, data, scale_inv, text, new_text, False))
    return work.temporaries[-1], new_text


convert_scales_op = Op(
    "convert_scales",
    "Tensor data, Tensor scale_inv, str format, str new_format, bool columnwise",
    "Tensor",
    _convert_scales,
    _allocate_scales,
    call="QuantizedTensor.with_scale_layout",
)
