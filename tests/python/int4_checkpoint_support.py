"""Packs a tiny model as AWQ, GPTQ and compressed-tensors do, with none of tilecast's code."""

import re
import zlib
from typing import NamedTuple

import torch
from checkpoint_support import edited, in_transformers


class Drawn(NamedTuple):
    """INT64 codes [n, k] and zero points [n, groups] of 0 to 15, and each column's group."""

    codes: torch.Tensor
    scales: torch.Tensor
    zeros: torch.Tensor
    groups: torch.Tensor

    def values(self):
        return (self.codes - self.zeros[:, self.groups]) * self.scales[:, self.groups].float()


def generator_for(name):
    return torch.Generator().manual_seed(zlib.crc32(name.encode()))


def draw(name, n, k, size, symmetric, order_seed, dtype):
    """Scales differ by up to 8 times and in sign, so that a misplaced one shows."""
    random = generator_for(name)
    groups = torch.arange(k) // (k if size == -1 else size)
    shape = n, int(groups[-1]) + 1
    scales = 2 ** (3 * torch.rand(shape, generator=random) - 9)
    scales *= torch.randint(2, shape, generator=random) * 2 - 1
    zeros = torch.full(shape, 8) if symmetric else torch.randint(16, shape, generator=random)
    if order_seed is not None:
        groups = groups[torch.randperm(k, generator=generator_for(order_seed))]
    return Drawn(torch.randint(16, (n, k), generator=random), scales.to(dtype), zeros, groups)


def words(numbers, order=range(8)):
    """Packs each eight of a row into an INT32, whose nibble i has the one at order[i]."""
    numbers = torch.nn.functional.pad(numbers, (0, -numbers.shape[1] % 8))
    return sum(numbers[:, at::8] << 4 * nibble for nibble, at in enumerate(order)).int()


def awq_parts(drawn, settings):
    order = 0, 2, 4, 6, 1, 3, 5, 7
    return {
        "qweight": words(drawn.codes.T, order),
        "qzeros": words(drawn.zeros.T, order),
        "scales": drawn.scales.T,
    }


def gptq_parts(drawn, settings):
    # As in GPTQModel, a zero point of 0 borrows from the next one in its word.
    ones = 0x11111111 if settings["checkpoint_format"] == "gptq" else 0
    return {
        "qweight": words(drawn.codes).T,
        "qzeros": words(drawn.zeros.T) - ones,
        "scales": drawn.scales.T,
        "g_idx": drawn.groups.int(),
    }


def w4a16_parts(drawn, settings):
    weights = settings["config_groups"]["group_0"]["weights"]
    parts = {
        "weight_packed": words(drawn.codes),
        "weight_scale": drawn.scales,
        "weight_shape": torch.tensor(drawn.codes.shape),
    }
    if not weights["symmetric"]:
        parts["weight_zero_point"] = words(drawn.zeros.T).T
    if weights["actorder"]:
        parts["weight_g_idx"] = drawn.groups.int()
    return parts


def settings_for(method, size, symmetric, reordered):
    common = {"bits": 4, "group_size": size}
    if method == "awq":
        return {"quant_method": "awq", **common, "zero_point": True, "version": "GEMM"}
    if method.startswith("gptq"):
        own = {"sym": symmetric, "desc_act": reordered, "checkpoint_format": method}
        return {"quant_method": "gptq", **common, **own}
    weights = {
        "num_bits": 4,
        "type": "int",
        "symmetric": symmetric,
        "strategy": "channel" if size == -1 else "group",
        "group_size": None if size == -1 else size,
        "actorder": "group" if reordered else None,
    }
    return {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "quantization_status": "compressed",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
        "ignore": ["lm_head", "re:.*mlp.gate$"],
    }


_PARTS = {"awq": awq_parts, "gptq": gptq_parts, "compressed-tensors": w4a16_parts}


def pack(source, root, method, size=128, *, symmetric=False, order=None, conv1d=False):
    """Writes root/"int4", and returns transformers' own model of its values, in FP32.

    `order` gives the seed of a module's order of columns. `size` may be a function of its name too.
    """
    size_of = size if callable(size) else lambda _: size
    settings = settings_for(method, size_of(""), symmetric, order is not None)
    dtype = torch.bfloat16 if method == "w4a16" else torch.float16
    root.mkdir(exist_ok=True)
    values = {}
    with edited(source, root / "int4") as (tensors, config):
        config["quantization_config"] = settings
        for key in [k for k in tensors if re.search(r"(_proj|c_attn|\.w\d)\.weight$", k)]:
            module, weight = key.removesuffix(".weight"), tensors.pop(key)
            shape = weight.T.shape if conv1d else weight.shape
            drawn = draw(key, *shape, size_of(module), symmetric, order and order(module), dtype)
            for name, part in _PARTS[settings["quant_method"]](drawn, settings).items():
                tensors[f"{module}.{name}"] = part.contiguous()
            values[key] = drawn.values().T.contiguous() if conv1d else drawn.values()
    with edited(source, root / "plain") as (tensors, _):
        tensors |= values
    return in_transformers(root / "plain", dtype=torch.float32, experts_implementation="eager")
