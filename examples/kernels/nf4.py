"""QLoRA's 4-bit NormalFloat as a format, running in a Linear."""

import itertools

import torch

import tilecast
import tilecast.language as tl
import tilecast.torch as tc

BLOCK = 64
#: Quantiles of the normal distribution.
LEVELS = (
    *(-1.0, -0.6961928, -0.5250731, -0.3949175, -0.2844414, -0.1847734, -0.0910500, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.3379152, 0.4407098, 0.5626170, 0.7229568, 1.0),
)
MIDPOINTS = [(low + high) / 2 for low, high in itertools.pairwise(LEVELS)]


def encode(x: tl.Value) -> tuple[tl.Value, tl.Value]:
    scales = x.absmax(-1, block=BLOCK).to("bf16")
    codes = tl.where(x > scales * MIDPOINTS[0], 1, 0)
    for midpoint in MIDPOINTS[1:]:
        codes = codes + (x > scales * midpoint)
    return codes.to("uint4"), scales


def decode(codes: tl.Value, scales: tl.Value) -> tl.Value:
    return tl.lookup(LEVELS, codes) * scales


nf4 = tilecast.custom_format("nf4", encode, decode)


def reference(weight: torch.Tensor) -> torch.Tensor:
    """What is left of the weight, in FP32."""
    blocks = weight.float().unflatten(-1, (-1, BLOCK))
    scales = blocks.abs().amax(-1, keepdim=True).bfloat16().float()
    codes = torch.zeros_like(blocks, dtype=torch.int32)
    for midpoint in MIDPOINTS:
        codes += blocks > scales * midpoint
    return torch.mul(blocks.new_tensor(LEVELS)[codes], scales).flatten(-2)


def main() -> None:
    device, n, k = ("cuda", 4096, 4096) if torch.cuda.is_available() else ("cpu", 64, 256)
    layer = torch.nn.Linear(k, n, device=device, dtype=torch.bfloat16).requires_grad_(False)
    weight = reference(layer.weight)
    assert torch.equal(tc.quantize(layer.weight, nf4).dequantize(torch.float32), weight)

    x = torch.randn(16, k, device=device, dtype=torch.bfloat16)
    expected = torch.nn.functional.linear(x.float(), weight, layer.bias.float())
    found = tc.Linear.from_module(layer, nf4)(x)
    torch.testing.assert_close(found.float(), expected, rtol=2**-7, atol=2**-7)
    print("nf4 agrees with PyTorch")


if __name__ == "__main__":
    main()
