"""The keyword options of the calls, which have the names of the C API's."""

import numbers
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from .. import _abi, _options
from ..errors import InvalidArgumentError
from . import _ffi
from ._partition import Arrays

#: Becomes FP32: one value, or one for each expert.
Factor: TypeAlias = jax.Array | float
#: The options that are not arrays, in a form that jax.jit can hash.
Settings: TypeAlias = tuple[tuple[str, Any], ...]


class Fusions(_options.Fusions[ArrayLike], total=False):
    """What is computed from the input first; see docs/formats.md."""


class Epilogue(_options.Epilogue[ArrayLike, Factor], total=False):
    """What a GEMM does to its accumulator; see docs/formats.md."""


class MoeOptions(_options.Moe[ArrayLike, Factor], total=False):
    """The options of a layer; see docs/formats.md. `bias` and the activation are FC1's."""


class _Table(_options.Table):
    def split(self, call: str, options: _options.Options) -> tuple[Arrays, Settings]:
        given = self.given(call, options)
        self.check_numbers(call, given)
        if "gate_layout" in self.kinds:
            given.setdefault("gate_layout", _options.DEFAULT_GATE_LAYOUT)
        arrays = {name: each for name, each in given.items() if isinstance(each, jax.Array)}
        return arrays, tuple(sorted(each for each in given.items() if each[0] not in arrays))

    def _checked(self, call: str, name: str, value: Any, kind: Any) -> Any:
        if not isinstance(kind, type):
            array = jnp.asarray(value) if kind.__name__ == "Array" else as_factor(call, name, value)
            _ffi.dtype_name(call, name, array.dtype)
            return array
        if kind is not str and not isinstance(value, numbers.Real):
            raise TypeError(
                f"{call}: {name} is a {type(value).__name__}, but must be a Python {kind.__name__}"
            )
        return kind(value)


FUSIONS, EPILOGUE, MOE_OPTIONS = map(_Table, (Fusions, Epilogue, MoeOptions))
LAYER_ACTIVATION = _Table(_options.LayerActivation)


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
    plain = {name: _abi.CHOICES[name][x] if isinstance(x, str) else x for name, x in settings}
    return _ffi.options(**plain, **tensors)


def check_shape(call: str, name: str, shape: tuple[int, ...], *wanted: tuple[int, ...]) -> None:
    if shape not in wanted:
        choices = " or ".join(str(list(choice)) for choice in dict.fromkeys(wanted))
        raise InvalidArgumentError(f"{call}: {name} has shape {list(shape)}, but needs {choices}")
