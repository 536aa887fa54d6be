"""INT4 tensors: their parts, their values and their files."""

import io
import re

import pytest
import torch
from torch import nn
from torch_support import assert_same_bytes, randn, relative_error

import tilecast
import tilecast.language as tl
import tilecast.torch as tc
from tilecast import Format

FORMATS = [Format("int4"), Format("int4", group_size=32, zero_point=True)]
FORMATS += [Format("int4", group_size=0, zero_point=True)]


def values_of(q):
    codes = torch.stack([q.data & 15, q.data >> 4], -1).flatten(-2).double()
    groups = torch.arange(codes.shape[-1], device=q.device) // (q.format.group_size or 2**30)
    if q.zero_point is None:
        steps = torch.where(codes < 8, codes, codes - 16)
    else:
        steps = codes - q.zero_point[..., groups]
    return steps * q.scale_inv.double()[..., groups]


@pytest.mark.parametrize(
    ("format", "dtype", "groups"),
    list(zip(FORMATS, (torch.bfloat16, torch.float16, torch.float32), (2, 5, 1), strict=True)),
)
def test_the_parts_give_the_values(device, format, dtype, groups):
    x = randn(2, 16, 160, device=device, dtype=dtype)
    q = tc.quantize(x, format)
    assert (q.shape, q.data.dtype, q.data.shape) == (x.shape, torch.uint8, (2, 16, 80))
    assert (q.scale_inv.dtype, q.scale_inv.shape) == (dtype, (2, 16, groups))
    assert torch.equal(q.dequantize(torch.float32), values_of(q).float())
    assert relative_error(q.dequantize(), x) < 0.13
    assert_same_bytes(tc.QuantizedTensor.stack([tc.quantize(each, format) for each in x]), q)
    assert_same_bytes(tc.quantize(x, format, out=tc.quantize(-x, format)), q)
    assert_same_bytes(q.with_scale_layout("row-major"), q)


def test_a_file_and_the_parts_give_it_back(device):
    q = tc.quantize(randn(16, 160, device=device, dtype=torch.float16), FORMATS[1])
    file = io.BytesIO()
    torch.save(q.to("cpu"), file)
    file.seek(0)
    assert_same_bytes(torch.load(file, weights_only=True).to(device), q)
    wrapped = tc.QuantizedTensor.from_parts(
        q.data, q.scale_inv, q.format, zero_point=q.zero_point, dtype=q.dtype
    )
    assert_same_bytes(wrapped, q)


def test_it_compiles_with_no_break(device):
    def there_and_back(x):
        q = tc.quantize(x, FORMATS[1])
        return q, q.dequantize(torch.float32).view(q.shape)

    x = randn(16, 160, device=device, dtype=torch.float16)
    compiled = torch.compile(there_and_back, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_same_bytes(compiled(x), there_and_back(x))


def test_a_kernel_gives_it_bf16_scales(device):
    x = randn(16, 128, device=device, dtype=torch.float16)
    q = tilecast.kernel(lambda x: tl.quantize(x, "int4"))(x)
    assert q.scale_inv.dtype == torch.bfloat16
    assert relative_error(q.dequantize(), x) < 0.13


def test_a_backward_pass_raises(device):
    x = randn(16, 160, device=device).requires_grad_()
    with torch.enable_grad(), pytest.raises(tilecast.UnsupportedError, match="no gradient"):
        tc.quantize(x, "int4").dequantize().sum().backward()


def test_a_module_holds_it(device):
    w = randn(2, 16, 160, device=device, dtype=torch.float16)
    first, second = (tc.quantize(each, FORMATS[1]) for each in w)
    linear, other = tc.Linear(first), tc.Linear(second)
    assert list(linear.state_dict()) == ["weight", "weight_scale_inv", "weight_zero_point"]
    assert_same_bytes(linear.matrix("weight"), first)
    other.load_state_dict(linear.state_dict())
    assert_same_bytes(other.weight.clone(), first.dequantize())
    linear.store("weight", 0, tc.quantize(w[1], FORMATS[1]))
    other.weight = nn.Parameter(w[1])
    assert_same_bytes(linear.matrix("weight"), other.matrix("weight"))


def test_wrong_parts_and_uses_are_named(device):
    x = randn(16, 160, device=device, dtype=torch.float16)
    q, wrap = tc.quantize(x, FORMATS[1]), tc.QuantizedTensor.from_parts
    symmetric = Format("int4", group_size=32)
    for call, cause in [
        (lambda: wrap(q.data, q.scale_inv, q.format), "zero_point is None"),
        (lambda: wrap(q.data, q.scale_inv, symmetric, zero_point=q.zero_point), "has none"),
        (lambda: wrap(q.data, q.scale_inv, q.format, zero_point=q.data), "torch.uint8 [16, 5]"),
        (lambda: wrap(q.data, q.scale_inv.double(), symmetric), "must be torch.float32 or"),
        (lambda: wrap(q.data, q.scale_inv, "int4"), "need [16, 2]"),
        (lambda: tc.quantize(x[:, :33], "int4"), "must be even"),
        (lambda: tc.gemm(q, x), "x is in int4, which is for weights"),
        (lambda: tc.gemm(x, x, format="int4"), "format is int4, which is for weights"),
    ]:
        with pytest.raises(tilecast.Error, match=re.escape(cause)):
            call()
