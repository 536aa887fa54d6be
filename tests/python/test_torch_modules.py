"""The modules that replace a model's own."""

import copy
import io

import pytest
import torch
from torch import nn
from torch_models import gpt_oss, qwen3_moe
from torch_support import assert_same_bytes, draw_routing, randn, relative_error

import tilecast
import tilecast.torch as tc

# Rounding a normal variable costs 2.6% in E4M3, 9.5% in NVFP4 and 12% in MXFP4. Errors add in
# squares: a Linear rounds two operands in FP8 and one in FP4, and a block more of them.
LINEAR_ERRORS = {
    "fp8-block": 0.045,
    "fp8-row": 0.045,
    "fp8-tensor": 0.045,
    "mxfp8": 0.035,
    "mxfp4": 0.13,
    "nvfp4": 0.11,
}
BLOCK_ERRORS = {"bf16": 0.01, "fp8-block": 0.08, "fp8-row": 0.08, "nvfp4": 0.19}


def make_linear(device, k=256, n=144, seed=0):
    linear = nn.Linear(k, n).requires_grad_(False)
    linear.weight.data = randn(n, k, device=device, seed=seed) / 16
    linear.bias.data = randn(n, device=device, seed=seed)
    return linear


@pytest.mark.parametrize("format", LINEAR_ERRORS)
def test_linear_matches_the_original(device, format):
    original, x = make_linear(device), randn(2, 3, 256, device=device)
    linear = tc.Linear.from_module(original, format)
    assert linear(x).dtype == torch.bfloat16
    assert (
        relative_error(linear(x) - original.bias, original(x) - original.bias)
        < LINEAR_ERRORS[format]
    )
    assert_same_bytes(linear(x[0, 0]), linear(x)[0, 0])
    assert linear(x[:0]).shape == (0, 3, 144)


@pytest.mark.parametrize("format", BLOCK_ERRORS)
def test_a_qwen3_block_matches_the_original(device, format):
    block, x = qwen3_moe(device).model.layers[0].mlp, randn(2, 5, 256, device=device)
    expected = block(x)
    assert tc.replace_modules(block, format) == ["experts"]
    assert relative_error(block(x), expected) < BLOCK_ERRORS[format]


def test_gpt_oss_experts_keep_their_gate_and_biases(device):
    original = gpt_oss(device).model.layers[0].mlp.experts
    original.gate_up_proj_bias.data *= 16
    original.down_proj_bias.data *= 64
    # Large enough to meet the limit.
    x, (ids, shares) = randn(10, 256, device=device) * 6, draw_routing(10, 5, device)
    halves = [
        tc.Experts.from_module(original, "bf16", experts=each) for each in (range(2), range(2, 5))
    ]
    total = sum(half(x, ids, shares) for half in halves)
    assert relative_error(total, original(x, ids, shares)) < 0.01


def test_a_whole_model_is_replaced_and_generates(device):
    # Each token takes both experts, so rounding cannot change its route.
    model, tokens = qwen3_moe(device, num_experts=2), torch.arange(3, 13, device=device)[None]
    expected = model(tokens).logits
    replaced = tc.replace_modules(model, "fp8-block", skip="*.o_proj")
    names = ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "mlp.experts"]
    assert replaced == [f"model.layers.0.{name}" for name in names]
    assert relative_error(model(tokens).logits, expected) < 0.12
    assert model.generate(tokens, min_new_tokens=2, max_new_tokens=2).shape == (1, 12)
    assert tc.replace_modules(model, "fp8-block", skip=["model.layers.0"]) == []


@pytest.mark.parametrize("format", ["fp8-block", "nvfp4"])
def test_a_state_dict_loads_into_a_model_with_no_weights(device, format):
    block, x = qwen3_moe(device).model.layers[0].mlp, randn(2, 5, 256, device=device)
    model = nn.Sequential(block, make_linear(device))
    empty = copy.deepcopy(model).to("meta")
    unquantized = model.state_dict()
    for each in (model, empty):
        tc.replace_modules(each, format)
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    file.seek(0)
    empty.load_state_dict(torch.load(file), assign=True)
    assert_same_bytes(empty(x), model(x))
    with pytest.raises(RuntimeError, match=r"1\.weight is torch.bfloat16, but in"):
        model.load_state_dict(unquantized, strict=False)
    assert_same_bytes(model(x), empty(x))


def test_stored_names_and_bytes_stay_as_released(device):
    linear = make_linear(device)
    linear.weight.zero_()[0, :2] = torch.tensor([6.0, -3.0])
    fp8, fp4 = (tc.Linear.from_module(linear, name).state_dict() for name in ("fp8-block", "nvfp4"))
    assert {name: (each.dtype, each.shape) for name, each in fp8.items()} == {
        "weight": (torch.float8_e4m3fn, (144, 256)),
        "weight_scale_inv": (torch.float32, (2, 2)),
        "bias": (torch.bfloat16, (144,)),
    }
    assert fp4.keys() == {*fp8, "weight_amax"}
    assert [
        float(fp4[name].flatten()[0]) for name in ("weight", "weight_scale_inv", "weight_amax")
    ] == [0xD7, 448, 6]


@pytest.mark.parametrize("format", ["fp8-block", "nvfp4"])
def test_moves_and_casts_leave_codes_and_scales_alone(device, format):
    linear = tc.Linear.from_module(make_linear("cpu"), format, device=device)
    x = randn(6, 256, device=device)
    before, expected = tuple(linear.buffers()), linear(x)
    linear.to("cpu", torch.float32).to(device)
    assert linear.bias.dtype == torch.float32
    assert_same_bytes(tuple(linear.buffers()), before)
    assert_same_bytes(linear.bfloat16()(x), expected)
    assert all(each.is_meta for each in linear.to("meta").buffers())


def test_a_scale_with_no_dimensions_can_be_moved(device):
    codes = torch.ones(16, 16, device=device).to(torch.float8_e4m3fn)
    weight = tc.QuantizedTensor.from_parts(codes, torch.tensor(0.3, device=device), "fp8-tensor")
    assert_same_bytes(tc.Linear(weight).half().weight_scale_inv, torch.tensor([0.3]))


@pytest.mark.parametrize("format", ["fp8-block", "nvfp4"])
def test_modules_compile_with_no_break(device, format):
    model = nn.Sequential(qwen3_moe(device).model.layers[0].mlp, make_linear(device))
    tc.replace_modules(model, format)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    x = randn(2, 5, 256, device=device)
    assert_same_bytes(compiled(x), model(x))


def test_what_cannot_be_replaced_stays(device):
    shared, tied, embedding = make_linear(device), make_linear(device), nn.Embedding(144, 256)
    embedding.weight = tied.weight
    mish = qwen3_moe(device, hidden_act="mish").model.layers[0].mlp.experts
    kept = {
        "tied": tied,
        "embedding": embedding,
        "mish": mish,
        "odd": make_linear(device, n=8),
        "gate": make_linear(device),
        "attention": nn.MultiheadAttention(32, 2),
    }
    model = nn.ModuleDict({"a": shared, "b": shared, **kept})
    with pytest.warns(UserWarning) as caught:
        assert tc.replace_modules(model, "fp8-block", skip=["absent"]) == ["a", "b"]
    causes = [
        "'absent', which matches no",
        "mish: the experts' activation",
        "odd: a matrix is [8, 256]",
    ]
    causes += ["tied: its weight is tied", "gate: a router", "attention.out_proj: nn.Multihead"]
    (summary,) = caught
    assert all(cause in str(summary.message) for cause in causes)
    assert summary.filename == __file__
    assert model.a is model.b
    assert all(model[name] is module for name, module in kept.items())


def test_wrong_arguments_are_named(device):
    linear, experts = make_linear(device), qwen3_moe(device).model.layers[0].mlp.experts
    stack = tc.quantize(experts.down_proj, "fp8-block")
    swizzled = tilecast.Format("mxfp8", scale_layout="swizzled-128x4")
    for call, cause in [
        (lambda: tc.Linear.from_module(linear, "fp8-group"), "fp8-block"),
        (lambda: tc.Linear.from_module(linear, swizzled), "row-major"),
        (lambda: tc.Linear.from_module(make_linear(device, k=48), "nvfp4"), "multiples of .16, 32"),
        (lambda: tc.Linear.from_module(experts, "nvfp4"), "must be an nn.Linear"),
        (lambda: tc.Linear(linear.weight), "must be a QuantizedTensor"),
        (lambda: tc.Linear(stack), "3 dimensions"),
        (lambda: tc.Experts(stack, stack), r"down_proj needs \[5, 256, 256\]"),
        (lambda: tc.Experts.from_module(linear, "nvfp4"), "experts module of transformers"),
        (lambda: tc.Experts.from_module(experts, "bf16", experts=range(3, 6)), "a part of range"),
        (lambda: tc.replace_modules(linear, "nvfp4"), "from_module"),
    ]:
        with pytest.raises((TypeError, tilecast.InvalidArgumentError), match=cause):
            call()
