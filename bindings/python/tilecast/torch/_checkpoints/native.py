"""tilecast's own convention, for what no other can hold or transformers would misread.

A weight has its name in the model, and is [n, k] or [experts, n, k]. The settings have
no `quant_method`, for want of which transformers refuses the checkpoint.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from ...errors import FileError
from .convention import Contents, Convention
from .encoded import FP8_BLOCK, Encoded
from .files import Entry
from .stored import Stored

_VERSION = 1


@dataclass(eq=False)
class Native(Convention):
    #: Whether the other tensors have the model's names too, and so need no conversion.
    model_names: bool = False
    #: Scales of fp8-block are stored for blocks of this size.
    block: int = FP8_BLOCK
    formats: dict[str, str] = field(default_factory=dict)

    KEY = "tilecast"
    ENDINGS = (("", "", "_scale_inv"),)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        match settings[cls.KEY]:
            case {
                "version": 1,
                "model_names": bool(names),
                "block": int(block),
                "formats": dict(formats),
            } if block > 0:
                return cls(names, block, formats)
            case {"version": int(version)} if version > _VERSION:
                raise FileError(
                    f"the checkpoint is in version {version} of tilecast's convention, but this "
                    f"release reads {_VERSION}; use a later one"
                )
        raise FileError(
            "the checkpoint's quantization_config lacks a field of tilecast's convention"
        )

    def _pair(self, name: str, keys: tuple[str, str], entries: dict[str, Entry]) -> Stored:
        format = self.formats.get(name)
        block = (self.block, self.block) if format == "fp8-block" else None
        stored = Stored.quantized(keys, entries[keys[0]], entries[keys[1]], block, format)
        return stored.with_global_scale(f"{name}_amax", entries, Tensor.float)

    def row_parts(self, name: str, rows: Encoded, format: str) -> dict[str, Tensor]:
        if format == "fp8-tensor":
            return {name: rows.typed_codes()}
        scales = rows.grid(self.block, self.block) if format == "fp8-block" else rows.scales
        parts = {name: rows.typed_codes(), f"{name}_scale_inv": scales}
        if rows.amax is not None:
            parts |= {
                f"{name}_scale_inv": scales.view(torch.float8_e4m3fn),
                f"{name}_amax": rows.amax,
            }
        return parts

    def matrix_parts(self, name: str, rows: Encoded, format: str) -> dict[str, Tensor]:
        return {f"{name}_scale_inv": rows.scales[0]} if format == "fp8-tensor" else {}

    def settings(self, contents: Contents) -> dict[str, Any]:
        own = {
            "version": _VERSION,
            "model_names": self.model_names,
            "block": self.block,
            "formats": contents.formats,
        }
        return {self.KEY: own}
