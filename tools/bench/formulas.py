"""Each recipe in plain PyTorch: run eagerly it is the check, and compiled it is the peer.

The formulas are those of docs/numerics.md, for finite input of ordinary size.
"""

import torch
from library import Layout
from torch import Tensor
from torch.nn import functional

FP8_MAX = 448.0
GROUP_EPS = 1e-10

Buffers = dict[str, Tensor]
# Rows and columns that share a scale; 0 columns stands for the whole row.
Block = tuple[int, int]


def _divide(dividend: Tensor | float, divisor: Tensor | float, like: Tensor) -> Tensor:
    """A true division. Given a Python number, PyTorch would multiply by a reciprocal."""
    a, b = (x if isinstance(x, Tensor) else like.new_full((), x) for x in (dividend, divisor))
    return torch.div(a, b)


def _cast(scaled: Tensor) -> Tensor:
    return scaled.clamp(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn)


def _pad(matrix: Tensor, row_multiple: int, column_multiple: int) -> Tensor:
    below, right = -matrix.shape[0] % row_multiple, -matrix.shape[1] % column_multiple
    return functional.pad(matrix, (0, right, 0, below)) if below or right else matrix


def _split(matrix: Tensor, block: Block) -> Tensor:
    """Gives FP32 [block rows, rows in a block, block columns, columns in a block]."""
    height, width = block[0], block[1] or matrix.shape[1]
    padded = _pad(matrix.float(), height, width)
    return padded.view(padded.shape[0] // height, height, padded.shape[1] // width, width)


def _join(blocks: Tensor, like: Tensor) -> Tensor:
    return blocks.flatten(2).flatten(0, 1)[: like.shape[0], : like.shape[1]]


def _store_scales(grid: Tensor, layout: Layout) -> Tensor:
    if layout == Layout.ROW_MAJOR:
        return grid
    if layout == Layout.PADDED:
        return _pad(grid, 1, 4)
    if layout == Layout.PACKED_UE8M0:
        e = _pad(grid.view(torch.int32) >> 23, 1, 4)
        grid = e[:, 0::4] | (e[:, 1::4] << 8) | (e[:, 2::4] << 16) | (e[:, 3::4] << 24)
    return _pad(grid, 4, 1).t().contiguous()


def _load_scales(stored: Tensor, layout: Layout, rows: int, columns: int) -> Tensor:
    if layout in (Layout.COLUMN_MAJOR, Layout.PACKED_UE8M0):
        stored = stored.t()
    if layout == Layout.PACKED_UE8M0:
        shifts = torch.arange(0, 32, 8, dtype=torch.int32, device=stored.device)
        stored = (((stored.unsqueeze(2) >> shifts) & 0xFF) << 23).flatten(1).view(torch.float32)
    return stored[:rows, :columns]


def _scale_for(amax: Tensor) -> Tensor:
    return torch.where(amax == 0, 1.0, _divide(FP8_MAX, amax, amax))


def quantize_groups(inputs: Buffers, block: Block, layout: Layout) -> Buffers:
    x = _split(inputs["values"], block)
    amax = x.abs().amax(dim=(1, 3), keepdim=True)
    scale_inv = _divide(amax.clamp(min=GROUP_EPS), FP8_MAX, x)
    if layout == Layout.PACKED_UE8M0:
        exponent = ((scale_inv.view(torch.int32) + 0x7FFFFF) >> 23).clamp(1, 254)
        scale_inv = (exponent << 23).view(torch.float32)
    return {
        "data": _cast(_join(x / scale_inv, inputs["values"])),
        "scale_inv": _store_scales(scale_inv[:, 0, :, 0], layout),
    }


def quantize_blocks(inputs: Buffers, block: Block, layout: Layout) -> Buffers:
    x = _split(inputs["values"], block)
    scale = _scale_for(x.abs().amax(dim=(1, 3), keepdim=True))
    return {
        "data": _cast(_join(x * scale, inputs["values"])),
        "scale_inv": _store_scales(_divide(1.0, scale, x)[:, 0, :, 0], layout),
    }


def quantize_delayed(inputs: Buffers) -> Buffers:
    x, scale = inputs["values"].float(), inputs["scale"]
    return {
        "data": _cast(x * scale),
        "scale_inv": _divide(1.0, scale, x),
        # Rows first, which lets Inductor fuse the reduction with the cast.
        "amax": x.abs().amax(dim=1).amax().reshape(1),
    }


def quantize_current(inputs: Buffers) -> Buffers:
    x = inputs["values"].float()
    amax = x.abs().amax().reshape(1)
    scale = _scale_for(amax)
    return {"data": _cast(x * scale), "scale_inv": _divide(1.0, scale, x), "amax": amax}


def dequantize_blocks(inputs: Buffers, block: Block, layout: Layout) -> Buffers:
    codes = _split(inputs["data"], block)
    grid = _load_scales(inputs["scale_inv"], layout, codes.shape[0], codes.shape[2])
    return {"values": _join(codes * grid[:, None, :, None], inputs["data"]).to(torch.bfloat16)}


def dequantize_tensor(inputs: Buffers) -> Buffers:
    return {"values": (inputs["data"].float() * inputs["scale_inv"]).to(torch.bfloat16)}
