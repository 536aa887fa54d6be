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
from ...formats import Format
from .convention import Contents, Convention
from .encoded import FP8_BLOCK, Encoded, int4_group_size
from .files import Entry
from .integers import StoredIntegers, check_part, group_size_of, read_group_size, read_rows
from .nibbles import SIGN_BITS, take_columns
from .stored import Stored

_VERSION = 1


class _Integers(StoredIntegers):
    def read_codes(self, start: int, stop: int) -> Tensor:
        codes = read_rows(self.data, start, stop)
        return codes ^ SIGN_BITS if self.zero_points is None else codes

    def read_zero_points(self, entry: Entry, start: int, stop: int) -> Tensor:
        return read_rows(entry, start, stop)


@dataclass(eq=False)
class Native(Convention):
    #: Whether the other tensors have the model's names too, and so need no conversion.
    model_names: bool = False
    #: Scales of fp8-block are stored for blocks of this size.
    block: int = FP8_BLOCK
    formats: dict[str, str] = field(default_factory=dict)
    #: For each weight in INT4, its "group_size" and whether it has a "zero_point" and a "g_idx".
    int4: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: The weights that are written with a g_idx.
    reordered: frozenset[str] = frozenset()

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
                return cls(names, block, formats, {**settings[cls.KEY].get("int4", {})})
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
        if format == "int4":
            return self._integers(name, keys, entries)
        block = (self.block, self.block) if format == "fp8-block" else None
        stored = Stored.quantized(keys, entries[keys[0]], entries[keys[1]], block, format)
        return stored.with_global_scale(f"{name}_amax", entries, Tensor.float)

    def _integers(self, name: str, keys: tuple[str, str], entries: dict[str, Entry]) -> Stored:
        own = self.int4.get(name)
        if not isinstance(own, dict):
            raise FileError(f"the checkpoint's quantization_config lacks the group size of {name}")
        rank = max(len(entries[name].shape), 2)
        *rows, pairs = check_part(name, entries, (None,) * rank, (torch.uint8,)).shape
        grid = check_part(keys[1], entries, (*rows, None)).shape
        size = group_size_of(keys[1], grid[-1], 2 * pairs, [read_group_size(own.get("group_size"))])
        zero_points, all_keys = None, [*keys]
        if own.get("zero_point"):
            all_keys.append(f"{name}_zero_point")
            zero_points = check_part(all_keys[-1], entries, grid, (torch.uint8,))
        if own.get("g_idx"):
            check_part(f"{name}_g_idx", entries, (*rows[:-1], 2 * pairs), (torch.int32,))
        stored = _Integers.of((*rows, 2 * pairs), tuple(all_keys), entries, size, zero_points)
        return stored.with_groups(f"{name}_g_idx", entries)

    @staticmethod
    def reordered_parts(name: str, rows: Encoded, order: Tensor) -> dict[str, Tensor]:
        """What changes if column j of `rows` is the model's column order[j]."""
        places = order.argsort()
        return {name: take_columns(rows.codes, places), f"{name}_g_idx": places.int() // rows.block}

    def row_parts(self, name: str, rows: Encoded, format: Format) -> dict[str, Tensor]:
        if format.name == "fp8-tensor":
            return {name: rows.typed_codes()}
        scales = rows.grid(self.block, self.block) if format.name == "fp8-block" else rows.scales
        parts = {name: rows.typed_codes(), f"{name}_scale_inv": scales}
        if rows.zero_points is not None:
            parts[f"{name}_zero_point"] = rows.zero_points
        if rows.amax is not None:
            parts |= {
                f"{name}_scale_inv": scales.view(torch.float8_e4m3fn),
                f"{name}_amax": rows.amax,
            }
        return parts

    def matrix_parts(self, name: str, rows: Encoded, format: Format, n: int) -> dict[str, Tensor]:
        return {f"{name}_scale_inv": rows.scales[0]} if format.name == "fp8-tensor" else {}

    def settings(self, contents: Contents) -> dict[str, Any]:
        own: dict[str, Any] = {
            "version": _VERSION,
            "model_names": self.model_names,
            "block": self.block,
            "formats": {name: format.name for name, format in contents.formats.items()},
        }
        int4 = {
            name: {
                "group_size": int4_group_size(format),
                "zero_point": format.zero_point,
                "g_idx": name in self.reordered,
            }
            for name, format in contents.formats.items()
            if format.name == "int4"
        }
        return {self.KEY: own | {"int4": int4} if int4 else own}
