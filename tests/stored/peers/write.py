"""Writes tiny checkpoints with other projects' quantizers, and fingerprints of their weights."""

import json
import re
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

COMMON = dict(
    vocab_size=32,
    hidden_size=128,
    intermediate_size=64,
    num_hidden_layers=1,
    num_attention_heads=2,
    num_key_value_heads=1,
    head_dim=32,
    max_position_embeddings=128,
    tie_word_embeddings=True,
    bos_token_id=1,
    eos_token_id=2,
    pad_token_id=0,
)
QWEN = dict(model_type="qwen3_moe", num_experts=2, num_experts_per_tok=2, moe_intermediate_size=64)
# Attention has edge blocks.
QWEN_BLOCKS = QWEN | dict(hidden_size=256, head_dim=80, moe_intermediate_size=128)
# transformers drops an expert's scale axes of length 1 on saving, and then cannot load the file.
QWEN_WIDE = QWEN_BLOCKS | dict(num_attention_heads=1, head_dim=128, moe_intermediate_size=256)
LLAMA = dict(model_type="llama", head_dim=64, intermediate_size=128)
LLAMA4 = dict(model_type="llama4_text", num_local_experts=2)
GPT_OSS = dict(
    model_type="gpt_oss",
    num_local_experts=2,
    num_experts_per_tok=2,
    hidden_size=96,
    max_position_embeddings=131072,
)


def random_model(settings):
    """Magnitudes differ between matrices, experts, rows and blocks, so that a lost scale shows."""

    def gains(*shape):
        return torch.empty(shape).uniform_(-1, 1).exp2()

    config = AutoConfig.for_model(**COMMON | settings)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for weight in model.parameters():
        if weight.ndim == 1:
            weight.copy_(gains(len(weight)))
            continue
        *experts, rows, columns = weight.shape
        values = 0.03 * torch.randn(weight.shape) * gains(*experts, 1, 1)
        for height, width in (1, columns), (1, 16), (64, 128):
            grid = gains(*experts, rows, columns)[..., torch.arange(rows) // height, :]
            values *= grid[..., torch.arange(columns) // width]
        weight.copy_(values)
    return model


def random_tokens():
    return torch.randint(COMMON["vocab_size"], (4, 32))


def stack_experts(weights, transposed=False):
    """Turns one matrix for each expert and projection into transformers' stacked parameters."""
    stacked = {name: w for name, w in weights.items() if not re.search(r"experts\.\d", name)}
    for name in weights:
        if name.endswith("experts.0.down_proj.weight"):
            prefix = name.removesuffix(".0.down_proj.weight")
            gate, up, down = (
                torch.stack([weights[f"{prefix}.{e}.{part}_proj.weight"] for e in range(2)])
                for part in ("gate", "up", "down")
            )
            for part, w in ("gate_up", torch.cat([gate, up], 1)), ("down", down):
                stacked[f"{prefix}.{part}_proj"] = w.mT if transposed else w
    return stacked


def llm_compressor(scheme, source, folder):
    from compressed_tensors import ModelCompressor
    from llmcompressor import oneshot
    from llmcompressor.modeling.moe.linearize import load_quantizable_moe
    from llmcompressor.modifiers.quantization import QuantizationModifier

    with load_quantizable_moe():
        model = AutoModelForCausalLM.from_pretrained(source)
    ignore = ["lm_head", "re:.*mlp.gate$", "re:.*router$"]
    recipe = QuantizationModifier(targets="Linear", scheme=scheme, ignore=ignore)
    samples = torch.utils.data.DataLoader([{"input_ids": row} for row in random_tokens()])
    # The samples are tokens already, but oneshot wants a tokenizer.
    tokenizer = transformers.ByT5Tokenizer()
    calibration = dict(dataset=samples) if scheme in ("FP8", "NVFP4") else {}
    oneshot(model=model, recipe=recipe, processor=tokenizer, **calibration)
    model.save_pretrained(folder, save_compressed=True)
    ModelCompressor.from_pretrained_model(model).decompress_model(model)
    weights = {
        f"{name}.weight": module.weight
        for name, module in model.named_modules()
        if hasattr(module, "quantization_scheme")
    }
    return stack_experts(weights, transposed=model.config.model_type == "llama4_text")


def modelopt(scheme, source, folder):
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor

    model = AutoModelForCausalLM.from_pretrained(source)
    mtq.quantize(model, getattr(mtq, f"{scheme}_DEFAULT_CFG"), lambda m: m(random_tokens()))
    export_hf_checkpoint(model, export_dir=folder)
    tensors = load_file(folder / "model.safetensors")
    weights = {}
    for name, codes in tensors.items():
        if (scale := tensors.get(f"{name}_scale")) is None:
            continue
        rows, columns = codes.shape
        if scheme == "FP8":
            weights[name] = FP8QTensor(codes.shape, torch.float32, codes).dequantize(scale=scale)
        else:
            weights[name] = NVFP4QTensor((rows, 2 * columns), torch.float32, codes).dequantize(
                scale=scale, double_scale=tensors[f"{name}_scale_2"], block_sizes={-1: 16}
            )
    return stack_experts(weights)


def load_dequantized(folder, config, pattern):
    model, info = AutoModelForCausalLM.from_pretrained(
        folder, quantization_config=config, dtype=torch.float32, output_loading_info=True
    )
    assert not any(info.values()), info
    return {name: w for name, w in model.named_parameters() if re.search(pattern, name)}


def transformers_fp8(scale_fmt, source, folder):
    from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

    config = partial(transformers.FineGrainedFP8Config, scale_fmt=scale_fmt)
    # The check asks for a GPU, which only the forward pass needs.
    with mock.patch.object(FineGrainedFP8HfQuantizer, "validate_environment"):
        model = AutoModelForCausalLM.from_pretrained(source, quantization_config=config())
    model.save_pretrained(folder)
    return load_dequantized(folder, config(dequantize=True), r"_proj(\.weight)?$")


def gpt_oss_layout(_, source, folder):
    """Random codes and scales, as transformers' MXFP4 quantizer needs kernels from the hub."""
    tensors = load_file(source / "model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, columns, rows = tensors.pop(name).shape
        shape = experts, rows, columns // 32
        tensors[f"{name}_blocks"] = torch.randint(256, (*shape, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(118, 124, shape, dtype=torch.uint8)
    config = json.loads((source / "config.json").read_text())
    skipped = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "lm_head"]
    config["quantization_config"] = transformers.Mxfp4Config(skipped).to_dict()
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return load_dequantized(folder, transformers.Mxfp4Config(dequantize=True), r"_proj$")


CHECKPOINTS = {
    "llmcompressor-fp8-dynamic": (llm_compressor, "FP8_DYNAMIC", QWEN),
    "llmcompressor-fp8-static": (llm_compressor, "FP8", QWEN),
    "llmcompressor-fp8-block": (llm_compressor, "FP8_BLOCK", QWEN_BLOCKS),
    "llmcompressor-nvfp4": (llm_compressor, "NVFP4", QWEN),
    "llmcompressor-nvfp4a16": (llm_compressor, "NVFP4A16", QWEN),
    "llmcompressor-mxfp4": (llm_compressor, "MXFP4", QWEN),
    "llmcompressor-mxfp8": (llm_compressor, "MXFP8", QWEN),
    "llmcompressor-llama4-fp8-dynamic": (llm_compressor, "FP8_DYNAMIC", LLAMA4),
    "llmcompressor-w4a16": (llm_compressor, "W4A16", LLAMA),
    "modelopt-fp8": (modelopt, "FP8", QWEN),
    "modelopt-nvfp4": (modelopt, "NVFP4", QWEN),
    "transformers-fp8": (transformers_fp8, "float", QWEN_WIDE),
    "transformers-fp8-ue8m0": (transformers_fp8, "ue8m0", QWEN_WIDE),
    "gpt-oss-mxfp4": (gpt_oss_layout, None, GPT_OSS),
}


def fingerprint(w):
    rows, columns = (torch.arange(n, dtype=torch.float32).mul(0.7).sin() for n in w.shape[-2:])
    return w.float() @ columns, rows @ w.float()


@torch.no_grad()
def write(name):
    quantize, scheme, settings = CHECKPOINTS[name]
    folder = Path(__file__).parent / name
    shutil.rmtree(folder, ignore_errors=True)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as source:
        random_model(settings).save_pretrained(source)
        weights = quantize(scheme, Path(source), folder)
    for path in folder.iterdir():
        if path.name not in ("config.json", "hf_quant_config.json", "model.safetensors"):
            path.unlink()
    torch.save({key: fingerprint(w) for key, w in weights.items()}, folder / "expected.pt")
    print(f"{name}: {len(weights)} weights, dequantized to", *{w.dtype for w in weights.values()})


if __name__ == "__main__":
    # One checkpoint for each process, as the tools patch transformers and do not undo it.
    write(sys.argv[1])
