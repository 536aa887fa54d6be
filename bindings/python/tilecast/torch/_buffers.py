"""Describes PyTorch's tensors to the C API."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .. import _abi
from ..errors import InvalidArgumentError

DTYPES: dict[str, torch.dtype] = {
    name: getattr(torch, array_name + "_x2" * (name in _abi.PAIRED))
    for name, array_name in _abi.ARRAY_NAMES.items()
}
#: The formats that are not quantized.
PLAIN_FORMATS = {DTYPES[name]: name for name in _abi.PLAIN}
#: PyTorch counts their pairs.
PAIRED = tuple(DTYPES[name] for name in _abi.PAIRED)

#: Where dtypes share one of PyTorch's, it means the first. int8 is the i8 of a program.
_NAMES = {dtype: name for name, dtype in reversed(DTYPES.items())} | {torch.int8: "uint8"}
DATA = _abi.SLOTS["data"]
#: In bytes, of the rows of a GEMM's operands. Nothing needs more.
ROW_ALIGNMENT = 16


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


def is_stored_transposed(matrices: Tensor) -> bool:
    return matrices.stride(-1) != 1 and matrices.stride(-2) == 1


def has_own_memory(tensor: Tensor) -> bool:
    """False for a subclass that handles ops itself, whose values may be in other tensors."""
    return type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__


def dense_copy(tensor: Tensor) -> Tensor:
    # PyTorch cannot copy all of its one-byte floats from any strides.
    source = tensor.view(torch.uint8) if tensor.itemsize == 1 else tensor
    return source.clone(memory_format=torch.contiguous_format).view(tensor.dtype)


def dtype_name(name: str, dtype: torch.dtype) -> str:
    if dtype not in _NAMES:
        raise InvalidArgumentError(
            f"tilecast.torch: {name} is {dtype}, but tilecast knows only "
            + ", ".join(map(str, _NAMES))
        )
    return _NAMES[dtype]


def buffer(
    name: str,
    slot: int,
    tensor: Tensor,
    written: bool = False,
    alignment: int = 1,
    codes: str = "uint8",
) -> _abi.Buffer:
    """Describes `tensor`, or a copy if the library cannot address it and it is only read.

    What is read starts at a multiple of `alignment` bytes. The dtype is `codes` if it can be.
    """
    dtype = codes if tensor.dtype == DTYPES[codes] else dtype_name(name, tensor.dtype)
    if tensor.is_neg():
        if written:
            raise InvalidArgumentError(
                f"tilecast.torch: {name} is a negated view, but is written; pass its resolve_neg()"
            )
        tensor = tensor.resolve_neg()
    shape: tuple[int, ...] = tensor.shape
    stride = 0 if tensor.is_contiguous() else row_stride(tensor)
    if written and stride is None:
        raise InvalidArgumentError(
            f"tilecast.torch: {name} has shape {list(shape)} and strides {tensor.stride()}, "
            "but is written, so its rows must be dense, evenly spaced and apart"
        )
    if stride is None or (not written and not _is_aligned(tensor, stride, alignment)):
        tensor, stride = dense_copy(tensor), 0
    if dtype in _abi.FOUR_BITS and shape:
        shape, stride = (*shape[:-1], 2 * shape[-1]), 2 * stride
    return slot, tensor.data_ptr(), _abi.DTYPES[dtype], shape, stride, tensor


def _is_aligned(tensor: Tensor, stride: int, alignment: int) -> bool:
    size = tensor.itemsize
    # Rows of scales may have any length, so only a GEMM's matrices need an aligned stride.
    pitch = stride * size if alignment == ROW_ALIGNMENT else 0
    return (tensor.data_ptr() | pitch) % max(alignment, size) == 0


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


def check_rows(call: str, name: str, found: Sequence[int], owner: str, rows: Sequence[int]) -> None:
    """The library sees only rows, but [a, b] of them are not [b, a]. Either may be flattened."""
    extents = [[extent for extent in each if extent != 1] for each in (found, rows)]
    flattened = min(map(len, extents)) < 2
    if math.prod(found) != math.prod(rows) or not (flattened or extents[0] == extents[1]):
        raise InvalidArgumentError(
            f"tilecast.torch.{call}: {name} is for {list(found)} rows, but {owner} has {list(rows)}"
        )


def check_out(call: str, name: str, out: Tensor, shape: Sequence[int]) -> None:
    if out.shape != shape:
        raise InvalidArgumentError(
            f"tilecast.torch.{call}: {name} has shape {list(out.shape)}, but needs {list(shape)}"
        )


def plain_format(call: str, dtype: torch.dtype) -> str:
    if dtype not in PLAIN_FORMATS:
        raise InvalidArgumentError(
            f"tilecast.torch.{call}: dtype is {dtype}, but must be torch.bfloat16, torch.float16 "
            "or torch.float32"
        )
    return PLAIN_FORMATS[dtype]
