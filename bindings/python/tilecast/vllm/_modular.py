"""tilecast's MoE layer behind vLLM's modular interface, and so behind any of its dispatchers."""

import math
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.fused_moe.modular_kernel import FusedMoEExpertsModular
from vllm.model_executor.layers.fused_moe.topk_weight_and_reduce import (
    TopKWeightAndReduceDelegate,
    TopKWeightAndReduceNoOP,
)

from .._abi import ACTIVATIONS
from ..torch.modules._experts import Experts
from ..torch.modules._reordering import column_order

#: Ours for vLLM's, which are gated unless their names end in "_no_mul".
_NAMES = {"silu": "silu", "gelu": "gelu-exact", "gelu_tanh": "gelu", "relu2": "srelu"}


def activation_options(moe: Any) -> dict[str, Any] | None:
    """Those of `Experts` for a FusedMoEConfig, if the kernels have its activation."""
    name, limit = moe.activation.value, moe.swiglu_limit
    if name == "silu":
        return {"swiglu_limit": limit or math.inf}
    if name == "swigluoai":
        _, alpha, limit = ACTIVATIONS["clamped-swiglu"]
        numbers = {"swiglu_alpha": alpha, "swiglu_beta": 1.0, "swiglu_limit": limit}
        return {**numbers, "gate_layout": "interleaved-gate-first"}
    if name == "swigluoai_uninterleave":
        numbers = {"swiglu_alpha": moe.swiglu_alpha or 1.0, "swiglu_beta": moe.swiglu_beta or 0.0}
        return {**numbers, "swiglu_limit": limit or math.inf}
    if name == "swiglustep":
        return {"activation": "swiglu-step", "limit": limit}
    if name == "situ":
        cap = max(moe.activation_situ_linear_beta or 0, 0) or math.inf
        return {"activation": "situ", "alpha": moe.activation_situ_beta, "limit": cap}
    own = _NAMES.get(name.removesuffix("_no_mul"))
    return {"activation": own, "gated": moe.activation.is_gated} if own else None


def first_of_run(expert_map: Tensor | None) -> int | None:
    """The first expert, if this rank has a run of them in order. The kernels then need no map."""
    if expert_map is None:
        return 0
    places = expert_map.tolist()
    count = max(places) + 1
    first = places.index(0) if count else 0
    return first if count and places[first : first + count] == [*range(count)] else None


def _supports_all(*_: Any) -> bool:
    """vLLM asks these only of the kernels among which it chooses."""
    return True


class TilecastExperts(FusedMoEExpertsModular):  # type: ignore[misc]
    _supports_current_device = _supports_no_act_and_mul = staticmethod(_supports_all)
    _supports_quant_scheme = _supports_activation = staticmethod(_supports_all)
    _supports_parallel_config = staticmethod(_supports_all)

    def __init__(
        self, experts: Experts, moe: Any, quant_config: Any, dispatcher: Any, expert_map: Any
    ) -> None:
        """Takes the dispatcher's activation format, and `experts` from first_of_run() on."""
        self._experts, self._format = experts, dispatcher.activation_format
        self._is_batched = self._format.name == "BatchedExperts"
        sizes = dispatcher.max_num_tokens_per_rank(), dispatcher.num_dispatchers()
        super().__init__(moe, quant_config, *sizes * self._is_batched)
        self._is_reordered = column_order(experts, experts.WEIGHTS[0]) is not None
        self._table = None
        if first_of_run(expert_map) is None:
            # The last entry is for the id -1, which padding has.
            self._table = torch.cat([expert_map, expert_map.new_full((1,), -1)])

    def activation_format(self) -> Any:
        return self._format

    def finalize_weight_and_reduce_impl(self) -> Any:
        return TopKWeightAndReduceDelegate() if self._is_batched else TopKWeightAndReduceNoOP()

    def workspace_shapes(
        self, M: int, N: int, K: int, topk: int, _all: int, local_experts: int, *_: Any
    ) -> tuple[tuple[int, ...], ...]:
        return (0,), (0,), (local_experts, M, K) if self._is_batched else (M, K)

    def apply(
        self,
        output: Tensor,
        hidden_states: Tensor,
        topk_weights: Tensor,
        topk_ids: Tensor,
        expert_tokens_meta: Any,
        apply_router_weight_on_input: bool,
        **_: Any,
    ) -> None:
        if self._is_batched:
            topk_ids = self._ids_of_batches(hidden_states, expert_tokens_meta.expert_num_tokens)
            output, hidden_states = output.flatten(0, 1), hidden_states.flatten(0, 1)
        elif self._table is not None:
            topk_ids = self._table[topk_ids]
        if self._is_batched or apply_router_weight_on_input:  # The dispatcher weights them.
            topk_weights = torch.ones_like(topk_ids, dtype=torch.float32)
        experts = self._experts
        bias, hidden = getattr(experts, f"{experts.WEIGHTS[0]}_bias"), experts.hidden_size
        if hidden_states.shape[1] == hidden and not self._is_reordered:
            experts._moe(hidden_states, topk_ids, topk_weights, bias, output.dtype, output)
        else:  # Some dispatchers pad the rows.
            output[:, :hidden] = experts(hidden_states[:, :hidden], topk_ids, topk_weights)
            output[:, hidden:] = 0

    def _ids_of_batches(self, batches: Tensor, counts: Tensor) -> Tensor:
        """Each row of [experts, rows, hidden] is a token with one expert, or past a count, none."""
        experts, rows = (
            torch.arange(each, dtype=torch.int32, device=counts.device)
            for each in batches.shape[:2]
        )
        ids = experts[:, None] + self._experts.first_expert
        return ids.where(rows < counts[: len(experts), None], -1).view(-1, 1)

    def most_tokens(self, of_a_rank: int) -> int:
        """That the layer gets. With reordered experts, each of a token's slots may be one."""
        moe = self.moe_config
        if self._is_batched:
            return int(self._experts.num_experts * self.max_num_tokens * self.num_dispatchers)
        slots = moe.experts_per_token if self._is_reordered else 1
        return int(of_a_rank * moe.dp_size * moe.pcp_size * slots)

    def try_one_token(self, ids_dtype: torch.dtype) -> None:
        """Takes the kernels that vLLM's calls will."""
        moe, device = self.moe_config, self._experts.down_proj.device
        shape = (1,) * (1 + self._is_batched)
        x = torch.zeros(*shape, moe.hidden_dim, dtype=moe.in_dtype, device=device)
        ids = torch.full((1, moe.experts_per_token), -1, dtype=ids_dtype, device=device)
        counts = SimpleNamespace(expert_num_tokens=ids.new_zeros(1))
        weights = torch.ones_like(ids, dtype=torch.float32)
        self.apply(torch.empty_like(x), x, weights, ids, counts, False)
