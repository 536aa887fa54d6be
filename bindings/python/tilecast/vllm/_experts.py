"""Loads vLLM's layers of experts into tilecast's."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from vllm.model_executor.layers.fused_moe.all2all_utils import maybe_make_prepare_finalize
from vllm.model_executor.layers.fused_moe.config import FUSED_MOE_UNQUANTIZED_CONFIG
from vllm.model_executor.layers.fused_moe.fused_moe_method_base import FusedMoEMethodBase
from vllm.model_executor.layers.fused_moe.modular_kernel import FusedMoEKernel

from ..torch._checkpoints.encoded import MICRO_BLOCKS
from ._expert_shards import Sources, make_experts
from ._loading import PARTS, Loading, refuse_reloading
from ._modular import TilecastExperts, activation_options, first_of_run

_PARAMETERS = [f"{matrix}_{part}" for matrix in ("w13", "w2") for part in (*PARTS, "bias")]
#: How the name of a tensor starts that has all experts' matrices.
_STACK = re.compile(r"(gate_up|up|down)_proj")
#: gpt-oss's model cuts its stacks itself, and gives them these names.
_GPT_OSS = {"weight": "_blocks", "weight_scale": "_scales", "bias": "_bias"}


class TilecastExpertsMethod(FusedMoEMethodBase):  # type: ignore[misc]
    """As for linear layers, its parameters only collect the checkpoint's tensors."""

    def __init__(self, loading: Loading, moe: Any) -> None:
        super().__init__(moe)
        self._loading = loading
        loading.expect(self)

    def create_weights(
        self, layer: Any, num_experts: int, params_dtype: torch.dtype, **others: Any
    ) -> None:
        self._prefix: str = layer.layer_name
        self._dtype = params_dtype
        self._local_id: Callable[[int], int] = layer._map_global_expert_id_to_local_expert_id
        self._sources: Sources | None = Sources(self._prefix, num_experts)
        for name in _PARAMETERS:
            matrix, _, part = name.partition("_")
            collect = functools.partial(self._collect, matrix, part)
            vars(collect)["supports_moe_loading"] = True
            parameter = nn.Parameter(torch.empty(0), requires_grad=False)
            vars(parameter)["weight_loader"] = collect
            layer.register_parameter(name, parameter)
        layer.load_weights = functools.partial(self._load_weights, layer.load_weights)

    def _unloaded(self) -> Sources:
        if self._sources is None:
            refuse_reloading(self._prefix)
        return self._sources

    def _load_weights(
        self, load: Callable[..., Iterable[str]], weights: Iterable[tuple[str, Tensor]]
    ) -> Iterator[str]:
        """Keeps stacks whole, since vLLM would split them by shapes that codes do not have."""

        def others() -> Iterator[tuple[str, Tensor]]:
            for name, tensor in weights:
                if _STACK.match(name):
                    self._unloaded().stacks[name] = self._loading.hold(tensor)
                else:
                    yield name, tensor

        yield from load(others())

    def _collect(
        self,
        matrix: str,
        part: str,
        param: Any,
        loaded_weight: Tensor,
        weight_name: str,
        shard_id: str | None,
        expert_id: int | None,
        return_success: bool = False,
    ) -> bool:
        sources = self._unloaded()
        if shard_id is None or expert_id is None:
            if part == "weight":
                loaded_weight = loaded_weight.unflatten(-1, (-1, MICRO_BLOCKS["mxfp4"] // 2))
            name = ("gate_up_proj" if matrix == "w13" else "down_proj") + _GPT_OSS[part]
            sources.stacks[name], sources.is_cut = self._loading.hold(loaded_weight), True
            return True
        if (local := self._local_id(expert_id)) < 0:
            return False
        # Llama 4 gives all the rank's experts at once.
        for at, each in enumerate(loaded_weight if loaded_weight.ndim == 3 else [loaded_weight]):
            sources.matrices.setdefault((local + at, shard_id), {})[part] = self._loading.hold(each)
        return True

    def process_weights_after_loading(self, layer: Any) -> None:
        if self._sources is None:
            return
        sources, self._sources = self._sources, None
        device = layer.w2_weight.device
        for name in _PARAMETERS:
            delattr(layer, name)
        options = activation_options(self.moe)
        assert options is not None
        options["first_expert"] = first_of_run(layer.expert_map) or 0
        options["all_experts"] = max(self.moe.num_experts, sources.experts)
        sources.places = {self._local_id(each): each for each in range(self.moe.num_experts)}
        layer.tilecast = make_experts(
            self._loading, sources, self.moe, options, self._dtype, device
        )
        self._loading.report(
            f"tilecast runs {self._prefix} in {layer.tilecast.format.name}, with "
            f"{layer.tilecast._moe_format or layer.tilecast.activations} activations"
        )
        self.moe_quant_config = quant_config = self.get_fused_moe_quant_config(layer)
        dispatcher = maybe_make_prepare_finalize(
            self.moe, quant_config, layer._expert_routing_tables(), allow_new_interface=True
        )
        experts = TilecastExperts(
            layer.tilecast, self.moe, quant_config, dispatcher, layer.expert_map
        )
        self.moe_kernel = FusedMoEKernel(dispatcher, experts)
        # vLLM reads only the count of experts from the weights that it passes on.
        self._weights = torch.empty(sources.experts, 0, 0, device=device)
        call = functools.partial(
            experts.try_one_token, dispatcher.topk_indices_dtype() or torch.int32
        )
        tokens = experts.most_tokens(self._loading.most_tokens)
        self._loading.prepare(layer.tilecast, call, [self.moe.experts_per_token], tokens)
        self._loading.finish(self)

    def get_fused_moe_quant_config(self, layer: Any) -> Any:
        """The dispatcher sends 16 bits, and the layer quantizes them as it routes."""
        return FUSED_MOE_UNQUANTIZED_CONFIG

    def apply(
        self,
        layer: Any,
        x: Tensor,
        topk_weights: Tensor,
        topk_ids: Tensor,
        shared_experts: Any,
        shared_experts_input: Tensor | None,
    ) -> Tensor:
        output: Tensor = self.moe_kernel.apply(
            x,
            self._weights,
            self._weights,
            topk_weights,
            topk_ids,
            activation=layer.activation,
            global_num_experts=layer.global_num_experts,
            expert_map=layer.expert_map,
            apply_router_weight_on_input=layer.apply_router_weight_on_input,
            shared_experts=shared_experts,
            shared_experts_input=shared_experts_input,
        )
        return output
