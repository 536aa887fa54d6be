"""A call whose like has been seen skips the op's Python. It must give what a first call gives."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch_support import assert_same_bytes, draw_routing, randn, sglang_formula

import tilecast
import tilecast.torch as tc
from tilecast import Format

HADAMARD = Format("nvfp4", columnwise=True, hadamard=True)
INT8_BLOCKS = tc.Program((Path(__file__).parents[2] / "examples" / "int8_blocks.mlir").read_text())


def norm_in_place(x):
    residual = x.flip(0)
    fusions = {"residual": residual, "residual_output": residual, "gamma": x[0].clone()}
    return tc.quantize(x, "fp8-group", norm="rms", **fusions), residual


def bias_gradient(x):
    sums = x.new_empty(256)
    return tc.quantize(x, "fp8-group", bias_gradient=sums), sums


def with_amax(format):
    return lambda x: tc.quantize(x, format, amax=tc.compute_amax(x, format))


def sglang(order, **options):
    def run(x):
        codes = torch.empty_like(x, dtype=torch.float8_e4m3fn)
        scales = x.new_empty_strided((16, 2), order, dtype=torch.float32)
        tc.sgl_per_token_group_quant_fp8(x, codes, scales, 128, 1e-10, -448.0, 448.0, **options)
        return codes, scales

    return run


def product(format):
    def run(x):
        weights = tc.quantize(x.repeat(8, 1), "fp8-block")
        return tc.gemm(tc.quantize(x[:5], "fp8-group"), weights, format=format)

    return run


def layer(x):
    fc1 = tc.quantize(x.repeat(64, 1).view(4, 256, 256) / 16, "fp8-block")
    fc2 = tc.quantize(x.repeat(32, 1).view(4, 256, 128) / 16, "fp8-block")
    return tc.moe(x, *draw_routing(16, 4, x.device, seed=int(x.argmax())), fc1, fc2)


def program(x):
    codes, scales = torch.empty_like(x, dtype=torch.int8), x.new_empty(16, 8, dtype=torch.float16)
    INT8_BLOCKS([x], [codes, scales])
    tc._program._parsed.cache_clear()  # The plan outlives it.
    return codes, scales


def layer_in_place(x):
    y = x.clone()
    fc1, fc2 = x.repeat(32, 1).view(4, 128, 256) / 16, x.repeat(16, 1).view(4, 256, 64) / 16
    return tc.moe(y, *draw_routing(16, 4, x.device), fc1, fc2, out=y)


REPEATED = {
    "lists": lambda x: tc.quantize(x.view(2, 8, 256), "fp8-block").dequantize(),
    "a program": program,
    "accumulating": lambda x: tc.gemm(x, x, out=x[:, :16].clone(), accumulate=True),
    "a layer in place": layer_in_place,
    "groups": lambda x: tc.quantize(x, "fp8-group").dequantize(),
    "current scaling": lambda x: tc.quantize(x, "nvfp4"),
    "strided rows": lambda x: tc.quantize(x.repeat(1, 3)[:, 256:512], "fp8-group"),
    "out": lambda x: tc.quantize(x, "mxfp8", out=tc.quantize(-x, "mxfp8")),
    "in place": norm_in_place,
    "a workspace": bias_gradient,
    "two calls": with_amax("fp8-tensor"),
    "slots within a tensor": with_amax(HADAMARD),
    "sglang": sglang((2, 1)),
    "sglang v2": sglang((4, 2), enable_v2=True),
    "product": product(None),
    "layer": layer,
}
#: PyTorch does a part of each of these.
NOT_REPEATED = {
    "a copied input": lambda x: tc.quantize(x.t().contiguous().t(), "fp8-group"),
    "a copied option": lambda x: tc.quantize(x, "fp8-group", residual=x.t().contiguous().t()),
    "copied scales": sglang((4, 2)),
    "zeroed padding": product(Format("fp8-group", scale_layout="column-major")),
}


@pytest.fixture
def first_calls(monkeypatch):
    """Gets an entry whenever an op runs its Python."""
    seen = []

    class CountedWork(tc._work.Work):
        def __init__(self, beside):
            seen.append(beside.shape)
            super().__init__(beside)

    monkeypatch.setattr(tc._ops, "Work", CountedWork)
    return seen


@pytest.mark.parametrize("name", [*REPEATED, *NOT_REPEATED])
def test_a_later_call_equals_a_first(name, device, first_calls, monkeypatch):
    function = (REPEATED | NOT_REPEATED)[name]
    inputs = [(1 + seed) * randn(16, 256, device=device, seed=seed) for seed in range(3)]
    results = [function(inputs[0])]
    first_calls.clear()
    results += map(function, inputs[1:])
    assert bool(first_calls) == (name in NOT_REPEATED)

    monkeypatch.setattr(tc._work, "plans", tc._work.new_plans())
    monkeypatch.setattr(tc._work.Work, "needs", lambda *_: None)
    assert_same_bytes(tuple(results), tuple(map(function, inputs)))


def test_tensors_that_were_one_may_later_be_two(device):
    x, residual = randn(7, 256, device=device), randn(7, 256, device=device, seed=1)
    tc.quantize(x, "fp8-group", residual=x)
    assert_same_bytes(
        tc.quantize(x, "fp8-group", residual=residual), tc.quantize(x + residual, "fp8-group")
    )


def test_a_later_call_marks_what_it_writes_and_no_more(device):
    for _ in range(2):
        x, residual, total = (randn(6, 256, device=device, seed=seed) for seed in range(3))
        before = [tensor._version for tensor in (x, residual, total)]
        tc.quantize(x, "fp8-group", residual=residual, residual_output=total)
        after = [tensor._version for tensor in (x, residual, total)]
        assert after[:2] == before[:2]
        assert after[2] > before[2]


def test_a_later_call_is_still_checked(device):
    memory = randn(12, 256, device=device)
    x, original = memory[:6], memory.clone()
    tc.quantize(x, "fp8-group", residual=original[:6], residual_output=torch.empty_like(x))
    with pytest.raises(tilecast.InvalidArgumentError, match="overlaps"):
        tc.quantize(x, "fp8-group", residual=original[:6], residual_output=memory[3:9])
    assert torch.equal(memory, original)

    # To Python these two values are equal.
    tc.quantize(x, "fp8-group", gated=False)
    with pytest.raises(TypeError, match="gated"):
        tc.quantize(x, "fp8-group", gated=0)
    endless = []
    endless.append(endless)
    with pytest.raises(TypeError, match="gated"):
        tc.quantize(x, "fp8-group", gated=endless)


@pytest.fixture
def no_plans(monkeypatch):
    monkeypatch.setattr(tc._work, "plans", tc._work.new_plans())


@pytest.mark.usefixtures("no_plans")
def test_views_of_one_tensor_may_later_be_apart(device, first_calls):
    both = randn(6, 512, device=device)
    tc.quantize(both[:, :256], "fp8-group", residual=both[:, 256:])
    for seed in range(2):
        first_calls.clear()
        x, residual = (randn(6, 512, device=device, seed=seed + i)[:, :256] for i in (1, 5))
        q = tc.quantize(x, "fp8-group", residual=residual)
        assert len(first_calls) == 1 - seed
        assert_same_bytes(q.data, sglang_formula(x + residual, 128)[0])


@pytest.mark.usefixtures("no_plans")
def test_planning_ends_with_an_error(device, first_calls):
    x = randn(6, 256, device=device)
    with pytest.raises(tilecast.InvalidArgumentError):
        tc.quantize(x, "fp8-group", residual=x[:3])
    for _ in range(3):
        tc.quantize(x, "fp8-group")
    assert len(first_calls) == 2


@pytest.mark.usefixtures("no_plans")
def test_a_call_inside_another_stays_out_of_its_plan(device, monkeypatch):
    x, total = randn(16, 256, device=device), torch.zeros(16, 16, device=device)
    call = tc._work.Work.call

    def interrupted(*arguments):
        monkeypatch.setattr(tc._work.Work, "call", call)
        tc.gemm(x, x, out=total, accumulate=True)
        call(*arguments)

    monkeypatch.setattr(tc._work.Work, "call", interrupted)
    for _ in range(2):
        tc.gemm(x, x, out=total, accumulate=True)
    assert torch.allclose(total, 3 * tc.gemm(x, x, dtype=torch.float32))


@pytest.mark.usefixtures("no_plans")
def test_threads_make_and_share_plans(device):
    inputs = [randn(4 + seed % 3, 256, device=device, seed=seed) for seed in range(48)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda x: tc.quantize(x, "fp8-group").data, inputs)
    for x, codes in zip(inputs, results, strict=True):
        assert_same_bytes(codes, sglang_formula(x, 128)[0])


@pytest.mark.usefixtures("no_plans")
def test_tuning_accumulates_once_and_stays_out_of_the_plan(device, tmp_path):
    x, total = randn(16, 256, device=device), torch.zeros(16, 16, device=device)
    with tilecast.tuning(tmp_path / "tuning.txt", schedules=2):
        for _ in range(2):
            tc.gemm(x, x, out=total, accumulate=True)
    tc.gemm(x, x, out=total, accumulate=True)
    assert torch.allclose(total, 3 * tc.gemm(x, x, dtype=torch.float32), atol=1e-3)


def test_a_later_call_may_be_less_aligned(device):
    memory = randn(5 * 256 + 1, device=device)
    for x in (memory[:-1].view(5, 256), memory[1:].view(5, 256)):
        assert_same_bytes(tc.quantize(x, "fp8-group").data, sglang_formula(x, 128)[0])


@pytest.mark.parametrize("width", [256, 512], ids=["dense", "strided rows"])
def test_a_negated_view_is_not_taken_for_its_memory(width, device):
    x = randn(9, width, device=device)[:, :256]
    negated, total = torch._neg_view(x), torch.empty_like(x)
    expected = tc.quantize(-x, "fp8-group")
    for _ in range(2):
        assert_same_bytes(tc.quantize(negated, "fp8-group"), expected)
        assert_same_bytes(tc.quantize(x, "fp8-group").data, sglang_formula(x, 128)[0])
        with pytest.raises(tilecast.InvalidArgumentError, match="residual_output is a negated"):
            tc.quantize(x, "fp8-group", residual=x, residual_output=torch._neg_view(total))
        tc.quantize(x, "fp8-group", residual=x, residual_output=total)


def test_calls_work_under_the_transforms_of_torch_func(device):
    def restore(values):
        return tc.quantize(values, "fp8-group").dequantize()

    x = randn(10, 256, device=device)
    expected = restore(x)
    assert_same_bytes(torch.func.functionalize(restore)(x), expected)
    assert_same_bytes(torch.func.grad(lambda y: (y * restore(y.detach())).sum())(x), expected)
    assert_same_bytes(torch.func.grad(lambda y: (y * restore(x)).sum())(x), expected)
