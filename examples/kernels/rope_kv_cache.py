"""From a QKV projection to attention's inputs: norm, rotary embedding, FP8 and a paged cache."""

from typing import Any

import torch

import tilecast
import tilecast.language as tl

HEAD, Q_HEADS, KV_HEADS, PAGE = 128, 32, 8, 16
WIDTHS = [Q_HEADS * HEAD, KV_HEADS * HEAD, KV_HEADS * HEAD]
EPSILON = 1e-6


@tilecast.kernel
def rope_kv_cache(
    qkv: tl.Value,
    q_weight: tl.Value,
    k_weight: tl.Value,
    cos_sin: tl.Value,
    positions: tl.Value,
    slots: tl.Value,
    k_cache: tl.Value,
    v_cache: tl.Value,
    scale: float,
) -> tl.Value:
    cos, sin = cos_sin[positions].chunk(2)

    def norm_and_rotate(x: tl.Value, weight: tl.Value) -> tl.Value:
        heads = x.shape[-1] // HEAD
        factor = tl.rsqrt((x * x).mean(-1, block=HEAD) + EPSILON) * (1 / scale)
        x = x * weight.tile(heads)
        sines = sin.tile(2 * heads) * tl.where(tl.column_index(x) % HEAD < HEAD // 2, -1.0, 1)
        return tl.fma(x, cos.tile(2 * heads), tl.swap_halves(x, HEAD) * sines) * factor

    q, k, v = qkv.split(WIDTHS)
    k_cache[slots] = norm_and_rotate(k, k_weight)
    v_cache[slots] = v / scale
    return norm_and_rotate(q, q_weight).to("e4m3")


def reference(
    qkv: torch.Tensor,
    q_weight: torch.Tensor,
    k_weight: torch.Tensor,
    cos_sin: torch.Tensor,
    positions: torch.Tensor,
    slots: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    scale: float,
) -> torch.Tensor:
    """Sends the skipped tokens to the last slot, since a mask would give shapes of its own."""
    cos, sin = cos_sin[positions, None].float().chunk(2, -1)

    def norm_and_rotate(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        low, high = torch.rms_norm(x, [HEAD], weight.float(), EPSILON).chunk(2, -1)
        return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)

    def to_fp8(x: torch.Tensor) -> torch.Tensor:
        return (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn)

    q, k, v = (part.unflatten(-1, (-1, HEAD)) for part in qkv.float().split(WIDTHS, -1))
    k_cache.flatten(0, 1)[slots] = to_fp8(norm_and_rotate(k, k_weight))
    v_cache.flatten(0, 1)[slots] = to_fp8(v)
    return to_fp8(norm_and_rotate(q, q_weight)).flatten(1)


def make_inputs(tokens: int, device: torch.device | str) -> tuple[Any, ...]:
    """No token has a slot in the last page."""
    qkv = torch.randn(tokens, sum(WIDTHS), device=device, dtype=torch.bfloat16)
    weights = torch.rand(2, HEAD, device=device, dtype=torch.bfloat16) + 0.5
    frequencies = 1e6 ** -(torch.arange(0, HEAD, 2, device=device) / HEAD)
    angles = torch.arange(8192, device=device)[:, None] * frequencies
    cos_sin = torch.cat([angles.cos(), angles.sin()], -1).bfloat16()
    positions = torch.randint(8192, (tokens,), device=device)
    pages = tokens // PAGE + 2
    slots = torch.randperm((pages - 1) * PAGE, device=device)[:tokens]
    slots[1::97] = -1
    caches = [torch.zeros(pages, PAGE, KV_HEADS, HEAD, device=device) for _ in "kv"]
    return (
        qkv,
        *weights,
        cos_sin,
        positions,
        slots,
        *(c.to(torch.float8_e4m3fn) for c in caches),
        0.05,
    )


def main() -> None:
    device, tokens = ("cuda", 1000) if torch.cuda.is_available() else ("cpu", 5)
    *shared, k_cache, v_cache, scale = make_inputs(tokens, device)
    caches = k_cache.clone(), v_cache.clone()
    expected = reference(*shared, *caches, scale), caches[0][:-1], caches[1][:-1]  # type: ignore[call-arg]
    found = rope_kv_cache(*shared, k_cache, v_cache, scale), k_cache[:-1], v_cache[:-1]
    for ours, theirs in zip(found, expected, strict=True):
        torch.testing.assert_close(ours.float(), theirs.float(), rtol=2**-3, atol=2**-9)
    assert not k_cache[-1].float().any() and not v_cache[-1].float().any()
    print("rope_kv_cache agrees with PyTorch")


if __name__ == "__main__":
    main()
