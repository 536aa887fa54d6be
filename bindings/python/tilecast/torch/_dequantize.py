"""The ops that read one direction of a quantized tensor."""

import torch
from torch import Tensor

from .. import _native
from .._layout import Layout, Shape, layout_of
from ._buffers import plain
from ._ops import Op
from ._parts import (
    allocate,
    blocks_would_span_matrices,
    describe,
    describe_matrices,
    logical_shape,
    plan,
)
from ._work import Work


def shape_of(data: Tensor, transposed: bool) -> Shape:
    shape = logical_shape(data)
    return (*shape[1:], shape[0]) if transposed else shape


def _parts(
    data: Tensor, scale_inv: Tensor | None, amax: Tensor | None, columnwise: bool
) -> dict[str, Tensor]:
    prefix = "columnwise_" if columnwise else ""
    parts = {"data": data, "scale_inv": scale_inv, "amax": amax}
    return {prefix + name: part for name, part in parts.items() if part is not None}


def _is_stack(layout: Layout, data: Tensor, scale_inv: Tensor | None, amax: Tensor | None) -> bool:
    """Whether the matrices of `data` were quantized apart, in a way that shows in their scales."""
    format = layout.format
    if data.ndim < 3 or scale_inv is None:
        return False
    if format.name == "fp8-tensor":
        return scale_inv.numel() > 1
    if amax is not None and amax.numel() > 1:
        return True
    return scale_inv.ndim > 2 and (
        format.scale_layout != "row-major" or blocks_would_span_matrices(format, data)
    )


def _allocate_values(
    data: Tensor,
    scale_inv: Tensor | None,
    amax: Tensor | None,
    text: str,
    columnwise: bool,
    dtype: torch.dtype,
) -> Tensor:
    transposed = columnwise and layout_of(text).format.columnwise_transposed
    return data.new_empty(shape_of(data, transposed), dtype=dtype)


def _dequantize(
    work: Work,
    data: Tensor,
    scale_inv: Tensor | None,
    amax: Tensor | None,
    text: str,
    columnwise: bool,
    dtype: torch.dtype,
) -> Tensor:
    layout = layout_of(text)
    values = _allocate_values(data, scale_inv, amax, text, columnwise, dtype)
    parts = _parts(data, scale_inv, amax, columnwise)
    if not columnwise and _is_stack(layout, data, scale_inv, amax):
        outputs = [plain("output", matrix) for matrix in values.flatten(0, -3)]
        work.call(_native.dequantize_list, describe_matrices(layout, parts), outputs)
    else:
        work.call(_native.dequantize, describe(layout, parts.items()), plain("output", values))
    return values


dequantize_op = Op(
    "dequantize",
    "Tensor data, Tensor? scale_inv, Tensor? amax, str format, bool columnwise, ScalarType dtype",
    "Tensor",
    _dequantize,
    _allocate_values,
)


def _allocate_scales(
    data: Tensor, scale_inv: Tensor, text: str, new_text: str, columnwise: bool
) -> Tensor:
    format = layout_of(new_text).format
    shape = shape_of(data, columnwise and format.columnwise_transposed)
    return allocate(data, [plan(new_text, shape, False)[-1 if columnwise else 1]])[0]


def _convert_scales(
    work: Work, data: Tensor, scale_inv: Tensor, text: str, new_text: str, columnwise: bool
) -> Tensor:
    converted = _allocate_scales(data, scale_inv, text, new_text, columnwise)
    old, new = (
        describe(layout_of(format), _parts(data, scales, None, columnwise).items())
        for format, scales in ((text, scale_inv), (new_text, converted))
    )
    work.call(_native.convert_scales, old, new)
    return converted


convert_scales_op = Op(
    "convert_scales",
    "Tensor data, Tensor scale_inv, str format, str new_format, bool columnwise",
    "Tensor",
    _convert_scales,
    _allocate_scales,
)
