"""The tiles of vLLM's Triton kernels for experts, and compiling those side by side."""

import contextlib
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import triton  # type: ignore[import-untyped]
from moe_problem import LayerCase
from vllm.model_executor.layers import fused_moe
from vllm.model_executor.layers.fused_moe.fused_moe import fused_moe_kernel

Tiles = dict[str, int] | None


def tiles_for(case: LayerCase) -> dict[str, Tiles]:
    """None leaves the choice to vLLM, which takes what it has tuned for this card, if anything.

    It has tuned these shapes for the H200 and not for the H100, which has the same SMs.
    """
    name = (
        f"E={case.experts},N={case.intermediate},device_name=NVIDIA_H200,dtype=fp8_w8a8,"
        "block_shape=[128,128].json"
    )
    path = Path(fused_moe.__file__).with_name("configs") / name
    found: dict[str, Tiles] = {"Triton": None}
    if path.exists():
        tuned = json.loads(path.read_text())
        nearest = min(filter(str.isdigit, tuned), key=lambda each: abs(int(each) - case.tokens))
        found["H200's tiles"] = tuned[nearest]
    return found


@contextlib.contextmanager
def using(tiles: Tiles) -> Iterator[None]:
    """Unlike vLLM's override_config(), it also ends when the block raises."""
    with mock.patch.object(fused_moe, "_config", tiles):
        yield


@contextlib.contextmanager
def only_compiling() -> Iterator[None]:
    """Layers skip their products meanwhile, and so give nonsense."""
    run = fused_moe_kernel.run

    def compile(*arguments: Any, **options: Any) -> None:
        run(*arguments, **options | {"warmup": True})

    with (
        ThreadPoolExecutor() as pool,
        triton.AsyncCompileMode(pool, ignore_errors=True),
        mock.patch.object(fused_moe_kernel, "run", compile),
    ):
        yield
