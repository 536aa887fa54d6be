"""The GEMM that sums over tokens."""

from typing import Any, Unpack

import torch
from torch import Tensor

from .. import _abi, _native
from .._recipes import TOKEN_UNIT
from ..errors import InvalidArgumentError
from ._buffers import check_out, check_tensor, check_type, plain, plain_format
from ._experts import TABLES, Routing, table_options
from ._operands import describe_activations, describe_weights, read_in_place
from ._ops import Op, no_result
from ._options import KERNEL_CHOICE, KernelChoice
from ._parts import operand_schema
from ._quantized import QuantizedTensor, as_operand, result_dtype
from ._work import Work

_CALL = "weight_gradient"


def weight_gradient(
    gradient: Tensor | QuantizedTensor,
    input: Tensor | QuantizedTensor,
    routing: Routing | None = None,
    *,
    dtype: torch.dtype | None = None,
    out: Tensor | None = None,
    accumulate: bool = False,
    **options: Unpack[KernelChoice],
) -> Tensor:
    """Multiplies the transpose of `gradient` [tokens, n] by `input` [tokens, k].

    Each is a 16-bit tensor, or is quantized with columnwise data, and has a multiple of 16 tokens.
    With a `routing`, whose tile size is 128 or 256, they have its padded rows with zeros as
    padding, as `quantize` gives with `gather_rows=routing.tokens()`. The result is then [experts,
    n, k], and zero for an expert with no tokens. It has `dtype`, by default that of the gradient's
    values; or it is written to `out`, or added to that.
    """
    operands: tuple[Any, ...] = ()
    for name, operand in (("gradient", gradient), ("input", input)):
        operands += as_operand(_CALL, name, _transposed(name, operand))
    if operands[0].shape[1] != operands[4].shape[1] or operands[0].shape[1] % TOKEN_UNIT:
        raise InvalidArgumentError(
            f"tilecast.torch.{_CALL}: gradient has shape {list(gradient.shape)} and input "
            f"{list(input.shape)}, but they need the same tokens, a multiple of {TOKEN_UNIT}"
        )
    tables, tile_size, experts = [], 0, 0
    if routing is not None:
        check_type(_CALL, "routing", routing, Routing)
        tables = [getattr(routing, name) for name in TABLES]
        tile_size, experts = routing.tile_size, routing.experts
    dtype = result_dtype(_CALL, gradient, dtype, out)
    plain_format(_CALL, dtype)
    given = KERNEL_CHOICE.given(f"tilecast.torch.{_CALL}", options)
    arguments = (*operands, tables, tile_size, experts, dtype, given)
    if out is not None:
        _into_op(out, accumulate, *arguments)
        return out
    if accumulate:
        raise InvalidArgumentError(
            f"tilecast.torch.{_CALL}: accumulate needs out, to which it adds"
        )
    return _op(*arguments)


def _transposed(name: str, operand: Tensor | QuantizedTensor) -> Tensor | QuantizedTensor:
    if isinstance(operand, QuantizedTensor):
        return operand.transposed()
    check_tensor(_CALL, name, operand, rank=2)
    return operand.flatten(0, -2).T


def _shape(arguments: tuple[Any, ...]) -> tuple[int, ...]:
    matrix, experts = (arguments[0].shape[0], arguments[4].shape[0]), arguments[10]
    return (experts, *matrix) if experts else matrix


def _allocate(*arguments: Any) -> Tensor:
    first: Tensor = arguments[0]
    return first.new_empty(_shape(arguments), dtype=arguments[11])


def _run(work: Work, *arguments: Any) -> Tensor:
    return _call(work, _allocate(*arguments), False, arguments)


def _run_into(work: Work, out: Tensor, accumulate: bool, *arguments: Any) -> None:
    check_out(_CALL, "out", out, _shape(arguments))
    work.wrote(_call(work, out, accumulate, arguments))


def _call(work: Work, out: Tensor, accumulate: bool, arguments: tuple[Any, ...]) -> Tensor:
    tables, tile_size, experts, _, options = arguments[8:]
    if arguments[0].shape[1] == 0:
        return out if accumulate else out.zero_()
    operands, config = read_in_place(arguments[:8], x_too=True)
    gradient = describe_activations(work, *operands[:4])
    tensors = gradient, describe_weights(_CALL, *operands[4:]), plain("out", out, written=True)
    config += [(_abi.OPTIONS["accumulate"], int(accumulate)), *KERNEL_CHOICE.config(_CALL, options)]
    if experts:
        config.append((_abi.OPTIONS["grouped_along_k"], 1))
        config += table_options(tile_size, dict(zip(TABLES, tables, strict=True)))
    work.add_workspace(config, _native.gemm_workspace_size(work.device, *tensors, config))
    work.call(_native.gemm, *tensors, config)
    return out


_ARGUMENTS = (
    f"{operand_schema('gradient')}, {operand_schema('input')}, "
    "Tensor[] tables, int tile_size, int experts, ScalarType dtype"
)
_op = Op(_CALL, _ARGUMENTS, "Tensor", _run, _allocate, KERNEL_CHOICE)
_into_op = Op(
    f"{_CALL}_into",
    f"Tensor(a!) out, bool accumulate, {_ARGUMENTS}",
    "()",
    _run_into,
    no_result,
    KERNEL_CHOICE,
    call=_CALL,
)
