"""quant_method "modelopt", as NVIDIA's Model Optimizer writes it."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor

from ...errors import UnsupportedError
from ...formats import Format
from .convention import Contents, Convention
from .encoded import NVFP4_RANGE, Encoded
from .files import Entry, TransposedEntry
from .stored import Stored

_ALGORITHMS = ("FP8", "FP8_PER_CHANNEL_PER_TOKEN", "NVFP4", "W4A16_NVFP4")


class ModelOpt(Convention):
    """It is written only for NVFP4."""

    # The second is for experts that are stacked in one tensor.
    ENDINGS = ((".weight", ".weight", ".weight_scale"), ("", "", "_weight_scale"))

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        settings = settings.get("quantization", settings)
        layers = [settings]
        if settings.get("quant_algo") == "MIXED_PRECISION":
            layers = list(settings.get("quantized_layers", {}).values())
        for layer in layers:
            if (algorithm := layer.get("quant_algo")) not in _ALGORITHMS:
                raise UnsupportedError(
                    f"the ModelOpt checkpoint's quant_algo is {algorithm!r}, but must be one of "
                    f"{', '.join(_ALGORITHMS)}"
                )
        return cls()

    def _pair(self, name: str, keys: tuple[str, str], entries: dict[str, Entry]) -> Stored:
        codes, scales = (entries[key] for key in keys)
        # A stack of [k, n], as Llama 4 has, is packed and scaled along k.
        turned = len(codes.shape) == len(scales.shape) == 3 and codes.dtype == torch.uint8
        if turned := turned and codes.shape[2] == scales.shape[2]:
            codes, scales = map(TransposedEntry.of_entry, (codes, scales))
        stored = Stored.quantized(keys, codes, scales).with_global_scale(
            f"{keys[1]}_2", entries, lambda scale: scale * NVFP4_RANGE
        )
        return stored.flip() if turned else stored

    def row_parts(self, name: str, rows: Encoded, format: Format) -> dict[str, Tensor]:
        return {name: rows.codes, f"{name}_scale": rows.scales.view(torch.float8_e4m3fn)}

    def matrix_parts(self, name: str, rows: Encoded, format: Format, n: int) -> dict[str, Tensor]:
        assert rows.amax is not None
        return {f"{name}_scale_2": rows.amax[0] / NVFP4_RANGE}

    def settings(self, contents: Contents) -> dict[str, Any]:
        return {
            "quant_method": "modelopt",
            "quant_algo": "W4A16_NVFP4",
            "group_size": 16,
            "ignore": sorted(contents.ignored),
        }
