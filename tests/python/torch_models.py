"""Small models of transformers, with random weights."""

import torch
import transformers
from torch_support import randn

SIZES = {
    "vocab_size": 96,
    "hidden_size": 256,
    "intermediate_size": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "num_experts_per_tok": 2,
}


def build(config, device):
    model = transformers.AutoModelForCausalLM.from_config(
        config, dtype=torch.bfloat16, experts_implementation="eager"
    )
    for seed, parameter in enumerate(model.parameters()):
        if parameter.ndim > 1:
            parameter.data = randn(*parameter.shape, device="cpu", seed=seed) / 16
    return model.to(device).eval().requires_grad_(False)


def qwen3_moe(device, **changes):
    sizes = {**SIZES, "moe_intermediate_size": 128, "num_experts": 5, **changes}
    return build(transformers.Qwen3MoeConfig(**sizes), device)


def gpt_oss(device):
    return build(transformers.GptOssConfig(**SIZES, num_local_experts=5), device)
