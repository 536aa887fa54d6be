"""Describes PyTorch's tensors to the C API."""

import torch
from torch import Tensor

from .. import _abi
from ..errors import InvalidArgumentError

DTYPES = {
    "uint8": torch.uint8,
    "int16": torch.int16,
    "int32": torch.int32,
    "int64": torch.int64,
    "fp32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "e8m0": torch.float8_e8m0fnu,
    "e2m1": torch.float4_e2m1fn_x2,
}
#: The formats that are not quantized.
PLAIN_FORMATS = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32"}

_CODES = {dtype: _abi.DTYPES[name] for name, dtype in DTYPES.items()}
_CODES[torch.int8] = _abi.DTYPES["uint8"]  # The i8 of a program.
_E2M1 = _abi.DTYPES["e2m1"]
DATA = _abi.SLOTS["data"]


def row_stride(tensor: Tensor) -> int | None:
    """The distance between rows, or None unless they are dense, evenly spaced and apart."""
    width = tensor.shape[-1]
    if width != 1 and tensor.stride(-1) != 1:
        return None
    pairs = zip(tensor.shape[:-1], tensor.stride()[:-1], strict=True)
    axes = [(extent, stride) for extent, stride in pairs if extent != 1]
    expected = pitch = axes[-1][1] if axes else width
    for extent, stride in reversed(axes):
        if stride != expected:
            return None
        expected *= extent
    return pitch if pitch >= width else None


def buffer(name: str, slot: int, tensor: Tensor, written: bool = False) -> _abi.Buffer:
    """Describes `tensor`, or a copy if the library cannot address it and it is only read."""
    code = _CODES.get(tensor.dtype)
    if code is None:
        raise InvalidArgumentError(
            f"tilecast.torch: {name} is {tensor.dtype}, but tilecast knows only "
            + ", ".join(map(str, _CODES))
        )
    if tensor.is_neg():
        if written:
            raise InvalidArgumentError(
                f"tilecast.torch: {name} is a negated view, but is written; pass its resolve_neg()"
            )
        tensor = tensor.resolve_neg()
    shape: tuple[int, ...] = tensor.shape
    stride = 0 if tensor.is_contiguous() else row_stride(tensor)
    if stride is None:
        if written:
            raise InvalidArgumentError(
                f"tilecast.torch: {name} has shape {list(shape)} and strides {tensor.stride()}, "
                "but is written, so its rows must be dense, evenly spaced and apart"
            )
        tensor, stride = tensor.contiguous(), 0
    if code == _E2M1 and shape:
        # PyTorch counts pairs.
        shape, stride = (*shape[:-1], 2 * shape[-1]), 2 * stride
    return slot, tensor.data_ptr(), code, shape, stride, tensor


def plain(name: str, tensor: Tensor, written: bool = False) -> _abi.Tensor:
    return (), [buffer(name, DATA, tensor, written)]


def check_type(call: str, name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(
            f"tilecast.torch.{call}: {name} is {type(value)}, but must be of type {kind.__name__}"
        )


def check_tensor(call: str, name: str, value: Tensor, rank: int = 0) -> None:
    check_type(call, name, value, Tensor)
    if value.ndim < rank:
        raise InvalidArgumentError(
            f"tilecast.torch.{call}: {name} has {value.ndim} dimensions, but needs at least {rank}"
        )


def plain_format(call: str, dtype: torch.dtype) -> str:
    if dtype not in PLAIN_FORMATS:
        raise InvalidArgumentError(
            f"tilecast.torch.{call}: dtype is {dtype}, but must be torch.bfloat16, torch.float16 "
            "or torch.float32"
        )
    return PLAIN_FORMATS[dtype]
