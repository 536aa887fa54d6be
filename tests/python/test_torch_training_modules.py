"""Models that train: in FP8, and with adapters over frozen weights."""

import copy
import functools
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch_models import SIZES, build, gpt_oss, qwen3_moe
from torch_support import assert_same_bytes, draw_routing, randn, relative_error
from training_support import result_and_gradients

import tilecast
import tilecast.torch as tc
from tilecast.torch.training import reuse_weights

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_moe.py"


def gpt2(device):
    return build(transformers.GPT2Config(vocab_size=96, n_embd=128, n_layer=1, n_head=2), device)


def jetmoe(device):
    sizes = {"num_local_experts": 3, "kv_channels": 64, "num_key_value_heads": 1}
    sizes |= {name: SIZES[name] for name in ("vocab_size", "intermediate_size")}
    return build(transformers.JetMoeConfig(**sizes, hidden_size=128, num_hidden_layers=1), device)


def gradients(model, run=None):
    model.zero_grad()
    tokens = torch.arange(26, device=next(model.parameters()).device).view(2, 13) * 7 % 96
    (model if run is None else run)(tokens, labels=tokens, use_cache=False).loss.backward()
    return {name: x.grad for name, x in model.named_parameters() if x.grad is not None}


def assert_close(found, expected, tolerance):
    assert found.keys() == expected.keys()
    joined = (torch.cat([x.flatten() for x in each.values()]) for each in (found, expected))
    assert relative_error(*joined) < tolerance


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    assert_same_bytes((*found.values(),), (*expected.values(),))


def two_layers(device):
    model = nn.Sequential(nn.Linear(144, 80), nn.GELU(), nn.Linear(80, 144)).to(device).bfloat16()
    tc.replace_modules(model, "fp8-block", train=True)
    return model


def step(model, run=None):
    model.zero_grad()
    x = randn(32, 144, device=model[0].weight.device)
    (model if run is None else run)(x).square().sum().backward()
    return {name: x.grad for name, x in model.named_parameters()}


@pytest.mark.parametrize(
    ("make", "recipe"),
    [(qwen3_moe, "fp8-block"), (gpt_oss, "bf16"), (gpt2, "fp8-block"), (jetmoe, "bf16")],
)
def test_a_model_keeps_its_parameters_and_gets_their_gradients(device, make, recipe):
    model = make(device).requires_grad_()
    # In FP8, a token would now and then go to another expert.
    skip = ["*self_attn"] * (make is qwen3_moe)
    expected, parameters = gradients(model), dict(model.named_parameters())
    classes = {name: type(module) for name, module in model.named_modules()}
    names = tc.replace_modules(model, recipe, train=True, skip=skip)
    assert names
    assert all(f"recipe={recipe}" in model.get_submodule(name).extra_repr() for name in names)
    assert all(isinstance(module, classes[name]) for name, module in model.named_modules())
    assert all(x is parameters[name] for name, x in model.named_parameters())
    assert_close(gradients(model), expected, 0.03 if recipe == "bf16" else 0.12)


def test_a_trained_model_is_copied_pickled_and_quantized_for_serving(device):
    model, plain = qwen3_moe(device), qwen3_moe(device)
    names = tc.replace_modules(model, "fp8-block", train=True)
    expected = gradients(model.requires_grad_())
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_same(gradients(other), expected)
    assert_same(model.state_dict(), plain.state_dict())
    assert tc.replace_modules(model, "fp8-row") == tc.replace_modules(plain, "fp8-row") == names
    assert_same(model.state_dict(), plain.state_dict())


def test_checkpointing_and_compiling_change_nothing(device):
    model = two_layers(device)
    expected = step(model)

    def recomputed(x):
        return checkpoint(model, x, use_reentrant=False)

    for run in (recomputed, torch.compile(recomputed, backend="aot_eager", fullgraph=True)):
        assert_same(step(model, run), expected)


def test_a_whole_model_compiles(device):
    model = qwen3_moe(device).requires_grad_()
    tc.replace_modules(model, "fp8-block", train=True)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    assert_close(gradients(model, compiled), gradients(model), 0.01)


def test_any_write_to_a_weight_counts_at_once(device):
    model = two_layers(device)
    step(model)
    model[0].weight.data.neg_()
    assert_same(step(model), step(copy.deepcopy(model)))


@pytest.mark.parametrize("compiled", [False, True])
def test_reused_weights_follow_the_optimizer(device, compiled):
    model = two_layers(device)
    run = torch.compile(model, backend="aot_eager", fullgraph=True) if compiled else model
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, fused=True)
    with reuse_weights(model):
        for _ in range(2):
            assert_same(step(model, run), step(copy.deepcopy(model)))
            optimizer.step()
            model[0].weight.data.mul_(2)  # As from an FP32 copy.
    model[0].weight.data.neg_()
    assert_same(step(model, run), step(copy.deepcopy(model)))


def test_reused_weights_are_quantized_once(device):
    class Counting(TorchDispatchMode):
        quantizers = 0

        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            self.quantizers += op is torch.ops.tilecast.quantize.default
            return op(*args, **kwargs or {})

    model = two_layers(device)
    with Counting() as each_time:
        step(model)
    with reuse_weights(model), Counting() as reusing:
        step(model)
    # Two inputs and two gradients. The first layer needs no transposed weight.
    assert (each_time.quantizers, reusing.quantizers) == (7, 4)


def test_another_change_to_reused_weights_raises(device):
    model = two_layers(device)
    changed = pytest.raises(tilecast.InvalidArgumentError, match="changed inside the block")
    with changed, reuse_weights(model):
        nn.init.zeros_(model[2].weight)
        with pytest.raises(tilecast.InvalidArgumentError, match="changed inside the block"):
            step(model)
    assert not step(model)["0.weight"].any()


def test_a_change_that_compiled_calls_missed_raises_before_the_step(device):
    model = two_layers(device)
    with pytest.raises(tilecast.InvalidArgumentError, match="changed inside"), reuse_weights(model):
        nn.init.zeros_(model[2].weight)
        torch.optim.SGD(model.parameters()).step()
        pytest.fail("the optimizer has stepped")


@pytest.mark.gpu
def test_a_graph_does_not_keep_reused_weights(device):
    model, x = two_layers(device), randn(16, 144, device=device)
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        model(x)
        with reuse_weights(model), torch.cuda.graph(graph):
            found = model(x)
        model[0].weight.neg_()
        graph.replay()
        assert_same_bytes(found, model(x))


def test_bf16_gives_linear_layers_back(device):
    model = two_layers(device)
    tc.replace_modules(model, "bf16", train=True)
    assert type(model[0]) is nn.Linear


def test_a_quantized_model_is_refused(device):
    model = qwen3_moe(device)
    tc.replace_modules(model, "fp8-block")
    with pytest.raises(tilecast.InvalidArgumentError, match="q_proj is quantized already"):
        tc.replace_modules(model, "fp8-block", train=True)


def test_selective_checkpointing_may_save_any_op(device):
    model = qwen3_moe(device).requires_grad_()
    tc.replace_modules(model, "fp8-block", train=True)
    expected = gradients(model)

    def policy(_, op, *__, **___):
        return op.namespace == "tilecast" and "quantize" not in op.name()

    contexts = functools.partial(create_selective_checkpoint_contexts, policy)
    model.train().gradient_checkpointing_enable({"use_reentrant": False, "context_fn": contexts})
    assert_same(gradients(model), expected)


def test_a_format_with_no_recipe_is_refused(device):
    with pytest.raises(tilecast.InvalidArgumentError, match=r"must be one of.*adapters"):
        tc.replace_modules(qwen3_moe(device), "nvfp4", train=True)


FROZEN = ["fp8-block", "fp8-row", "mxfp4", "nvfp4", tc.Format("int4", zero_point=True), "bf16"]


@pytest.mark.parametrize("format", FROZEN, ids=str)
def test_a_frozen_linear_layer_passes_gradients(device, format):
    ours = tc.Linear.from_module(nn.Linear(256, 80, device=device).bfloat16(), format)
    x = randn(2, 5, 256, device=device)
    tensors = {"input": x.clone().requires_grad_(), "bias": ours.bias.requires_grad_()}
    found = result_and_gradients(lambda input, bias: ours(input).mul_(1), tensors)
    with torch.no_grad():
        assert_same_bytes(found.pop("result"), ours(x))
    expected = result_and_gradients(nn.functional.linear, tensors | {"weight": ours.weight.clone()})
    del expected["result"]
    assert_close(found, expected, 0.005)


@pytest.mark.parametrize(("make", "format"), [(qwen3_moe, "nvfp4"), (gpt_oss, "mxfp4")])
def test_frozen_experts_pass_gradients(device, make, format):
    original = make(device).model.layers[0].mlp.experts
    ours = tc.Experts.from_module(original, format)
    for name in ours.WEIGHTS:
        values = getattr(ours, name).clone()
        getattr(original, name).copy_(values)
    ids, shares = draw_routing(9, 5, device)
    tensors = {
        "x": randn(9, 256, device=device).requires_grad_(),
        "shares": shares.requires_grad_(),
    }
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    expected, *found = (
        result_and_gradients(lambda x, shares, run=run: run(x, ids, shares), tensors)
        for run in (original, ours, compiled)
    )
    assert_same(*found)
    assert all(relative_error(found[0][name], expected[name]) < 0.02 for name in expected)


def test_frozen_grouped_layers_pass_gradients(device):
    model = jetmoe(device)
    model.get_input_embeddings().requires_grad_()
    expected = gradients(model)
    assert any("input_linear" in name for name in tc.replace_modules(model, "bf16"))
    assert_close(gradients(model), expected, 0.03)


def with_lora(model):
    peft = pytest.importorskip("peft")
    torch.manual_seed(0)
    targets = "all-linear" if model.config.model_type != "qwen3_moe" else ["q_proj", "v_proj"]
    is_conv1d = model.config.model_type == "gpt2"
    config = peft.LoraConfig(
        target_modules=targets, init_lora_weights=False, fan_in_fan_out=is_conv1d
    )
    return peft.get_peft_model(model, config).eval()


@pytest.mark.parametrize(("make", "format"), [(qwen3_moe, "nvfp4"), (gpt2, "fp8-block")])
def test_lora_trains_over_a_quantized_base_whichever_comes_first(device, make, format):
    adapted_first, replaced_first, dequantized = with_lora(make(device)), make(device), make(device)
    tc.replace_modules(adapted_first, format)
    for name in tc.replace_modules(replaced_first, format):
        for weight in (ours := replaced_first.get_submodule(name)).WEIGHTS:
            getattr(dequantized.get_submodule(name), weight).copy_(getattr(ours, weight))
    replaced_first = with_lora(replaced_first)
    found = gradients(replaced_first)
    assert found
    assert all("lora_" in name for name in found)
    assert_same(gradients(adapted_first), found)
    assert_close(found, gradients(with_lora(dequantized)), 0.1)

    tokens = torch.arange(13, device=device)[None]
    with torch.no_grad():
        expected = replaced_first(tokens).logits
        replaced_first.merge_adapter()
        replaced_first.unmerge_adapter()
        assert_same_bytes(replaced_first(tokens).logits, expected)
        merged = replaced_first.merge_and_unload()(tokens).logits
    assert relative_error(merged, expected) < (0.02 if format == "nvfp4" else 0.1)


def test_what_peft_trains_whole_gets_gradients(device):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(
        target_modules=["c_attn"], fan_in_fan_out=True, bias="all", modules_to_save=["c_fc"]
    )
    adapted_first, replaced_first = peft.get_peft_model(gpt2(device), config), gpt2(device)
    expected = gradients(adapted_first).keys()
    tc.replace_modules(adapted_first, "nvfp4")
    tc.replace_modules(replaced_first, "nvfp4")
    assert gradients(adapted_first).keys() == expected
    assert gradients(peft.get_peft_model(replaced_first, config)).keys() == expected


def test_lora_on_experts_needs_their_parameters(device, tmp_path):
    peft = pytest.importorskip("peft")

    def adapted(format, **options):
        model = qwen3_moe(device, num_hidden_layers=2, mlp_only_layers=[0])
        tc.replace_modules(model, format, **options)
        return peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear"))

    trained = adapted("fp8-block", train=True)
    with reuse_weights(trained):
        names = gradients(trained).keys()
    with pytest.warns(UserWarning, match="leaves out the quantized experts"):
        frozen = adapted("nvfp4")
    assert gradients(frozen).keys() == {each for each in names if "experts" not in each} != names
    for model, name in ((trained, "all"), (frozen, "dense")):
        model.save_pretrained(tmp_path / name)
    base = frozen.unload()
    with pytest.raises(tilecast.UnsupportedError, match="quantized and has no parameters"):
        peft.PeftModel.from_pretrained(base, tmp_path / "all")
    assert peft.PeftModel.from_pretrained(base, tmp_path / "dense").base_model.targeted_module_names


def test_transformers_own_experts_train_on_the_layer(device):
    model = qwen3_moe(device).requires_grad_()
    expected = gradients(model)
    model.set_experts_implementation("tilecast")
    assert_close(gradients(model), expected, 0.03)


def test_the_example_learns(tmp_path):
    command = [sys.executable, EXAMPLE, "--tiny", "--steps", "12", "--plot", tmp_path / "loss.svg"]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "fp8-block" in printed
    assert (tmp_path / "loss.svg").read_text().count("<svg") == 1
