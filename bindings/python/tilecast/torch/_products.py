"""Dense and grouped GEMMs."""

from typing import Any, Required, Unpack, overload

import torch
from torch import Tensor

from .. import _native
from .._layout import Shape, layout_of
from .._options import Options, check_scaling, is_gated
from ..errors import InvalidArgumentError
from ..formats import Format, _as_format
from ..language import BoundEpilogue
from ..language import Epilogue as OwnEpilogue
from ._buffers import check_out, check_rows, check_tensor, plain_format
from ._custom_formats import decoder_option
from ._epilogues import Site, WithEpilogue, bound_epilogue
from ._experts import (
    GATE_LAYOUT,
    TABLES,
    Routing,
    check_padded_rows,
    combine_op,
    route,
    table_options,
)
from ._operands import describe_activations, describe_weights, read_in_place
from ._ops import Op, Sources, no_result
from ._options import EPILOGUE, Epilogue
from ._parts import allocate, describe, logical_shape, named_parts, new_result, operand_schema, plan
from ._quantize import write_to
from ._quantize_call import add_scaling_slots
from ._quantized import QuantizedTensor, as_operand, assemble, result_dtype
from ._work import Work

Matrix = Tensor | QuantizedTensor


class _Plain(Epilogue, total=False):
    dtype: torch.dtype | None
    format: None
    out: Tensor | None


class _Quantized(Epilogue, total=False):
    format: Required[Format | str]
    out: QuantizedTensor | None


class _Fused(Epilogue, total=False):
    epilogue: Required[OwnEpilogue | BoundEpilogue]
    dtype: torch.dtype | None
    format: Format | str | None
    out: Matrix | None


@overload
def gemm(x: Matrix, weights: Matrix, **options: Unpack[_Plain]) -> Tensor: ...
@overload
def gemm(x: Matrix, weights: Matrix, **options: Unpack[_Quantized]) -> QuantizedTensor: ...
@overload
def gemm(x: Matrix, weights: Matrix, **options: Unpack[_Fused]) -> Any: ...
def gemm(
    x: Matrix,
    weights: Matrix,
    *,
    dtype: torch.dtype | None = None,
    format: Format | str | None = None,
    out: Matrix | None = None,
    epilogue: OwnEpilogue | BoundEpilogue | None = None,
    **options: Unpack[Epilogue],
) -> Any:
    """Multiplies `x` [..., k] by the transpose of `weights` [n, k], as `F.linear` does.

    The result has `dtype`, by default that of x's values, or is quantized to `format`. It is
    new, or is written to `out`, or with `accumulate=True` added to that. Only
    `activation_format` converts an operand; docs/formats.md lists the pairs that go together.

    An `epilogue` takes the place of the activation. Its extra outputs follow the result in a tuple.
    """
    return _multiply("gemm", x, weights, None, False, dtype, format, out, options, epilogue)


@overload
def grouped_gemm(
    x: Matrix,
    weights: Matrix,
    groups: Tensor | Routing,
    *,
    gather: bool = False,
    **options: Unpack[_Plain],
) -> Tensor: ...
@overload
def grouped_gemm(
    x: Matrix,
    weights: Matrix,
    groups: Routing,
    *,
    gather: bool = False,
    **options: Unpack[_Quantized],
) -> QuantizedTensor: ...
@overload
def grouped_gemm(
    x: Matrix,
    weights: Matrix,
    groups: Tensor | Routing,
    *,
    gather: bool = False,
    **options: Unpack[_Fused],
) -> Any: ...
def grouped_gemm(
    x: Matrix,
    weights: Matrix,
    groups: Tensor | Routing,
    *,
    gather: bool = False,
    dtype: torch.dtype | None = None,
    format: Format | str | None = None,
    out: Matrix | None = None,
    epilogue: OwnEpilogue | BoundEpilogue | None = None,
    **options: Unpack[Epilogue],
) -> Any:
    """Multiplies each group of rows by the transpose of its matrix in `weights` [groups, n, k].

    With a Routing as `groups` this is one kernel, and the result has the routing's padded rows, of
    which the padding holds anything. So has `x`; or, with `gather`, it has the tokens.

    With a tensor of each group's row count, the groups lie back to back in `x` [rows, k] and in
    the result, whose rows past the last group are zero. That takes a pass more over the result.

    To an `epilogue`, an operand of [groups, 1, width] has a row for each group. Operands with the
    result's rows, and extra outputs, need a Routing.
    """
    if isinstance(groups, Routing):
        return _multiply(
            "grouped_gemm", x, weights, groups, gather, dtype, format, out, options, epilogue
        )
    data = as_operand("grouped_gemm", "x", x)[0]
    matrices = as_operand("grouped_gemm", "weights", weights)[0].shape[0]
    check_counts("grouped_gemm", "x", data, "groups", groups, matrices)
    problem = None
    if gather or format is not None:
        problem = "gather and format need a Routing as groups, not counts"
    elif isinstance(out, Tensor) and out.device != data.device:
        problem = f"out is on {out.device}, but x is on {data.device}"
    if problem:
        raise InvalidArgumentError(f"tilecast.torch.grouped_gemm: {problem}")

    routing = route_counts(groups, data.shape[0])
    dtype = result_dtype("grouped_gemm", x, dtype, out)
    plain_format("grouped_gemm", dtype)
    # With no `out`, the option stays, and is refused.
    given = EPILOGUE.given("tilecast.torch.grouped_gemm", options)
    accumulate = out is not None and given.pop("accumulate", None)
    dtype = torch.float32 if accumulate else dtype
    padded = _multiply(
        "grouped_gemm", x, weights, routing, True, dtype, None, None, given, epilogue, False
    )
    assert isinstance(padded, Tensor)
    result = unpadded(padded, routing)
    if not isinstance(out, Tensor):
        return result
    check_out("grouped_gemm", "out", out, result.shape)
    return out.add_(result) if accumulate else out.copy_(result)


def module_gemm(
    sources: Sources | None, x: Tensor, weights: Matrix, dtype: torch.dtype, options: Options
) -> Tensor:
    """`gemm`, which repeated() can then run from the `sources`."""
    result: Tensor = _multiply(
        "gemm", x, weights, None, False, dtype, None, None, options, None, sources=sources
    )
    return result


def check_counts(
    call: str, rows_name: str, rows: Tensor, name: str, counts: Tensor, matrices: int
) -> None:
    check_tensor(call, name, counts)
    problem = None
    if rows.ndim != 2:
        problem = f"{rows_name} has {rows.ndim} dimensions, but must be [rows, k]"
    elif counts.shape != (matrices,) or counts.dtype not in (torch.int32, torch.int64):
        problem = (
            f"{name} is {counts.dtype} {list(counts.shape)}, but must be INT32 or INT64 "
            f"[{matrices}]: a count for each matrix of the weights"
        )
    elif counts.device != rows.device:
        problem = f"{name} is on {counts.device}, but {rows_name} is on {rows.device}"
    if problem:
        raise InvalidArgumentError(f"tilecast.torch.{call}: {problem}")


def route_counts(counts: Tensor, rows: int, tile_size: int = 64) -> Routing:
    """Each of the `rows`, which are sorted by expert, is a token with one slot."""
    ends = counts.clamp(min=0).cumsum(0)
    ids = torch.searchsorted(ends, torch.arange(rows, device=counts.device), right=True)
    return route(ids.unsqueeze(1), int(counts.shape[0]), tile_size=tile_size)


def unpadded(padded: Tensor, routing: Routing) -> Tensor:
    """Takes what route_counts() gave. Rows past the last expert are zeros."""
    ones = padded.new_ones(routing.inverse_map.shape)
    maps = routing.inverse_map, routing.route_map
    return combine_op(padded, *maps, ones, padded.dtype, "grouped_gemm")


def _multiply(
    call: str,
    x: Matrix,
    weights: Matrix,
    routing: Routing | None,
    gather: bool,
    dtype: torch.dtype | None,
    format: Format | str | None,
    out: Any,
    given: Options,
    epilogue: OwnEpilogue | BoundEpilogue | None,
    has_rows: bool = True,
    sources: Sources | None = None,
) -> Any:
    operands = *as_operand(call, "x", x), *as_operand(call, "weights", weights)
    check_tensor(call, "weights", operands[4], rank=2)
    if format is not None and dtype is not None:
        raise InvalidArgumentError(f"tilecast.torch.{call}: give dtype or format, but not both")
    dtype = result_dtype(call, x, dtype, out if format is None else None)
    whole_name = f"tilecast.torch.{call}"
    result = _as_format(whole_name, plain_format(call, dtype) if format is None else format)
    options = EPILOGUE.given(whole_name, given)
    if format is not None or "scale" in options or "amax" in options:
        check_scaling(whole_name, result, options, in_gemm=True)

    arguments: tuple[Any, ...] = (*operands, result._text)
    if routing is not None:
        tables = [routing.route_map, routing.inverse_map, *(getattr(routing, t) for t in TABLES)]
        arguments += (tables, routing.tile_size, routing.experts, gather)
    if out is None and options.get("accumulate"):
        raise InvalidArgumentError(f"{whole_name}: accumulate needs out, to which it adds")
    op, into, fused = _DENSE_OPS if routing is None else _GROUPED_OPS
    extras: list[Tensor] = []

    def write(parts: list[Tensor]) -> None:
        if epilogue is None:
            return into(parts, *arguments, options)
        bound = bound_epilogue(call, "epilogue", epilogue)
        extras.extend(fused(bound, parts, (*arguments, options), has_rows))

    if out is not None and format is not None:
        write_to(call, out, result, dtype, operands, options, write)
    elif out is not None:
        write([out])
    else:
        if epilogue is None:
            parts = op(*arguments, options, sources=sources)
        else:
            write([])
            count = 2 if result._scaling else 1
            parts, extras = extras[:count], extras[count:]
        out = parts[0] if format is None else assemble(result, dtype, parts)
        if result._scaling == "nvfp4":
            out.amax = options["amax"].clone()
    return (out, *extras) if extras else out


def _result_shape(arguments: tuple[Any, ...]) -> Shape:
    """Takes the arguments of either op."""
    x, weights, (_, *routing, options) = arguments[0], arguments[4], arguments[8:]
    rows = routing[0][0].shape if routing else x.shape[:-1]
    return (*rows, weights.shape[-2] // (2 if is_gated(options) else 1))


def _allocate(*arguments: Any) -> list[Tensor]:
    return allocate(arguments[0], plan(arguments[8], _result_shape(arguments), False))


def _check_routing(
    x: Tensor, weights: Shape, route_map: Tensor, inverse_map: Tensor, experts: int, gather: bool
) -> None:
    """The kernel skips the rows and experts that are missing, which would leave rows unwritten."""
    call = "grouped_gemm"
    if weights[:-2] != (experts,):
        raise InvalidArgumentError(
            f"tilecast.torch.{call}: weights has shape {list(weights)}, but the "
            f"routing is for {experts} experts, and needs [{experts}, n, k]"
        )
    if gather:
        check_rows(call, "the routing", inverse_map.shape[:-1], "x", x.shape[:-1])
    else:
        check_padded_rows(call, "x", x, route_map, "if x has the tokens, pass gather=True")


def _run(work: Work, *arguments: Any) -> list[Tensor]:
    result = new_result(work, arguments[0], arguments[8], _result_shape(arguments), False)
    parts = [*result.values()]
    scales = layout_of(arguments[8]).format.scale_layout
    if scales != "row-major" and (scales != "column-major" or parts[0].shape[:-1].numel() % 4):
        # A GEMM leaves the padding of scales alone, and a NaN there would spoil cuBLAS's sums.
        parts[1].as_strided([parts[1].numel()], [1]).view(torch.uint8).zero_()
        work.repeatable = False
    _call(work, result, arguments)
    return parts


def _run_into(work: Work, parts: list[Tensor], *arguments: Any) -> None:
    _call(work, named_parts(layout_of(arguments[8]).format, parts), arguments)
    work.wrote(*parts)


def _call(work: Work, result: dict[str, Tensor], arguments: tuple[Any, ...]) -> None:
    data, (text, *routing, options) = arguments[0], arguments[8:]
    call, layout = "grouped_gemm" if routing else "gemm", layout_of(text)
    needed = plan(text, _result_shape(arguments), False)
    for (name, part), (shape, _, _) in zip(result.items(), needed, strict=True):
        check_out(call, f"out.{name}" if layout.scale_dtype else "out", part, shape)
    output = describe(layout, result, written=True)
    add_scaling_slots(work, output, layout, options)
    operands = arguments[:8]
    config = [GATE_LAYOUT, *layout.options, *EPILOGUE.config(call, options)]
    if "activation_format" in options and (routing or layout.scale_dtype):
        # The result's format would also set the floor and the rounding of the activations' scales.
        raise InvalidArgumentError(
            f"tilecast.torch.{call}: activation_format is only for gemm with a result that is not "
            "quantized; quantize x first"
        )
    if not (
        is_gated(options) or options.keys() & {"orientation", "gemm_schedule", "activation_format"}
    ):
        operands, turned = read_in_place(operands, not routing and "token_scales" not in options)
        config += turned
    weights = describe_weights(call, *operands[4:])
    tensors = describe_activations(work, *operands[:4]), weights, output
    config += decoder_option(layout_of(arguments[7]))
    shape = logical_shape(arguments[4], layout_of(arguments[7]))
    if not routing and len(shape) != 2:
        raise InvalidArgumentError(
            f"tilecast.torch.gemm: weights has shape {list(shape)}, but must be [n, k]; "
            "grouped_gemm takes a matrix for each expert"
        )
    if routing:
        (route_map, inverse_map, *tables), tile_size, experts, gather = routing
        _check_routing(data, shape, route_map, inverse_map, experts, gather)
        named = dict(zip(TABLES, tables, strict=True))
        config += table_options(tile_size, {"route_map": route_map, **named} if gather else named)
    work.add_workspace(config, _native.gemm_workspace_size(work.device, *tensors, config))
    work.call(_native.batched_gemm if routing else _native.gemm, *tensors, config)


def _site(arguments: tuple[Any, ...]) -> Site:
    experts = arguments[4].shape[0] if arguments[4].ndim > 2 else 0
    return Site(_result_shape(arguments), is_gated(arguments[-1]), experts)


def _ops(name: str, arguments: str, call: str) -> tuple[Op[list[Tensor]], Op[None], WithEpilogue]:
    """The op that gives a new result, the one that writes to its first argument, and the rest."""
    with_out = f"Tensor(out!)[] out, {arguments}"
    return (
        Op(name, arguments, "Tensor[]", _run, _allocate, EPILOGUE, call=call),
        Op(f"{name}_into", with_out, "()", _run_into, no_result, EPILOGUE, call=name),
        WithEpilogue(name, arguments, EPILOGUE, _site, _allocate, _run, _run_into),
    )


_DENSE = f"{operand_schema('x')}, {operand_schema('weights')}, str format"
_GROUPED = f"{_DENSE}, Tensor[] tables, int tile_size, int experts, bool gather"
_DENSE_OPS = _ops("gemm", _DENSE, "gemm")
_GROUPED_OPS = _ops("grouped_gemm", _GROUPED, "grouped_gemm")
