"""What the modules share: quantized weights in buffers, and the activations that go with them."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from ..._abi import FOUR_BITS, check_choice
from ...errors import Error, InvalidArgumentError
from ...formats import _RECIPES, Format, _as_format, _recipe_of, _stored_format
from .._buffers import (
    DTYPES,
    PAIRED,
    PLAIN_FORMATS,
    ROW_ALIGNMENT,
    check_tensor,
    dense_copy,
    row_stride,
)
from .._checkpoints.encoded import storable_amax
from .._ops import is_eager
from .._quantize import quantize
from .._quantized import PARTS, QuantizedTensor
from .._scaling import compute_amax
from ._lazy import LazyWeight

Device = torch.device | str | int

#: For each format of weights, that of the activations which a GEMM takes with it. Those that scale
#: groups in a row are for activations, unless a GEMM decodes them.
_ACTIVATIONS = {
    name: "bf16" if recipe.decoded else "fp8-group" if recipe.block[1] else "fp8-row"
    for name, recipe in _RECIPES.items()
    if recipe.scaling and (recipe.decoded or recipe.block[0] != 1 or recipe.block[1] == 0)
} | {name: name for dtype, name in PLAIN_FORMATS.items() if dtype.itemsize == 2}


def weight_format(call: str, format: Format | str) -> Format:
    format = _as_format(f"tilecast.torch.{call}", format, takes_custom="Linear" in call)
    if format.definition:
        return format
    check_choice(f"tilecast.torch.{call}", "format", format.name, tuple(_ACTIVATIONS))
    if format.columnwise or format.scale_layout != "row-major":
        raise InvalidArgumentError(
            f"tilecast.torch.{call}: format is {format}, but must have only rowwise data and "
            "row-major scales"
        )
    return format


def shape_problem(shape: Sequence[int], format: Format) -> str | None:
    """Why a product cannot take weights [..., n, k], if so."""
    *_, n, k = shape
    recipe = _recipe_of(format)
    unit = 32 if recipe.dtypes[0] in FOUR_BITS else 16
    unit = max(unit, recipe.block[1]) if format.definition else unit
    if n > 0 and k > 0 and n % 16 == 0 and k % unit == 0:
        return None
    return f"a matrix is [{n}, {k}], but {format.name} needs multiples of [16, {unit}]"


def dtype_problem(weight: Tensor | None) -> str | None:
    if weight is None or weight.dtype not in PLAIN_FORMATS:
        return "the weight is quantized already, or is not FP32, FP16 or BF16"
    if is_traceable_wrapper_subclass(weight):
        return f"the weight is a {type(weight).__name__}, which is quantized or sharded already"
    return None


def quantize_weight(weight: Tensor, format: Format, device: Device | None) -> QuantizedTensor:
    weight = weight.detach().to(device)
    if format._scaling != "nvfp4":
        return quantize(weight, format)
    return quantize(weight, format, amax=storable_amax(compute_amax(weight, format)))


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
    return ROW_ALIGNMENT if buffer.endswith("_codes") else 4


def _needs_copy(part: Tensor | None, alignment: int) -> bool:
    """Whether each GEMM would have to copy it."""
    if part is None or not is_eager(part):
        return False
    pitch = 0 if part.is_contiguous() else row_stride(part)
    return pitch is None or (part.data_ptr() | pitch * part.itemsize) % alignment != 0


def _as_buffer(part: Tensor) -> Tensor:
    """PyTorch can do little with its one-byte floats: gloo, for one, cannot send them."""
    return part.view(torch.uint8) if part.itemsize == 1 else part


def _regrouped(scales: Tensor, shape: torch.Size) -> Tensor:
    """A stack's scales may have the rows of all its matrices in one dimension."""
    fewer, more = sorted((scales.shape, shape), key=len)
    same_rows = len(fewer) < 2 or (len(fewer) < len(more) and fewer[-1] == more[-1])
    return scales.reshape(shape) if same_rows and fewer.numel() == more.numel() else scales


class QuantizedModule(nn.Module):
    """A weight NAME lies in the buffers NAME_codes, NAME_scale_inv, NAME_amax and NAME_zero_point.

    Where its rows have different global scales, NAME_row_amax has them, and NAME_amax is 1. Buffers
    keep their dtypes, whatever the model is cast to. The attribute NAME gives the values.
    """

    WEIGHTS: tuple[str, ...]
    format: Format
    #: What the weights' attributes have.
    weight_dtype: torch.dtype
    #: Whether those are [k, n], as in the module that this one replaces.
    transposed = False
    #: The elements of the parameters that the weights replace.
    weight_count = 0
    #: While a loader has yet to store the weights, they are in no state dict, and take no writes.
    _loading = False

    def __init__(self) -> None:
        super().__init__()
        #: The buffers that hold one number, which no checkpoint has.
        self._constants: dict[str, float] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self.WEIGHTS:
            return super().__setattr__(name, value)
        own = getattr(self, name)
        if not isinstance(value, Tensor) or value.shape != own.shape or dtype_problem(value):
            found = (
                f"{value.dtype} {list(value.shape)}" if isinstance(value, Tensor) else type(value)
            )
            raise InvalidArgumentError(
                f"tilecast.torch.{type(self).__name__}: {name} is given {found}, but takes FP32, "
                f"FP16 or BF16 values of {list(own.shape)}; load_state_dict() takes codes"
            )
        self._assign(name, value.detach().to(own.device, copy=True))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if "_constants" in state:
            return
        # A pickle of version 1 has each weight's codes in a buffer of the weight's name.
        self._constants = {}
        for name in self.WEIGHTS:
            parts = (self._buffers.pop(name + part) for part in ("", "_scale_inv", "_amax"))
            data, scale_inv, amax = parts
            assert data is not None
            if data.dtype == torch.uint8:
                data = data.view(torch.float4_e2m1fn_x2)
            if data.ndim == 3 and scale_inv is not None and scale_inv.ndim == 2:
                scale_inv = scale_inv.unflatten(0, (len(data), -1))
            weight = QuantizedTensor(self.format, torch.bfloat16, data, scale_inv, amax)
            self._set_weight(type(self).__name__, name, weight, data.ndim)

    def add_placeholder(self) -> None:
        """An empty parameter, for a parent that asks `next(self.parameters())` for its dtype."""
        if not any(each is not None for each in self._parameters.values()):
            self.placeholder = nn.Parameter(self._empty(), requires_grad=False)

    def _empty(self) -> Tensor:
        codes: Tensor = getattr(self, f"{self.WEIGHTS[0]}_codes")
        return codes.new_empty(0, dtype=self.weight_dtype)

    def begin_loading(self) -> None:
        """transformers then allocates all buffers on the module's device, and loads the biases."""
        self._loading = True
        self._non_persistent_buffers_set.update(self._constants)

    def end_loading(self) -> None:
        self._loading = False
        self._non_persistent_buffers_set.difference_update(self._constants)
        for name, value in self._constants.items():
            if (cell := getattr(self, name)) is not None:
                cell.fill_(value)
        for bias in self.parameters():
            bias.requires_grad_(False)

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
        self.weight_dtype = weight.dtype
        self.weight_count += weight.shape.numel()
        self._codes_dtype = weight.data.dtype
        self._scales_dtype = torch.float32 if weight.scale_inv is None else weight.scale_inv.dtype
        parts = {
            f"{name}_codes": weight.data,
            f"{name}_scale_inv": weight.scale_inv,
            f"{name}_amax": weight.amax if self.format._scaling == "nvfp4" else None,
            f"{name}_row_amax": None,
            f"{name}_zero_point": weight.zero_point,
        }
        # If it shared only some parts, `out=weight` would leave it with the wrong scales.
        copies = any(_needs_copy(part, _alignment(key)) for key, part in parts.items())
        for key, part in parts.items():
            if part is not None:
                # Some checkpoints hold a scale with no dimensions, which has no view as bytes.
                part = _as_buffer(torch.atleast_1d(part.detach()))
                part = dense_copy(part) if copies else part
            self.register_buffer(key, part, persistent=False)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        # Assigning and loading come here too. safetensors maps tensors at multiples of 8 bytes.
        if isinstance(tensor, Tensor) and _needs_copy(tensor, _alignment(name)):
            tensor = dense_copy(tensor)
        super().register_buffer(name, tensor, persistent)

    def _weight(self, name: str) -> QuantizedTensor:
        data = getattr(self, f"{name}_codes").view(self._codes_dtype)
        scale_inv, amax = getattr(self, f"{name}_scale_inv"), getattr(self, f"{name}_amax")
        if scale_inv is not None and scale_inv.dtype == torch.uint8:
            scale_inv = scale_inv.view(self._scales_dtype)
        zeros = getattr(self, f"{name}_zero_point")
        return QuantizedTensor(
            self.format, self.weight_dtype, data, scale_inv, amax, zero_point=zeros
        )

    def _activations(self, x: Tensor) -> Tensor | QuantizedTensor:
        name = "bf16" if self.format.definition else _ACTIVATIONS[self.format.name]
        return x.to(DTYPES[name]) if name in DTYPES else quantize(x, name)

    def real_part(self, name: str) -> tuple[slice | Tensor, slice]:
        """The rows and columns of a weight's matrices that are not padding."""
        return slice(None), slice(None)

    def matrix(self, name: str, expert: int = 0) -> QuantizedTensor:
        """One matrix of a weight, with its padding. Its amax may be one for each row."""
        whole = self._weight(name)
        assert whole.data is not None
        row_amax = getattr(self, f"{name}_row_amax")
        if row_amax is not None:
            whole.amax = row_amax
        if whole.data.ndim == 2:
            return whole
        parts = {
            key: self._share_of(part, whole, expert)
            for key in PARTS
            if (part := getattr(whole, key)) is not None
        }
        return QuantizedTensor(self.format, self.weight_dtype, **parts)

    @staticmethod
    def _share_of(part: Tensor, whole: QuantizedTensor, expert: int) -> Tensor:
        if part.numel() == 1:
            return part[0] if part.ndim == 3 else part
        # Scales may also lie as those of one matrix that has all the experts' rows.
        own: Tensor = part.unflatten(0, (whole.shape[0], -1))[expert]
        return own[0] if own.ndim > 1 and len(own) == 1 and len(part) == whole.shape[0] else own

    def store(self, name: str, expert: int, matrix: QuantizedTensor) -> None:
        """Overwrites what `matrix()` gives."""
        if matrix.amax is not None and matrix.amax.numel() > 1:
            self._separate_rows(name)
        own = self.matrix(name, expert)
        for part in PARTS:
            if (target := getattr(own, part)) is not None:
                source = _as_buffer(getattr(matrix, part))
                _as_buffer(target).copy_(source if part == "amax" else source.view(target.shape))

    def _separate_rows(self, name: str) -> None:
        if getattr(self, f"{name}_row_amax") is None:
            amax, rows = getattr(self, f"{name}_amax"), getattr(self, f"{name}_codes").shape[:-1]
            setattr(
                self, f"{name}_row_amax", amax.view(-1, *[1] * (len(rows) - 1)).expand(rows).clone()
            )
            amax.fill_(1)

    def _values(self, name: str) -> Tensor:
        """The weight as the replaced module had it."""
        weight, row_amax = self._weight(name), getattr(self, f"{name}_row_amax")
        if row_amax is None:
            values = weight.dequantize()
        else:
            values = (weight.dequantize(torch.float32) * row_amax[..., None]).to(weight.dtype)
        values = values[(..., *self.real_part(name))]
        return values.mT if self.transposed else values

    def _assign(self, name: str, values: Tensor) -> None:
        if self._loading:
            return
        weight = self._weight(name)
        whole = values.new_zeros(weight.shape, device=weight.device)
        whole[(..., *self.real_part(name))] = values.mT if self.transposed else values
        matrices = [
            quantize_weight(each, self.format, None) for each in whole.view(-1, *whole.shape[-2:])
        ]
        fresh = QuantizedTensor.stack(matrices) if whole.ndim == 3 else matrices[0]
        # Not in place, since the experts may have shared one tensor-wide scale.
        for part, tensor in (
            ("codes", fresh.data),
            ("scale_inv", fresh.scale_inv),
            ("row_amax", None),
            ("zero_point", fresh.zero_point),
        ):
            setattr(self, f"{name}_{part}", None if tensor is None else _as_buffer(tensor))
        if self.format._scaling == "nvfp4":
            setattr(self, f"{name}_amax", fresh.amax)

    def _lazy(self, name: str) -> Tensor:
        if torch.compiler.is_compiling():
            # The compiler drops the work if only the dtype or the shape is read.
            return self._values(name).contiguous()
        weight = self._weight(name)
        like = torch.empty(weight.shape, dtype=weight.dtype, device="meta")
        like = like[(..., *self.real_part(name))]
        like = (like.mT if self.transposed else like).contiguous()
        return LazyWeight(
            like, weight.device, partial(self._values, name), partial(self._assign, name)
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # half() and its like would cast codes and scales too, but leave bytes alone.
        buffers = dict(self.named_buffers(recurse=False, remove_duplicate=False))
        dtypes = {name: each.dtype for name, each in buffers.items()}
        dtype = fn(self._empty()).dtype
        self.weight_dtype = dtype if dtype in PLAIN_FORMATS else self.weight_dtype
        for name in dtypes:
            setattr(self, name, buffers.pop(name).contiguous().view(torch.uint8))

        def keeping_bytes(tensor: Tensor) -> Tensor:
            """type() casts even those."""
            result = fn(tensor)
            cast = tensor.dtype == torch.uint8 != result.dtype
            return tensor.to(result.device) if cast else result

        try:
            super()._apply(keeping_bytes, recurse)  # type: ignore[no-untyped-call]
        finally:
            for name, dtype in dtypes.items():
                setattr(self, name, getattr(self, name).view(dtype))
        return self

    @property
    def stored_codes_dtype(self) -> torch.dtype:
        """A state dict has FP4 as bytes, as checkpoints do."""
        return torch.uint8 if self._codes_dtype in PAIRED else self._codes_dtype

    @property
    def _stores_transposed(self) -> bool:
        """With no scales, nothing would tell a square weight from the replaced module's own."""
        return self.transposed and len(self.WEIGHTS) == 1 and not self.format._scaling

    def stored_codes(self, name: str) -> Tensor:
        """A view of the codes as a state dict has them."""
        codes: Tensor = getattr(self, f"{name}_codes").view(self.stored_codes_dtype)
        return codes.mT if self._stores_transposed else codes

    def stored_activation(self) -> str:
        """Empty if there is none, or it is SwiGLU."""
        return ""

    def activation_entry(self, prefix: str) -> dict[str, Tensor]:
        """A state dict names it, so that no module takes the weights of another activation."""
        text = list(self.stored_activation().encode())
        return (
            {f"{prefix}activation": torch.tensor(text, dtype=torch.uint8, device="cpu")}
            if text
            else {}
        )

    def _stored_parts(self) -> Iterator[tuple[str, str, torch.dtype]]:
        """Each part's key in a state dict, its buffer, and its dtype there."""
        for name in self.WEIGHTS:
            yield name, f"{name}_codes", self.stored_codes_dtype
            yield f"{name}_scale_inv", f"{name}_scale_inv", self._scales_dtype
            for part in (f"{name}_amax", f"{name}_row_amax"):
                yield part, part, torch.float32
            yield f"{name}_zero_point", f"{name}_zero_point", torch.uint8

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        for key, buffer, dtype in () if self._loading else self._stored_parts():
            if (part := getattr(self, buffer)) is not None:
                part = part.mT.contiguous() if self._stores_transposed else part
                destination[prefix + key] = part.view(dtype)
        destination.update({} if self._loading else self.activation_entry(prefix))
        if self.format.definition:
            text = list(json.dumps(self.format.__getstate__()).encode())
            destination[f"{prefix}format"] = torch.tensor(text, dtype=torch.uint8, device="cpu")
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.pop(f"{prefix}placeholder", None)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        # The hooks come before the weights, and so must not run again with the biases.
        hooks = self._load_state_dict_pre_hooks
        for hook in hooks.values():
            hook(state_dict, prefix, *rest)
        self._load_state_dict_pre_hooks = {}
        try:
            self._load(state_dict, prefix, *rest)
        finally:
            self._load_state_dict_pre_hooks = hooks

    def _format_in(self, entry: Tensor | None, key: str) -> Format:
        """A custom format's codes mean what the stored programs say, so those come with them."""
        if entry is None and not self.format.definition:
            return self.format
        try:
            stored = entry is not None and _stored_format(key, json.loads(bytes(entry.tolist())))
        except (KeyError, TypeError, ValueError) as error:
            raise InvalidArgumentError(f"{key} is not a stored format: {error}") from None
        if not stored or _recipe_of(stored) != _recipe_of(self.format):
            raise InvalidArgumentError(
                f"{key} is {stored.name if stored else 'missing'}, but the module has "
                f"{self.format.name}, and takes only a format with the same dtypes and blocks"
            )
        return stored

    def _load(self, state_dict: dict[str, Any], prefix: str, *report: Any) -> None:
        local_metadata, _, missing_keys, unexpected_keys, error_msgs = report
        parts = list(self._stored_parts())
        found = {key: state_dict[prefix + key] for key, _, _ in parts if prefix + key in state_dict}
        entry = state_dict.get(f"{prefix}activation")
        stored = "" if entry is None else bytes(entry.tolist()).decode(errors="replace")
        if found and stored != self.stored_activation():
            error_msgs.append(
                f"{prefix}activation is {stored or 'SwiGLU'}, but the module has "
                f"{self.stored_activation() or 'SwiGLU'}"
            )
            return
        try:
            entry = state_dict.get(f"{prefix}format")
            format = self._format_in(entry, f"{prefix}format") if found else self.format
        except Error as error:
            error_msgs.append(str(error))
            return
        for key, buffer, _ in parts:
            if key in found and (own := getattr(self, buffer)) is not None:
                if key not in self.WEIGHTS:
                    found[key] = _regrouped(found[key], own.shape)
                elif self._stores_transposed and found[key].ndim > 1:
                    found[key] = found[key].mT
        for key, buffer, dtype in parts:
            own = getattr(self, buffer)
            if key not in found:
                missing_keys += [prefix + key] * (own is not None and not key.endswith("row_amax"))
            elif found[key].dtype != dtype:
                # PyTorch would cast an unquantized weight to codes, and keep the old scales.
                error_msgs.append(
                    f"{prefix}{key} is {found[key].dtype}, but in {self.format.name} must be "
                    f"{dtype}; load unquantized weights before you replace the modules"
                )
                return
            elif own is None and not key.endswith("row_amax"):
                unexpected_keys.append(prefix + key)
                del found[key]
            elif own is not None and found[key].shape != own.shape:
                error_msgs.append(
                    f"{prefix}{key} has shape {list(found[key].shape)}, but needs {list(own.shape)}"
                )
                return
        self.format = format
        assigns = local_metadata.get("assign_to_params_buffers", False)
        device = getattr(self, parts[0][1]).device
        for key, buffer, _ in parts:
            own = getattr(self, buffer)
            if key not in found:
                if key.endswith("_row_amax") and key.replace("_row_", "_") in found:
                    setattr(self, buffer, None)
            elif assigns or own is None:
                part = _as_buffer(found[key].detach())
                setattr(self, buffer, part if assigns else part.to(device, copy=True))
            else:
                own.copy_(_as_buffer(found[key].detach()))
        keys = {prefix + key for key, _, _ in parts} | {f"{prefix}activation", f"{prefix}format"}
        rest = {key: value for key, value in state_dict.items() if key not in keys}
        if "placeholder" in self._parameters:
            rest[f"{prefix}placeholder"] = self._empty()
        super()._load_from_state_dict(rest, prefix, *report)
