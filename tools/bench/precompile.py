"""Compiles kernels side by side, only to save time."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import torch

import tilecast


def launch_all(calls: Iterable[Callable[[], object]]) -> str:
    """Makes each call once, and says what that did. What fails here fails again when timed."""
    stream = torch.cuda.current_stream()
    # Each thread may hold a problem's tensors.
    threads = min(os.cpu_count() or 1, 16)
    with ThreadPoolExecutor(threads, initializer=lambda: torch.cuda.set_stream(stream)) as pool:
        launches = [pool.submit(call) for call in calls]
    errors = [error for launch in launches if (error := launch.exception())]
    failures = f" ({len(errors)} failed, the first with: {errors[0]!s:.300})" if errors else ""
    return f"{tilecast.counters().compiles} kernels{failures}"
