"""quant_method "compressed-tensors", as llm-compressor writes it."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ...errors import UnsupportedError
from ...formats import Format
from . import w4a16
from .block_fp8 import read_block
from .convention import Contents, Convention
from .encoded import GROUP_SIZES, NVFP4_RANGE, ROW, Encoded, int4_group_size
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
    "int4": ("pack-quantized", {}, None),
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
    #: Larger groups of INT4 are written as several of these, since loaders take no short group.
    largest_group: int = GROUP_SIZES[0]
    #: Of the config groups in INT4, when it is read.
    int4_schemes: Sequence[Mapping[str, Any]] = ()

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
        blocks, int4_schemes = set(), []
        for group in (settings.get("config_groups") or {}).values():
            weights = group.get("weights") or {"type": "float", "num_bits": 8}
            kind = f"{weights.get('type', 'int')}{weights.get('num_bits', 8)}"
            if kind == "int4":
                format = group.get("format") or settings.get("format")
                int4_schemes.append(w4a16.checked_scheme(weights, format))
            elif kind not in ("float8", "float4") or not weights.get("symmetric", True):
                refuse(f"has weights of {kind}, but they must be INT4, or symmetric FP8 or FP4")
            is_mx = _E8M0.items() <= weights.items()
            if weights.get("strategy") == "block":
                blocks.add(read_block(weights.get("block_structure"), "block_structure"))
            elif weights.get("strategy") == "group" and kind == "float8" and not is_mx:
                blocks.add(read_block([1, weights.get("group_size")], "group_size"))
        if len(blocks) > 1:
            refuse("has FP8 blocks of several shapes, but may have only one")
        return cls(next(iter(blocks), None), int4_schemes=int4_schemes)

    def _holds_codes(self, entry: Entry) -> bool:
        return super()._holds_codes(entry) or self._holds_int4(entry)

    def _holds_int4(self, entry: Entry) -> bool:
        return bool(self.int4_schemes) and entry.dtype in (torch.int32, torch.int8)

    def _pair(self, name: str, keys: tuple[str, str], entries: dict[str, Entry]) -> Stored:
        codes, scales = (entries[key] for key in keys)
        if self._holds_int4(codes):
            return w4a16.read_weight(name, keys, entries, self.int4_schemes)
        # Beside weights in blocks, others may have one scale, and that is no matrix.
        stored = Stored.quantized(keys, codes, scales, self.block if scales.shape[1:] else None)
        return stored.with_global_scale(f"{name}_global_scale", entries, _over_range)

    def row_parts(self, name: str, rows: Encoded, format: Format) -> dict[str, Tensor]:
        if format.name == "int4":
            return w4a16.row_parts(name, rows.in_groups(self._stored_group(format)))
        parts = {f"{name}_packed" if format.name.endswith("fp4") else name: rows.typed_codes()}
        if format.name != "fp8-tensor":
            scales = (
                rows.grid(*self.block) if format.name == "fp8-block" and self.block else rows.scales
            )
            if format.name == "nvfp4":
                scales = scales.view(torch.float8_e4m3fn)
            parts[f"{name}_scale"] = (
                scales.to(self.scale_dtype) if format.name == "fp8-row" else scales
            )
        return parts

    def matrix_parts(self, name: str, rows: Encoded, format: Format, n: int) -> dict[str, Tensor]:
        if format.name == "int4":
            return {f"{name}_shape": torch.tensor([n, rows.width], device=rows.codes.device)}
        if rows.amax is not None:
            # Loaders divide by it, and a matrix of zeros has zeros under any scale.
            amax = rows.amax[:1]
            return {f"{name}_global_scale": _over_range(torch.where(amax > 0, amax, NVFP4_RANGE))}
        if format.name == "fp8-tensor":
            return {f"{name}_scale": rows.scales[0].to(self.scale_dtype)}
        return {}

    def settings(self, contents: Contents) -> dict[str, Any]:
        schemes = {each: json.dumps(self._group(each)) for each in set(contents.formats.values())}
        texts = sorted(set(schemes.values()))
        groups: dict[str, Any] = {}
        for text in texts:
            names = sorted(name for name, own in contents.modules.items() if schemes[own] == text)
            targets = [f"re:{re.escape(name)}$" for name in names] if texts[1:] else ["Linear"]
            groups[f"group_{len(groups)}"] = {"targets": targets, **json.loads(text)}
        return {
            "quant_method": "compressed-tensors",
            "quantization_status": "compressed",
            "format": "mixed-precision" if texts[1:] else groups["group_0"]["format"],
            "config_groups": groups,
            "ignore": sorted(contents.ignored),
        }

    def _group(self, format: Format) -> dict[str, Any]:
        """A config group, but for its targets."""
        stored_as, weights, activations = _SCHEMES[format.name]
        if format.name == "fp8-block":
            weights = {**weights, "block_structure": list(self.block or ())}
        elif format.name == "int4":
            weights = w4a16.scheme(self._stored_group(format), format.zero_point)
        return {
            "format": stored_as,
            "weights": _scheme(weights),
            "input_activations": activations and _scheme(activations),
        }

    def _stored_group(self, format: Format) -> int:
        size = int4_group_size(format)
        return size if size == ROW else min(size, self.largest_group)


def _over_range(numbers: Tensor) -> Tensor:
    """A global scale from an amax, and the reverse. A number over a tensor would round twice."""
    return torch.full_like(numbers, NVFP4_RANGE) / numbers


def _scheme(own: dict[str, Any]) -> dict[str, Any]:
    return {"type": "float", "symmetric": True, "dynamic": False, **own}
