"""Gradients through modules whose weights are quantized for good, as adapters need.

Each function takes a result that was computed out of autograd's sight. Its backward pass
dequantizes the weights, so only one module's are in 16 bits at a time.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._layer_kernels import Activation
from ..._layout import layout_of
from .._products import grouped_gemm
from .._quantized import QuantizedTensor
from ._function import Function, refuse_second_derivatives
from ._layer import Layer

_ARGUMENTS = 6


def frozen(weight: QuantizedTensor, row_amax: Tensor | None) -> tuple[Any, ...]:
    """The arguments that stand for a weight in a function's call."""
    text = f"{weight.format._text}@{weight.order}"
    return text, weight.data, weight.scale_inv, weight.amax, weight.zero_point, row_amax


def _keep(ctx: Any, result: Tensor, tensors: Sequence[Any], weights: Sequence[Any]) -> None:
    # Unlike a view of it, the tensor itself can be written to afterwards.
    ctx.mark_dirty(result)
    ctx.texts = weights[::_ARGUMENTS]
    ctx.save_for_backward(*(each for each in weights if not isinstance(each, str)), *tensors)


def _kept(ctx: Any, dtype: torch.dtype) -> list[Any]:
    """The weights' values, and then the other tensors."""
    saved, values = ctx.saved_tensors, []
    for text in ctx.texts:
        layout, (data, scale_inv, amax, zeros, row_amax, *saved) = layout_of(text), saved
        weight = QuantizedTensor(
            layout.format, dtype, data, scale_inv, amax, zero_point=zeros, order=layout.order
        )
        values.append(dequantized(weight, row_amax))
    return [*values, *saved]


def dequantized(weight: QuantizedTensor, row_amax: Tensor | None) -> Tensor:
    """Its rows may have different global scales."""
    if row_amax is None:
        return weight.dequantize()
    return (weight.dequantize(torch.float32) * row_amax[..., None]).to(weight.dtype)


def _in_place_of(ctx: Any, gradients: Sequence[Tensor | None]) -> tuple[Tensor | None, ...]:
    """Takes those of the arguments that follow the result."""
    return None, *gradients, *[None] * (len(ctx.needs_input_grad) - len(gradients) - 1)


class FrozenLinear(Function):
    @staticmethod
    def forward(result: Tensor, input: Tensor, bias: Tensor | None, *weight: Any) -> Tensor:
        return result

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _keep(ctx, inputs[0], (), inputs[3:])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        _, for_input, for_bias = ctx.needs_input_grad[:3]
        of_input = gradient @ _kept(ctx, gradient.dtype)[0] if for_input else None
        rows = gradient.reshape(-1, gradient.shape[-1])
        return _in_place_of(ctx, [of_input, rows.sum(0, dtype=torch.float32) if for_bias else None])


class FrozenGroupedLinear(Function):
    @staticmethod
    def forward(ctx: Any, result: Tensor, input: Tensor, counts: Tensor, *weight: Any) -> Tensor:
        _keep(ctx, result, [counts], weight)
        ctx.dtype = input.dtype
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives("GroupedLinear")
        values, counts = _kept(ctx, torch.bfloat16)
        of_input = grouped_gemm(gradient.to(torch.bfloat16), values.mT, counts, dtype=ctx.dtype)
        return _in_place_of(ctx, [of_input])


class FrozenExperts(Function):
    """It takes x, the ids, the routing weights and both biases, and keeps nothing else."""

    @staticmethod
    def forward(ctx: Any, result: Tensor, *arguments: Any) -> Tensor:
        first_expert, *activation = arguments[5 : -2 * _ARGUMENTS]
        _keep(ctx, result, arguments[:5], arguments[-2 * _ARGUMENTS :])
        ctx.settings = "bf16", Activation(*activation), first_expert
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives("Experts")
        fc1, fc2, x, ids, weights, bias, fc2_bias = _kept(ctx, torch.bfloat16)
        layer = Layer(x, ids, weights, fc1, fc2, bias, fc2_bias, *ctx.settings)
        layer.hidden(kept := layer.room_to_keep())
        needed = ctx.needs_input_grad[1:6]
        gradients = layer.backward(gradient, kept, (*needed[:3], False, False, *needed[3:]))
        return _in_place_of(ctx, gradients[:3] + gradients[5:])
