#!/usr/bin/env python3
"""Quantizes a model in each format, loads it, and prints its perplexity.

On a GPU it runs on tilecast's kernels. On a CPU, where the emulator would take too long,
transformers dequantizes it. Needs 'tilecast[transformers]'.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

import tilecast.torch as tc

FORMATS = ("fp8-block", "fp8-row", "nvfp4", "mxfp4")
WINDOWS, WINDOW_TOKENS = 8, 512


def find_model(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name)
    return Path(
        snapshot_download(name, allow_patterns=["*.json", "*.safetensors", "*.txt", "*.model"])
    )


def convert(command: str | None, model: Path, output: Path, name: str) -> None:
    program = [command] if command else [sys.executable, "-m", "tilecast"]
    subprocess.run(
        [*program, "quantize", str(model), str(output), "--format", name],
        check=True,
        stdout=subprocess.DEVNULL,
        env={"TILECAST_PYTHON": sys.executable, **os.environ},
    )


def predict(folder: Path, windows: torch.Tensor, device: str) -> torch.Tensor:
    """The log-probabilities of what follows each token of each window but its last."""
    load = AutoModelForCausalLM.from_pretrained if device == "cpu" else tc.from_pretrained
    model, loading = load(folder, device_map=device, output_loading_info=True)
    if any(loading.values()):
        raise SystemExit(f"{folder} did not load cleanly: {loading}")
    with torch.no_grad():
        # The first call decompresses the weights. Most CPUs are far faster in FP32 than in BF16.
        model(windows[:1, :1].to(device))
        if device == "cpu":
            torch.nn.Module.float(model)
        logits = (model(window[None].to(device)).logits[0, :-1] for window in windows)
        return torch.cat([each.float().log_softmax(-1).cpu() for each in logits])


def print_row(
    name: str, folder: Path, found: torch.Tensor, original: torch.Tensor, targets: torch.Tensor
) -> None:
    megabytes = sum(file.stat().st_size for file in folder.glob("*.safetensors")) / 1e6
    perplexity = torch.nn.functional.nll_loss(found, targets).exp()
    divergence = torch.nn.functional.kl_div(found, original, reduction="batchmean", log_target=True)
    agreement = (found.argmax(-1) == original.argmax(-1)).float().mean()
    print(
        f"| {name} | {megabytes:.0f} MB | {perplexity:.2f} | {divergence:.3f} | {agreement:.1%} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder"
    )
    parser.add_argument(
        "--text", type=Path, default="/usr/share/common-licenses/GPL-3", help="a UTF-8 file"
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument(
        "--command", default=os.environ.get("TILECAST_CLI"), help="the tilecast command"
    )
    options = parser.parse_args()
    if options.device == "cpu":
        # transformers chooses its FP8 path by whether it sees a GPU, wherever the model is.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""

    model = find_model(options.model)
    text = " ".join(options.text.read_text(encoding="utf-8-sig").split())
    tokens = torch.tensor(AutoTokenizer.from_pretrained(model)(text)["input_ids"])
    wanted = WINDOWS * WINDOW_TOKENS
    if len(tokens) < wanted:
        parser.error(f"{options.text} has {len(tokens)} tokens, but the windows take {wanted}")
    windows = tokens[:wanted].view(WINDOWS, WINDOW_TOKENS)
    targets = windows[:, 1:].flatten()

    original = predict(model, windows, options.device)
    print(
        "| Format | Weights | Perplexity | KL divergence | Same top token |\n|---|---|---|---|---|"
    )
    print_row("Original", model, original, original, targets)
    for name in options.formats:
        with tempfile.TemporaryDirectory() as folder:
            convert(options.command, model, Path(folder), name)
            print_row(
                f"`{name}`",
                Path(folder),
                predict(Path(folder), windows, options.device),
                original,
                targets,
            )


if __name__ == "__main__":
    main()
