"""The training layers in FP64 autograd, and comparisons of gradients."""

import torch
from torch.nn import functional
from torch_support import randn, relative_error

#: On the relative norm of a result or gradient, after the GEMMs that a linear layer has before it.
TOLERANCES = {"fp8-block": 0.045, "fp8-row": 0.045, "fp8-tensor": 0.07, "bf16": 0.005}


def leaf(*shape, device, dtype=torch.bfloat16, seed=0, scale=1.0):
    return (randn(*shape, device=device, dtype=dtype, seed=seed) * scale).requires_grad_()


def result_and_gradients(function, tensors):
    """Takes them by name. The result's gradient is random, and the same for any dtype."""
    result = function(**tensors)
    leaves = {name: x for name, x in tensors.items() if x is not None and x.requires_grad}
    gradient = randn(*result.shape, device=result.device, seed=9).to(result.dtype)
    gradients = torch.autograd.grad(result, [*leaves.values()], gradient)
    return {"result": result.detach(), **dict(zip(leaves, gradients, strict=True))}


def in_fp64(tensors):
    return {
        name: x.detach().double().requires_grad_(x.requires_grad)
        if x is not None and x.is_floating_point()
        else x
        for name, x in tensors.items()
    }


def assert_close_to_fp64(function, formula, tensors, tolerance):
    found = result_and_gradients(function, tensors)
    expected = result_and_gradients(formula, in_fp64(tensors))
    errors = {name: relative_error(found[name], expected[name]) for name in expected}
    assert all(error < tolerance for error in errors.values()), errors
    return found


def swiglu(h):
    gate, up = h.chunk(2, -1)
    return functional.silu(gate) * up


def layer_formula(x, ids, weights, fc1, fc2, bias=None, fc2_bias=None, activation=swiglu, first=0):
    total = 0
    for expert in range(len(fc1)):
        hidden = activation(
            functional.linear(x, fc1[expert], None if bias is None else bias[expert])
        )
        y = functional.linear(hidden, fc2[expert], None if fc2_bias is None else fc2_bias[expert])
        total = total + weights.where(ids == first + expert, 0).sum(1, keepdim=True) * y
    return total


def uneven_ids(tokens, device, first=0):
    """Of four experts, of which the first gets most and the third none. Some are skipped."""
    choices = torch.tensor([[0, 1], [3, 0], [0, -1], [0, 0], [7, 1], [-1, -1]], device=device)
    ids = choices[torch.arange(tokens, device=device) * 5 % 6]
    return ids.where(ids < 0, ids + first)


def layer_tensors(
    device, tokens=210, hidden=144, inner=80, halves=2, biases=False, first=0, **dtype
):
    shapes = {
        "x": ((tokens, hidden), 1),
        "weights": ((tokens, 2), 1),
        "fc1": ((4, halves * inner, hidden), hidden**-0.5),
        "fc2": ((4, hidden, inner), inner**-0.5),
    }
    if biases:
        shapes |= {"bias": ((4, halves * inner), 1), "fc2_bias": ((4, hidden), 1)}
    tensors = {
        name: leaf(*shape, device=device, scale=scale, **dtype)
        for name, (shape, scale) in shapes.items()
    }
    return {**tensors, "ids": uneven_ids(tokens, device, first)}


def linear_tensors(device, rows=(3, 50), n=80, k=144, **dtype):
    return {
        "input": leaf(*rows, k, device=device, **dtype),
        "weight": leaf(n, k, device=device, scale=1 / 12, **dtype),
        "bias": leaf(n, device=device, **dtype),
    }


def gpt_oss(h):
    gate, up = h[:, ::2].clamp(max=1.5), h[:, 1::2].clamp(-1.5, 1.5)
    return (up + 1) * gate * torch.sigmoid(1.702 * gate)


ACTIVATIONS = [
    (
        {
            "swiglu_alpha": 1.702,
            "swiglu_beta": 1,
            "swiglu_limit": 1.5,
            "gate_layout": "interleaved-gate-first",
        },
        gpt_oss,
        # Rounding to BF16 moves a few values across a clamp.
        0.06,
    ),
    (
        {"activation": "gelu-exact", "gated": True, "gate_layout": "halves-up-first"},
        lambda h: h.chunk(2, -1)[0] * functional.gelu(h.chunk(2, -1)[1]),
        0.008,
    ),
    ({"activation": "srelu"}, lambda h: h.relu().square(), 0.008),
]
