"""Runs a benchmark's cases, and reports on them."""

import abc
import argparse
import contextlib
import sys
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from harness import Bench
from options import new_file

PRINTED_ERROR_LENGTH = 400

Record = dict[str, Any]


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--tiny", action="store_true", help="shrink the cases, for the emulator or a sanitizer")
    add("--json", type=new_file, metavar="FILE", help="also write the results to FILE")


@contextlib.contextmanager
def attempt(label: str, record: Record | None = None) -> Iterator[None]:
    """A step whose failure ends only the step. It is printed, and counts against `record`."""
    try:
        yield
    except Exception as error:  # noqa: BLE001 - one step's failure must not cost the others
        failure = f"{label}: {type(error).__name__}: {error}"
        print(f"FAILED {' '.join(failure.split())[:PRINTED_ERROR_LENGTH]}", flush=True)
        if record is not None:
            record["failures"].append(failure)


class Benchmark(abc.ABC):
    """A case has a `name`, and a `label` that no other has."""

    header: str

    def __init__(self, arguments: argparse.Namespace) -> None:
        # The host's tensors are tiny, and idle threads would take cores from the compiler.
        torch.set_num_threads(1)
        self.arguments, self.bench = arguments, Bench()
        self.on_gpu = self.bench.device.type == "cuda"
        if not self.on_gpu and not arguments.tiny:
            sys.exit("PyTorch sees no GPU; give --tiny to run small cases on the emulator")

    @abc.abstractmethod
    def contenders(self, case: Any) -> Iterator[Any]:
        """Those of tilecast, with one set of buffers, whose kernels are compiled ahead."""

    @abc.abstractmethod
    def measure(self, case: Any, record: Record) -> None: ...

    def run(self, cases: Sequence[Any]) -> int:
        """Returns the exit status."""
        start = time.perf_counter()
        # What fails here fails again, and is recorded, when the case is measured.
        with attempt("compiling"):
            self.bench.precompile(
                partial(each.launch, 0) for case in cases for each in self.contenders(case)
            )
        name, rate = self.bench.name, self.bench.copy_rate / 1e3
        print(f"On {name}, with PyTorch {torch.__version__}. Copy rate: {rate:.0f} GB/s.")
        print(self.header, flush=True)
        results: list[Record] = []
        for case in cases:
            record: Record = {"case": case.name, "failures": []}
            with attempt(case.label, record):
                self.measure(case, record)
            results.append(record)
            # Each time, so that a run that is cut short leaves what it has.
            if self.arguments.json:
                self.bench.write_report(self.arguments.json, results)
            # What a graph allocated is not reused until it has been handed back.
            if self.on_gpu and torch.cuda.mem_get_info()[0] < torch.cuda.memory_reserved():
                torch.cuda.empty_cache()
        failed = sum(bool(result["failures"]) for result in results)
        seconds = time.perf_counter() - start
        print(f"\nRan {len(cases)} cases in {seconds:.0f} s; {failed} had failures.")
        return 1 if failed else 0
