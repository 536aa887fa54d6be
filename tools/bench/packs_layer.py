"""Runs a DeepSeek-V3-shaped layer at every token count, and checks each result."""

import ctypes
from pathlib import Path

import torch
from gemm_cases import Scaling
from gemm_operands import Operand
from harness import Bench
from library import GATE_HALVES_UP_FIRST, Config, Library, Option, Recipe, Tensor
from moe_problem import CASES, LayerProblem

COUNTER_PACK_HITS = 2
COUNTER_MISSES = 3
# On a token's relative error against the longest call, whose schedules round differently.
TOLERANCE = 0.02


def _counter(library: Library, which: int) -> int:
    value = ctypes.c_int64()
    library.call("get_counter", which, ctypes.byref(value))
    return value.value


def _sweep(bench: Bench, library: Library, problem: LayerProblem, ranks: int) -> float:
    """The layer has the problem's experts `ranks` times over."""
    case = problem.case

    def describe(recipe: Recipe, **slots: torch.Tensor) -> Tensor:
        tensor = Tensor(library, bench.device, recipe)
        for name, memory in slots.items():
            tensor.set_slot(name, memory)
        return tensor

    def load(weights: Operand) -> Tensor:
        assert weights.scales is not None
        data = weights.data.view(torch.uint8).repeat(ranks, 1).view(weights.data.dtype)
        data = data.view(ranks * case.experts, -1, data.shape[1])
        return describe(Recipe.BLOCK_128X128, data=data, scale_inv=weights.scales.repeat(ranks, 1))

    weights = [load(each) for each in problem.weights(Scaling.DEEPSEEK)]
    ids = problem.ids + case.experts * torch.randint_like(problem.ids, ranks)
    config = Config(library, {Option.GATE_LAYOUT: GATE_HALVES_UP_FIRST})

    def run(tokens: int) -> torch.Tensor:
        output = torch.full_like(problem.input[:tokens], torch.nan)
        *inputs, result = (
            describe(Recipe.PER_TENSOR, data=data[:tokens])
            for data in (problem.input, ids, problem.routing_weights, output)
        )
        handles = [*inputs, *weights, result]
        library.call("moe", *handles, config, bench.stream_handle)
        return output

    whole = run(case.tokens)
    problem.check(whole, Scaling.DEEPSEEK)
    sizes = whole.float().norm(dim=1)
    worst = torch.zeros((), device=bench.device)
    for tokens in range(1, case.tokens):
        errors = (run(tokens) - whole[:tokens]).norm(dim=1) / sizes[:tokens]
        worst = torch.maximum(worst, errors.max())
    if not float(worst) <= TOLERANCE:
        raise ValueError(f"a token has a relative error of {float(worst):.3g}")
    return float(worst)


def run_every_token_count(path: Path, ranks: int) -> str:
    library, bench = Library(path), Bench()
    case = CASES["large-4096"]
    problem = LayerProblem(case if bench.device.type == "cuda" else case.tiny(), bench.device)
    worst = _sweep(bench, library, problem, ranks)
    if misses := _counter(library, COUNTER_MISSES):
        raise ValueError(f"{misses} kernels were not in the pack")
    return (
        f"1 to {problem.case.tokens} tokens on {ranks * problem.case.experts} experts took "
        f"{_counter(library, COUNTER_PACK_HITS)} kernels with no miss; "
        f"tokens differ between counts by at most {worst:.2g}"
    )
