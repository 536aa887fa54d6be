"""quantize and the quantized tensor. The C++ tests cover the arithmetic, and these the binding."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch_support import assert_same_bytes, randn, relative_error, sglang_formula

import tilecast
import tilecast.torch as tc
from tilecast import Format

E4M3, E8M0, E2M1 = torch.float8_e4m3fn, torch.float8_e8m0fnu, torch.float4_e2m1fn_x2


@pytest.mark.parametrize(
    ("name", "data", "scale_inv", "error"),
    [
        ("fp8-tensor", (E4M3, (2, 128, 256)), (torch.float32, (1,)), 0.03),
        ("fp8-row", (E4M3, (2, 128, 256)), (torch.float32, (2, 128, 1)), 0.03),
        ("fp8-group", (E4M3, (2, 128, 256)), (torch.float32, (2, 128, 2)), 0.03),
        ("fp8-1x128", (E4M3, (2, 128, 256)), (torch.float32, (2, 128, 2)), 0.03),
        ("fp8-block", (E4M3, (2, 128, 256)), (torch.float32, (2, 1, 2)), 0.03),
        ("mxfp8", (E4M3, (2, 128, 256)), (E8M0, (2, 128, 8)), 0.03),
        ("mxfp4", (E2M1, (2, 128, 128)), (E8M0, (2, 128, 8)), 0.13),
        ("nvfp4", (E2M1, (2, 128, 128)), (E4M3, (2, 128, 16)), 0.1),
    ],
)
def test_each_recipe_gives_pytorchs_dtypes_and_restores_the_values(
    device, name, data, scale_inv, error
):
    x = randn(2, 128, 256, device=device)
    q = tc.quantize(x, name)
    assert (q.data.dtype, q.data.shape) == data
    assert (q.scale_inv.dtype, q.scale_inv.shape) == scale_inv
    assert (q.shape, q.device, q.dequantize().dtype) == (x.shape, x.device, x.dtype)
    assert error / 2 < relative_error(q.dequantize(), x) < error


@pytest.mark.parametrize("shape", [(256,), (0, 256), (3, 0, 256)])
def test_vectors_and_empty_tensors(device, shape):
    x = randn(*shape, device=device)
    q = tc.quantize(x, "fp8-group")
    assert q.scale_inv.shape == (*shape[:-1], 2)
    assert_same_bytes((q.data, q.scale_inv.flatten()), sglang_formula(x, 128))
    assert q.dequantize().shape == shape


def test_any_strides_give_the_same_result(device):
    wide = randn(6, 4, 512, device=device)
    views = wide[..., 256:], wide[::2, :, :256], wide[..., ::2], wide[0, 0, :256].expand(5, 256)
    for x in (*views, wide[..., :256].transpose(0, 1), wide[:, :1, :256]):
        assert_same_bytes(tc.quantize(x, "fp8-group"), tc.quantize(x.contiguous(), "fp8-group"))


def test_column_major_scales_are_indexed_by_row_first(device):
    x = randn(6, 256, device=device)
    q = tc.quantize(x, Format("fp8-group", scale_layout="column-major"))
    plain = tc.quantize(x, "fp8-group")
    assert (q.scale_inv.shape, q.scale_inv.stride()) == ((8, 2), (1, 8))
    assert torch.equal(q.scale_inv, F.pad(plain.scale_inv, (0, 0, 0, 2)))
    assert_same_bytes(q.dequantize(), plain.dequantize())
    assert_same_bytes(plain.with_scale_layout("column-major"), q)


def test_columnwise_data_is_that_of_the_transpose(device):
    x = randn(256, 256, device=device)
    q = tc.quantize(x, Format("mxfp8", rowwise=False, columnwise=True))
    transposed = tc.quantize(x.T, "mxfp8")
    assert q.data is None
    assert_same_bytes(q.columnwise_data, transposed.data)
    assert_same_bytes(q.columnwise_scale_inv, transposed.scale_inv)
    assert_same_bytes(q.dequantize(), transposed.dequantize().T)


def test_a_residual_and_a_norm_write_in_place(device):
    x, residual = randn(8, 256, device=device), randn(8, 256, device=device, seed=1)
    gamma, rsigma = randn(256, device=device), torch.empty(8, device=device)
    total = x + residual
    version = residual._version
    written = {"residual_output": residual, "rsigma": rsigma}
    q = tc.quantize(
        x, "fp8-group", residual=residual, norm="rms", gamma=gamma, norm_epsilon=0.5, **written
    )
    assert_same_bytes(residual, total)
    assert residual._version > version
    torch.testing.assert_close(rsigma, (total.float().square().mean(1) + 0.5).rsqrt())
    assert relative_error(q.dequantize(), F.rms_norm(total, [256], gamma, 0.5)) < 0.03


def test_a_repeated_call_follows_its_new_tensors(device):
    def run(seed, step):
        x, residual = (randn(8, 256, device=device, seed=seed + i) for i in range(2))
        scale, amax = torch.full((1,), 2.0 + seed, device=device), torch.zeros(1, device=device)
        total = (
            residual
            if seed == 0
            else torch.empty(8, 256 * step, dtype=x.dtype, device=device)[:, :256]
        )
        expected = x + residual
        q = tc.quantize(
            x,
            "fp8-tensor",
            residual_output=total,
            amax_output=amax,
            residual=residual,
            scale=scale,
            norm=None,
        )
        assert_same_bytes((total, q.data), (expected, (expected.float() * scale).to(E4M3)))
        assert amax == expected.abs().max()
        return x, residual, total, q

    held = []  # So that each call has other addresses.
    for seed, step in enumerate([1, 1, 2, 2, 1]):
        held.append(run(seed, step))


def test_a_gated_activation_and_its_gradients(device):
    x = randn(40, 512, device=device, dtype=torch.float32).requires_grad_()
    gradient = randn(40, 256, device=device, dtype=torch.float32)
    expected = F.silu(x[:, :256]) * x[:, 256:]
    expected.backward(gradient)
    sums = torch.empty(512, device=device)
    swiglu = {"activation": "silu", "gated": True}
    torch.testing.assert_close(tc.quantize(x, "fp32", **swiglu).dequantize(), expected)
    backward = tc.quantize(x, "fp32", **swiglu, gradient=gradient, bias_gradient=sums)
    torch.testing.assert_close(backward.data, x.grad)
    torch.testing.assert_close(sums, x.grad.sum(0))


@pytest.mark.parametrize(
    "format",
    ["fp8-tensor", "nvfp4", Format("nvfp4", columnwise=True, hadamard=True, hadamard_signs=0x1234)],
    ids=str,
)
def test_an_amax_from_outside_scales_like_the_tensors_own(device, format):
    x = randn(32, 256, device=device)
    amax = tc.compute_amax(x, format)
    assert amax[0] == x.abs().max()
    own, given = tc.quantize(x, format), tc.quantize(x, format, amax=amax)
    if format == "fp8-tensor":
        given.amax = amax
    assert_same_bytes(given, own)
    assert relative_error(tc.quantize(x, format, amax=3 * amax).dequantize(), x) < 0.11


def test_delayed_scaling(device):
    x = randn(32, 256, device=device)
    history, scales = torch.zeros(4, 1, device=device), torch.full((1,), 2.0, device=device)
    q = tc.quantize(x, "fp8-tensor", scale=scales, amax_output=history[0])
    assert_same_bytes(q.data, (2 * x).to(E4M3))
    tc.update_scales(history, scales, margin=1)
    amax = x.abs().max().item()
    assert history.flatten().tolist() == [0, 0, 0, amax]
    assert scales.item() == pytest.approx(224 / amax)


def test_stochastic_rounding_follows_pytorchs_seed_or_a_state(device):
    x = randn(32, 256, device=device)
    format = Format("mxfp4", stochastic=True)
    torch.manual_seed(1)
    first, second = tc.quantize(x, format), tc.quantize(x, format)
    assert not torch.equal(first.dequantize(), second.dequantize())
    torch.manual_seed(1)
    assert_same_bytes(tc.quantize(x, format), first)
    state = torch.tensor([7, 0], device=device)
    assert_same_bytes(*(tc.quantize(x, format, random_state=state) for _ in range(2)))


def test_out_is_written_unless_the_flag_is_set(device):
    x, y = randn(8, 256, device=device), randn(8, 256, device=device, seed=1)
    q = tc.quantize(x, "fp8-group")
    assert tc.quantize(y, "fp8-group", out=q) is q
    assert_same_bytes(q, tc.quantize(y, "fp8-group"))
    tc.quantize(x, "fp8-group", out=q, noop=torch.ones(1, device=device))
    assert_same_bytes(q, tc.quantize(y, "fp8-group"))
    q.scale_inv = torch.empty(8, 5, device=device)[:, :2]
    assert_same_bytes(tc.quantize(x, "fp8-group", out=q), tc.quantize(x, "fp8-group"))


def test_noop_also_keeps_the_amax_that_the_codes_follow(device):
    x = randn(8, 256, device=device)
    q, larger = tc.quantize(x, "nvfp4"), tc.compute_amax(4 * x)
    tc.quantize(4 * x, "nvfp4", amax=larger, out=q, noop=torch.ones(1, device=device))
    assert_same_bytes(q, tc.quantize(x, "nvfp4"))
    tc.quantize(4 * x, "nvfp4", amax=larger, out=q, noop=torch.zeros(1, device=device))
    assert_same_bytes(q, tc.quantize(4 * x, "nvfp4"))


def test_blocks_never_span_the_matrices_of_a_stack(device):
    weights = randn(2, 240, 256, device=device)
    weights[1] *= 100
    each = [tc.quantize(matrix, "fp8-block") for matrix in weights]
    q = tc.quantize(weights, "fp8-block")
    assert_same_bytes(q, tc.QuantizedTensor.stack(each))
    assert_same_bytes(q.dequantize(), torch.stack([matrix.dequantize() for matrix in each]))


def test_stacked_matrices_keep_their_own_amax(device):
    each = [tc.quantize(randn(16, 256, device=device) * size, "nvfp4") for size in (1, 100)]
    q = tc.QuantizedTensor.stack(each)
    assert (q.shape, q.amax.shape) == ((2, 16, 256), (2,))
    with pytest.raises(ValueError, match="the shapes are"):
        tc.QuantizedTensor.stack([each[0], q])
    assert_same_bytes(q.dequantize(), torch.stack([matrix.dequantize() for matrix in each]))


def test_wrapping_bytes_and_moving(device):
    q = tc.quantize(randn(16, 256, device=device), "nvfp4")
    raw = q.data.view(torch.uint8), q.scale_inv.view(torch.uint8)
    assert_same_bytes(tc.QuantizedTensor.from_parts(*raw, "nvfp4", amax=q.amax), q)
    assert_same_bytes(q.to("cpu").to(device), q)
    assert q.to("meta").amax.is_meta


def test_threads_call_at_once_and_compile_once(device):
    inputs = [randn(rows, 256, device=device) for rows in range(1, 17)]
    inputs += [randn(512, 256, device=device, seed=seed) for seed in range(16)]
    tc.quantize(inputs[0], "fp8-group")
    before = tilecast.counters()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: tc.quantize(x, "fp8-group"), inputs))
    assert tilecast.counters() == before
    assert before.compiles + before.disk_hits > 0
    for x, q in zip(inputs, results, strict=True):
        assert_same_bytes(q.data, sglang_formula(x, 128)[0])


def test_wrong_calls_are_refused(device):
    x, one = randn(4, 256, device=device), torch.ones(1, device=device)
    invalid = tilecast.InvalidArgumentError
    swizzled = Format("fp8-row", scale_layout="swizzled-8x4")
    padded_blocks = Format("fp8-block", scale_layout="padded")
    for arguments, options, error, message in [
        ((x, "FP8"), {}, invalid, "format is 'FP8', but must be one of: fp8-tensor"),
        (([1.0], "mxfp8"), {}, TypeError, "x is <class 'list'>, but must be of type Tensor"),
        ((x[0, 0], "mxfp8"), {}, invalid, "x has 0 dimensions"),
        ((x.double(), "mxfp8"), {}, invalid, "x is torch.float64"),
        ((x.int(), "mxfp8"), {}, invalid, "tilecast_quantize: input.data is INT32"),
        ((x.view(*[1] * 15, -1), "mxfp8"), {}, invalid, "16 dimensions"),
        ((x[:, :45], "nvfp4"), {}, invalid, "its last extent must be even"),
        ((x, swizzled), {}, invalid, "cannot hold the FP32 scales"),
        ((x.view(2, 2, 256), padded_blocks), {}, tilecast.UnsupportedError, "row-major scales"),
        ((x, "mxfp8"), {"weight": x}, TypeError, "there is no option 'weight'"),
        ((x, "mxfp8"), {"gamma": 1.0}, TypeError, "gamma is <class 'float'>"),
        ((x, "mxfp8"), {"norm": "RMS"}, invalid, "norm is 'RMS', but must be one of: rms, layer"),
        ((x, "mxfp8"), {"norm": "rms"}, invalid, "gamma"),
        ((x, "mxfp8"), {"scale": one}, invalid, "scale is given, but is for fp8-tensor"),
        ((x, "fp8-tensor"), {"amax_output": one}, invalid, "see result.amax"),
        ((x, "nvfp4"), {"amax": x[0]}, invalid, "amax has 256 elements, but needs 1"),
        ((x, "mxfp8"), {"noop": one}, invalid, "noop needs out"),
        ((x, "mxfp8"), {"out": x}, invalid, "must be a QuantizedTensor in Format('mxfp8')"),
        ((x, "mxfp8"), {"residual": x, "residual_output": x.T}, invalid, "but is written"),
    ]:
        with pytest.raises(error, match=re.escape(message)):
            tc.quantize(*arguments, **options)


@pytest.mark.parametrize("rows", [8, 5, 1])
def test_the_sglang_call_writes_its_bytes_and_no_others(device, rows):
    x = randn(rows, 256, device=device)
    x[0, :128] = 0
    codes, scales = sglang_formula(x, 128, 1e-4, -200.0, 240.0)
    for memory in (torch.full((12, 2), -1.0), torch.full((2, 12), -1.0).T):
        memory, q = memory.to(device), torch.empty_like(x, dtype=E4M3)
        tc.sgl_per_token_group_quant_fp8(x, q, memory[:rows], 128, 1e-4, -200.0, 240.0)
        assert_same_bytes((q, memory[:rows].flatten()), (codes, scales))
        assert (memory[rows:] == -1).all()


def test_the_sglang_call_groups_the_flattened_input(device):
    x = randn(4, 96, device=device)
    q, scales = torch.empty_like(x, dtype=E4M3), torch.empty(3, device=device)
    tc.sgl_per_token_group_quant_fp8(x, q, scales, 128, 1e-10, -448, 448)
    assert_same_bytes((q, scales), sglang_formula(x, 128))
    with pytest.raises(ValueError, match="a scale for each whole group of 100"):
        tc.sgl_per_token_group_quant_fp8(x, q, scales, 100, 1e-10, -448, 448)
