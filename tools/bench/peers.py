#!/usr/bin/env python3
"""Times tilecast beside a device copy and torch.compile, in one process, from and to BF16.

Every output is checked against eager PyTorch first. Prints Markdown; the exit status is 1 if a
job failed.
"""

import argparse
import sys
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import inductor
from harness import COPY_RATE_SHAPE, Bench
from inputs import make_inputs
from jobs import COMPILED_JOBS, JOBS, Job
from options import Joined, add_names, new_file, numbers
from quantizers import Case, make_call

# Not `import torch`: Inductor's cache keys name the first module that has a `torch`, and the main
# module's place differs in the processes that fill the cache.
from torch import __version__ as torch_version
from torch import manual_seed

ROWS = [128, 2048, 16384]
WIDTHS = [7168]
SWEEP_ROWS = [16384]
# Common widths, and multiples of 16 just off a power of two.
SWEEP_WIDTHS = [
    *(1024, 1040, 1536, 2048, 2064, 2880, 3072, 4096, 4112),
    *(5120, 7168, 8192, 8208, 11008, 12288, 14336, 16368, 16384),
]


@dataclass
class Result:
    job: str
    rows: int
    width: int
    tilecast_us: float | None = None
    share_of_copy_rate: float | None = None
    copy_us: float | None = None
    compiled_us: float | None = None
    error: str | None = None


def launch_once(bench: Bench, job: Job, rows: int, width: int) -> None:
    make_call(job, make_inputs(job, rows, width, bench.device))


def measure(bench: Bench, job: Job, rows: int, width: int, with_compile: bool) -> Result:
    result = Result(job.name, rows, width)
    step = "tilecast"
    try:
        case = Case(bench, job, rows, width)
        case.check()
        result.tilecast_us = case.time()
        result.share_of_copy_rate = bench.share(case.moved_bytes, result.tilecast_us)
        if with_compile:
            step = "torch.compile"
            result.compiled_us = case.time_compiled()
    except Exception as error:  # noqa: BLE001 - one job's failure must not cost the others
        result.error = f"{step}: {type(error).__name__}: {error}"
        print(f"{job.name}, {rows} x {width}: {result.error}", file=sys.stderr)
    return result


def print_row(cells: Iterable[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(title: str, columns: list[str]) -> None:
    print(f"\n{title}\n")
    print_row(columns)
    print("|" + "---|" * len(columns))


def cell(value: float | None, form: str) -> str:
    return "failed" if value is None else format(value, form)


def compare(
    bench: Bench, jobs: list[Job], rows: int, width: int, compiled: Collection[str]
) -> list[Result]:
    copy_us = bench.time_copy(rows, width)
    columns = ["Job", "tilecast, µs", "Share of copy rate", "Time over the copy's"]
    if compiled:
        columns += ["torch.compile, µs", "Speed-up"]
    print_header(f"{rows} x {width}; a device copy of the input takes {copy_us:.2f} µs", columns)
    results = []
    for job in jobs:
        result = measure(bench, job, rows, width, job.name in compiled)
        result.copy_us = copy_us
        ours, theirs = result.tilecast_us, result.compiled_us
        cells = [job.name, cell(ours, ".2f"), cell(result.share_of_copy_rate, ".1%")]
        cells.append(cell(ours and ours / copy_us, ".2f"))
        if job.name in compiled:
            cells += [cell(theirs, ".2f"), cell(ours and theirs and theirs / ours, ".2f")]
        elif compiled:
            cells += ["", ""]
        print_row(cells)
        results.append(result)
    return results


def sweep(bench: Bench, jobs: list[Job], rows: int, widths: list[int]) -> list[Result]:
    print_header(f"Percent of the copy rate at {rows} rows", ["Job", *map(str, widths), "Minimum"])
    results = []
    for job in jobs:
        line = [measure(bench, job, rows, width, with_compile=False) for width in widths]
        percents = [each.share_of_copy_rate and 100 * each.share_of_copy_rate for each in line]
        least = None if None in percents else min(filter(None, percents))
        print_row([job.name, *(cell(percent, ".1f") for percent in [*percents, least])])
        results += line
    return results


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add_names(parser, "--jobs", JOBS)
    add("--rows", type=numbers, nargs="+", action=Joined, help=f"default: {ROWS}")
    add("--widths", type=numbers, nargs="+", action=Joined, help=f"default: {WIDTHS}")
    compiling = parser.add_mutually_exclusive_group().add_argument
    compiling("--no-compile", action="store_true", help="skip torch.compile, which takes seconds")
    compiling("--compile-all", action="store_true", help=f"not only {', '.join(COMPILED_JOBS)}")
    add(
        "--sweep",
        action="store_true",
        help="tilecast alone, by default at 16384 rows and sampled widths from 1024 to 16384",
    )
    add("--json", type=new_file, metavar="FILE", help="also write the results to FILE")
    return parser.parse_args()


def run(arguments: argparse.Namespace, inductor_cache: Path) -> int:
    jobs = [JOBS[name] for name in arguments.jobs]
    compiled = [job.name for job in jobs if arguments.compile_all or job.name in COMPILED_JOBS]
    if arguments.sweep or arguments.no_compile:
        compiled = []
    row_counts = arguments.rows or (SWEEP_ROWS if arguments.sweep else ROWS)
    widths = arguments.widths or (SWEEP_WIDTHS if arguments.sweep else WIDTHS)

    problems = [(job, rows, width) for job in jobs for rows in row_counts for width in widths]
    with inductor.warming(inductor_cache, [each for each in problems if each[0].name in compiled]):
        bench = Bench()
        bench.precompile(partial(launch_once, bench, *each) for each in problems)
        manual_seed(0)
    print(f"On {bench.name}, with PyTorch {torch_version}.")
    print("Copy rate ({} x {}): {:.0f} GB/s.".format(*COPY_RATE_SHAPE, bench.copy_rate / 1e3))

    results: list[Result] = []
    for rows in row_counts:
        if arguments.sweep:
            results += sweep(bench, jobs, rows, widths)
        else:
            for width in widths:
                results += compare(bench, jobs, rows, width, compiled)

    if arguments.json:
        bench.write_report(arguments.json, [asdict(result) for result in results])
    return 1 if any(result.error for result in results) else 0


def main() -> int:
    arguments = parse_arguments()
    with inductor.private_cache() as cache:
        return run(arguments, cache)


if __name__ == "__main__":
    sys.exit(main())
