"""Modules repack their weights on a GPU, and nothing outside them sees that."""

import copy
import io
import pickle
import warnings

import pytest
import torch
from torch import nn
from torch_models import qwen3_moe
from torch_support import assert_same_bytes, draw_routing, layer_formula, randn, relative_error

import tilecast
import tilecast.torch as tc
from tilecast import Format
from tilecast.torch.modules import _buffers, _weights

ASYMMETRIC = Format("int4", group_size=32, zero_point=True)
KINDS = [(ASYMMETRIC, None), ("nvfp4", "fp8-group"), ("fp8-tensor", "unquantized")]


@pytest.fixture(autouse=True)
def repack_on_the_emulator(monkeypatch, device):
    monkeypatch.setattr(_buffers, "REPACKING_DEVICES", (device,))


def make_linear(device, format=ASYMMETRIC, activations=None, seed=0):
    weight = tc.quantize(randn(48, 160, device=device, seed=seed), format)
    return tc.Linear(weight, activations=activations), weight


def make_experts(device, format, activations, seed=0):
    values = (randn(2, n, 128, device=device, seed=seed) / 8 for n in (256, 128))
    matrices = [[tc.quantize(each, format) for each in stack] for stack in values]
    return tc.Experts(*map(tc.QuantizedTensor.stack, matrices), activations=activations), matrices


def addresses(module):
    return [each.data_ptr() for each in module.buffers()]


def is_repacked(module):
    return all(getattr(module, f"{name}_scale_inv") is None for name in module.WEIGHTS)


@pytest.mark.parametrize(
    ("format", "activations", "dtype", "error"),
    [
        (ASYMMETRIC, None, torch.float16, 1e-3),
        ("mxfp8", None, torch.bfloat16, 3e-3),
        ("mxfp4", None, torch.float16, 1e-3),
        ("fp8-block", "unquantized", torch.bfloat16, 4e-3),
        ("mxfp4", "fp8-row", torch.bfloat16, 4e-3),
        ("nvfp4", "fp8-group", torch.bfloat16, 0.03),
    ],
    ids=str,
)
def test_linear_uses_the_activations_that_were_asked(device, format, activations, dtype, error):
    linear, weight = make_linear(device, format, activations)
    assert is_repacked(linear)
    assert linear.activations == (activations or "unquantized")
    x = rounded = randn(5, 160, device=device, dtype=dtype)
    if linear.activations != "unquantized":
        rounded = tc.quantize(x, activations).dequantize(torch.float32)
    expected = rounded.double() @ weight.dequantize(torch.float32).double().T
    assert relative_error(linear(x), expected) < error
    assert_same_bytes(weight, make_linear(device, format)[1])


@pytest.mark.parametrize(("format", "activations"), KINDS, ids=str)
def test_experts_show_only_the_standard_order(device, format, activations):
    experts, matrices = make_experts(device, format, activations)
    stacks = [tc.QuantizedTensor.stack(each) for each in matrices]
    assert is_repacked(experts)
    x, routing = randn(5, 128, device=device), draw_routing(5, 2, device)
    expected = layer_formula(x, *routing, *(each.dequantize(torch.float32) for each in stacks))
    assert relative_error(experts(x, *routing), expected) < (0.09 if format == "nvfp4" else 0.01)

    state = experts.state_dict()
    assert_same_bytes(state["down_proj"].view(stacks[1].data.dtype), stacks[1].data)
    assert_same_bytes(state["down_proj_scale_inv"], stacks[1].scale_inv)
    assert_same_bytes(experts.down_proj.clone(), stacks[1].dequantize())
    assert_same_bytes(experts.matrix("down_proj", 1).dequantize(), matrices[1][1].dequantize())


@pytest.mark.parametrize(("format", "activations"), KINDS, ids=str)
def test_loading_and_storing_write_in_place(device, format, activations):
    experts, own = make_experts(device, format, activations)
    other, matrices = make_experts(device, format, activations, seed=1)
    before = addresses(experts)
    experts.load_state_dict(other.state_dict())
    assert_same_bytes(tuple(experts.buffers()), tuple(other.buffers()))
    experts.store("down_proj", 1, own[1][1])
    assert addresses(experts) == before
    expected = tc.QuantizedTensor.stack([matrices[1][0], own[1][1]]).dequantize()
    assert_same_bytes(experts.down_proj.clone(), expected)


def test_experts_may_have_shared_one_scale(device):
    stacks = [tc.quantize(randn(2, n, 128, device=device), "fp8-tensor") for n in (256, 128)]
    experts, _ = make_experts(device, "fp8-tensor", "unquantized")
    experts.load_state_dict(tc.Experts(*stacks).state_dict())
    for each in (experts, tc.Experts(*stacks, activations="unquantized")):
        assert_same_bytes(each.down_proj.clone(), stacks[1].dequantize())


def test_a_refused_state_dict_changes_nothing(device):
    linear, weight = make_linear(device)
    state = make_linear(device, seed=1)[0].state_dict()
    for wrong, cause in [
        (state | {"weight_scale_inv": state["weight_scale_inv"].half()}, "is torch.float16"),
        ({key: state[key] for key in ("weight", "weight_scale_inv")}, "zero_point is missing"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            linear.load_state_dict(wrong, strict=False)
    with pytest.raises(tilecast.InvalidArgumentError, match="scales of torch.float16"):
        linear.store("weight", 0, tc.quantize(weight.dequantize(torch.float16), ASYMMETRIC))
    assert is_repacked(linear)
    assert_same_bytes(linear.matrix("weight"), weight)


def test_assigned_weights_are_repacked_in_a_copy(device):
    linear, weight = make_linear(device)
    empty = tc.Linear.from_module(nn.Linear(160, 48, False, "meta"), ASYMMETRIC)
    state = linear.state_dict()
    empty.load_state_dict(state, assign=True)
    assert_same_bytes(tuple(empty.buffers()), tuple(linear.buffers()))
    assert_same_bytes(state["weight"], weight.data)


def test_a_write_and_a_loader_end_repacked(device):
    (linear, _), (other, weight) = make_linear(device), make_linear(device, seed=1)
    linear.weight = randn(48, 160, device=device, seed=1)
    assert_same_bytes(tuple(linear.buffers()), tuple(other.buffers()))
    linear.begin_loading()
    linear.store("weight", 0, weight)
    linear.to(device)
    assert not is_repacked(linear)
    linear.end_loading()
    assert_same_bytes(tuple(linear.buffers()), tuple(other.buffers()))
    assert_same_bytes(tuple(tc.Linear(tc.repack(weight)).buffers()), tuple(other.buffers()))


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_is_standard_until_its_first_call(device, zipped):
    (linear, weight), x, file = make_linear(device), randn(5, 160, device=device), io.BytesIO()
    torch.save(linear, file, _use_new_zipfile_serialization=zipped)
    file.seek(0)
    loaded = torch.load(file, weights_only=False)
    assert_same_bytes(loaded.weight_codes, weight.data)
    with torch.inference_mode():
        assert_same_bytes(loaded(x), linear(x))
    assert is_repacked(loaded)
    loaded.load_state_dict(linear.state_dict())
    assert is_repacked(copy.deepcopy(linear))


def test_elsewhere_they_are_in_the_standard_order(device, monkeypatch):
    linear, weight = make_linear(device)
    x, held = randn(5, 160, device=device), tuple(linear.buffers())
    expected = linear(x)
    assert_same_bytes(tuple(linear.half().buffers()), held)
    assert copy.deepcopy(linear).to("meta").weight_scale_inv.shape == (48, 5)
    with monkeypatch.context() as patch:
        patch.setattr(_buffers, "REPACKING_DEVICES", ("cuda",))
        assert relative_error(linear.cpu()(x.cpu()), expected.cpu()) < 0.01
        assert_same_bytes(linear.weight_codes, weight.data)
    assert_same_bytes(tuple(linear.to(device).buffers()), held)


def test_a_full_device_gives_a_state_dict_on_the_host(device, monkeypatch):
    linear, weight = make_linear(device)
    assert linear.state_dict()["weight"].device == weight.device
    monkeypatch.setattr(_buffers, "_has_room", lambda _: False)
    state = linear.state_dict()
    assert all(each.is_cpu for each in state.values())
    assert_same_bytes(state["weight"], weight.data)


def test_a_replaced_model_compiles_with_no_break(device):
    block, x = qwen3_moe(device).model.layers[0].mlp, randn(2, 5, 256, device=device)
    model = nn.Sequential(block, nn.Linear(256, 48, device=device, dtype=x.dtype))
    expected = model(x)
    tc.replace_modules(model, "int4", activations="fp8-row")
    assert {each.activations for each in (block.experts, model[1])} == {"fp8-row"}
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch.no_grad():
        assert_same_bytes(compiled(x), model(x))
        assert relative_error(model(x), expected) < 0.3


def test_a_module_can_be_exported(device):
    experts, _ = make_experts(device, ASYMMETRIC, None)
    arguments = randn(5, 128, device=device), *draw_routing(5, 2, device)
    exported = torch.export.export(experts, arguments).module()
    assert_same_bytes(exported(*arguments), experts(*arguments))


def test_saving_and_loading_a_model_hold_one_weight_at_a_time(device, tmp_path, monkeypatch):
    model = qwen3_moe(device)
    tc.replace_modules(model, "nvfp4")
    expected = model.state_dict()
    with monkeypatch.context() as patch:
        patch.delattr(_buffers.WeightBuffers, "_standard_buffers")
        model.save_pretrained(tmp_path)
        loaded = tc.from_pretrained(tmp_path, device_map=device)
    assert is_repacked(loaded.model.layers[0].mlp.experts)
    for key, each in loaded.state_dict().items():
        assert_same_bytes(each, expected[key])


@pytest.mark.gpu
@pytest.mark.parametrize("unpickled", [False, True])
def test_a_graph_sees_what_is_loaded_later(device, unpickled):
    (linear, _), (other, _) = make_linear(device), make_linear(device, seed=1)
    linear = pickle.loads(pickle.dumps(linear)) if unpickled else linear
    x, graph = randn(5, 160, device=device), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = linear(x)
    linear(x)
    linear.load_state_dict(other.state_dict())
    graph.replay()
    assert_same_bytes(y, other(x))


def test_activations_that_do_not_suit_are_refused(device):
    model = nn.Sequential(nn.Linear(128, 128, device=device))
    for format, activations, cause in [
        ("int4", "fp8", "must be one of: unquantized, fp8-row, fp8-group"),
        ("fp8-block", "fp8-row", "with fp8-block weights must be 'fp8-group' or 'unquantized'"),
        ("bf16", "fp8-row", "with bf16 weights must be 'unquantized'"),
    ]:
        with pytest.raises(tilecast.InvalidArgumentError, match=cause):
            tc.replace_modules(model, format, activations=activations)
    assert type(model[0]) is nn.Linear


@pytest.mark.parametrize("format", ["nvfp4", ASYMMETRIC], ids=str)
def test_a_state_dict_outlasts_loading_another(device, format):
    linear, other = (make_linear(device, format, seed=seed)[0] for seed in (0, 1))
    if format == ASYMMETRIC:
        order = torch.arange(160, dtype=torch.int32, device=device)
        linear.weight_column_order, other.weight_column_order = order.roll(1), order.roll(2)
    values, state = linear.weight.clone(), linear.state_dict()
    linear.load_state_dict(other.state_dict())
    linear.load_state_dict(state)
    assert torch.equal(linear.weight.clone(), values)


def test_casting_a_models_buffers_leaves_repacked_scales(device):
    linear, weight = make_linear(device)
    for buffer in filter(torch.is_floating_point, linear.buffers()):  # As FSDP does.
        buffer.data = buffer.half()
    assert torch.equal(linear.weight.clone(), weight.dequantize())


@pytest.mark.parametrize(
    ("format", "activations"), [("int4", "fp8-row"), ("fp8-row", "unquantized")]
)
def test_a_module_follows_the_order_of_its_weight(device, format, activations):
    weight = tc.repack(make_linear(device, format)[1], activations)
    assert tc.Linear(weight).activations == activations


def test_replacing_again_with_other_activations_warns(device):
    model = nn.Sequential(nn.Linear(128, 128, device=device))
    tc.replace_modules(model, "fp8-row", activations="bf16")
    with pytest.warns(UserWarning, match="0: it is quantized already, and keeps .*'unquantized'"):
        tc.replace_modules(model, "fp8-row", activations="fp8-row")
    with warnings.catch_warnings(action="error"):
        tc.replace_modules(model, "fp8-row", activations="fp16")
        tc.replace_modules(model, "fp8-row", activations="fp8-row", skip="0")


def test_parts_that_give_codes_their_meaning_are_loaded_with_them(device):
    linear, _ = make_linear(device)
    order = torch.arange(160, dtype=torch.int32, device=device)
    for piece in ({"weight_column_order": order}, {"weight": linear.state_dict()["weight"]}):
        with pytest.raises(RuntimeError, match="in one state dict"):
            linear.load_state_dict(piece, strict=False)
    assert linear.weight_column_order is None


def test_errors_name_the_call(device, tmp_path):
    x, weight = randn(5, 160, device=device), make_linear(device)[1]
    with pytest.raises(tilecast.Error, match="^tilecast_gemm: weights is repacked for FP8"):
        tc.gemm(x, tc.repack(weight, "fp8-row"))
    with pytest.raises(tilecast.Error, match=r"^tilecast\.torch\.gemm.*: x is"):
        tc.gemm(weight, x)
    with pytest.raises(tilecast.Error, match=r"^tilecast\.torch\.quantize: "):
        tc.quantize(x[:, :33], "int4")
    model = qwen3_moe(device)
    tc.replace_modules(model, "int4")
    model.save_pretrained(tmp_path)
    with pytest.raises(tilecast.Error, match="format cannot be nvfp4: leave it out$"):
        tc.from_pretrained(tmp_path, format="nvfp4")
    with pytest.raises(tilecast.Error, match=r"Format\(name, group_size="):
        tc.from_pretrained(tmp_path, format="int4", group_size=64)


@pytest.mark.parametrize("format", ["fp8-tensor", "fp8-block"])
@pytest.mark.parametrize("arrival", ["made there", "moved", "unpickled"])
def test_fp8_weights_take_16_bits_by_default_on_ampere(monkeypatch, device, format, arrival):
    def make(activations):
        return nn.ModuleList(
            each(device, format, activations)[0] for each in (make_linear, make_experts)
        )

    modules, expected = make(None), make("unquantized")
    monkeypatch.setattr(_weights, "multiplies_fp8", lambda device: False)
    if arrival == "made there":
        modules = make(None)
    elif arrival == "moved":
        modules.to(device)
    else:
        modules = pickle.loads(pickle.dumps(modules))
    calls = [
        (randn(3, 160, device=device),),
        (randn(3, 128, device=device), *draw_routing(3, 2, device)),
    ]
    for module, other, arguments in zip(modules, expected, calls, strict=True):
        assert_same_bytes(module(*arguments), other(*arguments))
        assert module.activations == "unquantized" and is_repacked(module)
    asked = "fp8-row" if format == "fp8-tensor" else "fp8-group"
    assert [each.activations for each in make(asked)] == [asked] * 2
