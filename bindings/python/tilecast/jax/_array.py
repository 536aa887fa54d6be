"""The result of a quantization, and dequantizing it."""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from .._abi import PLAIN
from .._layout import Part, Shape
from ..errors import InvalidArgumentError
from ..formats import Format, _as_format, _stored_format
from . import _ffi
from ._partition import Arrays, Names, Operation, Shard, apply
from ._storage import AMAXES, CELL, ROWWISE, SCALES, Storage


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class QuantizedArray:
    """Codes, and the scales that restore their values, as a pytree. Parts that it lacks are None.

    `quantize` makes one, and `from_parts` wraps a checkpoint's arrays.
    """

    format: Format = dataclasses.field(metadata={"static": True})
    #: What `dequantize` gives by default: the dtype of the values that were quantized.
    dtype: np.dtype[Any] = dataclasses.field(metadata={"static": True})
    data: jax.Array | None = None
    scale_inv: jax.Array | None = None
    #: FP32 [1]: the amax of the whole array, which NVFP4's scales are relative to.
    amax: jax.Array | None = None
    columnwise_data: jax.Array | None = None
    columnwise_scale_inv: jax.Array | None = None
    #: Of the Hadamard transform.
    columnwise_amax: jax.Array | None = None
    #: Each so many rows have scales that are padded by themselves. None is all of them.
    shard_rows: int | None = dataclasses.field(default=None, metadata={"static": True})
    #: The width that was quantized, if scales would not stay in step with a cut or a join along it.
    fixed_width: int | None = dataclasses.field(default=None, metadata={"static": True})
    #: In INT4, one uint8 for each scale: a value is (code - zero_point) * scale_inv.
    zero_point: jax.Array | None = None
    #: After `repack`, "for-16-bits" or "for-fp8". Only a GEMM can then read `data` and `scale_inv`.
    order: str = dataclasses.field(default="standard", metadata={"static": True})

    @staticmethod
    def from_parts(
        data: ArrayLike,
        scale_inv: ArrayLike,
        format: Format | str,
        *,
        amax: ArrayLike | None = None,
        zero_point: ArrayLike | None = None,
        dtype: DTypeLike = jnp.bfloat16,
    ) -> "QuantizedArray":
        """Wraps rowwise data. Codes and one-byte scales may be uint8, with 4 bits two to a byte.

        Scales [matrices, ., .] are those of each matrix, and [1, ., .] of all the rows. So are
        [., .], but calls refuse them where each matrix's, back to back, would have that shape too.
        """
        call = "tilecast.jax.QuantizedArray.from_parts"
        storage = Storage(_as_format(call, format))
        _ffi.dtype_name(call, "dtype", dtype)
        codes, scales = jnp.asarray(data), jnp.asarray(scale_inv)
        if codes.dtype == jnp.uint8 and codes.ndim and storage.layout.scale_dtype:
            unpacked = jax.lax.bitcast_convert_type(codes, _ffi.DTYPES[storage.layout.dtype])
            width = math.prod(unpacked.shape[codes.ndim - 1 :])
            codes = unpacked.reshape(*codes.shape[:-1], width)
        scale_dtype = _ffi.DTYPES[storage.layout.scale_dtype or "fp32"]
        if scales.dtype == jnp.uint8 and scale_dtype.itemsize == 1:
            scales = jax.lax.bitcast_convert_type(scales, scale_dtype)
        all_rows = scales.ndim == 3 and len(scales) == 1 < math.prod(codes.shape[:-2])
        if all_rows and not storage.scales_follow_data and not storage.per_tensor:
            storage, scales = Storage.choose(call, storage.format, codes, 1), scales[0]
        parts = {"data": codes, "scale_inv": scales}
        if amax is not None:
            parts["amax"] = jnp.asarray(amax)
        if (zero_point is not None) != storage.format.zero_point:
            raise InvalidArgumentError(
                f"{call}: zero_point and Format('int4', zero_point=True) need each other, but "
                f"zero_point is {'None' if zero_point is None else 'given'} with {storage.format}"
            )
        if zero_point is not None:
            parts["zero_point"] = jnp.asarray(zero_point)
        return assemble(storage, np.dtype(dtype), parts)

    @property
    def shape(self) -> Shape:
        """That of the dequantized array."""
        if self.data is not None:
            return self.data.shape
        if self.columnwise_data is None:
            raise InvalidArgumentError("tilecast.jax.QuantizedArray: it has no data")
        shape, depth = self.columnwise_data.shape, self._stack_depth()
        if not self.format.columnwise_transposed:
            return shape
        return (*shape[:depth], *shape[depth + 1 :], shape[depth])

    def dequantize(self, dtype: DTypeLike | None = None, *, columnwise: bool = False) -> jax.Array:
        return dequantize(self, dtype, columnwise=columnwise)

    def in_standard_order(self) -> "QuantizedArray":
        """Undoes `repack`. Any other array is returned itself."""
        if self.order == "standard":
            return self
        from ._repacking import restore

        standard: QuantizedArray = restore(self)
        return standard

    def __getstate__(self) -> dict[str, Any]:
        # A repacked order may differ in the next release.
        fields = vars(self.in_standard_order())
        return {**fields, **self.format.__getstate__(), "dtype": np.dtype(self.dtype).name}

    def __setstate__(self, state: dict[str, Any]) -> None:
        format = _stored_format("tilecast.jax.QuantizedArray", state)
        fields = {field.name: state.get(field.name) for field in dataclasses.fields(self)}
        vars(self).update(fields, format=format, dtype=jnp.dtype(state["dtype"]), order="standard")
        if "fixed_width" not in state:
            vars(self).update(fixed_width=self._width_to_fix())
            # In such files, scales of two dimensions are always those of all the rows.
            flat = self.data is not None and not self._stack_depth()
            if flat and Storage(format, self.shard_rows).reads_two_ways(self.shape):
                vars(self).update(shard_rows=math.prod(self.shape[:-1]))

    def _width_to_fix(self) -> int | None:
        if self.data is None and self.columnwise_data is None:
            return None
        width = self.shape[-1] if self.shape else 0
        return None if Storage(self.format).joins_columns(width) else width

    def _stack_depth(self) -> int:
        """The leading axes along which matrices were quantized by themselves, as under vmap."""
        storage = Storage(self.format)
        depths = [0]
        for key in (*SCALES, *AMAXES):
            array = getattr(self, key)
            if array is None:
                continue
            if key in AMAXES or storage.per_tensor:
                depths.append(max(jnp.ndim(array) - 1, int(jnp.size(array) > 1)))
            elif key != "scale_inv" or not storage.scales_follow_data:
                depths.append(jnp.ndim(array) - 2)
        return max(depths)


# Pickles name the class, so they must not name this private module.
QuantizedArray.__module__ = "tilecast.jax"


def assemble(storage: Storage, dtype: np.dtype[Any], parts: dict[str, Any]) -> QuantizedArray:
    array = QuantizedArray(storage.format, dtype, **parts, shard_rows=storage.shard_rows)
    vars(array).update(fixed_width=array._width_to_fix())
    return array


def dequantize(
    x: QuantizedArray, dtype: DTypeLike | None = None, *, columnwise: bool = False
) -> jax.Array:
    """Multiplies the codes by their inverse scales, into FP32, FP16 or BF16.

    Reads the rowwise data, unless `columnwise` is set or there is none. It does not undo a Hadamard
    transform.
    """
    call = "tilecast.jax.dequantize"
    if not isinstance(x, QuantizedArray):
        raise TypeError(f"{call}: x is a {type(x).__name__}, not a QuantizedArray")
    name = _ffi.dtype_name(call, "dtype", x.dtype if dtype is None else dtype)
    result: jax.Array = _dequantize(x.in_standard_order(), name, columnwise or not x.format.rowwise)
    return result


@functools.partial(jax.jit, static_argnums=(1, 2))
def _dequantize(x: QuantizedArray, dtype: str, columnwise: bool) -> Any:
    source = Operand("tilecast.jax.dequantize", "x", x, columnwise=columnwise)
    if source.depth:
        return jax.vmap(lambda item: _dequantize(item, dtype, columnwise))(source.value)
    format = source.storage.format
    if source.storage.layout.scale_dtype is None:
        [data] = source.arrays.values()
        turned = columnwise and format.columnwise_transposed
        return (jnp.moveaxis(data, 0, -1) if turned else data).astype(_ffi.DTYPES[dtype])

    def run(_shard: Shard, arrays: Arrays) -> Arrays:
        output = _ffi.Result("output", Part(dtype, source.local_shape(arrays)))
        return _ffi.call("dequantize", source.tensor(arrays), output, config={})

    axes = [f"axis{axis}" for axis in range(len(source.shape))]
    operation = Operation(
        "tilecast.jax.dequantize",
        run,
        source.names(axes),
        {"output": tuple(axes)},
        dict(zip(axes, source.cuts(), strict=True)),
        source.foldable,
    )
    return apply(operation, source.arrays)["output"]


def _merges(coarse: Shape, fine: Shape) -> bool:
    """Whether `coarse` is `fine` with some neighbouring axes merged. Axes of 1 do not count."""
    ends = {1, *itertools.accumulate(fine, operator.mul)}
    same_size = math.prod(coarse) == math.prod(fine)
    return same_size and ends.issuperset(itertools.accumulate(coarse, operator.mul))


class Operand:
    """One direction of an argument that may be quantized, checked against its format."""

    def __init__(
        self, call: str, name: str, value: ArrayLike | QuantizedArray, *, columnwise: bool = False
    ) -> None:
        if not isinstance(value, QuantizedArray):
            data = jnp.asarray(value)
            plain = _as_format(call, _ffi.dtype_name(call, name, data.dtype))
            value = QuantizedArray(plain, data.dtype, data)
        format = value.format
        if value.order != "standard":
            raise InvalidArgumentError(f"{call}: {name} is repacked, which is for weights")
        if not (format.columnwise if columnwise else format.rowwise):
            direction = "columnwise" if columnwise else "rowwise"
            raise InvalidArgumentError(f"{call}: {name} is in {format}, with no {direction} data")
        format = dataclasses.replace(
            format, rowwise=not columnwise, columnwise=columnwise, hadamard=False, hadamard_signs=0
        )
        self._call, self.name = call, name
        self.storage = Storage(format, value.shard_rows)
        self.shape = value.shape
        self.depth = value._stack_depth()
        if len(self.shape) <= self.depth:
            raise InvalidArgumentError(
                f"{call}: {name} has shape {list(self.shape)}, but needs rank {self.depth + 1}"
            )
        width, fixed = self.shape[-1], value.fixed_width
        if fixed and (width > fixed or (width < fixed and not self.storage.joins_columns(width))):
            raise InvalidArgumentError(
                f"{call}: {name} is {width} wide, but was quantized {fixed} wide, and in {format} "
                "its scales cannot be cut or joined there; quantize it at this width"
            )
        parts = self.storage.parts(self.shape[self.depth :])
        slots: dict[str, Any] = {
            key: self._checked(key, getattr(value, key), parts[key]) for key in parts
        }
        if not self.depth and self.storage.reads_two_ways(self.shape):
            (rows, columns), matrices = parts["scale_inv"].shape, self.shape[:-2]
            raise InvalidArgumentError(
                f"{call}: {name}.scale_inv has shape {[rows, columns]}, which can be read in two "
                f"ways; give from_parts {[*matrices, rows // math.prod(matrices), columns]} if "
                f"each matrix has its own scales, or {[1, rows, columns]} if all the rows were "
                "quantized as one matrix"
            )
        amax = value.columnwise_amax if columnwise else None
        amax = value.amax if amax is None else amax
        if format._scaling == "nvfp4" and amax is not None:
            slots["amax"] = self._checked("amax", amax, CELL)
        self.value = QuantizedArray(format, value.dtype, **slots, shard_rows=value.shard_rows)
        self.arrays = {f"{name}.{key}": array for key, array in slots.items()}

    @property
    def foldable(self) -> frozenset[str]:
        """The arrays that vmap must map for its axis to be more rows."""
        if not self.storage.flat:
            return frozenset()
        return frozenset(self.arrays) - {f"{self.name}.amax"}

    def names(self, axes: Sequence[str]) -> dict[str, Names]:
        own = {"amax": (None,), **self.storage.names(axes[self.depth :])}
        return {key: (*axes[: self.depth], *own[key.partition(".")[2]]) for key in self.arrays}

    def cuts(self) -> list[int]:
        stack = [max(extent, 1) for extent in self.shape[: self.depth]]
        return stack + self.storage.cuts(self.shape[self.depth :], writing=False)

    def local_shape(self, arrays: Arrays) -> Shape:
        slots: dict[str, Any] = self._slots(arrays)
        return dataclasses.replace(self.value, **slots).shape

    def tensor(self, arrays: Arrays) -> _ffi.Tensor:
        slots = self._slots(arrays)
        for key in slots.keys() & {"amax", *(SCALES if self.storage.per_tensor else ())}:
            slots[key] = slots[key].reshape(-1)
        return self.storage.read(self.local_shape(arrays)[self.depth :], slots, self.depth > 0)

    def _slots(self, arrays: Arrays) -> Arrays:
        return {key.partition(".")[2]: arrays[key] for key in self.arrays}

    def _checked(self, key: str, array: jax.Array | None, part: Part) -> jax.Array:
        argument = f"{self.name}.{key}"
        shape = (*self.shape[: self.depth], *part.shape)
        needs = f"{list(self.shape)} in {self.storage.format} needs {list(shape)}"
        if array is None:
            raise InvalidArgumentError(f"{self._call}: {argument} is None, but {needs}")
        array = jnp.asarray(array)
        any_plain = key == "scale_inv" and self.storage.layout.plain_scales
        _ffi.dtype_name(self._call, argument, array.dtype, PLAIN if any_plain else [part.dtype])
        is_cell = key == "amax" or (key in SCALES and self.storage.per_tensor)
        if array.shape == shape:
            return array
        if is_cell and array.size == 1:
            return jnp.broadcast_to(array.reshape(()), shape)
        # Checkpoints leave out an axis of 1, and other libraries merge the leading axes.
        follows = key in ROWWISE and self.storage.scales_follow_data
        same_blocks = follows and array.shape[-1:] == shape[-1:]
        merged = (is_cell or (follows and shape[-1] == 1)) and _merges(array.shape, shape)
        if merged or (same_blocks and (_merges(array.shape, shape) or _merges(shape, array.shape))):
            return array.reshape(shape)
        raise InvalidArgumentError(
            f"{self._call}: {argument} has shape {list(array.shape)}, but {needs}"
        )
