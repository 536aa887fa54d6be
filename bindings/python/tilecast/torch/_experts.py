"""A mixture-of-experts layer, and its routing and combine by themselves."""

from dataclasses import dataclass
from typing import Any, Unpack, overload

import torch
from torch import Tensor

from .. import _abi, _native
from .._options import DEFAULT_GATE_LAYOUT, Options, check_calibrations
from ..errors import InvalidArgumentError
from ..language import BoundEpilogue, Epilogue
from ._buffers import check_out, check_tensor, check_type, plain, plain_format
from ._epilogues import Site, WithEpilogue, bound_epilogue
from ._operands import describe_activations, describe_weights
from ._ops import Op, Sources, no_result
from ._options import MOE_OPTIONS, MoeOptions
from ._parts import logical_shape, operand_schema
from ._quantized import QuantizedTensor, as_operand, result_dtype
from ._work import Work

GATE_LAYOUT = _abi.OPTIONS["gate_layout"], _abi.CHOICES["gate_layout"][DEFAULT_GATE_LAYOUT]
TABLES = ("tile_batches", "tile_limits", "live_tiles", "padded_rows")


@dataclass(eq=False)
class Routing:
    """Tokens' slots sorted by expert, with each expert's rows padded to whole tiles.

    The tensors are INT32, and docs/c-api.md describes them.
    """

    tile_size: int
    #: This rank's.
    experts: int
    #: [tokens, top_k]: the padded row of each slot, or -1 if it is skipped.
    inverse_map: Tensor
    #: [padded rows]: the token of each.
    route_map: Tensor
    tile_batches: Tensor
    tile_limits: Tensor
    live_tiles: Tensor
    padded_rows: Tensor

    def slots(self) -> Tensor:
        """[padded rows]: token * top_k + rank for each, and -1 for padding."""
        rows = self.inverse_map.flatten()
        # The last entry takes the skipped slots, whose row is -1.
        slots = rows.new_full((self.route_map.shape[0] + 1,), -1)
        slots[rows] = torch.arange(rows.shape[0], dtype=rows.dtype, device=rows.device)
        return slots[:-1]

    def tokens(self) -> Tensor:
        """The route map, with -1 for padding."""
        return self.slots() // self.inverse_map.shape[-1]


@overload
def moe(
    x: Tensor | QuantizedTensor,
    expert_ids: Tensor,
    routing_weights: Tensor,
    fc1_weights: Tensor | QuantizedTensor,
    fc2_weights: Tensor | QuantizedTensor,
    *,
    dtype: torch.dtype | None = None,
    out: Tensor | None = None,
    **options: Unpack[MoeOptions],
) -> Tensor: ...
@overload
def moe(
    x: Tensor | QuantizedTensor,
    expert_ids: Tensor,
    routing_weights: Tensor,
    fc1_weights: Tensor | QuantizedTensor,
    fc2_weights: Tensor | QuantizedTensor,
    *,
    activation: Epilogue | BoundEpilogue,
    **options: Any,
) -> Tensor: ...
def moe(
    x: Tensor | QuantizedTensor,
    expert_ids: Tensor,
    routing_weights: Tensor,
    fc1_weights: Tensor | QuantizedTensor,
    fc2_weights: Tensor | QuantizedTensor,
    *,
    dtype: torch.dtype | None = None,
    out: Tensor | None = None,
    **options: Any,
) -> Tensor:
    """Runs a whole layer, with no wait for the device.

    `x` and the result are [tokens, hidden], `expert_ids` and `routing_weights` [tokens, top_k],
    `fc1_weights` [experts, 2 * intermediate, hidden], and `fc2_weights` [experts, hidden,
    intermediate]. An id outside this rank's experts, such as -1, adds nothing. The activation is
    SwiGLU unless one is given; if that is not gated, `fc1_weights` has half the rows. It may be an
    epilogue, to which an operand of [experts, 1, width] has a row for each expert. The result is
    new, or is written to `out`, which may be `x`.
    """
    return run_moe(x, expert_ids, routing_weights, fc1_weights, fc2_weights, dtype, out, options)


def run_moe(
    x: Tensor | QuantizedTensor,
    expert_ids: Tensor,
    routing_weights: Tensor,
    fc1_weights: Tensor | QuantizedTensor,
    fc2_weights: Tensor | QuantizedTensor,
    dtype: torch.dtype | None,
    out: Tensor | None,
    options: Options,
    sources: Sources | None = None,
) -> Tensor:
    operands = layer_operands("moe", x, fc1_weights, fc2_weights)
    check_tensor("moe", "expert_ids", expert_ids)
    check_tensor("moe", "routing_weights", routing_weights)
    dtype = result_dtype("moe", x, dtype, out)
    plain_format("moe", dtype)
    own = options.get("activation")
    is_own = isinstance(own, Epilogue | BoundEpilogue)
    given = MOE_OPTIONS.given(
        "tilecast.torch.moe", {**options, "activation": None} if is_own else options
    )
    if "moe_format" in given:
        check_calibrations("tilecast.torch.moe", given, operands[0].itemsize == 1)
    if is_own:
        arguments = *operands, expert_ids, routing_weights, dtype, given
        bound = bound_epilogue("moe", "activation", own)
        made = _moe_with_epilogue(bound, [] if out is None else [out], arguments, has_rows=False)
        return made[0] if out is None else out
    if out is None:
        return _moe_op(*operands, expert_ids, routing_weights, dtype, given, sources=sources)
    _moe_into_op(out, *operands, expert_ids, routing_weights, dtype, given, sources=sources)
    return out


def route(
    expert_ids: Tensor, experts: int, *, tile_size: int = 64, first_expert: int = 0
) -> Routing:
    """Sorts `expert_ids` [tokens, top_k] for `grouped_gemm` and `combine`.

    This rank has the `experts` from `first_expert` on, and other ids are skipped. `tile_size` is a
    multiple of 8 up to 256; about an expert's mean rows is best.
    """
    check_tensor("route", "expert_ids", expert_ids)
    check_type("route", "experts", experts, int)
    check_type("route", "tile_size", tile_size, int)
    if not (1 <= experts <= 4096 and 8 <= tile_size <= 256):
        raise InvalidArgumentError(
            f"tilecast.torch.route: experts is {experts} and tile_size {tile_size}, but they must "
            "be 1 to 4096 and 8 to 256"
        )
    return Routing(tile_size, experts, *_route_op(expert_ids, experts, tile_size, first_expert))


def combine(
    rows: Tensor, routing: Routing, routing_weights: Tensor, *, dtype: torch.dtype | None = None
) -> Tensor:
    """Gives each token the sum of its slots' `rows`, times `routing_weights` [tokens, top_k]."""
    check_tensor("combine", "rows", rows, rank=2)
    check_type("combine", "routing", routing, Routing)
    check_tensor("combine", "routing_weights", routing_weights)
    dtype = rows.dtype if dtype is None else dtype
    plain_format("combine", dtype)
    return combine_op(
        rows, routing.inverse_map, routing.route_map, routing_weights, dtype, "combine"
    )


def check_padded_rows(call: str, name: str, rows: Tensor, route_map: Tensor, hint: str) -> None:
    if rows.shape[:-1].numel() != route_map.numel():
        raise InvalidArgumentError(
            f"tilecast.torch.{call}: {name} has {list(rows.shape[:-1])} rows, but the routing has "
            f"{route_map.numel()} padded rows; {hint}"
        )


def table_options(tile_size: int, tables: dict[str, Tensor]) -> _abi.Config:
    config: _abi.Config = [(_abi.OPTIONS["tile_size"], tile_size)]
    return config + [(_abi.OPTIONS[name], plain(name, table)) for name, table in tables.items()]


def layer_operands(
    call: str,
    x: Tensor | QuantizedTensor,
    fc1_weights: Tensor | QuantizedTensor,
    fc2_weights: Tensor | QuantizedTensor,
) -> tuple[Any, ...]:
    """The first twelve arguments of a layer's ops."""
    return (
        *as_operand(call, "x", x),
        *as_operand(call, "fc1_weights", fc1_weights),
        *as_operand(call, "fc2_weights", fc2_weights),
    )


def describe_layer_operands(work: Work, arguments: tuple[Any, ...]) -> tuple[Any, Any, Any]:
    x = describe_activations(work, *arguments[:4])
    fc1, fc2 = (describe_weights("moe", *arguments[at : at + 4]) for at in (4, 8))
    return x, fc1, fc2


def allocate_layer(x: Tensor, *arguments: Any) -> Tensor:
    *_, dtype, _ = arguments
    return x.new_empty(logical_shape(x), dtype=dtype)


def _moe(work: Work, *arguments: Any) -> Tensor:
    return _call_moe(work, allocate_layer(*arguments), arguments)


def _moe_into(work: Work, out: Tensor, *arguments: Any) -> None:
    check_out("moe", "out", out, logical_shape(arguments[0]))
    work.wrote(_call_moe(work, out, arguments))


def _call_moe(work: Work, out: Tensor, arguments: tuple[Any, ...]) -> Tensor:
    x, fc1, fc2 = describe_layer_operands(work, arguments)
    expert_ids, routing_weights, _, options = arguments[12:]
    ids = plain("expert_ids", expert_ids.contiguous())
    tensors = x, ids, plain("routing_weights", routing_weights), fc1, fc2, plain("out", out, True)
    config = [GATE_LAYOUT, *MOE_OPTIONS.config("moe", options)]
    work.add_workspace(config, _native.moe_workspace_size(work.device, *tensors, config))
    work.call(_native.moe, *tensors, config)
    return out


def _site_in_layer(arguments: tuple[Any, ...]) -> Site:
    fc1, gated = arguments[4], bool(arguments[-1].get("gated"))
    check_tensor("moe", "fc1_weights", fc1, rank=3)
    return Site((2, fc1.shape[-2] // (1 + gated)), gated, fc1.shape[0])


def _allocate_routing(ids: Tensor, experts: int, tile_size: int, first_expert: int) -> list[Tensor]:
    # Room for any routing, even where a token names an expert twice.
    slots = ids.numel()
    tiles = (slots + torch.sym_min(slots, experts) * (tile_size - 1)) // tile_size
    shapes = ids.shape, (tiles * tile_size,), (tiles,), (tiles,), (1,), (1,)
    return [ids.new_empty(shape, dtype=torch.int32) for shape in shapes]


def _route(
    work: Work, expert_ids: Tensor, experts: int, tile_size: int, first_expert: int
) -> list[Tensor]:
    inverse_map, *tables = _allocate_routing(expert_ids, experts, tile_size, first_expert)
    config = table_options(tile_size, dict(zip(("route_map", *TABLES), tables, strict=True)))
    config.append((_abi.OPTIONS["first_expert"], first_expert))
    ids = plain("expert_ids", expert_ids.contiguous())
    work.add_workspace(config, _native.moe_route_workspace_size(work.device, ids, experts))
    work.call(_native.moe_route, ids, experts, plain("inverse_map", inverse_map), config)
    return [inverse_map, *tables]


def _allocate_sums(rows: Tensor, inverse_map: Tensor, *arguments: Any) -> Tensor:
    *_, dtype, _ = arguments
    return rows.new_empty((*inverse_map.shape[:-1], rows.shape[-1]), dtype=dtype)


def _combine(work: Work, *arguments: Any) -> Tensor:
    rows, inverse_map, route_map, weights, _, call = arguments
    check_padded_rows(
        call, "rows", rows, route_map, "pass what grouped_gemm gave with this routing"
    )
    output = _allocate_sums(*arguments)
    read = plain("rows", rows), plain("inverse_map", inverse_map), plain("routing_weights", weights)
    work.call(_native.moe_combine, *read, plain("output", output), [])
    return output


_LAYER = ", ".join(map(operand_schema, ("x", "fc1", "fc2")))
_LAYER += ", Tensor expert_ids, Tensor routing_weights, ScalarType dtype"
_moe_op = Op("moe", _LAYER, "Tensor", _moe, allocate_layer, MOE_OPTIONS, call="moe")
_moe_into_op = Op(
    "moe_into", f"Tensor(a!) out, {_LAYER}", "()", _moe_into, no_result, MOE_OPTIONS, call="moe"
)
_moe_with_epilogue = WithEpilogue(
    "moe",
    _LAYER,
    MOE_OPTIONS,
    _site_in_layer,
    lambda *arguments: [allocate_layer(*arguments)],
    lambda *arguments: [_moe(*arguments)],
    lambda work, out, *arguments: _moe_into(work, out[0], *arguments),
)
_route_op = Op(
    "route",
    "Tensor expert_ids, int experts, int tile_size, int first_expert",
    "Tensor[]",
    _route,
    _allocate_routing,
)
combine_op = Op(
    "combine",
    "Tensor rows, Tensor inverse_map, Tensor route_map, Tensor routing_weights, "
    "ScalarType dtype, str call",
    "Tensor",
    _combine,
    _allocate_sums,
)
