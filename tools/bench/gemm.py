#!/usr/bin/env python3
"""Times tilecast's GEMMs beside cuBLASLt's and PyTorch's, in one process.

Every output is checked against FP64 first. The exit status is 1 if anything failed.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial

import torch
from gemm_cases import CASES, COPY_RATE, CUBLASLT, OWN_FP8, Case
from gemm_peers import Peer, own_peer_of, peers_of
from gemm_problem import Contender, Problem
from gemm_product import Product
from options import add_names
from report import Benchmark, Record, add_options, attempt
from timing import Graph, interleaved_microseconds

OURS = "tilecast"
SECONDS_A_CASE = 0.8


def cell(value: float | None, form: str, width: int = 0) -> str:
    return ("-" if value is None else format(value, form)).rjust(width)


def ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator is not None and denominator else None


class Gemms(Benchmark):
    header = (
        "Speeds are tilecast's over the other's. Error is the relative norm against FP64, then "
        "over\nthe first peer's (fused: over an exact result's in FP8), then that ratio with FP32 "
        "output.\n"
        f"{'case/tile size':32}{'µs':>7}{'TFLOPS':>7}{'copy':>5}{'error':>9}{'ratio':>6}"
        f"{'FP32':>6}  peers: µs, speed"
    )

    def contenders(self, case: Case) -> Iterator[Product]:
        for problem in self._our_problems(case).values():
            yield Product(problem, sets=1)
            if self.arguments.peers and not case.experts:
                yield Product(problem, sets=1, dtype=torch.float32)

    def measure(self, case: Case, record: Record) -> None:
        ours, device = self._our_problems(case), self.bench.device
        makers: dict[str, Callable[[], Contender]] = {
            name: partial(Product, problem) for name, problem in ours.items()
        }
        for name, scaling in peers_of(case).items() if self.arguments.peers else ():
            makers[name] = partial(lambda scaling: Peer(Problem(case, scaling, device)), scaling)

        record |= {"tile_size": case.tile_size, "us": {}, "error": {}, "speed": {}}
        self._race(case, makers, record)
        if OURS in record["us"]:
            self._rate(ours[OURS], record)
            if self.arguments.peers and not case.experts:
                self._compare_in_fp32(ours[OURS], record)
        self._print(case, record)

    def _our_problems(self, case: Case) -> dict[str, Problem]:
        device = self.bench.device
        problems = {OURS: Problem(case, case.scaling, device)}
        if self.arguments.peers and (own := own_peer_of(case)):
            problems[OWN_FP8] = Problem(case, own, device)
        return problems

    def _race(self, case: Case, makers: dict[str, Callable[[], Contender]], record: Record) -> None:
        """Records the microseconds of those that are right before and after timing."""
        contenders, graphs = {}, {}
        for name, make in makers.items():
            with attempt(f"{case.label}, {name}", record):
                contender = contenders[name] = make()
                contender.launch(0)
                record["error"][name] = contender.check(0)
                graphs[name] = Graph(contender.launch, contender.sets, self.bench.device)
        if not graphs:
            return
        rested = not self.arguments.sustained
        times = interleaved_microseconds([*graphs.values()], SECONDS_A_CASE, rested=rested)
        for name, time in zip(graphs, times, strict=True):
            with attempt(f"{case.label}, {name} after timing", record):
                contenders[name].check(contenders[name].sets - 1)
                record["us"][name] = time

    def _rate(self, problem: Problem, record: Record) -> None:
        case, times, errors = problem.case, record["us"], record["error"]
        speeds = {name: time / times[OURS] for name, time in times.items() if name != OURS}
        speeds[COPY_RATE] = self.bench.share(problem.weight_bytes, times[OURS])
        nearest = errors.get(next(iter(peers_of(case)), None))
        if case.requantizes:
            nearest = problem.requantization_error()
        record |= {
            "tflops": 2 * case.rows * case.n * case.k / times[OURS] / 1e6,
            "weight_bytes": problem.weight_bytes,
            "speed": speeds,
            "error_ratio": ratio(errors[OURS], nearest),
        }

    def _compare_in_fp32(self, problem: Problem, record: Record) -> None:
        """Rounding to BF16 hides the error of the accumulators."""
        errors, label = {}, f"{problem.case.label} with FP32 output"

        def run(name: str, contender: Contender) -> None:
            contender.launch(0)
            errors[name] = contender.check(0)

        with attempt(f"{label}, {OURS}", record):
            run(OURS, Product(problem, sets=1, dtype=torch.float32))
        # Not every version of cuBLASLt offers it with every scaling.
        with attempt(f"{label}, {CUBLASLT}"):
            run(CUBLASLT, Peer(problem, sets=1, dtype=torch.float32))
        record["fp32_error"] = errors
        record["fp32_error_ratio"] = ratio(errors.get(OURS), errors.get(CUBLASLT))

    @staticmethod
    def _print(case: Case, record: Record) -> None:
        times, speeds = record["us"], record["speed"]
        peers = (f"{x} {times[x]:.1f} {cell(speeds.get(x), '.3f')}" for x in times if x != OURS)
        print(
            f"{case.label:32}",
            cell(times.get(OURS), ".1f", 7),
            cell(record.get("tflops"), ".0f", 7),
            cell(speeds.get(COPY_RATE), ".0%", 5),
            cell(record["error"].get(OURS), ".2e", 9),
            cell(record.get("error_ratio"), ".2f", 6),
            cell(record.get("fp32_error_ratio"), ".2f", 6),
            f"  {'; '.join(peers)}",
            sep="",
            flush=True,
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_names(parser, "--cases", CASES)
    add = parser.add_argument
    add("--no-peers", dest="peers", action="store_false", help="skip cuBLASLt and PyTorch")
    add("--sustained", action="store_true", help="give the card no rest, so that it throttles")
    add_options(parser)
    arguments = parser.parse_args()
    cases = [CASES[name].tiny() if arguments.tiny else CASES[name] for name in arguments.cases]
    return Gemms(arguments).run(cases)


if __name__ == "__main__":
    sys.exit(main())
