"""What the kernel language computes, against NumPy and PyTorch."""

import ast
import math
import runpy
from pathlib import Path

import pytest
import torch
import torch_support
from language_support import WithNumpy, WithTilecast, random_kernel
from torch.testing import assert_close

import tilecast
import tilecast.language as tl
import tilecast.torch as tc
from tilecast import _abi

EXAMPLES = sorted((Path(__file__).parents[2] / "examples" / "kernels").glob("*.py"))


def randn(device, *shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator).to(device, dtype)


def assert_equal(found, expected):
    assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def assert_same_bytes(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert_equal(*(each.contiguous().view(torch.uint8) for each in (found, expected)))


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_is_short_and_checks_itself(script, capsys):
    functions = [node for node in ast.parse(script.read_text()).body if hasattr(node, "args")]
    for kernel in (each for each in functions if each.decorator_list):
        assert kernel.end_lineno - kernel.lineno < 25
    runpy.run_path(str(script), run_name="__main__")
    assert "agrees" in capsys.readouterr().out


@pytest.mark.parametrize("seed", [*range(20), 175])
def test_random_kernels_agree_with_numpy(seed, device):
    function, arrays = random_kernel(seed)
    tensors = [torch.tensor(each, device=device) for each in arrays]

    @tilecast.kernel
    def kernel(x, y, vector, column, table, ids):
        return function(WithTilecast(), x, y, vector, column, table, ids)

    pairs = zip(
        (*kernel(*tensors), *tensors), (*function(WithNumpy(), *arrays), *arrays), strict=True
    )
    for found, expected in pairs:
        assert found.flatten().tolist() == expected.flatten().tolist()


def test_functions_agree_with_pytorch(device):
    names = ["exp", "exp2", "sigmoid", "sin", "cos", "tanh", "erf"]
    names += ["floor", "ceil", "trunc", "round", "abs"]
    positive = ["log", "log2", "sqrt", "rsqrt"]

    def everything(lib, x):
        size = abs(x) + 0.1
        return (
            *(getattr(lib, name)(x) for name in names),
            *(getattr(lib, name)(size) for name in positive),
            *(x**3, size**-2, size**1.5, 10.0**x, x**0, x % 0.75, x // -0.75, 1 / size),
            *(lib.clip(x, -1, 0.5), lib.copysign(size, x)),
        )

    x = 3 * randn(device, 2, 40)
    assert_close(
        tilecast.kernel(lambda x: everything(tl, x))(x), everything(torch, x), rtol=1e-5, atol=1e-5
    )


def test_integers_and_conditions_follow_python(device):
    def everything(a, b, mask):
        arithmetic = a // b, a % b, a // 4, a % 8, -a * b + 1, abs(a) << 2, a >> 1, ~a & b ^ 5
        return *arithmetic, (a < b) | ~mask, mask & (a != 3), a / b

    a = torch.arange(-12, 12, device=device, dtype=torch.int32).view(2, 12)
    arguments = a, torch.where(a % 3 == 0, -5, 3).int(), a % 2 == 0
    assert_equal(tilecast.kernel(everything)(*arguments), everything(*arguments))


def test_conversions_round_to_nearest_and_saturate(device):
    @tilecast.kernel
    def convert(x):
        integers = x.to("int8"), x.to(torch.uint8), x.to("int64"), x.repeat(2)[:, ::2].to("int4")
        return *integers, x.to("float8_e4m3fn"), x.to("bf16") - x, tl.bitcast(x, "int32")

    x = torch.tensor([[-1000, -2.5, 1.5, 0.4, 200.7, 1001]], device=device)
    int8, uint8, int64, int4, e4m3, error, bits = convert(x)
    assert int8.tolist() == [[-128, -2, 2, 0, 127, 127]]
    assert uint8.tolist() == [[0, 0, 2, 0, 201, 255]]
    assert_equal(int64, x.round().long())
    assert int4.tolist() == [[0xE8, 0x02, 0x77]]
    assert_same_bytes(e4m3, x.clamp(-448, 448).to(e4m3.dtype))
    assert_equal(error, x.bfloat16() - x)
    assert_equal(bits, x.view(torch.int32))


def test_results_have_the_leading_axes_and_the_first_float_dtype(device):
    @tilecast.kernel
    def shapes(ids, x, shared, factor):
        y = x * shared * factor + ids[..., None]
        return y, y.max(-1), y.min(-1)[..., 0], y.sum(0).to("fp32"), y.mean().to("fp32")

    ids, x = torch.arange(6, device=device).view(2, 3), randn(device, 2, 3, 20, dtype=torch.half)
    shared, factor = randn(device, 1, 20), torch.tensor(2.0, device=device)
    y = x * shared * 2 + ids[..., None]
    expected = y.half(), y.amax(-1, True).half(), y.amin(-1).half(), y.sum((0, 1)), y.mean()[None]
    assert_close(shapes(ids, x, shared, factor), expected)


def test_single_numbers_of_vectors_are_read_and_written(device):
    @tilecast.kernel
    def affine(x, terms, step):
        y = x * terms[..., 1] + step
        return y, tl.concatenate([y.sum(), terms, x.absmax()])

    x, terms = randn(device, 3, 8), randn(device, 2)
    y = x * terms[1] + 5
    expected = y, torch.cat([y.sum()[None], terms, x.abs().max()[None]])
    assert_close(affine(x, terms, torch.tensor(5, device=device)), expected)


def test_a_lone_vector_is_one_row(device):
    @tilecast.kernel
    def step(weights, gradient, rate: float):
        weights[...] -= rate * gradient / gradient.absmax()

    weights, gradient = randn(device, 2, 300)
    expected = weights - gradient / gradient.abs().max()
    assert step(weights, gradient, 1) is None
    assert_close(weights, expected)


def test_reductions_handle_short_blocks_infinities_and_nan(device):
    @tilecast.kernel
    def reduce(x):
        return x.mean(-1, block=32), x.logsumexp(-1), x.max(-1), x.absmax(-1), x.argmax(-1)

    x = 100 * randn(device, 3, 70)
    x[1, :69], x[2, 5] = -math.inf, math.nan
    means = torch.stack([part.mean(-1) for part in x.split(32, -1)], -1)
    absmax = x.abs().nan_to_num(0, math.inf).amax(-1, True)
    expected = means, x.logsumexp(-1, True), x.amax(-1, True), absmax, x.argmax(-1, True).int()
    assert_close(reduce(x), expected, equal_nan=True)


def test_top_k_never_takes_a_column_twice(device):
    x = torch.full((2, 50), -math.inf, device=device)
    x[0, 7], x[1, 10:] = 1, 2
    values, columns = tilecast.kernel(lambda x: tl.top_k(x * 2, 3))(x)
    assert columns.tolist() == [[7, 0, 1], [10, 11, 12]]
    assert_equal(values, 2 * x.topk(3).values)


@pytest.mark.parametrize(("width", "k"), [(1, 1), (37, 16), (37, 17), (256, 8), (33000, 2)])
def test_top_k_is_a_stable_sort_of_any_bits(width, k, device):
    generator = torch.Generator().manual_seed(width)
    special = [0, 1, 7, 8, 0x3F800000, 0x3F800001, 0x7F7FFFFF, 0x7F800000, 0x7F800001, 0x7FFFFFFF]
    bits = torch.randint(2**31, (12, width), generator=generator, dtype=torch.int64).int()
    for row in range(len(special)):
        bits[row] = torch.tensor(special)[torch.randint(row + 1, (width,), generator=generator)]
    bits[torch.rand(bits.shape, generator=generator) < 0.7] -= 2**31 - 1
    bits[bits < 0] -= 1
    top = tilecast.kernel(lambda x: tl.top_k(x, k)[1])
    for x in (bits, bits.view(torch.float32)):
        expected = x.sort(descending=True, stable=True).indices[:, :k]
        assert_equal(top(x.to(device)).cpu(), expected.int())


def assert_is_quotient(found, a, b):
    """Within 1.5 ulp, and with IEEE's signs, infinities and NaN."""
    exact, rounded = a.double() / b.double(), a / b
    special = ~rounded.isfinite() | (exact == 0)
    assert_equal(found[special], rounded[special])
    assert_equal(found.signbit()[~rounded.isnan()], rounded.signbit()[~rounded.isnan()])
    ulp = torch.exp2(exact.frexp().exponent.clamp(min=-125).double() - 24)
    assert ((found - exact).abs() <= 1.5 * ulp)[~special].all()


def test_a_shared_divisor_may_be_any_float(device):
    edges = [0, 1e-45, 1e-41, 2.9e-39, 2.0**-126, 1.3e-38, 1e-20, 0.7, 1, 3, 1e20, 2.0**126, 9e37]
    edges = torch.tensor([*edges, 3.3e38, math.inf, math.nan])
    bits = torch.randint(2**31, (96,), generator=torch.Generator().manual_seed(0)).int()
    numbers = torch.cat([edges, -edges, bits.view(torch.float32)]).to(device)
    a, b = numbers.repeat(len(numbers), 1), numbers[:, None]
    divide = tilecast.kernel(lambda a, b: a / b)
    assert_is_quotient(divide(a, b), a, b)
    by_block = tilecast.kernel(lambda a, b: a / b.repeat(32))
    assert_is_quotient(by_block(a, b.repeat(1, 4)), a, b)
    by_constant = tilecast.kernel(lambda a: (a / 1e-41, a / 3.3e38, a / 0, a / 3))
    for found, divisor in zip(by_constant(a), (1e-41, 3.3e38, 0, 3), strict=True):
        assert_is_quotient(found, a, torch.full_like(b, divisor))
        assert_is_quotient(divide(a, float(divisor)), a, torch.full_like(b, divisor))


def test_lookup_and_exact_division(device):
    @tilecast.kernel
    def decode(codes, scales):
        return tl.divide(tl.lookup([0.5, -1, 3], codes), scales.repeat(4))

    codes, scales = torch.arange(16, device=device).view(2, 8).byte() % 4, randn(device, 2, 2)
    values = torch.tensor([0.5, -1, 3, 3], device=device)[codes.long()]
    assert_equal(decode(codes, scales), values / scales.repeat_interleave(4, -1))


def test_reads_see_earlier_writes_as_in_numpy(device):
    def update(x, running):
        left = x[:, :8]
        x[:, 8:] = 2 * left
        x[:, :8] = x[:, 8:] + 1
        x[:, 1::2] = -x[:, ::2]
        running[:, None] += left[:, :1]
        return left * 1

    found, expected = ((randn(device, 3, 16), randn(device, 3)) for _ in range(2))
    assert_equal((tilecast.kernel(update)(*found), found), (update(*expected), expected))


def test_rows_past_a_count_on_the_device_are_left_alone(device):
    @tilecast.kernel
    def double(x, counts, out, capacity: tl.Constant[int]):
        row = tl.row_index(x)
        live = tl.where(row % capacity < counts[row // capacity], row, -1)
        out[live] = 2 * x[live]

    x, counts = randn(device, 12, 40), torch.tensor([3, 0, 4], device=device)
    out = torch.zeros_like(x)
    double(x, counts, out, 4)
    assert_equal(out, 2 * x * (torch.arange(4, device=device) < counts[:, None]).view(12, 1))
    assert "tile.exit_unless" in double.ir(x, counts, out, 4)


def test_a_quantized_cache_keeps_codes_and_scales(device):
    format = tilecast.Format("fp8-group", group_size=32)

    @tilecast.kernel
    def append(x, slots, codes, scales):
        q = tl.quantize(x, format)
        codes[slots], scales[slots] = q.data, q.scale_inv

    @tilecast.kernel
    def read(slots, codes, scales):
        return codes.reshape(-1, 64)[slots] * scales.reshape(-1, 2)[slots].repeat(32)

    x, slots = randn(device, 3, 64), torch.tensor([5, -1, 2], device=device)
    codes = torch.zeros(2, 4, 2, 32, device=device).to(torch.float8_e4m3fn)
    scales = torch.zeros(2, 4, 2, device=device)
    append(x, slots, codes, scales)
    assert_equal(
        read(slots, codes, scales), tc.quantize(x, format).dequantize() * (slots >= 0)[:, None]
    )
    assert scales.count_nonzero() == 4


FORMATS = [
    *(tilecast.Format(name) for name in ("fp8-tensor", "fp8-row", "fp8-block", "mxfp6", "nvfp4")),
    tilecast.Format("fp8-group", dtype="e5m2", group_size=64, scale_layout="column-major"),
    tilecast.Format("fp8-1x128", scale_layout="padded"),
    tilecast.Format("mxfp8", scale_layout="packed-ue8m0"),
    tilecast.Format("mxfp4", scale_layout="swizzled-128x4"),
    tilecast.Format("nvfp4", scale_layout="swizzled-8x4"),
]


@tilecast.kernel
def quantize_double(x, format):
    return tl.quantize(2 * x, format)


@pytest.mark.parametrize("format", FORMATS, ids=lambda format: format._text)
def test_quantize_gives_the_bytes_of_the_call(format, device):
    x = randn(device, 5, 384, dtype=torch.bfloat16)
    found, expected = quantize_double(x, format), tc.quantize(2 * x, format)
    assert (found.format, found.dtype) == (format, x.dtype)
    for name in ("data", "scale_inv", "amax"):
        if getattr(expected, name) is not None:
            assert_same_bytes(getattr(found, name), getattr(expected, name))


@pytest.mark.parametrize(
    ("name", "options", "first"),
    [
        ("fp8-1x128", {"scale_layout": "column-major"}, 128),
        ("fp8-1x128", {"rowwise": False}, 256),
        ("fp8-block", {"scale_layout": "column-major"}, 128),
        ("mxfp8", {}, 40),
    ],
)
def test_both_directions_have_the_bytes_of_the_call(name, options, first, device):
    format = tilecast.Format(name, columnwise=True, **options)

    @tilecast.kernel
    def joined(a, b):
        # Rows past the last would have the largest values.
        return tl.quantize(tl.concatenate([9 - abs(a), 9 - abs(b)]), format)

    x = randn(device, 133, first + 130)
    found = joined(*x.split([first, 130], 1))
    torch_support.assert_same_bytes(found, tc.quantize(9 - x.abs(), format))


@pytest.mark.parametrize("format", ["fp8-tensor", "nvfp4"])
def test_a_lone_vector_is_quantized_by_its_amax(format, device):
    x = randn(device, 64)
    expected = tc.quantize(2 * x[None], format).dequantize()[0]
    assert_equal(quantize_double(x, format).dequantize(), expected)


def test_a_quantized_result_feeds_gemm(device):
    x, weights = randn(device, 4, 128), tc.quantize(randn(device, 16, 128), "fp8-block")
    expected = tc.gemm(tc.quantize(2 * x, "fp8-group"), weights)
    assert_equal(tc.gemm(quantize_double(x, "fp8-group"), weights), expected)


def test_activations_are_the_librarys(device):
    names = [name for name in _abi.ACTIVATIONS if name != "none"]
    x = 4 * randn(device, 2, 64)
    results = tilecast.kernel(lambda x: [tl.activate(name, *x.chunk(2)) for name in names])(x)
    for name, found in zip(names, results, strict=True):
        assert_close(found, tc.quantize(x, "fp32", activation=name, gated=True).data)


def test_no_rows_give_empty_results_and_a_total_of_zero(device):
    x = torch.ones(0, 32, device=device)
    doubled, total = tilecast.kernel(lambda x: (2 * x, x.sum(0)))(x)
    assert doubled.shape == (0, 32) and total.tolist() == [0] * 32
    assert quantize_double(x, "nvfp4").dequantize().shape == (0, 32)


def test_remainders_and_powers_of_floats_follow_pytorch(device):
    a = torch.tensor([[-7.5, 7.5, 1, 1e10, 0, 5, -5, 6, -1, -2]], device=device)
    b = torch.tensor([[2, -2, 0.1, 3, 1, math.inf, math.inf, -0.1, 3, 0]], device=device)
    remainders, quotients = tilecast.kernel(lambda a, b: (a % b, a // b))(a, b)
    assert_equal(remainders, a % b)
    assert_close(quotients, a // b, rtol=2e-7, atol=0, equal_nan=True)
    power = tilecast.kernel(lambda a, exponent: a**exponent)
    for exponent in (2, 3, 0, -1, 0.0, 1.5):
        assert_close(power(a, exponent), a**exponent, rtol=1e-5, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int8], ids=str)
def test_reductions_of_integers_are_exact(dtype, device):
    @tilecast.kernel
    def reduce(n, x):
        along = n.sum(-1), n.max(-1), n.min(-1, block=8), n.argmax(-1), (x > 0).sum(-1)
        return *along, *tl.top_k(n, 3), (x > 0).sum()

    x = randn(device, 2, 1000, dtype=torch.bfloat16)
    n = (randn(device, 2, 1000) * 20).int() + torch.tensor([[2**30], [-(2**30)]], device=device)
    n = n.to(dtype)
    values, columns = (each[:, :3] for each in n.sort(descending=True, stable=True))
    along = n.sum(-1, True), n.amax(-1, True), n.view(2, -1, 8).amin(-1), n.argmax(-1, True)
    along = [each.int() for each in (*along, (x > 0).sum(-1, True))]
    assert_equal(reduce(n, x), (*along, values, columns.int(), (x > 0).sum().float()[None]))


def test_top_k_tells_the_lowest_number_from_minus_infinity(device):
    x = torch.tensor([[-math.inf, torch.finfo().min, math.nan, -1, -0.0, 0]], device=device)
    assert tilecast.kernel(lambda x: tl.top_k(x, 6))(x)[1].tolist() == [[2, 4, 5, 3, 1, 0]]


def test_what_is_computed_from_one_row_is_summed_once(device):
    @tilecast.kernel
    def mix(x, w, row):
        sums = (tl.column_index(w) * w).sum() + w[..., ::2].sum() + x[row].sum()
        return x * w[..., 1::2].tile(2) + sums + w.argmax(-1) + tl.quantize(w, "mxfp8").data.sum()

    x, w = randn(device, 4, 32), randn(device, 32)
    sums = (torch.arange(32, device=device) * w).sum() + w[::2].sum() + x[1].sum()
    codes = tc.quantize(w[None], "mxfp8").data.float().sum()
    assert_close(mix(x, w, 1), x * w[1::2].repeat(2) + sums + w.argmax() + codes)
