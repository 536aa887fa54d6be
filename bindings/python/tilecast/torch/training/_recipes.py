"""The formats of a training step's three GEMMs."""

import dataclasses
import functools
from typing import NamedTuple

import torch
from torch import Tensor

from ..._abi import check_choice
from ...formats import Format
from .._quantize import quantize
from .._quantized import QuantizedTensor

Operand = Tensor | QuantizedTensor

#: With the scales as a GEMM reads them fastest.
BLOCKS = Format("fp8-1x128", scale_layout="column-major")
BF16 = Format("bf16")
_ROWS, _TENSOR = Format("fp8-row"), Format("fp8-tensor")


class Recipe(NamedTuple):
    weights: Format
    inputs: Format
    gradients: Format
    #: Of experts' inputs and gradients, along each row and along the tokens. No scale may span two
    #: experts, or their padding.
    expert_rows: Format
    expert_columns: Format


RECIPES = {
    "fp8-block": Recipe(Format("fp8-block"), BLOCKS, BLOCKS, BLOCKS, BLOCKS),
    "fp8-row": Recipe(_ROWS, _ROWS, _ROWS, _ROWS, BLOCKS),
    "fp8-tensor": Recipe(_TENSOR, _TENSOR, Format("fp8-tensor", dtype="e5m2"), _ROWS, BLOCKS),
    "bf16": Recipe(BF16, BF16, BF16, BF16, BF16),
}


def check_recipe(call: str, name: str, recipe: str) -> None:
    check_choice(f"tilecast.torch.{call}", name, recipe, tuple(RECIPES))


@functools.cache
def directed(format: Format, rowwise: bool, columnwise: bool) -> Format:
    return dataclasses.replace(format, rowwise=rowwise, columnwise=columnwise)


def by_rows(x: Tensor, format: Format) -> Operand:
    return x.to(torch.bfloat16) if format == BF16 else quantize(x, format)


def by_columns(x: Tensor, format: Format, rows: Tensor | None = None) -> QuantizedTensor:
    return quantize(x, directed(format, False, True), gather_rows=rows)


def in_directions(
    x: Tensor, rows: Format | None, columns: Format | None
) -> tuple[Operand | None, QuantizedTensor | None]:
    """Those that have a format, from one read if they can be."""
    if rows is not None and rows == columns != BF16:
        both = quantize(x, directed(rows, True, True))
        return both, both
    return rows and by_rows(x, rows), columns and by_columns(x, columns)
