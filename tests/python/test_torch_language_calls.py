"""Kernels among PyTorch's machinery: plans, autograd, torch.compile and CUDA graphs."""

import os
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

import tilecast
import tilecast.language as tl
import tilecast.torch as tc
from tilecast.torch import _kernel

TRACED = []


@tilecast.kernel
def scale(x, factor, *, negate=False):
    TRACED.append(x.shape[-1])
    return -x * factor if negate else x * factor


@tilecast.kernel
def add_and_quantize(x, residual, format):
    residual[...] += x
    return tl.quantize(residual, format), residual.sum(-1)


def test_rows_and_numbers_are_open_but_widths_and_constants_are_not(device):
    TRACED.clear()
    calls = [(3, 24, 2.0, False), (5, 24, 0.5, False), (3, 40, 2.0, False), (3, 24, 2.0, True)]
    for rows, width, factor, negate in calls * 2:
        x = torch.randn(rows, width, device=device)
        assert_close(scale(x, factor, negate=negate), x * (-factor if negate else factor))
    assert TRACED == [24, 40, 24]


def test_a_warm_call_runs_its_plan_and_counts_its_writes(device, monkeypatch):
    formats = tilecast.Format("fp8-group", group_size=32), "mxfp8"
    x, residual = (torch.ones(2, 64, device=device) for _ in range(2))
    for format in formats:
        add_and_quantize(x, residual, format)
    monkeypatch.setattr(_kernel, "_first_call", None)
    for total, format in enumerate(formats, 4):
        version = residual._version
        q, sums = add_and_quantize(x.clone(), residual, format)
        assert residual._version > version and x._version == 0
        assert_close((q.dequantize(), sums), (total * x, 64 * total * x[:, :1]))


def test_strided_arguments_are_read_and_written_where_they_lie(device):
    @tilecast.kernel
    def copy(source, target):
        target[...] = source

    source, wide = torch.randn(16, 3, device=device).t(), torch.zeros(3, 40, device=device)
    for _ in range(2):
        copy(source.mul_(2), wide[:, 3:19])
        assert_close(wide, torch.nn.functional.pad(source, (3, 21)))


def test_a_kernel_is_a_helper_inside_another(device):
    x = torch.randn(2, 8, device=device)
    assert_close(tilecast.kernel(lambda x: scale(x, 3) + 1)(x), 3 * x + 1)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_backward_pass_through_a_kernel_raises(compiled, device):
    def loss(x):
        return scale(x, 2.0).sum()

    x = torch.randn(2, 24, device=device, requires_grad=True)
    result = (torch.compile(loss, fullgraph=True, backend="aot_eager") if compiled else loss)(x)
    with pytest.raises(tilecast.UnsupportedError, match="scale: it has no gradient"):
        result.backward()


def test_a_leaf_that_requires_a_gradient_is_not_overwritten(device):
    x = torch.ones(2, 64, device=device)
    with pytest.raises(tilecast.InvalidArgumentError, match="overwrite a leaf"):
        add_and_quantize(x, x.clone().requires_grad_(), "mxfp8")


@pytest.mark.parametrize("format", ["mxfp4", tilecast.Format("fp8-group", group_size=32)], ids=str)
def test_a_compiled_graph_gives_the_eager_results(format, device):
    def layer(x, residual, factor):
        q, sums = add_and_quantize(scale(x + 1, factor=factor), residual, format)
        return q.dequantize() + sums + residual

    torch.compiler.reset()
    # Inductor would take half a minute on the CPU.
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(layer, backend=backend, fullgraph=True, dynamic=True)
    for rows in (3, 5):
        x, residual = (torch.randn(rows, 64, device=device) for _ in range(2))
        expected = residual.clone()
        with torch.compiler.set_stance("fail_on_recompile" if rows == 5 else "default"):
            assert_close(compiled(x, residual, 2.0), layer(x, expected, 2.0))
        assert_close(residual, expected)


def test_a_mistake_shows_its_line_when_compiled(device):
    wrong = tilecast.kernel(lambda x: x if x > 0 else -x)
    with pytest.raises(Exception, match=r"calls.py:\d+: Python cannot branch"):
        torch.compile(lambda x: wrong(x), fullgraph=True)(torch.ones(2, 8, device=device))


def test_meta_tensors_give_shapes():
    x = torch.empty(2, 3, 64, device="meta")
    q, sums = add_and_quantize(x, x.clone(), "nvfp4")
    assert isinstance(q, tc.QuantizedTensor) and (q.shape, sums.shape) == (x.shape, (2, 3, 1))


def test_tuning_writes_in_place_only_once(device, tmp_path):
    @tilecast.kernel
    def count(x):
        x[...] += 1

    x = torch.zeros(4, 1152, device=device)
    with tilecast.tuning(tmp_path / "tuning.txt", schedules=3) as results:
        count(x)
    assert [(each.schedules, each.wrong) for each in results] == [(3, 0)]
    assert (x == 1).all()


def test_a_recorded_kernel_is_packed_with_all_its_sections(device, tmp_path):
    script = f"""import torch, tilecast
x = torch.ones(3, 1408, device="{device}")
doubled, cut = tilecast.kernel(lambda x: (2 * x, x[:, :8] + x.sum(0)[:, 8:16]))(x)
assert (doubled == 2).all() and (cut == 4).all()"""
    manifest, pack = tmp_path / "job.txt", tmp_path / "job.pack"
    arch = "emulator" if device == "cpu" else "{}.{}".format(*torch.cuda.get_device_capability())
    environment = {**os.environ, "TILECAST_RECORD": str(manifest)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=300)
    build = ["pack", "build", manifest, "-o", pack, "--arch", arch]
    subprocess.run([sys.executable, "-m", "tilecast", *build], check=True, timeout=300)
    tilecast.load_pack(pack)
    before = tilecast.counters()
    exec(script, {})
    after = tilecast.counters()
    assert after.pack_hits >= before.pack_hits + 3 and after.misses == before.misses


@pytest.mark.gpu
def test_a_cuda_graph_replays_a_kernel_with_scratch_memory():
    centre = tilecast.kernel(lambda x: x - x.mean(0))
    x, graph = torch.randn(300, 1024, device="cuda"), torch.cuda.CUDAGraph()
    centre(x)
    with torch.cuda.graph(graph):
        y = centre(x)
    x.normal_()
    graph.replay()
    assert_close(y, x - x.mean(0))
