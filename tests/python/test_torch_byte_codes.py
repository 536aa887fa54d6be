"""MXFP6, which Python knows only from the library's tables, and whose codes are plain bytes."""

import io
import pickle

import pytest
import tiny_models
import torch
from model_support import convert, error_of, same_bytes, settings_of
from torch import nn
from torch_support import assert_same_bytes, draw_routing, layer_formula, randn, relative_error

import tilecast
import tilecast.torch as tc


def test_codes_mean_what_the_specification_says(device):
    x = randn(6, 256, device=device)
    q = tc.quantize(x, "mxfp6")
    assert (q.data.dtype, q.data.shape, q.shape) == (torch.uint8, x.shape, x.shape)
    codes = q.data.int()
    exponent, fraction = codes >> 3 & 3, (codes & 7) / 8
    sizes = torch.where(exponent == 0, fraction, (1 + fraction) * 2.0 ** (exponent - 1))
    values = sizes * (1 - 2 * (codes >> 5)) * q.scale_inv.float().repeat_interleave(32, 1)
    assert torch.equal(q.dequantize(torch.float32), values)
    assert relative_error(values, x) < 0.04

    assert_same_bytes(tc.quantize(x, "mxfp6", out=tc.quantize(-x, "mxfp6")), q)
    assert_same_bytes(tc.QuantizedTensor.from_parts(q.data, q.scale_inv, "mxfp6"), q)
    assert_same_bytes(q.with_scale_layout("swizzled-128x4").dequantize(), q.dequantize())
    file = io.BytesIO()
    torch.save(q, file)
    assert_same_bytes(torch.load(io.BytesIO(file.getvalue())), q)


def test_gemms_and_the_layer_take_it(device):
    x, routing = randn(6, 256, device=device), draw_routing(6, 4, device)
    fc1, fc2 = (tc.quantize(randn(4, 256, k, device=device) / 16, "mxfp6") for k in (256, 128))
    y = tc.grouped_gemm(x, fc1, torch.tensor([0, 6, 0, 0], device=device))
    assert relative_error(y, x.float() @ fc1.dequantize()[1].float().T) < 0.004
    wanted = layer_formula(x, *routing, fc1.dequantize(), fc2.dequantize())
    assert relative_error(tc.moe(x, *routing, fc1, fc2), wanted) < 0.01


def blank(x, format):
    return tc.quantize(x.detach(), format)


MAKERS = {
    "quantize": tc.quantize,
    "with a written option": lambda x, format: tc.quantize(
        x, format, residual=x.detach(), residual_output=torch.empty_like(x)
    ),
    "with out": lambda x, format: tc.quantize(x, format, out=blank(x, format)),
    "gemm": lambda x, format: tc.gemm(x, x.new_ones(256, 256), format=format),
    "gemm with out": lambda x, format: tc.gemm(
        x, x.new_ones(256, 256), format=format, out=blank(x, format)
    ),
    "converted": lambda x, format: tc.quantize(x, "mxfp6").with_scale_layout(format.scale_layout),
}


@pytest.mark.parametrize("name", [name for name in MAKERS if "gemm" not in name])
def test_packed_scales_are_refused_where_autograd_would_lose_them(device, name):
    x = randn(6, 256, device=device).requires_grad_()
    with pytest.raises(tilecast.InvalidArgumentError, match=r"all integers.*no_grad"):
        MAKERS[name](x, tilecast.Format("mxfp6", scale_layout="packed-ue8m0"))


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
@pytest.mark.parametrize("compiled", [False, True])
def test_a_backward_pass_through_it_raises(device, compiled, make):
    format = tilecast.Format("mxfp6")

    def restore(x):
        return x + make(x, format).dequantize()

    backend = "inductor" if device == "cuda" else "aot_eager"
    function = torch.compile(restore, backend=backend, fullgraph=True) if compiled else restore
    y = function(randn(6, 256, device=device).requires_grad_())
    with pytest.raises(tilecast.UnsupportedError, match="no gradient"):
        y.sum().backward()


def test_a_linear_layer_in_it_is_stored(device):
    plain, x = nn.Linear(256, 128).to(device, torch.bfloat16), randn(6, 256, device=device)
    linear = tc.Linear.from_module(plain, "mxfp6")
    assert error_of(linear(x), plain(x)) < 0.04
    other = tc.Linear.from_module(nn.Linear(256, 128).to(device, torch.bfloat16), "mxfp6")
    other.load_state_dict(linear.state_dict())
    for each in (other, pickle.loads(pickle.dumps(linear))):
        assert_same_bytes(each(x), linear(x))
    with pytest.raises(RuntimeError, match="weight has shape"):
        tc.Linear.from_module(plain, "mxfp4").load_state_dict(linear.state_dict())


def test_a_model_in_it_is_written_for_tilecast_alone(device, tmp_path):
    model = tiny_models.build("qwen3_moe").to(device)
    wanted = tiny_models.output(model)
    model.save_pretrained(tmp_path / "original")
    tc.replace_modules(model, "mxfp6")
    assert error_of(tiny_models.output(model), wanted) < 0.2

    model.save_pretrained(tmp_path / "saved")
    for engine in ("transformers", "vllm"):
        with pytest.raises(tilecast.UnsupportedError, match=r"layout for mxfp6.*--engine tilecast"):
            convert(tmp_path / "original", tmp_path / "converted", "mxfp6", engine=engine)
    convert(tmp_path / "original", tmp_path / "converted", "mxfp6", engine="tilecast")
    for folder in (tmp_path / "saved", tmp_path / "converted"):
        assert list(settings_of(folder)) == ["tilecast"]
        same_bytes(tc.from_pretrained(folder, device_map=device), model)
