"""Kernels among PyTorch's machinery: plans, autograd, torch.compile and CUDA graphs."""

import copy
import functools
import os
import pickle
import subprocess
import sys

import numpy as np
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


FACTOR = 1.0


class Settings:
    factor = 1.0

    def times(self, x):
        return x * self.factor

    @property
    def doubled(self):
        return 2 * self.factor


def times_global(x):
    return x * FACTOR


def outside_values():
    """Functions of x and a constant, each with what makes it multiply by another number."""
    cell, items, options, settings = 1.0, [[1.0]], {"factor": 1.0}, Settings()
    tensor, array, this = torch.ones(()), np.ones(1), sys.modules[__name__]
    helper, partial = tilecast.kernel(times_global), functools.partial(Settings.times, settings)

    def set_all(factor):
        nonlocal cell
        cell = this.FACTOR = items[0][0] = options["factor"] = settings.factor = factor
        array[0] = tensor.fill_(factor).item()

    functions = {
        "global": lambda x, given: x * FACTOR,
        "module": lambda x, given: x * this.FACTOR,
        "helper": lambda x, given: times_global(x),
        "kernel": lambda x, given: helper(x),
        "closure": lambda x, given: sum(x * cell for _ in range(1)),
        "list": lambda x, given: x * max(max(items)),
        "subscript": lambda x, given: x * options["factor"],
        "get": lambda x, given: x * options.get("factor"),
        "default": lambda x, given, default=settings: x * default.factor,
        "argument": lambda x, given: x * given.factor,
        "passed on": lambda x, given: Settings.times(given, x),
        "method": lambda x, given: settings.times(x),
        "property": lambda x, given: x * given.doubled / 2,
        "partial": lambda x, given: partial(x),
        "tensor": lambda x, given: x * tensor.item(),
        "array": lambda x, given: x * array[0],
    }
    return functions, settings, set_all


@pytest.mark.parametrize("name", outside_values()[0])
def test_a_kernel_follows_what_it_reads_from_outside(name, device, monkeypatch):
    functions, settings, set_all = outside_values()
    kernel, x = tilecast.kernel(functions[name]), torch.ones(2, 8, device=device)
    for factor in (1.0, 3.0):
        set_all(factor)
        assert_close(kernel(x, settings), factor * x)
    settings.unrelated = 1
    monkeypatch.setattr(_kernel, "_first_call", None)
    assert_close(kernel(x, settings), 3 * x)


def test_a_compiled_graph_follows_a_kernels_globals(device, monkeypatch):
    kernel, x = tilecast.kernel(times_global), torch.ones(2, 8, device=device)
    compiled = torch.compile(lambda x: kernel(x), backend="aot_eager", fullgraph=True)
    for factor in (1.0, 3.0):
        monkeypatch.setattr(sys.modules[__name__], "FACTOR", factor)
        assert_close(compiled(x), factor * x)
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_close(compiled(x), factor * x)


def test_numbers_change_without_a_new_plan_but_constants_do_not(device, monkeypatch):
    @tilecast.kernel
    def mix(x, table, unused, power: tl.Constant[int], step, rate: float, shift=1.0):
        rows = table[tl.row_index(x) + step] * rate
        return x**power + rows + shift, x[:, :4].sum(0) * step

    x, table = torch.full((2, 8), 2.0, device=device), torch.randn(9, 8, device=device)

    def check(power, step, rate):
        expected = x**power + table[step : step + 2] * rate + 1, x[:, :4].sum(0) * step
        assert_close(mix(x, table, rate, power, step, rate), expected)
        assert_close(mix(x, rate=rate, step=step, power=power, table=table, unused=0), expected)

    for power in (2, 3):
        check(power, 0, 0.5)
    with pytest.raises(tilecast.InvalidArgumentError, match="integers have 32 bits"):
        mix(x, table, 0.5, 2, 2**31, 0.5)
    monkeypatch.setattr(_kernel, "_first_call", None)
    for step in range(7):
        check(2 + step % 2, step, step / 3)
        check(2, np.int64(step), np.float32(step))


def test_a_plan_tells_the_two_zeros_apart(device):
    x = torch.ones(2, 24, device=device)
    assert [scale(x, zero).signbit().all().item() for zero in (0.0, -0.0, 0.0)] == [0, 1, 0]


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


@pytest.mark.parametrize("compiled", [False, True])
def test_one_tensor_may_be_both_read_and_written(compiled, device):
    def centre(x, out):
        out[...] = x - x.sum(0)
        return x + 1

    kernel = tilecast.kernel(centre)
    run = lambda x, out: kernel(x, out)  # noqa: E731
    run = torch.compile(run, backend="aot_eager", fullgraph=True) if compiled else run
    for out in (0, 1, 0, 1):
        found = [torch.randn(3, 8, device=device) for _ in range(2)]
        expected = [each.clone() for each in found]
        assert_close(
            (run(found[0], found[out]), found), (centre(expected[0], expected[out]), expected)
        )


def test_one_head_and_one_row_are_like_many(device):
    @tilecast.kernel
    def mix(q, k, bias):
        return q.reshape(-1, 16) + k.reshape(-1, 8).tile(2) + bias / bias.shape[0]

    q, k = torch.randn(3, 2, 8, device=device), torch.randn(3, 1, 8, device=device)
    for bias in (torch.randn(rows, 16, device=device) for rows in (3, 1)):
        assert_close(mix(q, k, bias), (q + k).flatten(1) + bias / len(bias))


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


def test_a_float_that_changes_is_not_compiled_for_each_value(device):
    torch.compiler.reset()
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(lambda x, rate: scale(x, rate), backend=backend, fullgraph=True)
    x = torch.randn(2, 24, device=device)
    for step in range(1, 5):
        with torch.compiler.set_stance("fail_on_recompile" if step > 2 else "default"):
            assert_close(compiled(x, 0.1 * step), 0.1 * step * x)


def test_a_mistake_shows_its_line_when_compiled(device):
    wrong = tilecast.kernel(lambda x: x if x > 0 else -x)
    with pytest.raises(Exception, match=r"calls.py:\d+: Python cannot branch"):
        torch.compile(lambda x: wrong(x), fullgraph=True)(torch.ones(2, 8, device=device))


def test_a_kernel_is_copied_and_pickled_like_a_function(device):
    scale(torch.ones(2, 24, device=device), 2.0)
    assert copy.deepcopy(scale) is pickle.loads(pickle.dumps(scale)) is scale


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
