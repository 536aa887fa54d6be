"""Matrices in BF16, or quantized: to FP8 with FP32 scales, or to MX or NVFP4."""

import functools
from dataclasses import dataclass, field, replace

import torch
from blocks import FP4_MAX, FP8_MAX, Layout, widen
from formulas import quantize_mx, quantize_nvfp4
from gemm_cases import Scaling
from inputs import random_values
from torch import Tensor

FP8 = torch.float8_e4m3fn
BLOCK = 128
# The formulas make several FP32 copies of what they are given.
ELEMENTS_AT_ONCE = 1 << 26


def take_rows(matrix: Tensor, rows: Tensor) -> Tensor:
    """Goes through bytes, as PyTorch has few kernels for FP8."""
    return matrix.view(torch.uint8)[rows].view(matrix.dtype)


@dataclass(frozen=True)
class Operand:
    data: Tensor
    # Inverse scales, one for each block of a grid that covers the data; in any strides.
    scales: Tensor | None = None

    def clone(self) -> "Operand":
        scales = None if self.scales is None else self.scales.clone()
        return replace(self, data=self.data.clone(), scales=scales)

    def dequantize(self, rows: Tensor) -> Tensor:
        """Those rows in FP64."""
        values = take_rows(self.data, rows).float().double()
        if self.scales is None:
            return values
        scales = self.scales[rows // (len(self.data) // len(self.scales))].double()
        return (values.view(*scales.shape, -1) * scales.unsqueeze(2)).flatten(1)

    def spread(self, rows: Tensor, capacity: int) -> "Operand":
        """Puts each row at its place among rows of zeros. Scales must not span rows."""

        def place(matrix: Tensor) -> Tensor:
            stored = matrix.contiguous().view(torch.uint8)
            padded = stored.new_zeros(capacity, stored.shape[1])
            padded[rows] = stored
            return padded.view(matrix.dtype)

        padded = replace(self, data=place(self.data))
        return padded if self.scales is None else replace(padded, scales=place(self.scales))


@dataclass(frozen=True)
class MicroOperand(Operand):
    """MX or NVFP4. Its scales are row-major bytes, and bytes of its data are pairs of E2M1."""

    scales: Tensor = field()
    # Only NVFP4 has it.
    amax: Tensor | None = None

    def dequantize(self, rows: Tensor) -> Tensor:
        values, stored = widen(take_rows(self.data, rows)).double(), self.scales[rows]
        if self.amax is None:
            scales = torch.exp2(stored.double() - 127)
        else:
            scales = stored.view(FP8).float().double() * self.amax.double() / (FP4_MAX * FP8_MAX)
        return (values.view(*scales.shape, -1) * scales.unsqueeze(2)).flatten(1)


def _quantize_micro(values: Tensor, scaling: Scaling) -> MicroOperand:
    amax = values.abs().amax().float().reshape(1) if scaling is Scaling.NVFP4 else None
    parts = [
        quantize_mx({"values": part}, Layout.ROW_MAJOR, scaling is Scaling.MXFP4)
        if amax is None
        else quantize_nvfp4({"values": part, "amax": amax}, Layout.ROW_MAJOR)
        for part in values.split(ELEMENTS_AT_ONCE // values.shape[1])
    ]
    data = torch.cat([part["data"].view(torch.uint8) for part in parts])
    scales = torch.cat([part["scale_inv"] for part in parts])
    return MicroOperand(data.view(parts[0]["data"].dtype), scales, amax)


def quantize(values: Tensor, scaling: Scaling, block_rows: int = 1) -> Operand:
    """Maps each block's largest magnitude to the format's. `block_rows` is for DeepSeek's."""
    if scaling is Scaling.BF16:
        return Operand(values)
    if scaling.is_micro:
        return _quantize_micro(values, scaling)
    rows, width = values.shape
    height, length = {
        Scaling.DEEPSEEK: (block_rows, BLOCK),
        Scaling.TENSOR: (rows, width),
        Scaling.ROW: (1, width),
    }[scaling]
    blocks = values.view(rows // height, height, width // length, length)
    scales = blocks.abs().amax(dim=3, keepdim=True).amax(dim=1, keepdim=True).float() / FP8_MAX
    data = (blocks / scales).to(FP8).reshape(rows, width)
    return Operand(data, scales.flatten().view(rows // height, width // length))


@functools.cache
def random_weights(rows: int, k: int, scaling: Scaling, device: torch.device) -> Operand:
    """The same values in every scaling. Products with them are near 1, where SwiGLU bends."""
    if scaling is Scaling.BF16:
        return Operand(random_values(rows, k, device=device).mul_(k**-0.5))
    return quantize(random_weights(rows, k, Scaling.BF16, device).data, scaling, BLOCK)
