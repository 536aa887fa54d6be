"""What the tests of whole models share."""

import json

import torch

from tilecast import Format
from tilecast.torch._calibration.calibration import Calibration
from tilecast.torch._models.plan import make_plan
from tilecast.torch._models.source import read_source
from tilecast.torch._models.writer import Writer
from tilecast.torch.modules._weights import QuantizedModule

INDEX = "model.safetensors.index.json"


def error_of(found, wanted):
    found, wanted = found.detach().cpu().double(), wanted.detach().cpu().double()
    return float((found - wanted).norm() / wanted.norm())


def convert(
    source, output, format, *, engine="transformers", skip=(), block=None, text=None, tokens=1024
):
    """What `tilecast quantize` does, without its seconds of imports. Returns the events."""
    has_index = (source / INDEX).exists()
    shards = sorted(path.name for path in source.glob("*.safetensors"))
    format = Format(format) if isinstance(format, str) else format
    plan = make_plan(read_source(source, shards, False), format, engine, skip, block)
    output.mkdir()
    for name in (*shards, "config.json", *[INDEX] * has_index):
        (output / name).touch()
    events = [{"event": kind, "text": text} for kind, text in plan.remarks]
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

    def send(event, **facts):
        events.append({"event": event, **facts})

    calibration = text and Calibration(plan, text, tokens, device, send)
    Writer(plan, output, device, send).write(has_index, calibration)
    return events


def settings_of(folder):
    return json.loads((folder / "config.json").read_text())["quantization_config"]


def quantized_modules(model):
    return {name: each for name, each in model.named_modules() if isinstance(each, QuantizedModule)}


def same_bytes(found, wanted):
    """Takes two models."""
    found, wanted = found.state_dict(), wanted.state_dict()
    assert found.keys() == wanted.keys(), sorted(found.keys() ^ wanted.keys())[:3]
    for name, tensor in wanted.items():
        pair = (each.cpu().flatten().view(torch.uint8) for each in (found[name], tensor))
        assert found[name].dtype == tensor.dtype and torch.equal(*pair), f"{name} has changed"
