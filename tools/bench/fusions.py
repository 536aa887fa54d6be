"""What happens to the values before they are quantized, in plain PyTorch."""

import torch
from blocks import Buffers
from formulas import tensor_amax
from torch import Tensor
from torch.nn import functional

NORM_EPSILON = 1e-5
# Transformer Engine's.
HADAMARD_SIGNS = 0xD7E8


def swiglu(inputs: Buffers) -> Buffers:
    activated, gate = inputs["values"].float().chunk(2, dim=1)
    return {"values": (functional.silu(activated) * gate).to(torch.bfloat16)}


def add_rmsnorm(inputs: Buffers) -> Buffers:
    total = inputs["values"] + inputs["residual"]
    x = total.float()
    rsigma = torch.rsqrt(x.square().mean(dim=1, keepdim=True) + NORM_EPSILON)
    normalized = inputs["gamma"].float() * (rsigma * x)
    return {"values": normalized.to(torch.bfloat16), "residual_output": total}


def hadamard(values: Tensor) -> Tensor:
    """Down the columns, with the sums in tilecast's order, so that the result is the same."""
    rows, width = values.shape
    if rows % 16 != 0:
        raise ValueError(f"the Hadamard transform needs a multiple of 16 rows, not {rows}")
    factors = [-0.25 if HADAMARD_SIGNS >> k & 1 else 0.25 for k in range(16)]
    groups = values.float().view(-1, 16, width)
    x = torch.stack([groups[:, k] * factor + 0.0 for k, factor in enumerate(factors)], dim=1)
    for stride in (8, 4, 2, 1):
        a, b = x.view(-1, 2, stride, width).unbind(1)
        x = torch.stack((a + b, a - b), dim=1)
    return x.view(rows, width).to(torch.bfloat16)


def hadamard_amax(inputs: Buffers) -> Buffers:
    values = inputs["values"]
    return {"amax": tensor_amax(values), "columnwise_amax": tensor_amax(hadamard(values))}
