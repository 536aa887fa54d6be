#!/usr/bin/env python3
"""Times training steps and weight gradients beside PyTorch's and transformers' BF16.

A step is the forward and the backward pass, with all quantization. A weight gradient alone takes
quantized operands. Every result is checked against the peer's. The exit status is 1 if any failed.
"""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from gemm_cases import MODELS, TOP_K
from inputs import random_values
from options import add_names
from report import Benchmark, Record, add_options, attempt
from timing import Graph, interleaved_microseconds
from torch import Tensor

import tilecast.torch as tc

PEER = "BF16 peer"
#: On the relative norm of a difference from the peer.
TOLERANCE = 0.1
COLUMNS = tc.Format("fp8-1x128", scale_layout="column-major", rowwise=False, columnwise=True)

#: One launch. Its operands are far larger than L2, so there is one set of them.
Call = Callable[[], Sequence[Tensor]]


@dataclass(frozen=True)
class Case:
    name: str
    tokens: int
    #: A linear layer's, or for experts the intermediate and hidden sizes.
    n: int
    k: int
    experts: int = 0
    recipes: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return self.name

    @property
    def flops(self) -> int:
        """Experts have FC1, of twice the width, and in a step FC2 too."""
        widths = TOP_K * (3 if self.recipes else 2) if self.experts else 1
        return 2 * self.tokens * self.n * self.k * widths * (3 if self.recipes else 1)

    def tiny(self) -> "Case":
        return replace(self, tokens=32, n=128, k=128, experts=min(self.experts, TOP_K))


def _cases() -> Iterator[Case]:
    for n, k in ((4096, 7168), (14336, 4096)):
        yield Case(f"linear-{n}x{k}", 16384, n, k, 0, ("fp8-block", "fp8-tensor", "fp8-row"))
        yield Case(f"gradient-{n}x{k}", 16384, n, k)
    for model, (experts, hidden, intermediate) in MODELS.items():
        yield Case(f"gradient-{model}", 16384, intermediate, hidden, experts)
        yield Case(f"experts-{model}", 16384, intermediate, hidden, experts, ("fp8-block",))
    # SonicMoE's.
    yield Case("experts-bf16", 32768, 1024, 4096, 128, ("bf16",))


CASES = {case.name: case for case in _cases()}


def _step(forward: Callable[[], Tensor], leaves: Sequence[Tensor], gradient: Tensor) -> Any:
    return (result := forward()).detach(), *torch.autograd.grad(result, leaves, gradient)


def _expert_ids(case: Case, device: torch.device) -> Tensor:
    return torch.rand(case.tokens, case.experts, device=device).topk(TOP_K).indices


def _linear_steps(case: Case, x: Tensor) -> dict[str, Call]:
    weight = random_values(case.n, case.k, device=x.device) / case.k**0.5
    leaves = x.requires_grad_(), weight.requires_grad_()
    forwards = {name: partial(tc.training.linear, *leaves, recipe=name) for name in case.recipes}
    forwards[PEER] = partial(torch.nn.functional.linear, *leaves)
    gradient = random_values(case.tokens, case.n, device=x.device)
    return {name: partial(_step, each, leaves, gradient) for name, each in forwards.items()}


def _experts_steps(case: Case, x: Tensor) -> dict[str, Call]:
    from transformers import Qwen3MoeConfig
    from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeExperts

    sizes = {"hidden_size": case.k, "moe_intermediate_size": case.n, "num_experts": case.experts}
    with torch.device("meta"):
        experts = Qwen3MoeExperts(Qwen3MoeConfig(**sizes, experts_implementation="grouped_mm"))
    weights = [*experts.bfloat16().to_empty(device=x.device).parameters()]
    for weight in weights:
        weight.detach().normal_(std=weight.shape[-1] ** -0.5)
    shares = random_values(case.tokens, TOP_K, device=x.device).softmax(1).requires_grad_()
    inputs = x.requires_grad_(), _expert_ids(case, x.device), shares
    forwards = {r: partial(tc.training.moe, *inputs, *weights, recipe=r) for r in case.recipes}
    forwards[PEER] = partial(torch.compile(experts, dynamic=False, disable=x.is_cpu), *inputs)
    gradient = torch.randn_like(x)
    return {
        name: partial(_step, each, [x, shares, *weights], gradient)
        for name, each in forwards.items()
    }


def _weight_gradients(case: Case, x: Tensor, schedules: Sequence[int]) -> dict[str, Call]:
    """With experts it is FC1's."""
    routing = None
    if case.experts:
        ids = _expert_ids(case, x.device)
        routing = tc.route(ids, case.experts, tile_size=128)
        gradient = random_values(ids.numel(), 2 * case.n, device=x.device)
        rows: Sequence[Tensor | None] = routing.slots(), routing.tokens()
        order = ids.flatten().argsort(stable=True)
        ends = ids.flatten().bincount(minlength=case.experts).cumsum(0).int()
        peer = partial(torch._grouped_mm, gradient[order].T, x[order // TOP_K], ends)
    else:
        gradient, rows = random_values(case.tokens, case.n, device=x.device), (None, None)
        peer = partial(torch.mm, gradient.T, x)
    pairs = zip((gradient, x), rows, strict=True)
    left, right = (tc.quantize(each, COLUMNS, gather_rows=own) for each, own in pairs)
    ours = partial(tc.weight_gradient, left, right, routing)
    calls = {"fp8-block": ours} | {str(s): partial(ours, gemm_schedule=s) for s in schedules}
    return {name: partial(_in_list, call) for name, call in (calls | {PEER: peer}).items()}


def _in_list(call: Callable[[], Tensor]) -> list[Tensor]:
    return [call()]


def _error(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    norm = partial(torch.linalg.vector_norm, dtype=torch.float32)
    errors = [norm(x - y) / norm(y) for x, y in zip(found, expected, strict=True)]
    return float(torch.stack(errors).max())


class Training(Benchmark):
    header = (
        "\n| Case | Runner | µs | Under load | TFLOPS | Speedup | Under load | Difference |\n"
        + "|---" * 8
        + "|"
    )

    def contenders(self, case: Case) -> Iterator[Any]:
        """None is compiled ahead, as the card has room for few at a time."""
        return iter(())

    def measure(self, case: Case, record: Record) -> None:
        device = self.bench.device
        x = random_values(case.tokens, case.k, device=device)
        if case.recipes:
            calls = (_experts_steps if case.experts else _linear_steps)(case, x)
        else:
            calls = _weight_gradients(case, x, self.arguments.schedules)
        expected, errors, graphs = calls[PEER](), {}, {}
        for name, call in calls.items():
            with attempt(f"{case.name}, {name}", record):
                errors[name] = _error(call(), expected)
                if not errors[name] <= TOLERANCE:
                    raise ValueError(f"it differs from the peer by {errors[name]:.3g}")
                graphs[name] = Graph(lambda _, call=call: call(), 1, device, 2)  # type: ignore[misc]
        rested, loaded = (
            dict(
                zip(
                    graphs, interleaved_microseconds([*graphs.values()], 0.4, rested=r), strict=True
                )
            )
            for r in (True, False)
        )
        record.update(us=rested, loaded_us=loaded, errors=errors)
        for name, time in rested.items():
            speedups = f"{rested[PEER] / time:.2f} | {loaded[PEER] / loaded[name]:.2f}"
            print(
                f"| {case.name} | {name} | {time:.0f} | {loaded[name]:.0f} "
                f"| {case.flops / time / 1e6:.0f} | {speedups} | {errors[name]:.1%} |",
                flush=True,
            )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_names(parser, "--cases", CASES)
    text = "also times the weight gradients with these values of gemm_schedule"
    parser.add_argument("--schedules", type=int, nargs="+", default=[], help=text)
    add_options(parser)
    arguments = parser.parse_args()
    cases = [CASES[name].tiny() if arguments.tiny else CASES[name] for name in arguments.cases]
    return Training(arguments).run(cases)


if __name__ == "__main__":
    sys.exit(main())
