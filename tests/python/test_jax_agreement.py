"""Shapes that agree only by chance, results that share memory, and derivatives that are missing."""

import dataclasses
import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from jax_support import (
    assert_close,
    assert_same,
    moe_problem,
    ragged_product,
    restored,
    sample,
    wide,
)

import tilecast
import tilecast.jax as tj
from tilecast import Format
from tilecast.jax._partition import largest_amax

from_parts = tj.QuantizedArray.from_parts
SWIZZLED = Format("mxfp8", scale_layout="swizzled-128x4")
X, WEIGHTS, SIZES = sample(8, 128), sample(64, 128, seed=1), np.array([3, 5])
LAYER = moe_problem()[0]


def quantize_each(matrices, format):
    return jax.vmap(functools.partial(tj.quantize, format=format))(matrices)


def with_scales(x, format, change):
    q = tj.quantize(x, format)
    return from_parts(q.data, change(q.scale_inv), format)


def with_transposed_amaxes():
    q = jax.vmap(lambda x: quantize_each(x, "nvfp4"))(sample(2, 3, 4, 32))
    return dataclasses.replace(q, amax=q.amax.swapaxes(0, 1))


BAD_CALLS = [
    (lambda: tj.grouped_gemm(X, sample(2, 64, 128), SIZES, bias=sample(64, 2)), r"needs \[2, 64\]"),
    (lambda: tj.moe(*LAYER, fc2_bias=sample(64, 4)), r"fc2_bias has shape \[64, 4\]"),
    (lambda: tj.moe(*LAYER, swiglu_alpha=np.ones((2, 2))), "a number or a vector"),
    (lambda: tj.moe(LAYER[0][:8], *LAYER[1:]), r"expert_ids has shape \[16, 2\]"),
    (
        lambda: with_scales(sample(2, 3, 64), "mxfp8", lambda s: s.swapaxes(0, 1)).dequantize(),
        r"scale_inv has shape \[3, 2, 2\]",
    ),
    (
        lambda: with_scales(sample(2, 16, 64), "fp8-row", lambda s: s[..., 0].T).dequantize(),
        r"scale_inv has shape \[16, 2\]",
    ),
    (lambda: with_transposed_amaxes().dequantize(), r"amax has shape \[3, 2, 1\]"),
    (lambda: tj.gemm(X, WEIGHTS, format="nvfp4"), "nvfp4 needs amax"),
    (lambda: tj.moe(*LAYER, moe_format="nvfp4"), "needs fc1_calibration and fc2_calibration"),
    (lambda: tj.moe(*LAYER, moe_format="nvfp4", fc1_calibration=1.0), "needs fc2_calibration"),
    (
        lambda: tj.quantize(WEIGHTS, Format("nvfp4", columnwise=True, hadamard=True), amax=1.0),
        "needs columnwise_amax",
    ),
]


@pytest.mark.parametrize(("call", "message"), BAD_CALLS, ids=[text for _, text in BAD_CALLS])
def test_what_would_be_misread_is_refused(call, message):
    with pytest.raises(tilecast.InvalidArgumentError, match=message):
        jax.eval_shape(call)


@pytest.mark.parametrize("shape", [(6,), (6, 1), (2, 3), (1, 2, 3, 1)])
def test_scales_may_merge_axes_or_leave_out_one_of_1(shape):
    x = sample(2, 3, 64)
    found = with_scales(x, "fp8-row", lambda scales: scales.reshape(shape))
    assert_same(restored(found), restored(tj.quantize(x, "fp8-row")))


def test_experts_scales_must_show_where_their_padding_is():
    weights = sample(2, 80, 128)
    each, flat = quantize_each(weights, SWIZZLED), tj.quantize(weights, SWIZZLED)
    expected = ragged_product(X, restored(each), SIZES)
    for experts in (
        each,
        flat,
        from_parts(each.data, each.scale_inv, SWIZZLED),
        from_parts(flat.data, flat.scale_inv[None], SWIZZLED),
    ):
        assert_close(tj.grouped_gemm(X, experts, SIZES), expected)
    unclear = from_parts(each.data, each.scale_inv.reshape(256, 4), SWIZZLED)
    with pytest.raises(tilecast.InvalidArgumentError, match=r"\[2, 128, 4\].*\[1, 256, 4\]"):
        tj.grouped_gemm(X, unclear, SIZES)


@pytest.mark.parametrize(("format", "rows"), [(SWIZZLED, 80), ("fp8-block", 240)])
def test_no_call_guesses_how_a_stacks_scales_lie(format, rows):
    flat = tj.quantize(sample(2, rows, 128), format)
    unclear = from_parts(flat.data, flat.scale_inv, format)
    with pytest.raises(tilecast.InvalidArgumentError, match="can be read in two ways"):
        unclear.dequantize()

    state = unclear.__getstate__()
    del state["fixed_width"]
    first_release = object.__new__(tj.QuantizedArray)
    first_release.__setstate__(state)
    for clear in (from_parts(flat.data, flat.scale_inv[None], format), first_release):
        assert_same(restored(clear), restored(flat))


def test_experts_that_end_in_short_blocks_keep_their_own_scales():
    weights = quantize_each(sample(2, 240, 128), "fp8-block")
    x = tj.quantize(X, "fp8-group")
    expected = ragged_product(restored(x), restored(weights), SIZES)
    assert_close(tj.grouped_gemm(x, weights, SIZES), expected)


def on_two_cpus(function, spec, **options):
    mesh = Mesh(np.array(jax.devices("cpu")[:2]), ("a",))
    return jax.shard_map(function, mesh=mesh, **{"in_specs": spec, "out_specs": spec} | options)


@pytest.mark.parametrize(("format", "width"), [("fp8-group", 240), (SWIZZLED, 256)])
def test_a_width_whose_scales_would_fall_out_of_step_is_neither_joined_nor_cut(format, width):
    x, columns = sample(128, width), P(None, "a")
    quantize = functools.partial(tj.quantize, format=format)
    with pytest.raises(tilecast.InvalidArgumentError, match=f"was quantized {width // 2} wide"):
        jax.eval_shape(lambda x: on_two_cpus(quantize, columns)(x).dequantize(), x)
    with pytest.raises(tilecast.InvalidArgumentError, match=f"was quantized {width} wide"):
        jax.eval_shape(lambda x: on_two_cpus(tj.dequantize, columns)(quantize(x)), x)


def test_whole_blocks_are_joined_along_the_width():
    x = sample(8, 256)
    quantize = functools.partial(tj.quantize, format="fp8-group")
    assert_same(on_two_cpus(quantize, P(None, "a"))(x), quantize(x))


def test_a_pickle_with_no_fixed_width_gets_it():
    q = tj.quantize(X, SWIZZLED)
    state = q.__getstate__()
    assert state.pop("fixed_width") == 128
    stored = tj.QuantizedArray.__new__(tj.QuantizedArray)
    stored.__setstate__(state)
    assert_same(stored, q)
    assert_same(pickle.loads(pickle.dumps(q)), q)


def test_nvfp4_with_no_amax_has_a_global_scale_of_1():
    q = tj.quantize(WEIGHTS, "nvfp4", amax=2688.0)
    bare = pickle.loads(pickle.dumps(from_parts(q.data, q.scale_inv, "nvfp4")))
    assert_same(restored(bare), restored(q))
    assert_close(tj.gemm(X, bare), wide(X) @ restored(q).T)


@pytest.mark.parametrize("call", [tj.quantize, functools.partial(tj.gemm, weights=WEIGHTS)])
def test_a_result_outlives_the_amax_that_it_was_given(call):
    amax = jnp.array([2000.0])
    found = call(X, format="nvfp4", amax=amax)
    assert found.amax.unsafe_buffer_pointer() != amax.unsafe_buffer_pointer()
    amax.delete()
    assert found.amax == 2000


@pytest.mark.parametrize("shard", [0, 1])
def test_an_amax_over_shards_keeps_a_nan(shard):
    amaxes = np.ones(2, np.float32)
    amaxes[shard] = np.nan
    largest = on_two_cpus(lambda amax: largest_amax(amax, "a"), P("a"), out_specs=P())
    assert np.isnan(largest(amaxes)).all()


CALLS = {
    "quantize": lambda x: tj.quantize(x, "bf16", activation="relu").data,
    "dequantize": lambda x: from_parts(
        x.astype(jnp.float8_e4m3fn), np.ones(1, np.float32), "fp8-tensor"
    ).dequantize(),
    "rht_amax": lambda x: tj.rht_amax(x)[1],
    "gemm": lambda x: tj.gemm(LAYER[0], LAYER[3][0], bias=x[0]),
    "grouped_gemm": lambda x: tj.grouped_gemm(x, LAYER[3], np.ones(4, int)),
    "moe": lambda x: tj.moe(*LAYER[:2], x[:, :2], *LAYER[3:]),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("transform", [jax.jit, jax.checkpoint, jax.vmap])
def test_a_derivative_names_the_call_that_has_none(name, transform):
    x = LAYER[0][None] if transform is jax.vmap else LAYER[0]
    gradient = jax.grad(lambda x: x.sum() + transform(CALLS[name])(x).sum())
    with pytest.raises(tilecast.UnsupportedError, match=rf"tilecast\.jax\.{name}: .* derivative"):
        jax.eval_shape(gradient, x)
