"""Results own their parts, writes land, and arguments may lie anywhere."""

from pathlib import Path

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch_support import assert_same_bytes, randn

import tilecast
import tilecast.torch as tc
from tilecast import Format

INT8_BLOCKS = tc.Program((Path(__file__).parents[2] / "examples" / "int8_blocks.mlir").read_text())
HADAMARD = Format("nvfp4", columnwise=True, hadamard=True)


def shifted(tensor, offset):
    """A copy that starts `offset` bytes past an aligned address."""
    memory = torch.empty(offset + tensor.nbytes, dtype=torch.uint8, device=tensor.device)
    memory[offset:] = tensor.flatten().view(torch.uint8)
    storage = memory.untyped_storage()[offset:]
    return tensor.new_empty(0).set_(storage, 0, tensor.shape)


@pytest.mark.parametrize("format", ["nvfp4", HADAMARD], ids=str)
def test_a_result_owns_its_amax(device, format):
    x = randn(32, 256, device=device)
    amax = tc.compute_amax(x, format)
    first, second = (tc.quantize(x, format, amax=amax) for _ in range(2))
    tc.quantize(10 * x, format, out=first)
    assert_same_bytes(amax, tc.compute_amax(x, format))
    amax *= 3
    assert_same_bytes(second, tc.quantize(x, format))


def test_a_products_result_owns_its_amax(device):
    x, amax = randn(16, 256, device=device), torch.full((1,), 400.0, device=device)
    q = tc.gemm(x, x, format="nvfp4", amax=amax)
    amax *= 3
    assert q.amax.item() == 400


def test_overwriting_a_derived_tensor_leaves_its_source(device):
    x = randn(16, 256, device=device)
    q = tc.quantize(x, "nvfp4")
    for derived in (q.with_scale_layout("swizzled-128x4"), q.to(device)):
        tc.quantize(-10 * x, derived.format, out=derived)
        assert_same_bytes(q, tc.quantize(x, "nvfp4"))
    plain = tc.quantize(x, "bf16")
    plain.dequantize().zero_()
    assert_same_bytes(plain.data, x)


def test_a_stack_with_any_strides_is_written(device):
    x = randn(2, 3, 16, 256, device=device)
    out = tc.quantize(randn(3, 2, 16, 256, device=device, seed=1), "fp8-block")
    out.data, out.scale_inv = out.data.transpose(0, 1), out.scale_inv.transpose(0, 1)
    assert_same_bytes(tc.quantize(x, "fp8-block", out=out), tc.quantize(x, "fp8-block"))


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_a_program_writes_to_a_view_among_its_inputs(device, compiled):
    def run(x, codes, scales):
        INT8_BLOCKS([x, codes], [scales])
        return codes + 0

    x, scales = randn(4, 256, device=device), torch.zeros(4, 8, device=device).half()
    codes = torch.zeros(4, 256, dtype=torch.int8, device=device)
    with pytest.raises(tilecast.InvalidArgumentError, match="view 1 .* but is written"):
        run(x, codes.T.contiguous().T, scales)
    run = torch.compile(run, backend="aot_eager", fullgraph=True) if compiled else run
    assert run(x, codes, scales).abs().max() == codes.abs().max() == 127


class Tagged(torch.Tensor):
    pass


def every_kind_of_argument(x, codes, scales, bias, gamma, total):
    q = tc.quantize(x, "fp8-group", residual=x, residual_output=total, norm="rms", gamma=gamma)
    weights = tc.QuantizedTensor.from_parts(codes, scales, "fp8-block")
    return tc.gemm(q, weights, bias=bias)


def make_arguments(device):
    weights = tc.quantize(randn(128, 256, device=device), "fp8-block")
    # Views with an offset, at which a tensor with no memory has an address all the same.
    x, total = randn(3, 8, 256, device=device)[1:]
    bias, gamma = randn(2, 128, device=device)[1], randn(2, 256, device=device)[1]
    return [x, weights.data, weights.scale_inv, bias, gamma, total.zero_()]


@pytest.mark.parametrize("at", range(6))
@torch.no_grad()
def test_a_subclass_works_in_any_argument(device, at):
    plain = make_arguments(device)
    expected = every_kind_of_argument(*plain)
    for wrap in (AsyncCollectiveTensor, nn.Parameter, lambda tensor: tensor.as_subclass(Tagged)):
        inner = make_arguments(device)
        arguments = [*inner[:at], wrap(inner[at]), *inner[at + 1 :]]
        assert_same_bytes((every_kind_of_argument(*arguments), inner[5]), (expected, plain[5]))


@pytest.mark.parametrize("at", [0, 2, 3, 4, 5])
def test_a_tensor_with_no_strided_memory_is_refused(device, at):
    arguments = make_arguments(device)
    every_kind_of_argument(*arguments)
    real = arguments[at]
    for message, error, wrong in [
        ("meta", tilecast.InvalidArgumentError, torch.stack([real] * 2).to("meta")[1]),
        ("sparse", tilecast.InvalidArgumentError, real.to_sparse()),
        ("FakeTensor", (AssertionError, RuntimeError), FakeTensorMode().from_tensor(real)),
    ]:
        with pytest.raises(error, match=message):
            every_kind_of_argument(*arguments[:at], wrong, *arguments[at + 1 :])


@pytest.mark.parametrize("offset", [8, 1])
def test_operands_may_be_at_any_address(device, offset):
    x, bias = randn(8, 256, device=device), randn(128, device=device)
    q = tc.quantize(randn(128, 256, device=device), "nvfp4")
    expected = tc.gemm(x, q, bias=bias)
    x, bias, data, scales, amax = (
        shifted(each, offset) for each in (x, bias, q.data, q.scale_inv, q.amax)
    )
    assert data.data_ptr() % 16 == offset
    weights = tc.QuantizedTensor.from_parts(data, scales, "nvfp4", amax=amax)
    for _ in range(2):
        assert_same_bytes(tc.gemm(x, weights, bias=bias), expected)


def test_rows_may_be_any_distance_apart(device):
    x, weights = randn(8, 257, device=device)[:, :256], randn(128, 259, device=device)[:, :256]
    assert_same_bytes(tc.gemm(x, weights), tc.gemm(x.contiguous(), weights.contiguous()))


def test_modules_align_their_weights_once(device):
    q, x = tc.quantize(randn(128, 256, device=device), "fp8-block"), randn(8, 256, device=device)
    linear = tc.Linear(q)
    expected = linear(x)
    state = {name: shifted(each, 8) for name, each in linear.state_dict().items()}
    linear.load_state_dict(state, assign=True)
    mapped = tc.QuantizedTensor.from_parts(*state.values(), "fp8-block")
    wrapped = tc.Linear(mapped)
    tc.quantize(randn(128, 256, device=device) * 9, "fp8-block", out=mapped)
    assert linear.weight_codes.data_ptr() % 16 == wrapped.weight_codes.data_ptr() % 16 == 0
    assert_same_bytes(wrapped(x), expected)
