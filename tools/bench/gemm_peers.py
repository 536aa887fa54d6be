"""The same products by cuBLASLt and by PyTorch's grouped kernels."""

import torch
from gemm_cases import CUBLASLT, DECODING_TOKENS, TORCH_BF16, TORCH_FP8, Case, Scaling
from gemm_operands import BLOCK, Operand
from gemm_problem import Problem
from torch import Tensor


def peers_of(case: Case) -> dict[str, Scaling]:
    """The first is the nearest in arithmetic, so errors are compared with its error."""
    if not case.experts:
        return {CUBLASLT: case.scaling}
    if case.fused:
        return {}
    if case.scaling.is_micro:
        return {TORCH_BF16: Scaling.BF16} if case.tokens > DECODING_TOKENS else {}
    if case.scaling is Scaling.BF16:
        return {TORCH_BF16: Scaling.BF16}
    return {TORCH_FP8: Scaling.ROW, TORCH_BF16: Scaling.BF16}


def own_peer_of(case: Case) -> Scaling | None:
    """The scaling of tilecast's FP8 product, where it is a peer: DeepSeek's if its blocks fit."""
    if not case.scaling.is_micro or case.fused or case.tokens > DECODING_TOKENS:
        return None
    return Scaling.ROW if case.n % BLOCK or case.k % BLOCK else Scaling.DEEPSEEK


class Peer:
    def __init__(self, problem: Problem, sets: int = 0, dtype: torch.dtype = torch.bfloat16):
        self._problem = problem
        self._dtype = dtype
        self.sets = sets or problem.count_sets()
        rows, weights = problem.activations, problem.weights
        if problem.scaling is Scaling.DEEPSEEK and rows.scales is not None:
            rows = Operand(rows.data, rows.scales.T.contiguous().T)
        self._operands = [(rows, weights)]
        self._operands += [(rows.clone(), weights.clone()) for _ in range(self.sets - 1)]
        # Holding the results makes each launch write to other memory.
        self._outputs: dict[int, Tensor] = {}

    def launch(self, index: int) -> None:
        multiply = self._grouped if self._problem.case.experts else self._dense
        self._outputs[index] = multiply(*self._operands[index])

    def check(self, index: int) -> float:
        return self._problem.check(self._outputs[index][self._problem.sampled_rows].double())

    def _dense(self, rows: Operand, weights: Operand) -> Tensor:
        if rows.scales is not None and weights.scales is not None:
            # The scales' shapes and strides select the scaling.
            return torch._scaled_mm(
                rows.data,
                weights.data.T,
                rows.scales,
                weights.scales.T,
                out_dtype=self._dtype,
                use_fast_accum=self._problem.case.fast,
            )
        if self._dtype == rows.data.dtype:
            return torch.mm(rows.data, weights.data.T)
        return torch.mm(rows.data, weights.data.T, out_dtype=self._dtype)

    def _grouped(self, rows: Operand, weights: Operand) -> Tensor:
        case, ends = self._problem.case, self._problem.routing.ends
        matrices = weights.data.view(case.experts, case.n, case.k).transpose(1, 2)
        if rows.scales is None or weights.scales is None:
            return torch._grouped_mm(rows.data, matrices, offs=ends)
        scales = rows.scales.view(-1), weights.scales.view(case.experts, case.n)
        return torch._scaled_grouped_mm(
            rows.data, matrices, *scales, offs=ends, out_dtype=self._dtype
        )
