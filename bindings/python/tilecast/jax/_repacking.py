"""Weights between the standard order and a GEMM's own."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from .._layout import Layout, Part, Shape, order_for, rowwise_part
from ..errors import InvalidArgumentError
from . import _ffi
from ._array import Operand, QuantizedArray
from ._partition import Arrays, Names, Operation, Shard, apply
from ._storage import Storage

_CALL = "tilecast.jax.repack"
_AXES = ("expert", "n", "k")


def repack(weight: QuantizedArray, activations: str = "bf16") -> QuantizedArray:
    """Copies weights [n, k] or [experts, n, k] into the order in which a GEMM reads them fastest.

    `activations` names their format: bf16 and fp16 share one order, and the FP8 formats another.
    Nothing is lost, and dequantizing or pickling the result gives what `weight` would. It can be
    sharded and indexed by expert, but a call gathers the shards of a matrix.
    """
    if not isinstance(weight, QuantizedArray):
        raise TypeError(f"{_CALL}: weight is a {type(weight).__name__}, not a QuantizedArray")
    order = order_for(_CALL, weight.format, activations)
    result: QuantizedArray = _repack(weight.in_standard_order(), order)
    return result


class RepackedOperand(Operand):
    """Its scales are [count], or [experts, count]. Only its experts can be cut."""

    def __init__(self, call: str, name: str, value: QuantizedArray) -> None:
        assert value.data is not None
        assert value.scale_inv is not None
        self.name, self.value, self.shape = name, value, value.shape
        self.storage, self.depth = Storage(value.format), max(len(self.shape) - 2, 0)
        self.layout = Layout(value.format, value.order)
        if value.fixed_width != self.shape[-1] or value.scale_inv.shape[:-1] != self.shape[:-2]:
            raise InvalidArgumentError(
                f"{call}: {name} has shape {list(self.shape)}, but repacked weights can be cut and "
                "joined only between experts; do that to its in_standard_order()"
            )
        self.arrays = {f"{name}.data": value.data, f"{name}.scale_inv": value.scale_inv}
        if value.format._scaling == "nvfp4" and value.amax is not None:
            cells = jnp.broadcast_to(value.amax.reshape(-1), (math.prod(self.shape[:-2]),))
            self.arrays[f"{name}.amax"] = cells.reshape(*self.shape[:-2], 1)

    def names(self, axes: Sequence[str]) -> dict[str, Names]:
        return {
            key: tuple(axes) if key.endswith(".data") else (*axes[:-2], None) for key in self.arrays
        }

    def cuts(self) -> list[int]:
        return [max(extent, 1) for extent in self.shape[:-2]] + [1, 1]

    def tensor(self, arrays: Arrays) -> _ffi.Tensor:
        slots = self._slots(arrays)
        data, scales = slots["data"], slots["scale_inv"]
        views: dict[str, _ffi.Slot] = {
            "data": _ffi.View(data, Part(self.layout.dtype, data.shape)),
            "scale_inv": jnp.atleast_2d(scales),
        }
        if "amax" in slots:
            views["amax"] = slots["amax"].reshape(-1)
        return _ffi.Tensor(views, self.layout.attributes)


def weights_operand(call: str, name: str, value: ArrayLike | QuantizedArray) -> Operand:
    if isinstance(value, QuantizedArray) and value.order != "standard":
        return RepackedOperand(call, name, value)
    return Operand(call, name, value)


@functools.partial(jax.jit, static_argnums=1)
def _repack(weight: QuantizedArray, order: str) -> QuantizedArray:
    source, layout = Operand(_CALL, "weight", weight), Layout(rowwise_part(weight.format), order)
    scales = _dtype_of_scales(source)

    def parts(shape: Shape) -> dict[str, Part]:
        _, (_, count) = layout.repacked_scales(shape, scales)
        return {"data": Part(layout.dtype, shape), "scale_inv": Part(scales, (*shape[:-2], count))}

    return dataclasses.replace(_copied(source, layout, parts), amax=_copy_of(weight.amax))


@jax.jit
def restore(weight: QuantizedArray) -> QuantizedArray:
    source = RepackedOperand(_CALL, "weight", weight)
    scales = _dtype_of_scales(source)

    def parts(shape: Shape) -> dict[str, Part]:
        own = source.storage.parts(shape[-2:], scales)
        return {key: Part(dtype, (*shape[:-2], *each)) for key, (dtype, each) in own.items()}

    standard, rows = _copied(source, source.storage.layout, parts), weight.shape[-2]
    return dataclasses.replace(
        standard,
        amax=_copy_of(weight.amax),
        shard_rows=None if source.storage._joins(rows) else rows,
        fixed_width=standard._width_to_fix(),
    )


def _dtype_of_scales(source: Operand) -> str:
    scales = source.arrays["weight.scale_inv"]
    return _ffi.dtype_name(_CALL, "weight.scale_inv", scales.dtype, tuple(_ffi.DTYPES))


def _copied(
    source: Operand, layout: Layout, parts: Callable[[Shape], dict[str, Part]]
) -> QuantizedArray:
    """`parts` gives the results for weights of a shape."""
    if len(source.shape) not in (2, 3):
        raise InvalidArgumentError(
            f"{_CALL}: weight has shape {list(source.shape)}, but must be [n, k] or [experts, n, k]"
        )

    def run(_shard: Shard, arrays: Arrays) -> Arrays:
        slots = {}
        for key, part in parts(source.local_shape(arrays)).items():
            held = jax.ShapeDtypeStruct(part.shape, _ffi.DTYPES[part.dtype])
            if key == "scale_inv" and layout.order != "standard":
                part = Part(part.dtype, (math.prod(part.shape[:-1]), part.shape[-1]))
            elif key == "scale_inv" and layout.block[0] == 0:
                part = Part(part.dtype, (math.prod(part.shape),))
            slots[key] = _ffi.Result(key, part, held=held)
        target = _ffi.Tensor(slots, layout.attributes)
        return _ffi.call("repack", source.tensor(arrays), target, config={})

    axes = _AXES[-len(source.shape) :]
    results = {
        key: (*axes[:-2], *[None] * (len(part.shape) - len(axes) + 2))
        for key, part in parts(source.shape).items()
    }
    cuts = dict(zip(axes, [*source.cuts()[:-2], 1, 1], strict=True))
    made: dict[str, Any] = apply(
        Operation(_CALL, run, source.names(axes), results, cuts), source.arrays
    )
    return QuantizedArray(
        layout.format, source.value.dtype, **made, fixed_width=source.shape[-1], order=layout.order
    )


def _copy_of(amax: jax.Array | None) -> jax.Array | None:
    """Or else donating one array would delete the other's."""
    return None if amax is None else jnp.copy(amax)
