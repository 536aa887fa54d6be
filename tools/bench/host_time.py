#!/usr/bin/env python3
"""Times what eager calls of tilecast.torch cost the host, results' allocation included."""

import argparse
from collections.abc import Callable
from functools import partial

import torch
from timing import host_microseconds

import tilecast.torch as tc

ROWS, WIDTH = 128, 7168


def make_calls() -> dict[str, Callable[[], object]]:
    def values(*shape: int) -> torch.Tensor:
        return torch.randn(shape, dtype=torch.bfloat16, device="cuda")

    x, residual, gamma = values(ROWS, WIDTH), values(ROWS, WIDTH), values(WIDTH)
    one = torch.ones(1, device="cuda")
    q = tc.quantize(x, "fp8-group")
    assert q.data is not None and q.scale_inv is not None
    sglang = x, q.data, q.scale_inv, 128, 1e-10, -448.0, 448.0
    fc1 = tc.quantize(values(8, 512, WIDTH), "fp8-block")
    fc2 = tc.quantize(values(8, WIDTH, 256), "fp8-block")
    weights = tc.quantize(values(512, WIDTH), "fp8-block")
    shares, ids = values(ROWS, 8).float().softmax(1).topk(2)
    row, logits, experts = values(1, WIDTH), values(1, 8), tc.Experts(fc1, fc2)
    plain = torch.nn.Linear(WIDTH, 512, bias=False, dtype=torch.bfloat16, device="cuda")
    linears: dict[str, torch.nn.Module] = {
        **{f"`Linear`, {x}": tc.Linear.from_module(plain, x) for x in ("fp8-block", "mxfp4")},
        "PyTorch's `nn.Linear`": plain.requires_grad_(False),
    }

    def quantize(format: str) -> Callable[[], object]:
        return lambda: tc.quantize(x, format)

    return {
        **{
            f"`quantize`, {format}": quantize(format)
            for format in ("fp8-group", "fp8-row", "fp8-block", "mxfp8", "mxfp4")
        },
        "`quantize`, fp8-tensor with `scale`": lambda: tc.quantize(x, "fp8-tensor", scale=one),
        "`quantize`, nvfp4 with `amax`": lambda: tc.quantize(x, "nvfp4", amax=one),
        "`quantize`, fp8-tensor with `amax`": lambda: tc.quantize(x, "fp8-tensor", amax=one),
        "`quantize`, fp8-group with `out`": lambda: tc.quantize(x, "fp8-group", out=q),
        "`quantize`, fp8-tensor, finding the amax": quantize("fp8-tensor"),
        "`quantize`, nvfp4, finding the amax": quantize("nvfp4"),
        "`quantize`, SwiGLU into fp8-group": lambda: tc.quantize(
            x, "fp8-group", activation="silu", gated=True
        ),
        "`quantize`, residual and RMSNorm into fp8-group": lambda: tc.quantize(
            x, "fp8-group", residual=residual, residual_output=residual, norm="rms", gamma=gamma
        ),
        "`sgl_per_token_group_quant_fp8`": lambda: tc.sgl_per_token_group_quant_fp8(*sglang),
        "`dequantize`": q.dequantize,
        "`gemm`, FP8": lambda: tc.gemm(q, weights),
        "`moe`, FP8": lambda: tc.moe(x, ids, shares, fc1, fc2),
        "`moe_from_logits`, FP8, one token": lambda: tc.moe_from_logits(row, logits, 2, fc1, fc2),
        "`Experts`, FP8": lambda: experts(x, ids, shares),
        "`Experts`, FP8, one token": partial(experts, row, ids[:1], shares[:1]),
        **{f"{name}, one row": partial(linear, row) for name, linear in linears.items()},
        "PyTorch's `x + x`": lambda: x + x,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")
    print(f"On {torch.cuda.get_device_name()}, with PyTorch {torch.__version__}.\n")
    print(f"| Call, at {ROWS} x {WIDTH} | Host time, µs |\n|---|---|")
    for name, call in make_calls().items():
        print(f"| {name} | {host_microseconds([call])[0]:.1f} |")


if __name__ == "__main__":
    main()
