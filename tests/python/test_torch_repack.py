"""Repacked weights, and the activations that go with them."""

import copy
import io
import re

import pytest
import torch
from torch.utils import _pytree as pytree
from torch_support import assert_same_bytes, draw_routing, layer_formula, randn, relative_error

import tilecast
import tilecast.torch as tc
from tilecast import Format

ASYMMETRIC = Format("int4", group_size=32, zero_point=True)
#: The weights' format and the activations', and the error that the GEMM itself may add: BF16 holds
#: an INT4 value to 8 bits, and E4M3 holds one, or an NVFP4 value, to 4.
PAIRS = [
    ("int4", "bf16", 3e-3),
    (ASYMMETRIC, "fp16", 3e-3),
    ("mxfp4", "fp16", 1e-4),
    ("fp8-block", "bf16", 3e-3),
    ("fp8-tensor", "fp16", 1e-3),
    ("mxfp4", "fp8-row", 1e-3),
    ("nvfp4", "fp8-group", 0.03),
    (Format("int4", group_size=0), "fp8-row", 0.03),
]


def values_of(x):
    return (x if isinstance(x, torch.Tensor) else x.dequantize(torch.float32)).double()


def activations_in(format, *shape, device):
    x = randn(*shape, device=device, dtype=torch.float16 if format == "fp16" else torch.bfloat16)
    return tc.quantize(x, format) if format.startswith("fp8") else x


def experts_in(format, *shape, device):
    return tc.QuantizedTensor.stack(
        [tc.quantize(each / 8, format) for each in randn(*shape, device=device)]
    )


@pytest.mark.parametrize(("format", "activations", "error"), PAIRS, ids=str)
def test_a_gemm_takes_either_order(device, format, activations, error):
    x = activations_in(activations, 5, 160, device=device)
    weights = tc.quantize(randn(48, 160, device=device), format)
    packed = tc.repack(weights, activations)
    expected = values_of(x) @ values_of(weights).T
    for each in (packed, packed, weights):
        assert relative_error(tc.gemm(x, each, dtype=torch.float32), expected) < error


@pytest.mark.parametrize(("format", "activations", "error"), PAIRS, ids=str)
def test_nothing_is_lost(device, format, activations, error):
    weights = experts_in(format, 2, 48, 160, device=device)
    packed = tc.repack(weights, activations)
    assert (packed.shape, packed.format) == (weights.shape, weights.format)
    assert_same_bytes(packed.in_standard_order(), weights)
    assert_same_bytes(packed.dequantize(), weights.dequantize())
    file = io.BytesIO()
    torch.save(packed, file)
    file.seek(0)
    assert_same_bytes(torch.load(file, weights_only=True), weights)


def test_copies_and_stacks_stay_repacked(device):
    matrices = [tc.quantize(each, ASYMMETRIC) for each in randn(2, 48, 160, device=device)]
    whole = tc.QuantizedTensor.stack(matrices)
    packed = tc.repack(whole, "fp16")
    for other in (
        copy.deepcopy(packed),
        packed.to(device),
        pytree.tree_map_only(torch.Tensor, torch.clone, packed),
        tc.repack(packed),
        tc.QuantizedTensor.stack([tc.repack(each) for each in matrices]),
    ):
        assert_same_bytes(other, packed)
    assert_same_bytes(tc.QuantizedTensor.stack([tc.repack(matrices[0]), matrices[1]]), whole)


def test_any_scale_layout_is_repacked_alike(device):
    w = randn(48, 160, device=device)
    swizzled = Format("mxfp4", scale_layout="swizzled-128x4", columnwise=True)
    assert_same_bytes(tc.repack(tc.quantize(w, swizzled)), tc.repack(tc.quantize(w, "mxfp4")))


@pytest.mark.parametrize(("format", "activations", "error"), [PAIRS[1], PAIRS[5]], ids=str)
def test_a_grouped_gemm_takes_them(device, format, activations, error):
    x = activations_in(activations, 5, 160, device=device)
    weights = experts_in(format, 2, 48, 160, device=device)
    groups = zip(values_of(x).split([2, 3]), values_of(weights), strict=True)
    expected = torch.cat([rows @ matrix.T for rows, matrix in groups])
    counts = torch.tensor([2, 3], device=device)
    y = tc.grouped_gemm(x, tc.repack(weights, activations), counts, dtype=torch.float32)
    assert relative_error(y, expected) < error


@pytest.mark.parametrize(
    ("format", "activations", "error"),
    [(ASYMMETRIC, "fp16", 0.01), ("fp8-block", "bf16", 0.01), ("mxfp4", "fp8-row", 0.07)],
    ids=str,
)
def test_the_layer_follows_their_order(device, format, activations, error):
    x = activations_in("fp16" if activations == "fp16" else "bf16", 5, 128, device=device)
    routing = draw_routing(5, 2, device)
    weights = [experts_in(format, 2, n, 128, device=device) for n in (256, 128)]
    y = tc.moe(x, *routing, *(tc.repack(each, activations) for each in weights))
    assert relative_error(y, layer_formula(x, *routing, *map(values_of, weights))) < error
    named = activations if activations.startswith("fp8") else "unquantized"
    assert relative_error(tc.moe(x, *routing, *weights, moe_format=named), y) < 1e-3


def test_fast_accumulation_is_nearly_as_exact(device):
    x, weights = (activations_in("fp8-row", n, 512, device=device) for n in (5, 48))
    y = tc.gemm(x, weights, dtype=torch.float32, fast_accumulation=True)
    assert relative_error(y, values_of(x) @ values_of(weights).T) < 2e-3


@pytest.mark.parametrize("format", [ASYMMETRIC, "mxfp4"], ids=str)
def test_it_compiles_with_no_break(device, format):
    def run(x, weights, packed):
        again = tc.repack(weights)
        return tc.gemm(x, packed), tc.gemm(x, again), again.dequantize()

    weights = tc.quantize(randn(48, 160, device=device), format)
    arguments = randn(5, 160, device=device), weights, tc.repack(weights)
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(run, fullgraph=True, dynamic=True, backend=backend)
    assert_same_bytes(compiled(*arguments), run(*arguments))


@pytest.mark.gpu
def test_a_graph_repacks_what_it_finds(device):
    x, w = randn(5, 160, device=device), randn(48, 160, device=device)
    weights, graph = tc.quantize(w, "int4"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = tc.gemm(x, tc.repack(weights)), tc.gemm(x, weights)
    tc.quantize(w.flip(0), "int4", out=weights)
    graph.replay()
    assert_same_bytes(results, (tc.gemm(x, tc.repack(weights)),) * 2)


def test_wrong_uses_are_named(device):
    w = randn(48, 160, device=device)
    weights, rows = tc.quantize(w, "mxfp4"), tc.quantize(w, "fp8-row")
    packed = tc.repack(weights)
    for call, cause in [
        (lambda: tc.repack(w), "must be of type QuantizedTensor"),
        (lambda: tc.repack(weights, "fp32"), "activations is 'fp32', but must be one of: bf16"),
        (lambda: tc.repack(tc.quantize(w, "fp8-group")), "weight is in fp8-group, but must"),
        (lambda: tc.repack(rows, "fp8-row"), "reads fp8-row weights as they are"),
        (lambda: tc.repack(tc.quantize(w[0], "mxfp4")), "[n, k]"),
        (lambda: tc.gemm(rows, packed), "repacked for BF16 or FP16 activations"),
        (lambda: tc.gemm(packed, weights), "x is repacked"),
        (lambda: tc.quantize(w, "mxfp4", out=packed), "out is repacked"),
    ]:
        with pytest.raises((TypeError, tilecast.Error), match=re.escape(cause)):
            call()
