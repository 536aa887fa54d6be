"""`tilecast quantize FOLDER OUT`. tests/cli/model_test.cpp has the native program's half."""

import json
import re
import shutil
import subprocess
import sys

import pytest
import tiny_models
import torch
import transformers
from checkpoint_support import PEERS, edited, in_transformers, logits_of, tensors_of, values_of
from model_support import INDEX, convert, error_of, quantized_modules, settings_of
from safetensors import safe_open
from torch_models import SIZES, build, qwen3_moe
from torch_support import assert_same_bytes, bytes_of, randn

import tilecast
import tilecast.torch as tc
from tilecast import Format

ATTENTION = "model.layers.0.self_attn"
MLP = "model.layers.0.mlp"
QUERY = f"{ATTENTION}.q_proj.weight"


def llama(**changes):
    return build(transformers.LlamaConfig(**SIZES | changes), "cpu")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Gives the folder of a tiny model, which tests share. "dense" and "moe" are sharded."""
    root = tmp_path_factory.mktemp("models")

    def folder_of(kind):
        if not (root / kind).exists():
            if kind in ("dense", "moe"):
                model = llama() if kind == "dense" else qwen3_moe("cpu", num_experts=2)
                model.save_pretrained(root / kind, max_shard_size="100KB")
            else:
                model = tiny_models.build(kind.removeprefix("stacked "))
                # With the names and layouts that its published checkpoints have.
                model._weight_conversions = None
                model.save_pretrained(root / kind, save_original_format="stacked" not in kind)
        return root / kind

    return folder_of


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def output(model):
    return tiny_models.output(model) if model.config.is_encoder_decoder else logits_of(model)


def texts(events, kind):
    return " ".join(each["text"] for each in events if each["event"] == kind)


def changed(source, out):
    """The source's tensors that the output does not have as they are."""
    found = tensors_of(out)
    return {
        key
        for key, each in tensors_of(source).items()
        if key not in found or not torch.equal(bytes_of(found[key]), bytes_of(each))
    }


def assert_computes_the_same(source, out, format, *, in_ours=None):
    """In transformers, or on the device `in_ours` in tilecast."""
    if in_ours:
        model = tc.from_pretrained(out, device_map=in_ours)
        assert quantized_modules(model)
    else:
        model, loading = in_transformers(out, output_loading_info=True)
        assert not any(loading.values())
    error = error_of(output(model), output(in_transformers(source)))
    assert 0.001 < error < (0.4 if format.endswith("4") else 0.15)


def command(*words):
    words = [sys.executable, "-m", "tilecast", "quantize", *words]
    return subprocess.run(words, capture_output=True, text=True, check=False)


def test_the_command_writes_a_sharded_model(saved, tmp_path, out):
    source = shutil.copytree(saved("moe"), tmp_path / "in")
    (source / "tokenizer.json").write_text("{}")
    done = command(source, out, "--format", "fp8-row", "--skip", "*.o_proj")
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
    assert re.search(rf"{QUERY}.* error 2\.\d\d%", done.stdout + done.stderr)
    assert {path.name for path in out.iterdir()} == {path.name for path in source.iterdir()}
    assert f"{ATTENTION}.o_proj.weight" not in changed(source, out)
    assert_computes_the_same(source, out, "fp8-row")


def test_the_command_passes_int4s_options_on(saved, out):
    done = command(saved("dense"), out, "--format", "int4", "--group-size", "32", "--zero-point")
    assert done.returncode == 0, done.stderr
    weights = settings_of(out)["config_groups"]["group_0"]["weights"]
    assert (weights["group_size"], weights["symmetric"]) == (32, False)
    assert_computes_the_same(saved("dense"), out, "int4")


def test_the_command_refuses_before_any_work(saved, tmp_path, out):
    done = command(saved("moe"), out, "--format", "nvfp4")
    assert done.returncode == 1
    assert re.search("error: .*--format fp8-block or --engine tilecast", done.stderr), done.stderr
    assert not list(tmp_path.iterdir())


def test_block_fp8_has_the_bytes_of_quantize_and_an_index(saved, out):
    events = convert(saved("moe"), out, "fp8-block")
    source, found = tensors_of(saved("moe")), tensors_of(out)
    index = json.loads((out / INDEX).read_text())
    assert index["metadata"] == {"total_size": sum(each.nbytes for each in found.values())}
    homes = json.loads((saved("moe") / INDEX).read_text())["weight_map"]
    assert index["weight_map"] == {key: homes[key.removesuffix("_scale_inv")] for key in found}
    for key, shard in index["weight_map"].items():
        with safe_open(out / shard, "pt") as file:
            assert key in file.keys() and file.metadata() == {"format": "pt"}  # noqa: SIM118

    assert sorted(each["name"] for each in events if each["event"] == "tensor") == sorted(source)
    assert sum(each.get("bytes", 0) for each in events) == sum(t.nbytes for t in source.values())
    for key, values in source.items():
        if "_proj" in key:
            q = tc.quantize(values, "fp8-block")
            assert_same_bytes(
                (found.pop(key), found.pop(f"{key}_scale_inv")), (q.data, q.scale_inv)
            )
        else:
            assert_same_bytes(found.pop(key), values)
    assert not found
    kept = ["lm_head", "model.embed_tokens", f"{MLP}.gate"]
    assert settings_of(out) == {
        "quant_method": "fp8",
        "fmt": "e4m3",
        "activation_scheme": "dynamic",
        "weight_block_size": [128, 128],
        "modules_to_not_convert": kept,
        "ignored_layers": kept,
    }


def test_a_block_that_divides_every_matrix_is_chosen(tmp_path, out):
    model = llama(hidden_size=192)
    model.get_parameter(QUERY)[:, 128:] *= 8
    model.save_pretrained(tmp_path / "in")
    convert(tmp_path / "in", out, "fp8-block")
    assert settings_of(out)["weight_block_size"] == [64, 64]
    q, found = tc.quantize(model.get_parameter(QUERY), "fp8-block"), tensors_of(out)
    scales = q.scale_inv[[0, 0]][:, [0, 0, 1]]
    assert_same_bytes((found[QUERY], found[f"{QUERY}_scale_inv"]), (q.data, scales))
    assert_computes_the_same(tmp_path / "in", out, "fp8-block")
    ours = tc.from_pretrained(out).get_submodule(f"{ATTENTION}.q_proj")
    assert_same_bytes(ours.matrix("weight"), q)

    for engine, block, wanted in (("transformers", 32, 32), ("vllm", None, 128)):
        convert(tmp_path / "in", tmp_path / engine, "fp8-block", engine=engine, block=block)
        assert settings_of(tmp_path / engine)["weight_block_size"] == [wanted, wanted]
    with pytest.raises(tilecast.UnsupportedError, match=r"partial block.*use no --stored-block"):
        convert(tmp_path / "in", tmp_path / "refused", "fp8-block", block=128)


@pytest.mark.parametrize("width", [64, 128, 192])
def test_transformers_gpu_path_gives_each_block_its_scale(monkeypatch, tmp_path, out, width):
    model = qwen3_moe("cpu", num_experts=2, moe_intermediate_size=width)
    model.get_parameter(f"{MLP}.experts.gate_up_proj")[:, width:] *= 8
    model.save_pretrained(tmp_path / "in")
    convert(tmp_path / "in", out, "fp8-block")
    quantizer = transformers.quantizers.auto.FineGrainedFP8HfQuantizer
    monkeypatch.setattr(quantizer, "validate_environment", lambda *_, **__: None)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(out, device_map="cpu").state_dict()
    rows, columns = settings_of(out)["weight_block_size"]
    for name in (QUERY, f"{MLP}.experts.gate_up_proj", f"{MLP}.experts.down_proj"):
        codes, scales = loaded[name], loaded[f"{name}_scale_inv"]
        scales = scales.repeat_interleave(rows, -2).repeat_interleave(columns, -1)
        assert error_of(codes.float() * scales, model.get_parameter(name)) < 0.03


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_rows_are_quantized_by_the_scales_that_are_stored(tmp_path, out, dtype):
    model = llama().to(dtype)
    # From a row of zeros, through scales that FP16 cannot hold, to ordinary ones.
    model.get_parameter(QUERY)[:5] *= (torch.arange(5.0)[:, None] / 4.3) ** 12
    model.save_pretrained(tmp_path / "in")
    convert(tmp_path / "in", out, "fp8-row")
    values, found = model.get_parameter(QUERY).float(), tensors_of(out)
    least = 2.0**-24 if dtype == torch.float16 else 1e-10 / 448
    scales = (values.abs().amax(1, keepdim=True) / torch.tensor(448.0)).clamp(min=least).to(dtype)
    codes = (values / scales).clamp(-448, 448).to(torch.float8_e4m3fn)
    assert_same_bytes((found[QUERY], found[f"{QUERY}_scale"]), (codes, scales))
    scheme = {"num_bits": 8, "type": "float", "symmetric": True}
    assert settings_of(out) == {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": "float-quantized",
        "ignore": ["lm_head", "model.embed_tokens"],
        "config_groups": {
            "group_0": {
                "targets": ["Linear"],
                "format": "float-quantized",
                "weights": scheme | {"strategy": "channel", "dynamic": False},
                "input_activations": scheme | {"strategy": "token", "dynamic": True},
            }
        },
    }


def test_nvfp4_shares_global_scales_across_shards(tmp_path, out):
    #: Each matrix's largest value, and that of all that are fused with it.
    peaks = {
        f"{ATTENTION}.q_proj": (100, 300),
        f"{ATTENTION}.k_proj": (300, 300),
        f"{ATTENTION}.v_proj": (200, 300),
        f"{MLP}.experts.0.gate_proj": (90, 96),
        f"{MLP}.experts.0.up_proj": (96, 96),
        f"{MLP}.experts.1.gate_proj": (72, 72),
        f"{MLP}.experts.1.up_proj": (66, 72),
        f"{MLP}.experts.1.down_proj": (500, 500),
    }
    qwen3_moe("cpu", num_experts=2).save_pretrained(tmp_path / "whole")
    with edited(tmp_path / "whole", tmp_path / "whole") as (tensors, _):
        tensors[f"{ATTENTION}.o_proj.weight"].zero_()
        for module, (peak, _) in peaks.items():
            tensors[f"{module}.weight"][1, 1] = peak
    in_transformers(tmp_path / "whole").save_pretrained(tmp_path / "in", max_shard_size="70KB")
    convert(tmp_path / "in", out, "nvfp4", engine="vllm")
    found = tensors_of(out)
    for module, (_, shared) in peaks.items():
        name, amax = f"{module}.weight", torch.tensor([float(shared)])
        q = tc.quantize(tensors[name], "nvfp4", amax=amax)
        parts = tuple(found[f"{name}_{part}"] for part in ("packed", "scale", "global_scale"))
        assert_same_bytes(parts, (q.data.view(torch.uint8), q.scale_inv, torch.tensor(2688) / amax))
        assert name not in found
    assert found[f"{ATTENTION}.o_proj.weight_global_scale"] == 1
    (group,) = settings_of(out)["config_groups"].values()
    assert (group["format"], group["input_activations"]) == ("nvfp4-pack-quantized", None)
    assert (group["weights"]["strategy"], group["weights"]["group_size"]) == ("tensor_group", 16)


@pytest.mark.parametrize(
    "format",
    [
        Format("mxfp4"),
        Format("mxfp4", floor_scales=True),
        Format("nvfp4", square_blocks=True),
        Format("nvfp4", reciprocal_order=True),
    ],
    ids=str,
)
def test_a_variant_has_the_bytes_of_quantize(saved, out, format):
    convert(saved("dense"), out, format)
    name, found = f"{MLP}.down_proj.weight", tensors_of(out)
    q = tc.quantize(tensors_of(saved("dense"))[name], format)
    assert torch.equal(bytes_of(found[f"{name}_packed"]), bytes_of(q.data))
    assert torch.equal(bytes_of(found[f"{name}_scale"]), bytes_of(q.scale_inv))
    assert_computes_the_same(saved("dense"), out, format.name)


def test_stochastic_rounding_has_a_larger_error(saved, out):
    convert(saved("dense"), out, Format("nvfp4", stochastic=True))
    values = values_of(tc.from_pretrained(out), QUERY)
    assert 0.11 < error_of(values, tensors_of(saved("dense"))[QUERY]) < 0.16


@pytest.mark.parametrize(
    ("kind", "skip", "kept"),
    [
        ("dense", "*.down_proj", r"down_proj"),
        ("dense", f"{ATTENTION}.o_proj.weight", r"o_proj"),
        ("dense", MLP, r"mlp\."),
        # Loaders take these as one with others.
        ("dense", "*.k_proj", r"[qkv]_proj"),
        ("dense", "*.up_proj.*", r"(gate|up)_proj"),
        ("moe", "*.experts.1.down_proj", r"experts"),
        # The model's name, and then the checkpoint's.
        ("mixtral", "model.layers.1.mlp", r"1\.block_sparse_moe"),
        ("mixtral", "*.1.block_sparse_moe.experts.0.w1", r"1\.block_sparse_moe"),
    ],
)
def test_skip_copies_whole_families(saved, out, kind, skip, kept):
    events = convert(saved(kind), out, "fp8-block", skip=[skip])
    assert not texts(events, "warning")
    linear = {key for key in tensors_of(saved(kind)) if re.search(r"(_proj|\.w\d)\.weight", key)}
    assert changed(saved(kind), out) == {key for key in linear if not re.search(kept, key)}
    assert_computes_the_same(saved(kind), out, "fp8-block")


def test_a_pattern_that_matches_nothing_gets_a_warning(saved, out):
    events = convert(saved("dense"), out, "fp8-block", skip=["down_proj"])
    assert "--skip 'down_proj' matches no tensor" in texts(events, "warning")


def test_a_model_with_nothing_to_quantize_is_refused(saved, out):
    with pytest.raises(tilecast.UnsupportedError, match="no layer to quantize"):
        convert(saved("dense"), out, "nvfp4", skip=["*"])


def test_a_width_that_the_format_cannot_take_is_copied(tmp_path, out):
    llama(intermediate_size=24).save_pretrained(tmp_path / "in")
    assert "needs multiples of" in texts(convert(tmp_path / "in", out, "nvfp4"), "note")
    assert all(key.startswith(ATTENTION) for key in changed(tmp_path / "in", out))
    assert_computes_the_same(tmp_path / "in", out, "nvfp4")


def test_the_config_keeps_its_fields(saved, tmp_path, out):
    source = shutil.copytree(saved("dense"), tmp_path / "in")
    fields = json.loads((source / "config.json").read_text())
    fields |= {"z": [-float("inf"), 1e-05], "a": "Zoë", "quantization_config": None}
    text = json.dumps(fields, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    (source / "config.json").write_bytes(f"\ufeff{text}\r\n\r\n".encode())
    convert(source, out, "fp8-block")
    found = json.loads((out / "config.json").read_text())
    assert list(found.items()) == list((fields | {"quantization_config": settings_of(out)}).items())
    assert_computes_the_same(saved("dense"), out, "fp8-block")


def test_a_name_that_is_taken_is_refused(saved, tmp_path, out):
    with edited(saved("dense"), tmp_path / "in") as (tensors, _):
        tensors[f"{QUERY}_scale_inv"] = torch.ones(1, 2)
    with pytest.raises(tilecast.FileError, match=f"{QUERY}_scale_inv.*already has that name"):
        convert(tmp_path / "in", out, "fp8-block")


@pytest.mark.parametrize(
    ("format", "value"),
    [("fp8-block", "inf"), ("fp8-row", "nan"), ("nvfp4", "nan"), ("mxfp4", "-inf")],
)
def test_values_that_are_not_finite_get_a_warning(saved, tmp_path, out, format, value):
    with edited(saved("dense"), tmp_path / "in") as (tensors, _):
        tensors[QUERY][0, :2] = float(value)
    warning = texts(convert(tmp_path / "in", out, format), "warning")
    assert f"'{QUERY}' has NaN or Inf in 2 of its values" in warning
    model = tc.from_pretrained(out)
    assert values_of(model, QUERY)[1:, 128:].isfinite().all()
    key = f"{ATTENTION}.k_proj.weight"
    assert error_of(values_of(model, key), tensors[key]) < 0.13


def test_gpt_oss_gets_its_own_convention(saved, out, device):
    convert(saved("gpt_oss"), out, "mxfp4")
    assert settings_of(out)["quant_method"] == "mxfp4"
    assert all(re.search(r"experts\.\w+_proj$", key) for key in changed(saved("gpt_oss"), out))
    name, found = f"{MLP}.experts.down_proj", tensors_of(out)
    q = tc.quantize(tensors_of(saved("gpt_oss"))[name][1].T.contiguous(), "mxfp4")
    assert torch.equal(bytes_of(found[f"{name}_blocks"][1]), bytes_of(q.data))
    assert torch.equal(bytes_of(found[f"{name}_scales"][1]), bytes_of(q.scale_inv))
    assert_computes_the_same(saved("gpt_oss"), out, "mxfp4")
    assert_computes_the_same(saved("gpt_oss"), out, "mxfp4", in_ours=device)


@pytest.mark.parametrize(
    "peer", ["transformers-fp8-ue8m0", "llmcompressor-fp8-static", "modelopt-fp8"]
)
def test_an_fp8_source_is_quantized_from_its_values(out, peer):
    convert(PEERS / peer, out, "nvfp4", engine="vllm", skip=["*.o_proj"])
    before, after = tc.from_pretrained(PEERS / peer), tc.from_pretrained(out)
    for name in (QUERY, f"{MLP}.experts.gate_up_proj"):
        assert 0.05 < error_of(values_of(after, name), values_of(before, name)) < 0.12
    found, name = tensors_of(out), f"{ATTENTION}.o_proj.weight"
    assert_same_bytes(found[name], values_of(before, name).bfloat16())
    assert not [key for key in found if key.endswith(("_scale_inv", "input_scale"))]


@pytest.mark.parametrize("peer", ["llmcompressor-nvfp4", "llmcompressor-w4a16", "gpt-oss-mxfp4"])
def test_a_4_bit_source_is_refused(out, peer):
    with pytest.raises(tilecast.UnsupportedError, match=r"already quantized.*start from"):
        convert(PEERS / peer, out, "fp8-row")


@pytest.mark.parametrize("format", ["fp8-block", "fp8-row"])
def test_a_layer_for_multi_token_prediction_is_written_as_vllm_builds_it(
    saved, tmp_path, out, format
):
    last, extra = "model.layers.1.", "model.layers.2."
    with edited(saved("deepseek_v3"), tmp_path / "in") as (tensors, _):
        twins = {key: key.replace(last, extra) for key in tensors if key.startswith(last)}
        tensors |= {twin: tensors[key].clone() for key, twin in twins.items()}
        for name in ("eh_proj", "shared_head.head", "embed_tokens"):
            tensors[f"{extra}{name}.weight"] = randn(128, 256, device="cpu")
    convert(tmp_path / "in", out, format)
    found, quantized = tensors_of(out), changed(tmp_path / "in", out)
    assert {key for key in quantized if key.startswith(extra)} == {
        twin for key, twin in twins.items() if key in quantized
    }
    for key in [key for key in found if key.startswith(last)]:
        assert_same_bytes(found[key.replace(last, extra)], found[key])
    settings = settings_of(out)
    assert f"{extra}eh_proj" in settings.get("ignored_layers", settings.get("ignore"))
    assert len(quantized_modules(tc.from_pretrained(out))) > 10


@pytest.mark.parametrize(
    ("kind", "format"),
    [
        # A parent reads a weight, or a matrix is no linear layer's, whatever its name.
        ("whisper", "fp8-block"),
        ("biogpt", "fp8-row"),
        ("biogpt", "nvfp4"),
        ("roberta", "fp8-row"),
        ("phimoe", "fp8-row"),
        # Stacked experts.
        ("stacked mixtral", "fp8-block"),
        ("llama4_text", "fp8-block"),
        ("llama4_text", "fp8-row"),
        ("llama4_text", "nvfp4"),
    ],
)
def test_transformers_reads_what_is_written_by_default(saved, out, kind, format):
    convert(saved(kind), out, format)
    assert_computes_the_same(saved(kind), out, format)
    assert not [key for key, each in tensors_of(out).items() if "experts" in key and each.ndim > 2]


def test_a_checkpoint_may_lack_the_base_models_prefix(saved, tmp_path, out):
    with edited(saved("opt"), tmp_path / "in") as (tensors, _):
        for key in list(tensors):
            tensors[key.removeprefix("model.")] = tensors.pop(key)
    convert(tmp_path / "in", out, "fp8-row", skip=["*.fc1"])
    assert_computes_the_same(tmp_path / "in", out, "fp8-row")


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_nvfp4_runs_whatever_the_models_dtype(tmp_path, out, dtype):
    llama().to(dtype).save_pretrained(tmp_path / "in")
    convert(tmp_path / "in", out, "nvfp4")
    assert_computes_the_same(tmp_path / "in", out, "nvfp4")


@pytest.mark.parametrize("kind", ["qwen3_moe", "t5", "mamba", "falcon", "gpt2"])
def test_what_transformers_would_misread_is_refused_with_remedies_that_work(
    saved, tmp_path, out, device, kind
):
    with pytest.raises(tilecast.UnsupportedError, match="--engine tilecast") as refusal:
        convert(saved(kind), out, "nvfp4")
    assert not out.exists()
    for option, value in re.findall(r"--(format|engine) ([\w-]+)", str(refusal.value)):
        options = {"format": "nvfp4", option: value}
        convert(saved(kind), tmp_path / value, **options)
        in_ours = device if option == "engine" else None
        assert_computes_the_same(saved(kind), tmp_path / value, options["format"], in_ours=in_ours)
    with pytest.raises((ValueError, RuntimeError, AttributeError)):
        output(in_transformers(tmp_path / "tilecast"))


def test_towers_are_left_alone(saved, out):
    convert(saved("llava"), out, "fp8-row")
    quantized = changed(saved("llava"), out)
    assert len(quantized) == 14 and all("language_model" in key for key in quantized)
    assert_computes_the_same(saved("llava"), out, "fp8-row")


def first_logits(model):
    """Of generate(), which runs the encoder by itself."""
    prompt = torch.arange(40, 48, device=model.device)[None]
    options = {"max_new_tokens": 1, "forced_eos_token_id": None, "output_logits": True}
    steps = model.generate(
        prompt, decoder_start_token_id=1, return_dict_in_generate=True, **options
    )
    return steps.logits[0]


@pytest.mark.parametrize("kind", ["bart", "t5"])
def test_a_converted_encoder_decoder_generates_in_transformers(saved, out, kind):
    convert(saved(kind), out, "fp8-block")
    wanted = first_logits(in_transformers(saved(kind)))
    assert error_of(first_logits(in_transformers(out)), wanted) < 0.15


def test_an_encoder_decoder_in_compressed_tensors_generates_only_here(saved, out, device):
    assert "generate() raises" in convert(saved("bart"), out, "fp8-row")[0]["text"]
    wanted = first_logits(in_transformers(saved("bart")))
    assert error_of(first_logits(tc.from_pretrained(out, device_map=device)), wanted) < 0.15
    # Once this passes in compressed-tensors, the warning can go.
    with pytest.raises((KeyError, RuntimeError)):
        first_logits(in_transformers(out))


def test_small_blocks_of_an_fp16_model_survive_compressed_tensors(tmp_path, out):
    model = tiny_models.build("llama4_text", torch.float16).requires_grad_(False)
    model.get_parameter(QUERY).mul_(1e-4)
    model.save_pretrained(tmp_path / "in")
    convert(tmp_path / "in", out, "fp8-block")
    assert settings_of(out)["quant_method"] == "compressed-tensors"
    loaded = in_transformers(out)
    logits_of(loaded)  # It dequantizes on the first call.
    assert error_of(values_of(loaded, QUERY), model.get_parameter(QUERY)) < 0.04
