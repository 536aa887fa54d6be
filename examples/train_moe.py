"""Trains a small Qwen3-MoE on the bytes of a text, in BF16 and in FP8 from the same seed.

It fails unless the loss falls, and the two smoothed losses end within 1% of each other.
"""

import argparse
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

import torch
import transformers
from torch import Tensor, nn

import tilecast.torch as tc

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SMOOTHED_STEPS = 100


def make_model(tiny: bool, seed: int) -> nn.Module:
    """It has FP32 parameters, and computes under autocast."""
    torch.manual_seed(seed)
    config = transformers.Qwen3MoeConfig(
        vocab_size=256,
        hidden_size=128 if tiny else 256,
        moe_intermediate_size=128,
        num_hidden_layers=1 if tiny else 2,
        num_attention_heads=2 if tiny else 4,
        num_key_value_heads=2,
        head_dim=64,
        num_experts=4 if tiny else 8,
        num_experts_per_tok=2,
        norm_topk_prob=True,
        output_router_logits=True,
        use_cache=False,
    )
    model: nn.Module = transformers.Qwen3MoeForCausalLM(config)
    return model.to(DEVICE)


def standard_library() -> bytes:
    """About as much text as a run sees, so that the model cannot learn it by heart."""
    folder = Path(sysconfig.get_path("stdlib"))
    paths = sorted([*folder.glob("*.py"), *folder.glob("*/*.py")])
    return b"".join(path.read_bytes() for path in paths if path.parent.name != "test")


def train(model: nn.Module, batches: Tensor) -> Tensor:
    """Gives each step's loss."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 1e-3, total_steps=len(batches), pct_start=0.2, cycle_momentum=False
    )
    losses = []
    for tokens in batches:
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = model(tokens, labels=tokens).loss
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    return torch.stack(losses).cpu()


def smoothed(losses: Tensor) -> Tensor:
    return losses.unfold(0, min(SMOOTHED_STEPS, len(losses) // 4), 1).mean(1)


def plot(curves: dict[str, Tensor], steps: int, path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(6, 3), layout="constrained")
    for (name, curve), style in zip(curves.items(), ("-", "--"), strict=True):
        axes.plot(range(steps - len(curve) + 1, steps + 1), curve, style, label=name)
    axes.set(xlabel="Step", ylabel="Smoothed loss, nats a byte")
    axes.legend()
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main(words: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--text", type=Path, help="default: the source of Python's standard library")
    add("--recipe", default="fp8-block", choices=["fp8-block", "fp8-row", "fp8-tensor"])
    add("--steps", type=int, default=1000)
    add("--seed", type=int, default=0)
    add("--tiny", action="store_true", help="a model and batches that the emulator has time for")
    add("--plot", type=Path, metavar="FILE", help="draws both curves; needs matplotlib")
    options = parser.parse_args(words)
    sequences, length = (2, 32) if options.tiny else (32, 256)
    text = options.text.read_bytes() if options.text else standard_library()
    if len(text) <= length or options.steps < 10:
        parser.error(f"it needs a text of over {length} bytes, and at least 10 steps")

    torch.manual_seed(options.seed)
    windows = torch.frombuffer(bytearray(text), dtype=torch.uint8).unfold(0, length, 1)
    batches = windows[torch.randint(len(windows), (options.steps, sequences))].to(DEVICE).long()
    ours = make_model(options.tiny, options.seed)
    tc.replace_modules(ours, options.recipe, train=True)
    models = {"BF16": make_model(options.tiny, options.seed), options.recipe: ours}
    curves = {name: smoothed(train(model, batches)) for name, model in models.items()}
    for name, curve in curves.items():
        print(f"{name}: the smoothed loss goes from {curve[0]:.4f} to {curve[-1]:.4f}")
    if options.plot:
        plot(curves, options.steps, options.plot)
    plain, quantized = curves.values()
    if not (quantized[-1] < quantized[0] and abs(quantized[-1] / plain[-1] - 1) <= 0.01):
        sys.exit(f"{options.recipe} has not learned as BF16 has")


if __name__ == "__main__":
    main(sys.argv[1:])
