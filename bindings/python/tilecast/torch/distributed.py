"""More than one GPU, on `torch.distributed`. docs/training.md is the manual.

Every rank of the group must make each call. With no `group`, that is the default one.
"""

from typing import Unpack

import torch.distributed as dist
from torch import Tensor

from ..formats import _AMAX_SCALINGS, Format, _as_format
from ._buffers import check_tensor
from ._expert_parallel import ExpertParallel
from ._gradients import may_be_differentiated
from ._ops import derived
from ._options import Fusions
from ._quantize import quantize as quantize_locally
from ._quantized import QuantizedTensor
from ._scaling import compute_amax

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


# Pickles name the class, so they must not name a private module.
ExpertParallel.__module__ = __name__
