"""Quantized formats: a recipe, its options and its layout. docs/formats.md has the arithmetic."""

import re
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, NamedTuple, get_args

from . import _native
from ._abi import PAIRED, PLAIN, SCALE_LAYOUTS, SCALINGS, check_choice
from ._definitions import CONTAINERS, DEFINITIONS, read_definition
from .errors import FileError, InvalidArgumentError, UnsupportedError


class _Recipe(NamedTuple):
    #: One of SCALINGS, "custom" for a user's format, or "" if the format is not quantized.
    scaling: str
    #: Of the codes, the default first.
    dtypes: tuple[str, ...]
    scale_dtype: str | None = None
    #: The rows and columns that share a scale. 0 is all of them.
    block: tuple[int, int] = (0, 0)
    #: Whether a GEMM decodes such weights to BF16, rather than multiply their codes.
    decoded: bool = False

    @property
    def is_for_weights(self) -> bool:
        """Those that scale groups in a row are for activations, unless a GEMM decodes them."""
        return bool(self.scaling) and (self.decoded or self.block[0] != 1 or self.block[1] == 0)

    def takes(self, option: str) -> bool:
        if self.scaling == "custom":
            return option == "definition"
        if option == "stochastic":
            return self.dtypes[0] in PAIRED
        if option == "group_size":
            return self.scaling in ("group", "integer") and self.block[1] != 0
        if self.scaling == "integer":
            return option == "zero_point"
        return self.scaling in _SCALINGS_THAT_USE.get(option, (self.scaling,))


#: Of pickled formats, and of the quantized tensors and arrays that hold one.
_STORED_VERSION = 1
#: The same with a user's format, which also has its definition.
_CUSTOM_VERSION = 2

_RECIPES = {
    name: _Recipe(SCALINGS[scaling], tuple(dict.fromkeys(dtypes)), scales, block, decoded)
    for name, (scaling, dtypes, scales, block, decoded) in _native.RECIPES.items()
} | {name: _Recipe("", (name,)) for name in PLAIN}
#: Those whose scales follow the amax of a whole tensor.
_AMAX_SCALINGS = ("tensor", "nvfp4")
_INTEGER_GROUPS = (32, 64, 128, 0)
#: Options that are not here are for all.
_SCALINGS_THAT_USE = {
    "scale_layout": ("group", "block", "mx", "nvfp4"),
    **dict.fromkeys(("power_of_two_scales", "amax_floor"), ("tensor", "group", "block")),
    **dict.fromkeys(("fp8_min", "fp8_max"), ("group",)),
    "floor_scales": ("mx",),
    "zero_point": ("integer",),
    **dict.fromkeys(("square_blocks", "reciprocal_order"), ("nvfp4",)),
}


@dataclass(frozen=True, repr=False)
class Format:
    """How a tensor is quantized and stored. Its name alone will do where the defaults suit.

    docs/formats.md has the names, such as fp8-block or nvfp4; bf16, fp16 and fp32 are for fusions
    with no quantization. An option that the recipe does not use is refused.
    """

    name: str
    _: KW_ONLY
    #: Of FP8 codes: "e4m3", the default, or "e5m2".
    dtype: str | None = None
    #: In int4 it is 32, 64 or 128, or 0 for one group in each row.
    group_size: int = 128
    #: INT4 codes are 0 to 15, counted from each group's zero point, and not -8 to 7.
    zero_point: bool = False
    scale_layout: str = "row-major"
    rowwise: bool = True
    columnwise: bool = False
    #: Whether columnwise data is [width, rows], not [rows, width].
    columnwise_transposed: bool = True
    power_of_two_scales: bool = False
    #: The least amax that a scale follows: by default 1e-10 in groups and rows, and else 0.
    amax_floor: float | None = None
    #: The clamps of groups and rows; by default the dtype's range.
    fp8_min: float | None = None
    fp8_max: float | None = None
    #: MX scales as in the OCP specification, not rounded up.
    floor_scales: bool = False
    #: NVFP4 blocks of 16x16.
    square_blocks: bool = False
    #: NVFP4 scales as Transformer Engine 2.18 rounds them.
    reciprocal_order: bool = False
    #: Rounds FP4 stochastically.
    stochastic: bool = False
    #: The columnwise data is that of the Hadamard transform, with bit k negating its input k.
    hadamard: bool = False
    hadamard_signs: int = 0
    #: Set by custom_format(): the digest of the format's programs.
    definition: str | None = None
    #: The name and the options that are not defaults. Compiled graphs hold this.
    _text: str = field(init=False, compare=False)
    _scaling: str = field(init=False, compare=False)

    def __post_init__(self) -> None:
        if self.definition is None:
            check_choice("tilecast.Format", "name", self.name, tuple(_RECIPES))
        elif self.definition not in DEFINITIONS:
            _refuse(f"this process has not defined or loaded this {self.name}; see custom_format()")
        elif self.name in _RECIPES or not re.fullmatch(r"[\w.-]{1,64}", self.name):
            _refuse(
                f"name is {self.name!r}, but must be up to 64 letters, digits and - _ . and not "
                "that of a built-in format"
            )
        recipe = _recipe_of(self)
        if self.dtype == recipe.dtypes[0]:
            # Spelling out the default must not make another format.
            object.__setattr__(self, "dtype", None)
        text = self.name
        for option, kind in _OPTIONS.items():
            value = getattr(self, option)
            if value == getattr(Format, option):
                continue
            if not recipe.takes(option):
                _refuse(f"{option} is {value!r}, but {self.name} has no such option")
            if not isinstance(value, (int, float) if kind is float else kind):
                raise TypeError(
                    f"tilecast.Format: {option} is {value!r}, but must be of type {kind.__name__}"
                )
            text += f" {option}={kind(value)}"
        if self.dtype is not None:
            check_choice("tilecast.Format", "dtype", self.dtype, recipe.dtypes)
        check_choice("tilecast.Format", "scale_layout", self.scale_layout, tuple(SCALE_LAYOUTS))
        if recipe.scaling == "integer":
            if self.group_size not in _INTEGER_GROUPS:
                _refuse(
                    f"group_size is {self.group_size}, but in {self.name} must be 32, 64 or 128, "
                    "or 0 for one group in each row"
                )
        elif not 1 <= self.group_size < 2**63:
            _refuse(f"group_size is {self.group_size}, but must be 1 to 2^63 - 1")
        if not 0 <= self.hadamard_signs < 2**16:
            _refuse(f"hadamard_signs is {self.hadamard_signs}, but must be 0 to 65535")
        if self.hadamard_signs and not self.hadamard:
            _refuse("hadamard_signs is set, but needs hadamard=True")
        if not self.columnwise and (self.hadamard or not self.rowwise):
            _refuse("columnwise is False, but hadamard=True and rowwise=False each need it")
        object.__setattr__(self, "_text", text)
        object.__setattr__(self, "_scaling", recipe.scaling)

    def __repr__(self) -> str:
        changed = [word.partition("=")[0] for word in self._text.split()[1:]]
        options = "".join(f", {option}={getattr(self, option)!r}" for option in changed)
        return f"Format({self.name!r}{options})"

    def __getstate__(self) -> dict[str, Any]:
        if self.definition is None:
            return {"version": _STORED_VERSION, "format": self._text}
        stored = DEFINITIONS[self.definition].stored()
        return {"version": _CUSTOM_VERSION, "format": self.name, "definition": stored}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(_stored_format("tilecast.Format", state)))


# Saved files name the class, so they must name it as users do.
Format.__module__ = "tilecast"
#: The type of each option.
_OPTIONS: dict[str, Any] = {
    each.name: (*get_args(each.type), each.type)[0] for each in fields(Format)[1:] if each.init
}


def _recipe_of(format: Format) -> _Recipe:
    if format.definition is None:
        return _RECIPES[format.name]
    codes, scales, block, *_ = DEFINITIONS[format.definition]
    return _Recipe("custom", (CONTAINERS[codes],), scales, (1, block), True)


def _refuse(message: str) -> None:
    raise InvalidArgumentError(f"tilecast.Format: {message}")


_NAMED = {name: Format(name) for name in _RECIPES}


def _as_format(call: str, format: Format | str, takes_custom: bool = False) -> Format:
    if isinstance(format, Format):
        if format.definition is not None and not takes_custom:
            raise UnsupportedError(
                f"{call}: {format.name} is a custom format, which is for PyTorch's quantize, "
                "linear modules, and the weights of its GEMMs"
            )
        return format
    if not isinstance(format, str) or format not in _NAMED:
        check_choice(call, "format", format, tuple(_NAMED))
    return _NAMED[format]


def _stored_format(owner: str, state: dict[str, Any]) -> Format:
    """Checks and reads what Format.__getstate__ gave, to which `owner` may have added."""
    if state["version"] == _CUSTOM_VERSION and "definition" in state:
        digest = read_definition(owner, state["definition"]).register()
        return Format(state["format"], definition=digest)
    if state["version"] != _STORED_VERSION:
        raise FileError(
            f"{owner}: it was saved in version {state['version']}, but this release reads "
            f"{_STORED_VERSION}; use a later one"
        )
    try:
        return _parse(state["format"])
    except (KeyError, ValueError) as error:
        raise FileError(
            f"{owner}: it was saved in the format {state['format']!r}, which this release lacks; "
            "use a later one"
        ) from error


def _parse(text: str) -> Format:
    """The inverse of Format._text."""
    name, *words = text.split()
    options = dict(word.split("=") for word in words)
    typed: dict[str, Any] = {
        option: value == "True" if _OPTIONS[option] is bool else _OPTIONS[option](value)
        for option, value in options.items()
    }
    return Format(name, **typed)
