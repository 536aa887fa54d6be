"""A projection whose GEMM adds the bias and applies rotary embedding before it stores."""

import torch

import tilecast
import tilecast.language as tl
import tilecast.torch as tc

HEAD, POSITIONS = 128, 8192


@tilecast.epilogue
def rope(x: tl.Value, cos_sin: tl.Value, positions: tl.Value) -> tl.Value:
    cos, sin = (half.tile(2 * x.shape[-1] // HEAD) for half in cos_sin[positions].chunk(2))
    other = tl.swap_halves(x, HEAD)
    return tl.fma(x, cos, tl.where(tl.column_index(x) % HEAD < HEAD // 2, -other, other) * sin)


def rope_epilogue(*inputs: torch.Tensor) -> torch.Tensor:
    x, weight, bias, cos_sin, positions = inputs
    result: torch.Tensor = tc.gemm(x, weight, bias=bias, epilogue=rope(cos_sin, positions))
    return result


def reference(*inputs: torch.Tensor) -> torch.Tensor:
    x, weight, bias, cos_sin, positions = inputs
    heads = torch.nn.functional.linear(x.float(), weight.float(), bias.float())
    low, high = heads.unflatten(-1, (-1, HEAD)).chunk(2, -1)
    cos, sin = cos_sin[positions, None].float().chunk(2, -1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1).flatten(1).to(x.dtype)


def make_inputs(tokens: int, n: int, k: int, device: torch.device | str) -> list[torch.Tensor]:
    x, weight, bias = torch.randn(tokens, k), torch.randn(n, k) / k**0.5, torch.randn(n)
    angles = torch.arange(POSITIONS)[:, None] * 1e6 ** -(torch.arange(0, HEAD, 2) / HEAD)
    floats = x, weight, bias, torch.cat([angles.cos(), angles.sin()], -1)
    positions = torch.randint(POSITIONS, (tokens,), device=device)
    return [*(each.to(device, torch.bfloat16) for each in floats), positions]


def main() -> None:
    device, sizes = (
        ("cuda", (1000, 4096, 1024)) if torch.cuda.is_available() else ("cpu", (70, 256, 64))
    )
    inputs = make_inputs(*sizes, device)
    torch.testing.assert_close(rope_epilogue(*inputs), reference(*inputs), rtol=2**-7, atol=2**-12)
    print("rope_epilogue agrees with PyTorch")


if __name__ == "__main__":
    main()
