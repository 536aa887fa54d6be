"""The mixture-of-experts layer with gradients.

As in SonicMoE (arXiv 2512.14080), it keeps only its inputs and FC1's result, and repeats no GEMM.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import torch
from torch import Tensor

from ..._layer_kernels import (
    SUMMED,
    Activation,
    activate,
    activate_gated,
    activation_backward,
    activation_of,
    backward_formats,
)
from ..._layout import ceil_div
from ..._options import LayerActivation, Options
from ..._recipes import BF16, BLOCKS, RECIPES, TILE_SIZE, check_layer_shapes
from .._buffers import check_tensor, plain_format
from .._experts import combine, route
from .._options import LAYER_ACTIVATION
from .._products import grouped_gemm
from .._weight_gradient import weight_gradient
from ._function import Function, apply, needs_gradient, refuse_second_derivatives
from ._linear import gradient_of
from ._operands import Operand, by_columns, by_rows, check_recipe, in_directions
from ._weights import NO_PARTS, Parts, check_weight, weight_operand

_CALL = "training.moe"


def moe(
    x: Tensor,
    expert_ids: Tensor,
    routing_weights: Tensor,
    fc1_weights: Tensor,
    fc2_weights: Tensor,
    *,
    recipe: str = "fp8-block",
    bias: Tensor | None = None,
    fc2_bias: Tensor | None = None,
    first_expert: int = 0,
    **activation: Unpack[LayerActivation],
) -> Tensor:
    """`tilecast.torch.moe` on unquantized weights, whose GEMMs follow the recipe.

    Every tensor but `expert_ids` gets a gradient. The result has the dtype of `x`.
    """
    options = LAYER_ACTIVATION.given(f"tilecast.torch.{_CALL}", activation)
    LAYER_ACTIVATION.check_numbers(f"tilecast.torch.{_CALL}", options)
    tensors = x, expert_ids, routing_weights, fc1_weights, fc2_weights, bias, fc2_bias
    return run_layer(tensors, recipe, options, first_expert, (*NO_PARTS, *NO_PARTS))


def run_layer(
    tensors: Sequence[Any], recipe: str, options: Options, first_expert: int, parts: Parts
) -> Tensor:
    """Takes the tensors in the order of a Layer's, and the parts of both weights."""
    activation = activation_of(options)
    check_recipe(_CALL, "recipe", recipe)
    _check(*tensors, gated=activation.gate_layout is not None)
    keeps = needs_gradient(*tensors)
    return apply("Experts", *tensors, recipe, first_expert, keeps, *parts, *activation)


def _check(*tensors: Any, gated: bool) -> None:
    x, ids, weights, fc1, fc2, bias, fc2_bias = tensors
    check_weight(_CALL, "fc1_weights", fc1, 3, bias)
    check_weight(_CALL, "fc2_weights", fc2, 3, fc2_bias)
    for name, value in (("x", x), ("expert_ids", ids), ("routing_weights", weights)):
        check_tensor(_CALL, name, value, rank=2)
    plain_format(_CALL, x.dtype)
    check_layer_shapes(f"tilecast.torch.{_CALL}", [each.shape for each in tensors[:5]], gated)


def _between(dtype: torch.dtype) -> torch.dtype:
    """Of experts' results, which can pass FP16's range."""
    return dtype if dtype == torch.float32 else torch.bfloat16


@dataclass
class Layer:
    """One pass, forward or backward. Routing again costs less than keeping its tables."""

    x: Tensor
    ids: Tensor
    weights: Tensor
    fc1: Tensor
    fc2: Tensor
    bias: Tensor | None
    fc2_bias: Tensor | None
    recipe: str
    activation: Activation
    first_expert: int
    parts: Parts = (*NO_PARTS, *NO_PARTS)

    def __post_init__(self) -> None:
        self._formats = RECIPES[self.recipe]
        experts = int(self.fc2.shape[0])
        self._routing = route(
            self.ids, experts, tile_size=TILE_SIZE, first_expert=self.first_expert
        )
        self._slots = self._routing.slots()

    def room_to_keep(self) -> list[Tensor]:
        """For FC1's result, or its gate and up, with a row for each slot and so no padding."""
        shape, count = (self.ids.numel(), self.fc2.shape[2]), 1 + bool(self.activation.gate_layout)
        return [self.x.new_empty(shape, dtype=torch.bfloat16) for _ in range(count)]

    def hidden(self, kept: Sequence[Tensor]) -> Operand:
        """FC2's input. Also writes `kept`, unless that is empty."""
        name, alpha, limit, gate_layout, *_ = self.activation
        options: dict[str, Any]
        gate, up, *_ = *kept, None, None
        if gate_layout is None:
            options = {"epilogue": activate(self._slots, gate, name, alpha, limit)}
        else:
            epilogue = activate_gated(self._slots, gate, up, *self.activation)
            options = {"epilogue": epilogue, "gated": True, "gate_layout": gate_layout}
        format = self._formats.expert_rows
        options |= {"format": format} if format == BLOCKS else {"dtype": torch.bfloat16}
        x, fc1 = by_rows(self.x, format), weight_operand(self.fc1, self.recipe, self.parts[:4])
        hidden = grouped_gemm(x, fc1, self._routing, gather=True, bias=self.bias, **options)
        return by_rows(hidden, format) if isinstance(hidden, Tensor) else hidden

    def forward(self, kept: Sequence[Tensor]) -> Tensor:
        hidden, fc2 = self.hidden(kept), weight_operand(self.fc2, self.recipe, self.parts[4:])
        dtype = self.x.dtype
        rows = grouped_gemm(hidden, fc2, self._routing, bias=self.fc2_bias, dtype=_between(dtype))
        return combine(rows, self._routing, self.weights, dtype=dtype)

    def backward(
        self, gradient: Tensor, kept: Sequence[Tensor], needed: Sequence[bool]
    ) -> list[Tensor | None]:
        """The gradients of its seven tensors, as far as they are needed."""
        for_x, _, for_weights, for_fc1, for_fc2, for_bias, for_fc2_bias = needed
        rows, columns = self._formats.expert_rows, self._formats.expert_columns
        routing, tokens = self._routing, self._slots // self.ids.shape[1]
        of_result, weighted, of_weights = self._through_fc2(gradient, kept, for_bias)
        gradients: list[Tensor | None] = [None] * len(needed)
        if for_fc2:
            operands = by_columns(gradient, columns, tokens), by_columns(weighted, columns)
            gradients[4] = gradient_of(self.fc2, *operands, routing)
            del operands
        del weighted
        if for_weights:
            gradients[2] = self._with_fc2_bias(of_weights, gradient)
        if for_bias:
            gradients[5] = self._sum_by_expert(of_result, None, torch.ones_like(of_weights))
        if for_fc2_bias:
            gradients[6] = self._sum_by_expert(gradient, tokens, self.weights)
        in_rows, in_columns = in_directions(
            of_result, rows if for_x else None, columns if for_fc1 else None
        )
        del of_result
        if in_columns is not None:
            input = by_columns(self.x, columns, tokens)
            gradients[3] = gradient_of(self.fc1, in_columns, input, routing)
            del input
        if in_rows is not None:
            fc1 = weight_operand(self.fc1, self.recipe, self.parts[:4], transposed=True)
            padded = grouped_gemm(in_rows, fc1, routing, dtype=_between(self.x.dtype))
            gradients[0] = combine(padded, routing, torch.ones_like(of_weights), dtype=self.x.dtype)
        return gradients

    def _through_fc2(
        self, gradient: Tensor, kept: Sequence[Tensor], needs_values: bool
    ) -> tuple[Operand, Operand, Tensor]:
        """What activation_backward gives, and the routing weights' gradient."""
        rows = by_rows(gradient, self._formats.expert_rows)
        fc2 = weight_operand(self.fc2, self.recipe, self.parts[4:], transposed=True)
        unweighted = grouped_gemm(rows, fc2, self._routing, gather=True, dtype=torch.bfloat16)
        weights = self.weights.reshape(-1, 1)
        width = int(self.fc2.shape[2])
        # Skipped slots are not written.
        sums = weights.new_zeros((weights.shape[0], ceil_div(width, SUMMED)), dtype=torch.float32)
        gate, up, *_ = *kept, None
        formats = backward_formats(self._formats, self.activation, width, needs_values)
        of_result, weighted = activation_backward(
            unweighted, self._slots, gate, up, weights, sums, *formats, *self.activation
        )
        return of_result, weighted, sums.sum(1).view(self.ids.shape)

    def _with_fc2_bias(self, of_weights: Tensor, gradient: Tensor) -> Tensor:
        if self.fc2_bias is None:
            return of_weights
        with torch.autocast(gradient.device.type, enabled=False):
            products = gradient.float() @ self.fc2_bias.float().T
        own = (self.ids.long() - self.first_expert).clamp(0, products.shape[1] - 1)
        return of_weights + products.gather(1, own).where(self._routing.inverse_map >= 0, 0)

    def _sum_by_expert(self, values: Operand, rows: Tensor | None, factors: Tensor) -> Tensor:
        """Over each expert's padded rows, times their slots' `factors`, in a fixed order."""
        # A GEMM's least width.
        factors = factors.reshape(-1, 1).expand(-1, 16).contiguous()
        operands = by_columns(factors, BF16, self._slots), by_columns(values, BF16, rows)
        return weight_gradient(*operands, self._routing, dtype=torch.float32)[:, 0]


class Experts(Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        tensors, (recipe, first_expert, keeps), parts = (
            arguments[:7],
            arguments[7:10],
            arguments[10:18],
        )
        settings = recipe, Activation(*arguments[18:]), first_expert
        fields: tuple[Any, ...] = (*tensors, *settings, parts)
        ctx.settings, layer = settings, Layer(*fields)
        kept = layer.room_to_keep() if keeps else []
        output = layer.forward(kept)
        ctx.save_for_backward(*tensors, *parts, *kept)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives(_CALL)
        saved, needed = ctx.saved_tensors, ctx.needs_input_grad
        layer = Layer(*(*saved[:7], *ctx.settings, saved[7:15]))
        return *layer.backward(gradient, saved[15:], needed[:7]), *[None] * len(needed[7:])
