"""Dense matrix products, and what grouped ones share with them."""

import dataclasses
import functools
import math
from typing import Any, Required, TypeAlias, Unpack, overload

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from .._layout import Shape
from .._options import is_gated
from ..errors import InvalidArgumentError
from ..formats import Format, _as_format
from . import _ffi, _options, _scaling
from ._array import Operand, QuantizedArray, assemble
from ._options import Epilogue, Factor, Settings
from ._partition import Arrays, Names, Operation, Shard, apply
from ._repacking import weights_operand
from ._storage import Storage

Matrix: TypeAlias = ArrayLike | QuantizedArray
_CALL = "tilecast.jax.gemm"


class _Quantized(Epilogue, total=False):
    format: Required[Format | str]
    scale: Factor | None
    amax: Factor | None
    shards: int | None


@overload
def gemm(
    x: Matrix, weights: Matrix, *, dtype: DTypeLike | None = None, **epilogue: Unpack[Epilogue]
) -> jax.Array: ...
@overload
def gemm(x: Matrix, weights: Matrix, **options: Unpack[_Quantized]) -> QuantizedArray: ...
def gemm(
    x: Matrix,
    weights: Matrix,
    *,
    dtype: DTypeLike | None = None,
    format: Format | str | None = None,
    scale: Factor | None = None,
    amax: Factor | None = None,
    shards: int | None = None,
    **epilogue: Unpack[Epilogue],
) -> jax.Array | QuantizedArray:
    """Multiplies `x` [..., k] by the transpose of `weights` [n, k].

    The result has `dtype`, by default that of x's values, or is quantized to `format`, with
    `scale`, `amax` and `shards` as in `quantize`. Operands are not converted; docs/formats.md lists
    the pairs that go together.
    """
    if dtype is not None and format is not None:
        raise InvalidArgumentError(f"{_CALL}: dtype and format are both given; give one of them")
    if isinstance(x, QuantizedArray) and x._stack_depth():
        given: dict[str, Any] = dict(
            dtype=dtype, format=format, scale=scale, amax=amax, shards=shards
        )
        each = functools.partial(gemm, weights=weights, **given, **epilogue)
        return jax.vmap(each)(Operand(_CALL, "x", x).value)
    x = x if isinstance(x, QuantizedArray) else jnp.asarray(x)
    output = _as_format(_CALL, result_dtype(_CALL, x, dtype) if format is None else format)
    arrays, settings = _options.EPILOGUE.split(_CALL, epilogue)
    arrays |= _scaling.given(_CALL, output, True, scale=scale, amax=amax)
    data = x.data if isinstance(x, QuantizedArray) else x
    if data is None:
        raise InvalidArgumentError(f"{_CALL}: x has only columnwise data, but needs rowwise data")
    storage = Storage.choose(_CALL, output, data, shards)
    parts = _gemm(x, weights, arrays, storage, settings)
    if format is None:
        result: jax.Array = parts["data"]
        return result
    # A copy, or else donating the result or the caller's array would delete the other.
    kept = {"amax": jnp.copy(arrays["amax"])} if "amax" in arrays else {}
    return assemble(storage, x.dtype, parts | kept)


def result_dtype(call: str, x: jax.Array | QuantizedArray, dtype: DTypeLike | None) -> str:
    name, dtype = ("x", x.dtype) if dtype is None else ("dtype", dtype)
    return _ffi.dtype_name(call, name, dtype)


def check_rank(call: str, operand: Operand, axes: str, stacked: bool = False) -> None:
    if len(operand.shape) != len(axes.split(",")) or operand.depth > stacked:
        raise InvalidArgumentError(
            f"{call}: {operand.name} has shape {list(operand.shape)}"
            + (", with scales for each matrix" if operand.depth else "")
            + f", but must be [{axes}]"
        )


def expert_options(call: str, arrays: Arrays, experts: int, name: str | None) -> dict[str, Names]:
    """Checks the factors, and names the axes of all that has one."""
    factors = {key: array for key, array in arrays.items() if key.startswith(("swiglu", "result"))}
    for key, array in factors.items():
        _options.check_shape(call, key, array.shape, (1,), (experts,))
    return {key: (name if key in factors and a.size > 1 else None,) for key, a in arrays.items()}


@dataclasses.dataclass(frozen=True)
class Product:
    """What dense and grouped products share: their shapes, and how they are cut."""

    call: str
    x: Operand
    weights: Operand
    options: Arrays
    storage: Storage
    settings: Settings

    def __post_init__(self) -> None:
        if self.x.shape[-1] != self.weights.shape[-1]:
            raise InvalidArgumentError(
                f"{self.call}: x has shape {list(self.x.shape)} and weights "
                f"{list(self.weights.shape)}, but their last axes must agree"
            )
        if "bias" in self.options:
            bias = self.options["bias"]
            _options.check_shape(self.call, "bias", bias.shape, self.weights.shape[:-1])

    @property
    def rows(self) -> tuple[str, ...]:
        return tuple(f"row{axis}" for axis in range(len(self.x.shape) - 1))

    @property
    def gated(self) -> bool:
        return is_gated(dict(self.settings))

    def output_shape(self, arrays: Arrays) -> Shape:
        n = self.weights.local_shape(arrays)[-2]
        return (*self.x.local_shape(arrays)[:-1], n // 2 if self.gated else n)

    def apply(self, run: Any, foldable: frozenset[str] = frozenset()) -> Arrays:
        arrays = self.x.arrays | self.weights.arrays | self.options
        *groups, _, _ = self.weights.shape
        channels = ("group",) * len(groups) + ("n",)
        operands = expert_options(self.call, self.options, math.prod(groups), None)
        operands |= self.x.names((*self.rows, "k")) | self.weights.names((*channels, "k"))
        if "bias" in arrays:
            operands["bias"] = channels
        results = self.storage.names((*self.rows, "n"))
        advice = dict.fromkeys(self.rows, self.storage.advice(self.call))
        cuts = self._cuts(arrays)
        return apply(Operation(self.call, run, operands, results, cuts, foldable, advice), arrays)

    def summed(self, shard: Shard, multiply: Any) -> Arrays:
        """`multiply` takes the storage of its result. Shards of k add up in FP32."""
        if not shard.axes(["k"]):
            return dict(multiply(self.storage))
        sums = shard.sum(multiply(Storage(Format("fp32")))["data"], ["k"])
        return {"data": sums.astype(_ffi.DTYPES[self.storage.layout.dtype])}

    def _cuts(self, arrays: Arrays) -> dict[str, int]:
        *x_rows, x_k = self.x.cuts()
        *_, weights_n, weights_k = self.weights.cuts()
        *output_rows, output_n = self.storage.cuts(self.output_shape(arrays), writing=True)
        n, k = self.weights.shape[-2:]
        settings = dict(self.settings)
        halves = self.gated and settings["gate_layout"].startswith("halves")
        activated = self.gated or "activation" in settings
        linear = not (activated or "bias" in arrays or self.storage.layout.scale_dtype)
        return {
            **dict(zip(self.rows, map(math.gcd, x_rows, output_rows), strict=True)),
            "n": 1 if halves or n % 16 else math.gcd(weights_n, output_n, n // 16),
            "k": math.gcd(x_k, weights_k, k // 32) if linear and k % 32 == 0 else 1,
            "group": 1,
        }


@functools.partial(jax.jit, static_argnums=(3, 4))
def _gemm(x: Matrix, weights: Matrix, options: Arrays, storage: Storage, settings: Settings) -> Any:
    left, right = Operand(_CALL, "x", x), weights_operand(_CALL, "weights", weights)
    check_rank(_CALL, right, "n, k")
    product = Product(_CALL, left, right, options, storage, settings)

    def run(shard: Shard, arrays: Arrays) -> Arrays:
        def call(output: _ffi.Tensor, own: _ffi.Options) -> Arrays:
            config = {**own, **_options.config(settings, arrays)}
            return _ffi.call(
                "gemm", left.tensor(arrays), right.tensor(arrays), output, config=config
            )

        def multiply(output: Storage) -> Arrays:
            cells = _scaling.slots(output, arrays)
            return output.write(product.output_shape(arrays), call, cells, leaves_padding=True)

        return product.summed(shard, multiply)

    return product.apply(run, left.foldable if storage.flat else frozenset())
