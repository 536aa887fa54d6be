"""Describes the operands of GEMMs, from the four arguments that operand_schema() names."""

from typing import Any

import torch
from torch import Tensor

from .. import _abi
from .._layout import Layout, layout_of
from ..errors import InvalidArgumentError, UnsupportedError
from ._buffers import is_stored_transposed
from ._custom_formats import describe_decoded
from ._dequantize import row_major_scales
from ._parts import COLUMN_MAJOR, describe_operand, logical_shape
from ._stacks import blocks_span_matrices, check_form, matrices_restart, scaled_apart
from ._work import Work


def describe_activations(
    work: Work, data: Tensor, scale_inv: Tensor | None, extra: Tensor | None, text: str
) -> _abi.Tensor:
    """A GEMM reads them as one matrix, so a stack's scales first lose the padding between."""
    if (format := layout_of(text).format).definition:
        raise UnsupportedError(
            f"tilecast.torch: x is in the custom format {format.name}, which is for weights; "
            "dequantize it"
        )
    if format._scaling == "integer" or layout_of(text).order != "standard":
        found = f"in {format.name}" if format._scaling == "integer" else "repacked"
        raise UnsupportedError(f"tilecast.torch: x is {found}, which is for weights; dequantize it")
    check_form(layout_of(text), data, scale_inv)
    if scale_inv is not None and scaled_apart(layout_of(text), data, scale_inv):
        scale_inv, text = row_major_scales(work, data, scale_inv, text)
    return describe_operand(data, scale_inv, extra, text)


def _pads_rows(layout: Layout, data: Tensor) -> bool:
    by_rows = layout.format.scale_layout not in COLUMN_MAJOR
    return by_rows and matrices_restart(layout, logical_shape(data, layout))


def describe_weights(
    call: str, data: Tensor, scale_inv: Tensor | None, extra: Tensor | None, text: str
) -> _abi.Tensor:
    layout = layout_of(text)
    if layout.format.definition:
        if call == "moe":
            raise UnsupportedError(
                f"tilecast.torch.moe: the weights are in the custom format {layout.format.name}, "
                "which only gemm and grouped_gemm decode"
            )
        return describe_decoded(layout, data, scale_inv)
    if layout.order != "standard":
        return describe_operand(data, scale_inv, extra, text)
    check_form(layout, data, scale_inv)
    if blocks_span_matrices(layout, data, scale_inv):
        raise InvalidArgumentError(
            f"tilecast.torch.{call}: the weights {list(data.shape)} were quantized as one "
            "matrix, but each expert must start a new block; give quantize() all three dimensions"
        )
    if scale_inv is not None and scale_inv.ndim == 2 and _pads_rows(layout, data):
        # This tells the library that the padding follows the last matrix, and not each.
        scale_inv = scale_inv[None]
    return describe_operand(data, scale_inv, extra, text)


def read_in_place(operands: tuple[Any, ...], x_too: bool) -> tuple[tuple[Any, ...], _abi.Config]:
    """Takes both operands' arguments. Turns back 16-bit transposed views, which need no copy."""
    x, weights = operands[0], operands[4]
    turned = list(operands)
    config: _abi.Config = []
    if x.dtype == weights.dtype and x.dtype in (torch.bfloat16, torch.float16):
        for at, name in ((4, "weights"), (0, "activations"))[: 1 + (x_too and x.ndim == 2)]:
            data = operands[at]
            if is_stored_transposed(data) and data.numel() and data.shape[-2] % 16 == 0:
                turned[at] = data.mT
                config.append((_abi.OPTIONS[f"transposed_{name}"], 1))
    return tuple(turned), config
