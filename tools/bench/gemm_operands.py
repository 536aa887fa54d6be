"""Matrices in BF16, or quantized to FP8 in blocks."""

import functools
from dataclasses import dataclass, replace

import torch
from gemm_cases import Scaling
from inputs import random_values
from torch import Tensor

FP8 = torch.float8_e4m3fn
FP8_MAX = 448
BLOCK = 128


def take_rows(matrix: Tensor, rows: Tensor) -> Tensor:
    """Goes through bytes, as PyTorch has few kernels for FP8."""
    return matrix.view(torch.uint8)[rows].view(matrix.dtype)


@dataclass(frozen=True)
class Operand:
    data: Tensor
    # Inverse scales, one for each block of a grid that covers the data; in any strides.
    scales: Tensor | None = None

    def clone(self) -> "Operand":
        return Operand(self.data.clone(), None if self.scales is None else self.scales.clone())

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

        padded = Operand(place(self.data))
        return padded if self.scales is None else replace(padded, scales=place(self.scales))


def quantize(values: Tensor, scaling: Scaling, block_rows: int = 1) -> Operand:
    """Maps each block's largest magnitude to FP8's. `block_rows` is for DeepSeek's scaling."""
    if scaling is Scaling.BF16:
        return Operand(values)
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
