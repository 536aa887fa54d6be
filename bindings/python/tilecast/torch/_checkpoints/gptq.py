"""quant_method "gptq", as AutoGPTQ and GPTQModel write it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ...errors import FileError, UnsupportedError
from .convention import Convention
from .files import Entry
from .integers import StoredIntegers, check_part, group_size_of, read_group_size, read_rows
from .nibbles import as_bytes, unpack
from .stored import Stored

_WORDS = (torch.int32,)
#: A word of eight nibbles.
_ONES = 0x11111111
#: Settings with which the codes alone do not give the model.
_EXTRAS = ("is_marlin_format", "rotation", "rotated", "adapter")


class _Version2(StoredIntegers):
    """Codes are [k / 8, n], scales [groups, n], and zero points [groups, n / 8]."""

    OUT_BY_IN = True

    def read_codes(self, start: int, stop: int) -> Tensor:
        return as_bytes(read_rows(self.data).T[start:stop])

    def read_scales(self, start: int, stop: int) -> Tensor:
        assert self.scaling is not None
        return read_rows(self.scaling.scales).T[start:stop]

    def read_zero_points(self, entry: Entry, start: int, stop: int) -> Tensor:
        return unpack(read_rows(entry)).T[start:stop]


class _Version1(_Version2):
    def read_zero_points(self, entry: Entry, start: int, stop: int) -> Tensor:
        """1 is taken from each while they are packed, so a 0 has borrowed from the next."""
        return unpack(read_rows(entry) + _ONES).T[start:stop]


_VERSIONS = {"gptq": _Version1, "gptq_v2": _Version2}


@dataclass(eq=False)
class Gptq(Convention):
    version: str
    #: Each of these has the checkpoint's own setting, and those of its `dynamic` rules.
    group_sizes: set[int]
    symmetric: set[bool]
    reordered: set[bool]

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        version = str(settings.get("checkpoint_format") or settings.get("format") or "gptq").lower()
        if version not in _VERSIONS:
            raise UnsupportedError(
                f"the GPTQ checkpoint's checkpoint_format is {version!r}, but must be "
                f"{' or '.join(_VERSIONS)}"
            )
        rules = checked_rules("GPTQ", settings)
        return cls(
            version,
            {read_group_size(each.get("group_size", 128)) for each in rules},
            {bool(each.get("sym", True)) for each in rules},
            {bool(each.get("desc_act") and not each.get("static_groups")) for each in rules},
        )

    def _find_quantized(self, entries: dict[str, Entry]) -> Iterator[tuple[str, Stored]]:
        for module in modules_with_qweight(entries):
            yield f"{module}.weight", self._weight(module, entries)

    def _weight(self, module: str, entries: dict[str, Entry]) -> Stored:
        keys = codes, scales, zeros = parts_of(module)
        words, rows = check_part(codes, entries, (None, None), _WORDS).shape
        groups, _ = check_part(scales, entries, (None, rows)).shape
        zero_points = check_part(zeros, entries, (groups, -(-rows // 8)), _WORDS)
        shape = rows, 8 * words
        size = group_size_of(scales, groups, shape[1], self.group_sizes)
        version = _VERSIONS[self.version]
        stored = version.of(shape, keys, entries, size, zero_points)
        if True in self.symmetric and (stored.read_zero_points(zero_points, 0, rows) == 8).all():
            stored = version.of(shape, keys, entries, size, None)
        elif False not in self.symmetric:
            raise FileError(
                f"the checkpoint is symmetric, but read as {self.version}, {zeros} has zero points "
                "other than 8; its config's sym or checkpoint_format is wrong"
            )
        if self.reordered == {True} and groups > 1:
            check_part(f"{module}.g_idx", entries, (None,), (torch.int32, torch.int64))
        return stored.with_groups(f"{module}.g_idx", entries)


def checked_rules(method: str, settings: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """The settings, as each of the `dynamic` rules changes them for the modules that it matches."""
    changes = (settings.get("dynamic") or {}).items()
    rules = [settings, *({**settings, **each} for name, each in changes if name[:2] != "-:")]
    for rule in rules:
        if (bits := rule.get("bits", rule.get("w_bit", 4))) != 4:
            raise UnsupportedError(
                f"the {method} checkpoint has weights of {bits!r} bits, but they must have 4"
            )
        if extra := next(filter(rule.get, _EXTRAS), None):
            raise UnsupportedError(f"the {method} checkpoint has {extra}, which is not supported")
    return rules


def parts_of(module: str) -> tuple[str, str, str]:
    return f"{module}.qweight", f"{module}.scales", f"{module}.qzeros"


def modules_with_qweight(entries: Mapping[str, Entry]) -> list[str]:
    """And those that have lost it, but not its zero points."""
    pairs = (key.rpartition(".") for key in entries)
    return list(dict.fromkeys(module for module, _, own in pairs if own in ("qweight", "qzeros")))
