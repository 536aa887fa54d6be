"""The differentiable calls, against FP64 autograd."""

import pytest
import torch
from torch.nn import functional
from torch_support import assert_same_bytes, randn, relative_error
from training_support import (
    ACTIVATIONS,
    TOLERANCES,
    assert_close_to_fp64,
    in_fp64,
    layer_formula,
    layer_tensors,
    leaf,
    linear_tensors,
    result_and_gradients,
    uneven_ids,
)

import tilecast
import tilecast.torch as tc
from tilecast.torch import training

COLUMNS = tc.Format("fp8-1x128", rowwise=False, columnwise=True)


def layer(x, ids, weights, fc1, fc2, **options):
    return training.moe(x, ids, weights, fc1, fc2, **options)


def grouped_formula(input, weight, counts):
    ids = torch.repeat_interleave(counts)
    rows = torch.einsum("rk,rnk->rn", input[: len(ids)], weight[ids])
    return functional.pad(rows, (0, 0, 0, len(input) - len(ids)))


def grouped_tensors(device):
    return {
        "input": leaf(170, 144, device=device),
        "weight": leaf(4, 80, 144, device=device, scale=1 / 12),
        "counts": torch.tensor([131, 0, 1, 33], device=device),
    }


@pytest.mark.parametrize("recipe", TOLERANCES)
def test_a_linear_layers_gradients(device, recipe):
    def ours(**tensors):
        return training.linear(**tensors, recipe=recipe)

    tensors = linear_tensors(device)
    found = assert_close_to_fp64(ours, functional.linear, tensors, TOLERANCES[recipe])
    assert {each.dtype for each in found.values()} == {torch.bfloat16}
    with torch.no_grad():
        assert_same_bytes(ours(**tensors), found["result"])


@pytest.mark.parametrize("frozen", ["input", "weight"])
def test_the_other_gradient_is_the_same_if_one_is_not_needed(device, frozen):
    tensors = linear_tensors(device)
    whole = result_and_gradients(training.linear, tensors)
    tensors[frozen].requires_grad_(False)
    for name, found in result_and_gradients(training.linear, tensors).items():
        assert_same_bytes(found, whole[name])


def test_a_transposed_weight_gets_a_gradient_that_lies_as_it_does(device):
    tensors = linear_tensors(device)
    tensors["weight"] = tensors["weight"].detach().T.contiguous().T.requires_grad_()
    found = assert_close_to_fp64(training.linear, functional.linear, tensors, 0.045)
    assert found["weight"].stride() == tensors["weight"].stride()


def test_under_autocast_fp32_weights_get_fp32_gradients(device):
    def ours(**tensors):
        with torch.autocast(device, torch.bfloat16):
            return training.linear(**tensors)

    tensors = linear_tensors(device, dtype=torch.float32)
    found = assert_close_to_fp64(ours, functional.linear, tensors, 0.045)
    assert found.pop("result").dtype == torch.bfloat16
    assert {each.dtype for each in found.values()} == {torch.float32}
    assert (found["weight"] != found["weight"].bfloat16()).any()


@pytest.mark.parametrize("recipe", TOLERANCES)
def test_a_grouped_linear_layers_gradients(device, recipe):
    def ours(**tensors):
        return training.grouped_linear(**tensors, recipe=recipe)

    found = assert_close_to_fp64(ours, grouped_formula, grouped_tensors(device), TOLERANCES[recipe])
    assert not found["weight"][1].any()
    assert not found["input"][165:].any()


@pytest.mark.parametrize("recipe", TOLERANCES)
def test_the_layers_gradients(device, recipe):
    def ours(**tensors):
        return layer(**tensors, recipe=recipe, first_expert=3)

    def formula(**tensors):
        return layer_formula(**tensors, first=3)

    tensors = layer_tensors(device, biases=True, first=3)
    # A skipped slot's weight counts for nothing, whatever it is.
    tensors["weights"].data[tensors["ids"] < 0] = torch.nan
    found = assert_close_to_fp64(ours, formula, tensors, 0.008 if recipe == "bf16" else 0.07)
    assert not any(found[name][2].any() for name in ("fc1", "fc2", "bias", "fc2_bias"))
    assert not found["weights"][(tensors["ids"] < 0) | (tensors["ids"] > 6)].any()
    again = result_and_gradients(ours, tensors)
    assert_same_bytes((*again.values(),), (*found.values(),))
    with torch.no_grad():
        assert_same_bytes(ours(**tensors), found["result"])


def test_the_activation_quantizes_its_gradient_as_a_pass_of_its_own_does(device):
    tensors = layer_tensors(device, inner=256)
    fused = assert_close_to_fp64(layer, layer_formula, tensors, 0.07)
    # The gradient of a bias needs the values.
    zeros = torch.zeros(4, 512, device=device, requires_grad=True)
    apart = result_and_gradients(layer, tensors | {"bias": zeros})
    assert_same_bytes((*fused.values(),), tuple(apart[name] for name in fused))


@pytest.mark.parametrize(("options", "activation", "tolerance"), ACTIVATIONS)
def test_other_activations_gradients(device, options, activation, tolerance):
    tensors = layer_tensors(device, tokens=37, halves=1 + ("gate_layout" in options))
    assert_close_to_fp64(
        lambda **each: layer(**each, recipe="bf16", **options),
        lambda **each: layer_formula(**each, activation=activation),
        tensors,
        tolerance,
    )


def test_the_layer_keeps_only_its_inputs_and_fc1s_result(device):
    tensors, kept = layer_tensors(device), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        layer(**tensors)
    given = {each.data_ptr() for each in tensors.values()}
    added = sum(each.untyped_storage().nbytes() for each in kept if each.data_ptr() not in given)
    assert added == 4 * 210 * 2 * 80


def test_no_tokens_give_zero_gradients(device):
    grouped = grouped_tensors(device)
    grouped |= {"input": leaf(0, 144, device=device), "counts": grouped["counts"] * 0}
    for function, tensors, weight in [
        (training.linear, linear_tensors(device, rows=(0,)), "weight"),
        (training.grouped_linear, grouped, "weight"),
        (layer, layer_tensors(device, tokens=0, biases=True), "fc1"),
    ]:
        found = result_and_gradients(function, tensors)
        assert found["result"].numel() == 0
        assert_same_bytes(found[weight], torch.zeros_like(tensors[weight]))


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiled_calls_give_the_same_bytes(device, dynamic):
    backend = "inductor" if device == "cuda" else "aot_eager"
    for function, tensors in [
        (training.linear, linear_tensors(device)),
        (training.grouped_linear, grouped_tensors(device)),
        (layer, layer_tensors(device)),
    ]:
        torch._dynamo.reset()
        compiled = torch.compile(function, backend=backend, fullgraph=True, dynamic=dynamic)
        found, expected = (result_and_gradients(each, tensors) for each in (compiled, function))
        # Inductor sums it in another order.
        torch.testing.assert_close(found.pop("bias", 0), expected.pop("bias", 0))
        assert_same_bytes((*found.values(),), (*expected.values(),))


@pytest.mark.gpu
def test_a_captured_step_follows_new_weights_and_routing(device):
    tensors = layer_tensors(device)
    leaves = [x for x in tensors.values() if x.requires_grad]
    gradient = randn(210, 144, device=device)

    def step():
        return torch.autograd.grad(layer(**tensors), leaves, gradient)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step()
    tensors["ids"].copy_(tensors["ids"].flip(0).roll(1, 1) % 4)
    tensors["fc1"].data.neg_()
    graph.replay()
    assert_same_bytes(captured, step())


def test_a_second_derivative_is_refused(device):
    tensors = linear_tensors(device)
    with pytest.raises(tilecast.UnsupportedError, match="no second derivative"):
        torch.autograd.grad(training.linear(**tensors).sum(), tensors["input"], create_graph=True)


@pytest.mark.parametrize("main_loop", ["hopper", "portable"])
def test_a_weight_gradient_is_added_to_fp32(device, main_loop):
    routing = tc.route(uneven_ids(150, device), 4, tile_size=128)
    dy, x = randn(150, 80, device=device), randn(150, 144, device=device)
    operands = [tc.quantize(each, COLUMNS, gather_rows=routing.tokens()) for each in (dy, x)]
    total = torch.ones(4, 80, 144, device=device)
    tc.weight_gradient(*operands, routing, out=total, accumulate=True, main_loop=main_loop)
    left, right = (each.dequantize(torch.float32).double() for each in operands)
    starts = [0, 128, 256, 256, 384]
    for expert, found in enumerate(total):
        rows = slice(*starts[expert : expert + 2])
        assert relative_error(found, 1 + left[rows].T @ right[rows]) < 1e-3


@pytest.mark.parametrize("main_loop", ["hopper", "portable"])
def test_transposed_views_are_read_in_place(device, main_loop, monkeypatch):
    monkeypatch.delattr("tilecast.torch._buffers.dense_copy")
    x, w = randn(144, 80, device=device), randn(3, 144, 272, device=device)
    counts = torch.tensor([3, 0, 77], device=device)
    rows = x.T.contiguous()
    for found, expected in [
        (tc.gemm(x.T, w[0].T, main_loop=main_loop), x.double().T @ w[0].double()),
        (tc.weight_gradient(x, w[1], main_loop=main_loop), x.double().T @ w[1].double()),
        (
            tc.grouped_gemm(rows, w.mT, counts, main_loop=main_loop),
            grouped_formula(rows.double(), w.mT.double(), counts),
        ),
    ]:
        assert relative_error(found, expected) < 0.003


@pytest.mark.parametrize("norm", ["rms", "layer"])
def test_a_norms_backward_pass(device, norm):
    tensors = {"x": leaf(301, 272, device=device), "gamma": leaf(272, device=device, seed=1)}
    tensors["beta"] = leaf(272, device=device, seed=2)

    def formula(x, gamma, beta):
        x = x - x.mean(-1, keepdim=True) if norm == "layer" else x
        return functional.rms_norm(x, [272], 1 + gamma, eps=1e-5) + beta

    expected = result_and_gradients(formula, in_fp64(tensors))
    sums = {f"{name}_gradient": torch.empty(272, device=device) for name in ("gamma", "beta")}
    with torch.no_grad():
        options = {"gamma": tensors["gamma"], "zero_centered_gamma": True, "norm_epsilon": 1e-5}
        gradient = randn(301, 272, device=device, seed=9)
        found = tc.quantize(tensors["x"], "fp32", norm=norm, gradient=gradient, **options, **sums)
    assert relative_error(found.data, expected["x"]) < 1e-6
    for name in ("gamma", "beta"):
        assert relative_error(sums[f"{name}_gradient"], expected[name]) < 1e-6


def test_columnwise_data_is_an_operand(device):
    w = randn(144, 80, device=device)
    for format in ("fp8-block", "fp8-row", "nvfp4"):
        transposed = tc.quantize(w, tc.Format(format, columnwise=True)).transposed()
        expected = tc.quantize(w.T.contiguous(), format)
        assert_same_bytes(transposed.dequantize(), expected.dequantize())


def bad_calls(device):
    linear, grouped, experts = (
        linear_tensors(device),
        grouped_tensors(device),
        layer_tensors(device),
    )
    x, w = linear["input"].detach(), linear["weight"].detach()
    routing = tc.route(experts["ids"], 4)
    columns = tc.quantize(w, COLUMNS, gather_rows=routing.tokens())
    return {
        "recipe is 'nvfp4'": lambda: training.linear(**linear, recipe="nvfp4"),
        "multiples of 16": lambda: training.linear(x, w[:70]),
        "needs the width of weight": lambda: training.linear(x[..., :128], w),
        "the bias of weight has shape": lambda: training.linear(x, w, w[0]),
        "a count for each matrix": lambda: training.grouped_linear(
            **grouped | {"counts": grouped["counts"][:3]}
        ),
        "the activation need": lambda: layer(**experts, activation="relu"),
        "only for SwiGLU": lambda: layer(**experts, activation="gelu", gated=True, swiglu_beta=1),
        r"two of \[tokens, top_k\]": lambda: layer(**experts | {"ids": experts["ids"][1:]}),
        "needs 128 or 256": lambda: tc.weight_gradient(columns, columns, routing),
        "the same tokens": lambda: tc.weight_gradient(columns, tc.quantize(w, COLUMNS)),
        "columnwise=True": lambda: tc.weight_gradient(tc.quantize(w, "fp8-row"), columns),
        "INT32": lambda: tc.quantize(w, "fp8-row", gather_rows=grouped["counts"]),
    }


def test_bad_calls_name_their_cause(device):
    for cause, call in bad_calls(device).items():
        with pytest.raises(tilecast.InvalidArgumentError, match=cause):
            call()


@pytest.mark.parametrize("recipe", TOLERANCES)
def test_tiny_gradients_are_not_flushed(device, recipe):
    """A power of two moves every scale, and changes no code."""
    for function, tensors in (
        (training.linear, linear_tensors(device)),
        (layer, layer_tensors(device)),
    ):
        result = function(**tensors, recipe=recipe)
        leaves = [each for each in tensors.values() if each.requires_grad]
        gradient = randn(*result.shape, device=device, seed=9).to(result.dtype)
        usual, tiny = (
            torch.autograd.grad(result, leaves, gradient * factor, retain_graph=True)
            for factor in (1, 2.0**-70)
        )
        for found, expected in zip(tiny, usual, strict=True):
            assert relative_error(found.double() * 2.0**70, expected) < 1e-3
