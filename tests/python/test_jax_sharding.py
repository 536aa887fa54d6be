"""Results on four CPU devices against those on one, and the compiled programs' collectives."""

import dataclasses
import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jax_support import (
    assert_close,
    assert_same,
    integers,
    moe_problem,
    ragged_product,
    restored,
    sample,
    wide,
)

import tilecast
import tilecast.jax as tj
from tilecast import Format

SWIZZLED = Format("mxfp8", scale_layout="swizzled-128x4")
ALL = ("a", "b")
X, WEIGHTS = sample(24, 128), sample(64, 128, seed=1)


@pytest.fixture(autouse=True)
def on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def make_mesh(*types):
    return Mesh(np.array(jax.devices("cpu")).reshape(2, 2), ALL, axis_types=types)


@pytest.fixture(params=[AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"])
def mesh(request):
    return make_mesh(request.param, request.param)


def put(mesh, tree, *spec):
    return jax.device_put(tree, NamedSharding(mesh, P(*spec)))


def run(function, *arguments):
    """Gives the result, and the kinds of collectives that it took."""
    # JAX 0.10 refuses sharded FP4 arguments to a program compiled ahead, so that is only read.
    jitted = jax.jit(function)
    text = jitted.lower(*arguments).compile().as_text()
    pattern = r" (all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter)[-a-z]*\("
    return jitted(*arguments), set(re.findall(pattern, text))


def shard_shape(array):
    return array.addressable_shards[0].data.shape


@pytest.mark.parametrize("spec", [(ALL,), (None, "a", "b")])
def test_row_blocks_need_no_collective(mesh, spec):
    x = sample(4, 6, 128)

    def there_and_back(x):
        quantized = tj.quantize(x, "mxfp8")
        return quantized, quantized.dequantize(jnp.float32)

    found, collectives = run(there_and_back, sharded := put(mesh, x, *spec))
    assert collectives == set()
    assert_same(found, there_and_back(x))
    assert shard_shape(found[0].data) == shard_shape(found[1]) == shard_shape(sharded)


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("fp8-tensor", {}),
        ("fp8-tensor", {"scale": 2.0}),
        (Format("nvfp4", columnwise=True, hadamard=True, hadamard_signs=5), {}),
    ],
)
def test_an_amax_spans_the_shards(mesh, format, options):
    x = integers(64, 64)
    x[40, 3] = 224
    quantize = functools.partial(tj.quantize, format=format, **options)
    found, collectives = run(quantize, put(mesh, x, ALL))
    assert collectives == {"all-reduce"}
    assert_same(found, quantize(x))
    assert all(shard.data == 224 for shard in found.amax.addressable_shards)


def test_rht_amax_spans_the_shards_of_any_axis(mesh):
    x = integers(2, 32, 2, 64)
    amaxes = functools.partial(tj.rht_amax, sign_mask=77, flatten_axis=2)
    found, collectives = run(amaxes, put(mesh, x, None, "a", "b"))
    assert collectives == {"all-reduce"}
    assert_same(found, amaxes(x))


def test_each_shard_pads_its_own_scales(mesh):
    options = {"shards": 4} if mesh.are_all_axes_auto else {}
    found, collectives = run(lambda x: tj.quantize(x, SWIZZLED, **options), put(mesh, X, ALL))
    assert collectives == set()
    alone = [tj.quantize(rows, SWIZZLED) for rows in np.split(X, 4)]
    assert_same(found.scale_inv, np.concatenate([shard.scale_inv for shard in alone]))
    assert shard_shape(found.scale_inv) == (128, 4)

    values, collectives = run(lambda q: q.dequantize(jnp.float32), found)
    assert collectives == set()
    assert_same(values, restored(tj.quantize(X, SWIZZLED)))


def test_one_device_reads_and_writes_scales_that_are_padded_by_shard():
    format = dataclasses.replace(SWIZZLED, columnwise=True)
    x = sample(64, 128)
    found = tj.quantize(x, format, shards=2)
    alone = [tj.quantize(rows, format) for rows in np.split(x, 2)]
    for part, axis in (("scale_inv", 0), ("columnwise_scale_inv", 1)):
        joined = np.concatenate([getattr(shard, part) for shard in alone], axis)
        assert_same(getattr(found, part), joined)
    for columnwise in (False, True):
        joined = np.concatenate([shard.dequantize(columnwise=columnwise) for shard in alone])
        assert_same(found.dequantize(columnwise=columnwise), joined)


def test_blocks_that_span_shards_are_gathered_with_a_warning(mesh):
    # Two blocks tempt the compiler to cut along half of the axis.
    mesh = Mesh(mesh.devices.flatten(), ("a",), axis_types=mesh.axis_types[:1])
    x = sample(256, 128)
    with pytest.warns(UserWarning, match="cannot be cut into their 4 shards"):
        found, _ = run(lambda x: tj.quantize(x, "fp8-block"), put(mesh, x, "a"))
    assert_same(found, tj.quantize(x, "fp8-block"))


def test_shards_draw_different_random_numbers(mesh):
    x = np.tile(np.array([6] + [2.25] * 31, jnp.bfloat16), (64, 2))
    format = Format("mxfp4", stochastic=True)
    found, collectives = run(
        lambda x: tj.quantize(x, format, key=jax.random.key(1)), put(mesh, x, ALL)
    )
    assert collectives == set()
    assert len({rows.tobytes() for rows in np.split(wide(found.data), 4)}) == 4


def test_vmap_keeps_the_sharding_of_its_axis_and_of_the_rows(mesh):
    x = sample(4, 8, 64)
    quantize = jax.vmap(lambda x: tj.quantize(x, "nvfp4"))
    found, collectives = run(quantize, put(mesh, x, "a", "b"))
    assert collectives == {"all-reduce"}
    assert_same(found, quantize(x))


def test_a_mesh_with_both_kinds_of_axes():
    mesh = make_mesh(AxisType.Explicit, AxisType.Auto)
    found, collectives = run(lambda x: tj.quantize(x, "fp8-tensor"), put(mesh, X, "a", "b"))
    assert collectives == {"all-reduce"}
    assert_same(found, tj.quantize(X, "fp8-tensor"))


def test_inside_shard_map_the_amax_spans_a_named_axis(mesh):
    format = Format("nvfp4", scale_layout="padded")

    def quantize(x):
        quantized = tj.quantize(x, format, axis_name=ALL)
        assert jax.typeof(quantized.data).manual_axis_type.varying == set(ALL)
        return dataclasses.replace(quantized, amax=None), quantized.amax

    mapped = jax.shard_map(quantize, mesh=mesh, in_specs=P(ALL), out_specs=(P(ALL), P()))
    (found, amax), collectives = run(mapped, put(mesh, X, ALL))
    assert collectives == {"all-reduce"}
    assert_same(restored(dataclasses.replace(found, amax=amax)), restored(tj.quantize(X, format)))


def test_a_shard_map_over_some_of_the_axes(mesh):
    expected = tj.quantize(X, "mxfp8")
    quantize = functools.partial(tj.quantize, format="mxfp8")
    with jax.set_mesh(mesh):
        mapped = jax.shard_map(quantize, in_specs=P("a"), out_specs=P("a"), axis_names={"a"})
        found, _ = run(mapped, put(mesh, X, "a", "b"))
    assert_same(found, expected)


def test_shards_that_split_blocks_cannot_be_joined(mesh):
    quantize = functools.partial(tj.quantize, format="fp8-block")
    mapped = jax.shard_map(quantize, mesh=mesh, in_specs=P(ALL), out_specs=P(ALL))
    with pytest.raises(tilecast.InvalidArgumentError, match="was quantized 6 at a time"):
        jax.eval_shape(lambda x: mapped(x).dequantize(), put(mesh, X, ALL))


@pytest.mark.parametrize(
    ("x_spec", "weights_spec", "expected"),
    [(("a",), ("b",), set()), (("a", "b"), (None, "b"), {"all-reduce"})],
    ids=["rows-and-n", "rows-and-k"],
)
def test_gemm(mesh, x_spec, weights_spec, expected):
    weights = tj.quantize(WEIGHTS, "mxfp4")
    found, collectives = run(tj.gemm, put(mesh, X, *x_spec), put(mesh, weights, *weights_spec))
    assert collectives == expected
    assert_close(found, wide(X) @ restored(weights).T)


def test_grouped_gemm_with_groups_that_span_shards(mesh):
    weights, sizes = sample(3, 64, 128), np.array([9, 0, 13], np.int32)
    found, collectives = run(tj.grouped_gemm, put(mesh, X, ALL), weights, sizes)
    assert collectives == set()
    assert_close(found, ragged_product(X, weights, sizes))


def test_moe_with_sharded_tokens_and_experts(mesh):
    arguments, expected = moe_problem()
    sharded = [put(mesh, array, axis) for array, axis in zip(arguments, "aaabb", strict=True)]
    found, collectives = run(tj.moe, *sharded)
    assert collectives == {"all-reduce"}
    assert_close(found, expected, 2**-6)
