"""quant_method "awq", as AutoAWQ writes its "gemm" version."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ...errors import UnsupportedError
from .convention import Convention
from .files import Entry
from .gptq import checked_rules, modules_with_qweight, parts_of
from .integers import StoredIntegers, check_part, group_size_of, read_group_size, read_rows
from .nibbles import pack, unpack
from .stored import Stored

_WORDS = (torch.int32,)


def _nibbles_of(start: int, stop: int) -> Tensor:
    """Where those rows lie: a word has its even rows first, and then its odd ones."""
    rows = torch.arange(start, stop, device="cpu")
    return rows // 8 * 8 + rows % 8 // 2 + rows % 2 * 4


class _Gemm(StoredIntegers):
    """Codes are [k, n / 8], scales [groups, n], and zero points [groups, n / 8]."""

    OUT_BY_IN = True

    def read_codes(self, start: int, stop: int) -> Tensor:
        return pack(unpack(read_rows(self.data)).T).contiguous()[_nibbles_of(start, stop)]

    def read_scales(self, start: int, stop: int) -> Tensor:
        assert self.scaling is not None
        return read_rows(self.scaling.scales).T[start:stop]

    def read_zero_points(self, entry: Entry, start: int, stop: int) -> Tensor:
        return unpack(read_rows(entry)).T[_nibbles_of(start, stop)]


@dataclass(eq=False)
class Awq(Convention):
    group_sizes: set[int]

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        names = ("version", "checkpoint_format", "format")
        version = str(next(filter(None, map(settings.get, names)), "gemm")).lower()
        if settings.get("backend") == "llm-awq":
            version = "llm-awq"
        if version != "gemm":
            raise UnsupportedError(f"the AWQ checkpoint's version is {version!r}, but must be gemm")
        rules = checked_rules("AWQ", settings)
        sizes = (each.get("group_size", each.get("q_group_size", 128)) for each in rules)
        return cls(set(map(read_group_size, sizes)))

    def _find_quantized(self, entries: dict[str, Entry]) -> Iterator[tuple[str, Stored]]:
        modules = modules_with_qweight(entries)
        for module in modules:
            keys = codes, scales, zeros = parts_of(module)
            width, words = check_part(codes, entries, (None, None), _WORDS).shape
            groups, rows = check_part(scales, entries, (None, 8 * words)).shape
            zero_points = check_part(zeros, entries, (groups, words), _WORDS)
            size = group_size_of(scales, groups, width, self.group_sizes)
            yield f"{module}.weight", _Gemm.of((rows, width), keys, entries, size, zero_points)
        scaled = {key for key in entries if key.endswith(".scales")}
        # As in Falcon and BLOOM, where no linear layer comes just before the scaled one.
        if others := scaled - {f"{module}.scales" for module in modules}:
            raise UnsupportedError(
                f"{min(others)} divides the result of an activation, which is not supported"
            )
