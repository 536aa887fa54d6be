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
from . import _ffi
from ._partition import Arrays

#: Becomes FP32: one value, or one for each expert.
Factor: TypeAlias = jax.Array | float
#: The options that are not arrays, in a form that jax.jit can hash.
Settings: TypeAlias = tuple[tuple[str, int | float], ...]


class Fusions(TypedDict, total=False):
    """What is computed from the input first, in this order; see docs/fusions.md."""

    residual: ArrayLike
    norm: Literal["rms", "layer"]
    norm_epsilon: float
    gamma: ArrayLike
    beta: ArrayLike
    zero_centered_gamma: bool
    activation: Literal["gelu", "qgelu", "silu", "relu", "srelu", "clamped-swiglu"]
    gated: bool
    alpha: float
    limit: float
    gradient: ArrayLike


class _Swiglu(TypedDict, total=False):
    bias: ArrayLike
    #: By default all the gate's rows of the weights come first, and then all the others.
    gate_layout: Literal[
        "halves-gate-first", "halves-up-first", "interleaved-gate-first", "interleaved-up-first"
    ]
    swiglu_limit: Factor
    swiglu_alpha: Factor
    swiglu_beta: Factor


class Epilogue(_Swiglu, total=False):
    """What a product does to its sums; see docs/gemm.md."""

    swiglu: bool
    result_scale: Factor


class MoeOptions(_Swiglu, total=False):
    """The options of a layer; see docs/moe.md. `bias` is the first product's."""

    fc2_bias: ArrayLike
    moe_format: Literal["unquantized", "fp8-tensor", "fp8-row", "fp8-group", "mxfp8", "nvfp4"]
    fc1_calibration: Factor
    fc2_calibration: Factor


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
            raise TypeError(f"{call}: there is no option {name!r}; there are: {', '.join(hints)}")
        hint = hints[name]
        if value is None:
            continue
        if hint == Factor:
            arrays[name] = as_factor(value)
        elif hint == ArrayLike:
            arrays[name] = jnp.asarray(value)
            _ffi.dtype_name(call, name, arrays[name].dtype, _ffi.PLAIN)
        elif name in _abi.CHOICES:
            _abi.check_choice(call, name, value, typing.get_args(hint))
            settings[name] = _abi.CHOICES[name][value]
        elif isinstance(value, numbers.Real):
            settings[name] = float(value) if hint is float else int(bool(value))
        else:
            raise TypeError(
                f"{call}: {name} is a {type(value).__name__}, but must be a Python {hint.__name__}"
            )
    return arrays, tuple(sorted(settings.items()))


def as_factor(value: ArrayLike) -> jax.Array:
    return jnp.asarray(value, jnp.float32).reshape(-1)


def config(settings: Settings, arrays: Arrays) -> _ffi.Options:
    """Takes those of `arrays` that are options in C."""
    tensors = {name: array for name, array in arrays.items() if name in _abi.OPTIONS}
    return _ffi.options(**dict(settings), **tensors)


def check_shape(call: str, name: str, shape: tuple[int, ...], *wanted: tuple[int, ...]) -> None:
    if shape not in wanted:
        choices = " or ".join(str(list(choice)) for choice in dict.fromkeys(wanted))
        raise InvalidArgumentError(f"{call}: {name} has shape {list(shape)}, but needs {choices}")
