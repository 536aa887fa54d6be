"""Runs the kernels of `@tilecast.kernel` on JAX's arrays."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._layout import Part, Shape
from ..language._arguments import Array
from ..language._dtypes import FLOAT, argument_dtype
from ..language._graph import Memory
from ..language._kernel import Kernel
from ..language._traced import Result, Traced, stored_shape
from . import _ffi
from ._array import assemble
from ._storage import CELL, Storage


def describe(name: str, value: Any) -> Array | None:
    if not isinstance(value, jax.Array | jax.ShapeDtypeStruct | np.ndarray):
        return None
    return Array(argument_dtype(name, jax.dtypes.canonicalize_dtype(value.dtype)), value.shape)


def call(kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Arrays never change, so the arguments that the kernel writes follow its results."""
    traced, given = kernel.specialize(args, kwargs, describe, _as_array)
    outputs = _run(traced, {at: given[at] for at in traced.read + traced.written})
    return tuple(outputs) if traced.returns_tuple or len(outputs) > 1 else outputs[0]


def _as_array(number: float, kind: str) -> jax.Array:
    """Keeps a run-time number out of XLA's program, which would be compiled for each value."""
    return jnp.asarray(number, jnp.float32 if kind == FLOAT else jnp.int32)


@functools.partial(jax.jit, static_argnums=0)
def _run(traced: Traced, given: dict[int, jax.Array]) -> list[Any]:
    # Later, an error could not show the author's line.
    traced.program  # noqa: B018
    leading = traced.leading(given)
    rows = math.prod(leading)
    slots: list[_ffi.Slot] = []
    for memory in traced.tensors:
        part, key = traced.matrix(memory, given, rows), traced.names[memory]
        if memory.argument is None:
            slots.append(_ffi.Result(key, part, zeroed=rows == 0, held=_held(memory, part)))
            continue
        array = given[memory.argument].reshape(part.shape)
        array = array.astype(jnp.uint8) if array.dtype == jnp.bool else array
        if memory in traced.changed:
            slots.append(
                _ffi.Result(
                    key, part, held=jax.ShapeDtypeStruct(array.shape, array.dtype), initial=array
                )
            )
        else:
            slots.append(_ffi.View(array, part))
    launch = _ffi.Launch(traced.text, rows, traced.widths[0], traced.numbers(given, rows))
    arrays = _ffi.call("program", *slots, config={}, launch=launch)
    made = {memory: arrays.get(traced.names[memory]) for memory in traced.tensors}
    outputs = [_result(result, made, leading) for result in traced.results]
    changed = {memory.argument: made[memory] for memory in traced.changed}
    for at in traced.written:
        old, new = given[at], changed.get(at)
        outputs.append(old if new is None else new.reshape(old.shape).astype(old.dtype))
    return outputs


def _held(memory: Memory, part: Part) -> jax.ShapeDtypeStruct:
    """Integers of 4 bits are pairs in bytes, as in PyTorch."""
    rows, columns = part.shape[:-1], part.shape[-1]
    if memory.dtype in ("int4", "uint4"):
        return jax.ShapeDtypeStruct((*rows, columns // 2), jnp.uint8)
    return jax.ShapeDtypeStruct(
        part.shape, jnp.int8 if memory.dtype == "int8" else _ffi.DTYPES[part.dtype]
    )


def _result(result: Result, made: dict[Memory, Any], leading: Shape) -> Any:
    first, array = result.memories[0], made[result.memories[0]]
    if result.format is None:
        shape = stored_shape(first, leading, result.flat, array.shape[-1])
        return array.reshape(shape).astype(jnp.bool if first.dtype == "bool" else array.dtype)
    data, parts = array.reshape(*leading, first.columns), {}
    storage = Storage.choose("tilecast.kernel", result.format, data, 1)
    wanted = {**storage.parts(data.shape), "amax": CELL}
    for (key, (dtype, shape)), memory in zip(wanted.items(), result.memories, strict=False):
        array = made[memory]
        if dtype == "int32":
            array = jax.lax.bitcast_convert_type(array.reshape(*shape, 4), jnp.int32)
        parts[key] = array.reshape(shape)
    return assemble(storage, _ffi.DTYPES[result.dtype], parts)
