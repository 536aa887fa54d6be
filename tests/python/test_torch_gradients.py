"""The plain calls have no gradient, so asking for one raises; and modules under autocast."""

import copy
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad
from torch_models import qwen3_moe
from torch_support import assert_same_bytes, draw_routing, randn, relative_error

import tilecast
import tilecast.torch as tc

INT8_BLOCKS = tc.Program((Path(__file__).parents[2] / "examples" / "int8_blocks.mlir").read_text())
SIZES = {"x": (8, 256), "w": (128, 256), "bias": (128,), "gamma": (256,), "shares": (8, 2)}


def restored(x, format="fp8-group", **options):
    return tc.quantize(x, format, **options).dequantize()


def routing_of(x):
    return tc.route(torch.arange(16, device=x.device).view(8, 2) % 4, 4, tile_size=8)


def combined(w, shares, **_):
    routing = routing_of(w)
    return tc.combine(w[: len(routing.route_map)], routing, shares)


def layer(x, w, shares, **_):
    fc1, fc2 = w.repeat(8, 1).view(4, 256, 256) / 16, w.repeat(4, 1).view(4, 256, 128) / 16
    return tc.moe(x, torch.arange(16, device=x.device).view(8, 2) % 4, shares, fc1, fc2)


def grouped(x, w, **_):
    return tc.grouped_gemm(x, w.repeat(4, 1, 1), torch.full((4,), 2, device=x.device))


def written_residual(x, **_):
    total = torch.ones(2, *x.shape, dtype=x.dtype, device=x.device)
    tc.quantize(x, "fp8-group", residual=total[1], residual_output=total[1])
    return total


def overwritten(x, gamma, **_):
    total = x * gamma
    tc.quantize(x.detach(), "fp8-group", residual=x.detach(), residual_output=total)
    return total


def written_out(x, **_):
    out = tc.quantize(x.detach(), "mxfp4")
    tc.quantize(x, "mxfp4", out=out)
    return out.dequantize()


def program(x, **_):
    scales = x.new_empty(8, 8, dtype=torch.float16)
    INT8_BLOCKS([x], [torch.empty_like(x, dtype=torch.int8), scales])
    return scales


def stacked(w, **_):
    return tc.QuantizedTensor.stack([tc.quantize(w, "mxfp4")] * 2).dequantize()


def converted(x, **_):
    return tc.quantize(x, "fp8-group").with_scale_layout("column-major").scale_inv


def used_twice(x, **_):
    q = tc.quantize(x, "mxfp4")
    return q.dequantize() + q.dequantize()


def product(x, w, **_):
    return tc.gemm(tc.quantize(x, "fp8-group"), tc.quantize(w, "fp8-block"))


#: The call that is named, the one argument that requires a gradient, and the function.
CASES = {
    "activations": ("gemm", "x", product),
    "a quantized tensor's source": ("gemm", "w", product),
    "bias": ("gemm", "bias", lambda x, w, bias, **_: tc.gemm(x, w, bias=bias)),
    "gamma": ("dequantize", "gamma", lambda x, gamma, **_: restored(x, norm="rms", gamma=gamma)),
    "codes": ("quantize", "x", lambda x, **_: tc.quantize(x, "fp8-group").data),
    "fp4": ("dequantize", "x", lambda x, **_: restored(x, "mxfp4")),
    "codes used twice": ("dequantize", "x", used_twice),
    "amax": ("compute_amax", "x", lambda x, **_: tc.compute_amax(x)),
    "combine": ("combine", "shares", combined),
    "moe": ("moe", "shares", layer),
    "counts": ("grouped_gemm", "w", grouped),
    "a written view": ("quantize", "x", written_residual),
    "an overwritten result": ("quantize", "gamma", overwritten),
    "out": ("dequantize", "x", written_out),
    "program": ("Program", "x", program),
    "stack": ("dequantize", "w", stacked),
    "layout": ("with_scale_layout", "x", converted),
}


def make_arguments(device):
    return {name: randn(*shape, device=device) for name, shape in SIZES.items()}


def no_gradient(call):
    return pytest.raises(tilecast.UnsupportedError, match=rf"\.{call}\b.*: it has no gradient")


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("case", CASES)
def test_the_forward_pass_runs_and_the_backward_pass_raises(device, case, compiled):
    call, name, function = CASES[case]
    arguments = make_arguments(device)
    expected = function(**arguments)  # So the next call is a repeat.
    leaf = arguments[name].requires_grad_()
    if compiled:
        torch._dynamo.reset()
        backend = "inductor" if device == "cuda" else "aot_eager"
        function = torch.compile(function, backend=backend, fullgraph=True)
    result = function(**arguments)
    assert_same_bytes(result.detach(), expected)
    with no_gradient(call):
        (result.float().sum() + leaf.sum()).backward()
    with torch.no_grad():
        assert not function(**arguments).requires_grad


def test_a_compiled_result_that_the_loss_does_not_use_is_harmless(device):
    def function(x):
        return 2 * x, used_twice(x)

    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    x = randn(8, 256, device=device).requires_grad_()
    compiled(x)[0].sum().backward()
    assert (x.grad == 2).all()
    with no_gradient("dequantize"):
        compiled(x)[1].sum().backward()


def test_an_exported_program_raises_too(device):
    class Model(torch.nn.Module):
        def forward(self, x):
            return x + restored(x)

    x = randn(8, 256, device=device)
    exported = torch.export.export(Model(), (x,)).module()
    with no_gradient("dequantize"):
        exported(x.requires_grad_()).sum().backward()


def test_transforms_and_forward_mode_raise(device):
    x = randn(8, 256, device=device)
    expected = restored(x)
    with no_gradient("dequantize"):
        torch.func.grad(lambda y: (y + restored(y)).sum())(x)
    with no_gradient("dequantize"):
        # Only the outer level follows y.
        torch.func.grad(lambda y: torch.func.grad(lambda z: (z * restored(y)).sum())(x).sum())(x)
    with no_gradient("quantize"):
        torch.func.jvp(lambda y: y + restored(y), (x,), (x,))
    with forward_ad.dual_level():
        assert_same_bytes(restored(x), expected)
        with no_gradient("quantize"):
            restored(forward_ad.make_dual(x, x))


def test_users_give_their_own_gradient(device):
    class StraightThrough(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: restored(x))
        backward = staticmethod(lambda ctx, gradient: gradient)

    x = randn(8, 256, device=device).requires_grad_()
    (StraightThrough.apply(x) + x + (restored(x) - x).detach()).sum().backward()
    assert (x.grad == 2).all()


def test_a_leaf_is_not_overwritten(device):
    x, leaf = randn(8, 256, device=device), randn(8, 256, device=device, seed=1).requires_grad_()
    before = leaf.detach().clone()
    with pytest.raises(tilecast.InvalidArgumentError, match="would overwrite a leaf"):
        tc.quantize(x, "fp8-group", residual=leaf, residual_output=leaf)
    assert_same_bytes(leaf.detach(), before)


def test_a_result_can_be_changed_copied_and_made_a_module(device):
    x, w = randn(8, 256, device=device), randn(128, 256, device=device).requires_grad_()
    weights = tc.quantize(w, "fp8-block")
    assert_same_bytes(copy.deepcopy(weights), tc.quantize(w.detach(), "fp8-block"))
    assert not copy.deepcopy(tc.Linear(weights))(x).requires_grad
    with no_gradient("gemm"):
        tc.gemm(x, w).relu_().sum().backward()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@torch.no_grad()
def test_modules_give_the_originals_dtypes_under_autocast(device, dtype):
    x = randn(8, 256, device=device, dtype=torch.float32)
    linear = torch.nn.Linear(256, 128, device=device)
    experts = qwen3_moe(device).model.layers[0].mlp.experts.float()
    ours = tc.Linear.from_module(linear, "fp8-row")
    for original, module, arguments in [
        (linear, ours, [x]),
        (linear, torch.compile(ours, backend="aot_eager", fullgraph=True), [x]),
        (experts, tc.Experts.from_module(experts, "fp8-row"), [x, *draw_routing(8, 5, device)]),
    ]:
        with torch.autocast(device, dtype):
            expected, found = original(*arguments), module(*arguments)
        assert found.dtype == expected.dtype
        assert relative_error(found, expected) < 0.08
        assert module(*arguments).dtype == torch.float32
