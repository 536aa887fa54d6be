"""Operands whose counts of elements agree by chance are read rightly, or refused."""

import io
import re

import pytest
import torch
from torch_support import assert_same_bytes, draw_routing, randn, relative_error

import tilecast
import tilecast.torch as tc
from tilecast import Format
from tilecast.torch import QuantizedTensor

SWIZZLED = Format("mxfp8", scale_layout="swizzled-128x4")


def refused(message, error=tilecast.InvalidArgumentError):
    return pytest.raises(error, match=re.escape(message))


def experts(rows, device):
    """Two matrices whose rows differ in size, so that a misplaced scale shows."""
    sizes = torch.logspace(0, 3, 2 * rows, device=device).view(2, rows, 1)
    return (randn(2, rows, 128, device=device) * sizes).bfloat16()


def stack(weights, format):
    return QuantizedTensor.stack([tc.quantize(matrix, format) for matrix in weights])


def assert_multiplies_as_its_values(weights):
    x = randn(5, 128, device=weights.device)
    x = tc.quantize(x, "fp8-row") if weights.format.name == "fp8-row" else x
    y = tc.grouped_gemm(x, weights, torch.tensor([0, 5], device=weights.device))
    values = x if isinstance(x, torch.Tensor) else x.dequantize()
    assert relative_error(y, values.float() @ weights.dequantize(torch.float32)[1].T) < 0.01


def test_transposed_operands_are_refused(device):
    x, (ids, shares) = randn(6, 32, device=device), draw_routing(6, 4, device)
    fc1, fc2 = randn(4, 64, 32, device=device), randn(4, 32, 32, device=device)
    counts, turned = torch.tensor([1, 1, 1, 3], device=device), torch.ones(32, 4, device=device)
    quantized = tc.quantize(fc1, "bf16"), tc.quantize(fc2, "bf16")
    for name, call in [
        ("fc2_bias", lambda: tc.moe(x, ids, shares, fc1, fc2, fc2_bias=turned)),
        ("bias", lambda: tc.grouped_gemm(x, fc2, counts, bias=turned)),
        ("channel_scales", lambda: tc.grouped_gemm(x, fc2, counts, channel_scales=turned)),
        ("token_scales", lambda: tc.gemm(x.view(2, 3, 32), fc2[0], token_scales=x[:3, :2])),
        ("residual", lambda: tc.quantize(x.view(2, 3, 32), "mxfp8", residual=x.view(3, 2, 32))),
        ("down_proj_bias", lambda: tc.Experts(*quantized, down_proj_bias=turned)),
    ]:
        with refused(name):
            call()


def test_a_routing_must_fit(device):
    x, weights = randn(12, 256, device=device), randn(4, 128, 256, device=device)
    ids, shares = draw_routing(12, 4, device)
    routing = tc.route(ids, 4, tile_size=8)
    rows = tc.grouped_gemm(x, weights, routing, gather=True)
    more, of_sequences = weights.repeat(2, 1, 1), tc.route(ids.view(3, 4, 2), 4)
    for message, call in [
        ("pass gather=True", lambda: tc.grouped_gemm(x, weights, routing)),
        ("is for 4 experts", lambda: tc.grouped_gemm(x, weights[:2], routing, gather=True)),
        ("is for 4 experts", lambda: tc.grouped_gemm(x, more, routing, gather=True)),
        ("x has [6]", lambda: tc.grouped_gemm(x[:6], weights, routing, gather=True)),
        ("x has [24]", lambda: tc.grouped_gemm(x.repeat(2, 1), weights, routing, gather=True)),
        ("[4, 3]", lambda: tc.grouped_gemm(x.view(4, 3, -1), weights, of_sequences, gather=True)),
        ("padded rows", lambda: tc.combine(rows[:12], routing, shares)),
        ("padded rows", lambda: tc.combine(rows, tc.route(ids, 4), shares)),
        ("routing_weights", lambda: tc.combine(rows, routing, shares[:, :1])),
    ]:
        with refused(message):
            call()


@pytest.mark.parametrize(
    ("format", "rows", "layouts"),
    [
        ("fp8-block", 240, ["padded", "row-major"]),
        (SWIZZLED, 80, ["swizzled-8x4", "swizzled-128x4", "row-major"]),
        ("nvfp4", 80, ["swizzled-128x4", "row-major"]),
    ],
    ids=str,
)
def test_a_stack_keeps_its_values_in_each_layout(device, format, rows, layouts):
    q = stack(experts(rows, device), format)
    expected = q.dequantize()
    for layout in layouts:
        q = q.with_scale_layout(layout)
        assert_same_bytes(q.dequantize(), expected)


def test_a_stack_and_one_matrix_are_told_apart(device):
    weights, b = experts(80, device), tc.quantize(randn(128, 128, device=device), "mxfp8")
    apart, together = stack(weights, SWIZZLED), tc.quantize(weights, SWIZZLED)
    assert apart.scale_inv.numel() == together.scale_inv.numel()
    assert_same_bytes(tc.gemm(apart, b), tc.gemm(together, b))
    for q, scales in ((apart, apart.scale_inv), (together, together.scale_inv[None])):
        assert_multiplies_as_its_values(q)
        assert_same_bytes(QuantizedTensor.from_parts(q.data, scales, SWIZZLED), q)
    either = QuantizedTensor.from_parts(apart.data, apart.scale_inv.flatten(0, 1), SWIZZLED)
    for call in (
        either.dequantize,
        lambda: either.with_scale_layout("row-major"),
        lambda: tc.gemm(either, b),
        lambda: assert_multiplies_as_its_values(either),
    ):
        with refused("[2, 128, 4] if each matrix has its own scales, or [1, 256, 4] if all"):
            call()
    with refused("out.scale_inv has shape [2, 128, 4]"):
        tc.quantize(weights, SWIZZLED, out=apart)


def test_blocks_that_span_matrices_are_not_taken_for_experts(device):
    weights = experts(240, device)
    flat, q = tc.quantize(weights.flatten(0, 1), "fp8-block"), tc.quantize(weights, "fp8-block")
    codes = flat.data.view(weights.shape)
    spanning = QuantizedTensor.from_parts(codes, flat.scale_inv[None], "fp8-block")
    for each in (spanning, spanning.with_scale_layout("padded").with_scale_layout("row-major")):
        assert_same_bytes(each.dequantize().flatten(0, 1), flat.dequantize())
    x, counts = tc.quantize(weights[0], "fp8-group"), torch.tensor([0, 240], device=device)
    with refused("each expert must start a new block"):
        tc.grouped_gemm(x, spanning, counts)
    with refused("out.data has shape [2, 240, 128]"):
        tc.quantize(weights.flatten(0, 1), "fp8-block", out=q)
    with refused("column-major scales cannot hold", tilecast.UnsupportedError):
        q.with_scale_layout("column-major")


def test_a_stack_with_flattened_scales_regains_its_dimensions(device):
    q, file = stack(experts(48, device), SWIZZLED), io.BytesIO()
    torch.save(QuantizedTensor(q.format, q.dtype, q.data, q.scale_inv.flatten(0, 1)), file)
    file.seek(0)
    assert_same_bytes(torch.load(file), q)
    assert_same_bytes(QuantizedTensor.from_parts(q.data, q.scale_inv.flatten(0, 1), SWIZZLED), q)


def test_from_parts_takes_a_checkpoints_shapes_and_no_others(device):
    q = tc.quantize(experts(48, device), "fp8-row")
    for shape in [(2, 48, 1), (2, 48), (96, 1), (96,)]:
        wrapped = QuantizedTensor.from_parts(q.data, q.scale_inv.view(shape), "fp8-row")
        assert_same_bytes(wrapped.dequantize(), q.dequantize())
        assert_multiplies_as_its_values(wrapped)
    one = torch.ones(1, device=device)
    for message, arguments, options in [
        ("scale_inv has shape [48, 2]", (q.scale_inv.view(48, 2), "fp8-row"), {}),
        ("scale_inv has shape [48, 2, 1]", (q.scale_inv.view(48, 2, 1), "fp8-row"), {}),
        ("scale_inv is torch.bfloat16", (q.scale_inv.bfloat16(), "fp8-row"), {}),
        ("or [2] for each matrix", (one.repeat(3), "fp8-tensor"), {}),
        ("amax is given", (q.scale_inv, "fp8-row"), {"amax": one}),
        ("must have scales", (one, "bf16"), {}),
    ]:
        with refused(message):
            QuantizedTensor.from_parts(q.data, *arguments, **options)
    with refused("must be one, [n, k]"):
        QuantizedTensor.stack([q, q])


def test_from_parts_compiles(device):
    def restore(codes, scales):
        return QuantizedTensor.from_parts(codes, scales, "fp8-group").dequantize()

    compiled = torch.compile(restore, backend="aot_eager", fullgraph=True, dynamic=True)
    q = tc.quantize(randn(3, 5, 256, device=device), "fp8-group")
    assert_same_bytes(compiled(q.data, q.scale_inv), q.dequantize())


def test_only_powers_of_two_are_packed(device):
    x = randn(8, 256, device=device)
    with refused("power_of_two_scales=True"):
        tc.quantize(x, "fp8-group").with_scale_layout("packed-ue8m0")
    for options in ({"power_of_two_scales": True}, {"scale_layout": "packed-ue8m0"}):
        q = tc.quantize(x, Format("fp8-group", **options))
        packed = q.with_scale_layout("row-major").with_scale_layout("packed-ue8m0")
        assert_same_bytes(packed.dequantize(), q.dequantize())


def test_an_empty_tensor_has_a_scale(device):
    assert tc.quantize(randn(0, 256, device=device), "fp8-tensor").scale_inv.tolist() == [1]


def test_nvfp4_results_need_an_amax_but_operands_do_not(device):
    x, weights = randn(8, 128, device=device), experts(48, device)
    routing = tc.route(torch.zeros(8, 1, dtype=torch.int32, device=device), 2)
    fc1, fc2 = (tc.quantize(randn(2, n, 128, device=device), "nvfp4") for n in (256, 128))
    layer, one = (x, *draw_routing(8, 2, device), fc1, fc2), torch.ones(1, device=device)
    with refused("nvfp4 needs amax"):
        tc.gemm(x, weights[0], format="nvfp4")
    with refused("nvfp4 needs amax"):
        tc.grouped_gemm(x, weights, routing, gather=True, format="nvfp4")
    with refused("needs fc2_calibration"):
        tc.moe(*layer, moe_format="nvfp4", fc1_calibration=one)

    # No amax means a tensor-wide scale of 1, which is that of an amax of 6 * 448.
    q, file = tc.quantize(weights, "nvfp4", amax=2688 * one), io.BytesIO()
    torch.save(QuantizedTensor(q.format, q.dtype, q.data, q.scale_inv), file)
    file.seek(0)
    stored = torch.load(file)
    assert_same_bytes(stored.dequantize(), q.dequantize())
    assert_multiplies_as_its_values(stored)


def test_a_bias_for_each_row_is_not_taken_for_the_channels(device):
    x = randn(16, 128, device=device).bfloat16()
    bias = randn(16, 1, device=device)
    with refused("bias.data has shape [16, 1]"):
        tc.gemm(x, x, bias=bias)
    assert_same_bytes(tc.gemm(x, x, bias=bias.T), tc.gemm(x, x, bias=bias[:, 0]))


@pytest.mark.parametrize(("codes", "scales"), [((256, 4), (4, 2)), ((4, 256), (2, 4))])
def test_the_sglang_call_refuses_transposed_outputs(device, codes, scales):
    codes = torch.empty(codes, dtype=torch.float8_e4m3fn, device=device)
    scales = torch.empty(scales, device=device)
    with refused("pass its transpose"):
        tc.sgl_per_token_group_quant_fp8(
            randn(4, 256, device=device), codes, scales, 128, 1e-10, -448, 448
        )
