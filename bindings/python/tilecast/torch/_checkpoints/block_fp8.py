"""quant_method "fp8", as DeepSeek, Qwen and transformers write it."""

from bisect import bisect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from ...errors import FileError
from ...formats import Format
from .convention import Contents, Convention
from .encoded import FP8_BLOCK, Encoded
from .files import Entry
from .stored import Stored


@dataclass(eq=False)
class BlockFp8(Convention):
    #: None for one scale a tensor.
    block: tuple[int, int] | None = (FP8_BLOCK, FP8_BLOCK)

    ENDINGS = (
        ("", "", "_scale_inv"),
        (".weight", ".weight", ".weight_scale"),
        # DeepSeek-V4, whose experts are MXFP4.
        (".weight", ".weight", ".scale"),
    )

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        return cls(read_block(settings.get("weight_block_size"), "weight_block_size"))

    def _pair(self, name: str, keys: tuple[str, str], entries: dict[str, Entry]) -> Stored:
        return Stored.quantized(keys, entries[keys[0]], entries[keys[1]], self.block)

    def row_parts(self, name: str, rows: Encoded, format: Format) -> dict[str, Tensor]:
        assert self.block is not None
        return {name: rows.typed_codes(), f"{name}_scale_inv": rows.grid(*self.block)}

    def settings(self, contents: Contents) -> dict[str, Any]:
        ignored = sorted(contents.ignored)
        # transformers takes these as prefixes, so "gate" would skip "gate_proj" too.
        quantized = [*sorted(contents.modules), ""]
        nexts = (quantized[bisect(quantized, name, hi=len(contents.modules))] for name in ignored)
        return {
            "quant_method": "fp8",
            "fmt": "e4m3",
            "activation_scheme": "dynamic",
            "weight_block_size": list(self.block or ()),
            "modules_to_not_convert": [
                name + "$" * after.startswith(name)
                for name, after in zip(ignored, nexts, strict=True)
            ],
            "ignored_layers": ignored,
        }


def read_block(block: Any, name: str) -> tuple[int, int] | None:
    match block:
        case None:
            return None
        case [int(rows), int(columns)] if rows > 0 and columns > 0:
            return rows, columns
    raise FileError(f"the checkpoint's {name} is {block!r}, but must be two positive integers")
