"""The quantized tensor."""

import copy
import dataclasses
import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.utils import _pytree as pytree

from .._layout import Layout, layout_of, order_for, rowwise_part
from ..errors import InvalidArgumentError
from ..formats import _AMAX_SCALINGS, _RECIPES, Format, _as_format, _parse, _stored_format
from ._buffers import DTYPES, check_tensor, check_type, plain_format
from ._dequantize import convert_scales_op, dequantize_op, shape_of
from ._ops import copy_op, derived, sources_of_scales
from ._parts import COLUMN_MAJOR, named_parts
from ._repacking import repack_op, restore_op
from ._stacks import check_cells, check_zero_point, checked_scales, with_own_dimensions

PARTS = (
    *("data", "scale_inv", "amax"),
    *("columnwise_data", "columnwise_scale_inv", "columnwise_amax"),
    "zero_point",
)
#: What the ops take: data, inverse scales, NVFP4's amax or INT4's zero points, and a layout's text.
Operand = tuple[Tensor, Tensor | None, Tensor | None, str]
_Context = tuple[Format, torch.dtype, str]


@dataclass(eq=False)
class QuantizedTensor:
    """Codes, and the scales that restore their values. Parts that it lacks are None.

    `quantize` makes one, and `from_parts` wraps a checkpoint's tensors.
    """

    format: Format
    #: What `dequantize` gives by default: the dtype of the values that were quantized.
    dtype: torch.dtype
    #: FP4 is torch.float4_e2m1fn_x2 and INT4 is torch.uint8, both half as wide as the values.
    data: Tensor | None = None
    scale_inv: Tensor | None = None
    #: The amax of the whole tensor, which NVFP4's scales are relative to.
    amax: Tensor | None = None
    columnwise_data: Tensor | None = None
    columnwise_scale_inv: Tensor | None = None
    #: Of the Hadamard transform.
    columnwise_amax: Tensor | None = None
    #: In INT4, one torch.uint8 for each scale: a value is (code - zero_point) * scale_inv.
    zero_point: Tensor | None = None
    #: After `repack`, "for-16-bits" or "for-fp8". Only a GEMM can then read `data` and `scale_inv`.
    order: str = dataclasses.field(default="standard", kw_only=True)

    @staticmethod
    def from_parts(
        data: Tensor,
        scale_inv: Tensor,
        format: Format | str,
        *,
        amax: Tensor | None = None,
        zero_point: Tensor | None = None,
        dtype: torch.dtype = torch.bfloat16,
    ) -> "QuantizedTensor":
        """Wraps rowwise data without a copy. Codes and one-byte scales may be torch.uint8.

        Scales that have the data's leading dimensions are each matrix's own. Those of [1, rows,
        columns] are one matrix's, which has all the rows. Two dimensions do for either, unless both
        forms have that shape but lie differently; then the calls that read the scales refuse them.
        """
        call = "QuantizedTensor.from_parts"
        format = _as_format(f"tilecast.torch.{call}", format, takes_custom=True)
        check_tensor(call, "data", data, rank=1)
        check_tensor(call, "scale_inv", scale_inv)
        for name, part in (("amax", amax), ("zero_point", zero_point)):
            if part is not None:
                check_tensor(call, name, part)
        plain_format(call, dtype)
        layout = _layout(format)
        codes = DTYPES[layout.dtype]
        problem = None
        if layout.scale_dtype is None or not format.rowwise:
            problem = f"format is {format}, but must have scales and rowwise data"
        elif data.dtype not in (codes, torch.uint8):
            wanted = "torch.uint8" if codes == torch.uint8 else f"{codes} or torch.uint8"
            problem = f"data is {data.dtype}, but in {format} must be {wanted}"
        elif amax is not None and format._scaling not in _AMAX_SCALINGS:
            problem = f"amax is given, but is for fp8-tensor and nvfp4, not {format.name}"
        if problem:
            raise InvalidArgumentError(f"tilecast.torch.{call}: {problem}")
        if data.dtype != codes:
            data = data.view(codes)
        if amax is not None:
            check_cells(call, "amax", amax, data)
        scales = checked_scales(call, layout, data, scale_inv)
        check_zero_point(call, format, zero_point, scale_inv)
        if zero_point is not None and zero_point.ndim != scales.ndim:
            zero_point = zero_point.reshape(scales.shape)
        return QuantizedTensor(format, dtype, data, scales, amax, zero_point=zero_point)

    @staticmethod
    def stack(matrices: "Sequence[QuantizedTensor]") -> "QuantizedTensor":
        """Joins experts' weights [n, k] into [experts, n, k], each with its own scales and amax."""
        for matrix in matrices:
            check_type("QuantizedTensor.stack", "a matrix", matrix, QuantizedTensor)
        orders = {matrix.order for matrix in matrices}
        if orders - {"standard"}:
            stack = QuantizedTensor.stack([matrix.in_standard_order() for matrix in matrices])
            return repacked(stack, orders.pop()) if len(orders) == 1 else stack
        formats = {matrix.format for matrix in matrices}
        format = formats.pop() if len(formats) == 1 else None
        if format is None or format.columnwise or format.scale_layout in COLUMN_MAJOR:
            raise InvalidArgumentError(
                "tilecast.torch.QuantizedTensor.stack: the formats are "
                f"{list(dict.fromkeys(matrix.format for matrix in matrices))}, but there must be "
                "one, with no columnwise data and no column-major or packed scales"
            )
        shapes = {tuple(matrix.shape) for matrix in matrices}
        if len(shapes) != 1 or len(matrices[0].shape) != 2:
            raise InvalidArgumentError(
                f"tilecast.torch.QuantizedTensor.stack: the shapes are {sorted(shapes)}, but there "
                "must be one, [n, k]"
            )
        parts: dict[str, Any] = {}
        for name in PARTS:
            each = [getattr(matrix, name) for matrix in matrices]
            if any(part is not None for part in each):
                is_cell = name == "amax" or (name, format._scaling) == ("scale_inv", "tensor")
                parts[name] = _join(name, each, is_cell)
        dtypes = {matrix.dtype for matrix in matrices}
        return QuantizedTensor(format, dtypes.pop() if len(dtypes) == 1 else torch.float32, **parts)

    @property
    def shape(self) -> torch.Size:
        """That of the values."""
        return torch.Size(shape_of(self._leading_data(), _layout(self.format), self.data is None))

    @property
    def device(self) -> torch.device:
        return self._leading_data().device

    def to(self, device: torch.device | str | int) -> "QuantizedTensor":
        """Copies every part to `device`."""
        moved: dict[str, Any] = {
            name: getattr(self, name).to(device=device, copy=True)
            for name in PARTS
            if getattr(self, name) is not None
        }
        return dataclasses.replace(self, **moved)

    def transposed(self) -> "QuantizedTensor":
        """The columnwise data, with no copy, as a matrix [width, rows] that a GEMM takes."""
        if self.columnwise_data is None or not self.format.columnwise_transposed:
            raise InvalidArgumentError(
                f"tilecast.torch.QuantizedTensor.transposed: it is in {self.format}, but needs "
                "transposed columnwise data; quantize with Format(..., columnwise=True)"
            )
        amax = self.amax if self.columnwise_amax is None else self.columnwise_amax
        data = self.columnwise_data
        data = data.flatten(1) if data.ndim > 2 else data
        format = (_by_rows if is_dynamo_compiling() else _known_by_rows)(self.format)
        return QuantizedTensor(format, self.dtype, data, self.columnwise_scale_inv, amax)

    def in_standard_order(self) -> "QuantizedTensor":
        """Undoes `repack`, in a copy. Any other tensor is returned itself."""
        if self.order == "standard":
            return self
        text = f"{self.format._text}@{self.order}"
        data, scale_inv, *zero_point = restore_op(self.data, self.scale_inv, text)
        standard = QuantizedTensor(self.format, self.dtype, data, scale_inv, _copy(self.amax))
        standard.zero_point = zero_point[0] if zero_point else None
        return standard

    def dequantize(self, dtype: torch.dtype | None = None, *, columnwise: bool = False) -> Tensor:
        """Restores the values: from the rowwise data if there is any, unless `columnwise`.

        The Hadamard transform is not undone.
        """
        if self.order != "standard":
            return self.in_standard_order().dequantize(dtype, columnwise=columnwise)
        dtype = self.dtype if dtype is None else dtype
        plain_format("QuantizedTensor.dequantize", dtype)
        columnwise = columnwise or self.data is None
        data, scale_inv, amax = self.data, self.scale_inv, self.amax
        if columnwise:
            data, scale_inv = self.columnwise_data, self.columnwise_scale_inv
            amax = amax if self.columnwise_amax is None else self.columnwise_amax
        if data is None:
            raise InvalidArgumentError(
                "tilecast.torch.QuantizedTensor.dequantize: there is no columnwise data; quantize "
                "with Format(..., columnwise=True)"
            )
        if not self.format._scaling:
            transposed = columnwise and self.format.columnwise_transposed
            return (data.movedim(0, -1) if transposed else data).to(dtype, copy=True)
        extra = amax if self.format._scaling == "nvfp4" else self.zero_point
        return dequantize_op(data, scale_inv, extra, self.format._text, columnwise, dtype)

    def with_scale_layout(self, scale_layout: str) -> "QuantizedTensor":
        """A copy whose scales are in another layout."""
        if self.order != "standard":
            return self.in_standard_order().with_scale_layout(scale_layout)
        call = "QuantizedTensor.with_scale_layout"
        format = _as_format(f"tilecast.torch.{call}", self.format)
        format = dataclasses.replace(format, scale_layout=scale_layout)
        if _RECIPES[format.name].scale_dtype == "fp32":
            if self.format.scale_layout == "packed-ue8m0":
                if scale_layout != "packed-ue8m0":
                    format = dataclasses.replace(format, power_of_two_scales=True)
            elif scale_layout == "packed-ue8m0" and not format.power_of_two_scales:
                raise InvalidArgumentError(
                    f"tilecast.torch.{call}: packed-ue8m0 holds only powers of two, but the scales "
                    f"of {self.format} may be any numbers; quantize with that scale_layout, or "
                    "with power_of_two_scales=True"
                )
        sources_of_scales(call, format, (self.scale_inv, self.columnwise_scale_inv))
        texts = self.format._text, format._text
        parts: dict[str, Any] = {}
        for name in PARTS:
            if (part := getattr(self, name)) is None:
                continue
            if name == "scale_inv" and format._scaling != "integer":
                parts[name] = convert_scales_op(self.data, part, *texts, False)
            elif name == "columnwise_scale_inv":
                parts[name] = convert_scales_op(self.columnwise_data, part, *texts, True)
            else:
                # If the two shared it, `out=` on one would leave the other with the wrong scales.
                parts[name] = copy_op(part, [], part.dtype, call)
        return QuantizedTensor(format, self.dtype, **parts)

    def __copy__(self) -> "QuantizedTensor":
        return dataclasses.replace(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> "QuantizedTensor":
        return dataclasses.replace(self, **copy.deepcopy(self._detached_parts(), memo))

    def __getstate__(self) -> dict[str, Any]:
        # A repacked order may differ in the next release.
        parts = self.in_standard_order()._detached_parts()
        return {**self.format.__getstate__(), "dtype": self.dtype, **parts}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.format = _stored_format("tilecast.torch.QuantizedTensor", state)
        self.dtype = state["dtype"]
        for name in PARTS:
            setattr(self, name, state.get(name))
        if self.data is not None and self.scale_inv is not None:
            # Files may hold a stack's scales with the rows of all its matrices in one dimension.
            layout = layout_of(self.format._text)
            self.scale_inv = with_own_dimensions(layout, self.data, self.scale_inv)

    def _detached_parts(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in PARTS}
        return {name: None if part is None else part.detach() for name, part in parts.items()}

    def _leading_data(self) -> Tensor:
        data = self.columnwise_data if self.data is None else self.data
        if data is None:
            raise InvalidArgumentError("tilecast.torch.QuantizedTensor: it has no data")
        return data


def repack(weight: QuantizedTensor, activations: str = "bf16") -> QuantizedTensor:
    """Copies weights [n, k] or [experts, n, k] into the order in which a GEMM reads them fastest.

    `activations` names their format: bf16 and fp16 share one order, and the FP8 formats another.
    Nothing is lost, and dequantizing or saving the result gives what `weight` would.
    """
    check_type("repack", "weight", weight, QuantizedTensor)
    order = order_for("tilecast.torch.repack", weight.format, activations)
    return repacked(weight.in_standard_order(), order)


def repacked(weight: QuantizedTensor, order: str) -> QuantizedTensor:
    """Takes weights in the standard order."""
    data, scale_inv, _, text = as_operand("repack", "weight", weight)
    check_type("repack", "weight.scale_inv", scale_inv, Tensor)
    format = rowwise_part(weight.format)
    codes, scales = repack_op(data, scale_inv, weight.zero_point, text, f"{format._text}@{order}")
    return QuantizedTensor(format, weight.dtype, codes, scales, _copy(weight.amax), order=order)


def _by_rows(format: Format) -> Format:
    return dataclasses.replace(
        format, rowwise=True, columnwise=False, hadamard=False, hadamard_signs=0
    )


_known_by_rows = functools.lru_cache(maxsize=1024)(_by_rows)


def _copy(amax: Tensor | None) -> Tensor | None:
    """If two tensors shared it, `out=` on one would leave the other with the wrong scales."""
    return None if amax is None else amax.clone()


def _layout(format: Format) -> Layout:
    return Layout(format) if is_dynamo_compiling() else layout_of(format._text)


def _join(name: str, parts: list[Tensor], is_cell: bool) -> Tensor:
    call = "QuantizedTensor.stack"
    for part in parts:
        check_tensor(call, f"the {name} of a matrix", part)
    if is_cell:
        return torch.cat([part.flatten() for part in parts])
    # A single column of scales may be a vector.
    columns = [part.detach() if part.ndim == 2 else part.detach()[:, None] for part in parts]
    dtype = parts[0].dtype
    if dtype.itemsize > 1:
        # INT4 scales of several dtypes become FP32, which holds them all.
        return derived(call, torch.stack(columns), parts)
    # PyTorch cannot concatenate all of its one-byte floats.
    stacked = torch.stack([part.view(torch.uint8) for part in columns])
    return derived(call, stacked.view(dtype), parts)


def assemble(format: Format, dtype: torch.dtype, parts: list[Tensor]) -> QuantizedTensor:
    """Takes the parts that an op returns."""
    if not (format.columnwise or format.zero_point):
        return QuantizedTensor(format, dtype, *parts)
    return QuantizedTensor(format, dtype, **named_parts(format, parts), order="standard")


def as_operand(call: str, name: str, value: Tensor | QuantizedTensor) -> Operand:
    """A plain tensor, even of FP8, is one with a per-tensor scale of 1."""
    if not isinstance(value, QuantizedTensor):
        check_tensor(call, name, value, rank=1)
        return value, None, None, "fp8-tensor"
    if value.data is None:
        raise InvalidArgumentError(
            f"tilecast.torch.{call}: {name} has only columnwise data, but needs rowwise data"
        )
    extra = value.amax if value.format._scaling == "nvfp4" else value.zero_point
    text = value.format._text
    text = text if value.order == "standard" else f"{text}@{value.order}"
    return value.data, value.scale_inv, extra, text


def result_dtype(
    call: str, x: Tensor | QuantizedTensor, dtype: torch.dtype | None, out: Any = None
) -> torch.dtype:
    """That of `out` if there is one, and by default that of x's values."""
    if out is None:
        return dtype if dtype is not None else x.dtype if x.dtype.itemsize > 1 else torch.bfloat16
    check_tensor(call, "out", out)
    if dtype is not None and dtype != out.dtype:
        raise InvalidArgumentError(
            f"tilecast.torch.{call}: dtype is {dtype}, but out is {out.dtype}"
        )
    return out.dtype  # type: ignore[no-any-return]


def _flatten(tensor: QuantizedTensor) -> tuple[list[Any], _Context]:
    return [getattr(tensor, name) for name in PARTS], (tensor.format, tensor.dtype, tensor.order)


def _unflatten(parts: Iterable[Any], context: _Context) -> QuantizedTensor:
    format, dtype, order = context
    return QuantizedTensor(format, dtype, **dict(zip(PARTS, parts, strict=True)), order=order)


def _flatten_with_keys(tensor: QuantizedTensor) -> tuple[list[Any], _Context]:
    parts, context = _flatten(tensor)
    return list(zip(map(pytree.GetAttrKey, PARTS), parts, strict=True)), context


# Saved files name the class, so they must not name this private module.
QuantizedTensor.__module__ = "tilecast.torch"
torch.serialization.add_safe_globals([Format, QuantizedTensor])
pytree.register_pytree_node(
    QuantizedTensor,
    _flatten,
    _unflatten,
    flatten_with_keys_fn=_flatten_with_keys,
    serialized_type_name="tilecast.torch.QuantizedTensor",
    to_dumpable_context=lambda each: [each[0]._text, plain_format("export", each[1]), each[2]],
    from_dumpable_context=lambda texts: (_parse(texts[0]), DTYPES[texts[1]], texts[2]),
)
