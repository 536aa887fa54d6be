"""After `replace_modules`, a model computes what it did and can be used as before."""

import copy
import io
import logging
import warnings

import pytest
import tiny_models
import torch
import torch.distributed as dist
from accelerate.hooks import AlignDevicesHook, add_hook_to_module
from model_support import settings_of
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, prune
from torch_models import gpt_oss, qwen3_moe
from torch_support import assert_same_bytes, randn, relative_error
from transformers.pytorch_utils import Conv1D

import tilecast
import tilecast.torch as tc
from tilecast.torch.modules._weights import QuantizedModule

pytestmark = pytest.mark.filterwarnings("error:tilecast")

FORMAT = "fp8-row"
#: Of a few layers in a row, in FORMAT.
ERROR = 0.08


@pytest.fixture(autouse=True)
def seeded_and_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def x(device):
    return randn(1, 8, 128, device=device)


def linear(kind=nn.Linear, **options):
    return kind(128, 128, **options)


def chain(device, *layers):
    return nn.Sequential(*layers).to(device, torch.bfloat16).eval()


def assert_replaces(model, run, names, skip=()):
    expected = run(model)
    assert tc.replace_modules(model, FORMAT, skip=skip) == names
    found = run(model)
    assert found.dtype == expected.dtype
    assert 0 < relative_error(found, expected) < ERROR


def assert_stays(model, run, reason):
    expected = run(model)
    with pytest.warns(UserWarning, match=reason):
        assert tc.replace_modules(model, FORMAT) == []
    assert_same_bytes(run(model), expected)


# Parents that read a child's weight


@pytest.mark.parametrize(
    ("kind", "child"), [("t5", "SelfAttention.q"), ("mamba", "in_proj"), ("gpt2", "c_attn")]
)
def test_a_model_of_transformers_computes_what_it_did(device, kind, child):
    model = tiny_models.build(kind).to(device)
    expected, count = tiny_models.output(model), model.num_parameters()
    with warnings.catch_warnings(action="ignore"):  # Mamba has layers that are too narrow.
        assert any(name.endswith(child) for name in tc.replace_modules(model, FORMAT))
    assert relative_error(tiny_models.output(model), expected) < 0.15
    assert (model.num_parameters(), model.dtype) == (count, torch.bfloat16)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("first", [0, 1])
def test_pytorchs_encoder_leaves_its_fused_path(device, x, first):
    """While the first layer stays, the encoder nests a padded batch."""
    layer = nn.TransformerEncoderLayer(128, 4, 128, batch_first=True)
    model = nn.TransformerEncoder(layer, 2).to(device).eval()
    padding = torch.arange(8, device=device)[None] >= 6
    assert_replaces(
        model,
        lambda model: model(x.float(), src_key_padding_mask=padding)[:, :6],
        [f"layers.{at}.linear{which}" for at in range(first, 2) for which in (1, 2)],
        skip=["layers.0"] * first,
    )


def test_a_jagged_batch_keeps_its_offsets(device, x):
    batch = torch.nested.nested_tensor_from_jagged(x[0], torch.tensor([0, 3, 8], device=device))
    assert_replaces(chain(device, linear()), lambda model: (model(batch) + batch).values(), ["0"])


class Reader(nn.Module):
    def __init__(self, child, read):
        super().__init__()
        self.child, self.read = child, read

    def forward(self, x):
        return self.read(self.child, x)


READS = {
    "linear": lambda child, x: functional.linear(x, child.weight, child.bias),
    "dtype": lambda child, x: child(x.float().to(child.weight.device, child.weight.dtype)),
    "parameters": lambda child, x: child(x.float().to(next(child.parameters()).dtype)),
    "slice": lambda child, x: x @ child.weight[: child.out_features // 2].T,
    "split": lambda child, x: x @ torch.cat(child.weight.data.chunk(2)[::-1]).t(),
    "einsum": lambda child, x: torch.einsum("btk,hnk->bthn", x, child.weight.view(2, 64, -1)),
    "cast": lambda child, x: x.float() @ child.weight.float().mT,
    "norm": lambda child, x: child(x) / child.weight.norm(dim=1),
    "embedding": lambda child, x: functional.embedding(x.argmax(-1), child.weight),
}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("read", READS)
def test_a_parent_may_read_the_weight(device, x, read, mode):
    model = chain(device, Reader(linear(bias=False), READS[read]))
    assert_replaces(model, mode()(lambda model: model(x).detach()), ["0.child"])


def test_a_write_to_the_weight_quantizes_it_again(device, x):
    def write(layer):
        layer.weight.mul_(2)
        layer.weight[:16] = 0
        layer.weight.data += 0.05
        layer.weight.data = layer.weight.data.flip(1)
        layer.weight = nn.Parameter(layer.weight.flip(0))

    original = chain(device, linear())
    model = copy.deepcopy(original)
    tc.replace_modules(model, FORMAT)
    write(original[0]), write(model[0])
    assert relative_error(model(x), original(x)) < ERROR
    with pytest.raises(tilecast.InvalidArgumentError, match=r"values of \[128, 128\]"):
        model[0].weight = x[0]
    with pytest.raises(tilecast.UnsupportedError, match="no memory"):
        model[0].weight.data_ptr()


# Hooks and parametrizations


def test_hooks_move_and_can_still_be_removed(device, x):
    model = chain(device, linear())
    plain = model(x)
    handles = [
        model[0].register_forward_pre_hook(
            lambda module, args, kwargs: ((-args[0],), kwargs), with_kwargs=True
        ),
        model[0].register_forward_hook(lambda module, args, y: y * module.gain + module.weight[0]),
    ]
    model[0].gain = 3
    assert_replaces(model, lambda model: model(x), ["0"])
    for handle in handles:
        handle.remove()
    assert relative_error(model(x), plain) < ERROR


def test_accelerate_still_moves_the_input(device, x):
    model = chain(device, linear())
    add_hook_to_module(model[0], AlignDevicesHook(device))
    assert_replaces(model, lambda model: model(x.cpu()), ["0"])


def as_buffer(layer):
    layer.register_buffer("weight", layer._parameters.pop("weight").detach())


CHANGES = {
    "weight_norm": (parametrizations.weight_norm, "is computed"),
    "old weight_norm": (nn.utils.weight_norm, "is computed"),
    "old spectral_norm": (nn.utils.spectral_norm, "is computed"),
    "pruning": (lambda layer: prune.l1_unstructured(layer, "weight", 0.5), "is computed"),
    "pruned bias": (lambda layer: prune.l1_unstructured(layer, "bias", 0.5), "is computed"),
    "buffer": (as_buffer, "other than the parameters"),
    "forward": (lambda layer: setattr(layer, "forward", torch.neg), "forward.. has been replaced"),
    "state dict": (
        lambda layer: layer.register_state_dict_post_hook(lambda *_: None),
        "state dict",
    ),
    "offload": (
        lambda layer: add_hook_to_module(layer, AlignDevicesHook(layer.weight.device, True)),
        "offloaded",
    ),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", CHANGES)
def test_a_layer_that_was_changed_stays(device, x, name):
    model, (change, reason) = chain(device, linear()), CHANGES[name]
    change(model[0])
    assert_stays(model, lambda model: model(x), reason)


def subclassed(experts):
    base = type(experts)
    forward = {"forward": lambda self, *args: 2 * base.forward(self, *args)}
    experts.__class__ = type("Doubled", (base,), forward)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda experts: parametrizations.weight_norm(experts, "down_proj"), "is computed"),
        (lambda experts: prune.random_unstructured(experts, "down_proj", 0.5), "is computed"),
        (lambda experts: experts.act_fn.register_forward_hook(lambda *_: None), "has a hook"),
        (subclassed, "forward.. of its own"),
    ],
)
def test_experts_that_were_changed_stay(device, change, reason):
    block, x = qwen3_moe(device).model.layers[0].mlp, randn(1, 8, 256, device=device)
    change(block.experts)
    assert_stays(block, lambda block: block(x), reason)


# Adapters


class Lora(nn.Module):
    """peft's layer, in small."""

    adapter_layer_names = ("first", "second")

    def __init__(self, names):
        super().__init__()
        self.base_layer, self.names = linear(), names
        for name in names:
            self.add_module(name, nn.ModuleDict({"default": linear(bias=False)}))

    def forward(self, x):
        a, b = (getattr(self, name).default for name in self.names)
        return self.base_layer(x) + b(a(x.to(a.weight.dtype)))


@pytest.mark.parametrize(
    "names", [("first", "second"), ("lora_A", "lora_B"), ("lora_down", "lora_up")]
)
def test_adapters_stay_and_their_base_is_replaced(device, x, names):
    assert_replaces(chain(device, Lora(names)), lambda model: model(x), ["0.base_layer"])


def test_a_layer_stays_whose_weight_an_adapter_parametrizes(device, x):
    model = chain(device, Lora(("first", "second")))
    model[0].parameter_name = "weight"
    assert_stays(model, lambda model: model(x), "base_layer: an adapter changes its weight")


# Subclasses


def subclass(forward, base=nn.Linear):
    return type("Subclass", (base,), {"forward": forward} if forward else {})


def affine(self, x):
    return functional.linear(x, self.weight, self.bias)


def remembering(self, x):
    self.last_input = x
    return affine(self, x)


@pytest.mark.parametrize(
    "kind",
    [
        subclass(None),
        subclass(lambda self, x: x @ self.weight.T + self.bias),
        subclass(lambda self, x: x @ self.weight.to(x.dtype).T + self.bias.to(x.dtype)),
        Conv1D,
        subclass(None, Conv1D),
    ],
)
def test_a_class_that_only_computes_a_linear_map_is_replaced(device, x, kind):
    assert_replaces(chain(device, linear(kind)), lambda model: model(x), ["0"])


@pytest.mark.parametrize(
    "kind",
    [
        subclass(lambda self, x: affine(self, x).relu()),
        subclass(lambda self, x: affine(self, x).clamp(max=1e4)),
        subclass(lambda self, x: affine(self, x) / self.in_features),
        subclass(lambda self, x: functional.linear(x, self.weight)),
        subclass(lambda self, x: functional.dropout(affine(self, x), 0.5, self.training)),
        subclass(lambda self, x: affine(self, x).float()),
        subclass(lambda self, x: affine(self, x.to(self.weight.dtype))),
        subclass(lambda self, x, gain=1: affine(self, x) * gain),
        subclass(remembering),
        subclass(lambda self, x: 2 * Conv1D.forward(self, x), Conv1D),
        type("WithMixin", (nn.Linear, type("Mixin", (), {"rank": lambda self: 1})), {}),
    ],
)
def test_a_subclass_that_does_more_stays(device, x, kind):
    assert_stays(chain(device, linear(kind)), lambda model: model(x), "more than a linear map")


# Shared modules and weights


def test_a_shared_module_stays_shared_and_tied_weights_tied(device, x):
    shared, first, second = linear(), linear(), linear()
    second.weight = first.weight
    model = chain(device, shared, first, second, shared)
    assert_replaces(model, lambda model: model(x), ["0", "3"])
    assert model[0] is model[3]
    assert model[1].weight is model[2].weight


def test_a_shared_module_is_skipped_under_any_of_its_names(device):
    model = chain(device, *[linear()] * 2)
    assert tc.replace_modules(model, FORMAT, skip="1") == []


# Experts


@pytest.mark.parametrize(
    ("kind", "format"),
    [
        *((kind, "bf16") for kind in ("aria_text", "dbrx", "gpt_oss", "inkling_text", "jetmoe")),
        *((kind, "bf16") for kind in ("llama4_text", "longcat_flash", "step3p5")),
        *((kind, "fp8-block") for kind in ("aria_text", "llama4_text")),
        *((kind, "nvfp4") for kind in ("dbrx", "jetmoe")),
    ],
)
def test_each_layout_of_experts_is_replaced(device, kind, format):
    model = tiny_models.build(kind).to(device)
    expected, count = tiny_models.output(model), model.num_parameters()
    linears = [name for name, each in model.named_modules() if isinstance(each, nn.Linear)]
    names = tc.replace_modules(model, format, skip=linears)
    assert names
    assert all(isinstance(model.get_submodule(name), QuantizedModule) for name in names)
    stacks = [name for name, each in model.named_parameters() if each.ndim == 3]
    assert [name for name in stacks if "conv" not in name] == []
    assert model.num_parameters() == count
    limit = {"bf16": 0.02, "fp8-block": 0.1, "nvfp4": 0.3}[format]
    assert relative_error(tiny_models.output(model), expected) < limit


def test_experts_that_a_norm_follows_are_left_or_refused(device):
    model = tiny_models.build("qwen3_moe").to(device)
    experts = model.model.layers[0].mlp.experts
    experts.has_post_expert_norm = True
    with pytest.warns(UserWarning, match="0.mlp.experts: a norm follows each expert"):
        tc.replace_modules(model, "fp8-block")
    assert model.model.layers[0].mlp.experts is experts
    model.set_experts_implementation("tilecast")
    with pytest.raises(tilecast.UnsupportedError, match="a norm follows each expert"):
        tiny_models.output(model)


class MixtureOfExperts(nn.Module):
    def __init__(self):
        super().__init__()
        self.stack, self.shared = nn.Parameter(torch.zeros(2, 128, 128)), linear()


def test_unknown_experts_are_named_and_their_layers_replaced(device):
    assert tc.replace_modules(MixtureOfExperts().to(device), FORMAT) == ["shared"]
    with pytest.warns(UserWarning, match="0: these experts have a layout of their own"):
        assert tc.replace_modules(chain(device, MixtureOfExperts()), FORMAT) == ["0.shared"]


# The summary


def test_routine_reasons_are_logged_and_others_warned_of_once(device, caplog):
    model = gpt_oss(device)
    for _ in range(2):
        caplog.clear()
        with caplog.at_level(logging.INFO, "tilecast"):
            tc.replace_modules(model, FORMAT, skip="*.o_proj")
        assert caplog.messages == [
            "tilecast.torch.replace_modules: left 2 of the modules unchanged\n"
            "  model.layers.0.self_attn.o_proj: skipped\n"
            "  lm_head: an output head"
        ]
    with pytest.warns(UserWarning, match=r"0 and 2 like it: a matrix is \[8, 128\]") as caught:
        tc.replace_modules(chain(device, *(nn.Linear(128, 8) for _ in range(3))), FORMAT)
    assert len(caught) == 1


# What is done with a model afterwards


@pytest.fixture
def replaced(device):
    model = chain(device, linear(bias=False), nn.LayerNorm(128), linear(Conv1D))
    tc.replace_modules(model, FORMAT)
    return model


def pickled(model):
    file = io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


@pytest.mark.parametrize("restore", [copy.deepcopy, pickled])
def test_a_copy_is_whole_and_apart(replaced, x, restore):
    expected, other = replaced(x), restore(replaced)
    replaced[0].weight.zero_()
    assert_same_bytes(other(x), expected)
    other.load_state_dict(replaced.state_dict())
    assert_same_bytes(other(x), replaced(x))


@pytest.mark.parametrize("cast", [nn.Module.half, lambda model: model.type(torch.float16)])
def test_a_cast_changes_the_dtype_and_not_the_codes(replaced, x, cast):
    expected, before = replaced(x), tuple(each.clone() for each in replaced.buffers())
    cast(replaced)
    assert {each.dtype for each in (replaced[0].weight, *replaced.parameters())} == {torch.float16}
    assert_same_bytes(tuple(replaced.buffers()), before)
    assert relative_error(replaced(x.half()), expected) < ERROR


@pytest.mark.parametrize("format", ["fp8-block", "mxfp4", "nvfp4"])
def test_ddp_trains_what_follows_the_replaced_layers(tmp_path, monkeypatch, device, x, format):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    model = chain(device, linear(bias=False), linear(), nn.LayerNorm(128))
    tc.replace_modules(model, format)
    dist.init_process_group("gloo", (tmp_path / "store").as_uri(), world_size=1, rank=0)
    try:
        with torch.enable_grad():
            wrapped = nn.parallel.DistributedDataParallel(model)
            for _ in range(2):
                y = wrapped(x)
                y.square().sum().backward()
    finally:
        dist.destroy_process_group()
    assert_same_bytes(y.detach(), model(x))
    assert model[2].weight.grad.any()


def test_parents_that_read_the_weight_compile_with_no_break(device, x):
    readers = (Reader(linear(), READS[name]) for name in ("dtype", "linear", "norm"))
    flat = Reader(linear(Conv1D), lambda child, x: child(x) + child.weight.view(-1)[:128])
    model = chain(device, *readers, flat)
    tc.replace_modules(model, "nvfp4")
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_same_bytes(compiled(x), model(x))


def test_a_whole_model_compiles_with_no_break(device):
    model = tiny_models.build("llama4_text").to(device)
    tc.replace_modules(model, "fp8-block")
    inputs = {**tiny_models.inputs(model), "use_cache": False}
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert relative_error(compiled(**inputs).logits, model(**inputs).logits) < 0.02


def test_the_config_saved_again_still_describes_the_weights(tmp_path):
    model = tiny_models.build("llama")
    sibling = type(model)(model.config)
    tc.replace_modules(model, "fp8-block")
    model.save_pretrained(tmp_path)
    settings = settings_of(tmp_path)
    model.config.save_pretrained(tmp_path)
    assert settings_of(tmp_path) == settings

    sibling.save_pretrained(tmp_path / "sibling")
    assert "quantization_config" not in (tmp_path / "sibling" / "config.json").read_text()
