"""What the modules share: quantized weights in buffers, and the activations that go with them."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..._abi import check_choice
from ...errors import InvalidArgumentError
from ...formats import Format, _as_format
from .._buffers import DTYPES, PLAIN_FORMATS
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


def as_parameter(bias: Tensor | None, device: torch.device) -> nn.Parameter | None:
    if bias is None:
        return None
    return nn.Parameter(bias.detach().to(device, copy=True), requires_grad=False)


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
        self.register_buffer(name, weight.data.view(torch.uint8) if packed else weight.data)
        amax = weight.amax if self.format.name == "nvfp4" else None
        for part, value in (("scale_inv", weight.scale_inv), ("amax", amax)):
            # Some checkpoints hold a scale with no dimensions, which has no view as bytes.
            self.register_buffer(
                f"{name}_{part}", None if value is None else torch.atleast_1d(value)
            )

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
