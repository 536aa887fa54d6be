"""The formats of a training step's three GEMMs, and the shapes that they take."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

from ._layout import Shape
from .errors import InvalidArgumentError
from .formats import Format

#: Of experts' rows. No block of scales along the tokens then spans two experts.
TILE_SIZE = 128
#: A GEMM's k is a multiple of this, and the weight gradient's k is the tokens.
TOKEN_UNIT = 16
#: With the scales as a GEMM reads them fastest.
BLOCKS = Format("fp8-1x128", scale_layout="column-major")
BF16 = Format("bf16")
#: The usual floor, 1e-10, would flush small gradients to zero.
_ROWS = Format("fp8-row", amax_floor=1e-35)
_TENSOR = Format("fp8-tensor")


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


@functools.cache
def directed(format: Format, rowwise: bool, columnwise: bool) -> Format:
    return dataclasses.replace(format, rowwise=rowwise, columnwise=columnwise)


def check_weight_shape(call: str, name: str, shape: Shape, rank: int, bias: Shape | None) -> None:
    if len(shape) != rank or 0 in shape or shape[-1] % 16 or shape[-2] % 16:
        raise InvalidArgumentError(
            f"{call}: {name} has shape {list(shape)}, but must be "
            f"[{'experts, ' * (rank - 2)}n, k], where n and k are multiples of 16"
        )
    if bias is not None and bias != shape[:-1]:
        raise InvalidArgumentError(
            f"{call}: the bias of {name} has shape {list(bias)}, but needs {list(shape[:-1])}"
        )


def check_input_shape(call: str, input: Shape, weight: Shape) -> None:
    if input[-1:] != weight[-1:]:
        raise InvalidArgumentError(
            f"{call}: input has shape {list(input)}, but needs the width of weight, which has "
            f"shape {list(weight)}"
        )


def check_layer_shapes(call: str, shapes: Sequence[Shape], gated: bool) -> None:
    x, ids, weights, fc1, (experts, hidden, intermediate) = shapes
    if fc1 != (wanted := (experts, intermediate * (1 + gated), hidden)):
        raise InvalidArgumentError(
            f"{call}: fc1_weights is {list(fc1)}, but fc2_weights and the activation need "
            f"{list(wanted)}"
        )
    if x[1:] != (hidden,) or ids[:-1] != x[:1] or weights != ids:
        raise InvalidArgumentError(
            f"{call}: x, expert_ids and routing_weights are {list(x)}, {list(ids)} and "
            f"{list(weights)}, but must be [tokens, {hidden}] and two of [tokens, top_k]"
        )
