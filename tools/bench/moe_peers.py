"""The same layer by torch.compile, over PyTorch's grouped products."""

import torch
from blocks import FP8_MAX
from gemm_cases import Scaling
from gemm_operands import FP8
from moe_problem import LayerProblem
from torch import Tensor

# An expert's matrices [experts, k, n], and in FP8 the scales of their columns.
Weights = tuple[Tensor, Tensor | None]


def _multiply(rows: Tensor, order: Tensor | None, weights: Weights, ends: Tensor) -> Tensor:
    """Takes `rows` in `order`. A token's scale is found once, and gathering fuses with the cast."""
    matrices, channel_scales = weights
    taken = rows if order is None else rows[order]
    if channel_scales is None:
        return torch._grouped_mm(taken.bfloat16(), matrices, offs=ends)
    scales = rows.float().abs().amax(dim=1).clamp(min=1e-10) / FP8_MAX
    scales = scales if order is None else scales[order]
    codes = (taken.float() / scales.unsqueeze(1)).to(FP8)
    return torch._scaled_grouped_mm(
        codes, matrices, scales, channel_scales, offs=ends, out_dtype=torch.bfloat16
    )


def layer(x: Tensor, ids: Tensor, routing_weights: Tensor, fc1: Weights, fc2: Weights) -> Tensor:
    """Never waits for the device, pads nothing, and combines by a gather, with no atomics."""
    tokens, top_k = ids.shape
    # Short keys halve the passes of a radix sort.
    sorted_ids, order = ids.flatten().to(torch.int16).sort(stable=True)
    experts = torch.arange(len(fc1[0]), dtype=torch.int16, device=x.device)
    ends = torch.searchsorted(sorted_ids, experts, right=True, out_int32=True)
    places = torch.empty_like(order).scatter(0, order, torch.arange(len(order), device=x.device))
    up, gate = _multiply(x, order // top_k, fc1, ends).float().chunk(2, dim=1)
    rows = _multiply(up * torch.nn.functional.silu(gate), None, fc2, ends)
    terms = rows[places].view(tokens, top_k, -1).float() * routing_weights.unsqueeze(2)
    return terms.sum(dim=1).to(x.dtype)


class CompiledLayer:
    """In BF16, or in FP8 with a scale for each row, which is what PyTorch's kernel takes."""

    def __init__(self, problem: LayerProblem, scaling: Scaling) -> None:
        self._problem = problem
        self._scaling = scaling
        self.sets = problem.count_sets(scaling)
        experts = problem.case.experts

        def load() -> list[Weights]:
            copies = [weights.clone() for weights in problem.weights(scaling)]
            return [
                (
                    each.data.view(experts, -1, each.data.shape[1]).transpose(1, 2),
                    None if each.scales is None else each.scales.view(experts, -1),
                )
                for each in copies
            ]

        self._sets = [(problem.input.clone(), load()) for _ in range(self.sets)]
        # Holding the results makes each launch write to other memory.
        self._outputs: dict[int, Tensor] = {}
        # Afresh, so that shapes are static and no recompile limit is reached.
        torch.compiler.reset()
        self._layer = torch.compile(layer, fullgraph=True, dynamic=False)

    def launch(self, index: int) -> None:
        x, weights = self._sets[index]
        problem = self._problem
        self._outputs[index] = self._layer(x, problem.ids, problem.routing_weights, *weights)

    def check(self, index: int) -> float:
        return self._problem.check(self._outputs[index], self._scaling)
