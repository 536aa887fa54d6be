#!/usr/bin/env python3
"""Times a Qwen3-MoE block of transformers, router included, with its own experts and with ours.

The shapes are those of Qwen3-30B-A3B, and the weights are random. Needs a GPU.
"""

import argparse
import copy
from collections.abc import Callable, Sequence

import timing
import torch
from torch import Tensor, nn
from transformers import Qwen3MoeConfig
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeSparseMoeBlock

import tilecast.torch

SHAPES = {
    "hidden_size": 2048,
    "moe_intermediate_size": 768,
    "num_experts": 128,
    "num_experts_per_tok": 8,
}
#: The relative error that each format may add to the block's output.
FORMATS = {"bf16": 0.01, "fp8-block": 0.08, "fp8-row": 0.08, "nvfp4": 0.2}
#: It copies an expert's weights for each slot.
MOST_BATCHED_TOKENS = 64
#: Each takes other experts, so that even one token's weights do not stay in L2.
INPUTS = 16

Block = Callable[[Tensor], Tensor]


def make_block(implementation: str, weights: nn.Module | None = None) -> nn.Module:
    config = Qwen3MoeConfig(**SHAPES, norm_topk_prob=True, experts_implementation=implementation)
    with torch.device("meta"):
        block: nn.Module = Qwen3MoeSparseMoeBlock(config).bfloat16()
    if weights is not None:
        block.load_state_dict(weights.state_dict(), assign=True)
        return block
    for parameter in block.to_empty(device="cuda").parameters():
        parameter.normal_(std=0.02)
    return block


def rivals(original: nn.Module, tokens: int) -> dict[str, Block]:
    blocks: dict[str, Block] = {"eager": original}
    for name in ["grouped_mm"] + ["batched_mm"] * (tokens <= MOST_BATCHED_TOKENS):
        blocks[name] = make_block(name, original)
        blocks[f"{name}, compiled"] = torch.compile(blocks[name], fullgraph=True, dynamic=False)
    return blocks


def check(name: str, found: Tensor, wanted: Tensor) -> float:
    error = float((found.float() - wanted.float()).norm() / wanted.float().norm())
    most = FORMATS.get(name.removeprefix("tilecast "), 0.01)
    if not error <= most:
        raise SystemExit(f"{name} is {error:.1%} off the original, but may be {most:.0%}")
    return error


def capture(block: Block, inputs: Sequence[Tensor]) -> timing.Graph:
    return timing.Graph(lambda index: block(inputs[index]), len(inputs), inputs[0].device)


def measure(blocks: dict[str, Block], tokens: int) -> None:
    shape = INPUTS, 1, tokens, SHAPES["hidden_size"]
    inputs = [x.clone() for x in torch.randn(shape, dtype=torch.bfloat16, device="cuda")]
    wanted = blocks["eager"](inputs[0])
    errors = {name: check(name, block(inputs[0]), wanted) for name, block in blocks.items()}
    # The eager experts read their routing on the host, which no graph can hold.
    graphs = {name: capture(block, inputs) for name, block in blocks.items() if name != "eager"}
    times = dict(
        zip(graphs, timing.interleaved_microseconds(list(graphs.values()), 0.5), strict=True)
    )
    for name, time in times.items():
        print(f"| {tokens} | {name} | {time:.0f} | {errors[name]:.1%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, nargs="+", default=[1, 16, 256, 4096])
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("there is no GPU")
    torch.manual_seed(0)
    with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
        original = make_block("eager")
        ours: dict[str, Block] = {}
        for name in FORMATS:
            ours[f"tilecast {name}"] = block = copy.deepcopy(original)
            tilecast.torch.replace_modules(block, name)
        print(f"{torch.cuda.get_device_name()}\n")
        print("| Tokens | Experts | In a graph, µs | Error |\n|---|---|---|---|")
        for tokens in options.tokens:
            torch.compiler.reset()
            measure(rivals(original, tokens) | ours, tokens)


if __name__ == "__main__":
    main()
