"""Products and the layer against NumPy, on the values that the operands dequantize to."""

import functools
import pickle
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax_support import (
    assert_close,
    assert_same,
    moe_problem,
    ragged_product,
    restored,
    sample,
    stacked,
    swiglu,
    wide,
)

import tilecast
import tilecast.jax as tj
from tilecast import Format

X, WEIGHTS = sample(24, 128), sample(64, 128, seed=1)


def operand(array, format):
    return array if format is None else tj.quantize(array, format)


def values(matrix):
    return restored(matrix) if isinstance(matrix, tj.QuantizedArray) else wide(matrix)


@pytest.mark.parametrize("formats", [(None, None), ("fp8-group", "fp8-block"), ("nvfp4", "nvfp4")])
def test_gemm(formats):
    x, weights = map(operand, (X.reshape(2, 12, 128), WEIGHTS), formats)
    found = jax.jit(tj.gemm)(x, weights)
    assert found.dtype == jnp.bfloat16
    assert_close(found, values(x) @ values(weights).T)


def test_gemm_applies_its_epilogue_and_zeroes_the_padding_of_scales():
    bias = sample(64, seed=2)
    format = Format("mxfp8", scale_layout="padded")
    found = tj.gemm(X, WEIGHTS, bias=bias, swiglu=True, result_scale=0.5, format=format)
    assert_close(restored(found), swiglu(wide(X) @ wide(WEIGHTS).T + wide(bias)) / 2, 2**-4)
    scales = np.asarray(found.scale_inv).view(np.uint8)
    assert scales.shape == (128, 4)
    assert np.count_nonzero(scales) == np.count_nonzero(scales[:24, 0]) == 24


def test_matrices_that_were_quantized_under_vmap_keep_their_own_scales():
    x = jax.vmap(functools.partial(tj.quantize, format="nvfp4"))(sample(2, 24, 128))
    weights = tj.quantize(WEIGHTS, "nvfp4")
    found = tj.gemm(x, weights, format=Format("mxfp8", scale_layout="padded"))
    assert found.scale_inv.shape == (2, 128, 4)
    assert_close(restored(found), restored(x) @ restored(weights).T, 2**-4)


def test_vmap_over_rows_is_one_product():
    product = jax.jit(jax.vmap(tj.gemm, (0, None)))
    assert_same(product(X, WEIGHTS), tj.gemm(X, WEIGHTS))
    assert "rank = 2 : i64" in product.lower(X, WEIGHTS).as_text()


def test_vmap_over_weights():
    weights = sample(3, 64, 128)
    expected = stacked([tj.gemm(X, matrix) for matrix in weights])
    assert_same(jax.vmap(tj.gemm, (None, 0))(X, weights), expected)


@pytest.mark.parametrize("format", [None, "nvfp4"])
def test_grouped_gemm_follows_sizes_on_the_device(format):
    weights = jax.vmap(functools.partial(operand, format=format))(sample(3, 64, 128))
    product = jax.jit(tj.grouped_gemm)
    for sizes in ([9, 0, 15], [1, -4, 3], [0, 0, 0], [20, 2**31 - 1, 2**31 - 1]):
        found = product(X, weights, np.array(sizes, np.int32))
        assert_close(found, ragged_product(X, values(weights), sizes))


def test_products_of_no_rows():
    assert tj.gemm(X[:0], WEIGHTS).shape == (0, 64)
    assert tj.grouped_gemm(X[:0], WEIGHTS[None], np.array([0])).shape == (0, 64)


def test_moe():
    arguments, expected = moe_problem()
    assert_close(jax.jit(tj.moe)(*arguments), expected, 2**-6)


BAD_CALLS = [
    (lambda: tj.gemm(X, WEIGHTS[:, :64]), "their last axes must agree"),
    (lambda: tj.gemm(X, WEIGHTS[None]), r"must be \[n, k\]"),
    (lambda: tj.gemm(X, WEIGHTS[:24]), "multiple"),
    (lambda: tj.gemm(X, WEIGHTS, bias=X[0]), r"bias has shape \[128\], but needs \[64\]"),
    (lambda: tj.gemm(X, WEIGHTS, format="fp8-tensor"), "needs scale or amax"),
    (lambda: tj.grouped_gemm(X, WEIGHTS[None], np.ones(2, int)), r"group_sizes has shape \[2\]"),
    (lambda: tj.grouped_gemm(X, WEIGHTS[None], np.ones(1)), "must hold integers"),
    (
        lambda: tj.grouped_gemm(X, tj.quantize(sample(2, 240, 128), "fp8-block"), np.ones(2, int)),
        "quantize it under jax.vmap",
    ),
]


@pytest.mark.parametrize(("call", "message"), BAD_CALLS, ids=[text for _, text in BAD_CALLS])
def test_bad_arguments_are_refused_while_tracing(call, message):
    with pytest.raises(tilecast.InvalidArgumentError, match=message):
        jax.eval_shape(call)


def test_the_manuals_examples_run():
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", page.partition("\n## JAX\n")[2], re.DOTALL)
    assert examples
    exec("".join(examples), {})


ACTIVATIONS = {
    "gelu-exact": ({}, lambda x: jax.nn.gelu(x, approximate=False)),
    "srelu": ({}, lambda x: jax.nn.relu(x) ** 2),
    "gelu": ({"gated": True}, lambda x: jax.nn.gelu(x[..., :32]) * x[..., 32:]),
    "swiglu-step": (
        {"limit": 2},
        lambda x: jax.nn.silu(x[..., :32]).clip(max=2) * x[..., 32:].clip(-2, 2),
    ),
    "situ": ({}, lambda x: jnp.tanh(x[..., :32]) * jax.nn.sigmoid(x[..., :32]) * x[..., 32:]),
}


def assert_within(found, wanted, limit):
    assert found.shape == wanted.shape
    assert np.linalg.norm(wide(found) - wide(wanted)) < limit * np.linalg.norm(wide(wanted))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_call_applies_an_activation(name):
    options, formula = {"activation": name, **ACTIVATIONS[name][0]}, ACTIVATIONS[name][1]
    sums = jnp.asarray(wide(X) @ wide(WEIGHTS).T, jnp.float32)
    wanted = formula(sums)
    assert_within(tj.quantize(sums, "fp32", **options).data, wanted, 1e-5)
    assert_within(tj.gemm(X, WEIGHTS, **options), wanted, 0.01)
    assert_within(tj.grouped_gemm(X, WEIGHTS[None], jnp.array([24]), **options), wanted, 0.01)
    fc2, ids = sample(128, wanted.shape[1], seed=2), jnp.zeros((24, 1), jnp.int32)
    layer = tj.moe(X, ids, ids + 1.0, WEIGHTS[None], fc2[None], **options)
    assert_within(layer, wide(wanted) @ wide(fc2).T, 0.01)


def test_a_format_whose_codes_are_bytes_works_throughout():
    weights = tj.quantize(WEIGHTS, "mxfp6")
    assert weights.data.dtype == jnp.uint8
    assert_within(weights.dequantize(), WEIGHTS, 0.04)
    wrapped = tj.QuantizedArray.from_parts(weights.data, weights.scale_inv, "mxfp6")
    wanted = wide(X) @ wide(weights.dequantize()).T
    assert_within(tj.gemm(X, pickle.loads(pickle.dumps(wrapped))), wanted, 0.004)
    assert_within(tj.gemm(X, weights, format="mxfp6").dequantize(), wanted, 0.04)

    fc1, fc2 = tj.quantize(WEIGHTS[None], "mxfp6"), tj.quantize(sample(1, 128, 32), "mxfp6")
    assert_within(tj.grouped_gemm(X, fc1, jnp.array([24])), wanted, 0.004)
    routing = jnp.zeros((24, 1), jnp.int32), jnp.ones((24, 1))
    plain = tj.moe(X, *routing, fc1.dequantize(), fc2.dequantize())
    assert_within(tj.moe(X, *routing, fc1, fc2), plain, 0.01)
