"""vLLM 0.26's layers in block FP8, built and loaded on one rank with no server around them."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from gemm_cases import TOP_K, Scaling
from gemm_operands import BLOCK, Operand, random_weights
from moe_problem import LayerCase
from torch import Tensor
from vllm import config as configs
from vllm import distributed
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.fused_moe import FusedMoE
from vllm.model_executor.layers.linear import ReplicatedLinear
from vllm.model_executor.layers.quantization import get_quantization_config
from vllm.platforms import current_platform
from vllm.v1.worker.workspace import init_workspace_manager

import tilecast.vllm

SETTINGS = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [BLOCK] * 2}


def has_own_kernels() -> bool:
    return bool(current_platform.is_cuda())


@contextlib.contextmanager
def one_rank(device: torch.device) -> Iterator[None]:
    tilecast.vllm.register()
    with tempfile.TemporaryDirectory() as folder:
        with configs.set_current_vllm_config(_config(device, 1)):
            distributed.init_distributed_environment(1, 0, f"file://{folder}/store", 0, "gloo")
            distributed.initialize_model_parallel(1)
        init_workspace_manager(device)
        yield
        distributed.destroy_model_parallel()
        distributed.destroy_distributed_environment()


def _config(device: torch.device, most_tokens: int) -> Any:
    return configs.VllmConfig(
        device_config=configs.DeviceConfig(device.type),
        kernel_config=configs.KernelConfig(moe_backend="triton"),
        scheduler_config=configs.SchedulerConfig(
            max_model_len=most_tokens,
            max_num_batched_tokens=most_tokens,
            max_num_seqs=1,
            is_encoder_decoder=False,
        ),
    )


def _top_k(gating_output: Tensor, topk: int, **_: Any) -> tuple[Tensor, Tensor]:
    """In place of vLLM's kernel."""
    logits, ids = gating_output.float().topk(topk)
    return logits.softmax(1), ids.int()


def _matrices(weights: Operand, count: int) -> Iterator[dict[str, Tensor]]:
    """On the host, as a checkpoint's are."""
    assert weights.scales is not None
    parts = (each.cpu().chunk(count) for each in (weights.data, weights.scales))
    for codes, scales in zip(*parts, strict=True):
        yield {"weight": codes, "weight_scale_inv": scales}


class Model:
    """A layer of experts, and linear layers of those n and k, with vLLM's quantization `method`."""

    def __init__(
        self,
        method: str,
        case: LayerCase,
        device: torch.device,
        linears: Iterable[tuple[int, int]] = (),
    ) -> None:
        """Takes batches of up to the case's tokens, once finish_loading() has been called."""
        self._config = _config(device, case.tokens)
        quantization = get_quantization_config(method).from_config(SETTINGS)
        common = {"params_dtype": torch.bfloat16, "quant_config": quantization}
        with configs.set_current_vllm_config(self._config), device:
            self._linears = [
                ReplicatedLinear(k, n, False, prefix=f"{n}x{k}", **common) for n, k in linears
            ]
            self._moe = FusedMoE(
                *(case.experts, TOP_K, case.hidden, case.intermediate),
                prefix="experts",
                custom_routing_function=None if has_own_kernels() else _top_k,
                **common,
            )
        for linear in self._linears:
            shape = linear.output_size, linear.input_size
            [parts] = _matrices(random_weights(*shape, Scaling.DEEPSEEK, device), 1)
            for name, tensor in parts.items():
                getattr(linear, name).weight_loader(getattr(linear, name), tensor)
        tensors = []
        for (n, k), names in zip(case.shapes, (("up", "gate"), ("down",)), strict=True):
            weights = random_weights(case.experts * n, k, Scaling.DEEPSEEK, device)
            for at, parts in enumerate(_matrices(weights, case.experts * len(names))):
                prefix = f"{at // len(names)}.{names[at % len(names)]}_proj"
                tensors += [(f"{prefix}.{name}", each) for name, each in parts.items()]
        list(self._moe.load_weights(tensors))

    def finish_loading(self) -> None:
        with configs.set_current_vllm_config(self._config):
            for layer in (*self._linears, self._moe.routed_experts):
                layer.quant_method.process_weights_after_loading(layer)

    def run_experts(self, x: Tensor, logits: Tensor) -> Tensor:
        with set_forward_context(None, self._config):
            output: Tensor = self._moe(x, logits)
        return output
