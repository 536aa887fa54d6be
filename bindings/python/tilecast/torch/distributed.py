"""More than one GPU, on `torch.distributed`. docs/training.md is the manual.

Every rank of the group must make each call. With no `group`, that is the default one.
"""

from typing import Unpack

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ..errors import InvalidArgumentError
from ..formats import _AMAX_SCALINGS, Format, _as_format
from ._buffers import check_tensor
from ._gradients import may_be_differentiated
from ._ops import derived
from ._options import Fusions
from ._quantize import quantize as quantize_locally
from ._quantized import QuantizedTensor
from ._scaling import compute_amax
from .modules._experts import Experts, experts_layout
from .modules._operands import Activations
from .modules._weights import Device, weight_format

__all__ = ["ExpertParallel", "quantize", "reduce_amax"]


def reduce_amax(amax: Tensor, *, group: dist.ProcessGroup | None = None) -> Tensor:
    """Raises each element of `amax`, in place, to the largest that any rank has. Returns it."""
    check_tensor("distributed.reduce_amax", "amax", amax)
    # Backends take a strided tensor for a dense one, or refuse it.
    dense = amax.detach().clone() if may_be_differentiated([amax]) else amax
    dense = dense.contiguous()
    dist.all_reduce(dense, dist.ReduceOp.MAX, group)
    return amax if dense is amax else amax.copy_(derived("distributed.reduce_amax", dense, [amax]))


def quantize(
    x: Tensor,
    format: Format | str,
    *,
    group: dist.ProcessGroup | None = None,
    **fusions: Unpack[Fusions],
) -> QuantizedTensor:
    """Quantizes this rank's shard `x`, with a tensor-wide scale that spans all the shards.

    Only fp8-tensor and nvfp4 have such a scale. Other formats cause no communication.
    """
    format = _as_format("tilecast.torch.distributed.quantize", format)
    if format._scaling not in _AMAX_SCALINGS:
        return quantize_locally(x, format, **fusions)
    amax = reduce_amax(compute_amax(x, format, **fusions), group=group)
    result = quantize_locally(x, format, amax=amax, **fusions)
    if result.amax is None:
        result.amax = amax
    return result


class ExpertParallel(nn.Module):
    """Experts that are spread over a group. It is called as `Experts` is, with this rank's tokens.

    `experts` holds this rank's share: of E experts on W ranks, rank r has those from r * E // W on.
    A call waits once for the device, to learn how many tokens go to each rank.
    """

    def __init__(self, experts: Experts, *, group: dist.ProcessGroup | None = None) -> None:
        super().__init__()
        self.experts = experts
        self.group = group
        wanted = _share_of(experts.all_experts, group)
        found = range(experts.first_expert, experts.first_expert + experts.num_experts)
        if found != wanted:
            raise InvalidArgumentError(
                f"tilecast.torch.distributed.ExpertParallel: experts has {found} of "
                f"{experts.all_experts}, but rank {dist.get_rank(group)} needs {wanted}"
            )

    @staticmethod
    def from_module(
        module: nn.Module,
        format: Format | str,
        *,
        activations: Activations | None = None,
        group: dist.ProcessGroup | None = None,
        device: Device | None = None,
    ) -> "ExpertParallel":
        """Quantizes this rank's share of a module that has all the experts."""
        call = "distributed.ExpertParallel.from_module"
        layout = experts_layout(call, module, weight_format(call, format))
        share = _share_of(layout.experts or 0, group)
        experts = Experts.from_module(
            module, format, experts=share, activations=activations, device=device
        )
        return ExpertParallel(experts, group=group)

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        """Ranks may differ in their number of tokens, even 0, but not in top_k or dtypes."""
        self._check(hidden_states, top_k_index, top_k_weights)
        with torch.no_grad():
            total = self._run(hidden_states.detach(), top_k_index, top_k_weights.detach())
        sources = [hidden_states, top_k_weights, *self.experts.parameters()]
        return derived("distributed.ExpertParallel", total, sources)

    def _run(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        tokens, sent, received = self._plan(top_k_index)

        # FP8 travels as FP8. Each token has its own scales, so the result is the same.
        x = self.experts._activations(hidden_states)
        parts = [x] if isinstance(x, Tensor) else [x.data, x.scale_inv]
        columns = [each for each in (top_k_index, top_k_weights, *parts) if each is not None]
        ids, weights, *arrived = self._dispatch(columns, tokens, sent, received)
        x = arrived[0] if isinstance(x, Tensor) else QuantizedTensor(x.format, x.dtype, *arrived)

        sums = self.experts._run(x, ids, weights, hidden_states.dtype)
        returned = self._exchange(sums, received, sent)
        total = torch.zeros_like(hidden_states, dtype=torch.float32)
        # Rank by rank, no token comes twice, so the order of its sum is fixed.
        for own, rows in zip(tokens.split(sent), returned.float().split(sent), strict=True):
            total.index_add_(0, own, rows)
        return total.to(hidden_states.dtype)

    def _check(self, x: Tensor, ids: Tensor, weights: Tensor) -> None:
        call = "distributed.ExpertParallel"
        for name, value in (("hidden_states", x), ("top_k_index", ids), ("top_k_weights", weights)):
            check_tensor(call, name, value, rank=2)
        hidden = self.experts.hidden_size
        if x.shape[1:] != (hidden,) or ids.shape[:-1] != x.shape[:1] or weights.shape != ids.shape:
            raise InvalidArgumentError(
                f"tilecast.torch.{call}: the arguments are {list(x.shape)}, {list(ids.shape)} and "
                f"{list(weights.shape)}, but must be [tokens, {hidden}] and two of [tokens, top_k]"
            )

    def _plan(self, ids: Tensor) -> tuple[Tensor, list[int], list[int]]:
        """The tokens to send, sorted by rank, and how many go to and come from each rank.

        A token goes once to each rank that has any of its experts.
        """
        ranks = dist.get_world_size(self.group)
        starts = torch.arange(ranks + 1, device=ids.device) * self.experts.all_experts // ranks
        starts = starts[:, None, None]
        goes = ((ids >= starts[:-1]) & (ids < starts[1:])).any(-1)
        counts = goes.sum(1)
        ones = [1] * ranks
        sent, received = torch.stack([counts, self._exchange(counts, ones, ones)]).tolist()
        tokens = goes.flatten().argsort(descending=True, stable=True)[: sum(sent)] % max(
            len(ids), 1
        )
        return tokens, sent, received

    def _dispatch(
        self, columns: list[Tensor], tokens: Tensor, sent: list[int], received: list[int]
    ) -> list[Tensor]:
        """Sends the `tokens`' rows of all the matrices in one message."""
        as_bytes = [_dense(each).view(torch.uint8) for each in columns]
        message = self._exchange(torch.cat(as_bytes, 1)[tokens], sent, received)
        pieces = message.split([each.shape[1] for each in as_bytes], 1)
        return [_dense(piece).view(each.dtype) for piece, each in zip(pieces, columns, strict=True)]

    def _exchange(self, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        arrived = rows.new_empty((sum(received), *rows.shape[1:]))
        dist.all_to_all_single(arrived, rows, received, sent, self.group)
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
