"""Weights whose columns are sorted by group, as GPTQ's activation order needs.

Column j of such a weight NAME is the model's column NAME_column_order[j], and its input is gathered
to match. For `down_proj` that costs nothing: the first weight's rows are stored in that order.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from ...errors import InvalidArgumentError
from .._buffers import check_tensor
from .._quantized import QuantizedTensor


def column_order(module: Any, name: str) -> Tensor | None:
    """INT32 [k], or in `Experts` [experts, k] where each has its own."""
    order: Tensor | None = module._buffers[f"{name}_column_order"]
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
    """The last dimension in that order. Another width is left for the GEMM to refuse."""
    if order is None or values.shape[-1] != order.shape[-1]:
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


def stored_orders(buffers: Mapping[str, Tensor | None], prefix: str) -> dict[str, Tensor]:
    """Their entries in a state dict."""
    orders = {prefix + key: each for key, each in buffers.items() if key.endswith("_column_order")}
    return {key: order for key, order in orders.items() if order is not None}


def orders_in(module: Any, state: Mapping[str, Any], prefix: str) -> dict[str, Tensor | None]:
    """What a state dict makes of those buffers. Codes that come with no order have none."""
    orders: dict[str, Tensor | None] = {}
    for name in module.WEIGHTS:
        buffer = f"{name}_column_order"
        if (order := state.get(prefix + buffer)) is not None:
            _check(prefix + buffer, order, module._weight(name).shape)
            if prefix + name not in state:
                raise InvalidArgumentError(
                    f"{prefix}{buffer} comes without {prefix}{name}; load them in one state dict"
                )
        if prefix + name in state:
            orders[buffer] = order
    return orders


def _check(key: str, order: Tensor, shape: torch.Size) -> None:
    *stack, _, k = shape
    if order.dtype != torch.int32 or list(order.shape) not in ([k], [*stack, k]):
        raise InvalidArgumentError(
            f"{key} is {order.dtype} {list(order.shape)}, but must be torch.int32 {[*stack, k]}"
        )
    if not order.is_meta and (order.sort().values != torch.arange(k, device=order.device)).any():
        raise InvalidArgumentError(f"{key} must have each number from 0 to {k - 1} once")


def load_orders(module: Any, orders: Mapping[str, Tensor | None], assigns: bool) -> None:
    """Takes what orders_in() gave."""
    device = module._weight(module.WEIGHTS[0]).device
    for buffer, order in orders.items():
        own = getattr(module, buffer)
        if order is None or assigns:
            setattr(module, buffer, order)
        elif own is not None and own.shape == order.shape:
            own.copy_(order)  # A captured graph may read it.
        else:
            setattr(module, buffer, order.to(device, copy=True))


def run_experts(
    module: Any, x: Tensor | QuantizedTensor, ids: Tensor, weights: Tensor, dtype: torch.dtype
) -> Tensor:
    """Runs the layer for experts whose first weight is reordered."""
    order = column_order(module, module.WEIGHTS[0])
    assert order is not None
    values = x if isinstance(x, Tensor) else x.dequantize()
    layer: Callable[..., Tensor] = module._layer
    if order.ndim == 1:
        return layer(gathered(values, order), ids, weights, dtype)
    check_tensor("Experts", "top_k_index", ids, rank=2)
    check_tensor("Experts", "top_k_weights", weights, rank=2)
    if values.shape != (*ids.shape[:-1], order.shape[1]) or weights.shape != ids.shape:
        raise InvalidArgumentError(
            f"tilecast.torch.Experts: the arguments are {list(values.shape)}, {list(ids.shape)} "
            f"and {list(weights.shape)}, but must be [tokens, {order.shape[1]}] and two of "
            "[tokens, top_k]"
        )
    # Each slot becomes a token of its own, with its expert's order. Skipped ones may have any.
    own = order[(ids.long() - module.first_expert).clamp(0, len(order) - 1)]
    slots = gathered(values[:, None].expand(own.shape), own).flatten(0, 1)
    parts = layer(slots, ids.reshape(-1, 1), weights.reshape(-1, 1), torch.float32)
    return parts.view(own.shape).sum(1).to(dtype)
