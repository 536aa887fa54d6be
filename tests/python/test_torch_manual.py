"""The manual's examples run as they are printed."""

import re
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def examples_of(page):
    text = (ROOT / page).read_text("utf-8").partition("\n## JAX\n")[0]
    examples = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert examples
    return examples


def save_tiny_model(folder):
    transformers = pytest.importorskip("transformers")
    tokenizers = pytest.importorskip("tokenizers")
    words = {f"word{number}": number for number in range(32)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="word0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    config = transformers.LlamaConfig(
        vocab_size=len(words),
        hidden_size=128,
        intermediate_size=128,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(folder)


@pytest.mark.parametrize("page", ["python", "training", "kernels", "formats"])
def test_the_examples_of_calls_run(page):
    exec("\n".join(examples_of(f"docs/{page}.md")), {})


@pytest.mark.parametrize("page", ["README.md", "docs/models.md"])
def test_the_examples_of_models_run(page, tmp_path, monkeypatch):
    # transformers looks for a folder of that name first, so this needs no network.
    save_tiny_model(tmp_path / MODEL)
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(examples_of(page)), names)
    assert isinstance(names["model"].model.layers[0].mlp.up_proj, names["tc"].Linear)


def test_the_first_example_runs_a_model_in_five_lines():
    first = examples_of("README.md")[0]
    assert MODEL in first
    assert len([line for line in first.splitlines() if line]) <= 5
