"""Quantizing, after any fusions."""

import dataclasses
import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any, Literal, Unpack, get_args, overload

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from .. import _abi
from .._layout import Part, Shape
from .._options import COLUMN_SUMS, computes_amax, is_gated
from ..errors import InvalidArgumentError
from ..formats import Format, _as_format
from . import _ffi, _options, _scaling
from ._array import QuantizedArray, assemble
from ._options import Factor, Fusions
from ._partition import Arrays, Names, Operation, Shard, apply, largest_amax
from ._storage import AMAXES, CELL, Storage

Extra = Literal[
    "residual_output", "mean", "rsigma", "bias_gradient", "gamma_gradient", "beta_gradient"
]
_CALL = "tilecast.jax.quantize"


class _Keywords(Fusions, total=False):
    scale: Factor | None
    amax: Factor | None
    columnwise_amax: Factor | None
    key: jax.Array | None
    axis_name: Hashable
    shards: int | None


@overload
def quantize(
    x: ArrayLike, format: Format | str, **options: Unpack[_Keywords]
) -> QuantizedArray: ...
@overload
def quantize(
    x: ArrayLike, format: Format | str, *, also: Sequence[Extra], **options: Unpack[_Keywords]
) -> tuple[QuantizedArray, *tuple[jax.Array, ...]]: ...
def quantize(
    x: ArrayLike,
    format: Format | str,
    *,
    also: Sequence[Extra] | None = None,
    scale: Factor | None = None,
    amax: Factor | None = None,
    columnwise_amax: Factor | None = None,
    key: jax.Array | None = None,
    axis_name: Hashable = None,
    shards: int | None = None,
    **fusions: Unpack[Fusions],
) -> Any:
    """Quantizes `x` (FP32, FP16 or BF16), after the fusions that the options name.

    The last axis is the width, and the others are rows. fp8-tensor and nvfp4 first find the amax
    over all shards, and over `axis_name` of a shard_map or vmap, unless `scale` or `amax` is given.
    Stochastic rounding needs a `key`. Scales are padded for each of `shards` parts of the first
    axis. With `also`, the result is a tuple that goes on with those results of the fusions.
    """
    x = jnp.asarray(x)
    format = _as_format(_CALL, format)
    _ffi.dtype_name(_CALL, "x", x.dtype)
    if x.ndim == 0:
        raise InvalidArgumentError(f"{_CALL}: x is a scalar, but needs at least one axis")
    if format.stochastic != (key is not None):
        raise InvalidArgumentError(
            f"{_CALL}: a key and Format(..., stochastic=True) need each other, but only "
            + ("the format is stochastic" if format.stochastic else "the key is given")
        )
    extras = (also,) if isinstance(also, str) else tuple(also or ())
    for extra in extras:
        _abi.check_choice(_CALL, "an entry of also", extra, get_args(Extra))
    arrays, settings = _options.FUSIONS.split(_CALL, fusions)
    arrays |= _scaling.given(
        _CALL, format, False, scale=scale, amax=amax, columnwise_amax=columnwise_amax
    )
    storage = Storage.choose(_CALL, format, x, shards)
    results = _quantize({"x": x, **arrays}, key, _Job(storage, settings, extras), axis_name)
    others = [results[extra] for extra in extras]
    parts = {name: array for name, array in results.items() if name not in extras}
    quantized = assemble(storage, x.dtype, parts)
    return quantized if also is None else (quantized, *others)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _quantize(arrays: Arrays, key: jax.Array | None, job: "_Job", axis_name: Hashable) -> Arrays:
    job.check(arrays)
    if axis_name is not None and job.finds_amax(arrays):
        cells: dict[str, Names] = dict.fromkeys(job.amaxes, (None,))
        amaxes = apply(job.operation(arrays, job.find_amaxes, cells), arrays)
        arrays = arrays | largest_amax(amaxes, axis_name)
    given = {name: arrays[name] for name in AMAXES if name in arrays}
    if key is not None:
        arrays = arrays | {"bits": jax.random.bits(key, (4,), jnp.uint32)}
    return apply(job.operation(arrays, job.run, job.result_names(arrays)), arrays) | given


def _axes_of(x: jax.Array) -> tuple[str, ...]:
    """Counted from the end, so that vmap's new axes rename nothing."""
    return tuple(f"axis{axis}" for axis in reversed(range(x.ndim)))


@dataclasses.dataclass(frozen=True)
class _Job:
    storage: Storage
    settings: _options.Settings
    extras: tuple[str, ...]

    @property
    def amaxes(self) -> tuple[str, ...]:
        """Those that the scales follow."""
        format = self.storage.format
        if format._scaling == "nvfp4":
            return AMAXES if format.hadamard else ("amax",)
        return ("amax",) if format._scaling == "tensor" else ()

    @property
    def gated(self) -> bool:
        return is_gated(dict(self.settings))

    def finds_amax(self, arrays: Arrays) -> bool:
        return computes_amax(self.storage.format, arrays)

    def output_shape(self, arrays: Arrays) -> Shape:
        *leading, width = arrays["x"].shape
        return (*leading, width // 2 if self.gated and "gradient" not in arrays else width)

    def check(self, arrays: Arrays) -> None:
        """What sharding relies on; the library checks the rest."""
        *leading, width = arrays["x"].shape
        shapes = {
            "residual": (*leading, width),
            "gradient": (*leading, width // 2 if self.gated else width),
            "gamma": (width,),
            "beta": (width,),
        }
        for name in shapes.keys() & arrays.keys():
            _options.check_shape(_CALL, name, arrays[name].shape, shapes[name])
        if self.storage.per_tensor and self.storage.format.hadamard and self.finds_amax(arrays):
            raise InvalidArgumentError(
                f"{_CALL}: fp8-tensor with hadamard=True needs scale or amax, since one amax "
                "cannot suit both directions"
            )

    def result_names(self, arrays: Arrays) -> dict[str, Names]:
        axes = _axes_of(arrays["x"])
        extras = dict(residual_output=axes, mean=axes[:-1], rsigma=axes[:-1])
        extras |= dict.fromkeys(COLUMN_SUMS, axes[-1:])
        cells = () if "amax" in arrays else self.amaxes
        return {
            **self.storage.names(axes),
            **dict.fromkeys(cells, (None,)),
            **{name: extras[name] for name in self.extras},
        }

    def operation(self, arrays: Arrays, run: Any, results: dict[str, Names]) -> Operation:
        axes = _axes_of(arrays["x"])
        cuts = self.storage.cuts(self.output_shape(arrays), writing=True)
        if self.gated or "gamma" in arrays:
            cuts[-1] = 1
        matrices = frozenset(arrays.keys() & {"x", "residual", "gradient"})
        spans_rows = "bits" in arrays or results.keys() & {*COLUMN_SUMS, *AMAXES}
        return Operation(
            _CALL,
            run,
            {name: axes if name in matrices else (None,) for name in arrays},
            results,
            dict(zip(axes, cuts, strict=True)),
            foldable=matrices if self.storage.flat and not spans_rows else frozenset(),
            advice=dict.fromkeys(axes[:-1], self.storage.advice(_CALL)),
        )

    def find_amaxes(self, shard: Shard, arrays: Arrays) -> Arrays:
        layout = self.storage.layout
        cells = {name: _ffi.Result(name, CELL) for name in self.amaxes}
        config = {**dict(layout.options), **_options.config(self.settings, arrays)}
        output = _ffi.Tensor(cells, layout.attributes)
        amaxes = _ffi.call("compute_amax", arrays["x"], output, config=config)
        return shard.max(amaxes, _axes_of(arrays["x"]))

    def run(self, shard: Shard, arrays: Arrays) -> Arrays:
        x = arrays["x"]
        axes = _axes_of(x)
        shape = self.output_shape(arrays)
        found = (
            self.find_amaxes(shard, arrays) if self.finds_amax(arrays) and shard.axes(axes) else {}
        )
        arrays = arrays | found

        config = {**_options.config(self.settings, arrays), **self._extra_results(x, shape)}
        cells: dict[str, _ffi.Slot] = {**_scaling.slots(self.storage, arrays)}
        if self.finds_amax(arrays):
            config.update(_ffi.options(current_scaling=1))
            cells = {name: _ffi.Result(name, CELL) for name in self.amaxes}
        elif "scale" in arrays:
            cells["amax"] = _ffi.Result("amax", CELL, zeroed=True)
        if "bits" in arrays:
            # Random numbers follow the position in a shard, so each shard takes its own offset.
            state = arrays["bits"].at[2].add(jnp.uint32(shard.index(axes)))
            config.update(_ffi.options(random_state=_ffi.View(state, Part("int64", (2,)))))

        def call(output: _ffi.Tensor, options: _ffi.Options) -> Arrays:
            return _ffi.call("quantize", x, output, config={**options, **config})

        results = self.storage.write(
            shape, call, cells, values=_ffi.dtype_name(_CALL, "x", x.dtype)
        )
        if "scale" in arrays:
            results["amax"] = shard.max(results["amax"], axes)
        for name in filter(results.__contains__, COLUMN_SUMS):
            results[name] = shard.sum(results[name], axes[:-1])
        return results | found

    def _extra_results(self, x: jax.Array, shape: Shape) -> _ffi.Options:
        parts = {
            "residual_output": Part(_ffi.dtype_name(_CALL, "x", x.dtype), x.shape),
            "mean": Part("fp32", shape[:-1]),
            "rsigma": Part("fp32", shape[:-1]),
            **dict.fromkeys(COLUMN_SUMS, Part("fp32", shape[-1:])),
        }
        empty = not math.prod(shape)
        return _ffi.options(**{name: _ffi.Result(name, parts[name], empty) for name in self.extras})
