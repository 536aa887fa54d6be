"""INT4 arrays, repacked weights, and the activations that go with them."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax_support import assert_close, assert_same, ragged_product, restored, sample, swiglu, wide

import tilecast
import tilecast.jax as tj
from tilecast import Format

ASYMMETRIC = Format("int4", group_size=32, zero_point=True)
X, W = sample(5, 160), sample(2, 48, 160, seed=1)


def experts_in(format, w=W):
    return jax.vmap(lambda matrix: tj.quantize(matrix, format))(w)


@pytest.mark.parametrize("format", [Format("int4"), Format("int4", group_size=0), ASYMMETRIC])
def test_the_parts_of_int4_give_the_values(format):
    q = tj.quantize(W.astype(jnp.float16), format)
    assert (q.data.shape, q.scale_inv.dtype) == (W.shape, jnp.float16)
    groups = np.arange(160) // (format.group_size or 160)
    steps = wide(q.data) - (wide(q.zero_point)[..., groups] if format.zero_point else 0)
    assert_same(restored(q), steps * wide(q.scale_inv)[..., groups])
    assert_close(restored(q), W, 0.13)

    nibbles = np.asarray(q.data).astype(np.uint8) & 15
    pairs = nibbles[..., ::2] | nibbles[..., 1::2] << 4
    wrapped = tj.QuantizedArray.from_parts(
        pairs, q.scale_inv, format, zero_point=q.zero_point, dtype=q.dtype
    )
    for other in (wrapped, pickle.loads(pickle.dumps(q))):
        assert_same(other, q)


@pytest.mark.parametrize("format", [ASYMMETRIC, "nvfp4", "fp8-block", "fp8-tensor"], ids=str)
def test_repacking_loses_nothing(format):
    weights = experts_in(format)
    packed = tj.repack(weights)
    assert_same(pickle.loads(pickle.dumps(packed)), weights)
    second, alone = (jax.tree.map(lambda part: part[1], each) for each in (packed, weights))
    assert_same(second, tj.repack(alone))
    assert_same(second.dequantize(), alone.dequantize())


@pytest.mark.parametrize(("format", "activations"), [(ASYMMETRIC, "fp16"), ("mxfp4", "fp8-row")])
def test_gemms_take_either_order(format, activations):
    x, weights, sizes = tj.quantize(X, activations), experts_in(format), np.array([2, 3])
    first = jax.tree.map(lambda part: part[0], weights)
    for prepare in (lambda each: each, lambda each: tj.repack(each, activations)):
        assert_close(tj.gemm(x, prepare(first)), restored(x) @ restored(first).T)
        expected = ragged_product(restored(x), restored(weights), sizes)
        assert_close(tj.grouped_gemm(x, prepare(weights), sizes), expected)


def test_the_layer_takes_experts_that_are_repacked_and_sharded():
    x, ids = sample(5, 128), np.array([[0], [1], [1], [0], [1]])
    weights = [experts_in(ASYMMETRIC, sample(2, n, 128) / 8) for n in (256, 128)]
    fc1, fc2 = (restored(each)[ids[:, 0]] for each in weights)
    expected = np.einsum("tnk,tk->tn", fc2, swiglu(np.einsum("tnk,tk->tn", fc1, wide(x))))
    mesh = jax.make_mesh((2,), ("expert",), devices=jax.devices("cpu")[:2])
    sharded = jax.device_put(weights, jax.NamedSharding(mesh, jax.P("expert")))
    for each in (weights, map(tj.repack, weights), map(tj.repack, sharded)):
        assert_close(tj.moe(x, ids, np.ones((5, 1), np.float32), *each), expected, 2**-5)


def test_wrong_uses_are_refused_while_tracing():
    q = tj.quantize(W[0], ASYMMETRIC)
    packed = tj.repack(q)
    narrow = jax.tree.map(lambda part: part[..., :128], packed)
    for call, cause in [
        (lambda: tj.QuantizedArray.from_parts(q.data, q.scale_inv, ASYMMETRIC), "need each other"),
        (lambda: tj.gemm(X, W[0], format="int4"), "which is for weights"),
        (lambda: tj.gemm(packed, q), "x is repacked"),
        (lambda: tj.gemm(X[:, :128], narrow), "only between experts"),
        (lambda: tj.repack(tj.quantize(X[0], "int4")), r"\[n, k\]"),
    ]:
        with pytest.raises(tilecast.InvalidArgumentError, match=cause):
            jax.eval_shape(call)
