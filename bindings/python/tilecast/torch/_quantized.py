"""The quantized tensor."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ..errors import InvalidArgumentError
from ..formats import _RECIPES, Format, ScaleLayout, _as_format, _parse, _stored_format
from ._buffers import DTYPES, check_tensor, check_type, plain_format
from ._dequantize import convert_scales_op, dequantize_op, shape_of
from ._parts import COLUMN_MAJOR, part_names

PARTS = ("data", "scale_inv", "amax", "columnwise_data", "columnwise_scale_inv", "columnwise_amax")
#: What the ops take for an operand: data, inverse scales, NVFP4's amax, and the format's text.
Operand = tuple[Tensor, Tensor | None, Tensor | None, str]
_Context = tuple[Format, torch.dtype]


@dataclass(eq=False)
class QuantizedTensor:
    """Codes, and the scales that restore their values. Parts that it lacks are None.

    `quantize` makes one, and `from_parts` wraps a checkpoint's tensors.
    """

    format: Format
    #: What `dequantize` gives by default: the dtype of the values that were quantized.
    dtype: torch.dtype
    #: FP4 is torch.float4_e2m1fn_x2, and so half as wide as the values.
    data: Tensor | None = None
    scale_inv: Tensor | None = None
    #: The amax of the whole tensor, which NVFP4's scales are relative to.
    amax: Tensor | None = None
    columnwise_data: Tensor | None = None
    columnwise_scale_inv: Tensor | None = None
    #: Of the Hadamard transform.
    columnwise_amax: Tensor | None = None

    @staticmethod
    def from_parts(
        data: Tensor,
        scale_inv: Tensor,
        format: Format | str,
        *,
        amax: Tensor | None = None,
        dtype: torch.dtype = torch.bfloat16,
    ) -> "QuantizedTensor":
        """Wraps rowwise data without a copy. Codes and one-byte scales may be torch.uint8."""
        call = "QuantizedTensor.from_parts"
        format = _as_format(f"tilecast.torch.{call}", format)
        check_tensor(call, "data", data, rank=1)
        check_tensor(call, "scale_inv", scale_inv)
        if amax is not None:
            check_tensor(call, "amax", amax)
        plain_format(call, dtype)
        recipe = _RECIPES[format.name]
        codes = DTYPES[format.dtype or recipe.dtypes[0]]
        if data.dtype == torch.uint8:
            data = data.view(codes)
        if data.dtype != codes:
            raise InvalidArgumentError(
                f"tilecast.torch.{call}: data is {data.dtype}, but in {format} must be {codes} or "
                "torch.uint8"
            )
        if scale_inv.dtype == torch.uint8 and recipe.scale_dtype in ("e8m0", "e4m3"):
            scale_inv = scale_inv.view(DTYPES[recipe.scale_dtype])
        return QuantizedTensor(format, dtype, data, scale_inv, amax)

    @staticmethod
    def stack(matrices: "Sequence[QuantizedTensor]") -> "QuantizedTensor":
        """Joins experts' weights [n, k] into [experts, n, k], each with its own scales and amax."""
        for matrix in matrices:
            check_type("QuantizedTensor.stack", "a matrix", matrix, QuantizedTensor)
        formats = {matrix.format for matrix in matrices}
        format = formats.pop() if len(formats) == 1 else None
        if format is None or format.columnwise or format.scale_layout in COLUMN_MAJOR:
            raise InvalidArgumentError(
                "tilecast.torch.QuantizedTensor.stack: the formats are "
                f"{list(dict.fromkeys(matrix.format for matrix in matrices))}, but there must be "
                "one, with no columnwise data and no column-major or packed scales"
            )
        if len(shapes := {tuple(matrix.shape) for matrix in matrices}) != 1:
            raise InvalidArgumentError(
                f"tilecast.torch.QuantizedTensor.stack: the shapes are {sorted(shapes)}, but there "
                "must be one"
            )
        parts = {}
        for name in PARTS:
            each = [getattr(matrix, name) for matrix in matrices]
            if any(part is not None for part in each):
                parts[name] = _join(name, each)
        return QuantizedTensor(format, matrices[0].dtype, **parts)

    @property
    def shape(self) -> torch.Size:
        """That of the values."""
        transposed = self.data is None and self.format.columnwise_transposed
        return torch.Size(shape_of(self._leading_data(), transposed))

    @property
    def device(self) -> torch.device:
        return self._leading_data().device

    def to(self, device: torch.device | str | int) -> "QuantizedTensor":
        """Moves every part to `device`."""
        moved: dict[str, Any] = {
            name: getattr(self, name).to(device=device)
            for name in PARTS
            if getattr(self, name) is not None
        }
        return QuantizedTensor(self.format, self.dtype, **moved)

    def dequantize(self, dtype: torch.dtype | None = None, *, columnwise: bool = False) -> Tensor:
        """Restores the values: from the rowwise data if there is any, unless `columnwise`.

        The Hadamard transform is not undone.
        """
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
        if self.format.name in ("bf16", "fp16", "fp32"):
            transposed = columnwise and self.format.columnwise_transposed
            return (data.movedim(0, -1) if transposed else data).to(dtype)
        amax = amax if self.format.name == "nvfp4" else None
        return dequantize_op(data, scale_inv, amax, self.format._text, columnwise, dtype)

    def with_scale_layout(self, scale_layout: ScaleLayout) -> "QuantizedTensor":
        """The same data, with a copy of the scales in another layout."""
        format = dataclasses.replace(self.format, scale_layout=scale_layout)
        texts = self.format._text, format._text
        changed = dataclasses.replace(self, format=format)
        if self.scale_inv is not None:
            changed.scale_inv = convert_scales_op(self.data, self.scale_inv, *texts, False)
        if self.columnwise_scale_inv is not None:
            changed.columnwise_scale_inv = convert_scales_op(
                self.columnwise_data, self.columnwise_scale_inv, *texts, True
            )
        return changed

    def __getstate__(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in PARTS}
        return {**self.format.__getstate__(), "dtype": self.dtype, **parts}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.format = _stored_format("tilecast.torch.QuantizedTensor", state)
        self.dtype = state["dtype"]
        for name in PARTS:
            setattr(self, name, state[name])

    def _leading_data(self) -> Tensor:
        data = self.columnwise_data if self.data is None else self.data
        if data is None:
            raise InvalidArgumentError("tilecast.torch.QuantizedTensor: it has no data")
        return data


def _join(name: str, parts: list[Tensor]) -> Tensor:
    check_tensor("QuantizedTensor.stack", f"the first {name}", parts[0])
    if parts[0].ndim < 2:
        return torch.stack(parts).flatten()
    # PyTorch cannot concatenate all of its one-byte floats.
    as_bytes = [part.view(torch.uint8) for part in parts]
    return torch.stack(as_bytes).view(parts[0].dtype)


def assemble(format: Format, dtype: torch.dtype, parts: list[Tensor]) -> QuantizedTensor:
    """Takes the parts that an op returns."""
    if not format.columnwise:
        return QuantizedTensor(format, dtype, *parts)
    named = zip(part_names(format, True), parts, strict=False)
    return QuantizedTensor(format, dtype, **dict(named))


def as_operand(call: str, name: str, value: Tensor | QuantizedTensor) -> Operand:
    """A plain tensor, even of FP8, is one with a per-tensor scale of 1."""
    if not isinstance(value, QuantizedTensor):
        check_tensor(call, name, value, rank=1)
        return value, None, None, "fp8-tensor"
    if value.data is None:
        raise InvalidArgumentError(
            f"tilecast.torch.{call}: {name} has only columnwise data, but needs rowwise data"
        )
    amax = value.amax if value.format.name == "nvfp4" else None
    return value.data, value.scale_inv, amax, value.format._text


def values_dtype(value: Tensor | QuantizedTensor) -> torch.dtype:
    """The default dtype of what is computed from `value`."""
    return value.dtype if value.dtype.itemsize > 1 else torch.bfloat16


def _flatten(tensor: QuantizedTensor) -> tuple[list[Any], _Context]:
    return [getattr(tensor, name) for name in PARTS], (tensor.format, tensor.dtype)


def _flatten_with_keys(tensor: QuantizedTensor) -> tuple[list[Any], _Context]:
    parts, context = _flatten(tensor)
    return list(zip(map(pytree.GetAttrKey, PARTS), parts, strict=True)), context


# Saved files name the class, so they must not name this private module.
QuantizedTensor.__module__ = "tilecast.torch"
torch.serialization.add_safe_globals([Format, QuantizedTensor])
pytree.register_pytree_node(
    QuantizedTensor,
    _flatten,
    lambda parts, context: QuantizedTensor(context[0], context[1], *parts),
    flatten_with_keys_fn=_flatten_with_keys,
    serialized_type_name="tilecast.torch.QuantizedTensor",
    to_dumpable_context=lambda context: [context[0]._text, plain_format("export", context[1])],
    from_dumpable_context=lambda texts: (_parse(texts[0]), DTYPES[texts[1]]),
)
