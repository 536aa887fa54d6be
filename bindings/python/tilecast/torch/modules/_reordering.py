"""Weights whose columns are sorted by group, as GPTQ's activation order needs.

Column j of such a weight NAME is the model's column NAME_order[j], and its input is gathered to
match. For `down_proj` that costs nothing: the first weight's rows are stored in that order.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._quantized import QuantizedTensor


def column_order(module: Any, name: str) -> Tensor | None:
    """INT32 [k], or [experts, k] where each has its own."""
    order: Tensor | None = getattr(module, f"{name}_order")
    return order


def row_order(module: Any, name: str) -> Tensor | None:
    """Likewise, which of the model's rows each of the weight's is."""
    order = column_order(module, "down_proj") if name in ("gate_up_proj", "up_proj") else None
    if order is None or name == "up_proj":
        return order
    if module.gate_layout.startswith("halves"):
        return torch.cat([order, order + order.shape[-1]], -1)
    return torch.stack([2 * order, 2 * order + 1], -1).flatten(-2)


def of_expert(order: Tensor, expert: int) -> Tensor:
    return order[expert] if order.ndim > 1 else order


def gathered(values: Tensor, order: Tensor | None) -> Tensor:
    """The last dimension in that order."""
    if order is None:
        return values
    return values.index_select(-1, order) if order.ndim == 1 else values.gather(-1, order.long())


def in_models_order(module: Any, name: str, values: Tensor) -> Tensor:
    """Takes the weight's values as they are stored."""
    return _permuted(module, name, values, lambda order: order.argsort())


def in_stored_order(module: Any, name: str, values: Tensor) -> Tensor:
    return _permuted(module, name, values, Tensor.long)


def _permuted(module: Any, name: str, values: Tensor, index: Callable[[Tensor], Tensor]) -> Tensor:
    if (columns := column_order(module, name)) is not None:
        values = values.gather(-1, index(columns)[..., None, :].expand(values.shape))
    if (rows := row_order(module, name)) is not None:
        values = values.gather(-2, index(rows)[..., None].expand(values.shape))
    return values


def order_problem(order: Tensor, shape: torch.Size) -> str | None:
    """Why that is no order for a weight of `shape`, if so."""
    *stack, _, k = shape
    if order.dtype != torch.int32 or list(order.shape) not in ([k], [*stack, k]):
        return f"is {order.dtype} {list(order.shape)}, but must be torch.int32 {[*stack, k]}"
    if order.is_meta or (order.sort().values == torch.arange(k, device=order.device)).all():
        return None
    return f"must have each number from 0 to {k - 1} once"


def run_experts(
    module: Any, x: Tensor | QuantizedTensor, ids: Tensor, weights: Tensor, dtype: torch.dtype
) -> Tensor:
    """Runs the layer for experts whose first weight is reordered."""
    order = column_order(module, module.WEIGHTS[0])
    assert order is not None
    values = x if isinstance(x, Tensor) else x.dequantize()
    if order.ndim == 1 or ids.ndim != 2 or ids.shape[:1] != values.shape[:-1]:
        return module._layer(gathered(values, of_expert(order, 0)), ids, weights, dtype)
    # Each slot becomes a token of its own, with its expert's order. Skipped ones may have any.
    own = order[(ids - module.first_expert).clamp(0, len(order) - 1)]
    slots = gathered(values[:, None].expand(own.shape), own).flatten(0, 1)
    parts: Tensor = module._layer(slots, ids.reshape(-1, 1), weights.reshape(-1, 1), torch.float32)
    return parts.unflatten(0, ids.shape).sum(1).to(dtype)
