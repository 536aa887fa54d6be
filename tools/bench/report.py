"""Runs a benchmark's cases under the supervisor, and reports on them."""

import json
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import torch
from supervisor import Record, Worker, supervise

Case = TypeVar("Case")


def run_cases(
    cases: Sequence[Case],
    work: Callable[[list[Case], Worker], None],
    verdicts_of: Callable[[Record], Iterable[bool]],
    restarts: int,
    json_file: Path | None,
) -> int:
    """`work` gets the cases that have no result yet. Returns the exit status."""
    start = time.perf_counter()
    results: list[Record] = []
    report = {"version": 1, "torch": torch.__version__, "results": results}

    def receive(record: Record) -> None:
        if "case" in record:
            results.append(record)
        else:
            report.update(record)
        # Each time, so that a run that is cut short leaves what it has.
        if json_file:
            json_file.write_text(json.dumps(report, indent=1) + "\n")

    finished = supervise(
        lambda worker: work(list(cases[len(results) :]), worker), receive, max(restarts, 0)
    )
    failed = sum(bool(result["failures"]) for result in results)
    verdicts = [met for result in results for met in verdicts_of(result)]
    print(
        f"\nRan {len(results)} of {len(cases)} cases in {time.perf_counter() - start:.0f} s; "
        f"{failed} had failures."
        + (f" Targets met: {sum(verdicts)} of {len(verdicts)}." if verdicts else "")
    )
    return 0 if finished and not failed else 1
