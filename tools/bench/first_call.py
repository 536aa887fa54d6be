#!/usr/bin/env python3
"""Times the first call of the largest fusion, with an empty cache and the CUDA context apart.

The fusion is a residual add, LayerNorm, GELU and the bias gradient, into NVFP4 in both directions
with the Hadamard transform, stochastic rounding and swizzled scales.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import torch
from library import (
    ACTIVATION_GELU,
    NORM_LAYER,
    Attribute,
    Config,
    Layout,
    Library,
    Option,
    Recipe,
    Tensor,
)

ROWS, WIDTH = 128, 7168


def first_call_seconds(library: Library, device: torch.device) -> float:
    def values(*shape: int) -> torch.Tensor:
        return torch.randn(shape, dtype=torch.bfloat16, device=device)

    slots = {
        "data": torch.empty(ROWS, WIDTH // 2, dtype=torch.uint8, device=device),
        "columnwise_data": torch.empty(WIDTH, ROWS // 2, dtype=torch.uint8, device=device),
        "amax": torch.ones(1, device=device),
        "columnwise_amax": torch.ones(1, device=device),
    }
    output = Tensor(library, device, Recipe.NVFP4)
    output.set_attribute(Attribute.SCALE_LAYOUT, Layout.SWIZZLED_128X4)
    for slot, memory in slots.items():
        output.set_slot(slot, memory)
    for slot in ("scale_inv", "columnwise_scale_inv"):
        slots[slot] = output.allocate_scales(slot)

    options = {Option.NORM: NORM_LAYER, Option.ACTIVATION: ACTIVATION_GELU}
    config = Config(library, {**options, Option.HADAMARD: 1, Option.STOCHASTIC_ROUNDING: 1})
    operands = {
        "random_state": torch.zeros(2, dtype=torch.int64, device=device),
        **{name: values(ROWS, WIDTH) for name in ("residual", "residual_output")},
        **{name: values(WIDTH) for name in ("gamma", "beta", "bias_gradient")},
    }
    for name, memory in operands.items():
        config.set_tensor(name, memory)
    matrix = values(ROWS, WIDTH)
    source = Tensor(library, device)
    source.set_slot("data", matrix)

    matrix.cpu()  # Waits for the GPU, as below.
    start = time.perf_counter()
    library.call("quantize", source, output, config, None)
    seconds = time.perf_counter() - start
    matrix.cpu()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", type=Path, default="build/lib/libtilecast.so")
    library = Library(parser.parse_args().library)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    name = torch.cuda.get_device_name() if device.type == "cuda" else "the emulator"
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TILECAST_CACHE_DIR"] = cache
        print(f"First call on {name}: {1e3 * first_call_seconds(library, device):.0f} ms")


if __name__ == "__main__":
    main()
