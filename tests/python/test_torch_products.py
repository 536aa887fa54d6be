"""Products, the layer and users' programs, against PyTorch's arithmetic."""

import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch_support import assert_same_bytes, draw_routing, layer_formula, randn, relative_error

import tilecast
import tilecast.torch as tc
from tilecast import Format

INT8_BLOCKS = Path(__file__).parents[2] / "examples" / "int8_blocks.mlir"
ROUNDING_TO_BF16 = 0.004


def values(operand):
    return (operand if isinstance(operand, torch.Tensor) else operand.dequantize()).float()


@pytest.mark.parametrize(
    ("x_format", "weights_format"),
    [(None, None), ("fp8-group", "fp8-block"), ("nvfp4", "nvfp4")],
)
def test_gemm_is_linear(device, x_format, weights_format):
    x, weights = randn(2, 4, 256, device=device), randn(128, 256, device=device)
    bias = randn(128, device=device)
    if x_format:
        x, weights = tc.quantize(x, x_format), tc.quantize(weights, weights_format)
    y = tc.gemm(x, weights, bias=bias)
    assert y.dtype == torch.bfloat16
    assert relative_error(y, F.linear(values(x), values(weights), bias.float())) < ROUNDING_TO_BF16


def test_gemm_applies_swiglu_and_quantizes_with_zero_padding(device):
    x, weights = randn(6, 256, device=device), randn(256, 256, device=device)
    gate, up = F.linear(x.float(), weights.float()).chunk(2, dim=1)
    q = tc.gemm(x, weights, swiglu=True, format=Format("fp8-group", scale_layout="column-major"))
    assert relative_error(q.dequantize(), F.silu(gate) * up) < 0.03
    assert q.scale_inv[6:].tolist() == [[0], [0]]


def test_gemm_writes_and_adds_to_out(device):
    x, weights = randn(6, 256, device=device), randn(128, 256, device=device)
    wanted = F.linear(x.float(), weights.float())
    memory = torch.ones(6, 256, device=device)
    out = memory[:, :128]
    for times, accumulate in ((1, None), (2, True), (3, True), (1, False)):
        version = out._version
        assert tc.gemm(x, weights, out=out, accumulate=accumulate) is out
        assert out._version > version
        assert relative_error(out, times * wanted) < 1e-5
    assert (memory[:, 128:] == 1).all()


@pytest.mark.parametrize("format", ["fp8-group", "mxfp6", "nvfp4"])
def test_gemm_quantizes_into_out(device, format):
    x, weights = randn(6, 256, device=device), randn(128, 256, device=device)
    amax = {"amax": torch.full((1,), 70.0, device=device)} if format == "nvfp4" else {}
    out = tc.quantize(x[:, :128], format)
    assert tc.gemm(x, weights, format=format, out=out, **amax) is out
    assert_same_bytes(out, tc.gemm(x, weights, format=format, **amax))


def test_grouped_gemm_adds_to_out(device):
    x, weights = randn(6, 256, device=device), randn(2, 128, 256, device=device)
    counts, before = torch.tensor([2, 3], device=device), randn(6, 128, device=device).float()
    wanted = tc.grouped_gemm(x, weights, counts, dtype=torch.float32)
    assert torch.equal(tc.grouped_gemm(x, weights, counts, out=before.clone()), wanted)
    added = tc.grouped_gemm(x, weights, counts, out=before.clone(), accumulate=True)
    assert torch.equal(added, before + wanted)
    with pytest.raises(ValueError, match="out is on meta, but x is on"):
        tc.grouped_gemm(x, weights, counts, out=before.to("meta"))
    with pytest.raises(TypeError, match=r"accumulate is .*str.*, but must be of type bool"):
        tc.grouped_gemm(x, weights, counts, out=before, accumulate="no")

    routing = tc.route(torch.tensor([[0], [0], [1], [1], [1], [-1]], device=device), 2)
    padded = torch.ones(len(routing.route_map), 128, device=device)
    tc.grouped_gemm(x, weights, routing, gather=True, out=padded, accumulate=True)
    assert torch.allclose(padded[routing.inverse_map[:5, 0]], 1 + wanted[:5], atol=1e-4)


def test_a_wrong_out_is_refused_and_left_alone(device):
    x, weights = randn(2, 3, 256, device=device), randn(256, 256, device=device)
    out, quantized = torch.zeros_like(x), tc.quantize(x, "fp8-group")
    for options, message in [
        ({"accumulate": True}, "accumulate needs out"),
        ({"out": out.view(3, 2, 256)}, r"out has shape \[3, 2, 256\], but needs \[2, 3, 256\]"),
        ({"out": out, "dtype": torch.float32}, "dtype is torch.float32, but out is"),
        ({"out": out, "format": "fp8-group"}, "must be a QuantizedTensor"),
        ({"out": quantized, "format": "fp8-group", "accumulate": True}, "must be FP32, FP16 or"),
        ({"out": x}, "overlaps"),
        ({"out": torch.zeros_like(x, requires_grad=True)}, "overwrite a leaf"),
    ]:
        with pytest.raises(tilecast.InvalidArgumentError, match=message):
            tc.gemm(x, weights, **options)
    assert not out.any()


def test_moe_writes_to_out_which_may_be_its_input(device):
    x, routing = randn(6, 256, device=device), draw_routing(6, 4, device)
    weights = randn(4, 128, 256, device=device) / 16, randn(4, 256, 64, device=device) / 16
    wanted = tc.moe(x, *routing, *weights)
    assert tc.moe(x, *routing, *weights, out=x) is x
    assert_same_bytes(x, wanted)


def test_grouped_gemm_with_counts_keeps_the_rows_in_place(device):
    x, weights = randn(80, 256, device=device), randn(4, 128, 256, device=device)
    y = tc.grouped_gemm(x, weights, torch.tensor([70, 0, -3, 5], device=device))
    expected = torch.cat(
        [x[:70].float() @ weights[0].float().T, x[70:75].float() @ weights[3].float().T]
    )
    assert relative_error(y[:75], expected) < ROUNDING_TO_BF16
    assert y.shape == (80, 128)
    assert not y[75:].any()


def test_the_layer_is_its_parts_and_follows_the_formula(device):
    x = randn(10, 256, device=device)
    fc1 = tc.quantize(randn(4, 256, 256, device=device) / 16, "fp8-block")
    fc2 = tc.quantize(randn(4, 256, 128, device=device) / 16, "fp8-block")
    ids, shares = draw_routing(10, 6, device)
    ids[0, 0] = -1

    y = tc.moe(x, ids, shares, fc1, fc2, first_expert=1, moe_tile_size=8)
    assert relative_error(y, layer_formula(x, ids - 1, shares, values(fc1), values(fc2))) < 0.06

    routing = tc.route(ids, 4, tile_size=8, first_expert=1)
    tokens = tc.quantize(x, "fp8-group")
    hidden = tc.grouped_gemm(tokens, fc1, routing, gather=True, swiglu=True, format="fp8-group")
    parts = tc.combine(tc.grouped_gemm(hidden, fc2, routing), routing, shares)
    assert relative_error(parts, y) < ROUNDING_TO_BF16


def test_the_layers_quantizers_take_a_formats_options(device):
    x = randn(10, 256, device=device)
    fc1 = tc.quantize(randn(4, 256, 256, device=device) / 16, "fp8-block")
    fc2 = tc.quantize(randn(4, 256, 128, device=device) / 16, "fp8-block")
    layer = x, *draw_routing(10, 4, device), fc1, fc2
    assert tc.moe(*layer, moe_tile_size=8).any()
    assert not tc.moe(*layer, moe_tile_size=8, amax_floor=1e9).any()
    # No option may be dropped on its way to the library.
    options = {"floor_scales": True, "reciprocal_order": True}
    assert tc._options.MOE_OPTIONS.config("moe", options) == [(7, True), (9, True)]
    with pytest.raises(TypeError, match=re.escape("though Format(name, group_size=...) has one")):
        tc.moe(*layer, group_size=64)


def test_no_rows(device):
    x, weights = randn(0, 256, device=device), randn(4, 256, 256, device=device)
    ids, shares = draw_routing(0, 4, device)
    assert tc.gemm(x, weights[0]).shape == (0, 256)
    assert tc.grouped_gemm(x, weights, torch.zeros(4, device=device).int()).shape == (0, 256)
    assert tc.moe(x, ids, shares, weights, weights[..., :128]).shape == (0, 256)


def test_wrong_products_are_refused(device):
    x, weights = randn(4, 256, device=device), randn(2, 128, 256, device=device)
    counts = torch.tensor([1, 3], device=device)
    for call, message in [
        (lambda: tc.gemm(x, weights), "must be [n, k]"),
        (lambda: tc.gemm(x, weights[0, 0]), "weights has 1 dimensions"),
        (lambda: tc.gemm(x, weights[0, :, :128]), "tilecast_gemm"),
        (lambda: tc.gemm(x, weights[0], dtype=torch.int8), "dtype is torch.int8"),
        (lambda: tc.gemm(x, weights[0], dtype=x.dtype, format="mxfp8"), "not both"),
        (lambda: tc.gemm(x, weights[0], format="fp8-tensor"), "needs scale or amax"),
        (lambda: tc.gemm(x, weights[0], gemm_schedule=2**70), "past 64 bits"),
        (lambda: tc.grouped_gemm(x, weights, counts[:1]), "must be INT32 or INT64 [2]"),
        (lambda: tc.grouped_gemm(x, weights, counts, format="mxfp8"), "need a Routing"),
        (lambda: tc.route(counts[None], 0), "experts is 0"),
        (lambda: tc.route(counts[None], 2, tile_size=12), "must be a multiple of 8"),
    ]:
        with pytest.raises(tilecast.InvalidArgumentError, match=re.escape(message)):
            call()


def test_a_users_program(device):
    x = randn(2, 3, 256, device=device)
    codes = torch.empty_like(x, dtype=torch.int8)
    scales = torch.empty(2, 3, 8, dtype=torch.float16, device=device)
    tc.Program(INT8_BLOCKS.read_text())([x], [codes, scales])
    blocks = x.cpu().float().view(2, 3, 8, 32)
    expected = blocks.abs().amax(3, keepdim=True) / torch.tensor(127.0)
    assert_same_bytes(scales, expected.squeeze(3).half())
    assert_same_bytes(codes, (blocks * (1 / expected)).round().to(torch.int8).flatten(2))


def test_a_wrong_program_is_refused_with_its_place():
    with pytest.raises(tilecast.InvalidArgumentError, match="line 12, column 11"):
        tc.Program(INT8_BLOCKS.read_text().replace("over [1, 32]", "over [1, 64]"))
