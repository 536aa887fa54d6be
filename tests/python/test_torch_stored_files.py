"""The tensors, state dicts, quantized files and models that the first release saved."""

import json

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from stored_support import STORED, assert_fingerprint, expected, pattern
from torch_models import assorted_layers, outputs_of
from torch_support import assert_same_bytes, relative_error

import tilecast
import tilecast.torch as tc


def floats(tensor):
    return tensor.float().cpu().numpy()


@pytest.fixture(scope="module")
def tensors():
    return torch.load(STORED / "tensors.pt", weights_only=True)


@pytest.mark.parametrize("name", expected("tensors.pt"))
def test_a_saved_tensor_has_its_values(tensors, device, name):
    q, stored = tensors[name].to(device), expected("tensors.pt")[name]
    assert q.format == eval(stored["format"], vars(tilecast).copy())
    assert q.dtype == getattr(torch, stored["dtype"])
    for direction in stored.keys() & {"rowwise", "columnwise"}:
        values = q.dequantize(torch.float32, columnwise=direction == "columnwise")
        assert_fingerprint(floats(values), stored[direction])


def blank_module(kind, format, device):
    def ones(*shape):
        return torch.ones(shape, dtype=torch.bfloat16, device=device)

    if kind == "Linear":
        rows = 144 if format == "fp8-block" else 16
        return tc.Linear(tc.quantize(ones(rows, 32), format), ones(rows))
    weights = [tc.QuantizedTensor.stack([tc.quantize(ones(n, 32), format)] * 2) for n in (64, 32)]
    if format != "mxfp4":
        return tc.Experts(*weights)
    biases = {"gate_up_proj_bias": ones(2, 64), "down_proj_bias": ones(2, 32)}
    return tc.Experts(*weights, **biases, swiglu_alpha=2, swiglu_beta=2, swiglu_limit=2)


@pytest.mark.parametrize("name", expected("modules.pt"))
def test_a_state_dict_restores_its_module(device, name):
    kind, format = name.split()
    module = blank_module(kind, format, device)
    module.load_state_dict(torch.load(STORED / "modules.pt", weights_only=True)[name])
    inputs = [torch.from_numpy(pattern(4, 32)).bfloat16()]
    if kind == "Experts":
        inputs += [torch.tensor([[0, 1], [1, 0]] * 2), torch.from_numpy(pattern(4, 2, seed=9))]
    output = module(*(each.to(device) for each in inputs))
    # Another order of sums may move a value of the result, or of the layer's FP8 intermediate.
    assert_fingerprint(floats(output), expected("modules.pt")[name], 0.03)


@pytest.fixture(scope="module")
def replaced(device):
    return torch.load(STORED / "replaced.pt", device, weights_only=False)


def assert_outputs(layers, stored, device, limit):
    for name, output in outputs_of(layers, device).items():
        assert relative_error(output, stored["outputs"][name].cpu()) < limit, name


@pytest.mark.filterwarnings("ignore:tilecast")
@pytest.mark.parametrize(("format", "limit"), [("fp8-block", 0.1), ("nvfp4", 0.25)])
@pytest.mark.parametrize("start", ["other weights", "meta"])
def test_a_state_dict_loads_whichever_modules_were_replaced(replaced, device, format, limit, start):
    layers = assorted_layers(seed=50).to("meta" if start == "meta" else device)
    layers.tied_experts.down_proj_bias = layers.shared  # The move to "meta" unties them.
    names = tc.replace_modules(layers, format)
    assert names == ["linear", "conv1d", "subclass", "experts", "llama4"]
    layers.load_state_dict(replaced[format]["state"], assign=start == "meta")
    assert_outputs(layers.to(device), replaced[format], device, limit)


@pytest.mark.filterwarnings("ignore:tilecast")
def test_a_state_dict_in_16_bits_loads_too(replaced, device):
    layers, again = (assorted_layers(seed).to(device) for seed in (50, 70))
    for each, state in ((layers, lambda: replaced["bf16"]["state"]), (again, layers.state_dict)):
        tc.replace_modules(each, "bf16")
        each.load_state_dict(state())
        assert_outputs(each, replaced["bf16"], device, 0.02)


@pytest.mark.parametrize("name", ["fp8-block", "nvfp4", "flat scales"])
def test_a_pickled_module_runs(replaced, device, name):
    layers = replaced[name]["pickled"]
    assert_outputs(layers, replaced[name], device, 0.03)
    for key, part in layers.state_dict().items():
        assert_same_bytes(part.flatten(), replaced[name]["state"][key].flatten())


def test_the_scales_of_experts_may_be_flattened(replaced, device):
    layers = torch.nn.ModuleDict({"experts": blank_module("Experts", "fp8-block", device)})
    assert replaced["flat scales"]["state"]["experts.down_proj_scale_inv"].shape == (2, 1)
    layers.load_state_dict(replaced["flat scales"]["state"])
    assert_outputs(layers, replaced["flat scales"], device, 0.03)


def assert_restores(q, original, stored):
    values = q.dequantize(torch.float32).cpu()
    assert relative_error(values, original) < (0.13 if "fp4" in q.format.name else 0.03)
    assert_fingerprint(floats(values), stored)


@pytest.mark.parametrize("name", expected("files"))
def test_a_quantized_file_has_its_values(device, name):
    path = STORED / "files" / f"{name}.safetensors"
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    assert (metadata["tilecast.version"], metadata["author"]) == ("1", "Zoë")
    group_size = int(metadata.get("tilecast.group_size", 128))
    format = tilecast.Format(metadata["tilecast.format"], group_size=group_size)
    parts, original = load_file(path), load_file(path.with_name("original.safetensors"))
    q = tc.QuantizedTensor.from_parts(
        parts.pop("weight"),
        parts.pop("weight_scale_inv"),
        format,
        amax=parts.pop("weight_amax", None),
    )
    assert_restores(q.to(device), original["weight"], expected("files")[name])
    assert torch.equal(parts.pop("bias"), original["bias"])
    assert not parts


def load_model(name):
    folder = STORED / "models" / name
    files = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]
    return {tensor: load_file(folder / file)[tensor] for tensor, file in files.items()}


def take_weight(parts, name, format):
    if format == "nvfp4":
        amax = 2688 / parts.pop(f"{name}_global_scale")
        codes, scales = parts.pop(f"{name}_packed"), parts.pop(f"{name}_scale")
        return tc.QuantizedTensor.from_parts(codes, scales, format, amax=amax)
    scales = parts.pop(f"{name}_scale_inv" if format == "fp8-block" else f"{name}_scale")
    return tc.QuantizedTensor.from_parts(parts.pop(name), scales.float(), format)


@pytest.mark.parametrize("format", expected("models"))
def test_a_quantized_model_has_its_values(device, format):
    parts, stored = load_model(format), expected("models")[format]
    for name, original in load_model("original").items():
        if name in stored:
            assert_restores(take_weight(parts, name, format).to(device), original, stored[name])
        else:
            assert torch.equal(parts.pop(name), original)
    assert not parts
