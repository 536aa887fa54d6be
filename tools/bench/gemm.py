#!/usr/bin/env python3
"""Times tilecast's matrix products beside cuBLASLt's and PyTorch's, in one process.

Every output is checked against FP64 first. The exit status is 1 if anything failed; a missed target
is no failure.
"""

import argparse
import contextlib
import fnmatch
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from gemm_cases import CASES, Case
from gemm_compare import Compare
from gemm_first_call import MAIN_KERNELS, FirstCall
from gemm_problem import Contender
from harness import Bench
from precompile import launch_all
from report import run_cases
from supervisor import LONG_PATIENCE, Record, StepError, Worker

Mode = Compare | FirstCall
EMULATOR_PATIENCE = 600


def case_names(text: str) -> list[str]:
    names = []
    for pattern in text.lower().replace(",", " ").split():
        matches = fnmatch.filter(CASES, pattern) or fnmatch.filter(CASES, f"{pattern}-*")
        if not matches:
            raise argparse.ArgumentTypeError(f"no case is called '{pattern}': {', '.join(CASES)}")
        names += matches
    return names


def numbers(text: str) -> list[int]:
    return [int(word) for word in text.replace(",", " ").split()]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive number")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Cases: {', '.join(CASES)}")
    add = parser.add_argument
    add("--cases", type=case_names, nargs="+", help="names, their first words, or globs")
    add("--tile-sizes", type=numbers, nargs="+", help="default: an expert's mean rows, 8 to 128")
    add("--tiny", action="store_true", help="shrink the cases, for the emulator or a sanitizer")
    add("--no-peers", action="store_true", help="skip cuBLASLt and PyTorch")
    add("--sustained", action="store_true", help="give the card no rest, so that it throttles")
    add("--first-call", action="store_true", help="time calls with an empty cache, and warm ones")
    add("--patience", type=positive, default=8, help="seconds until a kernel counts as hung")
    add("--restarts", type=int, default=4, help="after hangs and faults; default: %(default)s")
    add("--json", type=Path, metavar="FILE", help="also write the results to FILE")
    arguments = parser.parse_args()
    for name in ("cases", "tile_sizes"):
        lists = getattr(arguments, name) or []
        setattr(arguments, name, list(dict.fromkeys(item for each in lists for item in each)))

    if any(size % 8 or not 8 <= size <= 256 for size in arguments.tile_sizes):
        parser.error("tile sizes are multiples of 8 from 8 to 256")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"the folder of {arguments.json} does not exist")
    return arguments


def choose_cases(arguments: argparse.Namespace) -> list[Case]:
    cases = []
    for name in arguments.cases or (MAIN_KERNELS if arguments.first_call else CASES):
        case = CASES[name].tiny() if arguments.tiny else CASES[name]
        sizes = arguments.tile_sizes if case.experts else []
        cases += [replace(case, tile_size=size) for size in sizes] or [case]
    return cases


def choose_mode(arguments: argparse.Namespace, bench: Bench, worker: Worker) -> Mode:
    patience = arguments.patience if bench.device.type == "cuda" else EMULATOR_PATIENCE
    if arguments.first_call:
        return FirstCall(bench, worker, patience)
    return Compare(bench, worker, patience, not arguments.no_peers, not arguments.sustained)


def products_of(mode: Mode, cases: list[Case]) -> Iterator[Contender]:
    for case in cases:
        # What fails here fails again, and is reported, when the case is measured.
        with contextlib.suppress(RuntimeError):
            yield from mode.products(case)


def compile_ahead(mode: Mode, cases: list[Case]) -> None:
    start = time.perf_counter()
    with contextlib.suppress(StepError), mode.worker.step("compiling", 5 * LONG_PATIENCE):
        outcome = launch_all(partial(each.launch, 0) for each in products_of(mode, cases))
        print(f"Prepared {outcome} in {time.perf_counter() - start:.1f} s.", flush=True)


def work(arguments: argparse.Namespace, cases: list[Case], worker: Worker) -> None:
    # The host's tensors are tiny, and idle threads would take cores from the compiler.
    torch.set_num_threads(1)
    bench = Bench()
    on_gpu = bench.device.type == "cuda"
    if not on_gpu and not arguments.tiny:
        sys.exit("PyTorch sees no GPU; give --tiny to run small cases on the emulator")
    mode = choose_mode(arguments, bench, worker)
    if on_gpu:
        compile_ahead(mode, cases)
    rate = bench.copy_rate / 1e3
    worker.report({"device": bench.name, "copy_rate_gb_per_s": rate})
    print(f"On {bench.name}, with PyTorch {torch.__version__}. Copy rate: {rate:.0f} GB/s.")
    print(mode.header, flush=True)

    for case in cases:
        record: Record = {"case": case.name, "tile_size": case.tile_size, "failures": []}
        try:
            with worker.step(case.label):
                mode.measure(case, record)
        except StepError as error:
            record["failures"].append(str(error))
        worker.report(record)
        # What a graph allocated is not reused until it has been handed back.
        if on_gpu and torch.cuda.mem_get_info()[0] < torch.cuda.memory_reserved() / 2:
            torch.cuda.empty_cache()


def main() -> int:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as empty_cache:
        if arguments.first_call:
            # NVRTC keeps results in the driver's cache too.
            os.environ.update(TILECAST_CACHE_DIR=empty_cache, CUDA_CACHE_DISABLE="1")
        return run_cases(
            choose_cases(arguments),
            partial(work, arguments),
            lambda result: [result["target"]["met"]] if "target" in result else [],
            arguments.restarts,
            arguments.json,
        )


if __name__ == "__main__":
    sys.exit(main())
