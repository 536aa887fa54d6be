"""Runs a DeepSeek-V3-shaped layer at every token count, and checks each result."""

from pathlib import Path

import torch
from gemm_cases import Scaling
from library import Call, Library, Operand, constant
from moe_problem import LayerProblem

# On a token's relative error against the longest call, whose schedules round differently.
TOLERANCE = 0.02


def run_every_token_count(path: Path, problem: LayerProblem, ranks: int) -> str:
    """The layer has the problem's experts `ranks` times over."""
    library, case, weights = Library(path), problem.case, []
    for each in problem.weights(Scaling.DEEPSEEK):
        assert each.scales is not None
        data = each.data.view(torch.uint8).unflatten(0, (case.experts, -1)).repeat(ranks, 1, 1)
        codes = Operand("block_128x128").hold(data, "e4m3")
        weights.append(codes.hold(each.scales.repeat(ranks, 1), "fp32", "scale_inv"))
    ids = problem.ids + case.experts * torch.randint_like(problem.ids, ranks)
    given = (problem.input, "bf16"), (ids, "int32"), (problem.routing_weights, "fp32")

    def run(tokens: int) -> torch.Tensor:
        output = torch.full_like(problem.input[:tokens], torch.nan)
        inputs = [Operand().hold(data[:tokens], dtype) for data, dtype in given]
        operands = [*inputs, *weights, Operand().hold(output, "bf16")]
        library.bind(Call("moe", operands, {"gate_layout": constant("gate_halves_up_first")}))()
        return output

    whole = run(case.tokens)
    problem.check(whole, Scaling.DEEPSEEK)
    sizes = whole.float().norm(dim=1)
    errors = [((run(n) - whole[:n]).norm(dim=1) / sizes[:n]).max() for n in range(1, case.tokens)]
    if not (worst := float(torch.stack(errors).max())) <= TOLERANCE:
        raise ValueError(f"a token has a relative error of {worst:.3g}")
    if misses := library.counter("misses"):
        raise ValueError(f"{misses} kernels were not in the pack")
    return (
        f"1 to {case.tokens} tokens on {ranks * case.experts} experts took "
        f"{library.counter('pack_hits')} kernels with no miss; "
        f"tokens differ between counts by at most {worst:.2g}"
    )
