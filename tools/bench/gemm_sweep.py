"""Checks and times many schedules of a product, to judge the cost model by."""

import contextlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from gemm_cases import Case
from gemm_problem import Inputs, Problem
from gemm_product import Product, schedule_fields
from harness import Bench
from supervisor import Record, StepError, Worker
from timing import MIN_ROUNDS, Graph, count_launches, interleaved_microseconds

FINALISTS = 4
# A finalist gets this many times the GPU time of the first pass.
FINAL_EFFORT = 3


@dataclass
class Trial:
    schedule: int
    # Its place in the library's list, where the default is 0; None if it is not listed.
    rank: int | None
    spec: str
    error: float | None = None
    brief_us: float | None = None
    final_us: float | None = None

    @property
    def microseconds(self) -> float:
        return self.final_us or self.brief_us or float("inf")


@dataclass
class Sweep:
    bench: Bench
    worker: Worker
    patience: float
    # How many of the library's schedules are tried; None for all.
    listed: int | None
    extra: list[int]
    seconds_each: float
    top: int | None

    header = (
        "A line gives a schedule's number, its rank in the library's list (the default is 0), its "
        "µs in the first pass,\nits µs among the finalists, and its fields."
    )

    def products(self, case: Case) -> Iterator[Product]:
        yield from self._candidates(Product(self.bench, self._problem(case), sets=1)).values()

    def measure(self, case: Case, record: Record) -> None:
        problem = self._problem(case)
        # Loads cuBLAS, which must not count as a kernel that hangs.
        _ = problem.expected
        default = Product(self.bench, problem)
        products = self._candidates(default)
        ranks = {number: rank for rank, number in enumerate(default.schedules())}
        trials = [
            Trial(number, ranks.get(number), each.spec()) for number, each in products.items()
        ]

        def passes(trial: Trial, index: int) -> bool:
            label = f"{case.label}, schedule {trial.schedule} ({schedule_fields(trial.spec)})"
            try:
                with self.worker.step(label, self.patience):
                    products[trial.schedule].launch(index)
                    trial.error = products[trial.schedule].check(index)
            except StepError as error:
                record["failures"].append(str(error))
                return False
            return True

        right = [trial for trial in trials if passes(trial, 0)]
        if right:
            self._rank(case, right, products)
            best = right[0].microseconds
            record |= {
                "best": right[0].schedule,
                "tflops": case.teraflops(best),
                "share_of_copy_rate": self.bench.share(problem.weight_bytes, best),
                "default_over_best": trials[0].final_us and trials[0].final_us / best,
            }
            self._print(case, right, record)
        record["schedules"] = [asdict(each) for each in right]

    def _problem(self, case: Case) -> Problem:
        return Problem(Inputs.random(case, self.bench.device), case.scaling)

    def _candidates(self, default: Product) -> dict[int, Product]:
        """The default is the first."""
        listed = default.schedules()[: self.listed]
        products = {number: default.with_schedule(number) for number in listed}
        for number in self.extra:
            # One list serves all cases, so most of it may not suit this one.
            with contextlib.suppress(RuntimeError):
                product = default.with_schedule(number)
                product.spec()
                products.setdefault(number, product)
        return products

    def _rank(self, case: Case, trials: list[Trial], products: dict[int, Product]) -> None:
        """Times the trials and sorts them, the finalists first."""

        def race(runners: list[Trial], seconds_each: float, launches: int = 0) -> list[float]:
            seconds = seconds_each * len(runners)
            with self.worker.step(f"{case.label}, timing", 2 * (self.patience + seconds)):
                graphs = [
                    Graph(products[each.schedule].launch, sets, self.bench.device, launches)
                    for each in runners
                ]
                return interleaved_microseconds(graphs, seconds)

        # A long kernel gets a short graph, so that its share of time allows several rounds.
        sets = products[trials[0].schedule].sets
        [estimate] = race(trials[:1], 0, sets)
        rotations = int(self.seconds_each * 1e6 / (estimate * sets * (MIN_ROUNDS + 1)))
        launches = min(max(rotations, 1) * sets, count_launches(sets))
        for trial, time in zip(trials, race(trials, self.seconds_each, launches), strict=True):
            trial.brief_us = time

        trials.sort(key=lambda trial: trial.microseconds)
        finalists = [
            each for place, each in enumerate(trials) if place < FINALISTS or each.rank == 0
        ]
        times = race(finalists, FINAL_EFFORT * self.seconds_each)
        for trial, time in zip(finalists, times, strict=True):
            trial.final_us = time
        # The two passes heat the card differently, so their times are not compared.
        trials[:FINALISTS] = sorted(trials[:FINALISTS], key=lambda trial: trial.microseconds)
        winner = min(finalists, key=lambda trial: trial.microseconds)
        trials.sort(key=lambda trial: trial is not winner)

    def _print(self, case: Case, trials: list[Trial], record: Record) -> None:
        ratio = record["default_over_best"]
        lines = [
            f"\n{case.label}: the best of {len(trials)} takes {trials[0].microseconds:.1f} µs, "
            f"{record['tflops']:.0f} TFLOPS, {record['share_of_copy_rate']:.0%} of the copy rate; "
            f"the default {'failed' if ratio is None else format(ratio - 1, '+.1%')}"
        ]
        for place, trial in enumerate(trials):
            if self.top is None or place < self.top or trial.rank == 0:
                rank = "-" if trial.rank is None else trial.rank
                final = "" if trial.final_us is None else f"{trial.final_us:.1f}"
                lines.append(
                    f"{trial.schedule:10} {rank:>3} {trial.brief_us:7.1f} {final:>7}  "
                    + schedule_fields(trial.spec)
                )
        print("\n".join(lines), flush=True)
