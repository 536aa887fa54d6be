"""Experts that are spread over the ranks of `torch.distributed`."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..errors import InvalidArgumentError
from ..formats import Format
from ._buffers import check_tensor
from ._quantized import QuantizedTensor
from .modules._experts import Experts, experts_layout
from .modules._operands import Activations
from .modules._training import OWN_CALL, recipe_of, train_module
from .modules._weights import Device, weight_format
from .training._function import needs_gradient
from .training._modules import TrainableExperts


class ExpertParallel(nn.Module):
    """Experts that are spread over a group. It is called as `Experts` is, with this rank's tokens.

    `experts` holds this rank's share: of E experts on W ranks, rank r has those from r * E // W on.
    A call waits once for the device, to learn how many tokens go to each rank.
    """

    _safe_under = 0

    def __init__(
        self, experts: Experts | TrainableExperts, *, group: dist.ProcessGroup | None = None
    ) -> None:
        super().__init__()
        self.experts = experts
        self.group = group
        found, all_experts, _ = _sizes_of(experts)
        if found != (wanted := _share_of(all_experts, group)):
            raise InvalidArgumentError(
                f"tilecast.torch.distributed.ExpertParallel: experts has {found} of "
                f"{all_experts}, but rank {dist.get_rank(group)} needs {wanted}"
            )

    @staticmethod
    def from_module(
        module: nn.Module,
        format: Format | str,
        *,
        activations: Activations | None = None,
        group: dist.ProcessGroup | None = None,
        device: Device | None = None,
        train: bool = False,
    ) -> "ExpertParallel":
        """Quantizes this rank's share of a module that has all the experts.

        With `train` it copies that share into parameters, whose gradients sum all ranks' tokens.
        """
        call = "distributed.ExpertParallel.from_module"
        format = weight_format(call, format)
        layout = experts_layout(call, module, format)
        share = _share_of(layout.experts or 0, group)
        if not train:
            frozen = Experts.from_module(
                module, format, experts=share, activations=activations, device=device
            )
            return ExpertParallel(frozen, group=group)
        recipe = recipe_of(call, format, activations)
        if layout.kind != "experts":
            raise InvalidArgumentError(f"tilecast.torch.{call}: {OWN_CALL}")
        shares = {
            id(whole): nn.Parameter(
                whole.detach()[share.start : share.stop].to(device, copy=True), whole.requires_grad
            )
            for whole in module.parameters()
        }
        experts: Any = copy.deepcopy(module, shares)
        train_module(experts, layout, recipe, share.start, _RanksExperts)
        experts._peers = _peers_in(group)
        return ExpertParallel(experts, group=group)

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        """Ranks may differ in their number of tokens, even 0.

        They agree in top_k, in dtypes, and in what requires a gradient.
        """
        arguments = hidden_states, top_k_index, top_k_weights
        self._check(*arguments)
        self._check_not_replicated()
        trip, experts = self._plan(top_k_index), self.experts
        differentiated = needs_gradient(hidden_states, top_k_weights, *experts.parameters())
        if differentiated or not isinstance(experts, Experts):
            sums = experts(*_Dispatch.apply(trip, *arguments))  # type: ignore[no-untyped-call]
            return _Collect.apply(trip, sums)  # type: ignore[no-any-return, no-untyped-call]

        # FP8 travels as FP8. Each token has its own scales, so the result is the same.
        x = experts._activations(hidden_states)
        parts = [x] if isinstance(x, Tensor) else [x.data, x.scale_inv]
        columns = [each for each in (top_k_index, top_k_weights, *parts) if each is not None]
        ids, weights, *arrived = trip.dispatch(columns)
        x = arrived[0] if isinstance(x, Tensor) else QuantizedTensor(x.format, x.dtype, *arrived)
        return trip.collect(experts._run(x, ids, weights, hidden_states.dtype))

    def _check(self, x: Tensor, ids: Tensor, weights: Tensor) -> None:
        call = "distributed.ExpertParallel"
        for name, value in (("hidden_states", x), ("top_k_index", ids), ("top_k_weights", weights)):
            check_tensor(call, name, value, rank=2)
        hidden = _sizes_of(self.experts)[2]
        if x.shape[1:] != (hidden,) or ids.shape[:-1] != x.shape[:1] or weights.shape != ids.shape:
            raise InvalidArgumentError(
                f"tilecast.torch.{call}: the arguments are {list(x.shape)}, {list(ids.shape)} and "
                f"{list(weights.shape)}, but must be [tokens, {hidden}] and two of [tokens, top_k]"
            )

    @staticmethod
    def exclude_from_ddp(model: nn.Module) -> None:
        """Has a later DistributedDataParallel(model) leave each rank its own experts."""
        names = [
            name
            for prefix, module in model.named_modules()
            if isinstance(module, ExpertParallel)
            for name, _ in (*module.named_parameters(prefix), *module.named_buffers(prefix))
        ]
        names += getattr(model, "_ddp_params_and_buffers_to_ignore", ())
        DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, names)

    def _check_not_replicated(self) -> None:
        ddp: Any = DistributedDataParallel._get_active_ddp_module()
        if ddp is None or id(ddp) == self._safe_under:
            return
        own = {*self.parameters(), *self.buffers()}
        tensors = (*ddp.module.named_parameters(), *ddp.module.named_buffers())
        if _peers_in(ddp.process_group) & _peers_in(self.group) and any(
            each in own and name not in ddp.parameters_to_ignore for name, each in tensors
        ):
            raise InvalidArgumentError(
                "tilecast.torch.distributed.ExpertParallel: DistributedDataParallel has given all "
                "ranks the experts of one; build the model again, and call "
                "ExpertParallel.exclude_from_ddp(model) before wrapping it"
            )
        self._safe_under = id(ddp)

    def _plan(self, ids: Tensor) -> "_Trip":
        """A token goes once to each rank that has any of its experts."""
        ranks = dist.get_world_size(self.group)
        starts = torch.arange(ranks + 1, device=ids.device) * _sizes_of(self.experts)[1] // ranks
        starts = starts[:, None, None]
        goes = ((ids >= starts[:-1]) & (ids < starts[1:])).any(-1)
        counts = goes.sum(1)
        ones = [1] * ranks
        sent, received = torch.stack([counts, _exchange(counts, ones, ones, self.group)]).tolist()
        tokens = goes.flatten().argsort(descending=True, stable=True)[: sum(sent)] % max(
            len(ids), 1
        )
        return _Trip(len(ids), tokens, sent, received, self.group)


class _RanksExperts(TrainableExperts):
    #: The ranks that have other experts.
    _peers: set[int]

    def __setattr__(self, name: str, value: Any) -> None:
        mesh = getattr(value, "device_mesh", None)
        if mesh is not None and self._peers.intersection(mesh.mesh.flatten().tolist()):
            raise InvalidArgumentError(
                f"tilecast.torch.distributed.ExpertParallel: {name} is sharded over ranks that "
                "have other experts; give fully_shard these parameters as ignored_params"
            )
        super().__setattr__(name, value)


def _peers_in(group: dist.ProcessGroup | None) -> set[int]:
    return set(dist.get_process_group_ranks(group)) - {dist.get_rank()}


def _sizes_of(experts: Experts | TrainableExperts) -> tuple[range, int, int]:
    """Its share, the number of all experts, and the hidden size."""
    own = experts if isinstance(experts, Experts) else experts._training
    if isinstance(experts, Experts):
        count, hidden = experts.num_experts, experts.hidden_size
    else:
        count, hidden, _ = experts._matrices()[1].shape
    return range(own.first_expert, own.first_expert + count), own.all_experts, hidden


class _Trip(NamedTuple):
    """Of this rank's tokens, to their experts' ranks and back."""

    all_tokens: int
    #: Those to send, sorted by rank.
    tokens: Tensor
    #: How many go to and come from each rank.
    sent: list[int]
    received: list[int]
    group: dist.ProcessGroup | None

    def dispatch(self, columns: Sequence[Tensor]) -> list[Tensor]:
        """Sends the tokens' rows of all the matrices in one message."""
        as_bytes = [_dense(each).view(torch.uint8) for each in columns]
        rows = torch.cat(as_bytes, 1)[self.tokens]
        message = _exchange(rows, self.sent, self.received, self.group)
        pieces = message.split([each.shape[1] for each in as_bytes], 1)
        return [_dense(piece).view(each.dtype) for piece, each in zip(pieces, columns, strict=True)]

    def collect(self, rows: Tensor) -> Tensor:
        """Returns each row to its token, which gets their sum."""
        returned = _exchange(rows.contiguous(), self.received, self.sent, self.group).float()
        total = returned.new_zeros(self.all_tokens, rows.shape[1])
        # Rank by rank, no token comes twice, so the order of its sum is fixed.
        for own, part in zip(self.tokens.split(self.sent), returned.split(self.sent), strict=True):
            total.index_add_(0, own, part)
        return total.to(rows.dtype)


class _Dispatch(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, trip: _Trip, *columns: Tensor) -> tuple[Tensor, ...]:
        ctx.trip = trip
        return tuple(trip.dispatch(columns))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        pairs = zip(gradients, ctx.needs_input_grad[1:], strict=True)
        return None, *(ctx.trip.collect(each) if needed else None for each, needed in pairs)


class _Collect(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, trip: _Trip, rows: Tensor) -> Tensor:
        ctx.trip = trip
        return trip.collect(rows)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, ctx.trip.dispatch([gradient])[0]


def _exchange(
    rows: Tensor, sent: list[int], received: list[int], group: dist.ProcessGroup | None
) -> Tensor:
    arrived = rows.new_empty((sum(received), *rows.shape[1:]))
    dist.all_to_all_single(arrived, rows, received, sent, group)
    return arrived


def _dense(matrix: Tensor) -> Tensor:
    # contiguous() keeps the strides of a single row or column, which view() may then refuse.
    return matrix.clone(memory_format=torch.contiguous_format)


def _share_of(experts: int, group: dist.ProcessGroup | None) -> range:
    rank, ranks = dist.get_rank(group), dist.get_world_size(group)
    if not 1 <= ranks <= experts:
        raise InvalidArgumentError(
            f"tilecast.torch.distributed.ExpertParallel: the group has {ranks} ranks, but must "
            f"include this one and have at most one for each of the {experts} experts"
        )
    return range(rank * experts // ranks, (rank + 1) * experts // ranks)
