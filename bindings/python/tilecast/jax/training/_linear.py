"""A linear layer with gradients."""

import functools

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ..._abi import check_choice
from ..._recipes import RECIPES, TOKEN_UNIT, Recipe, check_input_shape, check_weight_shape
from .. import _ffi
from .._partition import Arrays, Names, Operation, Shard
from ._operands import by_columns, by_rows, in_both_directions, multiply
from ._passes import differentiable

_CALL = "tilecast.jax.training.linear"


def linear(
    input: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None, *, recipe: str = "fp8-block"
) -> jax.Array:
    """`input @ weight.T + bias`, in the dtype of `input`, whose three GEMMs follow the recipe."""
    check_choice(_CALL, "recipe", recipe, tuple(RECIPES))
    arrays = float_arrays(_CALL, input=input, weight=weight, bias=bias)
    shapes = {key: x.shape for key, x in arrays.items()}
    check_weight_shape(_CALL, "weight", shapes["weight"], 2, shapes.get("bias"))
    check_input_shape(_CALL, shapes["input"], shapes["weight"])
    result: jax.Array = _linear(arrays, RECIPES[recipe])
    return result


def float_arrays(call: str, **given: ArrayLike | None) -> Arrays:
    arrays = {name: jnp.asarray(x) for name, x in given.items() if x is not None}
    for name, array in arrays.items():
        _ffi.dtype_name(call, name, array.dtype)
    return arrays


@functools.partial(jax.jit, static_argnums=1)
def _linear(arrays: Arrays, recipe: Recipe) -> jax.Array:
    x, (n, k) = arrays["input"], arrays["weight"].shape
    if x.size == 0:
        return jnp.zeros((*x.shape[:-1], n), x.dtype)
    rows = {f"row{axis}": extent for axis, extent in enumerate(x.shape[:-1])}
    names: dict[str, Names] = {"input": (*rows, "k"), "weight": ("n", "k"), "bias": ("n",)}
    names, result = {key: names[key] for key in arrays}, (*rows, "n")
    parts = {**rows, "n": n // 16, "k": k // 16}
    forward = functools.partial(_forward, recipe)
    backward = functools.partial(_backward, recipe, tuple(rows))
    return differentiable(
        Operation(_CALL, forward, names, {"output": result}, parts),
        Operation(_CALL, backward, names | {"gradient": result}, names, parts),
        arrays,
    )


def _as_rows(x: jax.Array, unit: int = 1) -> jax.Array:
    rows = x.reshape(-1, x.shape[-1])
    return jnp.pad(rows, ((0, -len(rows) % unit), (0, 0)))


def _forward(recipe: Recipe, shard: Shard, arrays: Arrays) -> Arrays:
    x, weight, bias = arrays["input"], arrays["weight"], arrays.get("bias")
    if bias is not None and shard.axes(["k"]):
        bias = jnp.where(shard.index(["k"]) == 0, bias, 0)
    rows = _as_rows(x)
    operands = by_rows(rows, recipe.inputs), by_rows(weight, recipe.weights)
    dtype = shard.dtype_of_terms(x, ["k"])
    output = shard.sum(multiply(*operands, (len(rows), len(weight)), dtype, bias=bias), ["k"])
    return {"output": output.astype(x.dtype).reshape(*x.shape[:-1], -1)}


def _backward(recipe: Recipe, rows: tuple[str, ...], shard: Shard, arrays: Arrays) -> Arrays:
    x, weight = arrays["input"], arrays["weight"]
    input, gradient = (_as_rows(each, TOKEN_UNIT) for each in (x, arrays["gradient"]))
    in_rows, in_columns = in_both_directions(gradient, recipe.gradients, recipe.gradients)
    transposed, dtype = by_columns(weight, recipe.weights), shard.dtype_of_terms(x, ["n"])
    of_input = multiply(in_rows, transposed, input.shape, dtype).ravel()[: x.size].reshape(x.shape)
    transposed, dtype = by_columns(input, recipe.inputs), shard.dtype_of_terms(weight, rows)
    sums = {"weight": multiply(in_columns, transposed, weight.shape, dtype)}
    if "bias" in arrays:
        sums["bias"] = gradient.sum(0, jnp.float32)
    return {"input": shard.sum(of_input, ["n"]), **shard.sum(sums, rows)}
