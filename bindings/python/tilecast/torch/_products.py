"""Dense and grouped matrix products."""

from typing import Any, Unpack, overload

import torch
from torch import Tensor

from .. import _native
from .._layout import Shape, layout_of
from ..errors import InvalidArgumentError
from ..formats import Format, _as_format
from ._buffers import check_rows, check_tensor, plain_format
from ._experts import (
    DEFAULT_GATE_LAYOUT,
    TABLES,
    Routing,
    check_padded_rows,
    combine_op,
    route,
    table_options,
)
from ._operands import describe_activations, describe_weights
from ._ops import Op
from ._options import EPILOGUE, Epilogue, Options
from ._parts import allocate, describe, logical_shape, new_result, operand_schema, plan
from ._quantize_call import add_scaling_slots, check_scaling, computes_amax
from ._quantized import QuantizedTensor, as_operand, assemble, values_dtype
from ._work import Work

Matrix = Tensor | QuantizedTensor


@overload
def gemm(
    x: Matrix,
    weights: Matrix,
    *,
    dtype: torch.dtype | None = None,
    format: None = None,
    **epilogue: Unpack[Epilogue],
) -> Tensor: ...
@overload
def gemm(
    x: Matrix, weights: Matrix, *, format: Format | str, **epilogue: Unpack[Epilogue]
) -> QuantizedTensor: ...
def gemm(
    x: Matrix,
    weights: Matrix,
    *,
    dtype: torch.dtype | None = None,
    format: Format | str | None = None,
    **epilogue: Unpack[Epilogue],
) -> Matrix:
    """Multiplies `x` [..., k] by the transpose of `weights` [n, k], as `F.linear` does.

    The result has `dtype`, by default that of x's values, or is quantized to `format`. Operands
    are not converted; docs/formats.md lists the pairs that go together.
    """
    return _multiply("gemm", x, weights, None, False, dtype, format, epilogue)


@overload
def grouped_gemm(
    x: Matrix,
    weights: Matrix,
    groups: Tensor | Routing,
    *,
    gather: bool = False,
    dtype: torch.dtype | None = None,
    format: None = None,
    **epilogue: Unpack[Epilogue],
) -> Tensor: ...
@overload
def grouped_gemm(
    x: Matrix,
    weights: Matrix,
    groups: Routing,
    *,
    gather: bool = False,
    format: Format | str,
    **epilogue: Unpack[Epilogue],
) -> QuantizedTensor: ...
def grouped_gemm(
    x: Matrix,
    weights: Matrix,
    groups: Tensor | Routing,
    *,
    gather: bool = False,
    dtype: torch.dtype | None = None,
    format: Format | str | None = None,
    **epilogue: Unpack[Epilogue],
) -> Matrix:
    """Multiplies each group of rows by the transpose of its matrix in `weights` [groups, n, k].

    With a Routing as `groups` this is one kernel, and the result has the routing's padded rows, of
    which the padding holds anything. So has `x`; or, with `gather`, it has the tokens.

    With a tensor of each group's row count, the groups lie back to back in `x` [rows, k] and in
    the result, whose rows past the last group are zero. That takes a pass more over the result.
    """
    if isinstance(groups, Routing):
        return _multiply("grouped_gemm", x, weights, groups, gather, dtype, format, epilogue)
    check_tensor("grouped_gemm", "groups", groups)
    data = as_operand("grouped_gemm", "x", x)[0]
    matrices = as_operand("grouped_gemm", "weights", weights)[0].shape[0]
    problem = None
    if gather or format is not None:
        problem = "gather and format need a Routing as groups, not counts"
    elif data.ndim != 2:
        problem = f"x has {data.ndim} dimensions, but must be [rows, k]"
    elif groups.shape != (matrices,) or groups.dtype not in (torch.int32, torch.int64):
        problem = (
            f"groups is {groups.dtype} {list(groups.shape)}, but must be INT32 or INT64 "
            f"[{matrices}]: a count for each matrix of the weights"
        )
    elif groups.device != data.device:
        problem = f"groups is on {groups.device}, but x is on {data.device}"
    if problem:
        raise InvalidArgumentError(f"tilecast.torch.grouped_gemm: {problem}")

    rows = data.shape[0]
    ends = groups.clamp(min=0).cumsum(0)
    ids = torch.searchsorted(ends, torch.arange(rows, device=data.device), right=True)
    routing = route(ids.unsqueeze(1), matrices)
    padded = _multiply("grouped_gemm", x, weights, routing, True, dtype, None, epilogue)
    assert isinstance(padded, Tensor)
    ones = padded.new_ones((rows, 1))
    return combine_op(
        padded, routing.inverse_map, routing.route_map, ones, padded.dtype, "grouped_gemm"
    )


def _multiply(
    call: str,
    x: Matrix,
    weights: Matrix,
    routing: Routing | None,
    gather: bool,
    dtype: torch.dtype | None,
    format: Format | str | None,
    epilogue: Options,
) -> Matrix:
    operands = *as_operand(call, "x", x), *as_operand(call, "weights", weights)
    check_tensor(call, "weights", operands[4], rank=2)
    if format is not None and dtype is not None:
        raise InvalidArgumentError(f"tilecast.torch.{call}: give dtype or format, but not both")
    dtype = values_dtype(x) if dtype is None else dtype
    result = _as_format(
        f"tilecast.torch.{call}", plain_format(call, dtype) if format is None else format
    )
    options = EPILOGUE.given(call, epilogue)
    check_scaling(call, result, options)
    if computes_amax(result, options):
        raise InvalidArgumentError(
            f"tilecast.torch.{call}: a GEMM cannot know its amax in advance, so {result.name} "
            f"needs {'amax' if result.name == 'nvfp4' else 'scale or amax'}"
        )

    if routing is None:
        parts = _gemm_op(*operands, result._text, options)
    else:
        tables = [
            routing.route_map,
            routing.inverse_map,
            *(getattr(routing, name) for name in TABLES),
        ]
        parts = _grouped_gemm_op(
            *operands, result._text, tables, routing.tile_size, routing.experts, gather, options
        )
    if format is None:
        return parts[0]
    quantized = assemble(result, dtype, parts)
    if result.name == "nvfp4":
        quantized.amax = options["amax"].clone()
    return quantized


def _result_shape(arguments: tuple[Any, ...]) -> Shape:
    """Takes the arguments of either op."""
    x, weights, (_, *routing, options) = arguments[0], arguments[4], arguments[8:]
    rows = routing[0][0].shape if routing else x.shape[:-1]
    return (*rows, weights.shape[-2] // (2 if options.get("swiglu") else 1))


def _allocate(*arguments: Any) -> list[Tensor]:
    return allocate(arguments[0], plan(arguments[8], _result_shape(arguments), False))


def _check_routing(
    x: Tensor, weights: Tensor, route_map: Tensor, inverse_map: Tensor, experts: int, gather: bool
) -> None:
    """The kernel skips the rows and experts that are missing, which would leave rows unwritten."""
    call = "grouped_gemm"
    if weights.shape[:-2] != (experts,):
        raise InvalidArgumentError(
            f"tilecast.torch.{call}: weights has shape {list(logical_shape(weights))}, but the "
            f"routing is for {experts} experts, and needs [{experts}, n, k]"
        )
    if gather:
        check_rows(call, "the routing", inverse_map.shape[:-1], "x", x.shape[:-1])
    else:
        check_padded_rows(call, "x", x, route_map, "if x has the tokens, pass gather=True")


def _run(work: Work, *arguments: Any) -> list[Tensor]:
    data, (text, *routing, options) = arguments[0], arguments[8:]
    layout = layout_of(text)
    result = new_result(work, data, text, _result_shape(arguments), False)
    parts = [*result.values()]
    output = describe(layout, result.items())
    add_scaling_slots(work, output, layout, options)
    weights = describe_weights("grouped_gemm" if routing else "gemm", *arguments[4:8])
    tensors = describe_activations(work, *arguments[:4]), weights, output
    config = [DEFAULT_GATE_LAYOUT, *layout.options, *EPILOGUE.config(options)]
    scales = layout.format.scale_layout
    if scales != "row-major" and (scales != "column-major" or parts[0].shape[:-1].numel() % 4):
        # A product leaves the padding of scales alone, and a NaN there would spoil cuBLAS's sums.
        parts[1].as_strided([parts[1].numel()], [1]).view(torch.uint8).zero_()
        work.repeatable = False
    if routing:
        (route_map, inverse_map, *tables), tile_size, experts, gather = routing
        _check_routing(data, arguments[4], route_map, inverse_map, experts, gather)
        named = dict(zip(TABLES, tables, strict=True))
        config += table_options(tile_size, {"route_map": route_map, **named} if gather else named)
    if layout_of(arguments[3]).scale_dtype in ("e8m0", "e4m3"):
        work.add_workspace(config, _native.gemm_workspace_size(work.device, *tensors, config))
    work.call(_native.batched_gemm if routing else _native.gemm, *tensors, config)
    return parts


_ARGUMENTS = f"{operand_schema('x')}, {operand_schema('weights')}, str format"
_gemm_op = Op(
    "gemm", _ARGUMENTS, "Tensor[]", _run, _allocate, EPILOGUE, call="gemm (which Linear calls)"
)
_grouped_gemm_op = Op(
    "grouped_gemm",
    f"{_ARGUMENTS}, Tensor[] tables, int tile_size, int experts, bool gather",
    "Tensor[]",
    _run,
    _allocate,
    EPILOGUE,
)
