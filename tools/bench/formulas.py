"""Each recipe in plain PyTorch: run eagerly it is the check, and compiled it is the peer.

The formulas are those of docs/formats.md, for finite input of ordinary size.
"""

import torch
from blocks import (
    FP4_MAX,
    FP8_MAX,
    Block,
    Buffers,
    Layout,
    block_amax,
    divide,
    exponent_rounded_up,
    join,
    load_scales,
    power_of_two,
    split,
    store_scales,
    to_fp4,
    to_fp8,
    widen,
)
from torch import Tensor

GROUP_EPSILON = 1e-10
FP32_MAX = torch.finfo(torch.float32).max
MX_BLOCK = (1, 32)
NVFP4_BLOCK = (1, 16)


def tensor_amax(x: Tensor) -> Tensor:
    return x.float().abs().amax().reshape(1)


def _scale_for(amax: Tensor) -> Tensor:
    return torch.where(amax == 0, 1.0, divide(FP8_MAX, amax, amax))


def quantize_groups(inputs: Buffers, block: Block, layout: Layout) -> Buffers:
    x = split(inputs["values"], block)
    scale_inv = divide(block_amax(x).clamp(min=GROUP_EPSILON), FP8_MAX, x)
    if layout == Layout.PACKED_UE8M0:
        scale_inv = power_of_two(exponent_rounded_up(scale_inv).clamp(1, 254))
    return {
        "data": join(to_fp8(x / scale_inv), inputs["values"]),
        "scale_inv": store_scales(scale_inv, layout),
    }


def quantize_blocks(inputs: Buffers, block: Block, layout: Layout) -> Buffers:
    x = split(inputs["values"], block)
    scale = _scale_for(block_amax(x))
    return {
        "data": join(to_fp8(x * scale), inputs["values"]),
        "scale_inv": store_scales(divide(1.0, scale, x), layout),
    }


def quantize_squares_both(inputs: Buffers, block: Block, layout: Layout) -> Buffers:
    """The two directions share their blocks, and so the work."""
    rowwise = quantize_blocks(inputs, block, Layout.ROW_MAJOR)
    scales = rowwise["scale_inv"][:, None, :, None]
    return {
        "data": rowwise["data"],
        "scale_inv": store_scales(scales, layout),
        "columnwise_data": rowwise["data"].t().contiguous(),
        "columnwise_scale_inv": store_scales(scales.transpose(0, 2), layout).contiguous(),
    }


def quantize_delayed(inputs: Buffers) -> Buffers:
    x, scale = inputs["values"].float(), inputs["scale"]
    return {
        "data": to_fp8(x * scale),
        "scale_inv": divide(1.0, scale, x),
        # Rows first, which lets Inductor fuse the reduction with the cast.
        "amax": x.abs().amax(dim=1).amax().reshape(1),
    }


def quantize_delayed_both(inputs: Buffers) -> Buffers:
    rowwise = quantize_delayed(inputs)
    return {**rowwise, "columnwise_data": rowwise["data"].t().contiguous()}


def quantize_current(inputs: Buffers) -> Buffers:
    x = inputs["values"].float()
    amax = tensor_amax(x)
    scale = _scale_for(amax)
    return {"data": to_fp8(x * scale), "scale_inv": divide(1.0, scale, x), "amax": amax}


def quantize_mx(inputs: Buffers, layout: Layout, fp4: bool) -> Buffers:
    x = split(inputs["values"], MX_BLOCK)
    exponent = exponent_rounded_up(block_amax(x) * (1 / (FP4_MAX if fp4 else FP8_MAX)))
    scaled = x * power_of_two(254 - exponent)
    like = inputs["values"]
    return {
        "data": to_fp4(join(scaled, like)) if fp4 else join(to_fp8(scaled), like),
        "scale_inv": store_scales(exponent.to(torch.uint8), layout),
    }


def scale_nvfp4(inputs: Buffers) -> tuple[Tensor, Tensor]:
    """Gives the values that are to be rounded to E2M1, and the blocks' scales."""
    x = split(inputs["values"], NVFP4_BLOCK)
    global_scale = divide(FP4_MAX * FP8_MAX, inputs["amax"], x)
    scales = to_fp8(divide(block_amax(x), FP4_MAX, x) * global_scale)
    factor = divide(1.0, scales.float() * divide(1.0, global_scale, x), x).clamp(max=FP32_MAX)
    return join(x * factor, inputs["values"]), scales


def quantize_nvfp4(inputs: Buffers, layout: Layout) -> Buffers:
    scaled, scales = scale_nvfp4(inputs)
    return {"data": to_fp4(scaled), "scale_inv": store_scales(scales.view(torch.uint8), layout)}


def dequantize_blocks(inputs: Buffers, block: Block, layout: Layout) -> Buffers:
    data = widen(inputs["data"])
    codes = split(data, block)
    scales = load_scales(inputs["scale_inv"], layout, codes)
    if block == MX_BLOCK:
        scales = power_of_two(scales)
    if block == NVFP4_BLOCK:
        scales = scales.view(torch.float8_e4m3fn).float() * inputs["amax"]
        scales = scales * (1 / (FP4_MAX * FP8_MAX))
    return {"values": join(codes * scales, data).to(torch.bfloat16)}


def dequantize_tensor(inputs: Buffers) -> Buffers:
    return {"values": (inputs["data"].float() * inputs["scale_inv"]).to(torch.bfloat16)}
