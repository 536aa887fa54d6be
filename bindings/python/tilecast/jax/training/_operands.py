"""One device's quantizers and GEMMs, for operands that never leave a forward or backward pass."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from ..._layout import Part, Shape, layout_of
from ..._options import computes_amax
from ..._recipes import BF16, directed
from ...formats import Format
from .. import _ffi
from .._array import QuantizedArray
from .._partition import Arrays
from .._storage import CELL, Storage


class Operand(NamedTuple):
    tensor: _ffi.Tensor
    #: Whether it is BF16 that lies with k as its rows.
    transposed: bool = False


def _plain(x: jax.Array, transposed: bool) -> Operand:
    return Operand(_ffi.Tensor({"data": x.astype(jnp.bfloat16)}), transposed)


def _quantize(x: jax.Array, format: Format, rows: jax.Array | None = None) -> Arrays:
    finds_amax = computes_amax(format, {})
    own = _ffi.options(gather_rows=rows, current_scaling=int(finds_amax))

    def call(output: _ffi.Tensor, options: _ffi.Options) -> Arrays:
        return _ffi.call("quantize", x, output, config={**options, **own})

    shape = (len(x if rows is None else rows), x.shape[1])
    return Storage(format).write(
        shape, call, {"amax": _ffi.Result("amax", CELL)} if finds_amax else {}
    )


def _operand(parts: Arrays, format: Format, transposed: bool) -> Operand:
    prefix, layout = "columnwise_" * transposed, layout_of(format._text)
    data, scales = parts[f"{prefix}data"], parts[f"{prefix}scale_inv"]
    slots = {"data": data, "scale_inv": scales.ravel() if layout.block == (0, 0) else scales}
    return Operand(_ffi.Tensor(slots, layout.attributes))


def by_rows(x: jax.Array, format: Format) -> Operand:
    return _plain(x, False) if format == BF16 else _operand(_quantize(x, format), format, False)


def by_columns(
    x: jax.Array | QuantizedArray, format: Format, rows: jax.Array | None = None
) -> Operand:
    """The transpose of `x`, or of those `rows` of it, where -1 gives zeros."""
    if isinstance(x, QuantizedArray):
        return _operand(vars(x), format, True)
    if format == BF16:
        return _plain(x if rows is None else _quantize(x, format, rows)["data"], True)
    return _operand(_quantize(x, directed(format, False, True), rows), format, True)


def in_both_directions(
    x: jax.Array | QuantizedArray, rows: Format, columns: Format
) -> tuple[Operand, Operand]:
    if isinstance(x, QuantizedArray):
        parts = vars(x)
    elif rows == columns != BF16:
        parts = _quantize(x, directed(rows, True, True))
    else:
        return by_rows(x, rows), by_columns(x, columns)
    return _operand(parts, rows, False), _operand(parts, rows, True)


def each_matrix(stack: jax.Array, format: Format, transposed: bool = False) -> Operand:
    if format == BF16:
        return _plain(stack, transposed)
    quantize = functools.partial(_quantize, format=directed(format, not transposed, transposed))
    return _operand(jax.vmap(quantize)(stack), format, transposed)


def multiply(
    x: Operand,
    weights: Operand,
    shape: Shape,
    dtype: DTypeLike,
    operation: str = "gemm",
    **options: int | _ffi.Slot | None,
) -> jax.Array:
    output = _ffi.Result("data", Part(_ffi.dtype_name("tilecast.jax", "dtype", dtype), shape))
    options |= {"transposed_activations": x.transposed, "transposed_weights": weights.transposed}
    config = _ffi.options(**options)
    return _ffi.call(operation, x.tensor, weights.tensor, output, config=config)["data"]
