"""A layer's inputs, and its result in FP64 on sampled tokens."""

import functools
from dataclasses import dataclass, replace

import torch
from gemm_cases import MODELS, TOP_K, Case, Scaling
from gemm_operands import Operand, random_weights
from gemm_routing import random_experts, spread_over
from inputs import random_values
from timing import count_sets
from torch import Tensor

SAMPLED_TOKENS = 4
# On a token's relative error. Quantizing both products' activations gives about 0.05.
FP8_TOLERANCE = 0.08
TOLERANCE = 0.015


@dataclass(frozen=True)
class LayerCase:
    name: str
    tokens: int
    experts: int
    hidden: int
    intermediate: int

    @property
    def label(self) -> str:
        return self.name

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """The n and k of each product."""
        return [(2 * self.intermediate, self.hidden), (self.hidden, self.intermediate)]

    def products(self, scaling: Scaling) -> list[Case]:
        return [
            Case(self.name, self.tokens, n, k, scaling, self.experts, 8) for n, k in self.shapes
        ]

    def tiny(self) -> "LayerCase":
        return replace(self, tokens=min(self.tokens, 24), experts=10, hidden=256, intermediate=128)


CASES = {
    f"{model}-{tokens}": LayerCase(f"{model}-{tokens}", tokens, *sizes)
    for tokens in (4096, 64, 4)
    for model, sizes in MODELS.items()
}


class LayerProblem:
    """Routes as the products' benchmark does. The first weights are [up; gate]."""

    def __init__(self, case: LayerCase, device: torch.device) -> None:
        self.case = case
        self.device = device
        self._ids = random_experts(case.tokens, case.experts, TOP_K)
        torch.manual_seed(case.tokens)
        self.input = random_values(case.tokens, case.hidden, device=device)
        self.ids = torch.tensor(self._ids, dtype=torch.int32, device=device)
        self.routing_weights = torch.randn(case.tokens, TOP_K, device=device).softmax(dim=1)
        self._sample = spread_over(case.tokens, SAMPLED_TOKENS)
        self._expected = functools.cache(self._compute)

    def weights(self, scaling: Scaling) -> list[Operand]:
        """Of each product, with all the experts' in one matrix."""
        experts = self.case.experts
        return [random_weights(experts * n, k, scaling, self.device) for n, k in self.case.shapes]

    def count_sets(self, scaling: Scaling) -> int:
        """So many that even the smaller product's live weights leave L2."""
        live = len({expert for ids in self._ids for expert in ids})
        return count_sets(
            self.weights(scaling)[1].data.nbytes * live // self.case.experts, self.device
        )

    def check(self, output: Tensor, scaling: Scaling) -> float:
        """Gives the sampled tokens' largest relative error, and raises if the output is wrong."""
        if not bool(output.isfinite().all()):
            raise ValueError("the output holds NaN, or was not written")
        expected = self._expected(scaling)
        errors = (output[self._sample].double() - expected).norm(dim=1) / expected.norm(dim=1)
        error = float(errors.max())
        if error > (TOLERANCE if scaling is Scaling.BF16 else FP8_TOLERANCE):
            raise ValueError(f"a token has a relative error of {error:.3g}")
        return error

    def _compute(self, scaling: Scaling) -> Tensor:
        def multiply(product: int, expert: int, row: Tensor) -> Tensor:
            n = self.case.shapes[product][0]
            channels = torch.arange(expert * n, (expert + 1) * n, device=self.device)
            return self.weights(scaling)[product].dequantize(channels) @ row

        def expert_output(token: int, expert: int) -> Tensor:
            up, gate = multiply(0, expert, self.input[token].double()).chunk(2)
            return multiply(1, expert, up * gate * gate.sigmoid())

        return torch.stack(
            [
                self.routing_weights[token].double()
                @ torch.stack([expert_output(token, expert) for expert in self._ids[token]])
                for token in self._sample
            ]
        )
