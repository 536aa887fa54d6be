"""NaN and very large values, through the GEMMs and the layer."""

import pytest
import torch
from torch_support import draw_routing, layer_formula, randn, relative_error

import tilecast.torch as tc

#: The weights' format and the activations'.
PAIRS = [
    ("fp8-tensor", "fp8-tensor"),
    ("fp8-row", "fp8-row"),
    ("fp8-block", "fp8-group"),
    ("mxfp8", "mxfp8"),
    ("mxfp4", "mxfp4"),
    ("nvfp4", "nvfp4"),
    ("nvfp4", None),
]


def nan_rows(matrix):
    """The rows that are all NaN. The others must be finite."""
    poisoned = matrix.isnan().all(1)
    assert matrix[~poisoned].isfinite().all()
    return poisoned.nonzero().flatten().tolist()


def multiply(x, w, weights, activations, **options):
    x = tc.quantize(x, activations) if activations else x
    return tc.gemm(x, tc.quantize(w, weights), **options)


@pytest.mark.parametrize("pair", PAIRS, ids=str)
def test_a_nan_in_either_operand_reaches_its_row_or_column(device, pair):
    x, w = randn(8, 128, device=device), randn(128, 128, device=device)
    x[3, 70] = torch.nan
    assert nan_rows(multiply(x, w, *pair)) == [3]
    x[3, 70], w[9, 5] = 0, torch.nan
    assert nan_rows(multiply(x, w, *pair).T) == [9]


@pytest.mark.parametrize("format", ["fp8-group", "fp8-1x128", "mxfp8", "mxfp4", "nvfp4"])
def test_a_nan_reaches_a_quantized_result(device, format):
    x, w = randn(8, 128, device=device), randn(128, 128, device=device)
    x[3, 70] = torch.nan
    options = {"amax": torch.full((1,), 50.0, device=device)} if format == "nvfp4" else {}
    assert nan_rows(tc.gemm(x, w, format=format, **options).dequantize()) == [3]


@pytest.mark.parametrize(
    "format", ["fp8-tensor", "fp8-row", "fp8-block", "mxfp8", "mxfp4", "nvfp4"]
)
def test_a_nan_token_stays_one_in_the_layer(device, format):
    x = randn(8, 128, device=device)
    fc1, fc2 = randn(2, 256, 128, device=device), randn(2, 128, 128, device=device)
    x[3, 70] = torch.nan
    weights = tc.quantize(fc1, format), tc.quantize(fc2, format)
    assert nan_rows(tc.moe(x, *draw_routing(8, 2, device), *weights)) == [3]


@pytest.mark.parametrize("activation", ["relu", "srelu"])
def test_rectifiers_keep_nan(device, activation):
    x = randn(8, 128, device=device)
    x[3] = torch.nan
    assert nan_rows(tc.quantize(x, "fp8-row", activation=activation).dequantize()) == [3]


def test_sglangs_stand_in_keeps_its_bytes_for_nan(device):
    x = torch.ones(1, 128, dtype=torch.bfloat16, device=device)
    x[0, 0] = torch.nan
    codes, scales = torch.empty_like(x, dtype=torch.float8_e4m3fn), x.new_empty(1, 1).float()
    tc.sgl_per_token_group_quant_fp8(x, codes, scales, 128, 1e-10, -448, 448)
    assert codes.float()[0, :2].tolist() == [-448, 448]


@pytest.mark.parametrize("pair", PAIRS, ids=str)
def test_huge_activations_by_small_weights_stay_finite(device, pair):
    x, w = randn(8, 128, device=device) * 1e37, randn(128, 128, device=device) * 1e-3
    assert relative_error(multiply(x, w, *pair), x.double() @ w.double().T) < 0.25


@pytest.mark.parametrize("format", ["fp8-tensor", "fp8-row", "fp8-block", "mxfp8", "nvfp4"])
def test_an_fp16_layer_may_pass_fp16s_range_on_the_way(device, format):
    x = randn(8, 128, device=device, dtype=torch.float16) * 100
    fc1, fc2 = randn(2, 256, 128, device=device), randn(2, 128, 128, device=device)
    ids, shares = draw_routing(8, 2, device)
    shares = shares * 1e-4
    weights = [tc.quantize(each, format) for each in (fc1, fc2)]
    expected = layer_formula(x, ids, shares, *(each.dequantize() for each in weights))
    for y in (tc.moe(x, ids, shares, *weights), tc.Experts(*weights)(x, ids, shares)):
        assert relative_error(y, expected) < 0.1


def test_a_reused_or_stacked_result_has_a_dtype_that_holds_its_values(device):
    small, large = randn(16, 128, device=device).half(), randn(16, 128, device=device).float() * 1e6
    each = [tc.quantize(x, "fp8-row") for x in (small, large)]
    assert relative_error(tc.QuantizedTensor.stack(each).dequantize()[1], large) < 0.05
    assert relative_error(tc.quantize(large, "fp8-row", out=each[0]).dequantize(), large) < 0.05
    skipped = tc.quantize(small, "fp8-row", out=each[1], noop=torch.ones(1, device=device))
    assert relative_error(skipped.dequantize(), large) < 0.05
