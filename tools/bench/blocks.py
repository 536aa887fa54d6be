"""What the formulas are made of: blocks, element formats and scale layouts.

E2M1 is held as bytes of two codes, and one-byte scales as bytes.
"""

import enum

import torch
from torch import Tensor
from torch.nn import functional

FP8_MAX = 448.0
FP4_MAX = 6.0

Buffers = dict[str, Tensor]
# Rows and columns that share a scale; 0 columns stands for the whole row.
Block = tuple[int, int]


class Layout(enum.IntEnum):
    ROW_MAJOR = 0
    COLUMN_MAJOR = 1
    PACKED_UE8M0 = 2
    PADDED = 3
    SWIZZLED_128X4 = 4


def divide(dividend: Tensor | float, divisor: Tensor | float, like: Tensor) -> Tensor:
    """A true division. Given a Python number, PyTorch would multiply by a reciprocal."""
    a, b = (x if isinstance(x, Tensor) else like.new_full((), x) for x in (dividend, divisor))
    return torch.div(a, b)


def power_of_two(exponent_field: Tensor) -> Tensor:
    return (exponent_field.int() << 23).view(torch.float32)


def exponent_rounded_up(x: Tensor) -> Tensor:
    return (x.view(torch.int32) + 0x7FFFFF) >> 23


def to_fp8(scaled: Tensor) -> Tensor:
    return scaled.clamp(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn)


def to_fp4(scaled: Tensor) -> Tensor:
    magnitude = scaled.abs().clamp(max=FP4_MAX)
    exponent = magnitude.clamp(min=1.0).view(torch.int32) >> 23
    # The sum's last bit is worth one step of E2M1, so the addition does the rounding.
    steps = (magnitude + power_of_two(exponent + 22)).view(torch.int32) & 7
    codes = (steps + 2 * (exponent - 127)) | ((scaled.view(torch.int32) >> 28) & 8)
    return (codes[:, 0::2] | (codes[:, 1::2] << 4)).to(torch.uint8)


def widen(data: Tensor) -> Tensor:
    """FP8 or E2M1, as FP32."""
    if data.dtype != torch.uint8:
        return data.float()
    codes = torch.stack((data & 15, data >> 4), dim=2).flatten(1).int()
    low = codes & 7
    magnitude = torch.where(low < 2, low.float() * 0.5, ((low + 252) << 22).view(torch.float32))
    return torch.where(codes < 8, magnitude, -magnitude)


def _pad(matrix: Tensor, row_multiple: int, column_multiple: int) -> Tensor:
    below, right = -matrix.shape[0] % row_multiple, -matrix.shape[1] % column_multiple
    return functional.pad(matrix, (0, right, 0, below)) if below or right else matrix


def split(matrix: Tensor, block: Block) -> Tensor:
    """Gives FP32 [block rows, rows in a block, block columns, columns in a block]."""
    height, width = block[0], block[1] or matrix.shape[1]
    padded = _pad(matrix.float(), height, width)
    return padded.view(padded.shape[0] // height, height, padded.shape[1] // width, width)


def block_amax(blocks: Tensor) -> Tensor:
    return blocks.abs().amax(dim=(1, 3), keepdim=True)


def join(blocks: Tensor, like: Tensor) -> Tensor:
    """Cast first: Inductor fuses a reduction only with what has the same blocked shape."""
    return blocks.flatten(2).flatten(0, 1)[: like.shape[0], : like.shape[1]]


def store_scales(scales: Tensor, layout: Layout) -> Tensor:
    """From the shape that block_amax() gives."""
    grid = scales[:, 0, :, 0]
    if layout == Layout.ROW_MAJOR:
        return grid
    if layout == Layout.PADDED:
        return _pad(grid, 1, 4)
    if layout == Layout.SWIZZLED_128X4:
        grid = _pad(grid, 128, 4)
        return grid.reshape(-1, 4, 32, grid.shape[1] // 4, 4).transpose(1, 3).reshape(grid.shape)
    if layout == Layout.PACKED_UE8M0:
        e = _pad(grid.view(torch.int32) >> 23, 1, 4)
        grid = e[:, 0::4] | (e[:, 1::4] << 8) | (e[:, 2::4] << 16) | (e[:, 3::4] << 24)
    return _pad(grid, 4, 1).t().contiguous()


def load_scales(stored: Tensor, layout: Layout, blocks: Tensor) -> Tensor:
    """To the shape that block_amax() gives."""
    if layout in (Layout.COLUMN_MAJOR, Layout.PACKED_UE8M0):
        stored = stored.t()
    if layout == Layout.PACKED_UE8M0:
        shifts = torch.arange(0, 32, 8, dtype=torch.int32, device=stored.device)
        stored = power_of_two((stored.unsqueeze(2) >> shifts) & 0xFF).flatten(1)
    if layout == Layout.SWIZZLED_128X4:
        tiles = stored.reshape(-1, stored.shape[1] // 4, 32, 4, 4)
        stored = tiles.transpose(1, 3).reshape(stored.shape)
    return stored[: blocks.shape[0], None, : blocks.shape[2], None]
