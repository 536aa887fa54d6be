"""How a quantized array can be cut into shards, and scales that are padded by shard."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence

import jax
from jax.sharding import NamedSharding

from .._abi import FOUR_BITS
from .._layout import Layout, Part, Shape, layout_of
from ..errors import InvalidArgumentError
from ..formats import Format
from . import _ffi
from ._partition import Arrays, Names, mesh_axes_of

SCALES = ("scale_inv", "columnwise_scale_inv")
#: These have an entry for each block of the rowwise data.
ROWWISE = ("scale_inv", "zero_point")
AMAXES = ("amax", "columnwise_amax")
CELL = Part("fp32", (1,))
_ROWS, _WIDTH = 0, 1


def count_parts(shape: Sequence[int], unit: int | None) -> list[int]:
    """The most parts of each axis that leave runs of whole `unit`s in the flattened array."""
    runs = [math.prod(shape[axis:]) for axis in range(len(shape))]
    if not unit or 0 in shape:
        return [1] * len(shape)
    return [
        1 if run % unit else math.gcd(size, run // unit)
        for size, run in zip(shape, runs, strict=True)
    ]


@dataclasses.dataclass(frozen=True)
class Storage:
    format: Format
    #: Each so many rows have scales that are laid out by themselves. None is all of them.
    shard_rows: int | None = None

    @staticmethod
    def choose(call: str, format: Format, x: jax.Array, shards: int | None) -> "Storage":
        """For a result with the rows of `x`, which by default has the shards that `x` shows."""
        whole = Storage(format)
        rows = math.prod(x.shape[:-1])
        possible = count_parts(x.shape[:-1] or (1,), whole._block_unit(_ROWS))[0]
        if shards is None:
            shards = math.gcd(possible, _row_shards(x))
        elif not isinstance(shards, int) or shards < 1 or (rows and possible % shards):
            raise InvalidArgumentError(
                f"{call}: shards is {shards!r}, but must divide {possible}, for each to hold whole "
                f"blocks of a {list(x.shape)} array in {format}"
            )
        return whole if whole._joins(rows // shards) else Storage(format, rows // shards)

    @property
    def layout(self) -> Layout:
        return layout_of(self.format._text)

    @property
    def per_tensor(self) -> bool:
        return self.layout.block == (0, 0)

    @property
    def scales_follow_data(self) -> bool:
        """Whether the rowwise scales have the data's leading axes."""
        return self.format.scale_layout == "row-major" and self.layout.block[0] == 1

    @property
    def flat(self) -> bool:
        """Whether more leading axes just make more rows, in all parts."""
        plain = self.layout.scale_dtype is None
        return not self.format.columnwise and (plain or self.scales_follow_data)

    def reads_two_ways(self, shape: Shape) -> bool:
        """Whether the matrices' own scales, back to back, would pass for those of all the rows."""
        matrices, block = math.prod(shape[:-2]), self.layout.block[0]
        if self.shard_rows is not None or matrices < 2 or block == 0 or not self.format.rowwise:
            return False
        rows, columns = self.layout.parts(shape[-2:])["scale_inv"].shape
        whole = self.layout.parts(shape)["scale_inv"].shape
        return whole == (matrices * rows, columns) and rows * block != shape[-2]

    def joins_columns(self, width: int) -> bool:
        """Whether arrays so wide, side by side, are just as if quantized as one."""
        unit = _column_unit(self.format)
        return width == 0 or (unit is not None and width % unit == 0)

    def parts(self, shape: Shape, values: str | None = None) -> dict[str, Part]:
        """INT4's scales have the dtype of the `values`."""
        parts = self.layout.parts(shape)
        if values and self.layout.plain_scales:
            parts["scale_inv"] = parts["scale_inv"]._replace(dtype=values)
        if (count := self._shards(shape)) > 1:
            own = self.layout.parts((self.shard_rows or 0, shape[-1]))
            for key in parts.keys() & SCALES:
                extents = list(own[key].shape)
                extents[self._row_axis(key)] *= count
                parts[key] = Part(own[key].dtype, tuple(extents))
        for key in parts.keys() & ROWWISE if self.scales_follow_data else ():
            dtype, (_, blocks) = parts[key]
            parts[key] = Part(dtype, (*shape[:-1], blocks))
        return parts

    def names(self, names: Sequence[str]) -> dict[str, Names]:
        """Those of each part's axes, from those of the array's."""
        *leading, width = names
        result: dict[str, Names] = {}
        for key in self.layout.parts((1, 1)):
            if key == "columnwise_data" and self.format.columnwise_transposed:
                result[key] = (width, *leading) if leading else (width, None)
            elif key == "zero_point":
                result[key] = result["scale_inv"]
            elif key not in SCALES:
                result[key] = tuple(names)
            elif self.per_tensor:
                result[key] = (None,)
            else:
                along: list[str | None] = [None, None]
                for axis, name in ((_ROWS, next(iter(leading), None)), (_WIDTH, width)):
                    if found := _scale_axis(self.layout, key, axis):
                        along[found[0]] = name
                follows = key == "scale_inv" and self.scales_follow_data
                result[key] = (*leading, along[1]) if follows else tuple(along)
        return result

    def cuts(self, shape: Shape, *, writing: bool) -> list[int]:
        """The most parts of each axis."""
        row_unit, width_unit = (self._unit(axis, writing) for axis in (_ROWS, _WIDTH))
        if self.shard_rows and not self._joins(self.shard_rows):
            row_unit = self.shard_rows
        leading = count_parts(shape[:-1], row_unit)
        if not self.flat and not self.per_tensor:
            leading[1:] = [1] * len(leading[1:])
        return leading + count_parts(shape[-1:], width_unit)

    def advice(self, call: str) -> str:
        return (
            f"{call}: the rows of x are gathered, because {self.format} cannot be cut into their "
            "{devices} shards. Only the first axis can, if each shard holds whole blocks, and with "
            "shards={devices} if its scales need padding"
        )

    def read(self, shape: Shape, slots: Arrays, stacked: bool = False) -> _ffi.Tensor:
        """`shape` is that of one matrix, if the slots are a stack of them."""
        # An array's own dtype may be bytes.
        views: dict[str, _ffi.Slot] = {
            key: _ffi.View(array, Part(self.layout.dtype, array.shape)) if "data" in key else array
            for key, array in slots.items()
        }
        if self._shards(shape) == 1:
            if self._pads_rows and len(shape) == 3 and not stacked and "scale_inv" in slots:
                # Tells a grouped GEMM that the padding is after the last expert.
                views["scale_inv"] = slots["scale_inv"][None]
            return _ffi.Tensor(views, self.layout.attributes)
        plain = self._row_major()
        for key in slots.keys() & SCALES:
            convert = functools.partial(self._convert, shape, key, self, plain)
            views[key] = (jax.vmap(convert) if stacked else convert)(slots[key])
        return _ffi.Tensor(views, plain.layout.attributes)

    def write(
        self,
        shape: Shape,
        call: Callable[[_ffi.Tensor, _ffi.Options], Arrays],
        cells: Mapping[str, _ffi.Slot],
        *,
        leaves_padding: bool = False,
        values: str | None = None,
    ) -> Arrays:
        """`call` gets the output tensor, and the options of its format."""
        direct = self if self._shards(shape) == 1 else self._row_major()
        gaps = 0 in shape or (leaves_padding and direct.format.scale_layout != "row-major")
        slots = {
            key: _ffi.Result(key, part, zeroed=gaps and key in (*SCALES, *ROWWISE))
            for key, part in direct.parts(shape, values).items()
        }
        config = dict(self.layout.options)
        if self.format.scale_layout == "packed-ue8m0":
            config.update(_ffi.options(power_of_two_scales=1))  # type: ignore[arg-type]
        results = call(_ffi.Tensor({**slots, **cells}, direct.layout.attributes), config)
        if direct is not self:
            for key in slots.keys() & SCALES:
                results[key] = self._convert(shape, key, direct, self, results[key])
        return results

    @property
    def _pads_rows(self) -> bool:
        padded = self.format.scale_layout in ("padded", "swizzled-128x4")
        return padded and self.layout.scale_dtype != "fp32"

    def _row_major(self) -> "Storage":
        return Storage(dataclasses.replace(self.format, scale_layout="row-major"))

    def _row_axis(self, key: str) -> int:
        found = _scale_axis(self.layout, key, _ROWS)
        assert found is not None
        return found[0]

    def _convert(
        self, shape: Shape, key: str, source: "Storage", target: "Storage", scales: jax.Array
    ) -> jax.Array:
        """Changes the layout of each shard's scales, where one device has several shards."""
        shard = (self.shard_rows or 0, shape[-1])
        data = key.replace("scale_inv", "data")
        old, new = source.layout.parts(shard), target.layout.parts(shard)

        def convert(scales: jax.Array) -> jax.Array:
            slots: dict[str, _ffi.Slot] = {data: _ffi.View(None, old[data]), key: scales}
            return _ffi.call(
                "convert_scales",
                _ffi.Tensor(slots, source.layout.attributes),
                _ffi.Tensor(
                    {key: _ffi.Result(key, new[key], zeroed=0 in shard)}, target.layout.attributes
                ),
                config={},
            )[key]

        axis = source._row_axis(key)
        extents = list(old[key].shape)
        extents.insert(axis, self._shards(shape))
        converted = jax.vmap(convert, axis, target._row_axis(key))(scales.reshape(extents))
        return converted.reshape(target.parts(shape)[key].shape)

    def _shards(self, shape: Shape) -> int:
        """How many times the scales' layout starts in an array of `shape`."""
        rows = math.prod(shape[:-1])
        if not self.shard_rows or self.shard_rows == rows or self._joins(self.shard_rows):
            return 1
        block = self._block_unit(_ROWS)
        if rows % self.shard_rows or not block or self.shard_rows % block:
            raise InvalidArgumentError(
                f"tilecast.jax: an array in {self.format} has {rows} rows, but was quantized "
                f"{self.shard_rows} at a time; it can be cut only between those shards, and "
                "joined only if they hold whole blocks"
            )
        return rows // self.shard_rows

    def _joins(self, rows: int) -> bool:
        """Whether shards of so many rows, side by side, are just as if quantized as one."""
        unit = self._unit(_ROWS, writing=True)
        return rows == 0 or (unit is not None and rows % unit == 0)

    def _block_unit(self, axis: int, writing: bool = True) -> int | None:
        """The rows or columns that are quantized together, or None for all."""
        format, block = self.format, self.layout.block
        units = [16] if format.square_blocks or (format.hadamard and axis == _ROWS) else []
        if self.layout.dtype in FOUR_BITS and axis == _WIDTH:
            units.append(2)
        if not self.per_tensor:
            units += [block[axis]] * format.rowwise + [block[1 - axis]] * format.columnwise
        return None if writing and 0 in units else math.lcm(*filter(None, units))

    def _unit(self, axis: int, writing: bool) -> int | None:
        """The same, for shards whose scales also need no padding of their own."""
        unit = self._block_unit(axis, writing)
        for key in self.layout.parts((1, 1)).keys() & SCALES:
            if unit and (found := _scale_axis(self.layout, key, axis)):
                # The tiles of a swizzled row are not adjacent in memory.
                swizzled = found[0] == 1 and self.format.scale_layout.startswith("swizzled")
                unit = None if swizzled else math.lcm(unit, found[1])
        return unit


@functools.lru_cache(maxsize=1024)
def _column_unit(format: Format) -> int | None:
    return Storage(format)._unit(_WIDTH, writing=False)


def _scale_axis(layout: Layout, key: str, axis: int) -> tuple[int, int] | None:
    """The axis of the scales that grows with the matrix's `axis`, and its unpadded step."""
    large = 128 * 128 * (layout.block[1] or 1)
    least = layout.parts((1, 1))[key].shape
    grown = layout.parts((large, 1) if axis == _ROWS else (1, large))[key].shape
    for index, (before, after) in enumerate(zip(least, grown, strict=True)):
        if before != after:
            return index, large * before // after
    return None


def _row_shards(x: jax.Array) -> int:
    """A tracer shows only the explicit axes of its mesh."""
    sharding = jax.typeof(x).sharding if isinstance(x, jax.core.Tracer) else x.sharding
    if x.ndim < 2 or not isinstance(sharding, NamedSharding):
        return 1
    axes = mesh_axes_of(next(iter(sharding.spec), None))
    return math.prod(sharding.mesh.shape[axis] for axis in axes)
