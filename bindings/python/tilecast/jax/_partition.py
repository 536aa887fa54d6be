"""Runs an operation on each device's part of its arrays, and under jax.vmap.

An operation names the axes of its arrays, as an einsum does, and says into how many parts each name
can be cut. Explicit meshes, Auto meshes and vmap all follow from that one description.
"""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NoReturn, TypeVar

import jax
import jax.numpy as jnp
from jax.experimental.custom_partitioning import (
    ArrayMapping,
    CompoundFactor,
    SdyShardingRule,
    custom_partitioning,
)
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import DTypeLike

from ..errors import UnsupportedError

Arrays = dict[str, jax.Array]
#: A name for each axis of an array, or None where it must stay whole.
Names = tuple[str | None, ...]
MeshAxes = tuple[str, ...]
Tree = TypeVar("Tree", jax.Array, Arrays)


def largest_amax(amaxes: Tree, axis_name: Hashable) -> Tree:
    """Compares bits, since a collective's maximum of floats may drop a NaN or flush a subnormal."""

    def reduce(amax: jax.Array) -> jax.Array:
        bits = jax.lax.pmax(jax.lax.bitcast_convert_type(amax, jnp.uint32), axis_name)
        return jax.lax.bitcast_convert_type(bits, jnp.float32)

    largest: Tree = jax.tree.map(reduce, amaxes)
    return largest


@dataclasses.dataclass(frozen=True)
class Shard:
    """Where one device's part lies: the mesh axes that cut each name."""

    cuts: Mapping[str, MeshAxes]

    def axes(self, names: Iterable[str | None]) -> MeshAxes:
        return tuple(axis for name in names if name for axis in self.cuts.get(name, ()))

    def index(self, names: Iterable[str | None]) -> jax.Array | int:
        axes = self.axes(names)
        return jax.lax.axis_index(axes) if axes else 0

    def max(self, arrays: Tree, names: Iterable[str]) -> Tree:
        axes = self.axes(names)
        return largest_amax(arrays, axes) if axes else arrays

    def sum(self, arrays: Tree, names: Iterable[str]) -> Tree:
        axes = self.axes(names)
        return jax.lax.psum(arrays, axes) if axes else arrays

    def dtype_of_terms(self, like: jax.Array, names: Iterable[str]) -> DTypeLike:
        """Shards add up in FP32."""
        return jnp.float32 if self.axes(names) else like.dtype

    def spec(self, names: Names) -> PartitionSpec:
        return PartitionSpec(*(self.axes([name]) or None for name in names))


@dataclasses.dataclass(frozen=True)
class Operation:
    #: The public function, for messages.
    call: str
    #: Computes one device's results, with any reductions over the mesh.
    run: Callable[[Shard, Arrays], Arrays]
    operands: Mapping[str, Names]
    results: Mapping[str, Names]
    #: The devices along a name must divide its number here. Earlier names choose mesh axes first.
    parts: Mapping[str, int]
    #: If vmap maps exactly these operands, `run` takes the new axis as more rows.
    foldable: frozenset[str] = frozenset()
    #: For some names, a warning for when their sharding cannot be kept.
    advice: Mapping[str, str] = dataclasses.field(default_factory=dict)


def apply(operation: Operation, arrays: Arrays) -> Arrays:
    call = jax.custom_jvp(functools.partial(_mappable, operation))
    call.defjvp(lambda *_: _refuse_derivative(operation.call))
    return call(arrays)


def _refuse_derivative(call: str) -> NoReturn:
    raise UnsupportedError(
        f"{call}: it has no derivative; call it inside a jax.custom_vjp, or on the result of "
        "jax.lax.stop_gradient"
    )


def _mappable(operation: Operation, arrays: Arrays) -> Arrays:
    def batch(size: int, mapped: list[dict[str, bool]], arrays: Arrays) -> tuple[Arrays, Any]:
        keys = frozenset(key for key in arrays if mapped[0][key])
        results = _mappable(_batched(operation, size, keys), arrays)
        return results, dict.fromkeys(results, True)

    call = jax.custom_batching.custom_vmap(functools.partial(_over_explicit_axes, operation))
    call.def_vmap(batch)
    return dict(call(arrays))


def mesh_axes_of(entry: str | MeshAxes | None) -> MeshAxes:
    """Takes one entry of a PartitionSpec."""
    return (entry,) if isinstance(entry, str) else tuple(entry or ())


def _batched(operation: Operation, size: int, mapped: frozenset[str]) -> Operation:
    name = f"batch{len(operation.parts)}"
    folds = mapped == operation.foldable
    axes = {key: 0 if key in mapped else None for key in operation.operands}

    def run_each(shard: Shard, arrays: Arrays) -> Arrays:
        return jax.vmap(functools.partial(operation.run, shard), [axes])(arrays)

    return dataclasses.replace(
        operation,
        run=operation.run if folds else run_each,
        operands={
            key: (name, *names) if key in mapped else names
            for key, names in operation.operands.items()
        },
        results={key: (name, *names) for key, names in operation.results.items()},
        parts={name: max(size, 1), **operation.parts},
        foldable=mapped if folds else frozenset(),
    )


def _choose_cuts(
    operation: Operation, sizes: Mapping[str, int], specs: Mapping[str, PartitionSpec]
) -> Shard:
    """Keeps as much of the operands' sharding as the operation allows."""
    cuts: dict[str, MeshAxes] = {}
    for name, parts in operation.parts.items():
        taken = {axis for axes in cuts.values() for axis in axes}
        offers = (
            [axis for axis in mesh_axes_of(entry) if axis not in taken and sizes[axis] > 1]
            for key, names in operation.operands.items()
            for own, entry in zip(names, specs[key], strict=False)
            if own == name
        )
        axes = next(filter(None, offers), [])
        devices = math.prod(sizes[axis] for axis in axes)
        if parts % devices and name in operation.advice:
            warnings.warn(operation.advice[name].format(devices=devices), stacklevel=1)
        while parts % math.prod(sizes[axis] for axis in axes):
            axes.pop()
        cuts[name] = tuple(axes)
    return Shard(cuts)


def _over_explicit_axes(operation: Operation, arrays: Arrays) -> Arrays:
    shardings = {key: jax.typeof(array).sharding for key, array in arrays.items()}
    meshes = (sharding.mesh for sharding in shardings.values() if not sharding.mesh.empty)
    mesh = next(meshes, jax.sharding.get_abstract_mesh())
    if not mesh.explicit_axes:
        return _over_auto_axes(operation, arrays)

    shard = _choose_cuts(operation, mesh.shape, {key: s.spec for key, s in shardings.items()})
    operands = {key: shard.spec(names) for key, names in operation.operands.items()}
    results = {key: shard.spec(names) for key, names in operation.results.items()}
    arrays = {key: jax.reshard(arrays[key], NamedSharding(mesh, operands[key])) for key in arrays}
    if mesh.auto_axes:
        with jax.sharding.use_abstract_mesh(mesh):
            run = jax.sharding.auto_axes(
                functools.partial(_over_auto_axes, operation), out_sharding=results
            )
            return dict(run(arrays))
    run = jax.shard_map(
        functools.partial(operation.run, shard),
        mesh=mesh,
        in_specs=(operands,),
        out_specs=results,
        check_vma=False,
    )
    return dict(run(arrays))


def _over_auto_axes(operation: Operation, arrays: Arrays) -> Arrays:
    """The compiler chooses the sharding, and then asks for the program of one part."""

    def whole(arrays: Arrays) -> Arrays:
        return operation.run(Shard({}), arrays)

    # JAX has no custom partitioning inside a shard_map, so XLA gathers along any Auto axes left.
    if jax.sharding.get_abstract_mesh().manual_axes:
        return whole(arrays)

    def partition(mesh: Mesh, operands: tuple[dict[str, Any]], _results: object) -> tuple[Any, ...]:
        specs = {key: _nearest_spec(mesh, operand) for key, operand in operands[0].items()}
        shard = _choose_cuts(operation, mesh.shape, specs)

        def placed(arrays: Mapping[str, Names]) -> dict[str, NamedSharding]:
            return {key: NamedSharding(mesh, shard.spec(names)) for key, names in arrays.items()}

        run = functools.partial(operation.run, shard)
        return mesh, run, placed(operation.results), (placed(operation.operands),)

    def rule(_mesh: object, operands: list[Any], results: list[Any]) -> SdyShardingRule:
        return _sharding_rule(operation, [value.shape for value in (*operands, *results)])

    partitioned = custom_partitioning(whole)
    partitioned.def_partition(partition, sharding_rule=rule, decode_shardings=False)
    return dict(partitioned(arrays))


def _nearest_spec(mesh: Mesh, operand: Any) -> PartitionSpec:
    """The compiler may cut along a part of a mesh axis, which JAX's own decoding refuses."""
    slices = operand.sharding.devices_indices_map((mesh.size,) * operand.ndim)
    origin = (0,) * mesh.devices.ndim

    def steps(axis: int, index: int) -> int:
        """How far along the array's `axis` the mesh axis `index` leads."""
        last = mesh.devices[(*origin[:index], -1, *origin[index + 1 :])]
        return int(slices[last][axis].start or 0)

    entries = []
    for axis in range(operand.ndim):
        reach = {name: steps(axis, index) for index, name in enumerate(mesh.axis_names)}
        entries.append(tuple(sorted(filter(reach.get, reach), key=reach.__getitem__, reverse=True)))
    return PartitionSpec(*entries)


def _sharding_rule(operation: Operation, shapes: list[list[int]]) -> SdyShardingRule:
    """Each axis is its name's parts times a factor of its own. Dictionaries flatten sorted."""
    arrays = [*sorted(operation.operands.items()), *sorted(operation.results.items())]
    sizes: dict[str, int] = {}
    whole_axes: set[str] = set()
    own_factors: list[str] = []

    def factors(name: str | None, extent: int) -> str | CompoundFactor:
        parts = operation.parts[name] if name else 1
        if name and parts == extent > 1:
            whole_axes.add(name)
            return name
        own_factors.append(own := f"own{len(own_factors)}")
        if not name or parts == 1:
            return own
        sizes.update({name: parts, own: extent // parts})
        return CompoundFactor(name, own)

    mappings = tuple(
        ArrayMapping(*map(factors, names, shape))
        for (_, names), shape in zip(arrays, shapes, strict=True)
    )
    count = len(operation.operands)
    given: dict[str, Any] = {name: size for name, size in sizes.items() if name not in whole_axes}
    return SdyShardingRule(mappings[:count], mappings[count:], **given)
