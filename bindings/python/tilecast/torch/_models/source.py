"""A model's folder, as the converter sees it: its tensors, and the model that they go into."""

import json
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import CONFIG_MAPPING, AutoConfig, __version__

from ...errors import Error, FileError, UnsupportedError
from .._buffers import PLAIN_FORMATS
from .._checkpoints import convention_of
from .._checkpoints.encoded import PACKED
from .._checkpoints.files import Entry, read_entries
from .._checkpoints.native import Native
from .._checkpoints.stored import Stored
from .config import class_of, settings_of
from .origins import Origins, conversions_for
from .rehearsal import meta_model

#: The endings with which other tools store codes as plain integers.
_INTEGER_CODES = (".qweight", ".weight_packed", ".weight.absmax", ".SCB")


@dataclass
class Source:
    folder: Path
    shards: Sequence[str]
    #: config.json.
    config: dict[str, Any]
    entries: dict[str, Entry]
    #: The unquantized model, on the meta device, and what it would load from where.
    plain: Any
    origins: Origins
    dtype: torch.dtype

    @property
    def weights(self) -> Mapping[str, Stored]:
        return self.origins.weights

    def shard_of(self, name: str) -> str:
        home = self.weights[name].data.home
        assert isinstance(home, Path)
        return home.name


def read_source(folder: Path, shards: Sequence[str], trust_remote_code: bool) -> Source:
    fields = json.loads((folder / "config.json").read_bytes())
    config = _config(folder, fields, trust_remote_code)
    entries = read_entries(folder / name for name in shards)
    weights = _weights(folder, config, entries)
    sizes: Counter[torch.dtype] = Counter()
    for entry in entries.values():
        sizes[entry.dtype] += entry.elements
    dtypes = (config.dtype, *(dtype for dtype, _ in sizes.most_common()), torch.bfloat16)
    dtype = next(each for each in dtypes if each in PLAIN_FORMATS)
    try:
        plain = meta_model(class_of(config), config, dtype)
    except Exception as error:  # Models check their configs in all kinds of ways.
        raise FileError(f"transformers cannot build the model of {folder}: {error}") from error
    origins = Origins(plain, weights, conversions_for(plain, weights))
    return Source(folder, shards, fields, entries, plain, origins, dtype)


def _config(folder: Path, fields: dict[str, Any], trust_remote_code: bool) -> Any:
    kind = fields.get("model_type")
    known = isinstance(kind, str) and kind in CONFIG_MAPPING
    if not known and not (trust_remote_code and "auto_map" in fields):
        remedy = (
            "--trust-remote-code runs the model's own code"
            if "auto_map" in fields
            else "use a later one"
        )
        raise UnsupportedError(
            f"{folder} has model_type {kind!r}, which transformers {__version__} lacks; {remedy}"
        )
    try:
        if not known:
            return AutoConfig.from_pretrained(folder, trust_remote_code=True)
        # transformers reads no byte order mark.
        with tempfile.TemporaryDirectory() as clean:
            Path(clean, "config.json").write_text(json.dumps(fields))
            return AutoConfig.from_pretrained(clean, trust_remote_code=False)
    except Exception as error:  # As do the configs themselves.
        raise FileError(f"transformers refuses {folder / 'config.json'}: {error}") from error


def _weights(folder: Path, config: Any, entries: dict[str, Entry]) -> dict[str, Stored]:
    def refuse(cause: object) -> UnsupportedError:
        return UnsupportedError(
            f"{folder} is already quantized: {cause}; start from the original, or from FP8"
        )

    try:
        convention = convention_of(settings_of(str(folder), config, {}))
        weights = convention.read(entries)
    except Error as error:
        raise refuse(error) from error
    if isinstance(convention, Native):
        raise refuse("it is in tilecast's own convention")
    for name, stored in weights.items():
        if stored.scaling.encoding in PACKED if stored.scaling else name.endswith(_INTEGER_CODES):
            raise refuse(f"{name} has 4-bit or integer codes")
    return weights
