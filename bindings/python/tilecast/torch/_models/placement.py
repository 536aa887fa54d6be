"""Puts a checkpoint's codes into a module unchanged, in the format that their scales allow."""

import dataclasses
from dataclasses import dataclass

import torch
from torch.nn.functional import pad

from ...formats import Format
from .._checkpoints.encoded import FP8_BLOCK, INTEGERS, MICRO_BLOCKS, Encoded
from .._quantized import QuantizedTensor
from ..modules._layouts import Layout
from ..modules._reordering import of_expert, row_order
from ..modules._weights import QuantizedModule, quantize_weight
from .integer_placement import column_order_of, integer_format, scale_dtype
from .rows import Rows, SiteRows, pieces_of


@dataclass
class Placement:
    format: Format
    rows: SiteRows
    #: Whether the checkpoint has codes, and not values that are quantized here.
    encoded: bool = True
    #: The zeros after each half of gate and up, so that the second starts a block.
    padding: int = 0

    def blank_weights(self, layout: Layout, dtype: torch.dtype) -> dict[str, QuantizedTensor]:
        """On the meta device."""
        weights = {}
        # INT4's scales get the dtype of the values.
        like = scale_dtype(self.rows) if self.encoded and self.format.name == "int4" else dtype
        for name in layout.weights:
            n, k = layout.shape(name)
            shape = (n, k + self.padding) if name == "down_proj" else (n + 2 * self.padding, k)
            matrix = quantize_weight(
                torch.empty(shape, dtype=like, device="meta"), self.format, None
            )
            matrix.dtype = dtype
            weights[name] = (
                matrix
                if layout.experts is None
                else QuantizedTensor.stack([matrix] * layout.experts)
            )
        return weights

    def fill(self, module: QuantizedModule) -> None:
        """A matrix at a time."""
        device = getattr(module, f"{module.WEIGHTS[0]}_codes").device
        for name in self.rows:
            if (order := column_order_of(self.rows, name)) is not None:
                setattr(module, f"{name}_column_order", order.to(device, copy=True))
        for name, matrices in self.rows.items():
            order = row_order(module, name)
            for expert, parts in enumerate(matrices):
                if self.encoded:
                    encoded = _padded(name, _join(parts), self.padding)
                    if order is not None:
                        encoded = encoded[of_expert(order, expert).cpu()]
                    module.store(name, expert, encoded.as_format(self.format))
                else:
                    values = torch.cat([each.values(module.weight_dtype, device) for each in parts])
                    module.store(name, expert, quantize_weight(values, self.format, None))


def _join(parts: list[Rows], *, codes: bool = True) -> Encoded:
    return Encoded.join([each.encoded(codes=codes) for each in parts])


def _padded(name: str, matrix: Encoded, padding: int) -> Encoded:
    if padding == 0:
        return matrix
    if name == "down_proj":
        blocks = torch.arange(0, matrix.width + padding, matrix.block, device="cpu") // matrix.block
        scales = matrix.scales[:, blocks.clamp(max=matrix.scales.shape[1] - 1)]
        return dataclasses.replace(matrix, codes=pad(matrix.codes, (0, padding)), scales=scales)
    halves = []
    for half in (matrix[: matrix.rows // 2], matrix[matrix.rows // 2 :]):
        scales = torch.cat([half.scales, half.scales[-1:].expand(padding, -1)])
        halves.append(
            dataclasses.replace(half, codes=pad(half.codes, (0, 0, 0, padding)), scales=scales)
        )
    return Encoded.join(halves)


def place(layout: Layout, rows: SiteRows, has_bias: bool) -> Placement | str:
    """For a site that the checkpoint has quantized. Text says why no kernel can take it."""
    pieces = pieces_of(rows)
    scalings = [piece.stored.scaling for piece in pieces if piece.stored.scaling]
    if (
        len(scalings) < len(pieces)
        or len({(each.encoding, each.declared) for each in scalings}) > 1
    ):
        return "its matrices are not all in one format"
    matrices = [(name, parts) for name, each in rows.items() for parts in each]
    if not all(part.has_encoded for _, parts in matrices for part in parts):
        return "its blocks run along the other axis"
    encoding = scalings[0].encoding
    if encoding in MICRO_BLOCKS:
        return Placement(Format(encoding), rows)
    if encoding in INTEGERS:
        format = integer_format(layout, rows)
        return format if isinstance(format, str) else Placement(format, rows)

    def fits(block_rows: int, columns: int | None, padding: int = 0) -> bool:
        scales = (_padded(name, _join(parts, codes=False), padding) for name, parts in matrices)
        return all(
            each.has_blocks(block_rows or each.rows, columns or each.width) for each in scales
        )

    def fp8(name: str, padding: int = 0) -> Placement:
        return Placement(Format(name, dtype=encoding), rows, padding=padding)

    if not scalings[0].declared:
        if any(piece.stored.block[1] < piece.stored.shape[-1] for piece in pieces):
            return "it has a scale for each column"
        per_tensor = all(piece.stored.block[0] > 1 for piece in pieces)
        return fp8("fp8-tensor" if per_tensor and fits(0, None) else "fp8-row")
    if all(_in_whole_blocks(parts) for _, parts in matrices) or fits(FP8_BLOCK, FP8_BLOCK):
        return fp8("fp8-block")
    if layout.gate_in_halves and not has_bias:
        padding = -layout.shape("down_proj")[1] % FP8_BLOCK
        if padding and fits(FP8_BLOCK, FP8_BLOCK, padding):
            return fp8("fp8-block", padding)
    powers_of_two = (
        (_join(parts, codes=False).scales.frexp()[0] == 0.5).all() for _, parts in matrices
    )
    if fits(1, MICRO_BLOCKS["mxfp8"]) and all(powers_of_two):
        return fp8("mxfp8")
    return (
        f"its FP8 has blocks of {list(pieces[0].stored.block)} that do not make up those of 128x128"
    )


def _in_whole_blocks(parts: list[Rows]) -> bool:
    """The usual case, which needs no look at the scales."""
    pieces = [piece for part in parts for piece in part.pieces]
    return (
        all(part.order is None for part in parts)
        and all(stored.block == (FP8_BLOCK, FP8_BLOCK) for _, stored, _, _ in pieces)
        and all(start % stored.shape[-2] % FP8_BLOCK == 0 for _, stored, start, _ in pieces)
        and all((stop - start) % FP8_BLOCK == 0 for _, _, start, stop in pieces[:-1])
    )
