#!/usr/bin/env python3
"""Times the kernels of examples/kernels beside a device copy, torch.compile, Triton and Liger."""

import argparse
import importlib
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from inductor import private_cache
from options import add_names
from report import Benchmark, Record, add_options, attempt
from timing import Graph, count_sets, host_microseconds, interleaved_microseconds
from torch import Tensor

import tilecast.torch as tc

EXAMPLES = Path(__file__).parents[2] / "examples" / "kernels"
PEERS = ("compile", "triton", "liger")
#: Of a norm. Peers round FP8 and INT8 ties differently, and Liger rounds to BF16 on the way.
TOLERANCE = 0.02
#: Only the router's smallest case needs more, and it is bound by latency.
MAX_SETS = 32
Inputs = tuple[Any, ...]


@dataclass(frozen=True)
class Case:
    name: str
    #: The script in examples/kernels, and its kernel.
    example: str
    rows: int
    width: int
    #: The least that it must read and write, for each element.
    bytes_each: float
    scoring: str = ""
    #: If set, it is a GEMM of `rows` x `width` x k, which is timed beside a built-in one.
    k: int = 0

    @property
    def label(self) -> str:
        return self.name

    def inputs(self, example: Any, rows: int, device: torch.device) -> Inputs:
        match self.example:
            case "softmax":
                return (4 * torch.randn(rows, self.width, device=device, dtype=torch.bfloat16),)
            case "rope_kv_cache":
                return tuple(example.make_inputs(rows, device))
            case "router":
                return example.make_inputs(rows, self.width, device), self.scoring
        return tuple(example.make_inputs(rows, self.width, device))


CASES = [
    *(
        Case(f"softmax-{width}", "softmax", (1 << 27) // width, width, 4)
        for width in (1000, 4096, 32768, 131072)
    ),
    Case("cross-entropy", "cross_entropy", 1056, 151936, 4),
    Case("rmsnorm-4096", "rmsnorm_backward", 32768, 4096, 6),
    Case("rmsnorm-7168", "rmsnorm_backward", 16384, 7168, 6),
    Case("rope", "rope_kv_cache", 20480, 6144, 3),
    Case("int8-4096", "int8_smooth", 32768, 4096, 3),
    Case("int8-7168", "int8_smooth", 16384, 7168, 3),
    *(
        Case(f"router-{scoring}-{tokens}", "router", tokens, 256, 4.25, scoring)
        for scoring in ("softmax", "sigmoid")
        for tokens in (16, 16384)
    ),
    Case("nf4", "nf4", 16, 28672, 0, k=4096),
    Case("rope-epilogue", "rope_epilogue", 4096, 4096, 0, k=7168),
]


def _copied(inputs: Inputs) -> Inputs:
    return tuple(each.clone() if isinstance(each, Tensor) else each for each in inputs)


def _outputs(case: Case, function: Callable[..., Any], inputs: Inputs) -> list[Tensor]:
    """The results, and what is written in place."""
    inputs = _copied(inputs)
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

    def contenders(self, case: Case) -> Iterator[Any]:
        """None is compiled ahead, since the first call is timed."""
        return iter(())

    def variants(self, peer: str, case: Case, example: Any) -> dict[str, Callable[..., Any]]:
        if peer == "compile":
            # Afresh for each case, so that no recompile limit is reached.
            torch.compiler.reset()
            return {"": torch.compile(example.reference, fullgraph=True, dynamic=False)}
        module = importlib.import_module(f"language_{peer}")
        return dict(module.variants(case.example, case.width))

    def graph(self, function: Callable[..., Any], sets: list[Inputs]) -> Graph:
        # Holding the results rotates them too.
        results: list[object] = [None] * len(sets)

        def launch(index: int) -> None:
            results[index] = function(*sets[index])

        return Graph(launch, len(sets), self.bench.device)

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
        host = host_microseconds([partial(f, *sets[0]) for f in (own, built_in)], 31)
        record.update(microseconds={"tilecast": times[0], "built-in": times[1]}, host_us=host[0])
        print(
            f"| {case.name} | {len(found)} | {times[0]:.1f} | built-in: {times[1]:.1f} µs | | |"
            f" | {record['first_call_s']:.2f} | {host[0]:.1f} | GEMM: {host[1]:.1f} |",
            flush=True,
        )

    def measure(self, case: Case, record: Record) -> None:
        device, example = self.bench.device, importlib.import_module(case.example)
        if case.k:
            return self.measure_gemm(case, example, record)
        kernel, rows = getattr(example, case.example), 3 if self.arguments.tiny else case.rows
        inputs, moved = case.inputs(example, rows, device), int(rows * case.width * case.bytes_each)
        sets = [_copied(inputs) for _ in range(min(count_sets(moved, device), MAX_SETS))]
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
        for peer in self.arguments.peers if self.on_gpu else ():
            variants: dict[str, Callable[..., Any]] = {}
            with attempt(f"{case.name} {peer}", record):
                variants = self.variants(peer, case, example)
            for name, function in variants.items():
                with attempt(f"{case.name} {peer} {name}", record):
                    _require_close(_outputs(case, function, inputs), expected)
                    graphs[peer, name] = self.graph(function, sets)
        times = dict(zip(graphs, interleaved_microseconds([*graphs.values()], 0.3), strict=True))
        record["variants"] = {" ".join(key).strip(): each for key, each in times.items()}
        best = {peer: min(t for (p, _), t in times.items() if p == peer) for peer, _ in times}

        few = case.inputs(example, min(rows, 16), device)
        x = torch.randn(16, 4096, dtype=torch.bfloat16, device=device)
        calls = [partial(kernel, *few), partial(tc.quantize, x, "fp8-group")]
        host = host_microseconds(calls, 31)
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
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="default: all")
    add_options(parser)
    arguments = parser.parse_args()
    sys.path.append(str(EXAMPLES))
    with tempfile.TemporaryDirectory() as empty, private_cache():
        os.environ["TILECAST_CACHE_DIR"] = empty
        return Language(arguments).run([c for c in CASES if c.name in arguments.cases])


if __name__ == "__main__":
    sys.exit(main())
