"""The timing method: rotated buffers, many launches in a CUDA graph, the median replay."""

import itertools
import math
import statistics
import time
import warnings
from collections.abc import Callable

import torch

# Far more than L2 holds.
ROTATION_BYTES = 400_000_000
MIN_LAUNCHES = 16
WARM_REPLAYS = 3
TIMED_REPLAYS = 11
# Tiny jobs would need more sets than a graph should hold.
MAX_SETS = 16384

Launch = Callable[[int], object]


def count_sets(set_bytes: int, device: torch.device) -> int:
    """How many sets of buffers to rotate over."""
    sets = max(2, math.ceil(ROTATION_BYTES / set_bytes)) if device.type == "cuda" else 2
    if sets > MAX_SETS:
        warnings.warn(f"a job of {set_bytes} bytes may stay in the L2 cache", stacklevel=1)
    return min(sets, MAX_SETS)


def microseconds_per_launch(launch: Launch, sets: int, device: torch.device) -> float:
    """Times `launch(index of a set)`. On a GPU the current stream must not be the default one."""
    launch(0)
    if device.type != "cuda":
        start = time.perf_counter()
        for index in range(sets):
            launch(index)
        return (time.perf_counter() - start) * 1e6 / sets

    launches = math.ceil(MIN_LAUNCHES / sets) * sets
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    # Not torch.cuda.graph(), which would hand the whole memory pool back to the driver each time.
    graph.capture_begin()
    try:
        for index in range(launches):
            launch(index % sets)
    finally:
        graph.capture_end()

    events = [torch.cuda.Event(enable_timing=True) for _ in range(TIMED_REPLAYS + 1)]
    for _ in range(WARM_REPLAYS):
        graph.replay()
    events[0].record()
    for event in events[1:]:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    milliseconds = statistics.median(a.elapsed_time(b) for a, b in itertools.pairwise(events))
    return float(milliseconds) * 1e3 / launches
