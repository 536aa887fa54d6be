"""The shapes that scales may have, and what they say of data with more than two dimensions.

Scales with the data's leading dimensions are each matrix's own. Those of up to two dimensions are
one matrix's, which has all the rows. The two differ where each matrix starts new blocks or padding.
"""

import math

import torch
from torch import Tensor

from .._layout import Layout, Shape
from ..errors import InvalidArgumentError
from ..formats import Format
from ._buffers import DTYPES, PLAIN_FORMATS
from ._parts import COLUMN_MAJOR, logical_shape


def scale_shape(layout: Layout, rows: int, width: int) -> Shape:
    """Of one matrix's rowwise block scales, as PyTorch sees them."""
    shape = layout.parts((rows, width))["scale_inv"].shape
    return shape[::-1] if layout.format.scale_layout in COLUMN_MAJOR else shape


def matrices_restart(layout: Layout, shape: Shape) -> bool:
    """Whether the matrices' own scales, back to back, are not those of all the rows."""
    if len(shape) < 3 or layout.block[0] == 0 or math.prod(shape[:-2]) < 2:
        return False
    rows = shape[-2]
    return rows % layout.block[0] != 0 or (
        scale_shape(layout, rows, shape[-1])[0] != rows // layout.block[0]
    )


def scaled_apart(layout: Layout, data: Tensor, scale_inv: Tensor | None) -> bool:
    """Whether the scales can be read only matrix by matrix."""
    if scale_inv is None or scale_inv.ndim < 3:
        return False
    return matrices_restart(layout, logical_shape(data, layout))


def blocks_span_matrices(layout: Layout, data: Tensor, scale_inv: Tensor | None) -> bool:
    """Whether the scales can be read only as those of all the rows, in any layout."""
    if scale_inv is None or scale_inv.ndim > 2 or layout.block[0] < 2:
        return False
    return (
        data.ndim > 2 and math.prod(data.shape[:-2]) > 1 and data.shape[-2] % layout.block[0] != 0
    )


def with_own_dimensions(layout: Layout, data: Tensor, scale_inv: Tensor) -> Tensor:
    """Views the matrices' own scales with their dimensions, if only that explains their shape."""
    shape = logical_shape(data, layout)
    if scale_inv.ndim != 2 or not matrices_restart(layout, shape):
        return scale_inv
    own, whole = _both_shapes(layout, shape)
    if layout.format.scale_layout in COLUMN_MAJOR or scale_inv.shape == whole:
        return scale_inv
    return scale_inv.unflatten(0, own[:-1]) if scale_inv.shape == _flat(own) else scale_inv


def checked_scales(call: str, layout: Layout, data: Tensor, scale_inv: Tensor) -> Tensor:
    """Refuses scales from outside that do not fit `data`, and gives the rest their dimensions."""
    format, shape, found = layout.format, logical_shape(data, layout), tuple(scale_inv.shape)
    dtype = DTYPES[layout.parts(shape)["scale_inv"].dtype]
    if scale_inv.dtype == torch.uint8 and dtype.itemsize == 1:
        scale_inv = scale_inv.view(dtype)
    dtypes = list(PLAIN_FORMATS) if layout.plain_scales else [dtype]
    if scale_inv.dtype not in dtypes:
        raise InvalidArgumentError(
            f"tilecast.torch.{call}: scale_inv is {scale_inv.dtype}, but in {format} must be "
            + " or ".join(map(str, dtypes))
        )
    if layout.block[0] == 0:
        check_cells(call, "scale_inv", scale_inv, data)
        return scale_inv

    own, whole = _both_shapes(layout, shape)
    if format.scale_layout in COLUMN_MAJOR:
        # A GEMM takes these with any padding.
        rows = -(-math.prod(shape[:-1]) // layout.block[0])
        fits = len(found) == 2 and found[0] >= rows and found[1] == whole[1]
        if fits and not blocks_span_matrices(layout, data, scale_inv):
            return scale_inv
        needed = f"{list(whole)}, with no block that spans two matrices"
    else:
        if found == own:
            return scale_inv
        if found == (1, *whole):
            return scale_inv[0]
        if whole[1] == 1 and layout.block[0] == 1 and found in (own[:-1], whole[:-1]):
            return scale_inv
        restarts = matrices_restart(layout, shape)
        if restarts and found == _flat(own):
            # If they could be either, they get neither's dimensions, and check_form() refuses them.
            return scale_inv.flatten() if found == whole else scale_inv.unflatten(0, own[:-1])
        if found == whole or (whole[1] == 1 and found == whole[:-1] and not restarts):
            return scale_inv
        needed = _forms(own, whole) if len(shape) > 2 else str(list(own))
    raise InvalidArgumentError(
        f"tilecast.torch.{call}: scale_inv has shape {list(found)}, but values of {list(shape)} in "
        f"{format} need {needed}"
    )


def check_zero_point(
    call: str, format: Format, zero_point: Tensor | None, scale_inv: Tensor
) -> None:
    if zero_point is None and not format.zero_point:
        return
    if not format.zero_point:
        problem = f"zero_point is given, but {format} has none; use int4 with zero_point=True"
    elif zero_point is None:
        problem = f"zero_point is None, but {format} needs it"
    elif (zero_point.dtype, zero_point.shape) != (torch.uint8, scale_inv.shape):
        problem = (
            f"zero_point is {zero_point.dtype} {list(zero_point.shape)}, but must be torch.uint8 "
            f"{list(scale_inv.shape)}, with one for each scale"
        )
    else:
        return
    raise InvalidArgumentError(f"tilecast.torch.{call}: {problem}")


def check_form(layout: Layout, data: Tensor, scale_inv: Tensor | None) -> None:
    """Refuses a stack's scales that do not say in which of the two ways they lie."""
    shape = logical_shape(data, layout)
    if scale_inv is not None and scale_inv.ndim < 2 and matrices_restart(layout, shape):
        raise InvalidArgumentError(
            f"tilecast.torch: the scales of {list(shape)} in {layout.format} can be read in two "
            f"ways; give from_parts() {_forms(*_both_shapes(layout, shape))}"
        )


def check_cells(call: str, name: str, cells: Tensor, data: Tensor) -> None:
    """A tensor-wide scale or amax is one FP32 for all the matrices, or one for each."""
    matrices = tuple(data.shape[:-2])
    each = matrices, (*matrices, 1), (*matrices, 1, 1), (math.prod(matrices),)
    if cells.dtype != torch.float32 or (cells.numel() != 1 and tuple(cells.shape) not in each):
        raise InvalidArgumentError(
            f"tilecast.torch.{call}: {name} is {cells.dtype} {list(cells.shape)}, but must be "
            "torch.float32 [1]" + (f", or {list(matrices)} for each matrix" if matrices else "")
        )


def _both_shapes(layout: Layout, shape: Shape) -> tuple[Shape, Shape]:
    """Of the matrices' own scales, and of those of all the rows."""
    whole = scale_shape(layout, math.prod(shape[:-1]), shape[-1])
    if len(shape) == 1:
        return whole[1:] if layout.format.scale_layout == "row-major" else whole, whole
    return (*shape[:-2], *scale_shape(layout, shape[-2], shape[-1])), whole


def _forms(own: Shape, whole: Shape) -> str:
    return (
        f"{list(own)} if each matrix has its own scales, or {[1, *whole]} if all the rows were "
        "quantized as one matrix"
    )


def _flat(shape: Shape) -> Shape:
    return math.prod(shape[:-1]), shape[-1]
