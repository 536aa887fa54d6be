"""The options of SGLang's quantizer, against formulas in PyTorch."""

import re

import pytest
import torch
from torch_support import assert_same_bytes, randn, sglang_formula

import tilecast.torch as tc

E4M3 = torch.float8_e4m3fn
LIMITS = 1e-10, -448.0, 448.0
quantize = tc.sgl_per_token_group_quant_8bit


def formula(x, group, ue8m0=False, v2=True, dtype=E4M3):
    """Gives the codes, and FP32 scales of [..., groups]."""
    low, high = torch.tensor([-448.0, 448.0] if dtype == E4M3 else [-128.0, 127.0])
    groups = x.cpu().float().unflatten(-1, (-1, group))
    amax = groups.abs().amax(-1, keepdim=True).clamp(min=1e-10)
    scales = amax * (1 / high) if v2 else amax / high
    if ue8m0:
        scales = scales.double().clamp(min=0 if v2 else 1e-10).log2().ceil().exp2().float()
    scaled = groups * (high / amax) if v2 and not ue8m0 else groups / scales
    return scaled.clamp(low, high).to(dtype).flatten(-2), scales[..., 0]


def packed(scales):
    exponents = (scales.log2() + 127).to(torch.uint8)
    return torch.nn.functional.pad(exponents, (0, -scales.shape[-1] % 4)).view(torch.int32)


def outputs(shape, group, device, scale_dtype=torch.int32, dtype=E4M3):
    """With column-major scales as SGLang allocates them. Gives their whole memory too."""
    *experts, rows, width = shape
    columns = -(-width // group // 4) if scale_dtype == torch.int32 else width // group
    memory = torch.full((*experts, columns, -(-rows // 4) * 4), -1, device=device).to(scale_dtype)
    codes = torch.ones(shape, device=device).to(dtype)
    return codes, memory.mT[..., :rows, :], memory.mT


def silu_and_mul(x):
    gate, up = x.cpu().chunk(2, -1)
    return torch.nn.functional.silu(gate.double()).to(x.dtype) * up


def gated_input(*shape, device, dtype=torch.bfloat16, seed=0):
    """The gates are quarters, whose SiLU is far from a tie in 16 bits."""
    x = randn(*shape, device=device, seed=seed)
    x[..., : shape[-1] // 2] = (x[..., : shape[-1] // 2] * 4).round() / 4
    return x.to(dtype)


@pytest.mark.parametrize(
    ("rows", "groups", "group", "v2"),
    [(8, 5, 128, None), (5, 5, 128, None), (8, 5, 128, False), (1, 2, 256, None)],
)
def test_packed_scales_are_exponents(device, rows, groups, group, v2):
    x = randn(rows, groups * group, device=device).bfloat16()
    # The two kernels have different floors. 7 is 448 times a power of two.
    x[0, :group] = 0
    x[0, group] = 7
    expected, scales = formula(x, group, ue8m0=True, v2=v2 is None and group <= 128)
    q, s, memory = outputs(x.shape, group, device)
    quantize(x, q, s, group, *LIMITS, True, enable_v2=v2)
    assert_same_bytes((q, s.contiguous()), (expected, packed(scales)))
    assert (memory[rows:] == -1).all()


def test_ue8m0_scales_in_fp32_are_powers_of_two(device):
    x = randn(3, 256, device=device).half()
    q, s = torch.empty_like(x, dtype=E4M3), torch.empty(3, 8, device=device)
    quantize(x, q, s, 32, *LIMITS, scale_ue8m0=True)
    assert_same_bytes((q, s), formula(x, 32, ue8m0=True))


def test_v2_multiplies_and_seven_arguments_still_divide(device):
    x = randn(31, 256, device=device).bfloat16()
    x[0, :128] = 0
    assert not torch.equal(formula(x, 128)[0].float(), sglang_formula(x, 128)[0].float())
    for v2 in (True, False, None):
        q, s, memory = outputs(x.shape, 128, device, torch.float32)
        tc.sgl_per_token_group_quant_fp8(x, q, s, 128, *LIMITS, enable_v2=v2)
        assert_same_bytes((q, s.contiguous()), formula(x, 128, v2=bool(v2)))
        assert (memory[31:] == -1).all()
    torch.ops.tilecast.sgl_per_token_group_quant_fp8(x * 2, q, s, 128, *LIMITS)
    assert_same_bytes((q, s.contiguous()), formula(x * 2, 128, v2=False))


def test_v2_hides_nan(device):
    x = torch.ones(1, 256, dtype=torch.bfloat16, device=device)
    x[0, 0] = torch.nan
    q, s, _ = outputs(x.shape, 128, device, torch.float32)
    quantize(x, q, s, 128, *LIMITS, enable_v2=True)
    assert q.float()[0, :2].tolist() == [-448, 448]


@pytest.mark.parametrize("v2", [False, True])
def test_int8_codes_round_toward_zero(device, v2):
    x = randn(5, 128, device=device).bfloat16()
    q, s = torch.empty_like(x, dtype=torch.int8), torch.empty(5, 2, device=device)
    tc.sgl_per_token_group_quant_int8(x, q, s, 64, 1e-10, -128, 127, enable_v2=v2)
    assert_same_bytes((q, s), formula(x, 64, v2=v2, dtype=torch.int8))


@pytest.mark.parametrize(("dtype", "ue8m0"), [(torch.bfloat16, True), (torch.float16, False)])
def test_silu_and_mul_is_fused(device, dtype, ue8m0):
    x = gated_input(7, 1024, device=device, dtype=dtype)
    expected, scales = formula(silu_and_mul(x), 128, ue8m0)
    q, s, memory = outputs((7, 512), 128, device, torch.int32 if ue8m0 else torch.float32)
    quantize(x, q, s, 128, *LIMITS, ue8m0, True)
    assert_same_bytes((q, s.contiguous()), (expected, packed(scales) if ue8m0 else scales))
    assert (memory[7:] == -1).all()


@pytest.mark.parametrize(("fused", "groups"), [(True, 5), (False, 4)])
def test_masked_rows_are_not_written(device, fused, groups):
    shape = 4, 6, groups * 32
    # The second call runs the first one's plan.
    for seed, counts in enumerate([[6, 0, 1, 4], [2, 9, -1, 5]]):
        x = gated_input(4, 6, shape[2] * (1 + fused), device=device, seed=seed)
        expected, scales = formula(silu_and_mul(x) if fused else x, 32, ue8m0=True)
        masked_m = torch.tensor(counts, dtype=torch.int32, device=device)
        live = (torch.arange(6) < masked_m.cpu()[:, None])[..., None]
        q, s, memory = outputs(shape, 32, device)
        quantize(x, q, s, 32, *LIMITS, True, fused, masked_m)
        assert torch.equal(q.cpu().float(), torch.where(live, expected.float(), 1))
        assert torch.equal(s.cpu(), torch.where(live, packed(scales), -1))
        assert (memory[:, 6:] == -1).all()


def test_the_options_compile(device):
    def run(x, masked_m):
        q, s, _ = outputs((4, 6, 160), 32, device)
        quantize(x, q, s, 32, *LIMITS, True, True, masked_m)
        return q.float(), s.contiguous()

    x = gated_input(4, 6, 320, device=device)
    masked_m = torch.tensor([6, 0, 1, 4], dtype=torch.int32, device=device)
    compiled = torch.compile(run, fullgraph=True, backend="aot_eager")
    assert_same_bytes(compiled(x, masked_m), run(x, masked_m))


@pytest.mark.parametrize("fused", [False, True])
def test_no_tokens_are_no_error(device, fused):
    q, s, _ = outputs((0, 512), 128, device)
    x = torch.empty(0, 512 * (1 + fused), device=device)
    assert quantize(x, q, s, 128, *LIMITS, True, fused) is None


def test_bad_arguments_are_named_and_nothing_is_written(device):
    q, s, _ = outputs((2, 4, 256), 32, device)
    x, counts = randn(2, 4, 512, device=device), torch.tensor([1, 2], device=device)
    good = {"input": x, "output_q": q, "output_s": s, "group_size": 32, "masked_m": counts}
    good |= {"eps": 1e-10, "fp8_min": -448, "fp8_max": 448}
    good |= {"scale_ue8m0": True, "fuse_silu_and_mul": True}
    for change, message in [
        ({"enable_v2": False}, "enable_v2 is False"),
        ({"scale_ue8m0": False}, "output_s is torch.int32"),
        ({"output_s": s.to(torch.uint8)}, "output_s is torch.uint8"),
        ({"output_s": s[..., :1]}, "four of a row to an entry"),
        ({"output_s": s[:1].expand(2, 4, 2)}, "share memory"),
        ({"output_s": s.transpose(0, 1)}, "output_s [4, 2, 2]"),
        ({"output_q": q.bfloat16()}, "output_q is torch.bfloat16"),
        ({"output_q": q.mT.contiguous().mT}, "output_q must be contiguous"),
        ({"input": x.int()}, "input is torch.int32"),
        ({"input": x[..., :256]}, "a code for each pair"),
        ({"group_size": 512}, "each half of a row must be whole groups of 512"),
        ({"group_size": 0}, "group_size is 0"),
        ({"masked_m": counts.float()}, "masked_m is torch.float32"),
        ({"masked_m": counts[:1]}, "masked_m has shape [1]"),
        ({"input": x.flatten(0, 1)}, "input [8, 512]"),
        ({"fp8_max": 500}, "fp8_max are -448.0 and 500.0"),
        ({"eps": 0}, "eps is 0.0"),
    ]:
        with pytest.raises(ValueError, match=re.escape(message)):
            quantize(**good | change)
    assert (q.float() == 1).all()
    assert (s == -1).all()
