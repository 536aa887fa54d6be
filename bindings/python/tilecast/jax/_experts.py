"""A whole mixture-of-experts layer."""

import functools
import math
from typing import Unpack

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from .._layout import Part
from ..errors import InvalidArgumentError
from . import _ffi, _options
from ._array import Operand, QuantizedArray
from ._grouped import as_indices, expert_weights
from ._options import MoeOptions, Settings
from ._partition import Arrays, Operation, Shard, apply
from ._products import Matrix, check_rank, expert_options, result_dtype
from ._storage import Storage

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
    """Routes, multiplies, applies SwiGLU, multiplies again, and sums by routing weight.

    `x` and the result are [tokens, hidden], `expert_ids` and `routing_weights` [tokens, top_k],
    `fc1_weights` [experts, 2 * intermediate, hidden], and `fc2_weights` [experts, hidden,
    intermediate]. An id outside the experts, such as -1, adds nothing.
    """
    x = x if isinstance(x, QuantizedArray) else jnp.asarray(x)
    arrays, settings = _options.split(_CALL, MoeOptions, options)
    _check_calibrations(x, options)
    arrays["ids"] = as_indices(_CALL, "expert_ids", expert_ids)
    arrays["weights"] = jnp.asarray(routing_weights)
    _ffi.dtype_name(_CALL, "routing_weights", arrays["weights"].dtype, _ffi.PLAIN)
    result: jax.Array = _moe(
        x, fc1_weights, fc2_weights, arrays, result_dtype(_CALL, x, dtype), settings
    )
    return result


def _check_calibrations(x: Matrix, options: MoeOptions) -> None:
    format = options.get("moe_format")
    if format not in ("fp8-tensor", "nvfp4"):
        return
    is_quantized = isinstance(x, QuantizedArray) and Storage(x.format).layout.scale_dtype
    needed = ["fc2_calibration"] if is_quantized else ["fc1_calibration", "fc2_calibration"]
    if missing := [name for name in needed if options.get(name) is None]:
        raise InvalidArgumentError(
            f"{_CALL}: moe_format is {format!r}, which needs {' and '.join(missing)}: the "
            f"{'amax' if format == 'nvfp4' else 'scale'} of a GEMM's activations"
        )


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
    experts, gated, _ = fc1.shape
    slots = (tokens, *(given["ids"].shape[-1:] or [1]))
    _options.check_shape(_CALL, "expert_ids", given["ids"].shape, slots)
    _options.check_shape(_CALL, "routing_weights", given["weights"].shape, slots)
    _options.check_shape(_CALL, "fc2_weights", fc2.shape, (experts, hidden, gated // 2))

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
        tensors = (
            source.tensor(arrays),
            ids,
            arrays["weights"],
            fc1.tensor(arrays),
            fc2.tensor(arrays),
        )
        sums = _ffi.call("moe", *tensors, output, config=config)["output"]
        return {"output": shard.sum(sums, ["expert"]).astype(_ffi.DTYPES[dtype])}

    # Experts choose first: if they share a mesh axis with the tokens, those are cheaper to gather.
    cuts = {"expert": math.gcd(fc1.cuts()[0], fc2.cuts()[0]), "token": source.cuts()[0], "whole": 1}
    operation = Operation(_CALL, run, operands, {"output": ("token", None)}, cuts)
    return apply(operation, source.arrays | fc1.arrays | fc2.arrays | given)["output"]
