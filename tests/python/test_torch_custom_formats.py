"""Users' formats: quantizing, multiplying, saving and loading."""

import io
import json
import subprocess
import sys

import pytest
import torch
from torch_support import assert_same_bytes, draw_routing, randn, relative_error

import tilecast
import tilecast.language as tl
import tilecast.torch as tc


def encode_cubes(x):
    scales = x.absmax(-1, block=32) / 512
    root = tl.copysign(abs(x / scales) ** (1 / 3), x)
    return root.to("int4"), scales


def encode_ranges(x):
    """The scale's word holds the step and the least value, each as BF16."""
    low = x.min(-1, block=64).to("bf16")
    step = ((x.max(-1, block=64) - low) / 255).to("bf16")
    word = tl.bitcast(step, "int32") | (tl.bitcast(low, "int32") >> 16 & 0xFFFF)
    return ((x - low) / step).to("uint8"), word.to("int32")


def decode_ranges(codes, word):
    return codes * tl.bitcast(word & -0x10000, "fp32") + tl.bitcast(word << 16, "fp32")


CUBES = tilecast.custom_format("cubes", encode_cubes, lambda c, scale: c * c * c * scale)
RANGES = tilecast.custom_format("ranges", encode_ranges, decode_ranges)


def values_of(q):
    """From the stored bytes."""
    data = q.data.view(torch.uint8)
    if q.format == RANGES:
        low, step = q.scale_inv.view(torch.bfloat16).unflatten(-1, (-1, 2)).float().split(1, -1)
        return (data.unflatten(-1, (-1, 64)) * step + low).flatten(-2)
    codes = (torch.stack([data << 4, data], -1).view(torch.int8) >> 4).flatten(-2).float()
    return codes**3 * q.scale_inv.repeat_interleave(32, -1)


@pytest.mark.parametrize(("format", "error"), [(CUBES, 0.25), (RANGES, 0.01)])
def test_it_quantizes_and_multiplies(device, format, error):
    weights, x = randn(3, 48, 192, device=device), randn(7, 192, device=device)
    q = tc.quantize(weights, format)
    values = values_of(q)
    assert q.shape == weights.shape and relative_error(values, weights) < error
    assert torch.equal(q.dequantize(torch.float32), values)
    assert torch.equal(q.dequantize(), values.bfloat16())
    assert_same_bytes(tc.QuantizedTensor.from_parts(q.data, q.scale_inv, format), q)

    found = tc.gemm(x, tc.quantize(weights[1], format), dtype=torch.float32)
    assert relative_error(found, x.float() @ values[1].T) < 2**-8
    counts = torch.tensor([2, 0, 5], device=device)
    expected = torch.einsum("rk,rnk->rn", x.float(), values[torch.repeat_interleave(counts)])
    assert relative_error(tc.grouped_gemm(x, q, counts, dtype=torch.float32), expected) < 2**-8


def linear(format, device, seed=0):
    layer = torch.nn.Linear(192, 48, bias=False, device=device, dtype=torch.bfloat16)
    layer.weight.data = randn(48, 192, device=device, seed=seed)
    return tc.Linear.from_module(layer, format)


def test_a_linear_compiles(device):
    layer, x = linear(CUBES, device), randn(7, 192, device=device)
    assert relative_error(layer(x), x.float() @ layer.weight.float().T) < 2**-7
    backend = "inductor" if device == "cuda" else "aot_eager"

    def run(x):
        return layer(x), tc.quantize(x, RANGES).dequantize()

    assert_same_bytes(torch.compile(run, backend=backend, fullgraph=True)(x), run(x))


def test_another_process_loads_it_without_the_functions(tmp_path):
    q = tc.quantize(randn(48, 192, device="cpu"), CUBES)
    torch.save((q, q.dequantize()), tmp_path / "q.pt")
    script = (
        "import sys, torch, tilecast.torch as tc\n"
        "q, values = torch.load(sys.argv[1], weights_only=True)\n"
        "assert q.format.name == 'cubes' and torch.equal(q.dequantize(), values)\n"
        "assert torch.equal(tc.quantize(values, q.format).scale_inv * 0, q.scale_inv * 0)\n"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "q.pt"], check=True)


def test_a_state_dict_brings_its_programs(device):
    layer, x = linear(CUBES, device), randn(7, 192, device=device)
    file = io.BytesIO()
    torch.save(layer.state_dict(), file)
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    other = linear(tilecast.custom_format("steps", encode_cubes, lambda c, s: c * s), device, 1)
    other.load_state_dict(state)
    assert other.format == CUBES
    assert_same_bytes(other(x), layer(x))
    for format in (RANGES, "mxfp4"):
        with pytest.raises(RuntimeError, match="format is cubes, but the module has"):
            linear(format, device).load_state_dict(state)
    with pytest.raises(RuntimeError, match="format is missing"):
        layer.load_state_dict(linear("mxfp4", device).state_dict())


def test_a_later_or_damaged_definition_is_refused():
    state = CUBES.__getstate__()
    definition = json.loads(state["definition"])
    for stored, message in (
        (json.dumps(definition | {"version": 2}), "defined in version 2"),
        (json.dumps(definition | {"block": 7}), "damaged"),
        (state["definition"][:99], "damaged"),
    ):
        with pytest.raises(tilecast.FileError, match=message):
            object.__new__(tilecast.Format).__setstate__(state | {"definition": stored})


@pytest.mark.parametrize(
    ("encode", "decode", "message"),
    [
        (lambda x: x.to("int4"), None, "must return the codes and the scales"),
        (lambda x: (x, x.absmax(-1, block=32)), None, "the codes are fp32"),
        (lambda x: (x.to("int4"), x.absmax(-1)), None, "each block of 16, 32, 64 or 128"),
        (encode_cubes, lambda codes: codes, "must take codes and scales"),
        (encode_cubes, lambda c, s: c * s / c.shape[-1], "any width"),
        (encode_cubes, lambda c, s: tl.swap_pairs(c) * s, "cannot use tile.swap"),
    ],
)
def test_wrong_functions_are_refused_at_their_line(encode, decode, message):
    with pytest.raises(tilecast.InvalidArgumentError, match=rf"formats.py:\d+: .*{message}"):
        tilecast.custom_format("wrong", encode, decode)


def test_calls_that_cannot_take_it_say_so(device):
    x = randn(16, 64, device=device)
    q, stack = tc.quantize(x, CUBES), tc.quantize(randn(2, 64, 64, device=device), CUBES)
    for call, message in (
        (lambda: tilecast.custom_format("nvfp4", encode_ranges, decode_ranges), "built-in"),
        (lambda: tc.quantize(x[:, :48], CUBES), "whole blocks of 32"),
        (lambda: tc.quantize(x, CUBES, activation="silu"), "takes no options"),
        (lambda: tc.quantize(x.clone().requires_grad_(), RANGES), "is all integers"),
        (lambda: tc.gemm(q, q), "for weights"),
        (lambda: tc.gemm(x.half(), q), "must be BF16"),
        (lambda: tc.gemm(x, x, format=CUBES), "is a custom format"),
        (lambda: q.with_scale_layout("padded"), "is a custom format"),
        (lambda: tc.moe(x, *draw_routing(16, 2, device), stack, stack), "only gemm and grouped"),
    ):
        with pytest.raises(tilecast.Error, match=message):
            call()
