"""Data and comparisons for the tests of tilecast.torch."""

import torch

from tilecast.torch._quantized import PARTS


def randn(*shape, device, dtype=torch.bfloat16, seed=0):
    generator = torch.Generator().manual_seed(seed + sum(shape))
    return torch.randn(shape, generator=generator).to(device, dtype)


def bytes_of(tensor):
    # Not contiguous(), which keeps any stride of an extent of 1.
    as_integers = tensor.view({1: torch.uint8, 2: torch.int16}.get(tensor.itemsize, tensor.dtype))
    return (
        as_integers.cpu().clone(memory_format=torch.contiguous_format).flatten().view(torch.uint8)
    )


def assert_same_bytes(actual, expected):
    """Takes tensors, quantized tensors or tuples of them."""
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same_bytes(*pair)
    elif expected is None:
        assert actual is None
    elif isinstance(expected, torch.Tensor):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert torch.equal(bytes_of(actual), bytes_of(expected))
    else:
        assert (actual.format, actual.dtype) == (expected.format, expected.dtype)
        assert actual.order == expected.order
        for part in PARTS:
            assert_same_bytes(getattr(actual, part), getattr(expected, part))


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    return float((actual.double() - expected.double()).norm() / expected.double().norm())


def sglang_formula(x, group_size, eps=1e-10, low=-448.0, high=448.0):
    """On the CPU, where dividing by a number is a true division."""
    groups = x.cpu().float().reshape(-1, group_size)
    scales = groups.abs().amax(1, keepdim=True).clamp(min=eps) / torch.tensor(high)
    codes = (groups / scales).clamp(low, high).to(torch.float8_e4m3fn)
    return codes.view(x.shape), scales.flatten()


def layer_formula(x, ids, routing_weights, fc1, fc2):
    output = torch.zeros(x.shape, device=x.device)
    for expert in range(len(fc1)):
        gate, up = (x.float() @ fc1[expert].float().T).chunk(2, dim=1)
        share = (routing_weights * (ids == expert)).sum(1, keepdim=True)
        output += share * ((torch.nn.functional.silu(gate) * up) @ fc2[expert].float().T)
    return output


def draw_routing(tokens, experts, device, seed=0):
    """Expert ids and routing weights, for a top_k of 2."""
    scores = randn(tokens, experts, device=device, dtype=torch.float32, seed=seed)
    weights, ids = scores.softmax(1).topk(2)
    return ids, weights
