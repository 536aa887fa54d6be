"""Products with a matrix of weights for each group of rows."""

import functools
from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from .. import _native
from .._layout import Part
from ..errors import InvalidArgumentError
from ..formats import _as_format
from . import _ffi, _options
from ._array import Operand, QuantizedArray
from ._options import Epilogue, Settings
from ._partition import Arrays, Shard
from ._products import Matrix, Product, check_rank, result_dtype
from ._repacking import weights_operand
from ._storage import Storage

_CALL = "tilecast.jax.grouped_gemm"


def grouped_gemm(
    x: Matrix,
    weights: Matrix,
    group_sizes: ArrayLike,
    *,
    dtype: DTypeLike | None = None,
    **epilogue: Unpack[Epilogue],
) -> jax.Array:
    """Multiplies each group of `x` [rows, k] by the transpose of its `weights` [groups, n, k].

    As in `jax.lax.ragged_dot`, the groups lie back to back, and rows past the last give zeros. Only
    the device reads `group_sizes`; a negative one is 0, and rows that `x` lacks are dropped.
    """
    x = x if isinstance(x, QuantizedArray) else jnp.asarray(x)
    arrays, settings = _options.EPILOGUE.split(_CALL, epilogue)
    arrays["sizes"] = as_indices(_CALL, "group_sizes", group_sizes)
    storage = Storage(_as_format(_CALL, result_dtype(_CALL, x, dtype)))
    result: jax.Array = _grouped_gemm(x, weights, arrays, storage, settings)
    return result


def as_indices(call: str, name: str, value: ArrayLike) -> jax.Array:
    array = jnp.asarray(value)
    if not jnp.issubdtype(array.dtype, jnp.integer):
        raise InvalidArgumentError(f"{call}: {name} is {array.dtype}, but must hold integers")
    if np.iinfo(array.dtype).max >= 2**31:
        array = jnp.clip(array, max(np.iinfo(array.dtype).min, -1), 2**31 - 1)
    return array.astype(jnp.int32)


def expert_weights(call: str, name: str, value: Matrix) -> Operand:
    weights = weights_operand(call, name, value)
    check_rank(call, weights, "experts, n, k", stacked=True)
    experts, n, _ = weights.shape
    block = max(weights.storage.layout.block[0], 16 * weights.storage.format.square_blocks)
    if not weights.depth and experts > 1 and block > 1 and n % block:
        raise InvalidArgumentError(
            f"{call}: {name} has {n} rows for each expert, so its blocks of {block} rows span two "
            "experts; quantize it under jax.vmap"
        )
    return weights


@functools.partial(jax.jit, static_argnums=(3, 4))
def _grouped_gemm(
    x: Matrix, weights: Matrix, options: Arrays, storage: Storage, settings: Settings
) -> jax.Array:
    left, right = Operand(_CALL, "x", x), expert_weights(_CALL, "weights", weights)
    check_rank(_CALL, left, "rows, k")
    _options.check_shape(_CALL, "group_sizes", options["sizes"].shape, right.shape[:1])
    product = Product(_CALL, left, right, options, storage, settings)

    def run(shard: Shard, arrays: Arrays) -> Arrays:
        rows, width = product.output_shape(arrays)
        # A shard of the rows has what it holds of each group.
        ends = jax.lax.associative_scan(
            lambda a, b: jnp.minimum(a, left.shape[0] - b) + b,
            jnp.clip(arrays["sizes"], 0, left.shape[0]),
        )
        offsets = jnp.clip(jnp.pad(ends, (1, 0)) - shard.index(product.rows) * rows, 0, rows)
        tiles = _Tiles(offsets.astype(jnp.int32), rows)

        def multiply(output: Storage) -> Arrays:
            padded = _ffi.Result("data", Part(output.layout.dtype, (tiles.padded_rows, width)))
            config = {**_options.config(settings, arrays), **tiles.options()}
            tensors = left.tensor(arrays), right.tensor(arrays), padded
            return {"data": tiles.unpad(_ffi.call("batched_gemm", *tensors, config=config)["data"])}

        return product.summed(shard, multiply)

    return product.apply(run)["data"]


class _Tiles:
    """A batched product's tables. Its output has each group padded to whole tiles."""

    def __init__(self, offsets: jax.Array, rows: int) -> None:
        groups = offsets.shape[0] - 1
        self._offsets, self._rows = offsets, rows
        self._size = _native.moe_tile_size(rows, 1, max(groups, 1))
        self._count = max((rows + min(rows, groups) * (self._size - 1)) // self._size, 1)
        self.padded_rows = self._count * self._size

    def options(self) -> _ffi.Options:
        lengths = dict(route_map=self.padded_rows, live_tiles=1, padded_rows=1)
        lengths |= dict(tile_batches=self._count, tile_limits=self._count)
        results = {key: _ffi.Result(key, Part("int32", (n,))) for key, n in lengths.items()}
        config = _ffi.options(tile_size=self._size, **results)
        tables = _ffi.call("moe_tables_from_offsets", self._offsets, config=config)
        return _ffi.options(tile_size=self._size, **tables)

    def unpad(self, padded: jax.Array) -> jax.Array:
        rows = jnp.arange(self._rows, dtype=jnp.int32)
        padding = jnp.pad(jnp.cumsum(-jnp.diff(self._offsets) % self._size), (1, 0))
        groups = jnp.searchsorted(self._offsets[1:], rows, side="right", method="scan_unrolled")
        places = jnp.where(rows < self._offsets[-1], rows + padding[groups], self.padded_rows)
        return padded.at[places].get(mode="fill", fill_value=0)
