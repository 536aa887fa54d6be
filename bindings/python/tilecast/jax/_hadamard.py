"""The amaxes that NVFP4 training needs, before and after the random Hadamard transform."""

import functools
import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from .._layout import Part
from ..errors import InvalidArgumentError
from . import _ffi
from ._partition import Arrays, Operation, Shard, apply
from ._storage import CELL, count_parts

_CALL = "tilecast.jax.rht_amax"
_POINTS = 16


def rht_amax(
    x: ArrayLike,
    sign_mask: int = 0,
    produce_regular_amax: bool = True,
    flatten_axis: int | None = None,
) -> tuple[jax.Array | None, jax.Array]:
    """Gives the amax of BF16 `x`, and that of its transform, each FP32 [1], from one read.

    `x` is seen as a matrix whose rows are the axes before `flatten_axis`, by default the last. The
    transform runs down each 16 rows, and bit k of `sign_mask` negates its input k. The first result
    is None unless `produce_regular_amax` is set. Both span all the shards of `x`.
    """
    x = jnp.asarray(x)
    _ffi.dtype_name(_CALL, "x", x.dtype, ["bf16"])
    axis = x.ndim - 1 if flatten_axis is None else flatten_axis
    if not _ffi.is_integer(axis) or not 0 < axis < x.ndim:
        raise InvalidArgumentError(
            f"{_CALL}: flatten_axis is {axis!r}, but must be an integer above 0 and below the rank "
            f"of x, which has shape {list(x.shape)}"
        )
    if not _ffi.is_integer(sign_mask) or not 0 <= sign_mask < 2**_POINTS:
        raise InvalidArgumentError(
            f"{_CALL}: sign_mask is {sign_mask!r}, but must be an integer from 0 to 65535"
        )
    if (rows := math.prod(x.shape[:axis])) % _POINTS:
        raise InvalidArgumentError(
            f"{_CALL}: x has shape {list(x.shape)}, so {rows} rows before axis {axis}, but the "
            f"transform needs a multiple of {_POINTS}"
        )
    amaxes = _rht_amax(x, int(sign_mask), bool(produce_regular_amax), int(axis))
    return amaxes.get("amax"), amaxes["columnwise_amax"]


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _rht_amax(x: jax.Array, signs: int, regular: bool, axis: int) -> Arrays:
    axes = tuple(f"axis{index}" for index in range(x.ndim))
    keys = ("amax", "columnwise_amax") if regular else ("columnwise_amax",)

    def run(shard: Shard, arrays: Arrays) -> Arrays:
        shape = arrays["x"].shape
        matrix = Part("bf16", (math.prod(shape[:axis]), math.prod(shape[axis:])))
        amaxes = _ffi.call(
            "compute_amax",
            _ffi.View(arrays["x"], matrix),
            _ffi.Tensor({key: _ffi.Result(key, CELL) for key in keys}),
            config=_ffi.options(hadamard=1, hadamard_signs=signs),
        )
        return shard.max(amaxes, axes)

    parts = count_parts(x.shape[:axis], _POINTS) + count_parts(x.shape[axis:], 1)
    advice = f"{_CALL}: x is gathered, because its {{devices}} shards split runs of {_POINTS} rows"
    operation = Operation(
        _CALL,
        run,
        {"x": axes},
        dict.fromkeys(keys, (None,)),
        dict(zip(axes, parts, strict=True)),
        advice=dict.fromkeys(axes[:axis], advice),
    )
    return apply(operation, {"x": x})
