"""Random weights in each format, in the order that checkpoints have, and their exact values."""

import functools
from dataclasses import dataclass, replace

import torch
from blocks import FP4_MAX, FP8_MAX, Layout, block_amax, join, split, to_fp8, widen
from formulas import quantize_mx, quantize_nvfp4
from torch import Tensor

INT4_GROUP = 128
#: The rows and columns that share a scale.
BLOCKS = {
    "mxfp4": (1, 32),
    "mxfp8": (1, 32),
    "nvfp4": (1, 16),
    "int4": (1, INT4_GROUP),
    "fp8-block": (128, 128),
}
#: Enough for the weights of one case.
CACHED_WEIGHTS = 16


def _block(format: str, matrix: Tensor) -> tuple[int, int]:
    return (1, matrix.shape[-1]) if format == "fp8-row" else BLOCKS[format]


@dataclass(frozen=True, eq=False)
class Weights:
    """A matrix [n, k] or a stack [experts, n, k]. Four-bit codes and one-byte scales are bytes."""

    format: str
    data: Tensor
    scales: Tensor | None = None
    #: NVFP4's, one for each matrix.
    amax: Tensor | None = None

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + (0 if self.scales is None else self.scales.nbytes)

    def clone(self) -> "Weights":
        scales = None if self.scales is None else self.scales.clone()
        return replace(self, data=self.data.clone(), scales=scales)

    def dequantize(self, expert: int = 0) -> Tensor:
        """One matrix in FP64."""
        data = self.data.view(-1, *self.data.shape[-2:])[expert]
        if self.scales is None:
            return data.double()
        scales = self.scales.view(-1, *self.scales.shape[-2:])[expert]
        if self.format == "int4":
            codes = (torch.stack((data & 15, data >> 4), dim=2).flatten(1) ^ 8).float() - 8
        else:
            codes = widen(data)
        if self.amax is not None:
            global_scale = self.amax[expert].double() / (FP4_MAX * FP8_MAX)
            scales = scales.view(torch.float8_e4m3fn).float().double() * global_scale
        elif scales.dtype == torch.uint8:
            scales = torch.exp2(scales.double() - 127)
        blocks = split(codes, _block(self.format, codes)).double()
        return join(blocks * scales.double()[:, None, :, None], codes)


def _quantize(values: Tensor, format: str) -> list[Tensor]:
    if format == "bf16":
        return [values]
    if format == "nvfp4":
        amax = values.abs().amax().float()
        return [*quantize_nvfp4({"values": values, "amax": amax}, Layout.ROW_MAJOR).values(), amax]
    if format.startswith("mx"):
        return [*quantize_mx({"values": values}, Layout.ROW_MAJOR, format == "mxfp4").values()]
    blocks = split(values, _block(format, values))
    if format.startswith("fp8"):
        scales = block_amax(blocks) / FP8_MAX
        return [join(to_fp8(blocks / scales), values), scales[:, 0, :, 0]]
    # All sixteen codes occur, as in checkpoints.
    scales = (block_amax(blocks) / 7.5).bfloat16()
    codes = join((blocks / scales).round().clamp(-8, 7).to(torch.int8), values).view(torch.uint8)
    return [(codes[:, 0::2] & 15) | (codes[:, 1::2] << 4), scales[:, 0, :, 0]]


def _stack(parts: tuple[Tensor, ...]) -> Tensor:
    """Goes through bytes, as PyTorch has few kernels for FP8."""
    dtype = parts[0].dtype
    return torch.stack([x.view(torch.uint8) if x.itemsize == 1 else x for x in parts]).view(dtype)


@functools.lru_cache(maxsize=CACHED_WEIGHTS)
def random_weights(format: str, experts: int, n: int, k: int, device: torch.device) -> Weights:
    """The same values in every format. Products with them are near 1, where SwiGLU bends."""
    generator = torch.Generator(device).manual_seed(n)
    values = torch.empty(n, k, dtype=torch.bfloat16, device=device)
    matrices = [
        _quantize(values.normal_(std=k**-0.5, generator=generator), format)
        for _ in range(experts or 1)
    ]
    parts = [_stack(each) for each in zip(*matrices, strict=True)]
    if not experts:
        parts[:2] = [part[0] for part in parts[:2]]
    return Weights(format, *parts)
