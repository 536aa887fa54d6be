"""Chooses between tilecast's kernels and vLLM's own, as vLLM builds each layer."""

from typing import Any

from vllm import envs
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.linear import LinearBase, UnquantizedLinearMethod

from ..errors import UnsupportedError
from ._config import TilecastConfig
from ._experts import TilecastExpertsMethod
from ._linear import TilecastLinearMethod
from ._loading import Loading
from ._modular import activation_options
from ._shards import COLUMN_UNIT


def method_for(config: TilecastConfig, loading: Loading, layer: Any, prefix: str) -> Any:
    if not isinstance(layer, LinearBase | RoutedExperts):
        # Attention's method loads the KV cache's scales, and a head may be quantized.
        return config.vllms_own and config.vllms_own.get_quant_method(layer, prefix)
    is_linear = isinstance(layer, LinearBase)
    if type(layer).__name__ == "GateLinear" and config.vllms_own:
        # A router chooses its kernel by its method, before any weight has come.
        own = config.vllms_own.get_quant_method(layer, prefix)
        if isinstance(own, UnquantizedLinearMethod):
            return own
    problem = _model_problem(config, loading) or (not is_linear and _experts_problem(layer))
    if not problem and is_linear:
        return TilecastLinearMethod(loading, config.packed_modules_mapping)
    if not problem:
        return TilecastExpertsMethod(loading, layer.moe_config)
    loading.report(f"tilecast leaves {prefix} to vLLM's kernels: {problem}", warns=True)
    if not config.settings:
        return UnquantizedLinearMethod() if is_linear else None
    if config.vllms_own is None:
        raise UnsupportedError(
            f"tilecast cannot run {prefix}, as {problem}, and vLLM cannot read this checkpoint"
        )
    layer.quant_config = config.vllms_own
    return config.vllms_own.get_quant_method(layer, prefix)


def _model_problem(config: TilecastConfig, loading: Loading) -> str | None:
    if not config.settings:
        return "the checkpoint is not quantized, which `tilecast quantize --engine vllm` mends"
    if not loading.knows_load_format:
        return f"the load format {loading.load_format} does not give the checkpoint's tensors"
    if loading.prefetches:
        return "weights are offloaded in groups"
    if envs.VLLM_BATCH_INVARIANT:
        return "VLLM_BATCH_INVARIANT is set, and our sums' order follows the batch size"
    return None


def _experts_problem(layer: Any) -> str | None:
    moe = layer.moe_config
    if moe.is_lora_enabled:
        return "LoRA is enabled"
    if moe.moe_parallel_config.enable_eplb:
        return "the load balancer would move experts between ranks"
    if activation_options(moe) is None:
        return f"the activation is {moe.activation.value}"
    if moe.hidden_dim % COLUMN_UNIT:
        return f"the hidden size, {moe.hidden_dim}, is no multiple of {COLUMN_UNIT}"
    return None
