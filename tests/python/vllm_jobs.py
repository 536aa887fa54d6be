"""What vllm_rank.py runs."""

import contextlib
import gc
import logging.handlers
import pickle
import traceback
from unittest import mock

import torch
from torch.nn import functional
from torch_support import randn
from vllm import _custom_ops, distributed
from vllm import config as configs
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers import activation as activations
from vllm.model_executor.layers.fused_moe import layer as moe_layers
from vllm.model_executor.layers.fused_moe.modular_kernel import FusedMoEKernel
from vllm.model_executor.layers.fused_moe.prepare_finalize.batched import BatchedPrepareAndFinalize
from vllm.model_executor.layers.linear import ReplicatedLinear
from vllm.model_executor.layers.quantization import get_quantization_config
from vllm.model_executor.model_loader import get_model
from vllm.model_executor.models import ModelRegistry
from vllm.platforms import current_platform
from vllm.v1.worker.workspace import init_workspace_manager

import tilecast
from tilecast.torch.modules import _buffers

DEVICE = current_platform.device_type
MOST_TOKENS = 24
FusedMoE = getattr(moe_layers, "FusedMoEFactory", None) or moe_layers.FusedMoE
LOG = logging.handlers.BufferingHandler(1000)


def _top_k(weights, ids, _, logits, renormalize=False, *__, **___):
    """In place of vLLM's kernel."""
    shares, chosen = logits.float().softmax(-1).topk(ids.shape[1])
    weights.copy_(shares / shares.sum(-1, keepdim=True) if renormalize else shares)
    ids.copy_(chosen)


def _config(model=None, ranks=1, parallel=(), **options):
    length = {"max_model_len": MOST_TOKENS, "max_num_batched_tokens": MOST_TOKENS}
    parallel = {
        "tensor_parallel_size": ranks,
        "distributed_executor_backend": "mp",
        **dict(parallel),
    }
    return configs.VllmConfig(
        **{"model_config": model} if model else {},
        # FlashAttention takes neither every head size nor, before version 3, gpt-oss's sinks.
        attention_config=configs.AttentionConfig(backend="TRITON_ATTN"),
        device_config=configs.DeviceConfig(DEVICE),
        parallel_config=configs.ParallelConfig(**parallel),
        scheduler_config=configs.SchedulerConfig(
            **length, is_encoder_decoder=False, max_num_seqs=1
        ),
        **options,
    )


def _model_config(folder, **options):
    return configs.ModelConfig(
        str(folder),
        skip_tokenizer_init=True,
        enforce_eager=True,
        max_model_len=MOST_TOKENS,
        **options,
    )


def start(folder, rank, ranks):
    logging.getLogger("vllm.tilecast").addHandler(LOG)
    logging.getLogger("vllm").setLevel(logging.INFO)  # As its command does.
    if not current_platform.is_cuda():
        _custom_ops.topk_softmax = _top_k
    _buffers.REPACKING_DEVICES = (DEVICE,)
    # Otherwise it starts a process to look at each.
    for name in (
        "Qwen3MoeForCausalLM",
        "GptOssForCausalLM",
        "LlamaForCausalLM",
        "Llama4ForCausalLM",
    ):
        ModelRegistry.register_model(name, ModelRegistry.models[name].load_model_cls())
    gc.freeze()  # It collects garbage for each model.
    with configs.set_current_vllm_config(_config(ranks=ranks)):
        distributed.init_distributed_environment(ranks, rank, f"file://{folder}/store", 0, "gloo")
        distributed.initialize_model_parallel(ranks)
    init_workspace_manager(torch.device(DEVICE))


def method_of(folder, asked):
    LOG.flush()
    method = _model_config(folder, quantization=asked).quantization
    return {"method": method, "log": [each.getMessage() for each in LOG.buffer]}


def _without_bias(result):
    return result[0] if isinstance(result, tuple) else result


def _in_graph(call, *inputs):
    """Captures with other inputs, and so with other experts, than it replays with."""
    graph, held = torch.cuda.CUDAGraph(), [each.flip(0) for each in inputs]
    try:
        with torch.cuda.graph(graph):
            results = call(*held)
    except RuntimeError:  # The eager results still count.
        return traceback.format_exc()
    graph.replay()
    for each, values in zip(held, inputs, strict=True):
        each.copy_(values)
    graph.replay()
    return [each.clone() for each in results]


def run_model(folder, x, parallel=(), runs=True, compiles=False, **options):
    """The results of the first layer's projections and of its MLP."""
    LOG.flush()
    ranks = distributed.get_tensor_model_parallel_world_size()
    model = _model_config(folder, quantization="tilecast", dtype=x.dtype)
    config = _config(model, ranks, parallel, **options)
    config.quant_config = pickle.loads(pickle.dumps(config.quant_config))  # As workers get it.
    with configs.set_current_vllm_config(config):
        model = get_model(vllm_config=config)
    layer = model.model.layers[0]
    log = [each.getMessage() for each in LOG.buffer]
    if not runs:
        return {"log": log}
    attention = getattr(layer, "self_attn", None) or layer.attn
    mlp = getattr(layer, "mlp", None) or layer.feed_forward

    def project(x):
        qkv = _without_bias(attention.qkv_proj(x))
        return qkv, _without_bias(
            attention.o_proj(qkv[:, : attention.o_proj.input_size_per_partition].contiguous())
        )

    def run(x):
        with set_forward_context(None, config):
            return [*project(x), mlp(x.clone())]

    before = tilecast.counters()
    with torch.inference_mode():
        x = x.to(DEVICE, copy=True)
        found = dict(zip(("qkv", "o", "mlp"), run(x), strict=True))
        for count in (1, MOST_TOKENS):
            run(x[:1].repeat(count, 1))
        found["finds_kernels"] = tilecast.counters() != before
        found["o_weight"] = attention.o_proj.weight.clone()
        if DEVICE == "cuda" and ranks == 1:
            found["in_graph"] = _in_graph(run, x)
        if compiles:
            # vLLM traces once, and then drops all guards.
            torch._dynamo.mark_dynamic(traced := x.repeat(2, 1), 0)
            compiled = torch.compile(project, fullgraph=True, backend="aot_eager")
            compiled(traced)
            with torch.compiler.set_stance("fail_on_recompile"):
                found["compiled"] = compiled(x)
    whole = found["o_weight"].repeat(1, ranks)
    with contextlib.suppress(Exception):
        model.load_weights([("model.layers.0.self_attn.o_proj.weight", whole)])
        found["reloads"] = True
    return found | {"log": log}


def run_with_own_loaders():
    """As Mamba-2 replaces a loader, and as DeepSeek-V3.2 has a layer dequantized."""
    codes = randn(32, 128, device="cpu").to(torch.float8_e4m3fn)
    found = {"values": codes.bfloat16() * 2}
    quantized = {"weight": codes, "weight_scale": torch.tensor(2.0)}

    def loaded(layer, tensors):
        for name, tensor in tensors.items():
            getattr(layer, name).weight_loader(getattr(layer, name), tensor)
        layer.quant_method.process_weights_after_loading(layer)
        return layer.weight.detach().clone()

    def build(**options):
        with torch.device(DEVICE):
            return ReplicatedLinear(128, 32, False, params_dtype=torch.bfloat16, **options)

    with configs.set_current_vllm_config(_config()):
        config = get_quantization_config("tilecast").from_config({"quant_method": "fp8"})
        layer = build(quant_config=config)
        for part in (layer.weight, layer.weight_scale):
            part.weight_loader = lambda parameter, rows: parameter.data.copy_(rows.flip(0))
        found["replaced"] = loaded(layer, quantized)
        with contextlib.suppress(ModuleNotFoundError):
            from vllm.model_executor.layers.quantization.dequant_linear import bf16_linear

            found["codes"] = loaded(bf16_linear(build, config), quantized)
            found["plain"] = loaded(bf16_linear(build, config), {"weight": found["values"]})
    return found


def build_layers(load_format="auto", offload_group_size=0, lora=False, eplb=False):
    """Whose methods a linear layer and experts get. vLLM's own need no GPU, as it ignores both."""
    LOG.flush()
    config = _config(
        ranks=distributed.get_tensor_model_parallel_world_size(),
        load_config=configs.LoadConfig(load_format),
    )
    # Afterwards, since vLLM allows these only with a model or on a GPU.
    config.offload_config.prefetch.offload_group_size = offload_group_size
    config.lora_config = configs.LoRAConfig() if lora else None
    config.parallel_config.enable_eplb = eplb
    settings = {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "ignored_layers": ["linear", "mlp.experts"],
    }
    with configs.set_current_vllm_config(config), torch.device(DEVICE):
        quant_config = get_quantization_config("tilecast").from_config(settings)
        common = {"params_dtype": torch.bfloat16, "quant_config": quant_config}
        linear = ReplicatedLinear(64, 32, prefix="linear", **common)
        experts = FusedMoE(4, 2, 64, 64, prefix="mlp.experts", enable_eplb=eplb, **common)
    methods = (each.quant_method for each in (linear, experts.routed_experts))
    return {
        "owners": [type(each).__module__.partition(".")[0] for each in methods],
        "log": [each.getMessage() for each in LOG.buffer],
    }


def _activation(name, swiglu_limit=None, swiglu_alpha=1.0, swiglu_beta=0.0, **situ):
    """vLLM's own, in PyTorch."""
    if name.endswith("_no_mul"):
        return {"relu2": lambda x: x.relu().square(), "silu": functional.silu}[name[:-7]]
    if name in ("silu", "swigluoai_uninterleave") and swiglu_limit:
        return activations.SiluAndMulWithClamp(swiglu_limit, swiglu_alpha, swiglu_beta)
    if name == "situ":
        return activations.SituAndMul(*situ.values())
    return {
        "silu": activations.SiluAndMul,
        "gelu": activations.GeluAndMul,
        "gelu_tanh": lambda: activations.GeluAndMul("tanh"),
        "swigluoai": activations.SwigluOAIAndMul,
        "swiglustep": activations.SwigluStepAndMul,
    }[name]()


def run_experts(activation="silu", numbers=(), parallel=(), batched=False, **options):
    """A layer of BF16 experts in a quantized checkpoint, and what it should give."""
    experts, hidden, width, tokens = 4, 64, 80, 7
    on_input, gated = options.get("apply_router_weight_on_input"), "no_mul" not in activation
    top_k, ranks = 1 if on_input else 2, distributed.get_tensor_model_parallel_world_size()
    first = randn(experts, width * (1 + gated), hidden, device="cpu", seed=1)
    down, x = (
        randn(experts, hidden, width, device="cpu", seed=2),
        randn(tokens, hidden, device=DEVICE),
    )
    logits = randn(tokens, experts, device=DEVICE, seed=3, dtype=torch.float32)
    shares, ids = logits.softmax(1).topk(top_k)
    ids[2] = -1  # As vLLM marks padding.
    config = _config(ranks=ranks, parallel=parallel)
    if not gated and hasattr(moe_layers, "FusedMoEFactory"):
        options["ckpt_names"] = "up_proj", "down_proj", None
    # vLLM builds experts with no gate only for a GPU.
    gpu = mock.Mock(wraps=current_platform, is_cuda_alike=lambda: True)
    as_on_a_gpu = mock.patch("vllm.model_executor.layers.fused_moe.config.current_platform", gpu)
    with configs.set_current_vllm_config(config), torch.device(DEVICE), as_on_a_gpu:
        quant_config = get_quantization_config("tilecast").from_config({"quant_method": "fp8"})
        layer = FusedMoE(
            *(experts, top_k, hidden, width),
            params_dtype=torch.bfloat16,
            quant_config=quant_config,
            prefix="experts",
            activation=activation,
            **dict(numbers),
            **options,
        ).routed_experts
    with configs.set_current_vllm_config(config):
        stacks = [("gate_up_proj" if gated else "up_proj", first), ("down_proj", down)]
        list(layer.load_weights(stacks))
        method = layer.quant_method
        method.process_weights_after_loading(layer)
        if batched:
            local = layer.local_num_experts
            dispatcher = BatchedPrepareAndFinalize(8, local, 1, layer.moe_config.ep_rank)
            ours = type(method.moe_kernel.fused_experts)(
                layer.tilecast,
                layer.moe_config,
                method.moe_quant_config,
                dispatcher,
                layer.expert_map,
            )
            method.moe_kernel = FusedMoEKernel(dispatcher, ours)
        function = _activation(activation, **dict(numbers))
        function = getattr(function, "forward_native", function)

    def run(x, shares, ids):
        with set_forward_context(None, config):
            return [layer.forward_modular(x.clone(), shares, ids.int())]

    with torch.inference_mode():
        found = {"found": run(x, shares, ids)[0], "expert_map": layer.expert_map}
        if DEVICE == "cuda" and not batched:  # That dispatcher waits for the GPU.
            found["in_graph"] = _in_graph(run, x, shares, ids)
    inputs = x.float()[:, None] * (shares[..., None] if on_input else 1)
    first, down = (each.to(DEVICE)[ids].float() for each in (first, down))
    rows = (down @ function((first @ inputs[..., None])[..., 0])[..., None])[..., 0]
    wanted = (rows * ((1 if on_input else shares) * (ids >= 0))[..., None]).sum(1)
    return found | {"wanted": wanted}
