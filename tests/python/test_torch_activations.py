"""Each activation in the quantizers, the GEMMs, the layer and models, against plain PyTorch."""

import copy
import pickle

import pytest
import tiny_models
import torch
import torch.nn.functional as F
from model_support import error_of, quantized_modules
from torch import nn
from torch_support import assert_same_bytes, draw_routing, randn, relative_error

import tilecast
import tilecast.torch as tc


def quick_gelu(x, alpha=1.702):
    return x * torch.sigmoid(alpha * x)


def soft_cap(x, cap):
    return cap * torch.tanh(x / cap)


CURVES = {
    "gelu": lambda x: F.gelu(x, approximate="tanh"),
    "gelu-exact": F.gelu,
    "qgelu": quick_gelu,
    "silu": F.silu,
    "relu": F.relu,
    "srelu": lambda x: F.relu(x) ** 2,
}


def gated(formula):
    return lambda x: formula(*x.chunk(2, -1))


#: Options, and what they make of rows that are [gate | up] if they are gated.
CASES = {
    **{name: ({"activation": name}, curve) for name, curve in CURVES.items()},
    **{
        f"gated {name}": ({"activation": name, "gated": True}, gated(lambda g, u, f=f: f(g) * u))
        for name, f in CURVES.items()
    },
    "clamped-swiglu": (
        {"activation": "clamped-swiglu"},
        gated(lambda g, u: quick_gelu(g.clamp(max=7)) * (u.clamp(-7, 7) + 1)),
    ),
    "swiglu-step": (
        {"activation": "swiglu-step", "limit": 2.0},
        gated(lambda g, u: F.silu(g).clamp(max=2) * u.clamp(-2, 2)),
    ),
    "situ": ({"activation": "situ"}, gated(lambda g, u: g.tanh() * g.sigmoid() * u)),
    "situ with caps": (
        {"activation": "situ", "alpha": 4.0, "limit": 2.0},
        gated(lambda g, u: soft_cap(g, 4) * g.sigmoid() * soft_cap(u, 2)),
    ),
}
each_case = pytest.mark.parametrize(("options", "formula"), CASES.values(), ids=CASES)


class PlainExperts(nn.Module):
    """As behind transformers' interface for experts."""

    is_transposed, situ_beta, limit = False, 4.0, 2.0

    def __init__(self, formula, device):
        super().__init__()
        self._apply_gate = self.act_fn = formula
        self.has_gate = formula(torch.ones(2)).shape == (1,)
        first = randn(4, 64 * (1 + self.has_gate), 128, device=device) / 3
        setattr(self, "gate_up_proj" if self.has_gate else "up_proj", nn.Parameter(first))
        self.down_proj = nn.Parameter(randn(4, 128, 64, device=device))

    def forward(self, x, ids, weights):
        fc1, fc2 = (each.detach().float() for each in self.parameters())
        results = self.act_fn(x.float() @ fc1.mT) @ fc2.mT
        return (results[ids, torch.arange(len(x))[:, None]] * weights[..., None]).sum(1)


@each_case
def test_quantize_and_gemm_apply_it(device, options, formula):
    x, weights = randn(6, 128, device=device), randn(128, 128, device=device) / 3
    sums = F.linear(x.float(), weights.float())
    assert relative_error(tc.quantize(sums, "fp32", **options).data, formula(sums)) < 1e-5
    assert relative_error(tc.gemm(x, weights, dtype=torch.float32, **options), formula(sums)) < 2e-3


@each_case
def test_the_layer_applies_it_and_a_module_finds_it(device, options, formula):
    plain = PlainExperts(formula, device)
    arguments = randn(6, 128, device=device), *draw_routing(6, 4, device)
    wanted = plain(*arguments)
    with torch.no_grad():
        assert relative_error(tc.moe(*arguments, *plain.parameters(), **options), wanted) < 0.01
    experts = pickle.loads(pickle.dumps(tc.Experts.from_module(plain, "bf16")))
    assert relative_error(experts(*arguments), wanted) < 0.01
    # Rounding would hide the difference between the two GELUs.
    if options["activation"] != "clamped-swiglu" and experts.activation_options:
        assert experts.activation_options["activation"] == options["activation"]


def test_grouped_gemm_applies_it(device):
    options, formula = CASES["gated gelu"]
    x, weights = randn(6, 128, device=device), randn(2, 128, 128, device=device) / 3
    y = tc.grouped_gemm(x, weights, torch.tensor([0, 6], device=device), **options)
    assert relative_error(y, formula(x.float() @ weights[1].float().T)) < 0.01


def test_an_unknown_activation_is_refused(device):
    x = randn(16, 128, device=device)
    with pytest.raises(tilecast.InvalidArgumentError, match=r"'mish', but must be one of: .*situ"):
        tc.gemm(x, x, activation="mish")
    with pytest.raises(tilecast.InvalidArgumentError, match="activation is none that"):
        tc.Experts.from_module(PlainExperts(F.mish, device), "bf16")


@pytest.mark.parametrize(
    ("options", "takers"),
    [
        ({"limit": 2.0}, "clamped-swiglu, swiglu-step, situ"),
        ({"activation": "silu", "gated": True, "limit": 2.0}, "clamped-swiglu, swiglu-step, situ"),
        ({"activation": "swiglu-step", "alpha": 2.0}, "qgelu, clamped-swiglu, situ"),
    ],
)
def test_a_number_that_the_activation_lacks_is_refused(device, options, takers):
    x, fc1, fc2 = (randn(*s, device=device) for s in ((6, 64), (4, 128, 64), (4, 64, 64)))
    for call in (
        lambda: tc.quantize(x, "mxfp8", **options),
        lambda: tc.gemm(x, fc1[0], **options),
        lambda: tc.moe(x, *draw_routing(6, 4, device), fc1, fc2, **options),
        lambda: tc.Experts(tc.quantize(fc1, "bf16"), tc.quantize(fc2, "bf16"), **options),
    ):
        with pytest.raises(tilecast.InvalidArgumentError, match=f"is only for {takers}"):
            call()


@pytest.mark.parametrize("options", [{}, {"swiglu": False}, {"activation": "silu"}])
@pytest.mark.parametrize("name", ["swiglu_limit", "gate_scale"])
def test_swiglus_numbers_need_it(device, options, name):
    x = randn(16, 128, device=device)
    with pytest.raises(tilecast.InvalidArgumentError, match=f"{name} is .* only for SwiGLU"):
        tc.gemm(x, x, **options, **{name: torch.ones(1, device=device)})


def test_a_state_dict_of_another_activation_is_refused(device):
    names = "gated silu", "gated gelu", "situ", "situ with caps"
    modules = [tc.Experts.from_module(PlainExperts(CASES[n][1], device), "mxfp4") for n in names]
    for module in modules:
        module.load_state_dict(module.state_dict())
        for other in set(modules) - {module}:
            with pytest.raises(RuntimeError, match=r"activation is .*, but the module has"):
                module.load_state_dict(other.state_dict(), strict=False)


MODELS = {"gemma4_text": "gated gelu", "nemotron_h": "srelu", "step3p5": "gated swiglu-step"}


@pytest.mark.parametrize("kind", MODELS)
def test_a_model_with_it_runs_and_is_stored(device, kind, tmp_path):
    model = tiny_models.build(kind).to(device)
    wanted, original = tiny_models.output(model), copy.deepcopy(model.state_dict())
    tc.replace_modules(model, "fp8-block")
    experts = {n: m for n, m in quantized_modules(model).items() if isinstance(m, tc.Experts)}
    assert any(each.stored_activation().startswith(MODELS[kind]) for each in experts.values())
    found = tiny_models.output(model)
    assert error_of(found, wanted) < 0.2

    model.save_pretrained(tmp_path)
    loaded = tc.from_pretrained(tmp_path, model_class=type(model), device_map=device)
    assert_same_bytes(tiny_models.output(loaded), found)

    # The state dicts of a release that left such experts as they were.
    new = tuple(f"{name}." for name, each in experts.items() if each.stored_activation())
    state = {key: each for key, each in model.state_dict().items() if not key.startswith(new)}
    loaded.load_state_dict(model.state_dict())
    model.load_state_dict(state | {key: original[key] for key in original if key.startswith(new)})
    assert_same_bytes(tiny_models.output(model), found)


@pytest.mark.parametrize("kind", ["gemma4_text", "nemotron_h"])
def test_transformers_own_experts_run_with_it(device, kind):
    model = tiny_models.build(kind).to(device)
    wanted = tiny_models.output(model)
    model.set_experts_implementation("tilecast")
    assert error_of(tiny_models.output(model), wanted) < 0.03
    assert any(hasattr(each, "_tilecast_activation") for each in model.modules())
