"""torch.compile, and a way to spend less time waiting for it."""

import contextlib
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import torch
from inputs import make_inputs
from jobs import JOBS, Formula, Job

WORKERS = 12
WARMING_SECONDS = 75


def compile_job(job: Job) -> Formula:
    # Afresh for each case, so that shapes are static and no recompile limit is reached.
    torch.compiler.reset()
    return cast(Formula, torch.compile(job.formula, fullgraph=True, dynamic=False))


def _warm(name: str, rows: int, width: int) -> None:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    compile_job(JOBS[name])(make_inputs(JOBS[name], rows, width, device))


@contextlib.contextmanager
def private_cache() -> Iterator[Path]:
    """Gives Inductor an empty cache, in this process and in those that it starts."""
    with tempfile.TemporaryDirectory(prefix="tilecast-", ignore_cleanup_errors=True) as folder:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
        # Each worker would otherwise start a compiling process for each core.
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        yield Path(folder)


@contextlib.contextmanager
def warming(cache: Path, problems: list[tuple[Job, int, int]]) -> Iterator[None]:
    """Compiles each (job, rows, width) into the cache, in processes that end with the block.

    Whatever fails or is late there is simply compiled again when it is measured.
    """
    if not problems:
        yield
        return
    workers = min(WORKERS, len(problems), len(os.sched_getaffinity(0)))
    with multiprocessing.get_context("spawn").Pool(workers) as pool:
        # The last jobs of the table take longest, so they start first.
        tasks = [(job.name, rows, width) for job, rows, width in reversed(problems)]
        done = pool.starmap_async(_warm, tasks, chunksize=1)
        yield
        # Imports the compiler here meanwhile.
        torch.compiler.reset()
        done.wait(WARMING_SECONDS)
        if not done.ready():
            print(f"Stopped compiling ahead after {WARMING_SECONDS} s.", file=sys.stderr)
    # The workers tuned their kernels on a shared GPU. In fairness, Inductor must tune them again.
    for choice in cache.rglob("*.best_config"):
        choice.unlink()
