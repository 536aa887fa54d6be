"""A case's operands in one scaling, and their product in FP64 on sampled rows."""

import functools
from typing import Protocol

import torch
from gemm_cases import Case, Scaling
from gemm_operands import MicroOperand, quantize, random_weights
from gemm_routing import Routing
from inputs import random_values
from timing import count_sets
from torch import Tensor

# On any row's relative error. Rounding to BF16 gives 0.0017, and to E4M3 0.026.
TOLERANCE = 0.01
FP8_TOLERANCE = 0.05
GPT_OSS_ALPHA = 1.702
GPT_OSS_BETA = 1.0
GPT_OSS_LIMIT = 7.0


class Contender(Protocol):
    """Someone's kernel, on sets of buffers that hold the same problem."""

    sets: int

    def launch(self, index: int) -> None: ...

    def check(self, index: int) -> float:
        """Gives the relative error of that set's output, and raises if it is wrong."""


class Problem:
    """Activations are without padding, and the experts' weights lie in one matrix."""

    def __init__(self, case: Case, scaling: Scaling, device: torch.device) -> None:
        torch.manual_seed(case.rows)  # So that every scaling has the same values.
        values = random_values(case.tokens if case.fused else case.rows, case.k, device=device)
        self.case = case
        self.routing = Routing(case, device)
        self.scaling = scaling
        weights_only = scaling.is_micro and not case.quantized_activations
        self.activation_scaling = Scaling.BF16 if weights_only else scaling
        self.device = device
        self.activations = quantize(values, self.activation_scaling)
        self.weights = random_weights(max(case.experts, 1) * case.n, case.k, scaling, self.device)
        # Only gpt-oss's SwiGLU has one.
        self.bias = None
        if case.fused and not case.requantizes:
            self.bias = random_values(case.experts, case.n, device=self.device)

    @property
    def weight_bytes(self) -> int:
        """Of the experts that got a token, with the scales of MX and NVFP4."""
        row_bytes = int(self.weights.data[0].nbytes)
        if isinstance(self.weights, MicroOperand):
            row_bytes += self.weights.scales.shape[1]
        return len(self.routing.live_experts) * self.case.n * row_bytes

    def count_sets(self) -> int:
        """Only the bytes that a launch touches count, so few tokens need many sets of weights."""
        case = self.case
        output_bytes = case.rows * case.width * (1 if case.requantizes else 2)
        touched = self.weight_bytes + self.activations.data.nbytes + output_bytes
        return count_sets(touched, self.device)

    @functools.cached_property
    def sampled_rows(self) -> Tensor:
        return torch.cat(list(self.routing.sample().values()))

    @functools.cached_property
    def expected(self) -> Tensor:
        case, parts = self.case, []
        channels = torch.arange(case.n, device=self.device)
        for expert, rows in self.routing.sample().items():
            sources = self.routing.token_of_row[rows] if case.fused else rows
            weights = self.weights.dequantize(channels + expert * case.n)
            sums = self.activations.dequantize(sources) @ weights.T
            parts.append(sums if self.bias is None else sums + self.bias[expert].double())
        product = torch.cat(parts)
        if not case.fused:
            return product
        if case.requantizes:
            up, gate = product.chunk(2, dim=1)
            return up * gate * gate.sigmoid()
        gate = product[:, 0::2].clamp(max=GPT_OSS_LIMIT)
        up = product[:, 1::2].clamp(-GPT_OSS_LIMIT, GPT_OSS_LIMIT)
        return (up + GPT_OSS_BETA) * gate * (GPT_OSS_ALPHA * gate).sigmoid()

    def check(self, sampled: Tensor) -> float:
        """Gives the norm of the sampled rows' error over their own, and raises if one is wrong."""
        errors = (sampled - self.expected).square().sum(dim=1).cpu()
        norms = self.expected.square().sum(dim=1).cpu()
        relative = (errors / norms).sqrt()
        tolerance = FP8_TOLERANCE if self.case.requantizes else TOLERANCE
        wrong = (~(relative <= tolerance)).nonzero().flatten().tolist()
        if wrong:
            row = int(self.routing.padded_row[int(self.sampled_rows[wrong[0]])])
            raise ValueError(
                f"{len(wrong)} of {len(relative)} sampled rows are wrong; the first, padded row "
                f"{row}, has a relative error of {float(relative[wrong[0]]):.3g}"
            )
        return float((errors.sum() / norms.sum()).sqrt())

    def requantization_error(self) -> float:
        """The error of a fused case's exact result, once it is quantized."""
        rows = torch.arange(len(self.expected), device=self.device)
        return self.check(quantize(self.expected.float(), Scaling.DEEPSEEK).dequantize(rows))
