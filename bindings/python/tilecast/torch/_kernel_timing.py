"""Times a kernel beside a copy: rotated buffers, launches in a CUDA graph, the median replay."""

import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..language._kernel import Kernel, Timing
from ._kernel import describe

#: Far more than L2 holds.
_ROTATION_BYTES = 400_000_000
_MAX_SETS = 256
_MIN_LAUNCHES = 16
_ROUNDS = 9


def _timer(launch: Callable[[int], object], sets: int, on_gpu: bool) -> Callable[[], float]:
    """Gives what measures the microseconds of one launch."""
    launch(0)
    if not on_gpu:

        def by_the_clock() -> float:
            start = time.perf_counter()
            launch(0)
            return (time.perf_counter() - start) * 1e6

        return by_the_clock
    graph, launches = torch.cuda.CUDAGraph(), max(sets, _MIN_LAUNCHES)
    # Holding the results rotates them too.
    results: list[object] = [None] * sets
    with torch.cuda.graph(graph):
        for index in range(launches):
            results[index % sets] = launch(index % sets)

    def by_events() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3 / launches

    return by_events


@torch.no_grad()
def time_kernel(kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Timing:
    traced, given = kernel.specialize(args, kwargs, describe)
    for_each_row, once = traced.traffic
    moved = math.ceil(for_each_row * math.prod(traced.leading(given)) + once)
    tensors = [given[at] for at in traced.read + traced.written]
    device, on_gpu = tensors[0].device, tensors[0].is_cuda
    held = max(moved, sum(each.nbytes for each in tensors), 1)
    sets = min(math.ceil(_ROTATION_BYTES / held), _MAX_SETS) if on_gpu else 1

    def copied(value: object) -> object:
        return value.clone() if isinstance(value, Tensor) else value

    calls = [
        ([*map(copied, args)], {name: copied(each) for name, each in kwargs.items()})
        for _ in range(sets)
    ]
    # Rows of whole cache lines keep the copy at its best.
    halves = torch.zeros(sets, 2, -(-moved // 256) * 128, dtype=torch.uint8, device=device)
    with torch.cuda.device(device if on_gpu else -1):
        timers = [
            _timer(lambda at: kernel(*calls[at][0], **calls[at][1]), sets, on_gpu),
            _timer(lambda at: halves[at, 0].copy_(halves[at, 1]), sets, on_gpu),
        ]
        rounds = [[timer() for timer in timers] for _ in range(_ROUNDS if on_gpu else 1)]
    own, copy = map(statistics.median, zip(*rounds, strict=True))
    return Timing(own, moved, copy / own)
