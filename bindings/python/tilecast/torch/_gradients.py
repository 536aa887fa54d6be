"""No op has a gradient, so a backward pass that reaches a result raises."""

from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from ..errors import InvalidArgumentError, UnsupportedError

_LIBRARY: Any = torch.library.Library("tilecast", "FRAGMENT")


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def may_be_differentiated(tensors: Iterable[Tensor]) -> bool:
    return in_forward_mode() or (
        torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    )


def differentiated(call: str, tensors: Sequence[Tensor], written: Sequence[Tensor]) -> list[Tensor]:
    """Those of a call's `tensors` that require a gradient. Refuses what cannot wait for one."""
    if in_forward_mode() and any(forward_ad.unpack_dual(t).tangent is not None for t in tensors):
        _refuse(call)
    if not torch.is_grad_enabled():
        return []
    for tensor in written:
        whole = tensor if tensor._base is None else tensor._base
        if whole.requires_grad and whole.is_leaf:
            raise InvalidArgumentError(
                f"tilecast.torch.{call}: it would overwrite a leaf that requires a gradient; call "
                "it under torch.no_grad(), or have it write to another tensor"
            )
    return [tensor for tensor in tensors if tensor.requires_grad]


def forbid_backward(
    call: str, results: Sequence[Tensor], sources: Sequence[Tensor], by_scales: bool = False
) -> None:
    """Records in place that `results` depend on `sources`. Only for an op's Autograd kernel."""
    if not sources:
        return
    # E8M0 holds exponents, which like integers are constant between their steps. But where the
    # codes are bytes, nothing else can lead a backward pass here.
    e8m0 = torch.float8_e8m0fnu
    by_scales |= any(r.dtype == torch.uint8 for r in results)
    by_scales |= any(s.dtype == e8m0 for s in sources)
    # The dispatcher runs that kernel once for each level of torch.func.
    with enable_single_level_autograd_function():
        for result in results:
            if result.is_floating_point() and (by_scales or result.dtype != e8m0):
                others = (each for each in sources if each is not result)
                _NoGradient.apply(call, result, *others)  # type: ignore[attr-defined]


def _refuse(call: str) -> NoReturn:
    raise UnsupportedError(
        f"tilecast.torch.{call}: it has no gradient, but one was asked for. Use "
        "tilecast.torch.training, call it from your own autograd.Function, or detach() its result "
        "to treat that as a constant"
    )


class _NoGradient(_SingleLevelFunction):
    """A compiler traces `backward` with the forward pass, so there the error waits in an op.

    That op stays in the graph only if a gradient depends on it. Inductor cannot add the gradients
    of codes that are used twice, so the node that made them gets FP32 `tokens` in their place.
    """

    @staticmethod
    def forward(ctx: Any, call: str, result: Tensor, *sources: Tensor) -> Tensor:
        ctx.call, ctx.tokens = call, []
        ctx.inputs = [(each.shape, each.dtype, _tokens_of(each)) for each in (result, *sources)]
        ctx.set_materialize_grads(False)
        # Unlike a view of it, the tensor itself can be written to afterwards.
        ctx.mark_dirty(result)
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        arrived = [each.detach() for each in (*gradients, *ctx.tokens) if each is not None]
        ctx.tokens.clear()
        passed: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
        if not arrived:
            return tuple(passed)
        if type(arrived[0]) is Tensor and not torch._C._len_torch_dispatch_stack():
            _refuse(ctx.call)
        no_gradient = torch.ops.tilecast.no_gradient
        for at, (shape, dtype, tokens) in enumerate(ctx.inputs, 1):
            if not ctx.needs_input_grad[at]:
                continue
            if tokens is None:
                passed[at] = no_gradient(arrived, shape, dtype, ctx.call)
            else:
                tokens.append(no_gradient(arrived, [1], torch.float32, ctx.call))
        return tuple(passed)


def _tokens_of(tensor: Tensor) -> list[Tensor] | None:
    node: Any = tensor.grad_fn
    is_ours = getattr(node, "_forward_cls", None) is _NoGradient
    return node.tokens if is_ours and tensor.itemsize == 1 else None


def _allocate_gradient(
    gradients: list[Tensor], shape: list[int], dtype: torch.dtype, call: str
) -> Tensor:
    return gradients[0].new_empty(shape, dtype=dtype)


def _no_gradient(
    gradients: list[Tensor], shape: list[int], dtype: torch.dtype, call: str
) -> Tensor:
    # A compiled backward pass runs whole, with zeros for the results that the loss did not use.
    if any((each.view(torch.uint8) if each.itemsize == 1 else each).any() for each in gradients):
        _refuse(call)
    zeros = _allocate_gradient(gradients, shape, dtype, call)
    zeros.view(-1).view(torch.uint8).zero_()
    return zeros


_LIBRARY.define(
    "no_gradient(Tensor[] gradients, SymInt[] shape, ScalarType dtype, str call) -> Tensor",
    # It reads the gradients on the host.
    tags=[torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe],
)
_LIBRARY.impl("no_gradient", _no_gradient, "CompositeExplicitAutograd")
torch.library.register_fake("tilecast::no_gradient", _allocate_gradient, lib=_LIBRARY)
