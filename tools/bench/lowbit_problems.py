"""A case's inputs, and its result in FP64 on sampled tokens."""

import abc
import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch
from gemm_product import GROUPS
from gemm_routing import random_experts, skewed_experts, spread_over
from inputs import random_values
from lowbit_cases import Form, Subject
from lowbit_weights import Weights, random_weights
from torch import Tensor

import tilecast.torch as tc

SAMPLED_TOKENS = 4
FC1_TILE_SIZE = 128

#: One launch, on one set of buffers.
Call = Callable[[], Tensor]


@dataclass(frozen=True)
class Entrant:
    """One way to compute a problem."""

    #: Whose kernels; a family's fastest entrant stands for it.
    family: str
    variant: str
    form: Form
    #: Gives a call on each of so many sets of buffers.
    load: Callable[[int], list[Call]]

    @property
    def name(self) -> str:
        return f"{self.family} {self.variant}".strip()


class Problem(abc.ABC):
    def __init__(self, subject: Subject, tokens: int, device: torch.device) -> None:
        self.subject, self.tokens, self.device = subject, tokens, device
        # Apart from the weights' seeds, or a token could equal a row of them.
        torch.manual_seed(2**31 + tokens)
        self.input = random_values(tokens, subject.shapes[0][1], device=device)
        draw = skewed_experts if subject.routing == "skewed" else random_experts
        self._ids = draw(tokens, subject.experts, subject.top_k)
        self.ids = torch.tensor(self._ids, dtype=torch.int32, device=device)
        self.routing_weights = torch.randn(self.ids.shape, device=device).softmax(dim=1)
        self._sample = spread_over(tokens, SAMPLED_TOKENS)
        self._expected: dict[Form, Tensor] = {}

    def weights(self, form: Form) -> list[Weights]:
        """Of each GEMM."""
        experts, shapes = self.subject.experts, self.subject.shapes
        return [random_weights(form.weights, experts, n, k, self.device) for n, k in shapes]

    def least_bytes(self, form: Form) -> int:
        """The weights of the experts that have a token, the input and the output."""
        live = len({expert for ids in self._ids for expert in ids})
        weights = sum(each.nbytes for each in self.weights(form))
        output = 2 * self.tokens * self.subject.shapes[-1][0]
        return weights * live // (self.subject.experts or 1) + self.input.nbytes + output

    def error(self, output: Tensor, form: Form) -> float:
        """The sampled tokens' largest relative error; NaN if any token's output is not finite."""
        key = self._reference_form(form)
        if key not in self._expected:
            self._expected[key] = self._compute(key)
        output, expected = self._by_token(output), self._expected[key]
        errors = (output[self._sample].double() - expected).norm(dim=1) / expected.norm(dim=1)
        return float(errors.max()) if bool(output.isfinite().all()) else torch.nan

    def _reference_form(self, form: Form) -> Form:
        """The input is BF16, so quantizing it is part of the error."""
        return Form(form.weights)

    def _by_token(self, output: Tensor) -> Tensor:
        return output

    @abc.abstractmethod
    def _compute(self, form: Form) -> Tensor: ...


class LinearProblem(Problem):
    def _compute(self, form: Form) -> Tensor:
        return self.input[self._sample].double() @ self.weights(form)[0].dequantize().T


class LayerProblem(Problem):
    """The first weights are [up; gate]."""

    def logits(self) -> Tensor:
        """Whose top k are the ids and the routing weights."""
        others = self.routing_weights.new_full((self.tokens, self.subject.experts), -20)
        return others.scatter(1, self.ids.long(), self.routing_weights.log())

    def _compute(self, form: Form) -> Tensor:
        fc1, fc2 = self.weights(form)
        rows = self.input[self._sample].double()
        sums = torch.zeros_like(rows)
        for expert in sorted({expert for token in self._sample for expert in self._ids[token]}):
            shares = (self.routing_weights * (self.ids == expert))[self._sample].sum(1, True)
            up, gate = (rows @ fc1.dequantize(expert).T).chunk(2, dim=1)
            sums += shares * ((up * gate * gate.sigmoid()) @ fc2.dequantize(expert).T)
        return sums


class Fc1Problem(Problem):
    """Its activations come quantized, so the error is the GEMM's own: that of folding scales."""

    @functools.cached_property
    def routing(self) -> tc.Routing:
        return tc.route(self.ids, self.subject.experts, tile_size=FC1_TILE_SIZE)

    def activations(self, form: Form) -> tc.QuantizedTensor:
        """The padded rows."""
        rows = self.input[self.routing.route_map.clamp(0, self.tokens - 1)]
        return tc.quantize(rows, GROUPS if form.activations == GROUPS.name else form.activations)

    def _reference_form(self, form: Form) -> Form:
        return form

    def _by_token(self, output: Tensor) -> Tensor:
        return output[self.routing.inverse_map].flatten(1)

    def _compute(self, form: Form) -> Tensor:
        rows = self.activations(form).dequantize(torch.float32)
        [weights] = self.weights(form)

        def slots(token: int) -> Tensor:
            row = rows[self.routing.inverse_map[token, 0]].double()
            return torch.cat([weights.dequantize(expert) @ row for expert in self._ids[token]])

        return torch.stack([slots(token) for token in self._sample])


@functools.cache
def problem_of(subject: Subject, tokens: int, device: torch.device) -> Problem:
    kinds: dict[str, Callable[..., Problem]] = {
        "layer": LayerProblem,
        "fc1": Fc1Problem,
        "linear": LinearProblem,
    }
    return kinds[subject.kind](subject, tokens, device)
