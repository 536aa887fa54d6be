#!/usr/bin/env python3
"""Times layers and GEMMs with 4-bit weights beside Humming, PyTorch and tilecast's own FP8.

Humming is `humming-kernels` on PyPI. Every output is checked against FP64 on the dequantized
weights, before and after timing. The exit status is 1 if anything failed.
"""

import argparse
import contextlib
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import lowbit_pytorch
import lowbit_tilecast
import torch
from gemm_cases import DECODING_TOKENS
from lowbit_cases import FORMS, SUBJECTS, Case, cases
from lowbit_problems import Entrant, Problem, problem_of
from lowbit_tilecast import ACCUMULATIONS, OURS
from options import Joined, add_names, numbers
from report import Benchmark, Record, add_options, attempt
from timing import MIN_LAUNCHES, Graph, count_sets, interleaved_microseconds
from torch import Tensor

LIBRARIES = ("tilecast", "humming", "pytorch")
# From here on the card's power limits its clock.
PREFILL_TOKENS = 4096
# About 10 ms, which a few of the largest launches fill.
FLOPS_A_REPLAY = 8e12
FEWEST_LAUNCHES = 4
SECONDS_A_RACE = {"rested": 0.25, "loaded": 0.5}
# On a token's relative error. Quantizing a layer's activations gives about 0.05.
FP8_TOLERANCE = 0.1
TOLERANCE = 0.015


class Contender:
    """An entrant with its sets of buffers."""

    def __init__(self, entrant: Entrant, problem: Problem, sets: int = 0) -> None:
        self.entrant, self._problem = entrant, problem
        self.least_bytes = problem.least_bytes(entrant.form)
        self.sets = sets or count_sets(self.least_bytes, problem.device)
        self._calls = entrant.load(self.sets)
        # Holding the results makes each launch write to other memory.
        self._outputs: dict[int, Tensor] = {}

    def launch(self, index: int) -> None:
        self._outputs[index] = self._calls[index]()

    def error(self, index: int) -> float:
        return self._problem.error(self._outputs[index], self.entrant.form)

    def poison(self) -> None:
        """So that the next check sees only what is written after this."""
        for output in self._outputs.values():
            output.fill_(torch.nan)


def check(case: str, contender: Contender, index: int, record: Record) -> float:
    """A wrong output counts as a failure, but is timed all the same."""
    entrant, error = contender.entrant, contender.error(index)
    with attempt(f"{case}, {entrant.name}, {entrant.form.name}", record):
        if not error <= (FP8_TOLERANCE if entrant.form.has_fp8_activations else TOLERANCE):
            raise ValueError(f"a token has a relative error of {error:.3g}")
    return error


@dataclass
class Result:
    entrant: Entrant
    microseconds: float
    copy_share: float
    error: float


def _speeds(ours: Result, results: Sequence[Result]) -> dict[str, float]:
    """Over each other family's best. A family with variants has them for each form."""
    speeds = {}
    for family in dict.fromkeys(x.entrant.family for x in results if x.entrant.family != OURS):
        members = [x for x in results if x.entrant.family == family]
        rivals = [
            x for x in members if not x.entrant.variant or x.entrant.form == ours.entrant.form
        ]
        if rivals:
            speeds[family] = min(x.microseconds for x in rivals) / ours.microseconds
    return speeds


def _print(case: Case, mode: str, results: Sequence[Result]) -> None:
    print(case.name if mode == "rested" else f"{case.name}, under unbroken load")
    for each in results:
        entrant = each.entrant
        share = f"{each.copy_share:.0%}" if case.tokens <= DECODING_TOKENS else ""
        speeds = _speeds(each, results) if entrant.family == OURS else {}
        print(
            f"  {entrant.name:20}{entrant.form.name:16}{each.microseconds:7.1f}{share:>5}",
            f"{each.error:.4f}",
            *(f" {speed:.3f} x {family}" for family, speed in speeds.items()),
            flush=True,
        )


class LowBit(Benchmark):
    header = (
        "Times are in µs; then the share of the copy rate, a token's relative error against FP64,\n"
        "and tilecast's speed over each peer's best. Only fc1's FP8 activations are the "
        "reference's too.\nHumming's routing is not timed, and it uses tilecast's combine."
    )

    def contenders(self, case: Case) -> Iterator[Contender]:
        problem = problem_of(case.subject, case.tokens, self.bench.device)
        for entrant in self._entrants(case, problem):
            # It fails again, and is recorded, when the case is measured.
            with contextlib.suppress(Exception):
                yield Contender(entrant, problem, sets=1)

    def measure(self, case: Case, record: Record) -> None:
        problem = problem_of(case.subject, case.tokens, self.bench.device)
        launches = min(max(round(FLOPS_A_REPLAY / case.flops), FEWEST_LAUNCHES), MIN_LAUNCHES)
        graphs: dict[Contender, Graph] = {}
        for entrant in self._entrants(case, problem):
            with attempt(f"{case.name}, {entrant.name}, {entrant.form.name}", record):
                contender = Contender(entrant, problem)
                contender.launch(0)
                check(case.name, contender, 0, record)
                graphs[contender] = Graph(
                    contender.launch, contender.sets, problem.device, launches
                )
        if not graphs:
            return
        for mode in ["rested"] + ["loaded"] * (case.tokens >= PREFILL_TOKENS and self.on_gpu):
            results = self._race(case, graphs, mode, record)
            _print(case, mode, results)
            record[mode] = [
                {
                    "name": each.entrant.name,
                    "form": each.entrant.form.name,
                    "us": each.microseconds,
                    "copy_share": each.copy_share,
                    "error": each.error,
                    "speed": _speeds(each, results) if each.entrant.family == OURS else {},
                }
                for each in results
            ]

    def _entrants(self, case: Case, problem: Problem) -> Iterator[Entrant]:
        libraries = self.arguments.libraries
        if "tilecast" in libraries:
            yield from lowbit_tilecast.entrants(case, problem, self.arguments.accumulation)
        if "pytorch" in libraries:
            yield from lowbit_pytorch.entrants(problem)
        if "humming" in libraries:
            import lowbit_humming

            yield from lowbit_humming.entrants(case, problem)

    def _race(
        self, case: Case, graphs: dict[Contender, Graph], mode: str, record: Record
    ) -> list[Result]:
        for contender in graphs:
            contender.poison()
        seconds, rested = SECONDS_A_RACE[mode], mode == "rested"
        times = interleaved_microseconds([*graphs.values()], seconds, rested=rested)
        return [
            Result(
                contender.entrant,
                time,
                self.bench.share(contender.least_bytes, time),
                check(case.name, contender, contender.sets - 1, record),
            )
            for contender, time in zip(graphs, times, strict=True)
        ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_names(parser, "--cases", SUBJECTS)
    add_names(parser, "--forms", FORMS)
    text = "default: 4 to 4096 for a layer, 4096 for fc1, and 1 to 4096 for a linear"
    parser.add_argument("--tokens", type=numbers, nargs="+", action=Joined, default=[], help=text)
    add_names(parser, "--accumulation", ACCUMULATIONS)
    add_names(parser, "--libraries", LIBRARIES)
    add_options(parser)
    arguments = parser.parse_args()
    forms = [FORMS[name] for name in arguments.forms]
    chosen = list(cases(arguments.cases, forms, arguments.tokens))
    if not chosen:
        parser.error("no such case has such a form: fc1's activations are FP8, a linear's BF16")
    if "humming" in arguments.libraries:
        try:
            import lowbit_humming  # noqa: F401
        except ImportError as error:
            parser.error(f"{error}; install humming-kernels, or give --libraries tilecast pytorch")
    with torch.no_grad():
        return LowBit(arguments).run([x.tiny() if arguments.tiny else x for x in chosen])


if __name__ == "__main__":
    sys.exit(main())
