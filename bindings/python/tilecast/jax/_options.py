"""The keyword options of the calls, which have the names of the C API's."""

import functools
import numbers
import typing
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias, TypedDict

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from .. import _abi
from ..errors import InvalidArgumentError
from ..formats import _refuse_option
from . import _ffi
from ._partition import Arrays

#: Becomes FP32: one value, or one for each expert.
Factor: TypeAlias = jax.Array | float
#: The options that are not arrays, in a form that jax.jit can hash.
Settings: TypeAlias = tuple[tuple[str, int | float], ...]


class Fusions(TypedDict, total=False):
    """What is computed from the input first, in this order; see docs/formats.md."""

    residual: ArrayLike | None
    norm: Literal["rms", "layer"] | None
    norm_epsilon: float | None
    gamma: ArrayLike | None
    beta: ArrayLike | None
    zero_centered_gamma: bool | None
    activation: Literal["gelu", "qgelu", "silu", "relu", "srelu", "clamped-swiglu"] | None
    gated: bool | None
    alpha: float | None
    limit: float | None
    gradient: ArrayLike | None


class _Swiglu(TypedDict, total=False):
    bias: ArrayLike | None
    #: By default all the gate's rows of the weights come first, and then all the others.
    gate_layout: (
        Literal[
            "halves-gate-first", "halves-up-first", "interleaved-gate-first", "interleaved-up-first"
        ]
        | None
    )
    swiglu_limit: Factor | None
    swiglu_alpha: Factor | None
    swiglu_beta: Factor | None


class Epilogue(_Swiglu, total=False):
    """What a product does to its sums; see docs/formats.md."""

    swiglu: bool | None
    result_scale: Factor | None


class MoeOptions(_Swiglu, total=False):
    """The options of a layer; see docs/formats.md. `bias` is the first product's."""

    fc2_bias: ArrayLike | None
    moe_format: (
        Literal["unquantized", "fp8-tensor", "fp8-row", "fp8-group", "mxfp8", "nvfp4"] | None
    )
    fc1_calibration: Factor | None
    fc2_calibration: Factor | None


_hints = functools.cache(typing.get_type_hints)


def split(call: str, known: type, options: Mapping[str, Any]) -> tuple[Arrays, Settings]:
    """Checks what the user passed, and leaves out those that are None."""
    hints = _hints(known)
    arrays: Arrays = {}
    settings: dict[str, int | float] = {}
    if "gate_layout" in hints:
        settings["gate_layout"] = _abi.CHOICES["gate_layout"]["halves-gate-first"]
    for name, value in options.items():
        if name not in hints:
            _refuse_option(call, name, hints)
        hint = hints[name]
        kind = typing.get_args(hint)[0]
        if value is None:
            continue
        if hint == Factor | None:
            arrays[name] = as_factor(call, name, value)
        elif hint == ArrayLike | None:
            arrays[name] = jnp.asarray(value)
            _ffi.dtype_name(call, name, arrays[name].dtype, _ffi.PLAIN)
        elif name in _abi.CHOICES:
            _abi.check_choice(call, name, value, typing.get_args(kind))
            settings[name] = _abi.CHOICES[name][value]
        elif isinstance(value, numbers.Real):
            settings[name] = float(value) if kind is float else int(bool(value))
        else:
            raise TypeError(
                f"{call}: {name} is a {type(value).__name__}, but must be a Python {kind.__name__}"
            )
    return arrays, tuple(sorted(settings.items()))


def as_factor(call: str, name: str, value: ArrayLike) -> jax.Array:
    array = jnp.asarray(value, jnp.float32)
    if sum(extent != 1 for extent in array.shape) > 1:
        raise InvalidArgumentError(
            f"{call}: {name} has shape {list(array.shape)}, but must be a number or a vector"
        )
    return array.reshape(-1)


def config(settings: Settings, arrays: Arrays) -> _ffi.Options:
    """Takes those of `arrays` that are options in C."""
    tensors = {name: array for name, array in arrays.items() if name in _abi.OPTIONS}
    return _ffi.options(**dict(settings), **tensors)


def check_shape(call: str, name: str, shape: tuple[int, ...], *wanted: tuple[int, ...]) -> None:
    if shape not in wanted:
        choices = " or ".join(str(list(choice)) for choice in dict.fromkeys(wanted))
        raise InvalidArgumentError(f"{call}: {name} has shape {list(shape)}, but needs {choices}")
