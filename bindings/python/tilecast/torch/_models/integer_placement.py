"""The format and the order of columns with which a module holds a checkpoint's INT4 codes."""

import torch
from torch import Tensor

from ...formats import Format
from .._checkpoints.encoded import GROUP_SIZES, ROW, dividing_group, int4_format
from ..modules._layouts import Layout
from .rows import Piece, SiteRows, pieces_of


def integer_format(layout: Layout, rows: SiteRows) -> Format | str:
    """Takes pieces of one encoding. Text says why no kernel can take them."""
    for name, matrices in rows.items():
        for matrix in matrices:
            first, *others = pieces_of({name: [matrix]})
            if any(each.stored.block != first.stored.block for each in others):
                return "its matrices are not all in one format"
            if not all(same_order(first, each) for each in others):
                return "parts of one matrix, such as gate and up, each have their own g_idx"
            if layout.kind == "grouped" and first.stored.order(first.start) is not None:
                return "its experts have a g_idx"
    pieces = pieces_of(rows)
    scaling = pieces[0].stored.scaling
    assert scaling is not None
    zero_point = scaling.encoding == "uint4"
    if not scaling.declared:
        return int4_format(ROW, zero_point)
    size = dividing_group(piece.stored.block[1] for piece in pieces)
    if size is None:
        return f"its INT4 has groups of {scaling.block[1]}, which is no multiple of 32"
    # Where the last group would be short, checkpoints repeat the scales for smaller groups.
    larger = (each for each in GROUP_SIZES if each > size and _repeats_scales(pieces, each))
    return int4_format(next(larger, size), zero_point)


def same_order(first: Piece, second: Piece) -> bool:
    one, other = (each.stored.order(each.start) for each in (first, second))
    return one is other if one is None or other is None else torch.equal(one, other)


def _repeats_scales(pieces: list[Piece], size: int) -> bool:
    """Whether groups of that size hold them all, with fewer scales than those of half that do."""
    return any(piece.stored.shape[-1] > size // 2 for piece in pieces) and all(
        size % stored.block[1] == 0 and stored.encoded(start, stop, codes=False).has_groups(size)
        for _, stored, start, stop in pieces
    )


def scale_dtype(rows: SiteRows) -> torch.dtype:
    """One that holds all their scales."""
    dtypes = {each.stored.scaling.scales.dtype for each in pieces_of(rows) if each.stored.scaling}
    return dtypes.pop() if len(dtypes) == 1 else torch.float32


def column_order_of(rows: SiteRows, name: str) -> Tensor | None:
    """As a module has it: one for all the weight's matrices, if they agree."""
    firsts = [matrix[0].pieces[0] for matrix in rows[name]]
    orders = [each.stored.order(each.start) for each in firsts]
    if all(same_order(firsts[0], each) for each in firsts):
        return orders[0]
    plain = torch.arange(firsts[0].stored.shape[-1], dtype=torch.int32, device="cpu")
    return torch.stack([plain if each is None else each for each in orders])
