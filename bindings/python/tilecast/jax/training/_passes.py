"""Joins a forward and a backward operation into a function with a derivative."""

import dataclasses

import jax

from .._partition import Arrays, Operation, Shard, apply


def differentiable(forward: Operation, backward: Operation, arrays: Arrays) -> jax.Array:
    """`backward` takes the arrays, the results beside "output", and that one's "gradient"."""

    def in_own_dtypes(shard: Shard, arrays: Arrays) -> Arrays:
        return {key: x.astype(arrays[key].dtype) for key, x in backward.run(shard, arrays).items()}

    @jax.custom_vjp
    def call(arrays: Arrays) -> jax.Array:
        return apply(forward, arrays)["output"]

    def keep(arrays: Arrays) -> tuple[jax.Array, tuple[Arrays, Arrays]]:
        results = apply(forward, arrays)
        return results.pop("output"), (arrays, results)

    def pull_back(
        kept: tuple[Arrays, Arrays], gradient: jax.Array
    ) -> tuple[dict[str, jax.Array | None]]:
        arrays, results = kept
        operation = dataclasses.replace(backward, run=in_own_dtypes)
        found = apply(operation, {**arrays, **results, "gradient": gradient})
        return (
            {key: _placed(found[key], x) if key in found else None for key, x in arrays.items()},
        )

    call.defvjp(keep, pull_back)
    # In a shard_map, the derivative of this cast sums a shared weight's gradient over the devices.
    own = {key: jax.typeof(x).manual_axis_type.varying for key, x in arrays.items()}
    varying = frozenset().union(*own.values())
    return call(
        {
            key: jax.lax.pcast(x, tuple(varying - own[key]), to="varying")
            for key, x in arrays.items()
        }
    )


def _placed(gradient: jax.Array, array: jax.Array) -> jax.Array:
    sharding = jax.typeof(array).sharding
    return jax.reshard(gradient, sharding) if sharding.mesh.explicit_axes else gradient
