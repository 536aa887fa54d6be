"""Makes a rank's experts from the checkpoint's tensors.

Tensor parallelism may divide the intermediate channels in any way, as the ranks' results are added.
So each rank takes whole blocks of them, in the order in which the down projection has its columns.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._layout import ceil_div
from ..errors import FileError
from ..formats import Format
from ..torch._buffers import PLAIN_FORMATS
from ..torch._checkpoints.encoded import Encoded
from ..torch._checkpoints.stored import Stored
from ..torch._models.integer_placement import same_order
from ..torch._models.rows import Piece
from ..torch._quantized import QuantizedTensor
from ..torch.modules._experts import Experts
from ..torch.modules._weights import quantize_weight
from ._loading import Loading
from ._shards import COLUMN_UNIT, Target, allocated, picked


@dataclass
class Sources:
    prefix: str
    #: This rank's.
    experts: int
    #: The parts of "w1" (the gate), "w3" (up) or "w2" (down) of one of this rank's experts.
    matrices: dict[tuple[int, str], dict[str, Tensor]] = field(default_factory=dict)
    #: Tensors with all experts' matrices, by the ends of their names.
    stacks: dict[str, Tensor] = field(default_factory=dict)
    #: Whether those are only this rank's share.
    is_cut: bool = False
    #: Otherwise, where in them each of this rank's experts is.
    places: Mapping[int, int] = field(default_factory=dict)


class Matrix(NamedTuple):
    piece: Piece
    bias: Tensor | None

    @property
    def order(self) -> Tensor | None:
        return self.piece.stored.order(self.piece.start)

    def halves(self) -> "list[Matrix]":
        name, stored, start, stop = self.piece
        half = (stop - start) // 2
        return [
            Matrix(
                Piece(name, stored, start + at, start + at + half),
                None if self.bias is None else self.bias[at : at + half],
            )
            for at in (0, half)
        ]


def _separate_matrices(loading: Loading, sources: Sources, gated: bool) -> Iterator[list[Matrix]]:
    def read(expert: int, shard: str) -> Matrix:
        name = f"{sources.prefix}.{sources.places.get(expert, expert)}.{shard}"
        parts = sources.matrices.get((expert, shard), {})
        tensors = {f"{name}.{part}": each for part, each in parts.items() if part != "bias"}
        stored = loading.read(tensors, [f"{name}.weight"]).get(f"{name}.weight")
        if stored is None:
            raise FileError(f"the checkpoint lacks {name}")
        return Matrix(Piece(name, stored, 0, stored.shape[0]), parts.get("bias"))

    for expert in range(sources.experts):
        yield [read(expert, shard) for shard in (("w1", "w3", "w2") if gated else ("w1", "w2"))]


def _stacked_matrices(
    loading: Loading, sources: Sources, moe: Any, in_halves: bool
) -> Iterator[list[Matrix]]:
    names = [f"{sources.prefix}.{each}_proj" for each in ("gate_up", "down")]
    names[0] = names[0] if moe.is_act_and_mul else f"{sources.prefix}.up_proj"
    tensors = {f"{sources.prefix}.{key}": each.contiguous() for key, each in sources.stacks.items()}
    biases = [tensors.pop(f"{name}_bias", None) for name in names]
    found = loading.read(tensors, [*names, *(f"{name}.weight" for name in names)])
    stacks: list[Stored] = []
    for name in names:
        stack = found.get(name) or found.get(f"{name}.weight")
        count = sources.experts if sources.is_cut else moe.num_experts
        if stack is None or stack.shape[:-2] != (count,):
            raise FileError(f"the checkpoint lacks a {name} with {count} experts")
        stacks.append(stack)
    # At most one of the two is square.
    if not stacks[0].shape[2] == stacks[1].shape[1] == moe.hidden_dim_unpadded:
        stacks = [each.flip() for each in stacks]
    for expert in range(sources.experts):
        at = expert if sources.is_cut else sources.places[expert]
        first, down = (
            Matrix(
                Piece(name, stack, at * stack.shape[1], (at + 1) * stack.shape[1]),
                None if bias is None else bias[at],
            )
            for name, stack, bias in zip(names, stacks, biases, strict=True)
        )
        yield [*(first.halves() if in_halves else [first]), down]


def _check_shapes(experts: list[list[Matrix]], hidden: int, width: int, interleaved: bool) -> None:
    for *firsts, down in experts:
        wanted = [(each, [width * (1 + interleaved), hidden]) for each in firsts]
        for ((name, stored, start, stop), _), shape in (*wanted, (down, [hidden, width])):
            if (found := [stop - start, stored.shape[-1]]) != shape:
                raise FileError(f"{name} has a matrix of {found}, but the model needs {shape}")


def _target(experts: list[list[Matrix]], dtype: torch.dtype) -> Target | str:
    for gate, *up, _ in experts:
        if not all(same_order(gate.piece, each.piece) for each in up):
            return "gate and up each have their own g_idx"
    pieces = [matrix.piece for each in experts for matrix in each]
    if not any(each.stored.scaling for each in pieces):
        return ""
    return Target.of(pieces, dtype)


def _channels(width: int, unit: int, rank: int, ranks: int) -> Tensor:
    """A rank that gets no block has one of zeros."""
    blocks = ceil_div(width, unit)
    first, last = (min(blocks * each // ranks * unit, width) for each in (rank, rank + 1))
    count = max(ceil_div(last - first, COLUMN_UNIT), 1) * COLUMN_UNIT
    numbers = torch.arange(first, first + count, device="cpu")
    return numbers.where(numbers < last, -1)


def make_experts(
    loading: Loading,
    sources: Sources,
    moe: Any,
    options: dict[str, Any],
    dtype: torch.dtype,
    device: torch.device,
) -> Experts:
    """Takes vLLM's FusedMoEConfig, and the options of `Experts`."""
    interleaved = options.get("gate_layout", "").startswith("interleaved")
    if sources.stacks:
        in_halves = moe.is_act_and_mul and not interleaved
        experts = [*_stacked_matrices(loading, sources, moe, in_halves)]
    else:
        experts = [*_separate_matrices(loading, sources, moe.is_act_and_mul)]
        options, interleaved = {**options, "gate_layout": "halves-gate-first"}, False
    hidden = moe.hidden_dim_unpadded
    width = experts[0][-1].piece.stored.shape[-1] if sources.is_cut else moe.intermediate_size
    _check_shapes(experts, hidden, width, interleaved)
    target = _target(experts, dtype)
    if isinstance(target, str):
        if target:
            loading.report(f"tilecast dequantizes {sources.prefix}, as {target}", warns=True)
        target = Target(Format(PLAIN_FORMATS[dtype]), dtype)
    rank, ranks = (0, 1) if sources.is_cut else (moe.tp_rank, moe.tp_size)
    unit = max(target.block_columns, target.block_rows, COLUMN_UNIT)
    channels = _channels(width, unit, rank, ranks)
    # The up projection has to start a block.
    padding = -len(channels) % target.block_rows
    share = _Share(target, torch.nn.functional.pad(channels, (0, padding), value=-1), device)

    rows = len(share.channels) * (1 + moe.is_act_and_mul)
    shapes = (len(experts), rows, hidden), (len(experts), hidden, len(share.channels))
    biases = [torch.empty(each[:2], dtype=dtype, device="meta") for each in shapes]
    module = Experts(
        *(target.blank(*each) for each in shapes),
        gate_up_proj_bias=biases[0] if moe.has_bias else None,
        down_proj_bias=biases[1] if moe.has_bias and rank == 0 else None,
        activations=loading.activations_for(target.format),
        **options,
    )
    share.fill(allocated(module, device), experts, interleaved)
    module.end_loading()
    return module


@dataclass
class _Share:
    target: Target
    #: Of the down projection's columns as the checkpoint's reader orders them, or -1.
    channels: Tensor
    device: torch.device

    def fill(self, module: Experts, experts: list[list[Matrix]], interleaved: bool) -> None:
        all_hidden = torch.arange(module.hidden_size, device="cpu")
        keeps_codes = bool(self.target.format._scaling)
        for expert, (*firsts, down) in enumerate(experts):
            order = down.order if keeps_codes else None
            rows = self.channels if order is None else picked(order.long(), self.channels)
            if interleaved:
                rows = torch.stack([2 * rows, 2 * rows + 1], 1).clamp(min=-1).flatten()
            cuts = (firsts, rows, all_hidden), ([down], all_hidden, self.channels)
            for name, (matrices, own, columns) in zip(module.WEIGHTS, cuts, strict=True):
                cut = self._codes if keeps_codes else self._values
                module.store(name, expert, cut([each.piece for each in matrices], own, columns))
                if (bias := getattr(module, f"{name}_bias")) is not None:
                    bias.data[expert] = torch.cat([_bias(each, own) for each in matrices])
        orders = [each[0].order for each in experts]
        if keeps_codes and any(each is not None for each in orders):
            stack = torch.stack([all_hidden.int() if each is None else each for each in orders])
            order = stack[0] if (stack == stack[0]).all() else stack
            setattr(module, f"{module.WEIGHTS[0]}_column_order", order.to(self.device))

    def _codes(self, pieces: list[Piece], rows: Tensor, columns: Tensor) -> QuantizedTensor:
        parts = [self.target.cut(each, rows, columns, self.device) for each in pieces]
        return Encoded.join(parts).as_format(self.target.format)

    def _values(self, pieces: list[Piece], rows: Tensor, columns: Tensor) -> QuantizedTensor:
        dtype, device = self.target.dtype, self.device
        rows, columns = rows.to(device), columns.to(device)
        parts = (stored.values(start, stop, dtype, device) for _, stored, start, stop in pieces)
        values = torch.cat([each[rows][:, columns].where(rows[:, None] >= 0, 0) for each in parts])
        return quantize_weight(values.to(dtype), self.target.format, None)


def _bias(matrix: Matrix, rows: Tensor) -> Tensor:
    if matrix.bias is None:
        raise FileError(f"the checkpoint lacks the bias of {matrix.piece.name}")
    return matrix.bias[rows].where(rows >= 0, 0)
