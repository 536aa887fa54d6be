"""Puts activations and gradients into a recipe's formats."""

import torch
from torch import Tensor

from ..._abi import check_choice
from ..._recipes import BF16, RECIPES, directed
from ...formats import Format
from .._quantize import quantize
from .._quantized import QuantizedTensor

Operand = Tensor | QuantizedTensor


def check_recipe(call: str, name: str, recipe: str) -> None:
    check_choice(f"tilecast.torch.{call}", name, recipe, tuple(RECIPES))


def by_rows(x: Tensor, format: Format) -> Operand:
    return x.to(torch.bfloat16) if format == BF16 else quantize(x, format)


def by_columns(x: Operand, format: Format, rows: Tensor | None = None) -> Operand:
    """A GEMM reads BF16 in either direction."""
    if isinstance(x, QuantizedTensor):
        return x
    if format != BF16:
        return quantize(x, directed(format, False, True), gather_rows=rows)
    if rows is None:
        return x.to(torch.bfloat16)
    gathered = quantize(x, BF16, gather_rows=rows).data
    assert gathered is not None
    return gathered


def in_directions(
    x: Operand, rows: Format | None, columns: Format | None
) -> tuple[Operand | None, Operand | None]:
    """Those that have a format, from one read if they can be."""
    if isinstance(x, Tensor) and rows is not None and rows == columns != BF16:
        x = quantize(x, directed(rows, True, True))
    if isinstance(x, QuantizedTensor):
        return x if rows else None, x if columns else None
    return by_rows(x, rows) if rows else None, by_columns(x, columns) if columns else None
