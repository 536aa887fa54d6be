"""Kernels on JAX's arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tilecast
import tilecast.jax as tj
import tilecast.language as tl

X = np.random.default_rng(0).normal(size=(2, 3, 64)).astype(np.float32)


@tilecast.kernel
def softmax(x, temperature: float):
    e = tl.exp((x - x.max(-1)) / temperature)
    return e / e.sum(-1)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit, lambda f: jax.vmap(f, (0, None))])
def test_a_kernel_runs_under_transformations(transform):
    found = transform(softmax)(jnp.asarray(X), 2.0)
    np.testing.assert_allclose(found, jax.nn.softmax(X / 2), rtol=1e-5)


def test_each_shard_updates_its_own_rows():
    @tilecast.kernel
    def centre(x):
        x[...] -= x.max(-1)

    mesh = jax.make_mesh((1,), ("rows",), (jax.sharding.AxisType.Auto,))
    sharded = jax.shard_map(centre, mesh=mesh, in_specs=jax.P("rows"), out_specs=jax.P("rows"))
    for function in (sharded, jax.vmap(centre)):
        np.testing.assert_array_equal(function(jnp.asarray(X)), X - X.max(-1, keepdims=True))


def test_results_of_every_kind_have_their_dtypes():
    @tilecast.kernel
    def convert(x):
        return (
            x.to(jnp.bfloat16),
            x.to("int8"),
            x > 0,
            x.to("uint4"),
            x.sum(0),
            x.argmax(-1)[..., 0],
        )

    halves, int8, positive, uint4, total, best = convert(jnp.asarray(X))
    nibbles = X.round().clip(0, 15).astype(np.uint8)
    np.testing.assert_array_equal(halves, X.astype(jnp.bfloat16), strict=True)
    np.testing.assert_array_equal(int8, X.round().astype(np.int8), strict=True)
    np.testing.assert_array_equal(positive, X > 0, strict=True)
    np.testing.assert_array_equal(uint4, nibbles[..., ::2] | nibbles[..., 1::2] << 4, strict=True)
    np.testing.assert_allclose(total, X.sum((0, 1)), atol=1e-5)
    np.testing.assert_array_equal(best, X.argmax(-1))


def test_written_arguments_follow_the_results_and_stay_as_they_were():
    @tilecast.kernel
    def append(x, slots, cache):
        cache[slots] = x
        return -x

    cache = jnp.ones((2, 2, 4, 16))
    negated, written = jax.jit(append)(jnp.asarray(X[0]), jnp.array([3, -1, 0]), cache)
    expected = np.stack([X[0, 2], np.ones(64), np.ones(64), X[0, 0]]).reshape(cache.shape)
    np.testing.assert_array_equal(negated, -X[0])
    np.testing.assert_array_equal(written, expected)
    np.testing.assert_array_equal(cache, 1)


@pytest.mark.parametrize(
    "format", ["fp8-row", "nvfp4", tilecast.Format("mxfp8", scale_layout="packed-ue8m0")], ids=str
)
def test_quantize_gives_the_array_of_the_call(format):
    x = jnp.asarray(X)
    found, expected = tilecast.kernel(lambda x: tl.quantize(x, format))(x), tj.quantize(x, format)
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_mistakes_and_gradients_raise():
    with pytest.raises(tilecast.InvalidArgumentError, match=r"test_jax_language.py:\d+: .*branch"):
        jax.jit(tilecast.kernel(lambda x: x or 1))(X)
    with pytest.raises(ValueError, match="cannot be differentiated"):
        jax.grad(lambda x: softmax(x, 1.0).sum())(jnp.asarray(X))
