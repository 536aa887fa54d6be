"""Compiles kernels side by side, only to save time."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import torch
from gemm_problem import Contender

import tilecast


def precompile(contenders: Iterable[Contender]) -> str:
    """Launches each once, and says what that did. What fails here fails again when it is timed."""
    stream = torch.cuda.current_stream()
    with ThreadPoolExecutor(
        os.cpu_count(), initializer=lambda: torch.cuda.set_stream(stream)
    ) as pool:
        launches = [pool.submit(each.launch, 0) for each in contenders]
    errors = [error for launch in launches if (error := launch.exception())]
    failures = f" ({len(errors)} failed, the first with: {errors[0]!s:.300})" if errors else ""
    return f"{tilecast.counters().compiles} kernels{failures}"
