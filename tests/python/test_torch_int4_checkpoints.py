"""AWQ, GPTQ and compressed-tensors' W4A16 load with their codes, and the last is written."""

import copy
import functools
import io
import re

import pytest
import tiny_models
import torch
import transformers
from checkpoint_support import edited, in_transformers, logits_of, tensors_of, values_of
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from compressed_tensors.quantization.quant_scheme import preset_name_to_scheme
from int4_checkpoint_support import pack
from model_support import convert, error_of, quantized_modules, same_bytes, settings_of
from safetensors.torch import save_file
from torch_models import SIZES, build, qwen3_moe

import tilecast
import tilecast.torch as tc
from tilecast import Format

pytestmark = pytest.mark.filterwarnings("error:tilecast")

EXPERTS = "model.layers.0.mlp.experts"
QUERY = "model.layers.0.self_attn.q_proj"
#: The seed of each module's order of columns. Gate and up have one input, and so one order.
ORDERS = {
    "each expert's own": lambda module: module.replace("up_proj", "gate_proj"),
    "one for all experts": lambda module: re.sub(r"experts\.\d+\.(gate|up)?", "", module),
}
OWN = ORDERS["each expert's own"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Gives a tiny model's folder. Rows of "short" end in a short group of 128."""
    root = tmp_path_factory.mktemp("models")
    models = {
        "moe": lambda: qwen3_moe("cpu", num_experts=3, moe_intermediate_size=256),
        "dense": lambda: build(transformers.LlamaConfig(**SIZES), "cpu"),
        "short": lambda: qwen3_moe("cpu", num_experts=2, hidden_size=192, moe_intermediate_size=64),
        **{kind: functools.partial(tiny_models.build, kind) for kind in ("gpt2", "nemotron_h")},
    }

    def folder_of(kind):
        if not (root / kind).exists():
            model = models[kind]()
            model._weight_conversions = None  # With the names that published checkpoints have.
            model.save_pretrained(root / kind)
        return root / kind

    return folder_of


def load(folder, device="cpu", **options):
    return tc.from_pretrained(folder, device_map=device, dtype=torch.float32, **options)


def formats_of(model):
    return {module.format for module in quantized_modules(model).values()}


def assert_same_values(model, plain, dtype=torch.float32):
    for name, wanted in plain.state_dict().items():
        assert torch.equal(values_of(model, name).to(dtype), wanted.to(dtype)), name


def assert_computes_the_same(model, plain):
    assert_same_values(model, plain)
    assert error_of(logits_of(model), logits_of(plain)) < 0.02


@pytest.mark.parametrize(
    ("method", "size", "symmetric", "kept"),
    [
        ("awq", 128, False, 128),
        ("awq", 32, False, 32),
        ("gptq", 128, True, 128),
        ("gptq", 64, False, 64),
        ("gptq", -1, True, 0),
        ("gptq", 256, False, 128),
        ("gptq", 96, True, 32),
        ("gptq_v2", 128, True, 128),
        ("gptq_v2", 64, False, 64),
        ("w4a16", 32, True, 32),
        ("w4a16", 128, False, 128),
        ("w4a16", -1, False, 0),
    ],
)
def test_a_checkpoint_has_its_values(saved, tmp_path, device, method, size, symmetric, kept):
    plain = pack(saved("moe"), tmp_path, method, size, symmetric=symmetric)
    model = load(tmp_path / "int4", device)
    assert len(quantized_modules(model)) == 5
    assert formats_of(model) == {Format("int4", group_size=kept, zero_point=not symmetric)}
    assert_computes_the_same(model, plain)


@pytest.mark.parametrize(("method", "order"), [("awq", None), ("gptq", OWN), ("w4a16", None)])
def test_a_last_group_may_be_short(saved, tmp_path, device, method, order):
    plain = pack(saved("short"), tmp_path, method, order=order)
    model = load(tmp_path / "int4", device)
    assert formats_of(model) == {Format("int4", zero_point=True)}
    assert_computes_the_same(model, plain)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_scales_keep_their_dtype_in_a_model_of_any(saved, tmp_path, device, dtype):
    plain = pack(saved("dense"), tmp_path, "awq")
    model = tc.from_pretrained(tmp_path / "int4", device_map=device, dtype=dtype)
    assert model.get_submodule(QUERY).matrix("weight").scale_inv.dtype == torch.float16
    assert error_of(logits_of(model), logits_of(plain)) < 0.03
    model.save_pretrained(tmp_path / "out")
    same_bytes(tc.from_pretrained(tmp_path / "out", device_map=device), model)
    assert error_of(logits_of(in_transformers(tmp_path / "out")), logits_of(plain)) < 0.03


@pytest.mark.parametrize(("method", "order"), [("awq", None), ("gptq", OWN)])
def test_conv1d_is_stored_as_a_linear_layer(saved, tmp_path, device, method, order):
    """Its square matrices would also fit untransposed."""
    plain = pack(saved("gpt2"), tmp_path, method, 32, order=order, conv1d=True)
    model = load(tmp_path / "int4", device)
    assert len(quantized_modules(model)) == 6
    assert_computes_the_same(model, plain)


@pytest.mark.parametrize("scheme", ["W4A16", "W4A16_ASYM", "W4AFP8"])
def test_what_compressed_tensors_packs_loads(saved, tmp_path, device, scheme):
    theirs, random = in_transformers(saved("dense")), torch.Generator().manual_seed(0)
    groups = {"group_0": preset_name_to_scheme(scheme, ["re:.*self_attn.*_proj$"])}
    apply_quantization_config(theirs, QuantizationConfig(config_groups=groups))
    for name, part in theirs.named_parameters():
        if name.endswith("weight_scale"):
            part.data.uniform_(0.02, 0.04, generator=random)
        elif name.endswith("weight_zero_point"):
            part.data.random_(*((-8, 8) if "ASYM" in scheme else (0, 1)), generator=random)
    compressor = ModelCompressor.from_pretrained_model(theirs)
    compressor.compress_model(theirs)
    theirs.config.save_pretrained(tmp_path)
    compressor.update_config(tmp_path)
    save_file(theirs.state_dict(), tmp_path / "model.safetensors", {"format": "pt"})
    compressor.decompress_model(theirs)

    model = load(tmp_path, device)
    assert len(quantized_modules(model)) == 4
    for name in quantized_modules(model):
        found, wanted = (values_of(each, f"{name}.weight") for each in (model, theirs))
        assert torch.equal(found.bfloat16(), wanted.bfloat16())


def test_gptqs_dynamic_rules_may_change_a_group_size(saved, tmp_path, device):
    plain = pack(saved("moe"), tmp_path, "gptq", lambda name: 32 if "down" in name else 128)
    with edited(tmp_path / "int4", tmp_path / "int4") as (_, config):
        rules = {"+:.*down_proj": {"group_size": 32}, "-:.*gate$": {}}
        config["quantization_config"]["dynamic"] = rules
    model = load(tmp_path / "int4", device)
    assert [model.get_submodule(name).format.group_size for name in (QUERY, EXPERTS)] == [128, 32]
    assert_computes_the_same(model, plain)


@pytest.mark.parametrize(
    ("size", "order", "cause"),
    [(16, OWN, "groups of 16"), (64, lambda module: module, "gate and up, each have their own")],
)
def test_what_no_kernel_takes_is_dequantized(saved, tmp_path, device, size, order, cause):
    plain = pack(saved("moe"), tmp_path, "gptq", size, order=order)
    with pytest.warns(UserWarning, match=f"{EXPERTS}: dequantized: .*{cause}"):
        model = load(tmp_path / "int4", device, experts_implementation="eager")
    assert_computes_the_same(model, plain)


@pytest.mark.parametrize("method", ["gptq", "w4a16"])
@pytest.mark.parametrize("order", ORDERS)
def test_reordered_weights_run_and_are_saved(saved, tmp_path, device, method, order):
    plain = pack(
        saved("moe"), tmp_path, method, 64, symmetric=method == "gptq", order=ORDERS[order]
    )
    model = load(tmp_path / "int4", device)
    assert len(quantized_modules(model)) == 5
    assert model.get_submodule(EXPERTS).gate_up_proj_column_order.ndim == (
        2 if "own" in order else 1
    )
    assert_computes_the_same(model, plain)
    model.save_pretrained(tmp_path / "out")
    same_bytes(load(tmp_path / "out", device), model)
    # With no g_idx, it would give the columns to the wrong groups.
    with pytest.raises(ValueError, match="quant_method"):
        in_transformers(tmp_path / "out")


def test_experts_with_no_gate_may_be_reordered(saved, tmp_path, device):
    plain = pack(saved("nemotron_h"), tmp_path, "gptq", 32, order=OWN)
    with pytest.warns(UserWarning, match=r"in_proj: dequantized: a matrix is \[548, 128\]"):
        model = load(tmp_path / "int4", device)
    assert_same_values(model, plain)
    (name,) = (name for name in quantized_modules(model) if name.endswith(".experts"))
    x = torch.linspace(-9, 9, 2 * 128).square().sin().view(2, 128)
    arguments = x, torch.tensor([[0, 1], [1, 0]]), x[:, :2].abs()
    found = model.get_submodule(name)(*(each.to(device) for each in arguments))
    assert error_of(found, plain.get_submodule(name)(*arguments)) < 0.02


@pytest.fixture
def reordered(saved, tmp_path, device):
    plain = pack(saved("moe"), tmp_path, "gptq", 64, order=OWN)
    return load(tmp_path / "int4", device), plain


def test_copies_and_state_dicts_keep_the_order(reordered, device):
    model, plain = reordered
    file = io.BytesIO()
    torch.save(model.model.layers, file)
    wanted, other = logits_of(model), copy.deepcopy(plain).half().to(device)
    tc.replace_modules(other, Format("int4", group_size=64, zero_point=True))
    unordered, before = copy.deepcopy(other.float().state_dict()), logits_of(other)
    other.load_state_dict(model.state_dict())
    assert_computes_the_same(other, plain)
    other.load_state_dict(unordered)
    assert torch.equal(logits_of(other), before)
    for layers in (
        copy.deepcopy(model.model.layers),
        torch.load(io.BytesIO(file.getvalue()), weights_only=False),
    ):
        model.model.layers = layers
        assert torch.equal(logits_of(model), wanted)


@pytest.mark.parametrize(
    ("change", "cause"), [(torch.zeros_like, "each number"), (lambda x: x[1:], r"\[256\]")]
)
def test_a_state_dict_with_a_damaged_order_is_refused(reordered, change, cause):
    layer = reordered[0].get_submodule(QUERY)
    state = layer.state_dict()
    with pytest.raises(RuntimeError, match=f"weight_column_order .*{cause}"):
        layer.load_state_dict(state | {"weight_column_order": change(state["weight_column_order"])})


def test_a_write_to_a_reordered_weight_keeps_the_models_order(reordered):
    model, plain = reordered
    for name in (f"{QUERY}.weight", f"{EXPERTS}.gate_up_proj", f"{EXPERTS}.down_proj"):
        module, _, own = name.rpartition(".")
        wanted = values_of(plain, name).flip(-1)
        setattr(model.get_submodule(module), own, wanted)
        assert error_of(values_of(model, name), wanted) < 0.15
        plain.get_parameter(name).data = values_of(model, name)
    assert_computes_the_same(model, plain)


def test_reordered_experts_take_biases_and_skipped_slots(reordered, device):
    ours = reordered[0].get_submodule(EXPERTS)
    x = torch.linspace(-9, 9, 3 * 256, device=device).square().sin().view(3, 256)
    bias = torch.linspace(-9, 9, 3 * 512, device=device).square().cos().view(3, 512)
    ours.gate_up_proj_bias = torch.nn.Parameter(bias, requires_grad=False)
    ids = torch.tensor([[2, 0], [-1, 1], [3, -1]], device=device)
    weights = torch.tensor([[0.5, 0.25]] * 3, device=device)
    wanted = torch.zeros_like(x)
    for token, slot in (0, 0), (0, 1), (1, 1):
        expert = ids[token, slot]
        gate, up = (ours.gate_up_proj.clone()[expert] @ x[token] + bias[expert]).chunk(2)
        inner = torch.nn.functional.silu(gate) * up
        wanted[token] += weights[token, slot] * (ours.down_proj.clone()[expert] @ inner)
    assert error_of(ours(x, ids, weights), wanted) < 0.02
    assert ours(x[:0], ids[:0], weights[:0]).shape == (0, 256)
    with pytest.raises(tilecast.InvalidArgumentError):
        ours(x.repeat(1, 2), ids, weights)
    with pytest.raises(tilecast.InvalidArgumentError):
        reordered[0].get_submodule(QUERY)(x.repeat(1, 2))


def test_a_reordered_model_compiles_as_one_graph(reordered):
    model, _ = reordered
    wanted = logits_of(model)
    model.forward = torch.compile(model.forward, backend="aot_eager", fullgraph=True)
    assert error_of(logits_of(model), wanted) < 0.01


@pytest.mark.parametrize("activations", ["fp8-row", "fp8-group"])
@pytest.mark.parametrize("order", [None, OWN], ids=["plain", "reordered"])
def test_activations_may_be_fp8(saved, tmp_path, device, activations, order):
    plain = pack(saved("moe"), tmp_path, "gptq", symmetric=True, order=order)
    model = load(tmp_path / "int4", device, activations=activations)
    assert {each.activations for each in quantized_modules(model).values()} == {activations}
    assert 0.02 < error_of(logits_of(model), logits_of(plain)) < 0.15


def test_activations_apply_to_the_formats_that_take_them(saved, tmp_path):
    model = in_transformers(saved("moe"))
    tc.replace_modules(model, "fp8-row", skip=["*.experts"])
    model.save_pretrained(tmp_path / "fp8")
    tc.replace_modules(model, "int4")
    model.save_pretrained(tmp_path / "both")
    for asked, wanted in (None, "fp8-row unquantized"), ("fp8-group", "fp8-row fp8-group"):
        loaded = tc.from_pretrained(tmp_path / "both", activations=asked)
        assert [
            loaded.get_submodule(each).activations for each in (QUERY, EXPERTS)
        ] == wanted.split()
    for folder, activations, cause in (
        (tmp_path / "fp8", "fp8-group", "fp8-row cannot take"),
        (tmp_path / "both", "int8", "activations is 'int8'"),
        (saved("moe"), "fp8-row", "give a format"),
    ):
        with pytest.raises(tilecast.InvalidArgumentError, match=cause):
            tc.from_pretrained(folder, activations=activations)


def weights_in_transformers(folder):
    model, loading = in_transformers(folder, output_loading_info=True)
    assert not any(loading.values())
    logits_of(model)  # It dequantizes on the first call.
    return model


@pytest.mark.parametrize(
    ("kind", "options", "stored"),
    [
        ("dense", {}, 128),
        ("dense", {"group_size": 32, "zero_point": True}, 32),
        ("dense", {"group_size": 0, "zero_point": True}, None),
        ("moe", {"group_size": 64}, 64),
        ("short", {}, 64),
    ],
)
def test_converting_and_saving_write_w4a16(saved, tmp_path, device, kind, options, stored):
    format = Format("int4", **options)
    model = tc.from_pretrained(saved(kind), format, device_map=device)
    model.save_pretrained(tmp_path / "saved")
    convert(saved(kind), tmp_path / "converted", format)
    for folder in tmp_path.iterdir():
        (group,) = settings_of(folder)["config_groups"].values()
        assert (group["format"], group["weights"].get("group_size")) == ("pack-quantized", stored)
        loaded = tc.from_pretrained(folder, device_map=device)
        assert formats_of(loaded) == {format}
        same_bytes(loaded, model)
        theirs = weights_in_transformers(folder)
        for name, module in quantized_modules(model).items():
            for weight in (f"{name}.{each}" for each in module.WEIGHTS):
                assert torch.equal(values_of(theirs, weight), values_of(model, weight)), weight


def test_experts_zero_points_are_kept_from_transformers(saved, tmp_path, device):
    """It would drop them."""
    format = Format("int4", zero_point=True)
    with pytest.raises(tilecast.UnsupportedError, match=r"zero_point.*--engine tilecast"):
        convert(saved("moe"), tmp_path / "refused", format)
    model = tc.from_pretrained(saved("moe"), format, device_map=device)
    model.save_pretrained(tmp_path / "saved")
    for engine in ("tilecast", "vllm"):
        convert(saved("moe"), tmp_path / engine, format, engine=engine)
    for name in ("saved", "tilecast", "vllm"):
        assert ("quant_method" in settings_of(tmp_path / name)) == (name == "vllm")
        same_bytes(tc.from_pretrained(tmp_path / name, device_map=device), model)


def test_zero_points_are_written_whole_across_chunks(saved, tmp_path, monkeypatch):
    format = Format("int4", group_size=64, zero_point=True)
    convert(saved("dense"), tmp_path / "whole", format)
    monkeypatch.setattr("tilecast.torch._models.writer._CHUNK_ELEMENTS", 1 << 12)
    convert(saved("dense"), tmp_path / "chunks", format)
    found, wanted = tensors_of(tmp_path / "chunks"), tensors_of(tmp_path / "whole")
    assert all(torch.equal(found[key], each) for key, each in wanted.items())


def test_a_model_of_several_group_sizes_is_saved(saved, tmp_path, device):
    model = in_transformers(saved("dense")).to(device)
    formats = {"q": Format("int4", group_size=32), "k": Format("int4", zero_point=True)}
    for name, format in (formats | {"v": "fp8-row"}).items():
        name = QUERY.replace("q_proj", f"{name}_proj")
        model.set_submodule(name, tc.Linear.from_module(model.get_submodule(name), format))
    model.save_pretrained(tmp_path)
    same_bytes(tc.from_pretrained(tmp_path, device_map=device), model)
    assert error_of(logits_of(in_transformers(tmp_path)), logits_of(model)) < 0.05


def weights_with(**changes):
    weights = {"num_bits": 4, "type": "int", "symmetric": False, "group_size": 64, **changes}
    return {"config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}}}


@pytest.mark.parametrize(
    ("method", "changes", "cause"),
    [
        ("awq", {"version": "gemv"}, "version is 'gemv'"),
        ("awq", {"backend": "llm-awq"}, "version is 'llm-awq'"),
        ("awq", {"bits": 8}, "8 bits"),
        ("awq", {"group_size": 32}, "group_size is 32"),
        ("awq", {"quant_method": "gptq"}, "has shape"),
        ("awq", {"quant_method": "fp8"}, "quantization_config"),
        ("gptq", {"bits": 3}, "3 bits"),
        ("gptq", {"checkpoint_format": "marlin"}, "checkpoint_format is 'marlin'"),
        ("gptq", {"is_marlin_format": True}, "is_marlin_format"),
        ("gptq", {"rotation": "hadamard"}, "rotation"),
        ("gptq", {"dynamic": {".*": {"bits": 8}}}, "8 bits"),
        ("gptq", {"dynamic": [".*"]}, "wrong type"),
        ("gptq", {"group_size": 0}, "group_size is 0"),
        ("gptq", {"sym": True}, "sym or checkpoint_format is wrong"),
        ("gptq", {"quant_method": "awq", "checkpoint_format": None}, "has shape"),
        ("w4a16", {"format": "marlin-24"}, "'marlin-24'"),
        ("w4a16", weights_with(num_bits=8), "weights of int8"),
        ("w4a16", weights_with(strategy="tensor"), "strategy 'tensor'"),
        ("w4a16", weights_with(group_size=128), "group_size is 128"),
        ("w4a16", weights_with(actorder="group"), "weight_g_idx .* is missing"),
        ("gptq", None, "no quantization_config"),
        ("w4a16", None, "no quantization_config"),
    ],
)
def test_settings_that_do_not_describe_the_codes_are_refused(
    saved, tmp_path, method, changes, cause
):
    pack(saved("dense"), tmp_path, method, 64)
    with edited(tmp_path / "int4", tmp_path / "int4") as (_, config):
        settings = config.pop("quantization_config")
        config |= {"quantization_config": settings | changes} if changes else {}
    with pytest.raises(tilecast.Error, match=cause):
        load(tmp_path / "int4")


@pytest.mark.parametrize(
    ("method", "parts"),
    [
        ("awq", "qweight qzeros scales"),
        ("gptq", "qweight qzeros scales g_idx"),
        ("w4a16", "weight_packed weight_scale weight_zero_point weight_g_idx"),
    ],
)
@pytest.mark.parametrize(
    "change",
    [None, lambda x: torch.cat([x] * 3), torch.Tensor.double],
    ids=["lost", "long", "cast"],
)
def test_a_damaged_part_is_named(saved, tmp_path, method, parts, change):
    pack(saved("dense"), tmp_path, method, 64, order=None if method == "awq" else OWN)
    for key in (f"{QUERY}.{part}" for part in parts.split()):
        with edited(tmp_path / "int4", tmp_path / "damaged") as (tensors, _):
            part = tensors.pop(key)
            tensors |= {key: change(part)} if change else {}
        with pytest.raises(tilecast.FileError, match=QUERY):
            load(tmp_path / "damaged")


@pytest.mark.parametrize(
    ("method", "key", "cause"),
    [
        ("gptq", f"{QUERY}.g_idx", "must put 64 columns in each group"),
        ("awq", "model.layers.0.mlp.act_fn.scales", "divides the result of an activation"),
    ],
)
def test_a_tensor_that_changes_the_values_is_refused(saved, tmp_path, method, key, cause):
    pack(saved("dense"), tmp_path, method, 64)
    with edited(tmp_path / "int4", tmp_path / "int4") as (tensors, _):
        tensors[key] = torch.full((256,), 2, dtype=torch.int32)
    with pytest.raises(tilecast.Error, match=f"{key} {cause}"):
        load(tmp_path / "int4")
