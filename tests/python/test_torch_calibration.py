"""`tilecast quantize --calibration`."""

import gzip
import itertools
import random
import shutil
import subprocess
import sys
import threading

import pytest
import tiny_models
import tokenizers
import torch
import transformers
from checkpoint_support import PEERS, edited, in_transformers, tensors_of, values_of
from model_support import convert, error_of, quantized_modules, settings_of
from torch_models import qwen3_moe
from torch_support import assert_same_bytes, randn

import tilecast
import tilecast.torch as tc
from tilecast import Format
from tilecast.torch._calibration import calibration, gptq
from tilecast.torch._calibration.text import sample_windows
from tilecast.torch._checkpoints.encoded import Encoded

FORMATS = [
    Format("nvfp4"),
    Format("mxfp4"),
    Format("int4"),
    Format("int4", group_size=0, zero_point=True),
]
WORDS = ["<unknown>", "<first>", *(f"w\u00e9{number}" for number in range(94))]
TOKENS = 256


def tokenizer(template="$A"):
    inner = tokenizers.Tokenizer(
        tokenizers.models.WordLevel(dict(zip(WORDS, itertools.count())), WORDS[0])
    )
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex("[ \n]"), "removed")
    inner.post_processor = tokenizers.processors.TemplateProcessing(
        template, special_tokens=[(WORDS[1], 1)]
    )
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, bos_token=WORDS[1])


def save(model, folder, **options):
    model.save_pretrained(folder, **options)
    tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Gives the folder of a tiny model of that type, which tests share."""
    root = tmp_path_factory.mktemp("models")

    def folder_of(kind):
        if not (root / kind).exists():
            model = tiny_models.build(kind)
            model._weight_conversions = None  # For the layouts of its published checkpoints.
            save(model, root / kind, max_shard_size="200KB")
        return root / kind

    return folder_of


@pytest.fixture
def text(tmp_path):
    words = random.Random(0).choices(WORDS[40:], k=2000)
    lines = (" ".join(words[at : at + 10]) + "\n" for at in range(0, len(words), 10))
    (tmp_path / "text").write_text("".join(lines), encoding="utf-8")
    return tmp_path / "text"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def solved(monkeypatch):
    """Gathers each problem that GPTQ is given, and its answer."""
    found = []

    def solve(problems):
        answers = gptq.solve(problems)
        found.extend(zip(problems, answers, strict=True))
        return answers

    monkeypatch.setattr(calibration, "solve", solve)
    return found


def notes(events):
    return " ".join(each["text"] for each in events if each["event"] == "note")


def correlated(tokens, width, device, seed):
    mixing = randn(width, width, device=device, seed=1).float()
    sizes = torch.logspace(0, -2, width, device=device)
    return randn(tokens, width, device=device, seed=seed).float() * sizes @ mixing


def problem_of(weight, inputs, format):
    plain = Encoded.of(tc.quantize(weight, format))
    return gptq.Problem(weight.float(), plain, inputs.T @ inputs, len(inputs))


def output_error(rows, weight, inputs):
    return error_of(inputs @ rows.values(torch.float32).T, inputs @ weight.float().T)


@pytest.mark.parametrize("format", FORMATS, ids=str)
@pytest.mark.parametrize(("tokens", "gain"), [(1, 1.03), (16, 1), (2048, 0.7)])
def test_gptq_lowers_the_error_on_other_inputs(device, format, tokens, gain):
    weight, inputs = randn(48, 288, device=device), correlated(tokens, 288, device, 2)
    weight[3], weight[4, :128], inputs[:, 7] = 0, 0, 0
    problem, others = problem_of(weight, inputs, format), correlated(512, 288, device, 3)
    (rows,) = gptq.solve([problem])
    assert output_error(rows, weight, others) < gain * output_error(problem.plain, weight, others)
    values = rows.values(torch.float32)
    assert not values[weight == 0][:288].any()
    assert error_of(values[:, 7], weight[:, 7]) < 0.3  # No token says anything of that column.


def test_the_codes_are_those_of_gptq_as_published(device):
    weight, inputs = randn(16, 160, device=device), correlated(1024, 160, device, 2)
    problem = problem_of(weight, inputs, "mxfp4")
    rows, _ = gptq.solve([problem, problem_of(weight * 3, inputs.flip(1), "mxfp4")])

    hessian = problem.hessian.double().cpu()
    hessian.diagonal().copy_(gptq._damped_diagonal(problem))
    order = hessian.diagonal().argsort(descending=True)
    factor = torch.linalg.cholesky(hessian[order][:, order].inverse(), upper=True)
    steps = (2.0 ** (rows.scales.cpu().double() - 127)).repeat_interleave(32, 1)[:, order]
    levels = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.5, -1, -1.5, -2, -3, -4, -6])
    found, left = (
        rows.values(torch.float32).cpu().double()[:, order],
        weight.cpu().double()[:, order],
    )
    for j in range(160):
        nearest = (left[:, j, None] / steps[:, j, None] - levels).abs().amin(1)
        error = left[:, j] - found[:, j]
        assert ((error / steps[:, j]).abs() <= nearest + 1e-3).all()
        left -= torch.outer(error / factor[j, j], factor[j])


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_the_checkpoint_is_of_the_same_kind_but_better(
    saved, text, tmp_path, out, format, solved, device
):
    source, plain = saved("llama"), tmp_path / "plain"
    convert(source, plain, format)
    events = convert(source, out, format, text=text)
    assert not notes(events)
    assert any("layer 2 of 2" in each.get("text", "") for each in events)
    assert settings_of(out) == settings_of(plain)
    kinds = [{k: (v.shape, v.dtype) for k, v in tensors_of(each).items()} for each in (out, plain)]
    assert kinds[0] == kinds[1]

    ids = sample_windows(text, tokenizer(), 64, 64)
    wanted, *found = (in_transformers(each)(ids).logits for each in (source, out, plain))
    assert error_of(found[0], wanted) < 0.8 * error_of(found[1], wanted)

    chosen = [rows.values(torch.bfloat16).cpu().float() for _, rows in solved]
    model = tc.from_pretrained(out, device_map=device)
    assert len(chosen) == len(quantized_modules(model)) == 14
    for name in quantized_modules(model):
        assert any(map(values_of(model, f"{name}.weight").equal, chosen)), name


def test_each_run_gives_the_same_bytes_however_often_layers_are_run(
    saved, text, tmp_path, out, monkeypatch
):
    convert(saved("qwen3_moe"), out, "mxfp4", text=text, tokens=TOKENS)
    monkeypatch.setattr(calibration, "_HESSIAN_ELEMENTS", 3 * 128**2)
    convert(saved("qwen3_moe"), tmp_path / "again", "mxfp4", text=text, tokens=TOKENS)
    again = tensors_of(tmp_path / "again")
    for key, each in tensors_of(out).items():
        assert_same_bytes(again[key], each)


@pytest.mark.parametrize(
    ("kind", "engine"),
    [
        ("llama", "transformers"),
        ("gpt2", "tilecast"),  # Transposed weights
        ("mixtral", "vllm"),  # The model joins the checkpoint's matrices.
        ("gpt_oss", "transformers"),  # Stacks, transposed and interleaved
        ("llama4_text", "vllm"),  # The checkpoint cuts the model's stacks.
    ],
)
def test_a_layer_sees_the_outputs_of_the_quantized_layers_before_it(
    saved, text, out, solved, monkeypatch, kind, engine, device
):
    monkeypatch.setattr(calibration, "_BATCH_WINDOWS", 1)
    events = convert(saved(kind), out, "mxfp4", engine=engine, text=text, tokens=2 * TOKENS)
    assert "plainly" not in notes(events)
    model, quantized = (
        in_transformers(saved(kind), dtype=torch.float32),
        tc.from_pretrained(out, device_map=device),
    )
    *_, last = (
        m for m in model.modules() if isinstance(m, transformers.GradientCheckpointingLayer)
    )

    def distance():
        """From the Hessian of the last layer's MLP to the nearest of those that were solved."""
        seen = []
        mlp = last.feed_forward if kind == "llama4_text" else last.mlp
        with mlp.register_forward_pre_hook(lambda _, args: seen.append(args[0].flatten(0, -2))):
            model(sample_windows(text, tokenizer(), 2 * TOKENS, TOKENS))
        wanted = seen[0].T @ seen[0]
        return min(
            error_of(p.hessian, wanted) for p, _ in solved if p.hessian.shape == wanted.shape
        )

    unquantized = distance()
    for name, parameter in model.named_parameters():
        if ".0." in name:
            parameter.data = values_of(quantized, name)
    assert distance() < 0.3 * unquantized


def test_an_expert_sees_its_own_tokens_or_is_rounded_plainly(text, tmp_path, out, solved):
    model = qwen3_moe("cpu", num_experts=4)
    # Every token has a large first channel, which keeps it from the last expert.
    model.model.embed_tokens.weight[:, 0] = 2
    model.model.layers[0].mlp.gate.weight[:, 0] = torch.tensor([0, 0, 0, -9])
    source = save(model, tmp_path / "in")
    convert(source, tmp_path / "plain", "mxfp4")
    events = convert(source, out, "mxfp4", text=text, tokens=512)
    assert "experts.3.gate_proj" in notes(events) and "rounded plainly" in notes(events)
    found, plain = tensors_of(out), tensors_of(tmp_path / "plain")
    for key in (key for key in found if key.endswith("_packed")):
        assert found[key].equal(plain[key]) == (".experts.3." in key), key

    seen, experts = [], model.float().model.layers[0].mlp.experts
    experts.register_forward_pre_hook(lambda _, args: seen.extend(args))
    model(sample_windows(text, tokenizer(), 512))
    for expert in range(3):
        inputs = seen[0][(seen[1] == expert).any(1)]
        gate = experts.gate_up_proj[expert, :128]
        (own,) = (problem for problem, _ in solved if problem.values.cpu().equal(gate))
        assert abs(own.tokens - len(inputs)) < 32
        assert error_of(own.hessian, inputs.T @ inputs) < 0.1


def test_an_fp8_source_with_a_bom_in_its_config_is_calibrated(saved, text, tmp_path, out, solved):
    convert(saved("llama"), source := tmp_path / "in", "fp8-block")
    tokenizer().save_pretrained(source)
    (source / "config.json").write_bytes(b"\xef\xbb\xbf" + (source / "config.json").read_bytes())
    convert(source, out, "mxfp4", text=text, tokens=TOKENS)
    convert(saved("llama"), tmp_path / "other", "mxfp4", text=text, tokens=TOKENS)
    assert error_of(solved[13][0].hessian, solved[27][0].hessian) < 0.2


def test_only_one_layer_is_held_and_no_tower(saved, text, out, monkeypatch):
    held, observe = [], calibration.Calibration._observe

    def spy(self, *arguments):
        layers = self._model.layers.items()
        held.append([name for name, each in layers if not next(each.parameters()).is_meta])
        return observe(self, *arguments)

    monkeypatch.setattr(calibration.Calibration, "_observe", spy)
    convert(saved("llava"), out, "mxfp4", text=text, tokens=TOKENS)
    assert held == [[f"model.language_model.layers.{number}"] for number in range(2)]


def test_the_text_is_sampled_evenly_and_only_samples_are_read(text):
    own = text.read_bytes() * 2
    with text.open("wb") as file:
        for part in range(4):
            file.seek(part << 30)
            file.write(b"\xa9 " * bool(part) + f"{WORDS[10 + part]} ".encode() + own)
        file.truncate(4 << 30)  # The holes between are no text.
    windows = sample_windows(text, tokenizer("<first> $A"), 2000)
    assert windows.shape == (4, 512)
    assert windows[:, :2].tolist() == [[1, 10], [1, 11], [1, 12], [1, 13]]


def test_crlf_and_a_bom_change_nothing(text):
    wanted = sample_windows(text, tokenizer(), 1024)
    text.write_bytes(b"\xef\xbb\xbf" + text.read_bytes().replace(b"\n", b"\r\n"))
    assert sample_windows(text, tokenizer(), 1024).equal(wanted) and wanted.min() >= 40


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda path: path.unlink(), "does not exist"),
        (lambda path: path.unlink() or path.mkdir(), "not a regular file"),
        (lambda path: path.write_bytes(b""), "gives 0 tokens, but needs 256"),
        (lambda path: path.write_bytes(b"a b c"), "gives 3 tokens, but needs 256"),
        (lambda path: path.write_bytes(b"caf\xe9 au lait"), "0xe9 at offset 3.*UTF-8"),
        (lambda path: path.write_bytes("a b".encode("utf-16-le")), "0x00 at offset 1.*UTF-8"),
        (lambda path: path.write_bytes(gzip.compress(b"a b")), "plain text in UTF-8"),
    ],
)
def test_a_bad_text_is_refused(saved, text, out, change, message):
    change(text)
    with pytest.raises(tilecast.FileError, match=message):
        convert(saved("llama"), out, "mxfp4", text=text)
    assert not any(path.stat().st_size for path in out.iterdir())


@pytest.mark.parametrize(
    ("kind", "message"), [("vit", "takes pixel_values"), ("clip", "from text alone, it raises")]
)
def test_a_model_that_needs_more_than_text_is_refused(saved, text, out, kind, message):
    with pytest.raises(tilecast.UnsupportedError, match=message):
        convert(saved(kind), out, "mxfp4", engine="tilecast", text=text)
    assert not any(isinstance(each, calibration.Pass) for each in threading.enumerate())


def test_other_unfit_models_are_refused(saved, text, tmp_path):
    def refuse(source, message, **options):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        with pytest.raises(tilecast.Error, match=message):
            convert(source, tmp_path / "out", "mxfp4", text=text, tokens=TOKENS, **options)

    refuse(saved("bert"), "no stack of layers", engine="tilecast", skip=["*.layer"])
    refuse(next(PEERS.glob("*nvfp4*")), "already quantized")
    source = tmp_path / "in"
    with edited(saved("llama"), source) as (tensors, _):
        tensors["model.layers.1.input_layernorm.weight"][0] = torch.nan
    refuse(source, "needs the model's tokenizer")
    tokenizer().save_pretrained(source)
    refuse(source, "layers.1.self_attn.q_proj.weight has NaN or Inf among its inputs")
    refuse(save(qwen3_moe("cpu", vocab_size=64), tmp_path / "few"), "token 95, but .* only 64")


@pytest.mark.parametrize(
    ("format", "message"),
    [
        (Format("fp8-row"), "leave it out for fp8-row"),
        (Format("nvfp4", stochastic=True), "drop --stochastic"),
    ],
)
def test_other_formats_are_refused(format, message):
    with pytest.raises(tilecast.UnsupportedError, match=message):
        calibration.check_format(format)


def test_the_command_calibrates(saved, text, out, device):
    words = [sys.executable, "-m", "tilecast", "quantize", saved("llama"), out, "--format=nvfp4"]
    done = subprocess.run(
        [*words, "--calibration", text], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0 and "only 1,792 of the 131,072 tokens" in done.stderr, done.stderr
    assert len(quantized_modules(tc.from_pretrained(out, device_map=device))) == 14
