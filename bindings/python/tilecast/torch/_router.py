"""Choosing tokens' experts from a router's logits, alone or as the start of a layer."""

from typing import Any, Unpack

import torch
from torch import Tensor

from .. import _native
from .._options import Options, check_calibrations
from ..errors import InvalidArgumentError
from ._buffers import check_tensor, check_type, plain, plain_format
from ._experts import GATE_LAYOUT, allocate_layer, describe_layer_operands, layer_operands
from ._ops import Op
from ._options import LOGITS_OPTIONS, ROUTER_OPTIONS, LogitsOptions, RouterOptions
from ._parts import operand_schema
from ._quantized import QuantizedTensor, result_dtype
from ._work import Work

_MOST_SLOTS = 32


def top_k(logits: Tensor, k: int, **options: Unpack[RouterOptions]) -> tuple[Tensor, Tensor]:
    """Gives INT32 `expert_ids` and FP32 `routing_weights`, of [tokens, k + shared_experts].

    `logits` is [tokens, experts]. The best expert comes first, and the lower id wins a tie.
    """
    given = ROUTER_OPTIONS.given("tilecast.torch.top_k", options)
    _check_router("top_k", logits, k, given)
    ids, weights = _top_k_op(logits, k, given)
    return ids, weights


def moe_from_logits(
    x: Tensor | QuantizedTensor,
    logits: Tensor,
    k: int,
    fc1_weights: Tensor | QuantizedTensor,
    fc2_weights: Tensor | QuantizedTensor,
    *,
    dtype: torch.dtype | None = None,
    **options: Unpack[LogitsOptions],
) -> Tensor:
    """`moe` on what `top_k` gives, which then takes no launch of its own in decode.

    Shared experts are the last of the weights. If those are a rank's share, there can be none, and
    `all_experts` is the router's count.
    """
    call = "moe_from_logits"
    operands = layer_operands(call, x, fc1_weights, fc2_weights)
    dtype = result_dtype(call, x, dtype)
    plain_format(call, dtype)
    given = LOGITS_OPTIONS.given(f"tilecast.torch.{call}", options)
    _check_router(call, logits, k, given)
    if "moe_format" in given:
        check_calibrations(f"tilecast.torch.{call}", given, operands[0].itemsize == 1)
    return _layer_op(*operands, logits, k, dtype, given)


def _check_router(call: str, logits: Tensor, k: int, options: Options) -> None:
    check_tensor(call, "logits", logits, rank=2)
    check_type(call, "k", k, int)
    shared = options.get("shared_experts", 0)
    if not (k >= 1 and 0 <= shared <= _MOST_SLOTS - k):
        raise InvalidArgumentError(
            f"tilecast.torch.{call}: k is {k} and shared_experts {shared}, but they must be at "
            f"least 1 and 0, and together at most {_MOST_SLOTS}"
        )


def _allocate_choices(logits: Tensor, k: int, options: Options) -> list[Tensor]:
    shape = *logits.shape[:-1], k + options.get("shared_experts", 0)
    return [logits.new_empty(shape, dtype=each) for each in (torch.int32, torch.float32)]


def _top_k(work: Work, logits: Tensor, k: int, options: Options) -> list[Tensor]:
    ids, weights = _allocate_choices(logits, k, options)
    results = plain("expert_ids", ids, True), plain("routing_weights", weights, True)
    config = ROUTER_OPTIONS.config("top_k", options)
    work.call(_native.moe_top_k, plain("logits", logits), k, *results, config)
    return [ids, weights]


def _layer(work: Work, *arguments: Any) -> Tensor:
    out, (logits, k, _, options) = allocate_layer(*arguments), arguments[12:]
    x, fc1, fc2 = describe_layer_operands(work, arguments)
    tensors = x, plain("logits", logits), k, fc1, fc2, plain("out", out, True)
    config = [GATE_LAYOUT, *LOGITS_OPTIONS.config("moe_from_logits", options)]
    size = _native.moe_from_logits_workspace_size(work.device, *tensors, config)
    work.add_workspace(config, size)
    work.call(_native.moe_from_logits, *tensors, config)
    return out


_top_k_op = Op(
    "top_k", "Tensor logits, int k", "Tensor[]", _top_k, _allocate_choices, ROUTER_OPTIONS
)
_layer_op = Op(
    "moe_from_logits",
    ", ".join(
        [*map(operand_schema, ("x", "fc1", "fc2")), "Tensor logits, int k, ScalarType dtype"]
    ),
    "Tensor",
    _layer,
    allocate_layer,
    LOGITS_OPTIONS,
)
