#!/usr/bin/env python3
"""Times the kernels of examples/kernels beside a device copy, torch.compile, Triton and Liger."""

import argparse
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import language_host
import torch
from inductor import private_cache
from language_cases import CASES, Case, Inputs, copied
from language_peers import PEERS, compile_ahead, variants
from options import add_names
from report import Benchmark, Record, add_options, attempt
from timing import Graph, count_sets, host_microseconds, interleaved_microseconds
from torch import Tensor

import tilecast.torch as tc

EXAMPLES = Path(__file__).parents[2] / "examples" / "kernels"
#: Of a norm. Peers round FP8 and INT8 ties differently, and Liger rounds to BF16 on the way.
TOLERANCE = 0.02
#: Only the router's smallest case needs more, and it is bound by latency.
MAX_SETS = 32
#: So many of a peer's settings go from a short trial to the timing.
FINALISTS = 2


def _outputs(case: Case, function: Callable[..., Any], inputs: Inputs) -> list[Tensor]:
    """The results, and what is written in place."""
    inputs = copied(inputs)
    results = function(*inputs)
    outputs = list(results) if isinstance(results, tuple) else [results]
    if case.example == "rope_kv_cache":
        outputs += [cache[:-1] for cache in inputs[6:8]]
    return [*outputs, inputs[0]] if case.example == "cross_entropy" else outputs


def _require_close(found: list[Tensor], expected: list[Tensor]) -> None:
    for at, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        wanted = theirs.float()
        error = float((ours.float().view_as(wanted) - wanted).norm() / wanted.norm())
        if not error <= TOLERANCE:
            raise ValueError(f"output {at} is off eager PyTorch's by {error:.3g} of its norm")


class Language(Benchmark):
    header = (
        "\n| Case | Rows | µs | Of the copy rate | torch.compile | Triton | Liger | First call, s "
        "| Host, µs | `quantize`'s |\n" + "|---" * 10 + "|"
    )

    def __init__(self, arguments: argparse.Namespace, cases: list[Case]) -> None:
        super().__init__(arguments)
        self.peers = PEERS * self.on_gpu if arguments.peers is None else arguments.peers
        jobs = [(case, self.rows(case)) for case in cases if case.example and not case.k]
        self.late = compile_ahead(jobs, self.peers, arguments.compile_seconds)

    def rows(self, case: Case) -> int:
        return 3 if self.arguments.tiny else case.rows

    def contenders(self, case: Case) -> Iterator[Any]:
        """None is compiled ahead, since the first call is timed."""
        return iter(())

    def finalists(
        self, peer: str, case: Case, sets: list[Inputs], record: Record
    ) -> dict[str, Callable[..., Any]]:
        functions, trials = variants(peer, case, self.rows(case)), {}
        for name, function in functions.items():
            with attempt(f"{case.name} {peer} {name}", record):
                if (case.name, peer, name) in self.late:
                    raise TimeoutError("it was not compiled within --compile-seconds")
                function(*sets[0])
                trials[name] = self.trial(function, sets)
        times = interleaved_microseconds([*trials.values()], 0) if trials else []
        record.setdefault("trials", {})[peer] = found = dict(zip(trials, times, strict=True))
        return {name: functions[name] for name in sorted(found, key=found.__getitem__)[:FINALISTS]}

    def trial(self, function: Callable[..., Any], sets: list[Inputs]) -> Graph:
        """Holds no results, since there are many trials."""
        return Graph(lambda index: function(*sets[index]), len(sets), self.bench.device)

    def graph(self, function: Callable[..., Any], sets: list[Inputs]) -> Graph:
        # Holding the results rotates them too.
        results: list[object] = [None] * len(sets)

        def launch(index: int) -> None:
            results[index] = function(*sets[index])

        return Graph(launch, len(sets), self.bench.device)

    def host_microseconds(self, calls: list[Callable[[], object]]) -> list[float]:
        """Theirs, and then that of a quantizer with two results and one launch."""
        x = torch.randn(16, 4096, dtype=torch.bfloat16, device=self.bench.device)
        return host_microseconds([*calls, partial(tc.quantize, x, "fp8-group")], 31)

    def gemms(
        self, case: Case, example: Any
    ) -> tuple[list[Callable[..., Any]], Callable[[], Inputs]]:
        """The example's GEMM, its reference and the built-in one; and what draws their inputs."""
        device = self.bench.device
        m, n, k = (3, 128, 64) if self.arguments.tiny else (case.rows, case.width, case.k)
        functions: list[Callable[..., Any]]
        if case.example == "rope_epilogue":
            functions = [example.rope_epilogue, example.reference, lambda x, w, *_: tc.gemm(x, w)]
            return functions, lambda: tuple(example.make_inputs(m, n, k, device))
        weight = torch.randn(n, k, dtype=torch.bfloat16, device=device)
        functions = [
            lambda x, *layers: layers[0](x),
            lambda x, *_: x.float() @ example.reference(weight).T,
            lambda x, *layers: layers[1](x),
        ]
        return functions, lambda: (
            weight.new_empty(m, k).normal_(),
            *(tc.Linear(tc.quantize(weight, each)) for each in (example.nf4, "nvfp4")),
        )

    def measure_gemm(self, case: Case, example: Any, record: Record) -> None:
        (own, reference, built_in), draw = self.gemms(case, example)
        sets = [draw() for _ in range(count_sets(case.width * case.k // 2, self.bench.device))]
        if self.on_gpu:
            torch.cuda.synchronize()
        start = time.perf_counter()
        found = own(*sets[0])
        record.update(rows=len(found), first_call_s=time.perf_counter() - start)
        _require_close([found], [reference(*sets[0])])
        built_in(*sets[0])
        times = interleaved_microseconds([self.graph(f, sets) for f in (own, built_in)], 0.3)
        host = self.host_microseconds([partial(f, *sets[0]) for f in (own, built_in)])
        record.update(microseconds={"tilecast": times[0], "built-in": times[1]}, host_us=host[0])
        record.update(built_in_host_us=host[1], quantize_host_us=host[2])
        print(
            f"| {case.name} | {len(found)} | {times[0]:.1f} | built-in: {times[1]:.1f} µs | | |"
            f" | {record['first_call_s']:.2f} | {host[0]:.1f}; built-in: {host[1]:.1f}"
            f" | {host[2]:.1f} |",
            flush=True,
        )

    def measure(self, case: Case, record: Record) -> None:
        device = self.bench.device
        if not case.example:
            return record.update(host_us=language_host.measure(device))
        example = case.module
        if case.k:
            return self.measure_gemm(case, example, record)
        kernel, rows = getattr(example, case.example), self.rows(case)
        inputs, moved = case.inputs(rows, device), int(rows * case.width * case.bytes_each)
        sets = [copied(inputs) for _ in range(min(count_sets(moved, device), MAX_SETS))]
        if self.on_gpu:
            torch.cuda.synchronize()
        start = time.perf_counter()
        kernel(*sets[0])
        record.update(rows=rows, bytes=moved, first_call_s=time.perf_counter() - start)
        expected = _outputs(case, example.reference, inputs)
        _require_close(_outputs(case, kernel, inputs), expected)

        halves = [
            tuple(torch.zeros(2, max(moved // 8192, 1) * 4096, dtype=torch.uint8, device=device))
            for _ in sets
        ]
        graphs = {
            ("tilecast", ""): self.graph(kernel, sets),
            ("copy", ""): self.graph(Tensor.copy_, halves),
        }
        for peer in self.peers:
            finalists: dict[str, Callable[..., Any]] = {}
            with attempt(f"{case.name} {peer}", record):
                finalists = self.finalists(peer, case, sets, record)
            for name, function in finalists.items():
                with attempt(f"{case.name} {peer} {name}", record):
                    _require_close(_outputs(case, function, inputs), expected)
                    graphs[peer, name] = self.graph(function, sets)
        times = dict(zip(graphs, interleaved_microseconds([*graphs.values()], 0.3), strict=True))
        record["variants"] = {" ".join(key).strip(): each for key, each in times.items()}
        best = {peer: min(t for (p, _), t in times.items() if p == peer) for peer, _ in times}

        few = case.inputs(min(rows, 16), device)
        host = self.host_microseconds([partial(kernel, *few)])
        record.update(microseconds=best, host_us=host[0], quantize_host_us=host[1])
        peers = " | ".join(f"{best.get(peer, math.nan):.1f}" for peer in PEERS).replace("nan", "")
        own = best["tilecast"]
        print(
            f"| {case.name} | {rows} | {own:.1f} | {best['copy'] / own:.0%}"
            f" | {peers} | {record['first_call_s']:.2f} | {host[0]:.1f} | {host[1]:.1f} |",
            flush=True,
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_names(parser, "--cases", [case.name for case in CASES])
    parser.add_argument("--peers", nargs="*", choices=PEERS, help="default: all, on a GPU")
    text = "peers that take longer to compile are left out, as failures; default: %(default)s"
    parser.add_argument("--compile-seconds", type=float, default=70, help=text)
    add_options(parser)
    arguments = parser.parse_args()
    sys.path.append(str(EXAMPLES))
    with tempfile.TemporaryDirectory() as empty, private_cache() as cache:
        os.environ["TILECAST_CACHE_DIR"] = empty
        os.environ["TRITON_CACHE_DIR"] = str(cache / "triton")
        cases = [case for case in CASES if case.name in arguments.cases]
        return Language(arguments, cases).run(cases)


if __name__ == "__main__":
    sys.exit(main())
