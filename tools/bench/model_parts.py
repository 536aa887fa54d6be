"""The measurements of models.py, which starts a process for each."""

import argparse
import functools
import operator
import resource
import time
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from safetensors import safe_open
from torch import Tensor
from torch._dynamo.utils import counters

import tilecast.torch as tc

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
VOCABULARY = 1024
PROMPT = 16
NEW_TOKENS = 32
#: The layers of Qwen3-30B-A3B, of gpt-oss-20b, and of 30 MB.
MODELS: dict[str, dict[str, Any]] = {
    "qwen3": {
        "model_type": "qwen3_moe",
        "hidden_size": 2048,
        "moe_intermediate_size": 768,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
        "head_dim": 128,
        "norm_topk_prob": True,
    },
    "gpt-oss": {
        "model_type": "gpt_oss",
        "hidden_size": 2880,
        "intermediate_size": 2880,
        "num_local_experts": 32,
        "num_experts_per_tok": 4,
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
        "head_dim": 64,
    },
    "dense": {
        "model_type": "llama",
        "hidden_size": 1024,
        "intermediate_size": 3584,
        "num_attention_heads": 8,
    },
}
TINY = {
    "hidden_size": 128,
    "intermediate_size": 128,
    "moe_intermediate_size": 128,
    "num_experts": 4,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
}


def megabytes(count: float) -> str:
    return f"{count / 1e6:.1f} MB"


def prompt() -> Tensor:
    return (torch.arange(PROMPT, device=DEVICE)[None] * 61 + 7) % VOCABULARY


def make(options: argparse.Namespace) -> None:
    shapes = MODELS[options.model]
    if options.tiny:
        shapes = {name: TINY.get(name, value) for name, value in shapes.items()}
    config = transformers.AutoConfig.for_model(
        **shapes, vocab_size=VOCABULARY, num_hidden_layers=options.layers, eos_token_id=None
    )
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    model.save_pretrained(options.folder, max_shard_size="2GB")
    name = torch.cuda.get_device_name() if DEVICE == "cuda" else "the emulator"
    print(f"{megabytes(model.get_memory_footprint())} in BF16, on {name}")


def load(options: argparse.Namespace) -> Any:
    if options.part == "format":
        return tc.from_pretrained(options.folder, options.format, device_map=DEVICE)
    return tc.from_pretrained(options.quantized, device_map=DEVICE)


def sizes_of(folder: Path) -> tuple[int, int]:
    """The bytes of all tensors, and of one layer's."""
    whole = layer = 0
    for path in folder.glob("*.safetensors"):
        whole += path.stat().st_size
        with safe_open(path, "pt") as file:
            names = file.keys()
            layer += sum(file.get_tensor(name).nbytes for name in names if ".layers.0." in name)
    return whole, layer


def take_peak() -> int:
    if DEVICE == "cpu":
        return 0
    peak = torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    return peak


def print_peak(name: str, peak: int, options: argparse.Namespace) -> None:
    share = peak / sum(sizes_of(options.quantized))
    print(f"  peak on the GPU {name}: {megabytes(peak)}, {share:.1%} of files and a layer")


def peak_rss() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def measure_loading(options: argparse.Namespace) -> None:
    # What CUDA and the imports take of the host's memory is not the loader's.
    torch.zeros(1, device=DEVICE)
    getattr(transformers, transformers.AutoConfig.from_pretrained(options.folder).architectures[0])
    before, start = peak_rss(), time.perf_counter()
    model = load(options)
    seconds, growth, peak = time.perf_counter() - start, peak_rss() - before, take_peak()
    whole, layer = sizes_of(options.quantized)
    print(
        f"{seconds:.1f} s; files {megabytes(whole)}, a layer {megabytes(layer)}, the model "
        f"{megabytes(model.get_memory_footprint())}; peak RSS grew by {megabytes(growth)}"
    )
    print_peak("while loading", peak, options)
    model.generate(prompt(), max_new_tokens=NEW_TOKENS, do_sample=False)
    print_peak("while generating", take_peak(), options)
    plain = transformers.AutoModelForCausalLM.from_pretrained(options.folder, device_map=DEVICE)
    for name, parameter in plain.named_parameters():
        parameter.copy_(operator.attrgetter(name)(model))
    found, wanted = (each(prompt()).logits[0].float() for each in (model, plain))
    # The median token's, since a random router's choices are near ties.
    error = ((found - wanted).norm(dim=1) / wanted.norm(dim=1)).median()
    print(f"  the logits are {error:.1%} off those of transformers with the weights dequantized")
    if not error < 0.15:
        raise SystemExit("the logits are wrong")


def measure_generate(options: argparse.Namespace) -> None:
    model = load(options)

    def generate(**named: Any) -> Tensor:
        output = model.generate(prompt(), max_new_tokens=NEW_TOKENS, do_sample=False, **named)
        return output[0, PROMPT:]  # type: ignore[no-any-return]

    static = functools.partial(generate, cache_implementation="static")
    eager, start = generate(), time.perf_counter()
    take_peak()
    static()
    print(f"{time.perf_counter() - start:.0f} s to compile")
    static()
    graph = torch.cuda.CUDAGraph
    with mock.patch.object(graph, "replay", autospec=True, side_effect=graph.replay) as replay:
        same = int((static() == eager).cumprod(0).sum())
    skips, breaks = counters["inductor"]["cudagraph_skips"], sum(counters["graph_break"].values())
    print(
        f"  {replay.call_count} replays of graphs in {NEW_TOKENS - 1} steps, {skips} graphs "
        f"skipped, {breaks} graph breaks; the first {same} of {NEW_TOKENS} tokens are eager's"
    )
    print_peak("while generating", take_peak(), options)
    if DEVICE == "cuda" and (skips or replay.call_count < NEW_TOKENS - 1):
        raise SystemExit("it did not decode in CUDA graphs")


PARTS = {
    "make": make,
    "load": measure_loading,
    "format": measure_loading,
    "generate": measure_generate,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("folder", type=Path, help="of the BF16 model")
    parser.add_argument("--quantized", type=Path)
    parser.add_argument("--format")
    parser.add_argument("--model", choices=MODELS)
    parser.add_argument("--layers", type=int)
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args()
    if DEVICE == "cpu" and not options.tiny:
        parser.error("there is no GPU; --tiny runs without one")
    with torch.no_grad():
        PARTS[options.part](options)


if __name__ == "__main__":
    main()
