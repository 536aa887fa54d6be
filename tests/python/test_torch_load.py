"""from_pretrained() gives an ordinary transformers model, which save_pretrained() writes back."""

import functools
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny_models
import torch
import transformers
from checkpoint_support import (
    PEERS,
    READABLE_PEERS,
    edited,
    in_transformers,
    logits_of,
    tensors_of,
    values_of,
)
from model_support import convert, error_of, quantized_modules, same_bytes, settings_of
from torch_models import qwen3_moe

import tilecast
import tilecast.torch as tc
from tilecast.torch._models import experts

LAYER = "model.layers.0"
FORMATS = ("fp8-block", "fp8-row", "fp8-tensor", "mxfp8", "mxfp4", "nvfp4", "int4", "bf16")

pytestmark = pytest.mark.filterwarnings("error:tilecast")


def original(device="cpu"):
    return qwen3_moe(device, num_experts=2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Gate and up of one expert lie in different shards."""
    path = tmp_path_factory.mktemp("original")
    original().save_pretrained(path, max_shard_size="100KB")
    return path


def replaced(format, device="cpu", **options):
    model = original(device)
    tc.replace_modules(model, format, **options)
    return model


def generate(model, **options):
    prompt = torch.arange(3, 11, device=model.device)[None]
    settings = {"max_new_tokens": 3, "do_sample": False, "output_logits": True, **options}
    steps = model.generate(prompt, return_dict_in_generate=True, **settings)
    return steps.sequences, torch.cat(steps.logits)


@pytest.mark.parametrize("format", FORMATS)
def test_a_format_gives_what_replacing_does(folder, device, format):
    model = tc.from_pretrained(folder, format, device_map=device)
    assert type(model) is transformers.Qwen3MoeForCausalLM and not model.training
    same_bytes(model, replaced(format, device))
    assert model.num_parameters() == original().num_parameters()


@pytest.mark.parametrize("as_zip", [True, False])
def test_pickled_weights_load(tmp_path, folder, as_zip):
    path = tmp_path / "pytorch_model.bin"
    torch.save(tensors_of(folder), path, _use_new_zipfile_serialization=as_zip)
    original().config.save_pretrained(tmp_path)
    try:
        torch.load(path, weights_only=True)
    except pickle.UnpicklingError:
        assert not as_zip
        with pytest.raises(tilecast.FileError, match="cannot read .*pytorch_model.bin safely"):
            tc.from_pretrained(tmp_path, "nvfp4")
    else:
        same_bytes(tc.from_pretrained(tmp_path, "nvfp4"), replaced("nvfp4"))


def test_without_a_format_an_unquantized_model_is_left_to_transformers(tmp_path, folder):
    model = tc.from_pretrained(folder)
    same_bytes(model, original())
    assert all(each.requires_grad for each in model.half().parameters())
    model.save_pretrained(tmp_path)
    assert not hasattr(transformers.AutoConfig.from_pretrained(tmp_path), "quantization_config")
    assert tensors_of(tmp_path).keys() == tensors_of(folder).keys()


@pytest.mark.parametrize("skip", [["*.experts"], ["*.q_proj", f"{LAYER}.self_attn.o_proj"]])
def test_skip_leaves_modules_as_they_are(folder, skip):
    same_bytes(tc.from_pretrained(folder, "fp8-row", skip=skip), replaced("fp8-row", skip=skip))


def test_a_pattern_that_matches_nothing_is_named(folder):
    with pytest.warns(UserWarning, match="skip has 'q_proj', which matches no") as caught:
        tc.from_pretrained(folder, "fp8-row", skip=["q_proj"])
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"format": "int3"}, "int3"),
        ({"format": "nvfp4"}, "in fp8-block already"),
        ({"offload_buffers": True}, "cannot offload quantized weights"),
        ({"skip": ["*.q_proj"]}, "skip applies only"),
        ({"quantization_config": transformers.FineGrainedFP8Config()}, "is not supported"),
    ],
)
def test_options_that_cannot_apply_are_refused(options, cause):
    with pytest.raises(tilecast.InvalidArgumentError, match=cause):
        tc.from_pretrained(PEERS / "transformers-fp8", **options)


def test_transformers_own_options_apply(folder):
    model, loading = tc.from_pretrained(
        folder.parent,
        "fp8-row",
        subfolder=folder.name,
        model_class=transformers.AutoModel,
        attn_implementation="eager",
        rms_norm_eps=0.5,
        output_loading_info=True,
    )
    same_bytes(model, replaced("fp8-row").model)
    assert (model.config._attn_implementation, model.config.rms_norm_eps) == ("eager", 0.5)
    assert not loading["missing_keys"] and set(loading["unexpected_keys"]) == {"lm_head.weight"}


@pytest.mark.parametrize("dtype", [torch.float16, "float32", "auto"])
def test_dtype_is_that_of_what_is_not_quantized(device, dtype):
    source = PEERS / "llmcompressor-fp8-dynamic"
    model = tc.from_pretrained(source, device_map=device, dtype=dtype)
    wanted = {"float32": torch.float32, "auto": torch.bfloat16}.get(dtype, dtype)
    assert model.dtype == model.model.layers[0].self_attn.q_proj.weight.dtype == wanted
    assert error_of(logits_of(model), logits_of(in_transformers(source))) < 0.1


def test_an_automatic_device_map_works(folder, device):
    model = tc.from_pretrained(folder, "fp8-block", device_map="auto")
    assert torch.equal(logits_of(model), logits_of(replaced("fp8-block", device)))


@pytest.mark.parametrize("place", ["cpu", "disk"])
@pytest.mark.parametrize("offloaded", ["model.layers", "lm_head"])
def test_an_offloaded_part_computes_the_same(tmp_path, folder, device, offloaded, place):
    parts = ("model.embed_tokens", "model.layers", "model.norm", "model.rotary_emb", "lm_head")
    places = dict.fromkeys(parts, 0 if device == "cuda" else "cpu") | {offloaded: place}
    model = tc.from_pretrained(folder, "fp8-block", device_map=places, offload_folder=tmp_path)
    assert torch.equal(logits_of(model), logits_of(replaced("fp8-block", device)))


@pytest.mark.parametrize("format", ["fp8-block", "nvfp4"])
def test_generation_agrees_with_one_forward_pass(folder, device, format):
    model = tc.from_pretrained(folder, format, device_map=device)
    for options in ({}, {"cache_implementation": "static", "disable_compile": True}):
        tokens, logits = generate(model, **options)
        with torch.no_grad():
            assert error_of(logits, model(tokens[:, :-1]).logits[0, -3:]) < 0.05


@pytest.mark.parametrize("peer", ["transformers-fp8", "gpt-oss-mxfp4"])
def test_a_model_compiles_as_one_graph(device, peer):
    model = tc.from_pretrained(PEERS / peer, device_map=device)
    wanted = logits_of(model)
    model.forward = torch.compile(model.forward, backend="aot_eager", fullgraph=True)
    assert error_of(logits_of(model), wanted) < 0.01


@pytest.fixture
def formats_run(monkeypatch):
    """Those of the weights with which transformers' experts modules have run the layer."""
    seen = []

    def moe(x, ids, weights, gate_up, down, **options):
        seen.append(down.dtype if isinstance(down, torch.Tensor) else down.format.name)
        return tc.moe(x, ids, weights, gate_up, down, **options)

    monkeypatch.setattr(experts, "moe", moe)
    return seen


@pytest.mark.parametrize("kind", ["qwen3_moe", "gpt_oss"])
def test_transformers_runs_bf16_experts_on_our_kernels(tmp_path, device, formats_run, kind):
    tiny_models.build(kind).save_pretrained(tmp_path / "in")
    load = functools.partial(in_transformers, tmp_path / "in", device_map=device)
    model, eager = load(experts_implementation="tilecast"), load(experts_implementation="eager")
    assert error_of(logits_of(model), logits_of(eager)) < 0.02
    assert formats_run == [torch.bfloat16] * 2
    model.save_pretrained(tmp_path / "out")
    same_bytes(in_transformers(tmp_path / "out"), eager)


@pytest.mark.parametrize("peer", ["transformers-fp8", "transformers-fp8-ue8m0"])
def test_transformers_runs_fp8_experts_on_our_kernels(monkeypatch, device, formats_run, peer):
    # Without a GPU, it would dequantize them.
    quantizer = transformers.quantizers.auto.FineGrainedFP8HfQuantizer
    monkeypatch.setattr(quantizer, "validate_environment", lambda *_, **__: None)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(
        PEERS / peer, experts_implementation="tilecast", device_map=device
    )
    ours = tc.from_pretrained(PEERS / peer, device_map=device)
    x = torch.linspace(-2, 2, 8 * 256).sin().view(1, 8, 256).to(device, torch.bfloat16)
    with torch.no_grad():
        assert torch.equal(theirs.model.layers[0].mlp(x), ours.model.layers[0].mlp(x))
    assert formats_run == ["fp8-block"]


def test_our_experts_are_registered_in_either_order_of_imports():
    """One process stands for both orders, and for a user who has neither package."""
    program = """
import sys
sys.modules.update(transformers=None, safetensors=None)
import tilecast.torch as tc, tilecast
assert "torch._dynamo" not in sys.modules
try:
    tc.from_pretrained("any")
except tilecast.UnavailableError as error:
    assert "pip install" in str(error)
else:
    sys.exit("loaded without transformers")
del sys.modules["transformers"], sys.modules["safetensors"]

from transformers.modeling_utils import ALL_EXPERTS_FUNCTIONS as registry
del registry._global_mapping["tilecast"]
import importlib
importlib.reload(tc)
assert "tilecast" in registry
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def assert_round_trip(model, path, device, **options):
    """Returns whether transformers reads it too."""
    before = logits_of(model)
    model.save_pretrained(path, **options)
    loaded = tc.from_pretrained(path, device_map=device)
    same_bytes(loaded, model)
    assert torch.equal(logits_of(model), before) and torch.equal(logits_of(loaded), before)
    try:
        plain = logits_of(in_transformers(path))
    except (ValueError, RuntimeError):
        return False
    assert error_of(plain, before) < 0.1
    return True


@pytest.mark.parametrize("format", FORMATS)
def test_a_saved_model_loads_back(tmp_path, folder, device, format):
    model = tc.from_pretrained(folder, format, device_map=device, skip=["*.o_proj"])
    if format == "bf16":
        model.save_pretrained(tmp_path)
        same_bytes(in_transformers(tmp_path), original())
    else:
        is_read = assert_round_trip(model, tmp_path, device, max_shard_size="100KB")
        assert is_read or format not in ("fp8-block", "fp8-row")


@pytest.mark.parametrize("peer", READABLE_PEERS)
def test_a_peers_checkpoint_is_saved_with_its_bytes(tmp_path, device, peer):
    assert_round_trip(tc.from_pretrained(PEERS / peer, device_map=device), tmp_path, device)


@pytest.mark.parametrize("experts_format", [None, "fp8-block", "nvfp4"])
def test_a_model_of_several_formats_loads_back(tmp_path, device, experts_format):
    model = original(device)
    layer = model.get_submodule(LAYER)
    formats = {
        "q_proj": "fp8-tensor",
        "k_proj": "mxfp8",
        "v_proj": "fp8-row",
        "o_proj": "fp8-block",
    }
    for name, format in formats.items():
        module = tc.Linear.from_module(layer.self_attn.get_submodule(name), format)
        layer.self_attn.set_submodule(name, module)
    if experts_format:
        layer.mlp.experts = tc.Experts.from_module(layer.mlp.experts, experts_format)
    assert_round_trip(model, tmp_path, device)


def test_llama_4s_experts_load_back(tmp_path, device):
    model = tiny_models.build("llama4_text").to(device)
    tc.replace_modules(model, "fp8-block", skip=["*.router"])
    assert_round_trip(model, tmp_path, device)


def test_a_replaced_model_is_saved_in_a_standard_convention(tmp_path, device):
    model = tiny_models.build("llama").to(device)
    tc.replace_modules(model, "fp8-row")
    assert assert_round_trip(model, tmp_path, device)
    assert settings_of(tmp_path)["quant_method"] == "compressed-tensors"
    assert len(quantized_modules(tc.from_pretrained(tmp_path))) == 14


def test_transformers_refuses_our_own_convention(tmp_path, device):
    model = tiny_models.build("gpt2").to(device)
    tc.replace_modules(model, "fp8-row")
    assert not assert_round_trip(model, tmp_path, device)
    assert settings_of(tmp_path)["tilecast"]["version"] == 1


def test_saving_replaces_the_weights_that_the_model_came_from(tmp_path):
    original().save_pretrained(tmp_path)
    model = tc.from_pretrained(tmp_path, "fp8-block")
    for size in ("100KB", "100KB", "1GB", "1GB"):
        model.save_pretrained(tmp_path, max_shard_size=size)
        same_bytes(tc.from_pretrained(tmp_path), replaced("fp8-block"))
        assert (tmp_path / "model.safetensors.index.json").exists() == (size == "100KB")


def test_saving_the_config_again_keeps_the_checkpoint(tmp_path, folder):
    model = tc.from_pretrained(folder, "fp8-block")
    model.save_pretrained(tmp_path)
    model.config.save_pretrained(tmp_path)
    same_bytes(tc.from_pretrained(tmp_path), model)


def test_a_failed_save_leaves_the_model_whole(tmp_path, folder):
    model = tc.from_pretrained(folder, "fp8-block")
    config = model.config
    (tmp_path / "model.safetensors").mkdir()
    with pytest.raises(Exception, match="directory"):
        model.save_pretrained(tmp_path)
    shutil.rmtree(tmp_path)
    assert model.config is config and assert_round_trip(model, tmp_path, "cpu")


def test_a_given_state_dict_is_saved_or_refused(tmp_path, device):
    model = replaced("fp8-block", device)
    state = {key: each.to("cpu", copy=True) for key, each in model.state_dict().items()}
    state["model.norm.weight"] *= 3
    model.save_pretrained(tmp_path, state_dict=state)
    assert torch.equal(tensors_of(tmp_path)["model.norm.weight"], state["model.norm.weight"])
    state[f"{LAYER}.self_attn.q_proj.weight_scale_inv"] *= 2
    with pytest.raises(tilecast.InvalidArgumentError, match=r"q_proj\.weight_scale_inv"):
        model.save_pretrained(tmp_path / "other", state_dict=state)
    assert not (tmp_path / "other").exists()


@pytest.mark.parametrize("format", ["fp8-row", "fp8-tensor"])
@pytest.mark.parametrize("factor", [1, 0, 1e-4])
def test_scales_that_fp16_would_lose_are_kept_from_transformers(tmp_path, format, factor):
    model = tiny_models.build("llama", torch.float16).requires_grad_(False)
    model.get_parameter(f"{LAYER}.self_attn.v_proj.weight").mul_(factor)[0] = 0
    tc.replace_modules(model, format)
    model.save_pretrained(tmp_path)
    assert ("quant_method" in settings_of(tmp_path)) == (factor != 1e-4)
    same_bytes(tc.from_pretrained(tmp_path), model)


def test_threads_may_load_and_save_at_once(tmp_path, folder):
    def load_and_save(name):
        tc.from_pretrained(folder, "fp8-block").save_pretrained(tmp_path / name)
        return tc.from_pretrained(tmp_path / name)

    before = sys.stderr, torch.get_default_dtype()
    with ThreadPoolExecutor(2) as pool:
        models = list(pool.map(load_and_save, "abcd"))
    assert (sys.stderr, torch.get_default_dtype()) == before
    for model in models:
        same_bytes(model, replaced("fp8-block"))


@pytest.mark.parametrize(
    "quantized", ["lm_head", "model.embed_tokens", "lm_head model.embed_tokens"]
)
def test_a_tied_head_that_is_stored_apart_keeps_its_values(tmp_path, quantized):
    wanted = {}
    with edited(PEERS / "transformers-fp8", tmp_path) as (tensors, config):
        assert config["tie_word_embeddings"]
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].flip(0)
        for module in ("lm_head", "model.embed_tokens"):
            name = f"{module}.weight"
            if module in quantized.split():
                tensors[name] = tensors[name].to(torch.float8_e4m3fn)
                tensors[f"{name}_scale_inv"] = torch.ones(1)
            wanted[name] = tensors[name].float()
    with pytest.warns(UserWarning, match="dequantized"):
        model = tc.from_pretrained(tmp_path)
    assert all(torch.equal(values_of(model, name), each) for name, each in wanted.items())


def test_a_vision_models_fp8_rows_are_saved_as_they_came(tmp_path, device):
    model = tiny_models.build("llava")
    model._weight_conversions = None  # With the names that its published checkpoints have.
    model.save_pretrained(tmp_path / "in")
    convert(tmp_path / "in", tmp_path / "fp8", "fp8-row")
    model = tc.from_pretrained(tmp_path / "fp8", device_map=device)
    assert assert_round_trip(model, tmp_path / "out", device)
