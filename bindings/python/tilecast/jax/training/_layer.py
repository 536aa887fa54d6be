"""The mixture-of-experts layer with gradients. It takes the same steps as PyTorch's."""

import functools
from typing import Any, Unpack

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from ..._abi import check_choice
from ..._layer_kernels import (
    SUMMED,
    Activation,
    activate_kept,
    activation_backward,
    activation_of,
    backward_formats,
)
from ..._layout import Part, ceil_div
from ..._options import LayerActivation
from ..._recipes import BF16, RECIPES, TILE_SIZE, Recipe, check_layer_shapes, check_weight_shape
from .. import _ffi
from .._grouped import as_indices
from .._options import LAYER_ACTIVATION
from .._partition import Arrays, Names, Operation, Shard
from ._linear import float_arrays
from ._operands import Operand, by_columns, by_rows, each_matrix, in_both_directions, multiply
from ._passes import differentiable

_CALL = "tilecast.jax.training.moe"
_BY_TOKEN = ("x", "ids", "routing_weights")


def moe(
    x: ArrayLike,
    expert_ids: ArrayLike,
    routing_weights: ArrayLike,
    fc1_weights: ArrayLike,
    fc2_weights: ArrayLike,
    *,
    recipe: str = "fp8-block",
    bias: ArrayLike | None = None,
    fc2_bias: ArrayLike | None = None,
    **activation: Unpack[LayerActivation],
) -> jax.Array:
    """`tilecast.jax.moe` on unquantized weights, whose GEMMs follow the recipe.

    Every array but `expert_ids` gets a gradient. The result has the dtype of `x`.
    """
    check_choice(_CALL, "recipe", recipe, tuple(RECIPES))
    options = LAYER_ACTIVATION.given(_CALL, activation)
    LAYER_ACTIVATION.check_numbers(_CALL, options)
    own = activation_of(options)
    arrays = float_arrays(
        _CALL,
        x=x,
        routing_weights=routing_weights,
        fc1_weights=fc1_weights,
        fc2_weights=fc2_weights,
        bias=bias,
        fc2_bias=fc2_bias,
    )
    arrays["ids"] = as_indices(_CALL, "expert_ids", expert_ids)
    shapes = {key: x.shape for key, x in arrays.items()}
    biases = {"fc1_weights": "bias", "fc2_weights": "fc2_bias"}
    for name, its_bias in biases.items():
        check_weight_shape(_CALL, name, shapes[name], 3, shapes.get(its_bias))
    check_layer_shapes(_CALL, [shapes[key] for key in (*_BY_TOKEN, *biases)], bool(own.gate_layout))
    result: jax.Array = _moe(arrays, RECIPES[recipe], own)
    return result


@functools.partial(jax.jit, static_argnums=(1, 2))
def _moe(arrays: Arrays, recipe: Recipe, activation: Activation) -> jax.Array:
    if arrays["ids"].size == 0:
        return jnp.zeros_like(arrays["x"])
    by_token: Names = ("token", None)
    names = {key: by_token if key in _BY_TOKEN else (None,) * x.ndim for key, x in arrays.items()}
    kept = dict.fromkeys(("gate", "up") if activation.gate_layout else ("gate",), by_token)
    gradients = {key: own for key, own in names.items() if key != "ids"}
    parts = {"token": len(arrays["x"])}

    def forward(_: Shard, arrays: Arrays) -> Arrays:
        return _Layer(arrays, recipe, activation).forward()

    def backward(shard: Shard, arrays: Arrays) -> Arrays:
        return _Layer(arrays, recipe, activation).backward(shard)

    return differentiable(
        Operation(_CALL, forward, names, {"output": by_token, **kept}, parts),
        Operation(_CALL, backward, {**names, **kept, "gradient": by_token}, gradients, parts),
        arrays,
    )


class _Routing:
    """As tilecast.torch.Routing, with the calls that take one."""

    def __init__(self, ids: jax.Array, experts: int) -> None:
        tiles = (ids.size + min(ids.size, experts) * (TILE_SIZE - 1)) // TILE_SIZE
        self._experts, self._rows = experts, tiles * TILE_SIZE
        lengths = dict(route_map=self._rows, tile_batches=tiles, tile_limits=tiles)
        lengths |= dict(live_tiles=1, padded_rows=1)
        results = {key: _ffi.Result(key, Part("int32", (n,))) for key, n in lengths.items()}
        config = _ffi.options(tile_size=TILE_SIZE, all_experts=experts, **results)
        inverse_map = _ffi.Result("inverse_map", Part("int32", ids.shape))
        tables = _ffi.call("moe_route", ids, inverse_map, config=config)
        self.inverse_map, self._route_map = tables.pop("inverse_map"), tables.pop("route_map")
        self._tables: dict[str, int | jax.Array] = {"tile_size": TILE_SIZE, **tables}
        numbers = jnp.arange(ids.size, dtype=jnp.int32).reshape(ids.shape)
        places = jnp.full(self._rows, -1, jnp.int32).at[self.inverse_map]
        self.slots = places.set(numbers, mode="drop", wrap_negative_indices=False)
        self.tokens = self.slots // ids.shape[1]

    def multiply(
        self,
        x: Operand,
        weights: Operand,
        width: int,
        dtype: DTypeLike,
        gather: bool = False,
        bias: jax.Array | None = None,
    ) -> jax.Array:
        options = {"route_map": self._route_map if gather else None, "bias": bias, **self._tables}
        return multiply(x, weights, (self._rows, width), dtype, "batched_gemm", **options)

    def sum_over_rows(
        self, left: Operand, right: Operand, shape: tuple[int, ...], dtype: DTypeLike
    ) -> jax.Array:
        shape = (self._experts, *shape[-2:])
        return multiply(left, right, shape, dtype, "gemm", grouped_along_k=1, **self._tables)

    def combine(self, rows: jax.Array, weights: jax.Array, like: jax.Array) -> jax.Array:
        output = _ffi.Result("sums", Part(_ffi.dtype_name(_CALL, "x", like.dtype), like.shape))
        return _ffi.call("moe_combine", rows, self.inverse_map, weights, output, config={})["sums"]


class _Layer:
    """One pass of one device's tokens, forward or backward."""

    def __init__(self, arrays: Arrays, recipe: Recipe, activation: Activation) -> None:
        self._arrays, self._recipe, self._activation = arrays, recipe, activation
        self._x, self._weights = arrays["x"], arrays["routing_weights"]
        self._fc1, self._fc2 = arrays["fc1_weights"], arrays["fc2_weights"]
        self._routing = _Routing(arrays["ids"], len(self._fc2))
        # Experts' results can pass FP16's range.
        self._between = jnp.float32 if self._x.dtype == jnp.float32 else jnp.bfloat16

    def forward(self) -> Arrays:
        x, routing, format = self._x, self._routing, self._recipe.expert_rows
        operands = by_rows(x, format), each_matrix(self._fc1, self._recipe.weights)
        width, bias = self._fc1.shape[1], self._arrays.get("bias")
        padded = routing.multiply(*operands, width, jnp.bfloat16, gather=True, bias=bias)
        rows = padded.at[routing.inverse_map]
        kept = self._split(rows.get(mode="fill", fill_value=0, wrap_negative_indices=False))
        hidden = activate_kept(routing.slots, *self._by_slot(kept), *self._activation)
        operands = by_rows(hidden, format), each_matrix(self._fc2, self._recipe.weights)
        bias = self._arrays.get("fc2_bias")
        results = routing.multiply(*operands, x.shape[1], self._between, bias=bias)
        return {"output": routing.combine(results, self._weights, x), **kept}

    def backward(self, shard: Shard) -> Arrays:
        x, routing, gradient = self._x, self._routing, self._arrays["gradient"]
        rows, columns = self._recipe.expert_rows, self._recipe.expert_columns
        of_result, weighted, of_weights = self._through_fc2(gradient)
        in_rows, in_columns = in_both_directions(of_result, rows, columns)
        sums = {}
        for name, operands in {
            "fc1_weights": (in_columns, by_columns(x, columns, routing.tokens)),
            "fc2_weights": (
                by_columns(gradient, columns, routing.tokens),
                by_columns(weighted, columns),
            ),
        }.items():
            weight = self._arrays[name]
            dtype = shard.dtype_of_terms(weight, ["token"])
            sums[name] = routing.sum_over_rows(*operands, weight.shape, dtype)
        ones = jnp.ones_like(of_weights)
        if "bias" in self._arrays:
            sums["bias"] = self._sum_by_expert(of_result, None, ones)
        if "fc2_bias" in self._arrays:
            sums["fc2_bias"] = self._sum_by_expert(gradient, routing.tokens, self._weights)
            of_weights += self._through_fc2_bias(gradient)
        fc1 = each_matrix(self._fc1, self._recipe.weights, transposed=True)
        of_x = routing.combine(routing.multiply(in_rows, fc1, x.shape[1], self._between), ones, x)
        return {"x": of_x, "routing_weights": of_weights, **shard.sum(sums, ["token"])}

    def _split(self, both: jax.Array) -> Arrays:
        """FC1's result [tokens, top_k, width] as its gate and up, each with a row for a token."""
        layout = self._activation.gate_layout
        if layout is None:
            return {"gate": both.reshape(len(both), -1)}
        halves = layout.startswith("halves")
        parts = jnp.split(both, 2, -1) if halves else [both[..., ::2], both[..., 1::2]]
        names = ("gate", "up") if layout.endswith("gate-first") else ("up", "gate")
        return {name: x.reshape(len(x), -1) for name, x in zip(names, parts, strict=True)}

    def _by_slot(self, kept: Arrays) -> list[jax.Array | None]:
        width = self._fc2.shape[2]
        return [kept[name].reshape(-1, width) if name in kept else None for name in ("gate", "up")]

    def _through_fc2(self, gradient: jax.Array) -> tuple[Any, Any, jax.Array]:
        rows = by_rows(gradient, self._recipe.expert_rows)
        fc2 = each_matrix(self._fc2, self._recipe.weights, transposed=True)
        width, routing = self._fc2.shape[2], self._routing
        unweighted = routing.multiply(rows, fc2, width, jnp.bfloat16, gather=True)
        weights = self._weights.reshape(-1, 1)
        sums = jnp.zeros_like(weights, jnp.float32, (len(weights), ceil_div(width, SUMMED)))
        arrays = *self._by_slot(self._arrays), weights, sums
        formats = backward_formats(self._recipe, self._activation, width, "bias" in self._arrays)
        of_result, weighted, sums = activation_backward(
            unweighted, routing.slots, *arrays, *formats, *self._activation
        )
        return of_result, weighted, sums.sum(1).reshape(self._weights.shape)

    def _through_fc2_bias(self, gradient: jax.Array) -> jax.Array:
        bias = self._arrays["fc2_bias"]
        products = jnp.dot(gradient, bias.T, preferred_element_type=jnp.float32)
        own = jnp.take_along_axis(products, self._arrays["ids"], 1, mode="clip")
        return jnp.where(self._routing.inverse_map >= 0, own, 0)

    def _sum_by_expert(
        self, values: jax.Array, rows: jax.Array | None, factors: jax.Array
    ) -> jax.Array:
        # A GEMM's least width.
        factors = jnp.broadcast_to(factors.reshape(-1, 1), (factors.size, 16))
        operands = by_columns(factors, BF16, self._routing.slots), by_columns(values, BF16, rows)
        return self._routing.sum_over_rows(*operands, (16, values.shape[1]), jnp.float32)[:, 0]
