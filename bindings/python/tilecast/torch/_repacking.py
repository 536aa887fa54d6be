"""The ops that copy weights from the standard order into a GEMM's own, and back."""

from torch import Tensor

from .. import _native
from .._layout import layout_of
from ._buffers import DTYPES, dtype_name
from ._operands import describe_weights
from ._ops import Op
from ._parts import Allocation, allocate, describe, logical_shape, part_names, plan
from ._work import Work


def _allocate_repacked(
    data: Tensor, scale_inv: Tensor, zero_point: Tensor | None, text: str, new_text: str
) -> list[Tensor]:
    layout = layout_of(text)
    scale_dtype = dtype_name("scale_inv", scale_inv.dtype)
    dtype, shape = layout.repacked_scales(logical_shape(data, layout), scale_dtype)
    return allocate(data, [Allocation(data.shape, data.dtype), Allocation(shape, DTYPES[dtype])])


def _repack(
    work: Work, data: Tensor, scale_inv: Tensor, zero_point: Tensor | None, text: str, new_text: str
) -> list[Tensor]:
    source = describe_weights("repack", data, scale_inv, zero_point, text)
    codes, scales = _allocate_repacked(data, scale_inv, zero_point, text, new_text)
    target = describe(layout_of(new_text), {"data": codes, "scale_inv": scales}, written=True)
    work.call(_native.repack, source, target)
    return [codes, scales]


def _allocate_restored(data: Tensor, scales: Tensor, text: str) -> list[Tensor]:
    layout = layout_of(text)
    codes, standard, *rest = plan(layout.format._text, logical_shape(data, layout), False)
    # A tensor-wide scale comes back for each expert.
    shape = scales.shape[:1] if layout.block[0] == 0 else standard.shape
    return allocate(data, [codes, Allocation(shape, scales.dtype), *rest])


def _restore(work: Work, data: Tensor, scales: Tensor, text: str) -> list[Tensor]:
    format = layout_of(text).format
    parts = _allocate_restored(data, scales, text)
    named = dict(zip(part_names(format, False), parts, strict=True))
    source = describe_weights("repack", data, scales, None, text)
    work.call(_native.repack, source, describe(layout_of(format._text), named, written=True))
    return parts


repack_op = Op(
    "repack",
    "Tensor data, Tensor scale_inv, Tensor? zero_point, str format, str new_format",
    "Tensor[]",
    _repack,
    _allocate_repacked,
)
#: Gives the data, the scales and any zero points.
restore_op = Op(
    "restore",
    "Tensor data, Tensor scales, str format",
    "Tensor[]",
    _restore,
    _allocate_restored,
    call="QuantizedTensor.in_standard_order",
)
