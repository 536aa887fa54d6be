"""Reads, edits and makes the folders that the tests of loading and converting use."""

import contextlib
import json
import shutil
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

STORED = Path(__file__).parents[1] / "stored"
PEERS = STORED / "peers"
READABLE_PEERS = sorted(path.parent.name for path in PEERS.glob("*/config.json"))


def tensors_of(folder):
    shards = sorted(folder.glob("*.safetensors"))
    return {key: each.clone() for path in shards for key, each in load_file(path).items()}


@contextlib.contextmanager
def edited(source, target):
    """Yields the tensors and the config of a model, and then writes them to `target`."""
    tensors, config = tensors_of(source), json.loads((source / "config.json").read_text())
    yield tensors, config
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir()
    save_file(tensors, target / "model.safetensors", {"format": "pt"})
    (target / "config.json").write_text(json.dumps(config))


def in_transformers(folder, **options):
    """The model as transformers alone loads it on a CPU."""
    config = transformers.AutoConfig.from_pretrained(folder)
    # Where there is a GPU, it would otherwise fetch kernels.
    if getattr(config, "quantization_config", {}).get("quant_method") in ("fp8", "mxfp4"):
        config.quantization_config["dequantize"] = True
    model_class = getattr(transformers, config.architectures[0])
    return model_class.from_pretrained(folder, config=config, **options)


def values_of(model, name):
    """A weight in FP32, quantized or not."""
    module, _, own = name.rpartition(".")
    return getattr(model.get_submodule(module), own).detach().to("cpu", torch.float32, copy=True)


def logits_of(model):
    with torch.no_grad():
        return model(torch.arange(3, 11, device=model.device)[None]).logits.float().cpu()
