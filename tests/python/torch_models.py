"""Small models of transformers, with random weights."""

import warnings

import torch
import transformers
from stored_support import pattern
from torch import nn
from torch.nn.utils import prune
from torch_support import randn
from transformers.models.falcon.modeling_falcon import FalconLinear
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts
from transformers.models.llama4.modeling_llama4 import Llama4TextExperts
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeExperts
from transformers.pytorch_utils import Conv1D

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


def gpt_oss(device, experts=5):
    return build(transformers.GptOssConfig(**SIZES, num_local_experts=experts), device)


def assorted_layers(seed=0):
    """Layers of which the first release replaced others than today. stored/v1 has their states."""
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_local_experts": 2}
    qwen3 = transformers.Qwen3MoeConfig(
        hidden_size=32, moe_intermediate_size=32, num_experts=2, experts_implementation="eager"
    )
    gpt_oss = transformers.GptOssConfig(**sizes, experts_implementation="eager")
    layers = nn.ModuleDict(
        {
            **{name: nn.Linear(32, 32) for name in ("linear", "lora_A", "pruned", "normed")},
            "conv1d": Conv1D(32, 32),
            "subclass": FalconLinear(32, 32, bias=False),
            "experts": Qwen3MoeExperts(qwen3),
            "tied_experts": GptOssExperts(gpt_oss),
            "llama4": Llama4TextExperts(transformers.Llama4TextConfig(**sizes)),
        }
    ).bfloat16()
    for index, parameter in enumerate(layers.parameters()):
        parameter.data = randn(*parameter.shape, device="cpu", seed=seed + index) / 6
    layers.shared = nn.Parameter(layers.tied_experts.down_proj_bias.detach())
    layers.tied_experts.down_proj_bias = layers.shared
    prune.l1_unstructured(layers.pruned, "weight", 0.5)
    with warnings.catch_warnings(action="ignore"):
        nn.utils.weight_norm(layers.normed)
    return layers.eval()


@torch.no_grad()
def outputs_of(layers, device="cpu"):
    x = torch.from_numpy(pattern(4, 32)).to(device, torch.bfloat16)
    ids = torch.tensor([[0, 1], [1, 0]] * 2, device=device)
    routing = ids, x[:, :2].abs()
    return {
        name: layer(x, *routing * name.endswith("experts")).cpu() for name, layer in layers.items()
    }
