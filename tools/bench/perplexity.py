#!/usr/bin/env python3
"""Quantizes a model in each format, loads it, and prints its perplexity.

On a GPU it runs on tilecast's kernels. On a CPU, where the emulator would take too long,
transformers dequantizes it. Needs 'tilecast[transformers]', and llmcompressor for --observers.
"""

import argparse
import contextlib
import gzip
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

import tilecast.torch as tc
from tilecast.torch._calibration.text import sample_windows

FOUR_BITS = ("nvfp4", "mxfp4", "int4")
FORMATS = ("fp8-block", "fp8-row", *FOUR_BITS)
WINDOWS, WINDOW_TOKENS = 8, 512


def find_model(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name)
    return Path(
        snapshot_download(name, allow_patterns=["*.json", "*.safetensors", "*.txt", "*.model"])
    )


def read_prose(path: Path) -> str:
    """Without its line breaks and indents."""
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return " ".join(data.decode("utf-8-sig").split())


def convert(command: str | None, model: Path, words: list[str], output: Path) -> None:
    program = [command] if command else [sys.executable, "-m", "tilecast"]
    subprocess.run(
        [*program, "quantize", str(model), str(output), *words],
        check=True,
        stdout=subprocess.DEVNULL,
        env={"TILECAST_PYTHON": sys.executable, **os.environ},
    )


def convert_with_llm_compressor(
    model: Path, text: Path, tokens: int, group_size: int, observer: str, output: Path
) -> None:
    """Its GPTQ for symmetric INT4, on the windows that tilecast samples."""
    from datasets import Dataset
    from llmcompressor import oneshot
    from llmcompressor.modifiers.gptq import GPTQModifier

    tokenizer = AutoTokenizer.from_pretrained(model)
    windows = sample_windows(text, tokenizer, tokens)
    weights = {"num_bits": 4, "strategy": "group", "group_size": group_size, "observer": observer}
    columns = {"input_ids": windows.tolist(), "attention_mask": torch.ones_like(windows).tolist()}
    oneshot(
        model=AutoModelForCausalLM.from_pretrained(model),
        processor=tokenizer,
        dataset=Dataset.from_dict(columns),
        recipe=GPTQModifier(
            config_groups={"group_0": {"targets": ["Linear"], "weights": weights}},
            ignore=["lm_head"],
            actorder="static",
        ),
        num_calibration_samples=len(windows),
        max_seq_length=windows.shape[1],
        shuffle_calibration_samples=False,
    ).save_pretrained(output, save_compressed=True)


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


def conversions(
    options: argparse.Namespace, model: Path, scratch: Path
) -> dict[str, Callable[[Path], None]]:
    """For each row of the table, what writes its checkpoint to a folder."""
    rows: dict[str, Callable[[Path], None]] = {}
    text, tokens = scratch / "calibration.txt", options.calibration_tokens
    if options.calibration:
        text.write_text(read_prose(options.calibration), encoding="utf-8")
    for name in options.formats:
        words = [f"--format={name}", *[f"--group-size={options.group_size}"] * (name == "int4")]
        rows[f"`{name}`"] = partial(convert, options.command, model, words)
        if options.calibration and name in FOUR_BITS:
            words = [*words, f"--calibration={text}", f"--calibration-tokens={tokens}"]
            rows[f"`{name}`, calibrated"] = partial(convert, options.command, model, words)
    for observer in options.observers:
        rows[f"llm-compressor's GPTQ, `{observer}`"] = partial(
            convert_with_llm_compressor, model, text, tokens, options.group_size, observer
        )
    return rows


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
    parser.add_argument("--group-size", type=int, default=64, help="of int4")
    parser.add_argument(
        "--calibration", type=Path, help="another text, or its .gz: adds rows for GPTQ"
    )
    parser.add_argument("--calibration-tokens", type=int, default=16384)
    parser.add_argument(
        "--observers", nargs="+", default=[], help="adds llm-compressor's INT4 with each"
    )
    options = parser.parse_args()
    if options.observers and not options.calibration:
        parser.error("--observers needs --calibration")
    if options.device == "cpu":
        # transformers chooses its FP8 path by whether it sees a GPU, wherever the model is.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""

    model = find_model(options.model)
    text = read_prose(options.text)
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
    with tempfile.TemporaryDirectory() as scratch:
        for name, write in conversions(options, model, Path(scratch)).items():
            with tempfile.TemporaryDirectory() as folder:
                with contextlib.redirect_stdout(sys.stderr):  # llm-compressor logs there.
                    write(Path(folder))
                found = predict(Path(folder), windows, options.device)
                print_row(name, Path(folder), found, original, targets)


if __name__ == "__main__":
    main()
