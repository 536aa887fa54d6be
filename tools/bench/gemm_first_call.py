"""Times a product's first call, and the host's share of later ones."""

import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from gemm_cases import Case
from gemm_problem import Inputs, Problem
from gemm_product import Product
from harness import Bench
from supervisor import Record, Worker

import tilecast

MAIN_KERNELS = (
    "dense-4096x4096x7168-fp8",
    "dense-16x4096x7168-fp8",
    "small-fc1-4096-fp8",
    "small-fc1-4096-fused",
    "small-fc1-4096-bf16",
    "small-fc1-4-fp8",
    "small-fc1-4-fused",
)
TARGET_MILLISECONDS = 1500
BATCHES = 9
CALLS_A_BATCH = 16


@dataclass
class FirstCall:
    """The caller provides an empty cache."""

    bench: Bench
    worker: Worker
    patience: float

    header = (
        "The first line includes loading the compiler, and warm calls include tilecast.torch.\n"
        f"{'case/tile size':27}{'first, ms':>10}{'warm, µs':>10}  target {TARGET_MILLISECONDS} ms"
    )

    def products(self, case: Case) -> Iterator[Product]:
        """Nothing is compiled ahead."""
        yield from ()

    def measure(self, case: Case, record: Record) -> None:
        problem = Problem(Inputs.random(case, self.bench.device), case.scaling)
        _ = problem.expected
        product = Product(problem, sets=1)
        compiles = tilecast.counters().compiles
        with self.worker.step(f"{case.label}, first call", self.patience):
            first = self._seconds_a_call(product, 1) * 1e3
            product.check(0)
            batches, calls = (BATCHES, CALLS_A_BATCH) if self.bench.stream_handle else (1, 1)
            warm = statistics.median(self._seconds_a_call(product, calls) for _ in range(batches))
            product.check(0)

        is_new = tilecast.counters().compiles != compiles
        record |= {"compiled": is_new, "first_ms": first, "warm_us": warm * 1e6}
        verdict = "met" if first <= TARGET_MILLISECONDS else "MISSED"
        note = verdict if is_new else "an earlier case's kernel"
        print(f"{case.label:27}{first:10.0f}{warm * 1e6:10.1f}  {note}", flush=True)

    def _seconds_a_call(self, product: Product, calls: int) -> float:
        if self.bench.stream_handle:
            torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            product.launch(0)
        return (time.perf_counter() - start) / calls
