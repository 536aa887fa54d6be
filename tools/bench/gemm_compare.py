"""Times the default schedule beside its peers."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import torch
from gemm_cases import COPY_RATE, CUBLASLT, OWN_FP8, PLAIN, Case
from gemm_peers import Peer, own_peer_of, peers_of
from gemm_problem import Contender, Inputs, Problem
from gemm_product import Product
from harness import Bench
from supervisor import LONG_PATIENCE, Record, StepError, Worker
from timing import Graph, interleaved_microseconds

OURS = "tilecast"
SECONDS_A_CASE = 0.8


def _cell(value: float | None, form: str, width: int) -> str:
    return ("-" if value is None else format(value, form)).rjust(width)


def _ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator is not None and denominator else None


@dataclass
class Compare:
    bench: Bench
    worker: Worker
    patience: float
    with_peers: bool
    rested: bool

    header = (
        "Speeds are tilecast's over the other's; * marks the target's. Error is the relative norm "
        "against FP64,\nthen over the first peer's (fused: over an exact result's in FP8), then "
        "that ratio with FP32 output.\n"
        f"{'case/tile size':32}{'µs':>7}{'TFLOPS':>7}{'copy':>5}{'error':>9}{'ratio':>6}"
        f"{'FP32':>6}  {'target':16}  peers: µs, speed"
    )

    def products(self, case: Case) -> Iterator[Product]:
        problem = self._problem(case)
        yield Product(problem, sets=1)
        if case.fused:
            yield Product(self._problem(case.plain()), sets=1)
        if self.with_peers and (own := own_peer_of(case)):
            yield Product(Problem(Inputs.random(case, self.bench.device), own), sets=1)
        if self.with_peers and not case.experts:
            yield Product(problem, sets=1, dtype=torch.float32)

    def measure(self, case: Case, record: Record) -> None:
        problem_in = cache(partial(Problem, Inputs.random(case, self.bench.device)))
        problem = problem_in(case.scaling)
        # Loads cuBLAS, which must not count as a kernel that hangs.
        _ = problem.expected
        product = Product(problem)
        makers: dict[str, Callable[[], Contender]] = {OURS: lambda: product}
        if case.fused:
            makers[PLAIN] = lambda: Product(self._problem(case.plain()))
        if self.with_peers and (own := own_peer_of(case)):
            own_problem = problem_in(own)
            _ = own_problem.expected
            makers[OWN_FP8] = lambda: Product(own_problem)
        for name, scaling in peers_of(case).items() if self.with_peers else ():
            makers[name] = partial(lambda scaling: Peer(problem_in(scaling)), scaling)

        times, errors = self._race(case, makers, record)
        record |= {"us": times, "error": errors}
        if OURS in times:
            self._rate(problem, record)
            if self.with_peers and not case.experts:
                self._compare_in_fp32(problem, record)
        self._print(case, record)

    def _problem(self, case: Case) -> Problem:
        return Problem(Inputs.random(case, self.bench.device), case.scaling)

    @contextlib.contextmanager
    def _step(self, case: Case, name: str) -> Iterator[None]:
        patience = self.patience if name.startswith((OURS, PLAIN)) else LONG_PATIENCE
        with self.worker.step(f"{case.label}, {name}", patience):
            yield

    def _race(
        self, case: Case, makers: dict[str, Callable[[], Contender]], record: Record
    ) -> tuple[dict[str, float], dict[str, float]]:
        """Gives the microseconds and errors of those that are right before and after timing."""
        contenders, graphs, errors = {}, {}, {}
        for name, make in makers.items():
            try:
                with self._step(case, name):
                    contender = contenders[name] = make()
                    contender.launch(0)
                    errors[name] = contender.check(0)
                    graphs[name] = Graph(contender.launch, contender.sets, self.bench.device)
            except StepError as error:
                record["failures"].append(str(error))
        if not graphs:
            return {}, errors

        with self.worker.step(f"{case.label}, timing", 2 * self.patience):
            microseconds = interleaved_microseconds(
                list(graphs.values()), SECONDS_A_CASE, rested=self.rested
            )
        times = {}
        for name, time in zip(graphs, microseconds, strict=True):
            try:
                with self._step(case, f"{name} after timing"):
                    contenders[name].check(contenders[name].sets - 1)
                times[name] = time
            except StepError as error:
                record["failures"].append(str(error))
        return times, errors

    def _rate(self, problem: Problem, record: Record) -> None:
        case, times, errors = problem.case, record["us"], record["error"]
        speeds = {name: time / times[OURS] for name, time in times.items() if name != OURS}
        speeds[COPY_RATE] = self.bench.share(problem.weight_bytes, times[OURS])
        nearest = errors.get(next(iter(peers_of(case)), None))
        if case.requantizes:
            nearest = problem.requantization_error()
        record |= {
            "tflops": case.teraflops(times[OURS]),
            "weight_bytes": problem.weight_bytes,
            "speed": speeds,
            "error_ratio": _ratio(errors[OURS], nearest),
        }
        if case.target and all(part.of in speeds for part in case.target.parts()):
            met = all(speeds[part.of] >= part.factor for part in case.target.parts())
            record["target"] = {"factor": case.target.factor, "of": case.target.of, "met": met}

    def _compare_in_fp32(self, problem: Problem, record: Record) -> None:
        """Rounding to BF16 hides the error of the sums."""
        errors = record["fp32_error"] = {}
        makers: dict[str, Callable[..., Contender]] = {
            OURS: Product,
            CUBLASLT: Peer,
        }
        for name, make in makers.items():
            try:
                with self._step(problem.case, f"{name} with FP32 output"):
                    contender = make(problem, sets=1, dtype=torch.float32)
                    contender.launch(0)
                    errors[name] = contender.check(0)
            except StepError as error:
                # Not every version of cuBLASLt offers it with every scaling.
                if name == OURS:
                    record["failures"].append(str(error))
        record["fp32_error_ratio"] = _ratio(errors.get(OURS), errors.get(CUBLASLT))

    @staticmethod
    def _print(case: Case, record: Record) -> None:
        times, speeds, target = record["us"], record.get("speed", {}), record.get("target")
        verdict, judged_by = "", []
        if target and case.target:
            parts = case.target.parts()
            judged_by = [part.of for part in parts]
            goals = (
                format(part.factor, ".0%" if part.of == COPY_RATE else ".2f") for part in parts
            )
            verdict = f"{','.join(goals):>8} {'met' if target['met'] else 'MISSED'}"
        peers = (
            f"{name} {time:.1f} {_cell(speeds.get(name), '.3f', 0)}{'*' * (name in judged_by)}"
            for name, time in times.items()
            if name != OURS
        )
        print(
            f"{case.label:32}",
            _cell(times.get(OURS), ".1f", 7),
            _cell(record.get("tflops"), ".0f", 7),
            _cell(speeds.get(COPY_RATE), ".0%", 5),
            _cell(record["error"].get(OURS), ".2e", 9),
            _cell(record.get("error_ratio"), ".2f", 6),
            _cell(record.get("fp32_error_ratio"), ".2f", 6),
            f"  {verdict:16}  {'; '.join(peers)}",
            sep="",
            flush=True,
        )
