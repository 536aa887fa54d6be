"""A whole mixture-of-experts layer."""

import functools
import math
from typing import Unpack

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from .._layout import Part
from .._options import check_calibrations, is_gated
from . import _ffi, _options
from ._array import Operand, QuantizedArray
from ._grouped import as_indices, expert_weights
from ._options import MoeOptions, Settings
from ._partition import Arrays, Operation, Shard, apply
from ._products import Matrix, check_rank, expert_options, result_dtype

_CALL = "tilecast.jax.moe"


def moe(
    x: Matrix,
    expert_ids: ArrayLike,
    routing_weights: ArrayLike,
    fc1_weights: Matrix,
    fc2_weights: Matrix,
    *,
    dtype: DTypeLike | None = None,
    **options: Unpack[MoeOptions],
) -> jax.Array:
    """Routes, multiplies, applies SwiGLU or `activation`, multiplies again, and sums by weight.

    `x` and the result are [tokens, hidden], `expert_ids` and `routing_weights` [tokens, top_k],
    `fc1_weights` [experts, 2 * intermediate, hidden], and `fc2_weights` [experts, hidden,
    intermediate]. An id outside the experts, such as -1, adds nothing. With an activation that is
    not gated, `fc1_weights` is [experts, intermediate, hidden].
    """
    x = x if isinstance(x, QuantizedArray) else jnp.asarray(x)
    arrays, settings = _options.MOE_OPTIONS.split(_CALL, options)
    is_quantized = isinstance(x, QuantizedArray) and bool(x.format._scaling)
    check_calibrations(_CALL, arrays | dict(settings), is_quantized)
    arrays["ids"] = as_indices(_CALL, "expert_ids", expert_ids)
    arrays["weights"] = jnp.asarray(routing_weights)
    _ffi.dtype_name(_CALL, "routing_weights", arrays["weights"].dtype)
    name = result_dtype(_CALL, x, dtype)
    result: jax.Array = _moe(x, fc1_weights, fc2_weights, arrays, name, settings)
    return result


@functools.partial(jax.jit, static_argnums=(4, 5))
def _moe(
    x: Matrix,
    fc1_weights: Matrix,
    fc2_weights: Matrix,
    given: Arrays,
    dtype: str,
    settings: Settings,
) -> jax.Array:
    source = Operand(_CALL, "x", x)
    check_rank(_CALL, source, "tokens, hidden")
    fc1 = expert_weights(_CALL, "fc1_weights", fc1_weights)
    fc2 = expert_weights(_CALL, "fc2_weights", fc2_weights)
    tokens, hidden = source.shape
    experts, width, _ = fc1.shape
    width //= 2 if is_gated(dict(settings), in_moe=True) else 1
    slots = (tokens, *(given["ids"].shape[-1:] or [1]))
    _options.check_shape(_CALL, "expert_ids", given["ids"].shape, slots)
    _options.check_shape(_CALL, "routing_weights", given["weights"].shape, slots)
    _options.check_shape(_CALL, "fc2_weights", fc2.shape, (experts, hidden, width))

    operands = expert_options(_CALL, given, experts, "expert")
    operands |= dict.fromkeys(("ids", "weights"), ("token", None)) | source.names(
        ("token", "whole")
    )
    for weights, bias in ((fc1, "bias"), (fc2, "fc2_bias")):
        operands |= weights.names(("expert", "whole", "whole"))
        if bias in given:
            _options.check_shape(_CALL, bias, given[bias].shape, weights.shape[:2])
            operands[bias] = ("expert", None)

    def run(shard: Shard, arrays: Arrays) -> Arrays:
        """A shard of the experts skips the ids of the others, and the shards add up in FP32."""
        axes = shard.axes(["expert"])
        ids = arrays["ids"] - jnp.int32(shard.index(["expert"]) * fc1.local_shape(arrays)[0])
        output = _ffi.Result("output", Part("fp32" if axes else dtype, source.local_shape(arrays)))
        config = {**_options.config(settings, arrays), **_ffi.options(all_experts=experts)}
        routed = source.tensor(arrays), ids, arrays["weights"]
        layers = fc1.tensor(arrays), fc2.tensor(arrays)
        sums = _ffi.call("moe", *routed, *layers, output, config=config)["output"]
        return {"output": shard.sum(sums, ["expert"]).astype(_ffi.DTYPES[dtype])}

    # Experts choose first: if they share a mesh axis with the tokens, those are cheaper to gather.
    cuts = {"expert": math.gcd(fc1.cuts()[0], fc2.cuts()[0]), "token": source.cuts()[0], "whole": 1}
    operation = Operation(_CALL, run, operands, {"output": ("token", None)}, cuts)
    return apply(operation, source.arrays | fc1.arrays | fc2.arrays | given)["output"]
