"""Quantizes weights for the forward GEMM, and transposed for that of the input's gradient."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ... import _abi, _native
from ..._layout import layout_of
from ..._options import computes_amax
from ..._recipes import BF16, RECIPES, check_weight_shape, directed
from ...errors import InvalidArgumentError
from ...formats import Format, _recipe_of
from .._buffers import PLAIN_FORMATS, check_tensor, is_stored_transposed, plain
from .._ops import Op
from .._parts import Allocation, allocate, describe, named_parts, plan
from .._quantize import quantize
from .._quantized import QuantizedTensor
from .._work import Work
from ._operands import Operand

#: The codes and scales of a weight, and then those of its transpose. What it lacks is None.
Parts = Sequence[Tensor | None]
NO_PARTS: Parts = (None,) * 4


def check_weight(call: str, name: str, weight: Tensor, rank: int, bias: Tensor | None) -> None:
    check_tensor(call, name, weight)
    whole_name = f"tilecast.torch.{call}"
    if weight.dtype not in PLAIN_FORMATS:
        raise InvalidArgumentError(
            f"{whole_name}: {name} is {weight.dtype}, but must be FP32, FP16 or BF16"
        )
    if bias is not None:
        check_tensor(call, f"the bias of {name}", bias)
    check_weight_shape(whole_name, name, weight.shape, rank, None if bias is None else bias.shape)


def quantize_weight(weight: Tensor, recipe: str, forward: bool, backward: bool) -> Parts:
    """Takes [n, k] or [experts, n, k]."""
    format, transposed = RECIPES[recipe].weights, is_stored_transposed(weight)
    # A GEMM reads BF16 in either direction, unless it has a gate.
    if format == BF16 and not (transposed and forward):
        values = weight.to(torch.bfloat16)
        return values, None, values.mT, None
    if not transposed:
        return _parts_in(directed(format, forward, backward), weight)
    parts = _parts_in(directed(format, backward, forward), weight.mT)
    return (*parts[2:], *parts[:2])


def _parts_in(format: Format, weight: Tensor) -> Parts:
    if weight.ndim == 2:
        named = vars(quantize(weight, format))
    elif not (format.columnwise or _has_amax(format) or weight.shape[1] % _block_rows(format)):
        # As one matrix, which costs the host far less than a list.
        whole = vars(quantize(weight.flatten(0, 1), format))
        named = {
            key: whole[key].unflatten(0, (len(weight), -1))
            for key in ("data", "scale_inv")
            if whole[key] is not None
        }
    else:
        named = named_parts(format, _quantize_matrices_op(weight, format._text))
    return [*map(named.get, ("data", "scale_inv", "columnwise_data", "columnwise_scale_inv"))]


def weight_operand(weight: Tensor, recipe: str, parts: Parts, transposed: bool = False) -> Operand:
    """From the `parts`, if it has been quantized ahead."""
    if parts[0] is None:
        parts = quantize_weight(weight, recipe, not transposed, transposed)
    data, scales = parts[2:] if transposed else parts[:2]
    assert data is not None
    format = RECIPES[recipe].weights
    return data if scales is None else QuantizedTensor(format, weight.dtype, data, scales)


def _block_rows(format: Format) -> int:
    return _recipe_of(format).block[0] or 1


def _has_amax(format: Format) -> bool:
    return computes_amax(format, {})


def _allocate(stack: Tensor, text: str) -> list[Tensor]:
    each = plan(text, stack.shape[1:], _has_amax(layout_of(text).format))
    return allocate(stack, (Allocation((len(stack), *shape), dtype) for shape, dtype, _ in each))


def _quantize_matrices(work: Work, stack: Tensor, text: str) -> list[Tensor]:
    layout, parts = layout_of(text), _allocate(stack, text)
    outputs = [
        describe(layout, named_parts(layout.format, [*each]), written=True)
        for each in zip(*parts, strict=True)
    ]
    current_scaling = _abi.OPTIONS["current_scaling"], int(_has_amax(layout.format))
    config: _abi.Config = [*layout.options, current_scaling]
    work.call(_native.quantize_list, [plain("weight", each) for each in stack], outputs, config)
    return parts


#: Each matrix has its own scales and its own transpose.
_quantize_matrices_op = Op(
    "quantize_matrices",
    "Tensor stack, str format",
    "Tensor[]",
    _quantize_matrices,
    _allocate,
    call="training",
)
