"""rht_amax, quantize and dequantize against NumPy, under jit and vmap, and their errors."""

import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax_support import (
    assert_close,
    assert_same,
    hadamard_amax,
    integers,
    restored,
    sample,
    stacked,
    wide,
)

import tilecast
import tilecast.jax as tj
from tilecast import Format

STOCHASTIC = Format("mxfp4", stochastic=True)


def cell(value):
    return np.array([value], np.float32)


@pytest.mark.parametrize("axis", [1, 2])
def test_rht_amax_sees_a_matrix_at_flatten_axis(axis):
    x = integers(16, 4, 16)
    matrix = x.reshape(np.prod(x.shape[:axis]), -1)
    expected = cell(np.abs(wide(x)).max()), cell(hadamard_amax(matrix, 0xD7E8))
    assert_same(tj.rht_amax(x, 0xD7E8, True, axis), expected)
    assert_same(jax.jit(lambda x: tj.rht_amax(x, 0xD7E8, True, axis))(x), expected)


def test_rht_amax_without_the_plain_one_and_of_no_rows():
    x = integers(32, 64)
    assert_same(tj.rht_amax(x, 5, False), (None, cell(hadamard_amax(x, 5))))
    assert_same(tj.rht_amax(x[:0]), (cell(0), cell(0)))


def test_mxfp8_has_the_documented_bytes_and_scales_with_the_leading_axes():
    x = sample(2, 3, 64)
    blocks = wide(x).reshape(2, 3, 2, 32)
    scales = 2 ** np.ceil(np.log2(np.abs(blocks).max(-1) / np.float32(448)))
    codes = (blocks / scales[..., None]).astype(jnp.float8_e4m3fn)
    found = tj.quantize(x, "mxfp8")
    assert_same(found.data, codes.reshape(x.shape))
    assert_same(found.scale_inv, scales.astype(jnp.float8_e8m0fnu))
    values = (wide(codes) * scales[..., None]).reshape(x.shape)
    assert_same(found.dequantize(), values.astype(jnp.bfloat16))


def test_subnormals_are_kept_though_xla_flushes_them():
    x = np.full((2, 64), 2.0**-130).astype(jnp.bfloat16)
    assert x.view(np.uint16).all()
    assert_same(tj.quantize(x, "mxfp8").dequantize(), x)


def test_per_tensor_scales_come_from_the_input_a_scale_or_an_amax():
    x = sample(8, 64)
    amax = np.abs(wide(x)).max()
    for options, scale, reported in [
        ({}, np.float32(448) / amax, amax),
        ({"scale": 2.0}, np.float32(2), amax),
        ({"amax": 112.0}, np.float32(4), 112),
    ]:
        found = tj.quantize(x, "fp8-tensor", **options)
        assert_same(found.data, (wide(x) * scale).astype(jnp.float8_e4m3fn))
        assert_same((found.scale_inv, found.amax), (cell(1 / scale), cell(reported)))


def test_nvfp4_is_jaxs_own_fp4_and_loads_from_a_checkpoints_bytes():
    x = sample(8, 64)
    found = tj.quantize(x, "nvfp4")
    assert found.data.dtype == jnp.float4_e2m1fn
    scales = np.repeat(wide(found.scale_inv), 16, -1) * wide(found.amax) / 2688
    assert_close(restored(found), wide(found.data) * scales, 1e-6)
    assert_close(restored(found), x, 0.2)
    nibbles = np.asarray(found.data).view(np.uint8)
    packed, scale_bytes = nibbles[:, ::2] | nibbles[:, 1::2] << 4, np.asarray(found.scale_inv)
    loaded = tj.QuantizedArray.from_parts(
        packed, scale_bytes.view(np.uint8), "nvfp4", amax=found.amax
    )
    assert_same(loaded, found)


def test_the_training_format_has_both_directions_and_the_amaxes_of_rht_amax():
    x = integers(32, 64)
    found = tj.quantize(x, Format("nvfp4", columnwise=True, hadamard=True, hadamard_signs=5))
    assert_same((found.amax, found.columnwise_amax), tj.rht_amax(x, 5))
    assert found.columnwise_data.shape == (64, 32)
    transformed = found.dequantize(jnp.float32, columnwise=True)
    assert np.abs(transformed).max() == pytest.approx(hadamard_amax(x, 5), rel=1e-6)


def test_a_key_decides_stochastic_rounding():
    x = np.tile(np.array([6] + [2.25] * 31, jnp.bfloat16), (64, 2))
    draw = jax.jit(lambda key: tj.quantize(x, STOCHASTIC, key=key))
    first = draw(jax.random.key(1))
    assert_same(draw(jax.random.PRNGKey(1)), first)
    assert (wide(draw(jax.random.key(2)).data) != wide(first.data)).mean() > 0.3
    assert wide(first.data)[x != 6].mean() == pytest.approx(2.25, abs=0.03)
    keys = jax.random.split(jax.random.key(3))
    assert_same(jax.vmap(draw)(keys), stacked([draw(key) for key in keys]))


def test_fusions_give_their_other_results():
    x, residual, gamma = sample(8, 64), sample(8, 64, seed=1), sample(64, seed=2)
    found, total, rsigma = tj.quantize(
        x, "fp32", residual=residual, norm="rms", gamma=gamma, also=("residual_output", "rsigma")
    )
    assert_same(total, x + residual)
    expected = (np.mean(wide(total) ** 2, -1) + 1e-5) ** -0.5
    np.testing.assert_allclose(rsigma, expected, rtol=1e-5)
    assert_close(found.data, wide(total) * expected[:, None] * wide(gamma), 1e-5)


def test_scratch_memory_is_a_result_of_the_custom_call():
    x = integers(40, 64)
    summed = jax.jit(lambda x: tj.quantize(x, "mxfp8", also=["bias_gradient"])[1])
    assert_same(summed(x), wide(x).sum(0))
    assert "xui8>" in summed.lower(x).as_text()


@pytest.mark.parametrize(
    "format", ["mxfp8", "nvfp4", Format("mxfp8", scale_layout="swizzled-128x4")]
)
def test_vmap_equals_a_loop(format):
    x = sample(2, 3, 8, 64)
    quantize = functools.partial(tj.quantize, format=format)
    found = jax.vmap(jax.vmap(quantize), in_axes=1)(x)
    items = [[quantize(x[j, i]) for j in range(2)] for i in range(3)]
    assert_same(found, stacked([stacked(row) for row in items]))
    expected = np.array([[restored(item) for item in row] for row in items])
    assert_same(found.dequantize(jnp.float32), expected)


def test_vmap_shares_unmapped_operands_at_each_level():
    x, scales = sample(2, 8, 64), np.array([1, 2, 4], np.float32)

    def quantize(x, scale):
        return tj.quantize(x, "fp8-tensor", scale=scale)

    found = jax.vmap(jax.vmap(quantize, (None, 0)), (0, None))(x, scales)
    assert_same(found, stacked([stacked([quantize(one, scale) for scale in scales]) for one in x]))


def test_a_named_vmap_axis_shares_one_amax():
    x = sample(2, 8, 64)
    found = jax.vmap(lambda x: tj.quantize(x, "nvfp4", axis_name="i"), axis_name="i")(x)
    assert_same(found.data, tj.quantize(x, "nvfp4").data)


@pytest.mark.parametrize("shape", [(0, 64), (3, 0)])
def test_an_empty_array_has_an_empty_result(shape):
    found = tj.quantize(sample(*shape), "fp8-tensor")
    assert_same((found.amax, found.scale_inv), (cell(0), cell(0)))
    assert found.dequantize().shape == shape


X = sample(8, 64)
BAD_CALLS = [
    (lambda: tj.rht_amax(wide(X)), "x is float32, but must be one of: bfloat16"),
    (lambda: tj.rht_amax(X), "8 rows before axis 1"),
    (lambda: tj.rht_amax(X, flatten_axis=0), "flatten_axis is 0"),
    (lambda: tj.rht_amax(X, flatten_axis=2), "flatten_axis is 2"),
    (lambda: tj.rht_amax(X, 1 << 16), "sign_mask is 65536"),
    (lambda: tj.quantize(X, "fp9"), "format is 'fp9'"),
    (lambda: tj.quantize(X.astype(np.int32), "mxfp8"), "x is int32"),
    (lambda: tj.quantize(X, STOCHASTIC), "only the format is stochastic"),
    (lambda: tj.quantize(X, "mxfp4", key=jax.random.key(0)), "only the key is given"),
    (lambda: tj.quantize(X, "mxfp8", amax=1.0), "amax is given, but is for fp8-tensor and nvfp4"),
    (lambda: tj.quantize(X, "mxfp8", shards=3), "shards is 3, but must divide 8"),
    (lambda: tj.quantize(X, "mxfp8", residual=X[:4]), r"residual has shape \[4, 64\]"),
    (lambda: tj.quantize(X, "mxfp8", norm="rms"), "config.norm is set, but needs config.gamma"),
    (lambda: tj.quantize(X[:, :63], "mxfp4"), "even"),
    (
        lambda: tj.QuantizedArray.from_parts(
            X.view(np.uint8), X[:, :3].copy().view(np.uint8), "mxfp8"
        ).dequantize(),
        r"x.scale_inv has shape \[8, 6\], but .* needs \[8, 4\]",
    ),
]


@pytest.mark.parametrize(("call", "message"), BAD_CALLS, ids=[text for _, text in BAD_CALLS])
def test_bad_arguments_are_refused_while_tracing(call, message):
    with pytest.raises(tilecast.InvalidArgumentError, match=message):
        jax.eval_shape(call)


def test_a_pickle_holds_version_1():
    q = tj.quantize(X, "mxfp8")
    absent = ["amax", "columnwise_data", "columnwise_scale_inv", "columnwise_amax", "shard_rows"]
    state = {"version": 1, "format": "mxfp8", "dtype": X.dtype.name, **dict.fromkeys(absent)}
    state |= {"data": q.data, "scale_inv": q.scale_inv}
    stored = tj.QuantizedArray.__new__(tj.QuantizedArray)
    stored.__setstate__(state)
    assert b"tilecast.jax._" not in pickle.dumps(q)
    for each in (stored, pickle.loads(pickle.dumps(q))):
        assert jax.tree.structure(each) == jax.tree.structure(q)
        assert_same(each.dequantize(), q.dequantize())
    with pytest.raises(tilecast.FileError, match="saved in version 2"):
        stored.__setstate__(state | {"version": 2})


def test_a_derivative_needs_a_rule_of_the_users():
    def loss(x, prepare):
        return (x * tj.quantize(prepare(x), "mxfp8").dequantize()).sum()

    assert_same(jax.grad(loss)(X, jax.lax.stop_gradient), tj.quantize(X, "mxfp8").dequantize())
    with pytest.raises(tilecast.UnsupportedError, match="jax.custom_vjp"):
        jax.grad(loss)(X, jnp.asarray)


def test_what_only_the_handler_finds_is_an_ffi_error():
    with pytest.raises(
        (jax.errors.JaxRuntimeError, ValueError), match="INVALID_ARGUMENT: tilecast_quantize: .*500"
    ):
        jax.block_until_ready(tj.quantize(X, Format("fp8-row", fp8_max=500)))
