"""Linear layers with gradients: a dense one, and one for each expert on sorted rows."""

from typing import Any

import torch
from torch import Tensor

from ..._recipes import RECIPES, TILE_SIZE, TOKEN_UNIT, check_input_shape, directed
from .._buffers import check_tensor, is_stored_transposed, plain_format
from .._experts import Routing
from .._products import check_counts, gemm, grouped_gemm, route_counts, unpadded
from .._quantized import QuantizedTensor
from .._weight_gradient import weight_gradient
from ._function import Function, apply, needs_gradient, refuse_second_derivatives, result_dtype
from ._operands import Operand, by_columns, by_rows, check_recipe, in_directions
from ._weights import NO_PARTS, Parts, check_weight, weight_operand


def linear(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, *, recipe: str = "fp8-block"
) -> Tensor:
    """`F.linear`, whose three GEMMs follow the recipe: fp8-block, fp8-row, fp8-tensor or bf16."""
    return run_linear(input, weight, bias, recipe, NO_PARTS)


def grouped_linear(
    input: Tensor, weight: Tensor, counts: Tensor, *, recipe: str = "fp8-block"
) -> Tensor:
    """Multiplies each expert's rows of `input` [rows, k] by the transpose of its `weight` [n, k].

    They lie back to back, and `counts` [experts] has their numbers, on the device. Rows past the
    last expert give zeros. A negative count is 0, and counts end where the rows do.
    """
    return run_grouped_linear(input, weight, counts, recipe, NO_PARTS)


def run_linear(
    input: Tensor, weight: Tensor, bias: Tensor | None, recipe: str, parts: Parts
) -> Tensor:
    _check("training.linear", input, weight, 2, bias, recipe)
    keeps_input = needs_gradient(weight)
    rows = input.reshape(-1, weight.shape[1])
    count = rows.shape[0]
    if keeps_input and count % TOKEN_UNIT != 0:
        rows = torch.nn.functional.pad(rows, (0, 0, 0, -count % TOKEN_UNIT))
    output = apply("Linear", rows, weight, bias, recipe, result_dtype(input), keeps_input, *parts)
    # The gradient of even a whole slice would be a copy.
    output = output[:count] if output.shape[0] != count else output
    return output.view(*input.shape[:-1], weight.shape[0])


def run_grouped_linear(
    input: Tensor, weight: Tensor, counts: Tensor, recipe: str, parts: Parts
) -> Tensor:
    call = "training.grouped_linear"
    _check(call, input, weight, 3, None, recipe)
    check_counts(call, "input", input, "counts", counts, weight.shape[0])
    keeps_input = needs_gradient(weight)
    dtype = result_dtype(input)
    return apply("GroupedLinear", input, weight, counts, recipe, dtype, keeps_input, *parts)


def _check(
    call: str, input: Tensor, weight: Tensor, rank: int, bias: Tensor | None, recipe: str
) -> None:
    check_recipe(call, "recipe", recipe)
    check_weight(call, "weight", weight, rank, bias)
    check_tensor(call, "input", input, rank=1)
    plain_format(call, input.dtype)
    check_input_shape(f"tilecast.torch.{call}", input.shape, weight.shape)


def gradient_of(
    weight: Tensor, gradient: Operand, input: Operand, routing: Routing | None = None
) -> Tensor:
    """It lies as the weight does, so that autograd need not copy it."""
    if is_stored_transposed(weight):
        return weight_gradient(input, gradient, routing, dtype=weight.dtype).mT
    return weight_gradient(gradient, input, routing, dtype=weight.dtype)


def _keep(ctx: Any, columns: Operand | None, *others: Tensor | None) -> None:
    """The weight is saved as it is, since a quantized copy would undo FSDP's sharding."""
    if not isinstance(columns, QuantizedTensor):
        ctx.save_for_backward(columns, None, *others)
    else:
        ctx.format = directed(columns.format, False, True)
        ctx.save_for_backward(columns.columnwise_data, columns.columnwise_scale_inv, *others)


def _kept(ctx: Any) -> tuple[Any, ...]:
    data, scales, *others = ctx.saved_tensors
    if scales is None:
        return data, *others
    parts = {"columnwise_data": data, "columnwise_scale_inv": scales}
    return QuantizedTensor(ctx.format, ctx.dtype, **parts), *others


class Linear(Function):
    @staticmethod
    def forward(
        ctx: Any,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        recipe: str,
        dtype: torch.dtype,
        keeps_input: bool,
        *parts: Tensor | None,
    ) -> Tensor:
        format = RECIPES[recipe].inputs
        rows, columns = in_directions(input, format, format if keeps_input else None)
        assert rows is not None
        ctx.recipe, ctx.dtype = recipe, input.dtype
        _keep(ctx, columns, weight, *parts)
        return gemm(rows, weight_operand(weight, recipe, parts), bias=bias, dtype=dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives("training.linear")
        input, weight, *parts = _kept(ctx)
        for_input, for_weight, for_bias = ctx.needs_input_grad[:3]
        format = RECIPES[ctx.recipe].gradients
        rows, columns = in_directions(
            gradient, format if for_input else None, format if for_weight else None
        )
        gradients: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
        if rows is not None:
            transposed = weight_operand(weight, ctx.recipe, parts, transposed=True)
            gradients[0] = gemm(rows, transposed, dtype=ctx.dtype)
        if columns is not None:
            gradients[1] = gradient_of(weight, columns, input)
        if for_bias:
            gradients[2] = gradient.sum(0, dtype=torch.float32)
        return tuple(gradients)


class GroupedLinear(Function):
    @staticmethod
    def forward(
        ctx: Any,
        input: Tensor,
        weight: Tensor,
        counts: Tensor,
        recipe: str,
        dtype: torch.dtype,
        keeps_input: bool,
        *parts: Tensor | None,
    ) -> Tensor:
        formats, routing = RECIPES[recipe], route_counts(counts, input.shape[0], TILE_SIZE)
        ctx.recipe, ctx.dtype = recipe, input.dtype
        columns = (
            by_columns(input, formats.expert_columns, routing.tokens()) if keeps_input else None
        )
        _keep(ctx, columns, weight, counts, *parts)
        rows, operand = by_rows(input, formats.expert_rows), weight_operand(weight, recipe, parts)
        return unpadded(grouped_gemm(rows, operand, routing, gather=True, dtype=dtype), routing)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives("training.grouped_linear")
        input, weight, counts, *parts = _kept(ctx)
        formats, routing = RECIPES[ctx.recipe], route_counts(counts, gradient.shape[0], TILE_SIZE)
        gradients: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
        if ctx.needs_input_grad[0]:
            rows = by_rows(gradient, formats.expert_rows)
            transposed = weight_operand(weight, ctx.recipe, parts, transposed=True)
            padded = grouped_gemm(rows, transposed, routing, gather=True, dtype=ctx.dtype)
            gradients[0] = unpadded(padded, routing)
        if ctx.needs_input_grad[1]:
            columns = by_columns(gradient, formats.expert_columns, routing.tokens())
            gradients[1] = gradient_of(weight, columns, input, routing)
        return tuple(gradients)
