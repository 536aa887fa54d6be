"""Checkpoints that other quantizers and earlier releases wrote load with their codes unchanged."""

import shutil

import pytest
import stored_support
import tiny_models
import torch
import transformers
from checkpoint_support import (
    PEERS,
    READABLE_PEERS,
    STORED,
    edited,
    in_transformers,
    logits_of,
    tensors_of,
    values_of,
)
from model_support import error_of, quantized_modules, same_bytes
from torch_models import qwen3_moe
from torch_support import bytes_of

import tilecast
import tilecast.torch as tc

pytestmark = pytest.mark.filterwarnings("error:tilecast")

EXPERTS = "model.layers.0.mlp.experts"
QUERY = "model.layers.0.self_attn.q_proj"
#: The first match in a folder's name gives its format.
FORMATS = {
    "nvfp4": {"nvfp4"},
    "w4a16": {"int4"},
    "mxfp4": {"mxfp4"},
    "mxfp8": {"mxfp8"},
    "dynamic": {"fp8-row"},
    "block": {"fp8-block"},
    "transformers": {"fp8-block"},
    # Gate and up have a scale each, so experts need one for each row.
    "static": {"fp8-tensor", "fp8-row"},
    "fp8": {"fp8-tensor"},
}


def codes_in_file(tensors, name, expert):
    """The bytes of one matrix of the model's parameter `name`."""
    if f"{name}_blocks" in tensors:
        return bytes_of(tensors[f"{name}_blocks"][expert])
    module, _, own = name.rpartition(".")
    parts = {"weight": [""], "down_proj": ["down"], "gate_up_proj": ["gate", "up"]}[own]
    keys = [f"{module}.{expert}.{part}_proj.weight" if part else name for part in parts]
    return torch.cat([bytes_of(tensors.get(f"{key}_packed", tensors.get(key))) for key in keys])


def assert_codes_are_unchanged(model, folder):
    tensors = tensors_of(folder)
    for name, module in quantized_modules(model).items():
        for weight in module.WEIGHTS:
            rows, columns = module.real_part(weight)
            for expert in range(getattr(module, "num_experts", 1)):
                codes = module.matrix(weight, expert).data.view(torch.uint8)[rows][:, columns]
                wanted = codes_in_file(tensors, f"{name}.{weight}", expert)
                if module.format.name == "int4":
                    wanted = wanted ^ 0x88  # Files have each code plus 8.
                assert torch.equal(bytes_of(codes), wanted), name


def with_plain_weights(model):
    """The same values, in transformers' own modules."""
    config = type(model.config).from_dict(model.config.to_dict())
    vars(config).pop("quantization_config", None)
    plain = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    plain.load_state_dict({name: values_of(model, name) for name in plain.state_dict()})
    return plain.eval()


@pytest.mark.parametrize("peer", READABLE_PEERS)
def test_a_peers_checkpoint_has_its_tools_values(device, peer):
    model = tc.from_pretrained(PEERS / peer, device_map=device, dtype=torch.float32)
    expected = torch.load(PEERS / peer / "expected.pt", weights_only=True)
    modules = quantized_modules(model)
    assert modules.keys() == {name.rpartition(".")[0] for name in expected}
    formats = next(each for word, each in FORMATS.items() if word in peer)
    assert {module.format.name for module in modules.values()} == formats
    assert_codes_are_unchanged(model, PEERS / peer)

    for name, fingerprint in expected.items():
        values = values_of(model, name)
        if peer.startswith("llmcompressor"):
            values = values.bfloat16().float()
        rows, columns = (torch.arange(n).mul(0.7).sin() for n in values.shape[-2:])
        for found, wanted in zip((values @ columns, rows @ values), fingerprint, strict=True):
            assert error_of(found, wanted) < 1e-5, name
    assert error_of(logits_of(model), logits_of(with_plain_weights(model))) < 0.1


def test_modelopts_settings_may_lie_in_their_own_file(tmp_path):
    source = PEERS / "modelopt-nvfp4"
    with edited(source, tmp_path) as (_, config):
        del config["quantization_config"]
    shutil.copy(source / "hf_quant_config.json", tmp_path)
    same_bytes(tc.from_pretrained(tmp_path), tc.from_pretrained(source))


@pytest.mark.parametrize("format", stored_support.expected("models"))
def test_a_model_that_the_first_release_converted_loads(device, format):
    folder = stored_support.STORED / "models" / format
    model = tc.from_pretrained(folder, device_map=device, dtype=torch.float32)
    expected = stored_support.expected("models")[format]
    assert {f"{name}.weight" for name in quantized_modules(model)} == expected.keys()
    assert_codes_are_unchanged(model, folder)
    for name, fingerprint in expected.items():
        stored_support.assert_fingerprint(values_of(model, name).numpy(), fingerprint)


def test_a_model_in_version_1_of_our_own_convention_loads(device):
    folder = STORED / "native-v1"
    model = tc.from_pretrained(folder, device_map=device, dtype=torch.float32)
    expected = torch.load(folder / "expected.pt", weights_only=True)
    formats = {
        f"{name}.weight": each.format.name for name, each in quantized_modules(model).items()
    }
    assert formats == expected["formats"]
    for name, fingerprint in expected["weights"].items():
        stored_support.assert_fingerprint(values_of(model, name).numpy(), fingerprint)


def test_a_later_version_of_our_own_convention_is_refused(tmp_path):
    with edited(STORED / "native-v1", tmp_path) as (_, config):
        config["quantization_config"]["tilecast"]["version"] = 2
    with pytest.raises(tilecast.FileError, match=r"version 2 .* use a later one"):
        tc.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("peer", "ending", "factor"),
    [
        ("llmcompressor-nvfp4", "weight_global_scale", 1 / 3),
        ("modelopt-nvfp4", "weight_scale_2", 3),
    ],
)
def test_gate_and_up_keep_their_own_global_scales(tmp_path, device, peer, ending, factor):
    with edited(PEERS / peer, tmp_path / "in") as (tensors, _):
        tensors[f"{EXPERTS}.1.up_proj.{ending}"] *= factor
    before, model = (
        tc.from_pretrained(folder, device_map=device, dtype=torch.float32)
        for folder in (PEERS / peer, tmp_path / "in")
    )
    wanted = values_of(before, f"{EXPERTS}.gate_up_proj")
    wanted[1, 64:] *= 3
    assert error_of(values_of(model, f"{EXPERTS}.gate_up_proj"), wanted) < 1e-6
    assert_codes_are_unchanged(model, PEERS / peer)
    assert error_of(logits_of(model), logits_of(with_plain_weights(model))) < 0.02
    assert error_of(logits_of(model), logits_of(before)) > 0.1

    model.save_pretrained(tmp_path / "out")
    same_bytes(tc.from_pretrained(tmp_path / "out", device_map=device), model)


@pytest.mark.parametrize("dtype", [torch.float8_e8m0fnu, torch.uint8, torch.float32])
def test_scales_that_are_powers_of_two_load_from_any_dtype(tmp_path, dtype):
    source = PEERS / "transformers-fp8-ue8m0"
    with edited(source, tmp_path) as (tensors, _):
        for key in [key for key in tensors if key.endswith("_scale_inv")]:
            exponents = tensors[key].float().to(torch.float8_e8m0fnu)
            tensors[key] = exponents.float() if dtype.itemsize > 1 else exponents.view(dtype)
    same_bytes(tc.from_pretrained(tmp_path), tc.from_pretrained(source))


@pytest.mark.parametrize("width", [64, 192])
def test_experts_may_end_in_a_partial_block(tmp_path, device, width):
    qwen3_moe("cpu", num_experts=2, moe_intermediate_size=width).save_pretrained(tmp_path / "in")
    wanted = {}
    with edited(tmp_path / "in", tmp_path / "fp8") as (tensors, config):
        config["quantization_config"] = {"quant_method": "fp8", "weight_block_size": [128, 128]}
        for seed, key in enumerate([key for key in tensors if ".experts." in key]):
            q = tc.quantize(tensors[key] * (1 + seed / 4), "fp8-block")
            tensors |= {key: q.data, f"{key}_scale_inv": q.scale_inv}
            wanted[key] = q.dequantize(torch.float32)
    model = tc.from_pretrained(tmp_path / "fp8", device_map=device, dtype=torch.float32)
    assert model.get_submodule(EXPERTS).format.name == "fp8-block"
    assert_codes_are_unchanged(model, tmp_path / "fp8")
    halves = [wanted[f"{EXPERTS}.1.{half}_proj.weight"] for half in ("gate", "up")]
    assert torch.equal(values_of(model, f"{EXPERTS}.gate_up_proj")[1], torch.cat(halves))
    assert error_of(logits_of(model), logits_of(with_plain_weights(model))) < 0.1

    model.save_pretrained(tmp_path / "out")
    same_bytes(tc.from_pretrained(tmp_path / "out", device_map=device), model)
    assert error_of(logits_of(in_transformers(tmp_path / "out")), logits_of(model)) < 0.1


def test_blocks_that_no_kernel_takes_are_dequantized(tmp_path):
    source = stored_support.STORED / "models" / "fp8-block"
    with edited(source, tmp_path / "in") as (tensors, config):
        config["quantization_config"]["weight_block_size"] = [16, 16]
        for key in [key for key in tensors if key.endswith("_scale_inv")]:
            rows = len(tensors[key.removesuffix("_scale_inv")])
            tensors[key] = tensors[key] * torch.tensor([[1.0, 3.0]] * (rows // 16))
    with pytest.warns(UserWarning, match=r"dequantized: its FP8 has blocks of \[16, 16\]"):
        model = tc.from_pretrained(tmp_path / "in")
    wanted = values_of(tc.from_pretrained(source), f"{QUERY}.weight")
    wanted[:, 16:] *= 3
    assert error_of(values_of(model, f"{QUERY}.weight"), wanted) < 0.01

    model.save_pretrained(tmp_path / "out")
    assert "quantization_config" not in (tmp_path / "out" / "config.json").read_text()
    same_bytes(in_transformers(tmp_path / "out"), model)


#: A checkpoint in each convention, and a tensor of each kind that it has.
PARTS = [
    (peer, f"{module}{ending}")
    for peer, endings in {
        "transformers-fp8": (".weight", ".weight_scale_inv"),
        "llmcompressor-fp8-dynamic": (".weight_scale",),
        "llmcompressor-nvfp4": (".weight_packed", ".weight_scale", ".weight_global_scale"),
        "llmcompressor-mxfp4": (".weight_packed", ".weight_scale"),
        "modelopt-nvfp4": (".weight_scale", ".weight_scale_2"),
    }.items()
    for module in (QUERY, f"{EXPERTS}.1.up_proj")
    for ending in endings
] + [("gpt-oss-mxfp4", f"{EXPERTS}.down_proj_{ending}") for ending in ("blocks", "scales")]


def stem_of(key):
    return key.rpartition("_proj")[0]


@pytest.mark.parametrize(("peer", "key"), PARTS)
def test_a_missing_part_is_named(tmp_path, peer, key):
    with edited(PEERS / peer, tmp_path) as (tensors, _):
        del tensors[key]
    with pytest.raises(tilecast.FileError, match=stem_of(key)):
        tc.from_pretrained(tmp_path)


@pytest.mark.parametrize(("peer", "key"), PARTS)
def test_a_part_of_the_wrong_shape_is_named(tmp_path, peer, key):
    with edited(PEERS / peer, tmp_path) as (tensors, _):
        tensors[key] = torch.cat([torch.atleast_1d(tensors[key])] * 3)
    with pytest.raises(tilecast.FileError, match=stem_of(key)):
        tc.from_pretrained(tmp_path)


def test_codes_that_were_cast_are_not_taken_for_values(tmp_path):
    with edited(PEERS / "transformers-fp8", tmp_path) as (tensors, _):
        tensors[f"{QUERY}.weight"] = tensors[f"{QUERY}.weight"].bfloat16()
    with pytest.raises(tilecast.FileError, match=f"{QUERY}.*its codes are missing"):
        tc.from_pretrained(tmp_path)


def test_a_scale_for_each_column_is_not_taken_for_a_rows(tmp_path):
    key = f"{QUERY}.weight_scale"
    with edited(PEERS / "llmcompressor-fp8-dynamic", tmp_path) as (tensors, _):
        tensors[key] = tensors[key].view(1, -1)
    with pytest.raises(tilecast.FileError, match=f"{key} has shape"):
        tc.from_pretrained(tmp_path)


@pytest.mark.parametrize("module", [QUERY, f"{EXPERTS}.1.up_proj", f"{EXPERTS}.1"])
def test_a_missing_weight_is_not_drawn_at_random(tmp_path, module):
    with edited(PEERS / "llmcompressor-fp8-dynamic", tmp_path) as (tensors, _):
        for key in [key for key in tensors if key.startswith(module)]:
            del tensors[key]
    with pytest.raises(tilecast.FileError, match="q_proj|experts"):
        tc.from_pretrained(tmp_path)


@pytest.mark.parametrize("field", ["head_dim", "moe_intermediate_size", "num_local_experts"])
@pytest.mark.parametrize("factor", [0.5, 2])
def test_a_config_of_other_sizes_is_refused(tmp_path, field, factor):
    with edited(PEERS / "llmcompressor-fp8-dynamic", tmp_path) as (_, config):
        config[field] = int(config[field] * factor)
        config["num_experts_per_tok"] = 1
    # Later releases of transformers are the first to refuse an unquantized weight of another shape.
    with pytest.raises((tilecast.FileError, RuntimeError), match="has shape|mismatched_sizes"):
        tc.from_pretrained(tmp_path)
    with pytest.raises(tilecast.FileError, match="shape"):
        tc.from_pretrained(tmp_path, ignore_mismatched_sizes=True)


@pytest.mark.parametrize("format", [None, "fp8-row"])
@pytest.mark.parametrize("peer", dict(PARTS))
def test_codes_without_their_settings_are_refused(tmp_path, peer, format):
    with edited(PEERS / peer, tmp_path) as (_, config):
        del config["quantization_config"]
    with pytest.raises(tilecast.FileError, match="quantization_config"):
        tc.from_pretrained(tmp_path, format)


@pytest.mark.parametrize(
    ("peer", "changes", "cause"),
    [
        ("transformers-fp8", {"quant_method": "hqq"}, "'hqq', but must be one of fp8"),
        ("transformers-fp8", {"weight_block_size": [128]}, "two positive integers"),
        ("transformers-fp8", {"weight_block_size": [64, 64]}, r"blocks of \[64, 64\]"),
        ("llmcompressor-nvfp4", {"transform_config": {"a": 1}}, "transformed weights"),
        ("llmcompressor-nvfp4", {"quantization_status": "frozen"}, "save_compressed=True"),
        ("llmcompressor-nvfp4", {"config_groups": ["group_0"]}, "quantization_config"),
        ("llmcompressor-mxfp4", {"quant_method": "fp8"}, "quantization_config"),
        ("modelopt-nvfp4", {"quant_algo": "NVFP4_AWQ"}, "'NVFP4_AWQ', but must be one of"),
    ],
)
def test_settings_that_do_not_describe_the_codes_are_refused(tmp_path, peer, changes, cause):
    with edited(PEERS / peer, tmp_path) as (_, config):
        config["quantization_config"] |= changes
    with pytest.raises(tilecast.Error, match=cause):
        tc.from_pretrained(tmp_path)


def test_a_truncated_file_is_named(tmp_path):
    shutil.copytree(PEERS / "modelopt-fp8", tmp_path, dirs_exist_ok=True)
    path = tmp_path / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(tilecast.FileError, match=r"model\.safetensors cannot be read"):
        tc.from_pretrained(tmp_path)


@pytest.mark.parametrize("algorithm", ["FP8", "NVFP4"])
def test_modelopts_stacks_of_llama_4s_experts_load(tmp_path, algorithm):
    tiny_models.build("llama4_text").save_pretrained(tmp_path)
    wanted = {}
    with edited(tmp_path, tmp_path) as (tensors, config):
        config["quantization_config"] = {"quant_method": "modelopt", "quant_algo": algorithm}
        for name in [key for key in tensors if ".experts." in key]:
            experts, k, n = tensors[name].shape
            rows = tensors[name].mT.reshape(-1, k)
            if algorithm == "FP8":
                q = tc.quantize(rows, "fp8-tensor")
                tensors[f"{name}_weight_scale"] = q.scale_inv.reshape(())
            else:
                q = tc.quantize(rows, "nvfp4")
                scales = q.scale_inv.view(torch.float8_e4m3fn).view(experts, n, -1)
                tensors[f"{name}_weight_scale"] = scales.mT.contiguous()
                tensors[f"{name}_weight_scale_2"] = q.amax.reshape(()) / 2688
            codes = q.data if algorithm == "FP8" else q.data.view(torch.uint8)
            tensors[name] = codes.view(experts, n, -1).mT.contiguous()
            tensors[f"{name}_input_scale"] = torch.tensor(1.0)
            wanted[name] = q.dequantize().view(experts, n, k).mT
    model = tc.from_pretrained(tmp_path)
    assert len(quantized_modules(model)) == 2
    assert all(error_of(values_of(model, name), each) < 1e-3 for name, each in wanted.items())
