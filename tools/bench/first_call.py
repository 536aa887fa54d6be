#!/usr/bin/env python3
"""Times the first call of the largest fusion, with an empty cache and the CUDA context apart.

The fusion is a residual add, LayerNorm, GELU and the bias gradient, into NVFP4 in both directions
with the Hadamard transform, stochastic rounding and swizzled scales.
"""

import argparse
import os
import tempfile
import time

import torch

import tilecast.torch as tc
from tilecast import Format

ROWS, WIDTH = 128, 7168
FORMAT = Format(
    "nvfp4", scale_layout="swizzled-128x4", columnwise=True, hadamard=True, stochastic=True
)


def first_call_seconds(device: torch.device) -> float:
    def values(*shape: int) -> torch.Tensor:
        return torch.randn(shape, dtype=torch.bfloat16, device=device)

    options: tc.QuantizeOptions = {
        "residual": values(ROWS, WIDTH),
        "residual_output": values(ROWS, WIDTH),
        "norm": "layer",
        "gamma": values(WIDTH),
        "beta": values(WIDTH),
        "activation": "gelu",
        "bias_gradient": values(WIDTH),
        "amax": torch.ones(2, device=device),
        "random_state": torch.zeros(2, dtype=torch.int64, device=device),
    }
    matrix = values(ROWS, WIDTH)

    matrix.cpu()  # Waits for the GPU, as below.
    start = time.perf_counter()
    tc.quantize(matrix, FORMAT, **options)
    seconds = time.perf_counter() - start
    matrix.cpu()
    return seconds


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    name = torch.cuda.get_device_name() if device.type == "cuda" else "the emulator"
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TILECAST_CACHE_DIR"] = cache
        print(f"First call on {name}: {1e3 * first_call_seconds(device):.0f} ms")


if __name__ == "__main__":
    main()
