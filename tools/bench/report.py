"""Runs a benchmark's cases under the supervisor, and reports on them."""

import abc
import argparse
import contextlib
import json
import sys
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from harness import Bench
from options import new_file, positive
from supervisor import LONG_PATIENCE, Record, StepError, Worker, supervise

EMULATOR_PATIENCE = 600


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--tiny", action="store_true", help="shrink the cases, for the emulator or a sanitizer")
    add("--patience", type=positive, default=8, help="seconds until a kernel counts as hung")
    add("--restarts", type=int, default=4, help="after hangs and faults; default: %(default)s")
    add("--json", type=new_file, metavar="FILE", help="also write the results to FILE")


class Benchmark(abc.ABC):
    """The child's side. A case has a `name`, and a `label` that no other has."""

    header: str

    def __init__(self, arguments: argparse.Namespace, worker: Worker) -> None:
        # The host's tensors are tiny, and idle threads would take cores from the compiler.
        torch.set_num_threads(1)
        self.arguments, self.worker, self.bench = arguments, worker, Bench()
        self.on_gpu = self.bench.device.type == "cuda"
        if not self.on_gpu and not arguments.tiny:
            sys.exit("PyTorch sees no GPU; give --tiny to run small cases on the emulator")
        self.patience = arguments.patience if self.on_gpu else EMULATOR_PATIENCE

    @abc.abstractmethod
    def contenders(self, case: Any) -> Iterator[Any]:
        """Those of tilecast, with one set of buffers, whose kernels are compiled ahead."""

    @abc.abstractmethod
    def measure(self, case: Any, record: Record) -> None: ...

    @contextlib.contextmanager
    def attempt(
        self, record: Record, label: str, patience: float = LONG_PATIENCE
    ) -> Iterator[None]:
        """A step whose failure is recorded, and ends only the step."""
        try:
            with self.worker.step(label, patience):
                yield
        except StepError as error:
            record["failures"].append(str(error))

    def run(self, cases: Sequence[Any]) -> None:
        # What fails here fails again, and is reported, when the case is measured.
        with contextlib.suppress(StepError), self.worker.step("compiling", 5 * LONG_PATIENCE):
            self.bench.precompile(
                partial(each.launch, 0) for case in cases for each in self.contenders(case)
            )
        name, rate = self.bench.name, self.bench.copy_rate / 1e3
        self.worker.report({"device": name, "copy_rate_gb_per_s": rate})
        print(f"On {name}, with PyTorch {torch.__version__}. Copy rate: {rate:.0f} GB/s.")
        print(self.header, flush=True)
        for case in cases:
            record: Record = {"case": case.name, "failures": []}
            with self.attempt(record, case.label):
                self.measure(case, record)
            self.worker.report(record)
            # What a graph allocated is not reused until it has been handed back.
            if self.on_gpu and torch.cuda.mem_get_info()[0] < torch.cuda.memory_reserved():
                torch.cuda.empty_cache()


def run_cases(kind: type[Benchmark], arguments: argparse.Namespace, cases: Sequence[Any]) -> int:
    """Returns the exit status."""
    start = time.perf_counter()
    results: list[Record] = []
    report = {"version": 1, "torch": torch.__version__, "results": results}

    def receive(record: Record) -> None:
        if "case" in record:
            results.append(record)
        else:
            report.update(record)
        # Each time, so that a run that is cut short leaves what it has.
        if arguments.json:
            arguments.json.write_text(json.dumps(report, indent=1) + "\n")

    def work(worker: Worker) -> None:
        kind(arguments, worker).run(cases[len(results) :])

    finished = supervise(work, receive, max(arguments.restarts, 0))
    failed = sum(bool(result["failures"]) for result in results)
    seconds = time.perf_counter() - start
    print(f"\nRan {len(results)} of {len(cases)} cases in {seconds:.0f} s; {failed} had failures.")
    return 0 if finished and not failed else 1
