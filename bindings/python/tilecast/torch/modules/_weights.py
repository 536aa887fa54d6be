"""What the modules share: quantized weights in buffers, and the activations that go with them."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from ..._abi import FOUR_BITS, check_choice
from ...errors import InvalidArgumentError
from ...formats import _RECIPES, Format, _as_format, _recipe_of
from .._buffers import (
    PLAIN_FORMATS,
    check_tensor,
    dense_copy,
)
from .._checkpoints.encoded import storable_amax
from .._ops import Sources, is_eager
from .._quantize import quantize
from .._quantized import PARTS, QuantizedTensor
from .._scaling import compute_amax
from ..training._frozen import dequantized
from ._buffers import FIRST_CALLS, alignment_of, as_buffer, needs_copy, overwrite
from ._lazy import LazyWeight
from ._operands import (
    Activations,
    ChosenActivations,
    best_order,
    choose_activations,
    multiplies_fp8,
)
from ._reordering import in_models_order, in_stored_order
from ._state_dicts import StoredWeights

Device = torch.device | str | int

_WEIGHT_FORMATS = (
    *(name for name, recipe in _RECIPES.items() if recipe.is_for_weights),
    *(name for dtype, name in PLAIN_FORMATS.items() if dtype.itemsize == 2),
)


def weight_format(call: str, format: Format | str) -> Format:
    format = _as_format(f"tilecast.torch.{call}", format, takes_custom="Linear" in call)
    if format.definition:
        return format
    check_choice(f"tilecast.torch.{call}", "format", format.name, _WEIGHT_FORMATS)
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


def _with_own_scales(weight: QuantizedTensor) -> QuantizedTensor:
    scales = torch.ones(1, device=weight.device) if weight.scale_inv is None else weight.scale_inv
    each = scales.flatten().expand(weight.shape[:-2].numel())
    return dataclasses.replace(weight, scale_inv=each.contiguous())


class QuantizedModule(StoredWeights):
    """The attribute NAME gives the values of a weight NAME.

    Where its rows have different global scales, NAME_row_amax has them, and NAME_amax is 1. Buffers
    keep their dtypes, whatever the model is cast to.
    """

    #: The elements of the parameters that the weights replace.
    weight_count = 0
    _asked: Activations | None = None
    _chosen: ChosenActivations

    def __init__(self, activations: Activations | None = None) -> None:
        super().__init__()
        self._asked = activations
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

    @property
    def activations(self) -> ChosenActivations:
        """What the input becomes for the GEMMs."""
        # Unpickling, and accelerate's moves, do not tell a module of its new device.
        if self._default_is_unusable():
            with FIRST_CALLS:
                self._repack()
        return self._chosen

    def _default_is_unusable(self) -> bool:
        if self._chosen == "unquantized" or self._asked is not None or self._loading:
            return False
        codes: Any = self._buffers[f"{self.WEIGHTS[0]}_codes"]
        return is_eager(codes) and not multiplies_fp8(codes.device)

    def _repack(self) -> None:
        if self._default_is_unusable():
            self._order = best_order(self.format, "unquantized")
            for name in self.WEIGHTS if self._has_own_scales else ():
                self._hold(name, _with_own_scales(self._weight(name)))
            self._chosen = "unquantized"
        super()._repack()

    def add_placeholder(self) -> None:
        """An empty parameter, for a parent that asks `next(self.parameters())` for its dtype."""
        if not any(each is not None for each in self._parameters.values()):
            self.placeholder = nn.Parameter(self._empty(), requires_grad=False)

    def begin_loading(self) -> None:
        """transformers then allocates all buffers on the module's device, and loads the biases."""
        self._restore()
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
        self._repack()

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
        if self._asked is None and weight.order != "standard" and name == self.WEIGHTS[0]:
            # As moe() follows the order.
            self._asked = "fp8-row" if weight.order == "for-fp8" else "unquantized"
        self._chosen = choose_activations(call, self.format, self._asked)
        self._order = best_order(self.format, self._chosen)
        weight = weight.in_standard_order()
        weight = _with_own_scales(weight) if self._has_own_scales else weight
        assert weight.data is not None
        self.weight_dtype = weight.dtype
        self.weight_count += weight.shape.numel()
        self._codes_dtype = weight.data.dtype
        self._scales_dtype = torch.float32 if weight.scale_inv is None else weight.scale_inv.dtype
        self._repacked_dtypes = {}
        parts = {
            f"{name}_codes": weight.data,
            f"{name}_scale_inv": weight.scale_inv,
            f"{name}_amax": weight.amax if self.format._scaling == "nvfp4" else None,
            f"{name}_row_amax": None,
            f"{name}_zero_point": weight.zero_point,
            f"{name}_repacked_scales": None,
            f"{name}_column_order": None,
        }
        # If it shared only some parts, `out=weight` would leave it with the wrong scales.
        copies = any(needs_copy(part, alignment_of(key)) for key, part in parts.items())
        for key, part in parts.items():
            if part is not None:
                # Some checkpoints hold a scale with no dimensions, which has no view as bytes.
                part = as_buffer(torch.atleast_1d(part.detach()))
                part = dense_copy(part) if copies else part
            self.register_buffer(key, part, persistent=False)

    def _activations(self, x: Tensor) -> Tensor | QuantizedTensor:
        if self.activations != "unquantized":
            return quantize(x, self._chosen)
        return self._unquantized(x)

    def _unquantized(self, x: Tensor) -> Tensor:
        if not self.format._scaling:
            return x.to(self._codes_dtype)
        stays = x.dtype == torch.float16 and not self.format.definition
        return x if stays else x.to(torch.bfloat16)

    def _sources(self, *given: Any) -> Sources:
        """What is `given`, and all that the weights as operands follow from."""
        return (
            len(self.WEIGHTS),
            *given,
            self._buffers,
            self.format._text,
            self._chosen,
            self._order,
            self._captured,
            self._codes_dtype,
            self._scales_dtype,
            self._repacked_dtypes,
        )

    def real_part(self, name: str) -> tuple[slice | Tensor, slice]:
        """The rows and columns of a weight's matrices that are not padding."""
        return slice(None), slice(None)

    def matrix(self, name: str, expert: int = 0) -> QuantizedTensor:
        """One matrix of a weight, with its padding. Its amax may be one for each row.

        It is in the standard order, and so may be a copy.
        """
        return self._held_matrix(name, expert).in_standard_order()

    def _held_matrix(self, name: str, expert: int) -> QuantizedTensor:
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
        if whole.order != "standard":
            parts["scale_inv"] = parts["scale_inv"][None]
        return QuantizedTensor(self.format, self.weight_dtype, **parts, order=whole.order)

    @staticmethod
    def _share_of(part: Tensor, whole: QuantizedTensor, expert: int) -> Tensor:
        if part.numel() == 1:
            return part[0] if part.ndim == 3 else part
        # Scales may also lie as those of one matrix that has all the experts' rows.
        own: Tensor = part.unflatten(0, (whole.shape[0], -1))[expert]
        return own[0] if own.ndim > 1 and len(own) == 1 and len(part) == whole.shape[0] else own

    def store(self, name: str, expert: int, matrix: QuantizedTensor) -> None:
        """Overwrites what `matrix()` gives."""
        matrix = matrix.in_standard_order()
        if matrix.scale_inv is not None and self._rounds_scales(name, matrix.scale_inv.dtype):
            raise InvalidArgumentError(
                f"tilecast.torch.{type(self).__name__}.store: the matrix has scales of "
                f"{matrix.scale_inv.dtype}, but {name} holds {self.scales_dtype(name)}"
            )
        if matrix.amax is not None and matrix.amax.numel() > 1:
            self._separate_rows(name)
        held = self._held_matrix(name, expert)
        own = dataclasses.replace(held.in_standard_order(), amax=held.amax)
        for part in PARTS:
            if (target := getattr(own, part)) is not None:
                source = as_buffer(getattr(matrix, part))
                as_buffer(target).copy_(source if part == "amax" else source.view(target.shape))
        if held.order != "standard":
            overwrite(held, own)

    def with_dtype_of_scales(self, name: str, values: Tensor) -> Tensor:
        """INT4's scales get the dtype of the values that are quantized."""
        return values.to(self.scales_dtype(name)) if self.format._scaling == "integer" else values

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
        values = dequantized(weight, row_amax)
        values = in_models_order(self, name, values)[(..., *self.real_part(name))]
        return values.mT if self.transposed else values

    def _assign(self, name: str, values: Tensor) -> None:
        if self._loading:
            return
        weight, values = self._weight(name), self.with_dtype_of_scales(name, values)
        whole = values.new_zeros(weight.shape, device=weight.device)
        whole[(..., *self.real_part(name))] = values.mT if self.transposed else values
        whole = in_stored_order(self, name, whole)
        matrices = [
            quantize_weight(each, self.format, None) for each in whole.view(-1, *whole.shape[-2:])
        ]
        fresh = QuantizedTensor.stack(matrices) if whole.ndim == 3 else matrices[0]
        # Not in place, since the experts may have shared one tensor-wide scale.
        self._hold(name, fresh)
        setattr(self, f"{name}_row_amax", None)
        if self.format._scaling == "nvfp4":
            setattr(self, f"{name}_amax", fresh.amax)
        self._repack()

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
        after = fn(self._empty())
        self._prepare_move(after.device)
        # half() and its like would cast codes and scales too, but leave bytes alone.
        buffers = dict(self.named_buffers(recurse=False, remove_duplicate=False))
        dtypes = {name: each.dtype for name, each in buffers.items()}
        self.weight_dtype = after.dtype if after.dtype in PLAIN_FORMATS else self.weight_dtype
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
        self._repack()
        return self
