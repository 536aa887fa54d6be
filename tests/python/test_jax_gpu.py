"""What only XLA's GPU backend has: the initialize stage, and command buffers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax_support import assert_same, moe_problem, sample

import tilecast
import tilecast.jax as tj
from tilecast import Format


@pytest.fixture(autouse=True)
def needs_gpu():
    if jax.default_backend() != "gpu":
        pytest.skip("needs a GPU")


def loaded_kernels():
    counters = tilecast.counters()
    return counters.compiles + counters.disk_hits + counters.pack_hits


def test_kernels_are_loaded_before_their_call_first_runs():
    x = sample(4, 32 * 37)  # No other test has this width.

    @jax.jit
    def maybe(wanted, x):
        return jax.lax.cond(wanted, lambda x: tj.quantize(x, "mxfp8").dequantize(), lambda x: x, x)

    before = loaded_kernels()
    assert_same(maybe(False, x), x)
    assert loaded_kernels() == before + 2
    assert_same(maybe(True, x), tj.quantize(x, "mxfp8").dequantize())
    assert loaded_kernels() == before + 2


def test_a_command_buffer_replays_with_new_inputs(tmp_path):
    (x, *rest), _ = moe_problem()

    def step(x, key, sizes, ids, routing_weights, fc1, fc2):
        quantized, sums = tj.quantize(
            x, Format("nvfp4", stochastic=True), key=key, also=["bias_gradient"]
        )
        delayed = tj.quantize(x, "fp8-tensor", scale=2.0)
        grouped = tj.grouped_gemm(x, fc1, sizes)
        layer = tj.moe(x, ids, routing_weights, fc1, fc2)
        return quantized, sums, delayed, grouped, layer, tj.rht_amax(x, 5)

    captured = jax.jit(
        step,
        compiler_options={
            "xla_gpu_enable_command_buffer": "FUSION,CUSTOM_CALL",
            "xla_gpu_graph_min_graph_size": 1,
            "xla_dump_to": str(tmp_path),
        },
    )
    direct = jax.jit(step, compiler_options={"xla_gpu_enable_command_buffer": ""})
    for turn in range(4):
        smaller = (sample(*x.shape, seed=turn) / 2**turn).astype(jnp.bfloat16)
        arguments = smaller, jax.random.key(turn), np.array([turn, 5, 0, 7], np.int32), *rest
        assert_same(captured(*arguments), direct(*arguments))

    [dump] = tmp_path.glob("*jit_step*thunk_sequence_after*")
    thunks = dump.read_text().splitlines()
    calls = [line for line in thunks if "kCustomCall" in line]
    assert len(calls) == 6
    assert all(line[0].isspace() for line in calls), "a call is outside the command buffer"
