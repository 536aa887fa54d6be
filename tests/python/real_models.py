"""Takes small published models through load, generate, save and convert. It downloads them.

python tests/python/real_models.py [--formats FORMAT...] [--models NAME...]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from model_support import error_of, quantized_modules, same_bytes
from sweep import DEVICE, limits

import tilecast.torch as tc

PROMPTS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "The capital of France is",
    "openai-community/gpt2": "The capital of France is",
    "google-t5/t5-small": "translate English to German: The house is small.",
    "openai/whisper-tiny": None,
}


def inputs_of(name):
    if PROMPTS[name]:
        return transformers.AutoTokenizer.from_pretrained(name)(PROMPTS[name], return_tensors="pt")
    tone = torch.arange(16_000).mul(0.17).sin().numpy()
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    return extractor(tone, sampling_rate=16_000, return_tensors="pt")


def check(name, format, folder):
    inputs = inputs_of(name).to(DEVICE)
    original = tc.from_pretrained(name, device_map=DEVICE)

    def logits(model):
        start = (
            torch.full((1, 1), model.config.decoder_start_token_id or 0, device=DEVICE)
            if model.config.is_encoder_decoder
            else None
        )
        found = model(**inputs, **({} if start is None else {"decoder_input_ids": start})).logits
        return found - found.mean(-1, keepdim=True)

    def text(model):
        tokens = model.generate(**inputs, max_new_tokens=6, do_sample=False)[0]
        return transformers.AutoTokenizer.from_pretrained(name).decode(
            tokens, skip_special_tokens=True
        )

    model = tc.from_pretrained(name, format, device_map=DEVICE)
    model.save_pretrained(folder / "saved")
    same_bytes(tc.from_pretrained(folder / "saved"), model)
    original.save_pretrained(folder / "original")
    command = [sys.executable, "-m", "tilecast", "quantize", folder / "original", folder / "out"]
    subprocess.run(
        [*command, "--format", format, "--engine", "tilecast"],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    converted = tc.from_pretrained(folder / "out", device_map=DEVICE)

    wanted = logits(original)
    errors = [error_of(logits(each), wanted) for each in (model, converted)]
    print(
        f"{name}, {format}: {len(quantized_modules(model))} modules; the logits are off by "
        f"{errors[0]:.3f}, and converted by {errors[1]:.3f}; "
        f"{text(original)!r} becomes {text(model)!r}",
        flush=True,
    )
    assert max(errors) < limits(format)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=PROMPTS, choices=PROMPTS)
    parser.add_argument("--formats", nargs="+", default=["fp8-block", "nvfp4"])
    options = parser.parse_args()
    for name in options.models:
        for format in options.formats:
            with tempfile.TemporaryDirectory() as folder, torch.no_grad():
                check(name, format, Path(folder))


if __name__ == "__main__":
    main()
