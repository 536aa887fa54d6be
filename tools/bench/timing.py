"""The timing method: rotated buffers, many launches in a CUDA graph, the median replay."""

import itertools
import math
import statistics
import time
import warnings
from collections.abc import Callable, Sequence

import torch

# Far more than L2 holds.
ROTATION_BYTES = 400_000_000
MIN_LAUNCHES = 16
WARM_REPLAYS = 3
TIMED_REPLAYS = 11
MIN_ROUNDS = 3
MAX_ROUNDS = 15
# Tiny jobs would need more sets than a graph should hold.
MAX_SETS = 16384

Launch = Callable[[int], object]


def count_sets(set_bytes: int, device: torch.device) -> int:
    """How many sets of buffers to rotate over."""
    sets = max(2, math.ceil(ROTATION_BYTES / set_bytes)) if device.type == "cuda" else 2
    if sets > MAX_SETS:
        warnings.warn(f"a job of {set_bytes} bytes may stay in the L2 cache", stacklevel=1)
    return min(sets, MAX_SETS)


def count_launches(sets: int) -> int:
    """How many launches a graph holds."""
    return math.ceil(MIN_LAUNCHES / sets) * sets


class Graph:
    """Launches of `launch(index of a set)`, ready to replay. Off a GPU, one pass over the sets.

    On a GPU the current stream must not be the default one.
    """

    def __init__(self, launch: Launch, sets: int, device: torch.device, launches: int = 0) -> None:
        self._launch = launch
        self._graph = None
        self.launches = sets
        if device.type != "cuda":
            return
        self.launches = launches or count_launches(sets)
        torch.cuda.synchronize()
        self._graph = torch.cuda.CUDAGraph()
        # Not torch.cuda.graph(), which hands the whole memory pool back to the driver each time.
        # Relaxed, as the garbage collector may destroy an old graph meanwhile.
        self._graph.capture_begin(capture_error_mode="relaxed")
        try:
            for index in range(self.launches):
                launch(index % sets)
        finally:
            self._graph.capture_end()

    @property
    def on_gpu(self) -> bool:
        return self._graph is not None

    def replay(self) -> None:
        if self._graph is not None:
            self._graph.replay()
        else:
            for index in range(self.launches):
                self._launch(index)


def _replay_milliseconds(graphs: Sequence[Graph]) -> list[float]:
    """Replays them back to back."""
    if not graphs[0].on_gpu:
        marks = [time.perf_counter()]
        for graph in graphs:
            graph.replay()
            marks.append(time.perf_counter())
        return [(end - start) * 1e3 for start, end in itertools.pairwise(marks)]

    events = [torch.cuda.Event(enable_timing=True) for _ in range(len(graphs) + 1)]
    events[0].record()
    for graph, event in zip(graphs, events[1:], strict=True):
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return [float(start.elapsed_time(end)) for start, end in itertools.pairwise(events)]


def microseconds_per_launch(launch: Launch, sets: int, device: torch.device) -> float:
    """Times `launch(index of a set)`."""
    launch(0)
    graph = Graph(launch, sets, device)
    warm, timed = (WARM_REPLAYS, TIMED_REPLAYS) if graph.on_gpu else (0, 1)
    milliseconds = _replay_milliseconds([graph] * (warm + timed))[warm:]
    return statistics.median(milliseconds) * 1e3 / graph.launches


def interleaved_microseconds(graphs: Sequence[Graph], seconds: float) -> list[float]:
    """Each graph's time for a launch, from rounds of replays that take about `seconds` in all.

    A card throttles under load, so each round starts with another graph, and none gets the cooler
    card.
    """
    warm_milliseconds = _replay_milliseconds(graphs)
    samples = [[each] for each in warm_milliseconds]
    if graphs[0].on_gpu:
        affordable = round(seconds * 1e3 / sum(warm_milliseconds)) - 1
        rounds = min(max(affordable, MIN_ROUNDS), MAX_ROUNDS)
        count = len(graphs)
        order = [(start + step) % count for start in range(rounds) for step in range(count)]
        milliseconds = _replay_milliseconds([graphs[index] for index in order])
        samples = [[] for _ in graphs]
        for index, each in zip(order, milliseconds, strict=True):
            samples[index].append(each)
    return [
        statistics.median(each) * 1e3 / graph.launches
        for graph, each in zip(graphs, samples, strict=True)
    ]
