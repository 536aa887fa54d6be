"""The peers of examples/kernels, which other processes compile and tune ahead."""

import contextlib
import importlib
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from multiprocessing.synchronize import RLock
from typing import Any, NamedTuple

import torch
from language_cases import Case, copied
from report import attempt

PEERS = ("compile", "triton", "liger")
#: The second includes coordinate descent.
MODES = ("default", "max-autotune-no-cudagraphs")
#: The main process compiles too.
SPARE_CORES = 2
SETTINGS_A_TASK = 6
#: In case a worker dies while it has the GPU.
LONGEST_TURN_SECONDS = 2

_turns: RLock | None = None


class Task(NamedTuple):
    case: Case
    rows: int
    peer: str
    names: Sequence[str]


def variants(peer: str, case: Case, rows: int) -> dict[str, Callable[..., Any]]:
    if peer != "compile":
        return dict(importlib.import_module(f"language_{peer}").variants(case, rows))
    # An example has an entry for each case and mode.
    importlib.import_module("torch._dynamo").config.recompile_limit = 64
    compile = partial(torch.compile, case.module.reference, fullgraph=True, dynamic=False)
    return {mode: compile(mode=mode) for mode in MODES}


@contextlib.contextmanager
def _gpu_turn() -> Iterator[None]:
    is_ours = _turns is not None and _turns.acquire(timeout=LONGEST_TURN_SECONDS)
    try:
        yield
        if torch.cuda.is_available():
            torch.cuda.synchronize()
    finally:
        if _turns is not None and is_ours:
            _turns.release()


def _start_worker(turns: RLock) -> None:
    """Inductor's choices are kept, so the workers take turns to time their candidates."""
    global _turns
    _turns = turns
    torch.set_num_threads(1)
    timer = importlib.import_module("torch._inductor.runtime.benchmarking").benchmarker
    timer.benchmark_gpu = _gpu_turn()(timer.benchmark_gpu)


def _call_once(task: Task) -> Task:
    """What fails here fails again, and is recorded, when it is measured."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    with contextlib.suppress(Exception):
        with _gpu_turn():
            inputs = copied(task.case.inputs(task.rows, device))
        functions = variants(task.peer, task.case, task.rows)
        for name in task.names:
            with contextlib.suppress(Exception):
                functions[name](*inputs)
    return task


def _compile(task: Task) -> Task:
    _call_once(task)
    torch.cuda.empty_cache()
    return task


def _tasks(jobs: Sequence[tuple[Case, int]], peers: Sequence[str]) -> list[Task]:
    tasks = [Task(*job, "compile", [mode]) for mode in MODES for job in jobs if "compile" in peers]
    for peer in (each for each in peers if each != "compile"):
        for job in jobs:
            with attempt(f"{job[0].name} {peer}"):
                names = [*variants(peer, *job)]
                starts = range(0, len(names), SETTINGS_A_TASK)
                tasks += [Task(*job, peer, names[at : at + SETTINGS_A_TASK]) for at in starts]
    return tasks


def compile_ahead(
    jobs: Sequence[tuple[Case, int]], peers: Sequence[str], seconds: float
) -> set[tuple[str, str, str]]:
    """Takes cases with their rows. Gives each (case, peer, variant) that is not done in time."""
    global _turns
    if not (tasks := _tasks(jobs, peers)):
        return set()
    late = {(task.case.name, task.peer, name) for task in tasks for name in task.names}
    start, context = time.perf_counter(), multiprocessing.get_context("spawn")
    workers = min(max(len(os.sched_getaffinity(0)) - SPARE_CORES, 1), len(tasks))
    _turns = context.RLock()
    with context.Pool(workers, _start_worker, (_turns,)) as pool:
        finished = pool.imap_unordered(_compile, tasks)
        importlib.import_module("torch._inductor.compile_fx")
        with contextlib.suppress(multiprocessing.TimeoutError):
            for _ in tasks:
                task = finished.next(max(start + seconds - time.perf_counter(), 0))
                late -= {(task.case.name, task.peer, name) for name in task.names}
                # Even from the cache, torch.compile takes a second, which is free now.
                if task.peer == "compile":
                    _call_once(task)
    _turns = None
    print(f"Compiled the peers in {time.perf_counter() - start:.0f} s.", flush=True)
    return late
