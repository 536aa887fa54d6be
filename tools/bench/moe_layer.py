"""tilecast's FP8 layer, as one call and as its five parts."""

from collections.abc import Callable
from typing import Any

import torch
from checks import require_same_bytes
from gemm_cases import TOP_K, Scaling
from gemm_operands import BLOCK
from gemm_product import GROUPS, as_weights
from moe_problem import LayerProblem
from timing import MIN_LAUNCHES, ROTATION_BYTES, Launch, count_sets

import tilecast.torch as tc
from tilecast import _native


class Layer:
    """Each set has its own input, weights and output."""

    def __init__(self, problem: LayerProblem, sets: int = 0) -> None:
        self.problem = problem
        self.sets = sets or problem.count_sets(Scaling.DEEPSEEK)
        case, weights = problem.case, problem.weights(Scaling.DEEPSEEK)
        self.tile_size = _native.moe_tile_size(case.tokens, TOP_K, case.experts)
        self._inputs = [problem.input.clone() for _ in range(self.sets)]
        self.weights = [
            [as_weights(each.clone(), Scaling.DEEPSEEK, case.experts) for each in weights]
            for _ in range(self.sets)
        ]
        # Holding the results makes each launch write to other memory.
        self.outputs: dict[int, torch.Tensor] = {}

    def launch(self, index: int) -> None:
        fc1, fc2 = self.weights[index]
        self.outputs[index] = tc.moe(
            self._inputs[index],
            self.problem.ids,
            self.problem.routing_weights,
            fc1,
            fc2,
            gate_layout="halves-up-first",
            moe_tile_size=self.tile_size,
        )

    def check(self, index: int) -> float:
        """Also poisons the output, so that the next check sees only what is written after this."""
        try:
            return self.problem.check(self.outputs[index], Scaling.DEEPSEEK)
        finally:
            self.outputs[index].fill_(torch.nan)


class Parts:
    """The calls that a layer is made of. Each reads what a first run of those before it gave."""

    def __init__(self, layer: Layer) -> None:
        self._layer = layer
        problem, case = layer.problem, layer.problem.case
        # In the layer's order, each with its number of sets.
        self.calls: dict[str, tuple[Launch, int]] = {}
        self._latest: dict[str, dict[int, Any]] = {}

        def sets_for(moved_bytes: int) -> int:
            # A few tokens stay in L2 in a layer too.
            return count_sets(max(moved_bytes, ROTATION_BYTES // MIN_LAUNCHES), problem.ids.device)

        first = sets_for(case.tokens * (3 * case.hidden + 4 * case.hidden // BLOCK))
        last = sets_for(case.tokens * (2 * case.hidden * (TOP_K + 1) + 8 * TOP_K))
        inputs = [problem.input.clone() for _ in range(first)]
        [routing] = self._add(
            "route", 1, lambda _: tc.route(problem.ids, case.experts, tile_size=layer.tile_size)
        )
        codes = self._add("quantize", first, lambda i: tc.quantize(inputs[i], GROUPS))
        gated = self._add(
            "fc1",
            layer.sets,
            lambda i: tc.grouped_gemm(
                codes[i % first],
                layer.weights[i][0],
                routing,
                gather=True,
                format=GROUPS,
                swiglu=True,
                gate_layout="halves-up-first",
            ),
        )
        results = self._add(
            "fc2", layer.sets, lambda i: tc.grouped_gemm(gated[i], layer.weights[i][1], routing)
        )
        rows = [results[i % layer.sets].clone() for i in range(last)]
        self._add("combine", last, lambda i: tc.combine(rows[i], routing, problem.routing_weights))

    def check(self) -> None:
        """The parts must give the very bytes that the layer does."""
        self._layer.launch(0)
        for output in self._latest["combine"].values():
            require_same_bytes("the parts' output", output, self._layer.outputs[0])
            output.fill_(torch.nan)

    def _add(self, name: str, sets: int, call: Callable[[int], Any]) -> list[Any]:
        latest = self._latest[name] = {index: call(index) for index in range(sets)}
        self.calls[name] = (lambda index: latest.update({index: call(index)}), sets)
        return list(latest.values())
