"""What defines a user's format: two programs in the `tile` dialect, and no Python."""

import hashlib
import json
import re
from typing import NamedTuple

from . import _native
from .errors import FileError

#: For each dtype of codes, the one that holds them in a tensor. Only E2M1 is counted in pairs.
CONTAINERS = {
    **{name: name for _, codes, *_ in _native.RECIPES.values() for name in codes},
    **dict.fromkeys(("uint4", "int4"), "e2m1"),
    **dict.fromkeys(("uint8", "int8"), "uint8"),
}
SCALE_DTYPES = ("fp32", "fp16", "bf16", "e4m3", "e5m2", "e8m0", "int32", "uint8")
BLOCKS = (16, 32, 64, 128)
_VERSION = 1


class Definition(NamedTuple):
    codes: str
    scales: str
    block: int
    #: Takes FP32 values as %x, and writes the codes and the scales.
    encoder: str
    #: A GEMM's decoder.
    decoder: str

    def stored(self) -> str:
        return json.dumps({"version": _VERSION, **self._asdict()})

    def register(self) -> str:
        """Gives the digest by which a Format names it."""
        digest = hashlib.blake2b(self.stored().encode(), digest_size=8).hexdigest()
        DEFINITIONS[digest] = self
        return digest

    def encoder_from(self, element: str) -> str:
        """The encoder for values of another type of the dialect."""
        if element == "f32":
            return self.encoder
        view = f"!tile.view<{element}>"
        return re.sub(
            r"(%\d+) = tile\.load %x : !tile\.view<f32> -> (tensor<\w+x)f32>",
            rf"%given = tile.load %x : {view} -> \2{element}> "
            rf"\1 = tile.convert %given : \2{element}> -> \2f32>",
            self.encoder.replace("%x: !tile.view<f32>", f"%x: {view}"),
        )

    def decoder_to(self, element: str) -> str:
        """The decoder as a kernel of its own."""
        view = f"!tile.view<{element}>"
        text = self.decoder.replace("!tile.view<f32> {tile.result}", view)
        if element == "f32":
            return text
        return re.sub(
            r"tile\.store (%\d+), %result : (tensor<\w+x)f32> -> !tile\.view<f32>",
            rf"%rounded = tile.convert \1 : \2f32> -> \2{element}> "
            rf"tile.store %rounded, %result : \2{element}> -> {view}",
            text,
        )


#: Those that this process has traced or loaded.
DEFINITIONS: dict[str, Definition] = {}


def read_definition(owner: str, stored: object) -> Definition:
    """The library verifies the programs when they are first used, as it does anyone's."""
    try:
        fields = json.loads(stored)  # type: ignore[arg-type]
        version = fields.pop("version")
        found = Definition(**fields) if version == _VERSION else None
        sound = found is None or (
            found.codes in CONTAINERS
            and found.scales in SCALE_DTYPES
            and found.block in BLOCKS
            and [*map(type, found)] == [str, str, int, str, str]
        )
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        sound = False
    if not sound:
        raise FileError(f"{owner}: the definition of its format is damaged")
    if found is None:
        raise FileError(
            f"{owner}: its format was defined in version {version}, but this release reads "
            f"{_VERSION}; use a later one"
        )
    return found
