"""What warm calls of kernels and epilogues cost the host, beside built-in calls of their kind."""

import itertools
from collections.abc import Callable

import torch
from timing import host_microseconds

import tilecast
import tilecast.language as tl
import tilecast.torch as tc


@tilecast.kernel
def quantize(x: tl.Value, format: str) -> object:
    return tl.quantize(x, format)


@tilecast.kernel
def scale(x: tl.Value, factor: float) -> tl.Value:
    return x * factor


@tilecast.epilogue
def add_scaled(accumulator: tl.Value, bias: tl.Value, factor: float) -> tl.Value:
    return accumulator + bias * factor


def calls(device: torch.device) -> dict[str, Callable[[], object]]:
    x, weights = (torch.randn(rows, 256, device=device).bfloat16() for rows in (16, 128))
    bias, numbers = weights[:, 0].clone(), itertools.count(0.5)
    return {
        "`tc.quantize`, `fp8-group`: two results, one launch": lambda: tc.quantize(x, "fp8-group"),
        "A kernel that does the same": lambda: quantize(x, "fp8-group"),
        "`tc.quantize`, `fp8-tensor`: three results, a graph": lambda: tc.quantize(x, "fp8-tensor"),
        "A kernel that does that": lambda: quantize(x, "fp8-tensor"),
        "A kernel with one result and a number": lambda: scale(x, 0.5),
        "The same with a new number each time": lambda: scale(x, next(numbers)),
        "`tc.gemm`": lambda: tc.gemm(x, weights),
        "With a bias": lambda: tc.gemm(x, weights, bias=bias),
        "With an epilogue that adds one": lambda: tc.gemm(
            x, weights, epilogue=add_scaled(bias, 0.5)
        ),
        "And a new number each time": lambda: tc.gemm(
            x, weights, epilogue=add_scaled(bias, next(numbers))
        ),
    }


def measure(device: torch.device) -> dict[str, float]:
    named = calls(device)
    for call in named.values():
        call()
    times = dict(zip(named, host_microseconds([*named.values()]), strict=True))
    rows = (f"| {name} | {each:.1f} |" for name, each in times.items())
    print("\n| Warm call | Host, µs |\n|---|---|", *rows, sep="\n", flush=True)
    return times
