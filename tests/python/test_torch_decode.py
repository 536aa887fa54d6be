"""The router, and the kernels for few tokens, which must agree with those for many."""

import pytest
import torch
from torch_support import assert_same_bytes, layer_formula, randn, relative_error

import tilecast
import tilecast.torch as tc

EXPERTS, HIDDEN, WIDTH = 24, 384, 128
LAYERS = {
    "fp8-block": ("fp8-block", None),
    "bf16": (None, None),
    "mxfp4": ("mxfp4", "bf16"),
    "int4": ("int4", "bf16"),
}
ROUTERS = {
    "qwen": {},
    "mixtral-raw": {"renormalize": False},
    "deepseek-v2": {"expert_groups": 4, "top_groups": 2, "routing_scale": 16.0},
    "deepseek-v3": {"scoring": "sigmoid", "expert_groups": 4, "top_groups": 2, "score_bias": True},
    "glm": {"scoring": "sigmoid", "score_bias": True, "routing_scale": 2.5, "shared_experts": 1},
    "qwen2": {"shared_experts": 2, "gated_shared_experts": True},
}


def router_formula(logits, k, options):
    shared, bias = options.get("shared_experts", 0), options.get("score_bias")
    logits = logits.double()
    gates = logits.new_ones(len(logits), shared)
    if options.get("gated_shared_experts"):
        logits, gates = logits[:, :-shared], logits[:, -shared:].sigmoid()
    scores = logits.sigmoid() if options.get("scoring") == "sigmoid" else logits.softmax(1)
    keys = (logits if bias is None else scores + bias).unflatten(
        1, (options.get("expert_groups", 1), -1)
    )
    worth = keys.topk(1 if bias is None else 2).values.sum(2)
    losers = worth.argsort(stable=True, descending=True)[:, options.get("top_groups", 1) :]
    keys = keys.scatter(1, losers[..., None].expand(-1, -1, keys.shape[2]), -torch.inf)
    ids = keys.flatten(1).argsort(stable=True, descending=True)[:, :k]
    weights = scores.gather(1, ids)
    if options.get("renormalize", True):
        weights /= weights.sum(1, keepdim=True)
    others = torch.arange(shared, device=ids.device).expand(len(ids), -1) + logits.shape[1]
    weights = torch.cat([weights * options.get("routing_scale", 1), gates], 1)
    return torch.cat([ids, others], 1).int(), weights.float()


def draw_router(name, tokens, experts, device, dtype=torch.bfloat16):
    options = dict(ROUTERS[name])
    if "score_bias" in options:
        options["score_bias"] = randn(experts, device=device, dtype=torch.float32) / 4
    gates = options["shared_experts"] if "gated_shared_experts" in options else 0
    return randn(tokens, experts + gates, device=device, dtype=dtype), options


def draw_weights(name, device, experts=EXPERTS):
    """For the layer, and their values."""
    format, activations = LAYERS[name]
    shapes = (2 * WIDTH, HIDDEN), (HIDDEN, WIDTH)
    values = [randn(experts, *shape, device=device) / 16 for shape in shapes]
    if format is None:
        return values, values
    weights = [tc.quantize(each, format) for each in values]
    values = [each.dequantize() for each in weights]
    return [tc.repack(each, activations) if activations else each for each in weights], values


@pytest.mark.parametrize(
    ("experts", "k", "dtype"),
    [(8, 2, torch.float16), (160, 6, torch.bfloat16), (1000, 30, torch.float32)],
)
@pytest.mark.parametrize("router", ROUTERS)
def test_top_k_is_the_formula(router, experts, k, dtype, device):
    logits, options = draw_router(router, 13, experts, device, dtype)
    ids, weights = tc.top_k(logits, k, **options)
    expected_ids, expected_weights = router_formula(logits, k, options)
    assert_same_bytes(ids, expected_ids)
    torch.testing.assert_close(weights, expected_weights, rtol=1e-5, atol=1e-9)


def test_top_k_names_distinct_experts_whatever_the_logits(device):
    inf, nan = torch.inf, torch.nan
    rows = [[0.0, -0.0, 0, 0], [-inf, -inf, 1, -inf], [1, nan, inf, nan], [-inf] * 4]
    ids, weights = tc.top_k(torch.tensor(rows, device=device), 3)
    assert ids.tolist() == [[0, 1, 2], [2, 0, 1], [1, 3, 2], [0, 1, 2]]
    assert weights[1].tolist() == [1, 0, 0]
    assert weights[2:].isnan().all()


def test_top_k_takes_no_tokens_and_strided_logits(device):
    logits = randn(5, 40, device=device)
    assert [each.shape for each in tc.top_k(logits[:0], 2)] == [(0, 2)] * 2
    assert_same_bytes(tc.top_k(logits[:, 3:20], 4), tc.top_k(logits[:, 3:20].contiguous(), 4))


@pytest.mark.parametrize(
    ("experts", "k", "options", "words"),
    [
        (8, 9, {}, "top_k is 9"),
        (8, 0, {}, "k is 0"),
        (1025, 2, {}, "1024"),
        (8, 2, {"expert_groups": 3, "top_groups": 1}, "expert_groups"),
        (8, 2, {"expert_groups": 2}, "top_groups is not set"),
        (8, 2, {"expert_groups": 2, "top_groups": 3}, "top_groups"),
        (8, 3, {"expert_groups": 4, "top_groups": 1}, "top_k is 3"),
        (8, 2, {"scoring": "tanh"}, "scoring"),
        (8, 2, {"routing_scale": torch.inf}, "routing_scale"),
        (8, 2, {"score_bias": torch.zeros(7)}, "score_bias"),
    ],
)
def test_top_k_refuses(experts, k, options, words, device):
    options = {key: x.to(device) if torch.is_tensor(x) else x for key, x in options.items()}
    with pytest.raises((tilecast.InvalidArgumentError, tilecast.UnsupportedError), match=words):
        tc.top_k(randn(2, experts, device=device), k, **options)


@pytest.mark.parametrize("layer", LAYERS)
def test_few_tokens_give_what_they_would_among_many(layer, device):
    weights, values = draw_weights(layer, device)
    x, logits = randn(9, HIDDEN, device=device), randn(9, EXPERTS, device=device)
    ids, shares = tc.top_k(logits, 4)
    many = tc.moe(x, ids, shares, *weights)
    assert relative_error(many, layer_formula(x, ids, shares, *values)) < 0.07
    for tokens in (1, 3, 8):
        few = tc.moe(x[:tokens], ids[:tokens], shares[:tokens], *weights)
        # Only the order of the sums along k may differ.
        assert relative_error(few, many[:tokens]) < 0.004
        assert_same_bytes(tc.moe_from_logits(x[:tokens], logits[:tokens], 4, *weights), few)


@pytest.mark.parametrize("tokens", [0, 2, 11])
@pytest.mark.parametrize("router", ROUTERS)
def test_a_layer_from_logits_is_top_k_and_then_the_layer(router, tokens, device):
    logits, options = draw_router(router, tokens, EXPERTS, device)
    weights, _ = draw_weights("fp8-block", device, EXPERTS + options.get("shared_experts", 0))
    x = randn(tokens, HIDDEN, device=device)
    expected = tc.moe(x, *tc.top_k(logits, 3, **options), *weights)
    assert_same_bytes(tc.moe_from_logits(x, logits, 3, *weights, **options), expected)


def test_the_shares_of_ranks_add_up(device):
    values, _ = draw_weights("bf16", device)
    x, logits = randn(2, HIDDEN, device=device), randn(2, EXPERTS, device=device)
    # No token comes to the last rank.
    logits[:, 16:] = -9
    shares = [
        tc.moe_from_logits(
            x, logits, 4, *(w[at : at + 8] for w in values), first_expert=at, all_experts=EXPERTS
        )
        for at in (0, 8, 16)
    ]
    assert not shares[2].any()
    assert relative_error(sum(shares), tc.moe_from_logits(x, logits, 4, *values)) < 0.005
    with pytest.raises(tilecast.InvalidArgumentError, match="logits"):
        tc.moe_from_logits(x, logits, 4, *(each[:8] for each in values))


def test_few_tokens_may_skip_and_repeat_experts_in_place(device):
    values, _ = draw_weights("bf16", device)
    x = randn(3, HIDDEN, device=device)
    ids = torch.tensor([[5, 5, -1], [-1, 2**32 + 5, -1], [23, 0, 5]], device=device)
    shares = randn(3, 3, device=device)
    expected = layer_formula(x, ids, shares, *values)
    tc.moe(x, ids, shares.masked_fill(ids < 0, torch.nan), *values, out=x)
    assert relative_error(x, expected) < 0.005
    assert not x[1].any()


@pytest.mark.gpu
@pytest.mark.parametrize("layer", LAYERS)
def test_a_graph_of_layers_follows_new_logits_with_the_same_bytes(layer):
    weights, _ = draw_weights(layer, "cuda")
    x, logits = randn(5, HIDDEN, device="cuda"), randn(5, EXPERTS, device="cuda")

    def layers(wait=lambda: None):
        y = x
        for turn in range(6):
            # Its logits come straight from the kernel before it.
            y = tc.moe_from_logits(x, y[:, :EXPERTS] if turn else logits, 6, *weights)
            wait()
        return y

    layers()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = layers()
    for seed in range(20):
        logits.copy_(randn(5, EXPERTS, device="cuda", seed=seed))
        graph.replay()
        assert_same_bytes(result, layers(torch.cuda.synchronize))


@pytest.mark.parametrize("rows", [1, 4, 5])
@pytest.mark.parametrize(
    ("format", "activations"),
    [("fp8-block", "fp8-group"), ("fp8-row", "fp8-row"), ("mxfp4", "fp8-row")],
)
def test_a_gemm_quantizes_as_quantize_does(format, activations, rows, device):
    weights = tc.quantize(randn(144, 640, device=device), format)
    weights = tc.repack(weights, activations) if format == "mxfp4" else weights
    x, bias = randn(rows, 640, device=device), randn(144, device=device)
    x[rows // 2, :128] = 0
    options = {"dtype": torch.float32, "bias": bias}
    expected = tc.gemm(tc.quantize(x, activations), weights, **options)
    actual = tc.gemm(x, weights, activation_format=activations, **options)
    assert relative_error(actual, expected) < 2e-4


def test_a_module_that_repeats_a_call_sees_what_changed(device):
    source = torch.nn.Linear(256, 32, dtype=torch.bfloat16, device=device)
    linear, x = tc.Linear.from_module(source, "fp8-block"), randn(2, 256, device=device)
    first = linear(x)
    assert_same_bytes(linear(x), first)
    linear.weight = -source.weight
    linear.bias = torch.nn.Parameter(-source.bias, requires_grad=False)
    assert_same_bytes(linear(x), -first)
    with torch.autocast(device, torch.float16):
        assert linear(x).dtype == torch.float16
    assert linear(x.requires_grad_()).grad_fn is not None


def test_experts_that_repeat_a_call_see_a_bias_that_is_no_parameter(device):
    weights, _ = draw_weights("fp8-block", device, 4)
    experts, bias = tc.Experts(*weights), randn(4, HIDDEN, device=device)
    given = randn(2, HIDDEN, device=device), *tc.top_k(randn(2, 4, device=device), 2)
    assert_same_bytes(experts(*given), experts(*given))
    # As FSDP and DataParallel leave it.
    vars(experts)["down_proj_bias"] = bias
    assert_same_bytes(experts(*given), tc.moe(*given, *weights, fc2_bias=bias))


@pytest.mark.parametrize("reordered", ["gate_up_proj", "down_proj"])
def test_reordered_experts_repeat_their_first_call(reordered, device):
    weights = [tc.quantize(randn(4, n, 128, device=device) / 16, "int4") for n in (256, 128)]
    experts = tc.Experts(*weights, gate_up_proj_bias=randn(4, 256, device=device))
    order = randn(128, device=device, dtype=torch.float32).argsort().int()
    experts.load_state_dict(experts.state_dict() | {f"{reordered}_column_order": order})
    given = randn(2, 128, device=device), *tc.top_k(randn(2, 4, device=device), 2)
    assert_same_bytes(experts(*given), experts(*given))
