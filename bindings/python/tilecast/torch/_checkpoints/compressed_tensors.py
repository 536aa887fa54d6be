"""quant_method "compressed-tensors", as llm-compressor writes it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ...errors import UnsupportedError
from ...formats import Format
from .block_fp8 import read_block
from .convention import Contents, Convention
from .encoded import NVFP4_RANGE, Encoded
from .files import Entry
from .stored import Stored

_E8M0 = {"group_size": 32, "scale_dtype": "torch.uint8"}
_PER_TOKEN = {"num_bits": 8, "strategy": "token", "dynamic": True}
#: For each format, the convention's name for it, and its weights' and activations' schemes.
_SCHEMES: dict[str, tuple[str, dict[str, Any], dict[str, Any] | None]] = {
    "fp8-tensor": ("float-quantized", {"num_bits": 8, "strategy": "tensor"}, _PER_TOKEN),
    "fp8-row": ("float-quantized", {"num_bits": 8, "strategy": "channel"}, _PER_TOKEN),
    "fp8-block": ("float-quantized", {"num_bits": 8, "strategy": "block"}, _PER_TOKEN),
    "mxfp8": ("mxfp8-quantized", {"num_bits": 8, "strategy": "group", **_E8M0}, None),
    "mxfp4": ("mxfp4-pack-quantized", {"num_bits": 4, "strategy": "group", **_E8M0}, None),
    "nvfp4": (
        "nvfp4-pack-quantized",
        {"num_bits": 4, "strategy": "tensor_group", "group_size": 16},
        None,
    ),
}


def has_standard_layout(format: Format) -> bool:
    """No other standard convention has a format that this one lacks."""
    return format.name in _SCHEMES


@dataclass(eq=False)
class CompressedTensors(Convention):
    #: Of fp8-block.
    block: tuple[int, int] | None = None
    #: Of the scales of FP8 rows and tensors, which it must hold exactly.
    scale_dtype: torch.dtype = torch.float32

    ENDINGS = (
        (".weight", ".weight_packed", ".weight_scale"),
        (".weight", ".weight", ".weight_scale"),
    )

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        def refuse(cause: str) -> None:
            raise UnsupportedError(f"the compressed-tensors checkpoint {cause}")

        if settings.get("transform_config"):
            refuse("has transformed weights (transform_config), which are not supported")
        if (settings.get("sparsity_config") or {}).get("format", "dense") != "dense":
            refuse("has sparse weights (sparsity_config), which are not supported")
        if (status := settings.get("quantization_status", "compressed")) != "compressed":
            refuse(f"is {status}, but must be compressed: save it with save_compressed=True")
        blocks = set()
        for group in (settings.get("config_groups") or {}).values():
            weights = group.get("weights") or {"type": "float", "num_bits": 8}
            kind = f"{weights.get('type', 'int')}{weights.get('num_bits', 8)}"
            if kind not in ("float8", "float4") or not weights.get("symmetric", True):
                refuse(f"has weights of {kind}, but they must be symmetric FP8 or FP4")
            is_mx = _E8M0.items() <= weights.items()
            if weights.get("strategy") == "block":
                blocks.add(read_block(weights.get("block_structure"), "block_structure"))
            elif weights.get("strategy") == "group" and kind == "float8" and not is_mx:
                blocks.add(read_block([1, weights.get("group_size")], "group_size"))
        if len(blocks) > 1:
            refuse("has FP8 blocks of several shapes, but may have only one")
        return cls(next(iter(blocks), None))

    def _pair(self, name: str, keys: tuple[str, str], entries: dict[str, Entry]) -> Stored:
        codes, scales = (entries[key] for key in keys)
        # Beside weights in blocks, others may have one scale, and that is no matrix.
        stored = Stored.quantized(keys, codes, scales, self.block if scales.shape[1:] else None)
        return stored.with_global_scale(f"{name}_global_scale", entries, _over_range)

    def row_parts(self, name: str, rows: Encoded, format: str) -> dict[str, Tensor]:
        parts = {f"{name}_packed" if format.endswith("fp4") else name: rows.typed_codes()}
        if format != "fp8-tensor":
            scales = rows.grid(*self.block) if format == "fp8-block" and self.block else rows.scales
            if format == "nvfp4":
                scales = scales.view(torch.float8_e4m3fn)
            parts[f"{name}_scale"] = scales.to(self.scale_dtype) if format == "fp8-row" else scales
        return parts

    def matrix_parts(self, name: str, rows: Encoded, format: str) -> dict[str, Tensor]:
        if rows.amax is not None:
            # Loaders divide by it, and a matrix of zeros has zeros under any scale.
            amax = rows.amax[:1]
            return {f"{name}_global_scale": _over_range(torch.where(amax > 0, amax, NVFP4_RANGE))}
        if format == "fp8-tensor":
            return {f"{name}_scale": rows.scales[0].to(self.scale_dtype)}
        return {}

    def settings(self, contents: Contents) -> dict[str, Any]:
        formats = sorted(set(contents.formats.values()))
        groups: dict[str, Any] = {}
        for format in formats:
            stored_as, weights, activations = _SCHEMES[format]
            if format == "fp8-block":
                weights = {**weights, "block_structure": list(self.block or ())}
            names = sorted(name for name, own in contents.modules.items() if own == format)
            groups[f"group_{len(groups)}"] = {
                "targets": ["Linear"]
                if len(formats) == 1
                else [f"re:{re.escape(n)}$" for n in names],
                "format": stored_as,
                "weights": _scheme(weights),
                "input_activations": activations and _scheme(activations),
            }
        return {
            "quant_method": "compressed-tensors",
            "quantization_status": "compressed",
            "format": _SCHEMES[formats[0]][0] if len(formats) == 1 else "mixed-precision",
            "config_groups": groups,
            "ignore": sorted(contents.ignored),
        }


def _over_range(numbers: Tensor) -> Tensor:
    """A global scale from an amax, and the reverse. A number over a tensor would round twice."""
    return torch.full_like(numbers, NVFP4_RANGE) / numbers


def _scheme(own: dict[str, Any]) -> dict[str, Any]:
    return {"type": "float", "symmetric": True, "dynamic": False, **own}
