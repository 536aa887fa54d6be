"""Quantized tensors that are saved, and that are made of stored parts."""

import copy
import io
from pathlib import Path

import pytest
import torch
from torch_support import assert_same_bytes, randn

import tilecast
import tilecast.torch as tc


def save_and_load(value):
    file = io.BytesIO()
    torch.save(value, file)
    assert b"_quantized" not in file.getvalue()
    file.seek(0)
    return torch.load(file, weights_only=True)


@pytest.mark.parametrize("restore", [save_and_load, copy.deepcopy])
def test_a_quantized_tensor_is_restored_whole(device, restore):
    q = tc.quantize(randn(8, 256, device=device), "nvfp4")
    restored = restore(q)
    assert (restored.format, restored.dtype) == (q.format, q.dtype)
    assert restored.data.data_ptr() != q.data.data_ptr()
    assert_same_bytes(restored, q)


def test_a_format_loads_with_the_weights_only():
    format = tc.Format("mxfp8", floor_scales=True)
    assert save_and_load({"format": format}) == {"format": format}


def test_version_1_still_loads():
    q = torch.load(Path(__file__).parents[1] / "stored/v1/group_tensor.pt", weights_only=True)
    assert q.format == tc.Format("fp8-group", group_size=2)
    assert q.dtype == torch.float16
    assert (q.data.float().tolist(), q.scale_inv.tolist()) == ([[448, -1, 2, 0]], [[2, 0.5]])


def test_a_later_version_is_refused(monkeypatch):
    q = tc.quantize(randn(8, 256, device="cpu"), "nvfp4")
    later = q.__getstate__() | {"version": 2}
    monkeypatch.setattr(tc.QuantizedTensor, "__getstate__", lambda _: later)
    with pytest.raises(tilecast.FileError, match="saved in version 2"):
        save_and_load(q)


def test_wrong_parts_are_named():
    codes, scales = torch.zeros(2, 16, dtype=torch.float8_e5m2), torch.ones(2, 1)
    with pytest.raises(tilecast.InvalidArgumentError, match="must be torch.float8_e4m3fn"):
        tc.QuantizedTensor.from_parts(codes, scales, "fp8-row")
    with pytest.raises(TypeError, match="amax is <class 'float'>"):
        tc.QuantizedTensor.from_parts(codes, scales, "nvfp4", amax=3.0)
    with pytest.raises(TypeError, match="must be of type QuantizedTensor"):
        tc.QuantizedTensor.stack([codes, codes])
