"""JAX's differentiable calls, against FP64 autograd in PyTorch."""

import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jax_support import assert_same, wide
from torch_support import randn, relative_error
from training_support import (
    ACTIVATIONS,
    TOLERANCES,
    in_fp64,
    layer_formula,
    layer_tensors,
    linear_tensors,
    result_and_gradients,
)

import tilecast
from tilecast.jax import training


def as_array(tensor):
    if not tensor.is_floating_point():
        return tensor.int().numpy()
    return tensor.detach().float().numpy().astype(jnp.bfloat16)


def layer(x, ids, weights, fc1, fc2, **options):
    return training.moe(x, ids, weights, fc1, fc2, **options)


def differentiated(function, arrays):
    fixed = {name: x for name, x in arrays.items() if name == "ids"}
    leaves = {name: x for name, x in arrays.items() if name != "ids"}
    result, pull_back = jax.vjp(lambda leaves: function(**leaves, **fixed), leaves)
    gradient = jnp.zeros_like(result) + as_array(randn(*result.shape, device="cpu", seed=9))
    return {"result": result, **pull_back(gradient)[0]}


def assert_close_to_fp64(function, formula, tensors, tolerance, place=lambda arrays: arrays):
    arrays = place(jax.tree.map(as_array, tensors))
    found = jax.jit(functools.partial(differentiated, function))(arrays)
    expected = result_and_gradients(formula, in_fp64(tensors))
    errors = {
        name: relative_error(torch.tensor(wide(found[name])), x) for name, x in expected.items()
    }
    assert all(error < tolerance for error in errors.values()), errors
    return found


@pytest.mark.parametrize("recipe", TOLERANCES)
def test_a_linear_layers_gradients(recipe):
    ours = functools.partial(training.linear, recipe=recipe)
    assert_close_to_fp64(
        ours, torch.nn.functional.linear, linear_tensors("cpu"), TOLERANCES[recipe]
    )


@pytest.mark.parametrize("recipe", TOLERANCES)
def test_the_layers_gradients(recipe):
    ours, tensors = functools.partial(layer, recipe=recipe), layer_tensors("cpu", biases=True)
    tensors["weights"].data[tensors["ids"] < 0] = torch.nan
    found = assert_close_to_fp64(ours, layer_formula, tensors, 0.008 if recipe == "bf16" else 0.07)
    assert not any(found[name][2].any() for name in ("fc1", "fc2", "bias", "fc2_bias"))
    assert_same(ours(**jax.tree.map(as_array, tensors)), found["result"])


@pytest.mark.parametrize(("options", "activation", "tolerance"), ACTIVATIONS)
def test_other_activations_gradients(options, activation, tolerance):
    assert_close_to_fp64(
        functools.partial(layer, recipe="bf16", **options),
        functools.partial(layer_formula, activation=activation),
        layer_tensors("cpu", tokens=37, halves=1 + ("gate_layout" in options)),
        tolerance,
    )


def test_an_activation_that_quantizes_its_own_gradient():
    assert_close_to_fp64(layer, layer_formula, layer_tensors("cpu", tokens=37, inner=128), 0.07)


def test_no_tokens_give_zero_gradients():
    for function, tensors, weight in [
        (training.linear, linear_tensors("cpu", rows=(0,)), "weight"),
        (layer, layer_tensors("cpu", tokens=0), "fc1"),
    ]:
        arrays = jax.tree.map(as_array, tensors)
        assert_same(differentiated(function, arrays)[weight], np.zeros_like(arrays[weight]))


def test_each_example_gets_its_own_gradient_under_vmap():
    arrays = jax.tree.map(as_array, linear_tensors("cpu"))
    gradient = jax.grad(lambda w, x: training.linear(x, w).astype(jnp.float32).sum())
    each = functools.partial(gradient, arrays["weight"])
    assert_same(jax.vmap(each)(arrays["input"]), jnp.stack([*map(each, arrays["input"])]))


def cpu_mesh(kind):
    return Mesh(np.array(jax.devices("cpu")).reshape(2, 2), ("a", "b"), axis_types=(kind, kind))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"])
def test_shards_sum_their_gradients(kind):
    mesh = cpu_mesh(kind)

    def placed(**specs):
        return lambda arrays: {
            name: jax.device_put(x, NamedSharding(mesh, specs.get(name, P())))
            for name, x in arrays.items()
        }

    tensors = linear_tensors("cpu", rows=(2, 25), n=96, k=160)
    with jax.set_mesh(mesh):
        for place in [
            placed(input=P("a"), weight=P("b")),
            placed(input=P("a", None, "b"), weight=P(None, "b")),
            placed(input=P("a"), weight=P("a")),
        ]:
            assert_close_to_fp64(training.linear, torch.nn.functional.linear, tensors, 0.045, place)
        place = placed(x=P("a"), fc1=P("b"))
        assert_close_to_fp64(layer, layer_formula, layer_tensors("cpu", tokens=38), 0.07, place)


def test_a_shard_maps_shared_weights_get_the_whole_gradient():
    mesh = cpu_mesh(AxisType.Auto)

    def mapped(function, *names):
        def call(**arrays):
            specs = {name: P("a") if name in names else P() for name in arrays}
            each = jax.shard_map(
                lambda arrays: function(**arrays), mesh=mesh, in_specs=(specs,), out_specs=P("a")
            )
            return each(arrays)

        return call

    place = functools.partial(jax.device_put, device=NamedSharding(mesh, P()))
    linear, tensors = mapped(training.linear, "input"), linear_tensors("cpu", rows=(2, 25))
    assert_close_to_fp64(linear, torch.nn.functional.linear, tensors, 0.045, place)
    experts, tensors = mapped(layer, "x", "ids", "weights"), layer_tensors("cpu", tokens=38)
    assert_close_to_fp64(experts, layer_formula, tensors, 0.07, place)


def test_it_is_imported_after_pytorch_without_our_package_for_that():
    script = "import sys, torch, tilecast.jax; assert 'tilecast.torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_second_derivative_is_refused():
    arrays = jax.tree.map(as_array, linear_tensors("cpu"))
    first = jax.grad(lambda x: (training.linear(x, arrays["weight"]) ** 2).sum())
    with pytest.raises(tilecast.UnsupportedError, match="no derivative"):
        jax.grad(lambda x: first(x).sum())(arrays["input"])


def test_bad_calls_name_their_cause():
    linear = jax.tree.map(as_array, linear_tensors("cpu"))
    experts = jax.tree.map(as_array, layer_tensors("cpu"))
    x, w = linear["input"], linear["weight"]
    for cause, call in {
        "recipe is 'nvfp4'": lambda: training.linear(**linear, recipe="nvfp4"),
        "multiples of 16": lambda: training.linear(x, w[:70]),
        "needs the width of weight": lambda: training.linear(x[..., :128], w),
        "input is int32": lambda: training.linear(x.astype(np.int32), w),
        "the activation need": lambda: layer(**experts, activation="relu"),
        "must hold integers": lambda: layer(**experts | {"ids": experts["weights"]}),
    }.items():
        with pytest.raises(tilecast.InvalidArgumentError, match=cause):
            call()
