"""The form in which quantized rows pass between checkpoints and modules."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..._abi import PAIRED
from ..._layout import ceil_div
from ...formats import _RECIPES, Format
from .._buffers import DTYPES
from .._quantized import QuantizedTensor
from .nibbles import SIGN_BITS, unpack

#: For each format that has scales of one byte, the columns that share one.
MICRO_BLOCKS = {
    name: recipe.block[1] for name, recipe in _RECIPES.items() if recipe.scaling in ("mx", "nvfp4")
}
#: INT4's codes: in two's complement, or unsigned with zero points.
INTEGERS = ("int4", "uint4")
#: The sizes of INT4's groups that the kernels take, the largest first.
GROUP_SIZES = (128, 64, 32)
#: The group size with which checkpoints give each row one group.
ROW = -1
#: The encodings whose codes are two to a byte.
PACKED = [name for name in MICRO_BLOCKS if _RECIPES[name].dtypes[0] in PAIRED] + [*INTEGERS]
FP8_BLOCK = 128
#: The largest E2M1 times the largest E4M3. NVFP4's global scale is an amax over this.
NVFP4_RANGE = 2688


@dataclass(frozen=True)
class Encoded:
    """Each row has its own copy of its scales, so rows can be cut, reordered and joined freely."""

    #: One of MICRO_BLOCKS or INTEGERS; or the dtype of FP8 with FP32 scales, in any blocks.
    encoding: str
    #: Bytes, [rows, width], or [rows, width / 2] if they are PACKED.
    codes: Tensor
    #: [rows, blocks]: FP32, bytes, or with INTEGERS any plain dtype.
    scales: Tensor
    #: The columns that share a scale.
    block: int
    #: NVFP4's global amax, [rows].
    amax: Tensor | None = None
    #: Bytes, as many as the scales.
    zero_points: Tensor | None = None

    @staticmethod
    def of(matrix: QuantizedTensor) -> "Encoded":
        """Takes [rows, width] in a module's format. Its amax may be one for each row."""
        assert matrix.data is not None and matrix.scale_inv is not None
        (rows, width), name = matrix.shape, matrix.format.name
        codes, scales = matrix.data.view(torch.uint8), matrix.scale_inv
        if name == "int4":
            size, zero_points = int4_group_size(matrix.format), matrix.zero_point
            encoding = "int4" if zero_points is None else "uint4"
            block = width if size == ROW else size
            return Encoded(encoding, codes, scales.reshape(rows, -1), block, None, zero_points)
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
        joined: dict[str, Any] = {
            name: torch.cat([getattr(part, name) for part in parts]) for name in first._tensors()
        }
        return dataclasses.replace(first, **joined)

    def _tensors(self) -> dict[str, Tensor]:
        return {name: each for name, each in vars(self).items() if isinstance(each, Tensor)}

    def _map(self, change: Callable[[Tensor], Any]) -> "Encoded":
        return dataclasses.replace(self, **{k: change(each) for k, each in self._tensors().items()})

    @property
    def rows(self) -> int:
        return len(self.scales)

    @property
    def width(self) -> int:
        return self.codes.shape[1] * (2 if self.encoding in PACKED else 1)

    def __getitem__(self, rows: slice | Tensor) -> "Encoded":
        return self._map(lambda each: each[rows])

    def to(self, device: torch.device | str) -> "Encoded":
        return self._map(lambda each: each.to(device))

    def typed_codes(self) -> Tensor:
        """As checkpoints hold them."""
        if self.encoding in PACKED:
            return self.codes
        dtype = _RECIPES[self.encoding].dtypes[0] if self.encoding in _RECIPES else self.encoding
        return self.codes.view(DTYPES[dtype])

    def grid(self, rows: int, columns: int) -> Tensor:
        """The first scale of each block of that shape. It is the only one if `has_blocks`."""
        firsts = torch.arange(0, self.width, columns, device=self.scales.device) // self.block
        return self.scales[::rows, firsts]

    def in_groups(self, size: int) -> "Encoded":
        """The first scale and zero point of each group of that size, which may be ROW."""
        size = self.width if size == ROW else size
        if size == self.block:
            return self
        firsts = torch.arange(0, self.width, size, device=self.scales.device) // self.block
        firsts.clamp_(max=self.scales.shape[1] - 1)  # A row of odd width has a code too many.
        zero_points = None if self.zero_points is None else self.zero_points[:, firsts]
        return dataclasses.replace(
            self, scales=self.scales[:, firsts], block=size, zero_points=zero_points
        )

    def has_groups(self, size: int) -> bool:
        """Whether in_groups() loses nothing, for a multiple of the present size."""
        back = self.in_groups(size).in_groups(self.block)._tensors()
        del back["codes"]
        return all(torch.equal(each, getattr(self, name)) for name, each in back.items())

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
        if format.name == "int4":
            own = self.in_groups(int4_group_size(format))._map(Tensor.contiguous)
            return QuantizedTensor.from_parts(
                own.codes, own.scales, format, zero_point=own.zero_points
            )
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
        if self.encoding in INTEGERS:  # Checkpoints also have group sizes that no kernel takes.
            each = self.in_groups(1)
            codes = unpack(self.codes ^ SIGN_BITS if each.zero_points is None else self.codes)
            steps = codes.float().sub_(8 if each.zero_points is None else each.zero_points)
            return steps.mul_(each.scales).to(dtype)
        if self.encoding in MICRO_BLOCKS:
            format = Format(self.encoding)
        else:
            format = Format("fp8-group", dtype=self.encoding, group_size=self.block)
        quantized = QuantizedTensor.from_parts(self.codes, self.scales.contiguous(), format)
        if self.amax is None:
            return quantized.dequantize(dtype)
        return (quantized.dequantize(torch.float32) * (self.amax[:, None] / NVFP4_RANGE)).to(dtype)


def int4_format(group_size: int, zero_point: bool) -> Format:
    return Format("int4", group_size=0 if group_size == ROW else group_size, zero_point=zero_point)


def int4_group_size(format: Format) -> int:
    return format.group_size or ROW


def dividing_group(widths: Iterable[int]) -> int | None:
    """The largest of the kernels' group sizes that divides them all."""
    common = math.gcd(*widths)
    return next((size for size in GROUP_SIZES if common % size == 0), None)


def storable_amax(amax: Tensor) -> Tensor:
    """Rounds to 21 bits, which survive the trip to and from any convention's global scale."""
    return ((amax.float().view(torch.int32) + 4) & ~7).view(torch.float32)
