"""Streams, graphs, devices and the process; and results as operands of torch._scaled_mm."""

import os
import subprocess
import sys

import pytest
import torch
from torch_support import assert_same_bytes, draw_routing, randn, relative_error

import tilecast
import tilecast.torch as tc
from tilecast import Format

SWIZZLED = {"scale_layout": "swizzled-128x4"}
SCALED_MM = [
    ("fp8-tensor", "fp8-tensor", 8.9),
    ("fp8-row", "fp8-row", 8.9),
    (Format("fp8-group", scale_layout="column-major"), "fp8-block", 9.0),
    (Format("mxfp8", **SWIZZLED), Format("mxfp8", **SWIZZLED), 10.0),
    (Format("nvfp4", **SWIZZLED), Format("nvfp4", **SWIZZLED), 10.0),
]


def scaled_mm(x, weights):
    return torch._scaled_mm(
        x.data,
        weights.data.t(),
        x.scale_inv,
        weights.scale_inv if weights.scale_inv.itemsize == 1 else weights.scale_inv.t(),
        out_dtype=torch.bfloat16,
    )


@pytest.mark.parametrize(("x_format", "weights_format", "capability"), SCALED_MM, ids=str)
def test_pytorch_accepts_the_dtypes_and_shapes(x_format, weights_format, capability):
    x = tc.quantize(torch.empty(48, 512, device="meta"), x_format)
    weights = tc.quantize(torch.empty(256, 512, device="meta"), weights_format)
    assert scaled_mm(x, weights).shape == (48, 256)


@pytest.mark.gpu
@pytest.mark.parametrize(("x_format", "weights_format", "capability"), SCALED_MM, ids=str)
def test_results_feed_scaled_mm(x_format, weights_format, capability):
    found = float("{}.{}".format(*torch.cuda.get_device_capability()))
    if found < capability or (weights_format == "fp8-block" and found != capability):
        pytest.skip(f"cuBLAS has this format on compute capability {capability}")
    x = tc.quantize(randn(48, 512, device="cuda"), x_format)
    weights = tc.quantize(randn(256, 512, device="cuda"), weights_format)
    y = scaled_mm(x, weights).float()
    if x.format.name == "nvfp4":
        y *= x.amax * weights.amax / 2688**2
    assert relative_error(y, x.dequantize(y.dtype) @ weights.dequantize(y.dtype).T) < 0.004


def layer_arguments(seed):
    x = randn(24, 256, device="cuda", seed=seed)
    counts = torch.tensor([seed, 9, 0, 15 - seed], device="cuda")
    return x, counts, *draw_routing(24, 4, "cuda", seed)


@pytest.fixture
def layer():
    fc1 = tc.quantize(randn(4, 256, 256, device="cuda") / 16, "fp8-block")
    fc2 = tc.quantize(randn(4, 256, 128, device="cuda") / 16, "fp8-block")
    fp4 = tc.quantize(randn(128, 256, device="cuda"), "nvfp4")

    def run(x, counts, ids, shares):
        groups = tc.quantize(x, "fp8-group")
        return (
            groups.dequantize(),
            tc.gemm(tc.quantize(x, "nvfp4"), fp4),
            tc.grouped_gemm(groups, fc1, counts),
            tc.moe(x, ids, shares, fc1, fc2),
        )

    return run


@pytest.mark.gpu
def test_all_work_goes_on_the_current_stream(layer):
    arguments = layer_arguments(1)
    expected = layer(*arguments)
    late = [torch.zeros_like(argument) for argument in arguments]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # On any other stream, kernels would meet the zeros.
        for tensor, argument in zip(late, arguments, strict=True):
            tensor.copy_(argument)
        assert_same_bytes(layer(*late), expected)


@pytest.mark.gpu
def test_a_graph_follows_new_values_counts_and_ids(layer):
    static = layer_arguments(1)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = layer(*static)
    for seed in (2, 3):
        arguments = layer_arguments(seed)
        for tensor, argument in zip(static, arguments, strict=True):
            tensor.copy_(argument)
        graph.replay()
        assert_same_bytes(results, layer(*arguments))


@pytest.mark.gpu
def test_a_first_call_is_captured_and_each_replay_has_new_random_bits():
    x = randn(8, 1312, device="cuda")  # No other test has this width.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        values = tc.quantize(x, Format("mxfp4", stochastic=True)).dequantize()
    graph.replay()
    first = values.clone()
    graph.replay()
    assert not torch.equal(first, values)
    assert max(relative_error(first, x), relative_error(values, x)) < 0.2


@pytest.mark.gpu
def test_calls_are_captured_under_the_stream_ordered_allocator():
    script = """
import torch, tilecast.torch as tc
assert torch.cuda.get_allocator_backend() == "cudaMallocAsync"
def randn(*shape):
    return torch.randn(*shape, dtype=torch.bfloat16, device="cuda")
x, fc1, fc2 = randn(8, 256), randn(4, 256, 256) / 16, randn(4, 256, 128) / 16
ids, shares = torch.randint(4, (8, 2), device="cuda"), randn(8, 2).float()
weights = tc.quantize(randn(128, 256), "fp8-tensor")
def run():
    product = tc.gemm(tc.quantize(x * 2, "fp8-tensor"), weights)
    return torch.cat([product, tc.moe(x * 2, ids, shares, fc1, fc2)], 1)
expected, graph = run(), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    result = run()
graph.replay()
assert torch.equal(result, expected)
# Once the graph has run, its memory serves calls outside it.
assert torch.equal(*(tc.quantize(it, "fp8-row").dequantize() for it in (result, expected)))
print("same")
"""
    environment = {**os.environ, "PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    environment.pop("PYTORCH_ALLOC_CONF", None)
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert result.stdout == "same\n", result.stderr


@pytest.mark.gpu
def test_inductors_own_graphs(layer):
    compiled = torch.compile(layer, mode="reduce-overhead", fullgraph=True)
    for seed in range(4):
        arguments = layer_arguments(seed)
        assert_same_bytes(compiled(*arguments), layer(*arguments))
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


@pytest.mark.gpu
def test_the_emulator_and_the_gpu_serve_one_process_but_not_one_call():
    x = randn(8, 256, device="cpu")
    assert_same_bytes(tc.quantize(x.cuda(), "fp8-group"), tc.quantize(x, "fp8-group"))
    with pytest.raises(tilecast.InvalidArgumentError, match="residual.* is host memory"):
        tc.quantize(x.cuda(), "fp8-group", residual=x)
    with pytest.raises(tilecast.InvalidArgumentError, match="residual.* is GPU memory"):
        tc.quantize(x, "fp8-group", residual=x.cuda())


@pytest.mark.gpu
def test_a_tensor_on_another_gpu_than_the_current_one():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    x = randn(8, 256, device="cuda:0")
    assert_same_bytes(tc.quantize(x.to("cuda:1"), "fp8-group"), tc.quantize(x, "fp8-group"))
    assert torch.cuda.current_device() == 0


@pytest.mark.gpu
def test_a_child_uses_cuda_after_the_import_and_exits_silently_with_a_live_graph():
    script = """
import os, sys, torch, tilecast.torch as tc
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
x, graph = torch.ones(8, 256, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    q = tc.quantize(x, "fp8-group")
graph.replay()
print(q.dequantize().sum().item())
"""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stdout, result.stderr) == (0, "2048.0\n", "")
