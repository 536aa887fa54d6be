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
# A rest is this many replays long.
REST_FACTOR = 1.5
CYCLES_A_MILLISECOND = 2_000_000
# Tiny jobs would need more sets than a graph should hold.
MAX_SETS = 16384

# Far shorter than the launch queue, so that the host never waits for the GPU.
CALLS_A_BURST = 32

Launch = Callable[[int], object]


def count_sets(set_bytes: int, device: torch.device) -> int:
    """How many sets of buffers to rotate over."""
    sets = max(2, math.ceil(ROTATION_BYTES / set_bytes)) if device.type == "cuda" else 2
    if sets > MAX_SETS:
        warnings.warn(f"a job of {set_bytes} bytes may stay in the L2 cache", stacklevel=1)
    return min(sets, MAX_SETS)


class Graph:
    """Launches of `launch(index of a set)`, ready to replay. Off a GPU, one pass over the sets.

    On a GPU the current stream must not be the default one.
    """

    def __init__(
        self, launch: Launch, sets: int, device: torch.device, min_launches: int = MIN_LAUNCHES
    ) -> None:
        self._launch = launch
        self._graph = None
        self.launches = sets
        self.on_gpu = device.type == "cuda"
        if not self.on_gpu:
            return
        self.launches = math.ceil(min_launches / sets) * sets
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


def _rested_milliseconds(graphs: Sequence[Graph], rests: Sequence[float]) -> list[float]:
    """Replays each after its rest, in milliseconds, during which one thread of the card spins."""
    pairs = []
    for graph, rest in zip(graphs, rests, strict=True):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(int(rest * CYCLES_A_MILLISECOND))
        start.record()
        graph.replay()
        end.record()
        pairs.append((start, end))
    torch.cuda.synchronize()
    return [float(start.elapsed_time(end)) for start, end in pairs]


def interleaved_microseconds(
    graphs: Sequence[Graph], seconds: float, *, rested: bool = True
) -> list[float]:
    """Each graph's time for a launch, from rounds of replays that take about `seconds` in all.

    Under unbroken load the power limit swings the clock by a fifth, within tens of milliseconds. So
    the card rests before each replay, if `rested`, and each round starts with another graph.
    """
    warm_milliseconds = _replay_milliseconds(graphs)
    samples = [[each] for each in warm_milliseconds]
    if graphs[0].on_gpu:
        count = len(graphs)
        rest = REST_FACTOR * statistics.mean(warm_milliseconds) if rested else 0
        affordable = round(seconds * 1e3 / (sum(warm_milliseconds) + count * rest))
        rounds = min(max(affordable, MIN_ROUNDS), MAX_ROUNDS)
        order = [(start + step) % count for start in range(rounds) for step in range(count)]
        # The first rest is also for the unbroken replays above.
        rests = [rest * count] + [rest] * (len(order) - 1)
        milliseconds = _rested_milliseconds([graphs[index] for index in order], rests)
        samples = [[] for _ in graphs]
        for index, each in zip(order, milliseconds, strict=True):
            samples[index].append(each)
    return [
        statistics.median(each) * 1e3 / graph.launches
        for graph, each in zip(graphs, samples, strict=True)
    ]


def host_microseconds(calls: Sequence[Callable[[], object]], bursts: int = 101) -> list[float]:
    """What each call costs the host: the median of bursts that take turns, on an idle GPU."""
    on_gpu = torch.cuda.is_available()
    count = CALLS_A_BURST if on_gpu else 1
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(bursts if on_gpu else 1):
        for call, times in zip(calls, samples, strict=True):
            if on_gpu:
                torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(count):
                call()
            times.append(1e6 * (time.perf_counter() - start) / count)
    return [statistics.median(times) for times in samples]


def wall_seconds(call: Callable[[], object]) -> float:
    """Of work that happens only once, such as compiling."""
    start = time.perf_counter()
    call()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start
