"""A weight in a checkpoint: one tensor, or codes and their scales."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from ..._layout import ceil_div
from ...errors import FileError, UnsupportedError
from .encoded import INTEGERS, MICRO_BLOCKS, PACKED, Encoded, storable_amax
from .files import Entry

_E8M0 = (torch.uint8, torch.float8_e8m0fnu)


@dataclass(frozen=True, slots=True)
class Scaling:
    encoding: str
    scales: Entry
    #: The rows and columns that share a scale.
    block: tuple[int, int]
    #: Whether that is the block which the checkpoint's settings name.
    declared: bool
    #: NVFP4's global scale, and what makes an amax of it.
    global_scale: Entry | None = None
    to_amax: Callable[[Tensor], Tensor] = Tensor.float


@dataclass(frozen=True, slots=True)
class Stored:
    """Rows are counted through all the matrices of a stack, but one read stays within a matrix."""

    #: Of the values.
    shape: tuple[int, ...]
    data: Entry
    #: All the tensors that belong to it.
    keys: tuple[str, ...]
    scaling: Scaling | None = None
    #: Each matrix of `shape` is the transpose of the one in the file.
    flipped: bool = False

    #: Whether it is [out, in] even for a layer whose own parameter is [in, out].
    OUT_BY_IN: ClassVar[bool] = False

    @staticmethod
    def plain(key: str, entry: Entry) -> "Stored":
        return Stored(entry.shape, entry, (key,))

    @staticmethod
    def quantized(
        keys: tuple[str, ...],
        codes: Entry,
        scales: Entry,
        block: tuple[int, int] | None = None,
        format: str | None = None,
    ) -> "Stored":
        """`keys` starts with those of the codes and the scales, whose dtypes tell the encoding.

        `block` and `format` are those that the checkpoint declares, if any.
        """
        encoding = _encoding_of(keys, codes, scales, block)
        if encoding == "mxfp4" and format is not None:  # Other codes may be bytes too.
            if format not in MICRO_BLOCKS:
                raise FileError(
                    f"{keys[0]} is in {format}, which this release lacks; use a later one"
                )
            encoding = format
        if len(codes.shape) < 2 or 0 in codes.shape:
            raise FileError(f"{keys[0]} has shape {list(codes.shape)}, but must be a matrix")
        *stack, rows, width = codes.shape
        width *= 2 if encoding in PACKED else 1
        candidates = [(1, width), (rows, width)]
        if encoding in MICRO_BLOCKS:
            candidates = [(1, MICRO_BLOCKS[encoding])]
        elif stack and scales.shape == (*stack, 1, width) and not block:
            # The matrices of such a stack are [k, n].
            candidates = [(rows, 1)]
        elif block:
            candidates.insert(0, block)
        found = _squeezed(scales.shape)
        for each in candidates:
            grid = (*stack, ceil_div(rows, each[0]), ceil_div(width, each[1]))
            one_for_all = not found and each == (rows, width)
            # Some tools drop extents of 1.
            squeezed = len(scales.shape) != len(grid) and found == _squeezed(grid)
            if one_for_all or squeezed or scales.shape == grid:
                scaling = Scaling(encoding, scales, each, each is block)
                return Stored((*stack, rows, width), codes, keys, scaling)
        raise FileError(
            f"{keys[1]} has shape {list(scales.shape)}, which does not go with {keys[0]}, "
            f"{[*stack, rows, width]} in {encoding} with blocks of {list(candidates[0])}"
        )

    def with_global_scale(
        self, key: str, entries: dict[str, Entry], to_amax: Callable[[Tensor], Tensor]
    ) -> "Stored":
        """NVFP4 needs it, and other encodings have none."""
        assert self.scaling is not None
        if self.scaling.encoding != "nvfp4":
            return self
        if key not in entries:
            raise FileError(f"{self.keys[0]} is in NVFP4, but its global scale, {key}, is missing")
        counts = 1, math.prod(self.shape[:-2]), math.prod(self.shape[:-1])
        if entries[key].elements not in counts:
            raise FileError(f"{key} has shape {list(entries[key].shape)}, but needs one number")
        scaling = dataclasses.replace(self.scaling, global_scale=entries[key], to_amax=to_amax)
        return dataclasses.replace(self, keys=(*self.keys, key), scaling=scaling)

    def flip(self) -> "Stored":
        *stack, rows, width = self.shape
        return dataclasses.replace(self, shape=(*stack, width, rows), flipped=not self.flipped)

    @property
    def has_encoded_rows(self) -> bool:
        """Whether `encoded` can be called: only FP8's blocks can be turned."""
        return self.scaling is not None and not (
            self.flipped and self.scaling.encoding in (*MICRO_BLOCKS, *INTEGERS)
        )

    @property
    def block(self) -> tuple[int, int]:
        assert self.scaling is not None
        rows, columns = self.scaling.block
        return (columns, rows) if self.flipped else (rows, columns)

    def order(self, row: int) -> Tensor | None:
        """Which of the model's columns each of `encoded` is, at that row, if they differ."""
        return None

    def values(self, start: int, stop: int, dtype: torch.dtype, device: torch.device) -> Tensor:
        """Those rows. They have `dtype` if they were quantized, and otherwise their own."""
        if self.flipped:
            width, rows = self.shape[-1], self.shape[-2]
            matrix, first = divmod(start, rows)
            whole = self.flip().values(matrix * width, (matrix + 1) * width, dtype, device)
            return whole.T[first : first + stop - start]
        if self.scaling is None:
            return self._data_rows(start, stop).to(device)
        return self.encoded(start, stop).to(device).values(dtype)

    def whole(self, dtype: torch.dtype, device: torch.device) -> Tensor:
        if self.scaling is None and not self.flipped:
            return self.data.read().view(self.shape).to(device)
        rows = self.shape[-2]
        starts = range(0, math.prod(self.shape[:-1]), rows)
        return torch.cat([self.values(at, at + rows, dtype, device) for at in starts]).view(
            self.shape
        )

    def encoded(self, start: int, stop: int, *, codes: bool = True) -> Encoded:
        """Those rows. Without `codes`, only the scales are read."""
        scaling = self.scaling
        assert scaling is not None and self.has_encoded_rows
        rows, width = self.shape[-2:]
        matrix, first = divmod(start, rows)
        own = slice(first, first + stop - start)
        if not codes:
            width_bytes = width // (2 if scaling.encoding in PACKED else 1)
            data = torch.empty((stop - start, width_bytes), dtype=torch.uint8, device="meta")
        elif self.flipped:
            data = (
                self.flip()
                ._data_rows(matrix * width, (matrix + 1) * width)
                .view(torch.uint8)
                .T[own]
            )
        else:
            data = self._data_rows(start, stop).view(torch.uint8)

        block_rows, block = self.block
        extents = ceil_div(rows, block_rows), ceil_div(width, block)
        size = math.prod(extents)
        at = matrix * size if scaling.scales.elements > size else 0
        grid = scaling.scales.read(at, at + size)
        if scaling.encoding in MICRO_BLOCKS:
            grid = grid.view(torch.uint8)
        else:
            grid = (grid.view(torch.float8_e8m0fnu) if grid.dtype in _E8M0 else grid).float()
        grid = grid.view(extents[::-1]).T if self.flipped else grid.view(extents)
        scales = grid[torch.arange(own.start, own.stop, device="cpu") // block_rows]

        amax = None
        if (cells := scaling.global_scale) is not None:
            each = math.prod(self.shape[:-1]) // cells.elements
            found = scaling.to_amax(cells.read(start // each, (stop - 1) // each + 1).float())
            amax = storable_amax(found).expand(stop - start)
        return Encoded(scaling.encoding, data, scales, block, amax)

    def _data_rows(self, start: int, stop: int) -> Tensor:
        width = self.data.shape[-1]
        return self.data.read(start * width, stop * width).view(stop - start, width)


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(extent for extent in shape if extent != 1)


def _encoding_of(
    keys: tuple[str, ...], codes: Entry, scales: Entry, block: tuple[int, int] | None
) -> str:
    if codes.dtype == torch.float8_e5m2:
        return "e5m2"
    if codes.dtype == torch.float8_e4m3fn:
        return (
            "mxfp8"
            if scales.dtype in _E8M0
            and (
                block in (None, (1, 32))
                or scales.shape[-2:] == (codes.shape[-2], codes.shape[-1] // 32)
            )
            else "e4m3"
        )
    if scales.dtype in _E8M0:
        return "mxfp4"
    if scales.dtype == torch.float8_e4m3fn:
        return "nvfp4"
    raise UnsupportedError(
        f"{keys[0]} is {codes.dtype} with scales of {scales.dtype}, which is neither FP8 nor FP4"
    )
