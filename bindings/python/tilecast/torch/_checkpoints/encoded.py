"""The form in which quantized rows pass between checkpoints and modules."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..._abi import PAIRED
from ..._layout import ceil_div
from ...formats import _RECIPES, Format
from .._buffers import DTYPES
from .._quantized import QuantizedTensor

#: For each format that has scales of one byte, the columns that share one.
MICRO_BLOCKS = {name: recipe.block[1] for name, recipe in _RECIPES.items() if recipe.decoded}
#: The encodings whose codes are two to a byte.
PACKED = [name for name in MICRO_BLOCKS if _RECIPES[name].dtypes[0] in PAIRED]
FP8_BLOCK = 128
#: The largest E2M1 times the largest E4M3. NVFP4's global scale is an amax over this.
NVFP4_RANGE = 2688


@dataclass(frozen=True)
class Encoded:
    """Each row has its own copy of its scales, so rows can be cut, reordered and joined freely."""

    #: One of MICRO_BLOCKS; or the dtype of FP8 with FP32 scales, for blocks of any shape.
    encoding: str
    #: Bytes, [rows, width], or [rows, width / 2] in FP4.
    codes: Tensor
    #: [rows, blocks]: FP32, or bytes.
    scales: Tensor
    #: The columns that share a scale.
    block: int
    #: NVFP4's global amax, [rows].
    amax: Tensor | None = None

    @staticmethod
    def of(matrix: QuantizedTensor) -> "Encoded":
        """Takes [rows, width] in a module's format. Its amax may be one for each row."""
        assert matrix.data is not None and matrix.scale_inv is not None
        (rows, width), name = matrix.shape, matrix.format.name
        codes, scales = matrix.data.view(torch.uint8), matrix.scale_inv
        if name in MICRO_BLOCKS:
            amax = None
            if matrix.format._scaling == "nvfp4":
                unscaled = codes.new_full((1,), NVFP4_RANGE, dtype=torch.float32)
                amax = (unscaled if matrix.amax is None else matrix.amax).expand(rows)
            return Encoded(name, codes, scales.view(torch.uint8), MICRO_BLOCKS[name], amax)
        encoding = matrix.format.dtype or "e4m3"
        if name == "fp8-block":
            return Encoded(
                encoding, codes, scales.repeat_interleave(FP8_BLOCK, 0)[:rows], FP8_BLOCK
            )
        return Encoded(encoding, codes, scales.reshape(-1, 1).expand(rows, 1), width)

    @staticmethod
    def join(parts: "Sequence[Encoded]") -> "Encoded":
        first = parts[0]
        if len(parts) == 1:
            return first
        codes, scales = (
            torch.cat([getattr(p, name) for p in parts]) for name in ("codes", "scales")
        )
        amaxes = [part.amax for part in parts if part.amax is not None]
        return Encoded(
            first.encoding, codes, scales, first.block, torch.cat(amaxes) if amaxes else None
        )

    @property
    def rows(self) -> int:
        return len(self.scales)

    @property
    def width(self) -> int:
        return self.codes.shape[1] * (2 if self.encoding in PACKED else 1)

    def __getitem__(self, rows: slice | Tensor) -> "Encoded":
        amax = None if self.amax is None else self.amax[rows]
        return dataclasses.replace(
            self, codes=self.codes[rows], scales=self.scales[rows], amax=amax
        )

    def to(self, device: torch.device | str) -> "Encoded":
        amax = None if self.amax is None else self.amax.to(device)
        codes, scales = self.codes.to(device), self.scales.to(device)
        return dataclasses.replace(self, codes=codes, scales=scales, amax=amax)

    def typed_codes(self) -> Tensor:
        """As checkpoints hold them."""
        dtype = _RECIPES[self.encoding].dtypes[0] if self.encoding in _RECIPES else self.encoding
        return self.codes if dtype in PAIRED else self.codes.view(DTYPES[dtype])

    def grid(self, rows: int, columns: int) -> Tensor:
        """The first scale of each block of that shape. It is the only one if `has_blocks`."""
        firsts = torch.arange(0, self.width, columns, device=self.scales.device) // self.block
        return self.scales[::rows, firsts]

    def has_blocks(self, rows: int, columns: int) -> bool:
        """Whether each block of that shape has one scale."""
        if self.scales.shape[1] > 1 and columns % self.block and self.block % columns:
            return False
        fine = min(columns, self.block)
        spread = self.grid(rows, columns).repeat_interleave(rows, 0)[: self.rows]
        spread = spread.repeat_interleave(ceil_div(columns, fine), 1)[
            :, : ceil_div(self.width, fine)
        ]
        return torch.equal(spread, self.grid(1, fine))

    def as_format(self, format: Format) -> QuantizedTensor:
        """The same codes and scales, which must have the format's blocks.

        NVFP4's amax is one number, or one for each row if they differ.
        """
        scales, amax = self.scales, self.amax
        if format.name == "fp8-tensor":
            scales = scales[0]
        elif format.name == "fp8-block":
            scales = self.grid(FP8_BLOCK, FP8_BLOCK)
        elif format.name == "mxfp8" and scales.is_floating_point():
            scales = self.grid(1, 32).to(torch.float8_e8m0fnu)
        if amax is not None and (amax == amax[0]).all():
            amax = amax[:1]
        quantized = QuantizedTensor.from_parts(self.codes.contiguous(), scales.contiguous(), format)
        quantized.amax = amax
        return quantized

    def values(self, dtype: torch.dtype) -> Tensor:
        if self.encoding in MICRO_BLOCKS:
            format = Format(self.encoding)
        else:
            format = Format("fp8-group", dtype=self.encoding, group_size=self.block)
        quantized = QuantizedTensor.from_parts(self.codes, self.scales.contiguous(), format)
        if self.amax is None:
            return quantized.dequantize(dtype)
        return (quantized.dequantize(torch.float32) * (self.amax[:, None] / NVFP4_RANGE)).to(dtype)


def storable_amax(amax: Tensor) -> Tensor:
    """Rounds to 21 bits, which survive the trip to and from any convention's global scale."""
    return ((amax.float().view(torch.int32) + 4) & ~7).view(torch.float32)
