"""tilecast's FP8 layer, as one call and as its five parts."""

import ctypes
from collections.abc import Sequence

import torch
from checks import require_same_bytes
from gemm_cases import TOP_K, Scaling
from gemm_operands import FP8, Operand
from gemm_product import Matrix
from harness import Bench
from library import GATE_HALVES_UP_FIRST, Config, Option, Recipe
from moe_problem import LayerProblem
from timing import MIN_LAUNCHES, ROTATION_BYTES, Launch, count_sets


def _plain(bench: Bench, data: torch.Tensor) -> Matrix:
    return Matrix(bench, Recipe.PER_TENSOR, data)


def _handles(matrices: Sequence[Matrix]) -> list[object]:
    return [matrix.handle for matrix in matrices]


def _of_set(index: int, *rotations: Sequence[Matrix]) -> list[object]:
    return _handles([matrices[index % len(matrices)] for matrices in rotations])


def _query(bench: Bench, name: str, *arguments: object) -> int:
    answer = ctypes.c_int64()
    bench.library.call(name, *arguments, ctypes.byref(answer))
    return answer.value


class Layer:
    """Each set has its own input, weights and output. They share a workspace, as a model's do."""

    def __init__(self, bench: Bench, problem: LayerProblem, tile_size: int, sets: int = 0) -> None:
        self.bench = bench
        self.problem = problem
        self.sets = sets or problem.count_sets(Scaling.DEEPSEEK)
        case = problem.case
        self.tile_size = tile_size or _query(
            bench, "moe_tile_size", case.tokens, TOP_K, case.experts
        )
        self.ids = _plain(bench, problem.ids)
        self.routing_weights = _plain(bench, problem.routing_weights)

        def load(weights: Operand) -> Matrix:
            data = weights.data.clone().view(case.experts, -1, weights.data.shape[1])
            return Matrix(bench, Recipe.BLOCK_128X128, data).load_scales(weights)

        sets_range = range(self.sets)
        self.inputs = [_plain(bench, problem.input.clone()) for _ in sets_range]
        self.weights = [[load(w) for w in problem.weights(Scaling.DEEPSEEK)] for _ in sets_range]
        self.outputs = [
            _plain(bench, torch.full_like(problem.input, torch.nan)) for _ in sets_range
        ]
        options = {Option.GATE_LAYOUT: GATE_HALVES_UP_FIRST, Option.MOE_TILE_SIZE: tile_size}
        self._config = Config(bench.library, options)
        size = _query(bench, "moe_workspace_size", *self._arguments(0))
        self._workspace = torch.empty(size // 4 + 1, dtype=torch.int32, device=bench.device)
        self._config.set_tensor("workspace", self._workspace)

    def launch(self, index: int, stream: int | None = None) -> None:
        self.bench.library.call("moe", *self._arguments(index), stream or self.bench.stream_handle)

    def check(self, index: int) -> float:
        """Also poisons the output, so that the next check sees only what is written after this."""
        output = self.outputs[index].data
        try:
            return self.problem.check(output, Scaling.DEEPSEEK)
        finally:
            output.fill_(torch.nan)

    def _arguments(self, index: int) -> list[object]:
        slots = (self.ids, self.routing_weights)
        matrices = (self.inputs[index], *slots, *self.weights[index], self.outputs[index])
        return [*_handles(matrices), self._config]


class Parts:
    """The calls that a layer is made of. A call's set i reads the previous call's set i, modulo."""

    def __init__(self, layer: Layer) -> None:
        self._layer = layer
        bench, problem, case = layer.bench, layer.problem, layer.problem.case
        tiles = _query(bench, "moe_most_tiles", case.tokens, TOP_K, case.experts, layer.tile_size)
        rows = tiles * layer.tile_size

        def empty(dtype: torch.dtype, *shape: int) -> torch.Tensor:
            return torch.empty(shape, dtype=dtype, device=bench.device)

        def groups(height: int, width: int) -> Matrix:
            return Matrix(bench, Recipe.PER_GROUP, empty(FP8, height, width))

        def sets_for(moved_bytes: int) -> range:
            # A few tokens stay in L2 in a layer too.
            return range(count_sets(max(moved_bytes, ROTATION_BYTES // MIN_LAUNCHES), bench.device))

        lengths = {"tile_batches": tiles, "tile_limits": tiles, "live_tiles": 1, "padded_rows": 1}
        self._tables = {name: empty(torch.int32, length) for name, length in lengths.items()}
        self._route_map = empty(torch.int32, rows)
        self._unrouted = Config(bench.library, {Option.TILE_SIZE: layer.tile_size})
        gated = {Option.SWIGLU: 1, Option.GATE_LAYOUT: GATE_HALVES_UP_FIRST}
        self._routed = Config(bench.library, {Option.TILE_SIZE: layer.tile_size} | gated)
        self._routed.set_tensor("route_map", self._route_map)
        for name, table in self._tables.items():
            self._routed.set_tensor(name, table)
            self._unrouted.set_tensor(name, table)
        self._inverse_map = _plain(bench, torch.empty_like(problem.ids))

        first, last = sets_for(case.quantize_bytes), sets_for(case.combine_bytes)
        self._inputs = [_plain(bench, problem.input.clone()) for _ in first]
        self._codes = [groups(case.tokens, case.hidden) for _ in first]
        self._gated = [groups(rows, case.intermediate) for _ in range(layer.sets)]
        self._rows = [_plain(bench, empty(torch.bfloat16, rows, case.hidden)) for _ in last]
        self._outputs = [_plain(bench, torch.full_like(problem.input, torch.nan)) for _ in last]
        # In the layer's order, each with its number of sets.
        self.calls: dict[str, tuple[Launch, int]] = {
            "route": (self._route, 1),
            "quantize": (self._quantize, len(first)),
            "fc1": (self._fc1, layer.sets),
            "fc2": (self._fc2, layer.sets),
            "combine": (self._combine, len(last)),
        }

    def run_all(self) -> None:
        """Gives every buffer its contents."""
        most = max(sets for _, sets in self.calls.values())
        for launch, _ in self.calls.values():
            for index in range(most):
                launch(index)

    def check(self) -> None:
        """The parts must give the very bytes that the layer does."""
        self._layer.launch(0)
        for output in self._outputs:
            require_same_bytes("the parts' output", output.data, self._layer.outputs[0].data)
            output.data.fill_(torch.nan)

    def _call(self, name: str, *arguments: object) -> None:
        self._layer.bench.library.call(name, *arguments, self._layer.bench.stream_handle)

    def _route(self, _: int) -> None:
        experts = self._layer.problem.case.experts
        self._call(
            "moe_route", self._layer.ids.handle, experts, self._inverse_map.handle, self._routed
        )

    def _quantize(self, index: int) -> None:
        self._call("quantize", *_of_set(index, self._inputs, self._codes), None)

    def _fc1(self, index: int) -> None:
        weights = [each[0] for each in self._layer.weights]
        self._call(
            "batched_gemm", *_of_set(index, self._codes, weights, self._gated), None, self._routed
        )

    def _fc2(self, index: int) -> None:
        weights = [each[1] for each in self._layer.weights]
        self._call(
            "batched_gemm", *_of_set(index, self._gated, weights, self._rows), None, self._unrouted
        )

    def _combine(self, index: int) -> None:
        slots = [self._inverse_map], [self._layer.routing_weights]
        self._call("moe_combine", *_of_set(index, self._rows, *slots, self._outputs), None)
