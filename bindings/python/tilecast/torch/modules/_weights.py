"""What the modules share: quantized weights in buffers, and the activations that go with them."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..._abi import check_choice
from ...errors import InvalidArgumentError
from ...formats import Format, _as_format
from .._buffers import DTYPES, PLAIN_FORMATS, ROW_ALIGNMENT, check_tensor, dense_copy, row_stride
from .._ops import is_eager
from .._quantize import quantize
from .._quantized import QuantizedTensor

Device = torch.device | str | int

#: For each format of weights, that of the activations which a product takes with it.
_ACTIVATIONS = {
    "fp8-block": "fp8-group",
    "fp8-row": "fp8-row",
    "fp8-tensor": "fp8-row",
    "mxfp8": "bf16",
    "mxfp4": "bf16",
    "nvfp4": "bf16",
    "bf16": "bf16",
    "fp16": "fp16",
}


def weight_format(call: str, format: Format | str) -> Format:
    format = _as_format(f"tilecast.torch.{call}", format)
    check_choice(f"tilecast.torch.{call}", "format", format.name, tuple(_ACTIVATIONS))
    if format.columnwise or format.scale_layout != "row-major":
        raise InvalidArgumentError(
            f"tilecast.torch.{call}: format is {format}, but must have only rowwise data and "
            "row-major scales"
        )
    return format


def shape_problem(shape: torch.Size, format: Format) -> str | None:
    """Why a product cannot take weights [..., n, k], if so."""
    *_, n, k = shape
    unit = 32 if format.name.endswith("fp4") else 16
    if n > 0 and k > 0 and n % 16 == 0 and k % unit == 0:
        return None
    return f"a matrix is [{n}, {k}], but {format.name} needs multiples of [16, {unit}]"


def dtype_problem(weight: Tensor | None) -> str | None:
    if weight is not None and weight.dtype in PLAIN_FORMATS:
        return None
    return "the weight is quantized already, or is not FP32, FP16 or BF16"


def quantize_weight(weight: Tensor, format: Format, device: Device | None) -> QuantizedTensor:
    return quantize(weight.detach().to(device), format)


def as_bias(
    call: str, name: str, bias: Tensor | None, weight: QuantizedTensor
) -> nn.Parameter | None:
    if bias is None:
        return None
    check_tensor(call, name, bias)
    if bias.shape != weight.shape[:-1]:
        raise InvalidArgumentError(
            f"tilecast.torch.{call}: {name} has shape {list(bias.shape)}, but a weight of "
            f"{list(weight.shape)} needs {list(weight.shape[:-1])}"
        )
    copy = bias.detach().to(weight.device, copy=True, memory_format=torch.contiguous_format)
    return nn.Parameter(copy, requires_grad=False)


def _alignment(buffer: str) -> int:
    return ROW_ALIGNMENT if buffer in ("weight", "gate_up_proj", "down_proj") else 4


def _needs_copy(part: Tensor | None, alignment: int) -> bool:
    """Whether each GEMM would have to copy it."""
    if part is None or not is_eager(part):
        return False
    pitch = 0 if part.is_contiguous() else row_stride(part)
    return pitch is None or (part.data_ptr() | pitch * part.itemsize) % alignment != 0


class QuantizedModule(nn.Module):
    """Its buffers keep their dtypes, whatever the model is cast to."""

    format: Format

    def _set_weight(self, call: str, name: str, weight: QuantizedTensor, rank: int) -> None:
        if not isinstance(weight, QuantizedTensor):
            raise TypeError(
                f"tilecast.torch.{call}: {name} is {type(weight)}, but must be a QuantizedTensor; "
                "from_module() makes one from a module's own"
            )
        self.format = weight_format(call, weight.format)
        if len(weight.shape) != rank:
            problem: str | None = f"it has {len(weight.shape)} dimensions, but needs {rank}"
        else:
            problem = shape_problem(weight.shape, self.format)
        if problem or weight.data is None:
            raise InvalidArgumentError(f"tilecast.torch.{call}: {name}: {problem}")
        # PyTorch can do little with its FP4 dtype, and checkpoints hold bytes too.
        packed = weight.data.dtype == torch.float4_e2m1fn_x2
        parts = {
            name: weight.data.view(torch.uint8) if packed else weight.data,
            f"{name}_scale_inv": weight.scale_inv,
            f"{name}_amax": weight.amax if self.format.name == "nvfp4" else None,
        }
        # If it shared only some parts, `out=weight` would leave it with the wrong scales.
        copies = any(_needs_copy(part, _alignment(key)) for key, part in parts.items())
        for key, part in parts.items():
            if part is not None:
                # Some checkpoints hold a scale with no dimensions, which has no view as bytes.
                part = torch.atleast_1d(part.detach())
                part = dense_copy(part) if copies else part
            self.register_buffer(key, part)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        # Assigning and loading come here too. safetensors maps tensors at multiples of 8 bytes.
        if isinstance(tensor, Tensor) and _needs_copy(tensor, _alignment(name)):
            tensor = dense_copy(tensor)
        super().register_buffer(name, tensor, persistent)

    def _weight(self, name: str) -> QuantizedTensor:
        data = getattr(self, name)
        if data.dtype == torch.uint8:
            data = data.view(torch.float4_e2m1fn_x2)
        scale_inv, amax = getattr(self, f"{name}_scale_inv"), getattr(self, f"{name}_amax")
        return QuantizedTensor(self.format, torch.bfloat16, data, scale_inv, amax)

    def _activations(self, x: Tensor) -> Tensor | QuantizedTensor:
        name = _ACTIVATIONS[self.format.name]
        return x.to(DTYPES[name]) if name in DTYPES else quantize(x, name)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # half() and its like would cast codes and scales too, but leave bytes alone.
        dtypes = {
            name: each.dtype
            for name, each in self.named_buffers(recurse=False, remove_duplicate=False)
        }
        for name in dtypes:
            setattr(self, name, getattr(self, name).contiguous().view(torch.uint8))
        try:
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        finally:
            for name, dtype in dtypes.items():
                setattr(self, name, getattr(self, name).view(dtype))
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        # PyTorch would cast an unquantized weight to codes, and keep the old scales.
        errors: list[str] = rest[-1]
        for name, own in self.named_buffers(recurse=False):
            found = getattr(state_dict.get(prefix + name), "dtype", own.dtype)
            if found != own.dtype:
                errors.append(
                    f"{prefix}{name} is {found}, but in {self.format.name} must be {own.dtype}; "
                    "load unquantized weights before you replace the modules"
                )
                return
        super()._load_from_state_dict(state_dict, prefix, *rest)
