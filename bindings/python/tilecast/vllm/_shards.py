"""Cuts a rank's share out of a checkpoint's matrices, and keeps their codes and scales.

A share is given by the numbers of its rows and columns. -1 stands for padding, which keeps each of
the format's blocks within one of the checkpoint's.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from .._layout import ceil_div
from ..formats import Format, _recipe_of
from ..torch._checkpoints.encoded import FP8_BLOCK, PACKED, Encoded, int4_format
from ..torch._checkpoints.nibbles import take_columns
from ..torch._models.integer_placement import scale_dtype
from ..torch._models.placement import place
from ..torch._models.rows import Piece, Rows, SiteRows
from ..torch._quantized import QuantizedTensor
from ..torch.modules._layouts import Layout
from ..torch.modules._weights import QuantizedModule, quantize_weight

Module = TypeVar("Module", bound=QuantizedModule)

#: What every format's GEMM takes multiples of.
ROW_UNIT = 16
COLUMN_UNIT = 32


@dataclass(frozen=True)
class Target:
    """How a module holds the matrices."""

    format: Format
    #: The model's, or in INT4 that of the scales.
    dtype: torch.dtype

    @staticmethod
    def of(pieces: Sequence[Piece], dtype: torch.dtype) -> "Target | str":
        """Text says why no kernel takes their codes."""
        rows: SiteRows = {"weight": [[Rows([each])] for each in pieces]}
        placement = place(Layout("linear", {}), rows, has_bias=False)
        if isinstance(placement, str):
            return placement
        format = placement.format
        if format.name == "fp8-tensor":  # Each of the matrices that are joined has its own scale.
            format = Format("fp8-row", dtype=format.dtype)
        return Target(format, scale_dtype(rows) if format.name == "int4" else dtype)

    @property
    def block_rows(self) -> int:
        return FP8_BLOCK if self.format.name == "fp8-block" else 1

    @property
    def block_columns(self) -> int:
        """0 for a whole row."""
        is_int4 = self.format.name == "int4"
        return (self.format.group_size or 0) if is_int4 else _recipe_of(self.format).block[1]

    def in_smallest_groups(self) -> "Target":
        return Target(int4_format(COLUMN_UNIT, self.format.zero_point), self.dtype)

    def blank(self, *shape: int) -> QuantizedTensor:
        values = torch.empty(shape[-2:], dtype=self.dtype, device="meta")
        matrix = quantize_weight(values, self.format, None)
        return QuantizedTensor.stack([matrix] * shape[0]) if shape[2:] else matrix

    def cut(self, piece: Piece, rows: Tensor, columns: Tensor, device: torch.device) -> Encoded:
        """Columns count in the order of `Stored.encoded`. Rows of padding are zero."""
        first, last = _bounds(rows)
        matrix = piece.stored.encoded(piece.start + first, piece.start + last + 1)
        left, right = _bounds(columns)
        left, pairs = left // 2 * 2, 2 if matrix.encoding in PACKED else 1
        codes = matrix.codes[:, left // pairs : right // pairs + 1]
        columns, taken = _filled(columns), _filled(rows) - first
        firsts = columns[:: self.block_columns or len(columns)] // matrix.block
        zero_points = None if matrix.zero_points is None else matrix.zero_points[:, firsts]
        scales = matrix.scales[:, firsts]
        scales = scales.to(self.dtype) if self.format.name == "int4" else scales
        block = self.block_columns or len(columns)
        matrix = Encoded(matrix.encoding, codes, scales, block, matrix.amax, zero_points)
        matrix, columns = matrix.to(device)[taken.to(device)], (columns - left).to(device)
        codes = take_columns(matrix.codes, columns) if pairs == 2 else matrix.codes[:, columns]
        is_real = (rows >= 0).to(device)[:, None]
        zero_points = None if matrix.zero_points is None else matrix.zero_points * is_real
        return dataclasses.replace(matrix, codes=codes * is_real, zero_points=zero_points)


def _bounds(numbers: Tensor) -> tuple[int, int]:
    real = numbers[numbers >= 0]
    return (int(real.min()), int(real.max())) if len(real) else (0, 0)


def _filled(numbers: Tensor) -> Tensor:
    """Padding repeats what is before it."""
    places = torch.arange(len(numbers), device="cpu") * (numbers >= 0)
    return numbers[places.cummax(0).values].clamp(min=0)


def in_runs(blocks: Tensor, run: int, unit: int) -> Tensor:
    """The places of `blocks`, padded so that each `run` of them has one block, and to the unit."""
    counts = blocks.unique_consecutive(return_counts=True)[1]
    padding = -counts % run
    before = (padding.cumsum(0) - padding).repeat_interleave(counts)
    own = torch.arange(len(blocks), device="cpu")
    places = own.new_full((ceil_div(len(blocks) + int(before[-1]), unit) * unit,), -1)
    places[own + before] = own
    return places


def picked(numbers: Tensor, places: Tensor) -> Tensor:
    return numbers[places].where(places >= 0, -1)


def allocated(module: Module, device: torch.device) -> Module:
    """Takes one on the meta device. `end_loading` follows once its matrices are stored."""
    module.begin_loading()
    return module.to_empty(device=device)
