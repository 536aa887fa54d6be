#!/usr/bin/env python3
"""Times vLLM's MoE layer in block FP8 with the plug-in and with its own Triton kernels.

It also times the plug-in's start-up from an empty cache. It needs vLLM 0.26, and off a GPU it runs
only the plug-in. Every output is checked first. The exit status is 1 if anything failed.
"""

import argparse
import functools
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence

import torch
import vllm_engine
from gemm_cases import MODELS, TOP_K, Scaling
from moe_problem import LayerCase, LayerProblem
from options import add_names
from report import Benchmark, Record, add_options, attempt
from timing import MIN_LAUNCHES, Graph, interleaved_microseconds, wall_seconds
from vllm_engine import Model

import tilecast

if vllm_engine.has_own_kernels():
    import vllm_triton

SECONDS_A_RACE = 0.4
TOKENS = (1, 8, 64, 512, 4096, 8192)
# From here on arithmetic takes the time, so the layers are also timed under unbroken load.
MANY_TOKENS = 4096
FEW_LAUNCHES = 4
# The n and k of Qwen3-30B-A3B's projections for attention. Its router and head are not quantized.
START_UP_LINEARS = ((5120, 2048), (2048, 4096))
START_UP = LayerCase("start-up", max(TOKENS), *MODELS["small"])
CASES = {START_UP.name: START_UP} | {
    f"{model}-{tokens}": LayerCase(f"{model}-{tokens}", tokens, *MODELS[model])
    for model in ("small", "large")
    for tokens in TOKENS
}


class RoutedProblem(LayerProblem):
    """With logits. Each turn gives the first token the next experts, whose weights have left L2."""

    def __init__(self, case: LayerCase, device: torch.device, turn: int) -> None:
        super().__init__(case, device)
        order = [*dict.fromkeys([*self._ids[0], *range(case.experts)])]
        moved = {each: order[(at + turn * TOP_K) % case.experts] for at, each in enumerate(order)}
        self._ids = [[moved[each] for each in ids] for ids in self._ids]
        self.ids = torch.tensor(self._ids, dtype=torch.int32, device=device)
        chosen = self.routing_weights.log().bfloat16()
        self.routing_weights = chosen.float().softmax(1)
        self.logits = chosen.new_full((case.tokens, case.experts), float(chosen.min()) - 8)
        self.logits.scatter_(1, self.ids.long(), chosen)


class Contender:
    def __init__(
        self, model: Model, problems: Sequence[RoutedProblem], tiles: dict[str, int] | None = None
    ) -> None:
        self._model, self._problems, self._tiles = model, problems, tiles
        # Holding the results makes each launch write to other memory.
        self._outputs: dict[int, torch.Tensor] = {}

    def launch(self, index: int) -> None:
        problem = self._problems[index]
        call = self._model.run_experts
        if self._tiles:
            call = vllm_triton.using(self._tiles)(call)
        self._outputs[index] = call(problem.input, problem.logits)

    def check(self, index: int) -> float:
        """Also poisons the output, so that the next check sees only what is written after this."""
        try:
            return self._problems[index].check(self._outputs[index], Scaling.DEEPSEEK)
        finally:
            self._outputs[index].fill_(torch.nan)


class Layers(Benchmark):
    header = "In µs, from the router's logits. A speed is the best peer's time over ours."

    def __init__(self, arguments: argparse.Namespace) -> None:
        super().__init__(arguments)
        self._model = functools.cache(self._load)

    def _load(self, method: str, sizes: tuple[int, int, int]) -> Model:
        case = LayerCase(method, max(TOKENS), *sizes)
        model = Model(method, case.tiny() if self.arguments.tiny else case, self.bench.device)
        model.finish_loading()
        return model

    def _peers(self, case: LayerCase, problems: Sequence[RoutedProblem]) -> dict[str, Contender]:
        if not vllm_engine.has_own_kernels():
            if self.on_gpu:
                raise RuntimeError("vLLM has not found the GPU")
            return {}
        model = self._model("fp8", (case.experts, case.hidden, case.intermediate))
        choices = vllm_triton.tiles_for(case)
        return {name: Contender(model, problems, tiles) for name, tiles in choices.items()}

    def contenders(self, case: LayerCase) -> Iterator[Contender]:
        """None, as the plug-in compiles ahead itself."""
        yield from ()

    def run(self, cases: Sequence[LayerCase]) -> int:
        with vllm_engine.one_rank(self.bench.device):
            if vllm_engine.has_own_kernels():
                with attempt("compiling the peers"), vllm_triton.only_compiling():
                    for case in (each for each in cases if each.name != START_UP.name):
                        problem = RoutedProblem(case, self.bench.device, 0)
                        for peer in self._peers(case, [problem]).values():
                            peer.launch(0)
            # Before any other case has compiled its kernels.
            return super().run(sorted(cases, key=lambda case: case.name != START_UP.name))

    def measure(self, case: LayerCase, record: Record) -> None:
        if case.name == START_UP.name:
            return self._time_start_up(case, record)
        device = self.bench.device
        problems = [RoutedProblem(case, device, 0)]
        sets = problems[0].count_sets(Scaling.DEEPSEEK)
        problems += [RoutedProblem(case, device, turn) for turn in range(1, sets)]
        model = self._model("tilecast", (case.experts, case.hidden, case.intermediate))
        candidates, contenders = {"tilecast": Contender(model, problems)}, {}
        with attempt(f"{case.name}, loading the peer", record):
            candidates |= self._peers(case, problems)
        errors = record["errors"] = {}
        # All run before any is captured, as vLLM's one workspace moves when it grows.
        for name, each in candidates.items():
            with attempt(f"{case.name}, {name}", record):
                each.launch(0)
                errors[name], contenders[name] = each.check(0), each
        is_heavy = case.tokens >= MANY_TOKENS
        launches = FEW_LAUNCHES if is_heavy else MIN_LAUNCHES
        graphs = [Graph(each.launch, sets, device, launches) for each in contenders.values()]
        for load in ("rested", "unbroken")[: bool(graphs) * (1 + is_heavy)]:
            found = interleaved_microseconds(graphs, SECONDS_A_RACE, rested=load == "rested")
            for each in contenders.values():
                each.check(sets - 1)
            times = dict(zip(contenders, found, strict=True))
            cells = [f"{name} {time:.1f}" for name, time in times.items()]
            record[load] = {"us": times}
            # A peer that failed might have been the best.
            if len(found) > 1 and not record["failures"]:
                record[load]["speed"] = speed = min(found[1:]) / found[0]
                cells.append(f"speed {speed:.2f}")
            print(f"{case.name:12}{load:10}{', '.join(cells)}", flush=True)

    def _time_start_up(self, case: LayerCase, record: Record) -> None:
        """Of one layer, since the others take the same kernels."""
        linears = [(256, 128)] if self.arguments.tiny else START_UP_LINEARS
        first, second = (Model("tilecast", case, self.bench.device, linears) for _ in range(2))
        before = tilecast.counters()
        seconds = wall_seconds(first.finish_loading)
        after = tilecast.counters()
        again = wall_seconds(second.finish_loading)
        kernels, cores = after.compiles - before.compiles, len(os.sched_getaffinity(0))
        compiling = (after.compile_microseconds - before.compile_microseconds) / 1e6
        if before.compiles or not kernels or after.pack_hits:
            raise ValueError(f"some kernels had been compiled before: {after}")
        record |= {"seconds": seconds, "seconds_again": again, "cores": cores}
        record |= {"kernels": kernels, "compiler_seconds": compiling}
        print(
            f"Preparing a Qwen3-30B-A3B from an empty cache: {seconds:.2f} s on {cores} cores, for "
            f"{kernels} kernels that take {compiling:.1f} s in all. That includes loading a layer, "
            f"which alone takes {again:.2f} s.",
            flush=True,
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_names(parser, "--cases", CASES)
    add_options(parser)
    arguments = parser.parse_args()
    cases = [CASES[name].tiny() if arguments.tiny else CASES[name] for name in arguments.cases]
    # With DeepGEMM installed, vLLM would take the slower way to quantize between the products.
    os.environ["VLLM_USE_DEEP_GEMM"] = "0"
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TILECAST_CACHE_DIR"] = cache
        return Layers(arguments).run(cases)


if __name__ == "__main__":
    sys.exit(main())
