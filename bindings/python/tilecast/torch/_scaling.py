"""Tensor-wide scales: the amax alone, and the step of delayed scaling."""

from typing import Unpack

import torch
from torch import Tensor

from .. import _abi, _native
from .._layout import layout_of
from .._options import Options
from ..formats import _RECIPES, Format, _as_format
from ._buffers import buffer, check_tensor, plain
from ._ops import Op, no_result
from ._options import FUSIONS, Fusions
from ._work import Work


def compute_amax(
    x: Tensor, format: Format | str = "fp8-tensor", **fusions: Unpack[Fusions]
) -> Tensor:
    """The largest magnitude, NaN apart, that `quantize` would meet with these arguments.

    It is FP32 [1]; or [2] if the format has the Hadamard transform, before it and after. Reduce it
    over GPUs if you like, and pass it to `quantize` as `amax`.
    """
    format = _as_format("tilecast.torch.compute_amax", format)
    check_tensor("compute_amax", "x", x, rank=1)
    return _compute_amax_op(x, format._text, FUSIONS.given("tilecast.torch.compute_amax", fusions))


def update_scales(
    history: Tensor,
    scales: Tensor,
    *,
    dtype: str = "e4m3",
    margin: float = 0.0,
    most_recent: bool = False,
) -> None:
    """One step of delayed scaling for S tensors, in place; see docs/training.md.

    `history` is FP32 [length, S], with the newest amaxes in row 0, and `scales` is FP32 [S].
    """
    check_tensor("update_scales", "history", history)
    check_tensor("update_scales", "scales", scales)
    _abi.check_choice("tilecast.torch.update_scales", "dtype", dtype, _RECIPES["fp8-tensor"].dtypes)
    _update_scales_op(history, scales, dtype, margin, most_recent)


def _allocate_amax(x: Tensor, text: str, fusions: Options) -> Tensor:
    return x.new_empty(2 if layout_of(text).format.hadamard else 1, dtype=torch.float32)


def _compute_amax(work: Work, x: Tensor, text: str, fusions: Options) -> Tensor:
    layout = layout_of(text)
    amax = _allocate_amax(x, text, fusions)
    cells = zip(("amax", "columnwise_amax"), amax.split(1), strict=False)
    output = layout.attributes, [buffer(name, _abi.SLOTS[name], cell) for name, cell in cells]
    config = [*layout.options, *FUSIONS.config("compute_amax", fusions)]
    work.call(_native.compute_amax, plain("x", x), output, config)
    return amax


def _update_scales(
    work: Work, history: Tensor, scales: Tensor, dtype: str, margin: float, most_recent: bool
) -> None:
    config: _abi.Config = [
        (_abi.OPTIONS["margin"], float(margin)),
        (_abi.OPTIONS["most_recent_amax"], int(most_recent)),
    ]
    state = plain("history", history, written=True), plain("scales", scales, written=True)
    work.call(_native.update_scales, *state, _abi.DTYPES[dtype], config)
    work.wrote(history, scales)


_compute_amax_op = Op(
    "compute_amax", "Tensor x, str format", "Tensor", _compute_amax, _allocate_amax, FUSIONS
)
_update_scales_op = Op(
    "update_scales",
    "Tensor(a!) history, Tensor(b!) scales, str dtype, float margin, bool most_recent",
    "()",
    _update_scales,
    no_result,
)
