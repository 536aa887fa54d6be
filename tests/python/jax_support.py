"""What the JAX tests share. They run on the GPU if there is one, and the sharded ones on 4 CPUs."""

import os

import jax
import jax.numpy as jnp
import numpy as np

# PyTorch's tests and other workers share the card.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax.config.update("jax_num_cpu_devices", 4)


def sample(*shape, seed=0, dtype=jnp.bfloat16):
    """Rows differ in size, so that a scale in the wrong place shows."""
    generator = np.random.default_rng(seed)
    sizes = 2.0 ** generator.integers(-3, 4, (*shape[:-1], 1))
    return (generator.standard_normal(shape) * sizes).astype(dtype)


def wide(array):
    return np.asarray(array).astype(np.float32)


def assert_same(found, expected):
    """Arrays, or trees of them, have the same dtypes, shapes and bytes."""
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for one, other in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert (one.dtype, one.shape) == (other.dtype, other.shape)
        assert np.asarray(one).tobytes() == np.asarray(other).tobytes()


def assert_close(found, expected, tolerance=2**-7):
    """Each row is within `tolerance` of its largest value."""
    assert found.shape == expected.shape
    bound = tolerance * np.abs(wide(expected)).max(axis=-1, keepdims=True)
    assert (np.abs(wide(found) - wide(expected)) <= bound).all()


def stacked(trees):
    return jax.tree.map(lambda *arrays: np.stack(arrays), *trees)


def restored(quantized):
    return wide(quantized.dequantize(jnp.float32))


def hadamard_amax(matrix, signs):
    """From the transform's matrix. Integers make the sums exact in any order."""
    index = np.arange(16)
    transform = (-1.0) ** np.bitwise_count(index[:, None] & index) * (-1.0) ** (signs >> index & 1)
    columns = wide(matrix).reshape(-1, 16, matrix.shape[-1])
    return np.abs(wide((transform @ columns / 4).astype(jnp.bfloat16))).max()


def integers(*shape):
    return np.random.default_rng(1).integers(-200, 200, shape).astype(jnp.bfloat16)


def ragged_product(x, weights, sizes):
    result = np.zeros((len(x), weights.shape[1]), np.float32)
    ends = np.cumsum(np.maximum(sizes, 0))
    for matrix, start, end in zip(weights, [0, *ends], ends, strict=False):
        result[start:end] = wide(x)[start:end] @ wide(matrix).T
    return result


def swiglu(both):
    gate, up = np.split(both, 2, axis=-1)
    return up * gate * (0.5 + 0.5 * np.tanh(gate / 2))


def moe_problem():
    """16 tokens choose 2 of 4 experts, or none."""
    generator = np.random.default_rng(2)
    ids = generator.integers(-1, 4, (16, 2), np.int32)
    weights = generator.random((16, 2), np.float32)
    x, fc1, fc2 = sample(16, 64), sample(4, 64, 64, seed=1), sample(4, 64, 32, seed=2)
    expected = np.zeros(x.shape, np.float32)
    for (token, slot), expert in np.ndenumerate(ids):
        if expert >= 0:
            hidden = swiglu(wide(fc1[expert]) @ wide(x[token]))
            expected[token] += weights[token, slot] * (wide(fc2[expert]) @ hidden)
    return (x, ids, weights, fc1, fc2), expected
