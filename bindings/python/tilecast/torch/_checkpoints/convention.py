"""What each convention for storing quantized weights provides."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from ...errors import FileError, UnsupportedError
from ...formats import Format
from .encoded import Encoded
from .files import Entry
from .stored import Stored

_CODES = (torch.float8_e4m3fn, torch.float8_e5m2, torch.uint8, torch.int8)
#: In any convention: how the names of packed codes end, and what those of scales add to a weight's.
_CODES_ENDINGS = (".weight", ".weight_packed", "_proj", "_proj_blocks")
_SCALES_ENDING = re.compile(r"(?<=\.weight)_scale(_inv)?$|(?<=_proj)_(scales|scale_inv)$")
#: And of INT4's parts that are words.
_WORDS_ENDINGS = (".qweight", ".qzeros", ".weight_packed")
#: Static scales of activations and of the KV cache, which are not needed: the kernels find an
#: activation's scale as they run, or leave it unquantized.
_UNUSED = (
    "input_scale",
    "input_global_scale",
    "input_zero_point",
    "activation_scale",
    "weight_shape",
    "weight_zero_point",
)
_UNUSED_IN_ATTENTION = (".k_scale", ".v_scale", ".kv_scale", ".q_scale", ".prob_scale")


@dataclass
class Contents:
    """What a checkpoint's settings say of its modules."""

    #: Each quantized weight's format, by the weight's name in the checkpoint.
    formats: dict[str, Format] = field(default_factory=dict)
    #: The quantized modules' formats, by their names in the checkpoint and in the model.
    modules: dict[str, Format] = field(default_factory=dict)
    #: Likewise, the modules that hold a matrix but are not quantized.
    ignored: set[str] = field(default_factory=set)


class Convention:
    """The names, layouts and settings with which some family of tools stores quantized weights."""

    #: The endings of a weight's name, of its codes' and of its scales'.
    ENDINGS: Sequence[tuple[str, str, str]] = ()

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Refuses settings that change what the codes mean."""
        return cls()

    def read(self, entries: dict[str, Entry]) -> dict[str, Stored]:
        """Every weight, quantized or not, under the name that it would have unquantized."""
        weights = dict(self._find_quantized(entries))
        taken = {key for stored in weights.values() for key in stored.keys}
        for name in list(weights):
            module = name.rpartition(".")[0]
            for key in (f"{module}.pre_quant_scale", f"{name}_g_idx"):
                if key in entries and key not in taken:
                    raise UnsupportedError(f"{key} changes what {name} means, and is not supported")
            taken.update(f"{module}.{ending}" for ending in _UNUSED)
            taken.update(f"{name}_{ending}" for ending in _UNUSED)
        for key, entry in entries.items():
            if key in taken or (
                weights and key.endswith(_UNUSED_IN_ATTENTION) and entry.elements == 1
            ):
                continue
            self._check_plain(key, entries)
            weights.setdefault(key, Stored.plain(key, entry))
        return weights

    def _check_plain(self, key: str, entries: dict[str, Entry]) -> None:
        """A loader would take stray codes for values, or draw the weight at random."""
        dtype = entries[key].dtype
        weight = _SCALES_ENDING.sub("", key)
        is_fp8 = dtype.is_floating_point and dtype.itemsize == 1
        if weight != key and (self.ENDINGS or weight not in entries):
            other = "codes"
        elif is_fp8 or key.endswith(_WORDS_ENDINGS + _CODES_ENDINGS * (dtype in _CODES)):
            other = "scales"
        else:
            return
        cause = (
            "the checkpoint's config has no quantization_config"
            if isinstance(self, Unquantized)
            else f"its {other} are missing, or are not stored as the quantization_config implies"
        )
        raise FileError(f"{key} ({dtype}) is part of a quantized weight, but {cause}")

    def _find_quantized(self, entries: dict[str, Entry]) -> Iterator[tuple[str, Stored]]:
        for key in entries:
            for name_ending, codes_ending, scales_ending in self.ENDINGS:
                stem = key.removesuffix(scales_ending)
                codes = entries.get(stem + codes_ending)
                if stem != key and codes is not None and self._holds_codes(codes):
                    name = stem + name_ending
                    yield name, self._pair(name, (stem + codes_ending, key), entries)
                    break

    def _holds_codes(self, entry: Entry) -> bool:
        return entry.dtype in _CODES

    def _pair(self, name: str, keys: tuple[str, str], entries: dict[str, Entry]) -> Stored:
        """Takes the keys of the codes and of the scales."""
        return Stored.quantized(keys, entries[keys[0]], entries[keys[1]])

    def row_parts(self, name: str, rows: Encoded, format: Format) -> dict[str, Tensor]:
        """The tensors that grow with a matrix's rows, which start at a multiple of 128."""
        raise NotImplementedError

    def matrix_parts(self, name: str, rows: Encoded, format: Format, n: int) -> dict[str, Tensor]:
        """The tensors that a matrix of `n` rows has once, from any of them."""
        return {}

    def settings(self, contents: Contents) -> dict[str, Any]:
        """The checkpoint's `quantization_config`."""
        raise NotImplementedError


class Unquantized(Convention):
    pass
