"""Users' epilogues in GEMMs and layers, against plain PyTorch."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from torch_support import assert_same_bytes, draw_routing, randn, relative_error

import tilecast
import tilecast.language as tl
import tilecast.torch as tc


def whole(*shape, device, dtype=torch.bfloat16):
    """Small whole numbers, whose products and sums are exact."""
    return (randn(*shape, device=device) * 1.5).round().to(dtype)


@tilecast.epilogue
def affine(x, residual, by_row, by_column, factor):
    return x * by_row[..., None] + residual * factor - by_column


@tilecast.epilogue
def head_norm(x, weight):
    factor = tl.rsqrt((x * x).mean(-1, block=64) + 1e-6)
    return x * factor * weight.tile(x.shape[-1] // 64), factor, x.to("bf16")


@tilecast.epilogue
def shifted_product(gate, up, shift):
    return (gate + shift) * up


@tilecast.epilogue
def to_cache(x, cache, slots):
    cache[slots] = x
    return -x


@pytest.mark.parametrize("main_loop", ["hopper", "portable"])
def test_operands_of_every_shape(device, main_loop):
    if main_loop == "hopper" and device == "cuda" and torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("needs Hopper")
    x, weights = whole(2, 5, 64, device=device), whole(48, 64, device=device)
    bias, by_column = whole(2, 48, device=device)
    for factor in (2.0, 2.0, -0.5):
        residual = whole(2, 5, 96, device=device)[..., 48:] + factor
        by_row = whole(2, 5, device=device, dtype=torch.int32)
        bound = affine(residual, by_row, by_column, factor=factor)
        found = tc.gemm(
            x, weights, bias=bias, epilogue=bound, dtype=torch.float32, main_loop=main_loop
        )
        product = x.float() @ weights.float().T + bias
        assert torch.equal(found, product * by_row[..., None] + residual * factor - by_column)


def test_extra_outputs_follow_a_quantized_result(device):
    x, weights = whole(9, 64, device=device), whole(128, 64, device=device)
    weight = randn(64, device=device)
    result, factor, raw = tc.gemm(x, weights, epilogue=head_norm(weight), dtype=torch.float32)
    product = x.float() @ weights.float().T
    heads = product.view(9, 2, 64)
    assert_close(factor, torch.rsqrt(heads.square().mean(-1) + 1e-6))
    assert_close(result, torch.rms_norm(heads, [64], weight.float(), 1e-6).flatten(1))
    assert torch.equal(raw, product.bfloat16())
    quantized, *_ = tc.gemm(x, weights, epilogue=head_norm(weight), format="mxfp8")
    assert torch.equal(quantized.dequantize(), tc.quantize(result, "mxfp8").dequantize(x.dtype))


def test_it_may_write_to_an_argument_and_add_to_out(device):
    x, weights = whole(3, 64, device=device), whole(48, 64, device=device)
    cache, out = x.new_zeros(6, 48, dtype=torch.float32), x.new_ones(3, 48, dtype=torch.float32)
    slots = torch.tensor([4, -1, 0], device=device)
    assert tc.gemm(x, weights, epilogue=to_cache(cache, slots), out=out, accumulate=True) is out
    product, expected = x.float() @ weights.float().T, torch.zeros_like(cache)
    expected[[4, 0]] = product[[0, 2]]
    assert torch.equal(cache, expected) and torch.equal(out, 1 - product)


def test_its_writes_survive_compiling(device):
    def run(x, weights, cache, slots):
        return tc.gemm(x, weights, epilogue=to_cache(cache, slots)), cache + 1

    x, weights = whole(3, 64, device=device), whole(48, 64, device=device)
    caches, slots = x.new_zeros(2, 6, 48).unbind(), torch.tensor([4, -1, 0], device=device)
    backend = "inductor" if device == "cuda" else "aot_eager"
    found = torch.compile(run, backend=backend, fullgraph=True)(x, weights, caches[0], slots)
    assert_same_bytes((*found, caches[0]), (*run(x, weights, caches[1], slots), caches[1]))


@pytest.mark.parametrize("compiled", [False, True])
def test_an_epilogue_follows_what_it_reads_from_outside(device, compiled):
    x, settings = whole(16, 64, device=device), {}
    scaled = tilecast.epilogue(lambda y: y * settings["factor"])

    def run(x):
        return tc.gemm(x, x, epilogue=scaled(), dtype=torch.float32)

    call = torch.compile(run, backend="aot_eager", fullgraph=True) if compiled else run
    for settings["factor"] in (2.0, 2.0, 3.0):
        assert torch.equal(call(x), settings["factor"] * (x.float() @ x.float().T))


def test_fp8_operands_are_scaled_first(device):
    x = tc.quantize(randn(5, 128, device=device), "fp8-row")
    weights = tc.quantize(randn(32, 128, device=device), "fp8-row")
    squared = tilecast.epilogue(lambda x: x * x)
    plain = tc.gemm(x, weights, dtype=torch.float32)
    assert_close(tc.gemm(x, weights, epilogue=squared, dtype=torch.float32), plain * plain)


def test_a_grouped_gemm_has_a_row_for_each_expert(device):
    x, weights = whole(7, 64, device=device), whole(3, 64, 64, device=device)
    shift, counts = whole(3, 1, 32, device=device), torch.tensor([3, 0, 4], device=device)
    found = tc.grouped_gemm(
        x, weights, counts, epilogue=shifted_product(shift), gated=True, dtype=torch.float32
    )
    experts = torch.repeat_interleave(counts)
    gate, up = torch.einsum("rk,rnk->rn", x.float(), weights[experts].float()).chunk(2, -1)
    assert torch.equal(found, (gate + shift[experts, 0]) * up)


def test_a_routing_lets_it_gather_by_token(device):
    x, weights = whole(7, 64, device=device), whole(3, 32, 64, device=device)
    ids, extra = draw_routing(7, 3, device)[0], whole(7, 32, device=device)
    routing = tc.route(ids, 3, tile_size=8)
    add = tilecast.epilogue(lambda x, extra, tokens: (x + extra[tokens], x))
    bound = add(extra, routing.route_map)
    total, product = tc.grouped_gemm(x, weights, routing, gather=True, epilogue=bound)
    expected = torch.einsum("tk,tenk->ten", x.float(), weights[ids].float())
    assert torch.equal(product[routing.inverse_map], expected)
    assert torch.equal(total[routing.inverse_map], (expected + extra[:, None]).bfloat16())


def test_it_is_a_layers_activation(device):
    x, (ids, shares) = randn(6, 64, device=device), draw_routing(6, 3, device)
    fc1, fc2 = randn(3, 64, 64, device=device) / 8, randn(3, 64, 32, device=device) / 8
    shift = randn(3, 1, 32, device=device)
    found = tc.moe(x, ids, shares, fc1, fc2, activation=shifted_product(shift), gated=True)
    gate, up = torch.einsum("tk,tenk->ten", x.float(), fc1[ids].float()).chunk(2, -1)
    hidden = (gate + shift[ids, 0]) * up
    expected = torch.einsum("tei,tehi,te->th", hidden, fc2[ids].float(), shares)
    assert relative_error(found, expected) < 0.01
    with pytest.raises(tilecast.InvalidArgumentError, match="orders the rows by itself"):
        tc.moe(x, ids, shares, fc1, fc2, activation=shifted_product(x[:2, :32]), gated=True)


def test_a_repeated_call_runs_no_python_and_follows_its_tensors(device, monkeypatch):
    x, weights = whole(3, 64, device=device), whole(64, 64, device=device)
    shift = whole(32, device=device)
    first = tc.gemm(x, weights, epilogue=shifted_product(shift), gated=True)
    monkeypatch.setattr(tc._epilogues.WithEpilogue, "_specialize", None)
    assert_same_bytes(tc.gemm(x, weights, epilogue=shifted_product(shift + 0), gated=True), first)
    other = tc.gemm(x, weights, epilogue=shifted_product(shift + 1), gated=True)
    gate, up = (x.float() @ weights.float().T).chunk(2, -1)
    assert torch.equal(other, ((gate + shift + 1) * up).bfloat16())


def test_its_numbers_change_without_a_new_plan(device, monkeypatch):
    @tilecast.epilogue
    def mix(gate, up, factor, power: tl.Constant[int], shift):
        return gate * factor + up * power + shift

    x, weights = whole(3, 64, device=device), whole(64, 64, device=device)
    gate, up = (x.float() @ weights.float().T).chunk(2, -1)
    monkeypatch.setattr(tc._work, "plans", None)
    for step in range(6):
        if step == 2:
            monkeypatch.setattr(tc._epilogues.WithEpilogue, "_specialize", None)
        found = tc.gemm(x, weights, epilogue=mix(step / 2, step % 2, shift=-step), gated=True)
        assert torch.equal(found, (gate * step / 2 + up * (step % 2) - step).bfloat16())


@pytest.mark.gpu
def test_it_replays_in_a_cuda_graph(device):
    x, weights = whole(3, 64, device=device), whole(64, 64, device=device)
    shift, graph = whole(32, device=device), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = tc.gemm(x, weights, epilogue=shifted_product(shift), gated=True)
    shift += 1
    graph.replay()
    assert torch.equal(found, tc.gemm(x, weights, epilogue=shifted_product(shift), gated=True))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x / x.sum(-1), r"not within longer ones or whole rows\n.*x / x.sum"),
        (lambda x: tl.swap_halves(x, 256), r"up to 128 columns.*\n.*swap_halves"),
        (lambda x: (x, x.sum(0)), r"across rows.*\n.*x.sum\(0\)"),
        (lambda x: x[..., :16], "must return 512 columns"),
        (lambda x: (x, tl.quantize(x, "mxfp8")), "give the GEMM format="),
    ],
)
def test_what_it_cannot_do_is_refused_at_its_line(device, function, message):
    x, weights = whole(3, 64, device=device), whole(512, 64, device=device)
    with pytest.raises(tilecast.InvalidArgumentError, match=rf"epilogues.py:\d+: .*{message}"):
        tc.gemm(x, weights, epilogue=tilecast.epilogue(function))


def test_wrong_calls_are_refused(device):
    x, weights = whole(3, 64, device=device), whole(64, 64, device=device)
    with pytest.raises(TypeError, match=r"@tilecast\.epilogue"):
        tc.gemm(x, weights, epilogue=lambda x: x)
    with pytest.raises(tilecast.InvalidArgumentError, match=r"shift has \[2\] rows"):
        tc.gemm(x, weights, epilogue=shifted_product(x[:2, :32]), gated=True)
    with pytest.raises(tilecast.InvalidArgumentError, match="takes its place"):
        tc.gemm(x, weights, epilogue=tilecast.epilogue(lambda x: x), activation="gelu")


def test_it_is_tuned(device, tmp_path):
    x, weights = whole(3, 64, device=device), whole(64, 64, device=device)
    bound = shifted_product(whole(3, 32, device=device))
    expected = tc.gemm(x, weights, epilogue=bound, gated=True)
    with tilecast.tuning(tmp_path / "tuning", schedules=2) as results:
        assert_same_bytes(tc.gemm(x, weights, epilogue=bound, gated=True), expected)
    assert [("epilogue=" in each.spec, each.wrong) for each in results] == [(True, 0)]
    tilecast.load_tuning(tmp_path / "tuning")


def test_a_layer_is_recorded_with_its_text_and_tuned_from_that(device, tmp_path):
    manifest, tuning = tmp_path / "manifest", tmp_path / "tuning"
    script = f"import {__name__} as tests; tests.test_it_is_a_layers_activation({device!r})"
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    environment = os.environ | {"TILECAST_RECORD": str(manifest), "PYTHONPATH": path}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    lines = manifest.read_text().splitlines()
    at = lines.index("| func.func @shifted_product(")
    assert lines[at - 1].startswith("gemm ") and "epilogue" not in lines[at - 1]

    line = lines[at - 1].replace("rows=all", "rows=8").replace("8,16,32,64,128", "8")
    text = itertools.takewhile(lambda each: each[0] == "|", lines[at:])
    manifest.write_text("\n".join([line, *text]))
    command = [sys.executable, "-m", "tilecast", "tune", manifest, "-o", tuning, "--schedules", "2"]
    emulated = {"TILECAST_DEVICE": "emulator"} if device == "cpu" else {}
    subprocess.run(command, env=os.environ | emulated, check=True)
    assert " epilogue=" in tuning.read_text()
