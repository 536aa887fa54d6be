"""A tiny model of each architecture in transformers, with random weights and an input.

Each matrix, 128x128 block and row has a magnitude of its own, so a lost or misplaced quantization
scale shows in the output. Attention is soft and a token takes every expert, so rounding does not.
"""

import copy
import dataclasses
import importlib
import inspect
import math
import re
from pathlib import Path

import torch
import transformers
from transformers.models.auto import modeling_auto
from transformers.pytorch_utils import Conv1D

KINDS: list[str] = Path(__file__).with_suffix(".txt").read_text().split()

BLOCK = 128
TOKENS = 8
VOCABULARY = 256
SPECIAL_TOKENS = 32
EXPERTS = 2
IMAGE = 32

# The heads, in order of preference.
HEADS = [
    getattr(modeling_auto, f"MODEL_{task}MAPPING_NAMES")
    for task in (
        "FOR_IMAGE_TEXT_TO_TEXT_",
        "FOR_SEQ_TO_SEQ_CAUSAL_LM_",
        "FOR_SPEECH_SEQ_2_SEQ_",
        "FOR_CTC_",
        "FOR_MASKED_LM_",
        "FOR_CAUSAL_LM_",
        "FOR_IMAGE_CLASSIFICATION_",
        "FOR_AUDIO_CLASSIFICATION_",
        "",
    )
]
CLASSES = {"clip": "CLIPModel", "siglip": "SiglipModel", "step3p5": "Step3p7TextModel"}

# A pattern for the whole name of a numeric config field, and its value. The first match wins.
SIZES = {
    r"(\w+_)?(?<!type_)(?<!mel_)vocab_size(_per_layer_input)?": VOCABULARY,
    r"(num|n|moe_num)_(local_|routed_)?experts": EXPERTS,
    r"num_experts_per_tok(en)?|moe_topk|moe_top_k|moe_k|top_k_experts": EXPERTS,
    r"(n|num|moe_num)_shared_experts|n_groups?|topk_group|mamba_n_?groups": 1,
    r"num_dense_layers|moe_layer_start_index": 1,
    r"(moe|shared|expert|share)_\w*(intermediate_size|hidden_size|dim)": 128,
    r"(\w+_)?(intermediate_size(_mlp)?|ffn_dim|ffn_hidden_size)|d_ff|dff|n_inner|d_inner": 256,
    r"mlp_dim|hidden_dim|dim_ff|feed_forward_size": 256,
    r"(\w+_)?hidden_size(_per_layer_input)?|d_model|n_embd|dim|emb_dim|(\w+_)?embed_dim": 128,
    r"\w+_lora_rank|(in|out)?(put_)?embedding_(size|dim)|projection_(dim|size)": 128,
    r"word_embed_proj_dim|classifier_proj_size|pooler_output_size|lru_width|d_embed": 128,
    r"mamba_(n|num)_heads|n_mamba_heads": 4,
    r"(\w+_)?(attention|key_value|kv|query|key|value)_heads|(\w+_)?(num|n)_heads?": 2,
    r"v_head_dim|index_head_dim": 64,
    r"qk_head_dim": 128,
    r"(\w+_)?head_(dim|size)|d_kv|(mamba_)?d_head|dim_head|kv_channels|query_pre_attn_scalar": 64,
    r"rotary_dim": 32,
    r"(ssm_)?state_size|mamba_d_state|(mamba_)?chunk_size": 16,
    r"(\w+_)?num_hidden_layers|((num|n)_)?layers|n_layer|(num_)?(en|de)coder_layers|depth": 2,
    r"num_nextn_predict_layers|num_mtp_layers|num_kv_shared_layers": 0,
    r"max_position_embeddings|n_positions|max_seq_len": 256,
    r"image_size": IMAGE,
    r"patch_size": 8,
    r"num_conv_pos_embeddings": 16,
    r"(embedding|residual|lm_head|logits_mup_width)_multiplier|logits?_scal(e|ing)": 1.0,
    r"route_scale|\w*routed_scaling_factor|scale_emb": 1.0,
    r"attention_multiplier": 0.125,
    r"router_jitter_noise": 0.0,
    # With a small epsilon, a norm right after a projection hides that projection's scale.
    r"rms_norm_eps|post_norm_eps": 0.25,
}
# Other fields that default to None stay so: the config derives them, or the feature is off.
REQUIRED = r"num_key_value_heads|head_dim|(num|n)_(local_|routed_)?experts(_per_tok)?|top_k_experts"
LAYER_LISTS = ("layer_types", "mlp_layer_types", "layers_block_type")


def _mrope(*sections):
    return {"rope_parameters": {"rope_type": "default", "mrope_section": list(sections)}}


HYBRID = ["linear_attention", "full_attention"]
STAGES = {"depths": [1, 1], "num_heads": [2, 4], "patch_size": 4, "window_size": 4}

# Config fields by model types, for what the rules above cannot know.
OVERRIDES = {
    "bamba": {"attn_layer_indices": [1]},
    "clip_text_model": {"eos_token_id": 2},  # pools at the largest token, not at the first
    "codegen": {"n_head": 4},
    "convnext convnextv2": {"num_stages": 2, "hidden_sizes": [128, 128], "depths": [1, 1]},
    "dbrx": {
        "attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"ffn_hidden_size": 128, "moe_num_experts": EXPERTS, "moe_top_k": EXPERTS},
    },
    "deepseek_v4": {
        "num_key_value_heads": 1,
        "o_groups": 2,
        "head_dim": 128,
        "compress_rates": {"compressed_sparse_attention": 2, "heavily_compressed_attention": 4},
    },
    "donut-swin swin swinv2": STAGES,
    "dots1": {"n_shared_experts": 1},
    "ernie4_5_vl_moe_text": {"moe_intermediate_size": [128, 128], **_mrope(12, 12, 8)},
    "falcon_h1": {"mamba_d_ssm": 256},
    "fsmt": {"use_cache": False},
    "funnel": {"block_sizes": [1, 1]},
    "gemma4_text": {"enable_moe_block": True, "moe_intermediate_size": 128, "global_head_dim": 128},
    "glm4v_moe_text": _mrope(4, 6, 6),
    "glm5_next_text": {"qk_nope_head_dim": 64, "index_kpool": 4},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "granitemoehybrid": {"layer_types": HYBRID},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2 lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "llama4_vision_model": dict.fromkeys(
        ["vision_output_dim", "projector_input_dim", "projector_output_dim"], 128
    ),
    "longcat_flash": {"num_layers": 1, "zero_expert_num": 1, "moe_topk": EXPERTS + 1},
    "mamba2": {"num_heads": 4},
    "mimo_v2_flash": {"num_attention_heads": 4},
    "moonshine_streaming": {"num_key_value_heads": 2},
    "muse_glimmer_text": {"qk_scale_factor": 0.5},
    "nllb-moe": {"encoder_sparse_step": 2, "decoder_sparse_step": 2},
    "paddleocr_vl_text qwen2_vl_text qwen2_5_vl_text qwen2_5_omni_text": _mrope(8, 12, 12),
    "qwen4_exp_text": {
        "hc_lowrank": 128,
        "indexer_n_heads": 1,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 64,
        "indexer_budget": 16,
        "indexer_compress_ratio": 2,
    },
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "step3p5": {
        "swiglu_limits": [0.0, 0.5],
        "sliding_window": 4,
        "layer_types": ["full_attention", "sliding_attention"],
        "mlp_layer_types": ["dense", "sparse"],
    },
    # These two route a token to one expert only, so they get no choice.
    "switch_transformers": {
        "num_experts": 1,
        "num_sparse_encoder_layers": 1,
        "num_sparse_decoder_layers": 1,
    },
    "zaya": {"num_experts": 1, "num_experts_per_tok": 1},
    "wav2vec2-bert wav2vec2-conformer esm": {"vocab_size": VOCABULARY, "pad_token_id": 0},
    "whisper": {"max_source_positions": 8, "suppress_tokens": None, "begin_suppress_tokens": None},
    "xmod": {"default_language": "en_XX"},
    "yolos": {"image_size": [IMAGE, IMAGE]},
    "zamba": {"num_hidden_layers": 3, "layers_block_type": ["linear_attention", *["hybrid"] * 2]},
}


def _shrunk(name, value):
    """The tiny value of a config field, or None to leave it alone."""
    if re.search(r"token_(id|index)$|^(pad|bos|eos)_index$", name):
        token = value[0] if value and isinstance(value, list | tuple) else value
        if isinstance(token, int) and token >= SPECIAL_TOKENS:
            return 3 + token % (SPECIAL_TOKENS - 3)
    elif name == "first_k_dense_replace":
        return 1
    elif name == "scale_embedding":
        return False
    elif name == "conv_dim" and isinstance(value, list | tuple):
        return [128] * len(value)
    elif (type(value) in (int, float) and value) or (
        value is None and re.fullmatch(REQUIRED, name)
    ):
        for pattern, size in SIZES.items():
            if re.fullmatch(pattern, name):
                return size
    return None


def _settings(default):
    """The arguments that make a tiny config of the same class as `default`."""
    fields = {field.name: field.default for field in dataclasses.fields(default)}
    settings = {}
    for name, value in fields.items():
        part = getattr(default, name, None) if name in default.sub_configs else None
        if isinstance(part, transformers.PreTrainedConfig):
            settings[name] = {"model_type": part.model_type, **_settings(part)}
        elif (size := _shrunk(name, value)) is not None:
            settings[name] = size

    # One layer of each type, in the order of the full model.
    types = {
        name: list(dict.fromkeys(getattr(default, name)))
        for name in LAYER_LISTS
        if name in fields and getattr(default, name, None)
    }
    layers = max([2, *map(len, types.values())])
    for name, distinct in types.items():
        settings[name] = (distinct * layers)[:layers]
    if types and "num_hidden_layers" in fields:
        settings["num_hidden_layers"] = layers
    if "linear_conv_kernel_dim" in fields or default.model_type == "zamba":
        settings["rms_norm_eps"] = 1e-3  # their norms see small values
    for kinds, overrides in OVERRIDES.items():
        if default.model_type in kinds.split():
            settings |= copy.deepcopy(overrides)
    return settings


def _architecture(kind):
    """The model's class and its tiny config."""
    name = CLASSES.get(kind) or next(head[kind] for head in HEADS if kind in head)
    name = name if isinstance(name, str) else name[0]
    config_class = transformers.CONFIG_MAPPING[kind]
    config = config_class(**_settings(config_class()))
    if "Classification" in name:
        config.num_labels = 128
    package = importlib.import_module(config_class.__module__.rpartition(".")[0])
    return getattr(package, name, None) or getattr(transformers, name), config


def _magnitudes(span, *shape):
    """Factors from 1 to `span`, evenly spaced in their logarithm and shuffled."""
    count = math.prod(shape)
    return span ** torch.linspace(0, 1, count)[torch.randperm(count)].view(shape)


def _matrices(shape):
    """Matrices of unit mean square, with uneven experts, blocks and rows."""
    *experts, rows, columns = shape
    blocks = _magnitudes(2.2, *experts, math.ceil(rows / BLOCK), math.ceil(columns / BLOCK))
    blocks = blocks.repeat_interleave(BLOCK, -2).repeat_interleave(BLOCK, -1)
    values = torch.randn(shape) * blocks[..., :rows, :columns] * _magnitudes(3, *experts, rows, 1)
    return values / values.square().mean().sqrt()


def _fan_in(module, name, parameter):
    """The input width of a linear layer, router or stack of experts; None for other parameters."""
    class_name = type(module).__name__
    if parameter.ndim < 2 or re.search("bias|probe", name):
        return None
    if isinstance(module, Conv1D):
        return parameter.shape[0]
    if isinstance(module, torch.nn.Linear) or re.search("Rout|Gat(e|ing)|Multihead", class_name):
        return parameter.shape[-1]
    if re.search("Expert|Mo[eE]|Linear|MLP", class_name):
        # Experts are stored either way round, and their input is never the wider side.
        return max(min(parameter.shape[-2:]), min(BLOCK, parameter.shape[-1]))
    return None


def _query_gain(model, path):
    """The factor on a query projection or norm that keeps the attention logits small."""
    owner, _, name = path.rpartition(".")
    if not re.fullmatch(r"q|q_(b_)?proj|q_lin|query(_proj)?|q_(layer_?)?norm", name):
        return 1.0
    attention = model.get_submodule(owner)
    if "norm" not in name and hasattr(attention, "q_norm"):
        return 1.0
    unscaled = hasattr(attention, "has_relative_attention_bias")  # T5 and its relatives
    unscaled |= getattr(attention, "scaling", None) == 1
    return 0.125 if unscaled else 1.0


def _draw(model, path, module, name, parameter):
    if fan_in := _fan_in(module, name, parameter):
        gain = 0.75 * 2 ** (torch.rand(()) - 0.5) * _query_gain(model, path)
        return _matrices(parameter.shape) * gain / fan_in**0.5
    if isinstance(module, torch.nn.Embedding):
        if "Sinusoid" in type(module).__name__:
            return parameter
        scale = 128**0.5 if model.config.model_type in ("ctrl", "t5gemma") else 1
        return 0.7 * torch.randn(parameter.shape) / float(getattr(module, "embed_scale", scale))
    if isinstance(module, torch.nn.modules.conv._ConvNd) and name == "weight":
        return torch.randn(parameter.shape) / parameter[0].numel() ** 0.5
    noise = 0.1 * torch.randn(parameter.shape)
    if "Norm" in type(module).__name__ and "bias" not in name:
        # Adding suits both the norms that multiply by w and those that multiply by 1 + w.
        return parameter + _query_gain(model, path) * (1 + noise) - 1
    if re.search("lambda_?[12]$|gamma|layer_?scale|attn_gate|mlp_gate", f"{path}.{name}"):
        return 0.8 + noise
    if name == "A_log":
        return noise - 2  # a state that lasts for several tokens
    if name in ("bias", "dt_bias") or not parameter.any():
        return noise
    return parameter


def _randomize(model):
    drawn = set()
    for path, module in model.named_modules():
        for name, parameter in module.named_parameters(recurse=False):
            if parameter.is_floating_point() and id(parameter) not in drawn:
                drawn.add(id(parameter))
                parameter.copy_(_draw(model, path, module, name, parameter))
        # Hash routing reads each token's experts from a table.
        if hasattr(module, "tid2eid"):
            module.tid2eid.copy_(torch.arange(EXPERTS))


def build(kind, dtype=torch.bfloat16) -> transformers.PreTrainedModel:
    """The tiny model of a model type, on the CPU and in eval mode; the same on each call."""
    model_class, config = _architecture(kind)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        model = model_class(config)
        _randomize(model)
        # Loading, unlike a cast, keeps in FP32 what a checkpoint's user has in FP32.
        return model_class.from_pretrained(
            None, config=model.config, state_dict=model.state_dict(), dtype=dtype
        )


def inputs(model) -> dict[str, torch.Tensor]:
    """One short sequence, image or clip. A model that generates from text gets text alone."""
    generator = torch.Generator().manual_seed(0)
    config = model.config
    accepted = inspect.signature(model.forward).parameters
    main = model.main_input_name
    main = main if main in accepted else next(iter(accepted))

    def tokens():
        ids = torch.randint(SPECIAL_TOKENS, VOCABULARY, (1, TOKENS), generator=generator)
        return ids.to(model.device)

    def signal(*shape):
        return torch.randn(1, *shape, generator=generator).to(model.device, model.dtype)

    def image():
        vision = getattr(config, "vision_config", config)
        size = getattr(vision, "image_size", IMAGE)
        size = (size, size) if isinstance(size, int) else size
        frames = [vision.num_frames] if hasattr(vision, "num_frames") else []
        return signal(*frames, getattr(vision, "num_channels", 3), *size)

    if main == "input_ids":
        given = {main: tokens()}
        if "pixel_values" in accepted and not model.can_generate():
            given["pixel_values"] = image()
    elif main == "pixel_values":
        given = {main: image()}
    elif hasattr(config, "max_length") and hasattr(config, "num_mel_bins"):
        given = {main: signal(config.max_length, config.num_mel_bins)}
    elif main == "input_values":
        given = {main: signal(3200)}
    elif config.model_type == "whisper":
        given = {main: signal(config.num_mel_bins, 2 * config.max_source_positions)}
    else:
        encoder = getattr(config, "encoder_config", config)
        width = getattr(encoder, "feature_projection_input_dim", None)
        given = {main: signal(64, width or getattr(encoder, "num_mel_bins", 80))}
    if "input_ids" in accepted and main != "input_ids":
        given["input_ids"] = tokens()
    if "decoder_input_ids" in accepted:
        given["decoder_input_ids"] = tokens()
    return given


def _result(outputs):
    if "text_embeds" in outputs and "image_embeds" in outputs:
        return torch.cat([outputs.text_embeds.flatten(), outputs.image_embeds.flatten()])
    return outputs["logits" if "logits" in outputs else "last_hidden_state"]


def output(model) -> torch.Tensor:
    """The logits, the last hidden state or a dual encoder's two embeddings, in FP32."""
    # DeepSeek-V4 loads its norms in FP32, and their results reach 16-bit linear layers uncast.
    mixed = model.config.model_type == "deepseek_v4" and model.dtype != torch.float32
    autocast = torch.autocast(model.device.type, model.dtype, enabled=mixed)
    with torch.random.fork_rng(), torch.no_grad(), autocast:
        torch.manual_seed(0)  # some models draw masks even in eval mode
        return _result(model(**inputs(model))).float()
