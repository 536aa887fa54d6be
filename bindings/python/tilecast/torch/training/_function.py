"""What our autograd functions share."""

from typing import Any, ClassVar, cast

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ...errors import UnsupportedError


class Function(torch.autograd.Function):
    """Each of its arguments is a tensor, None, a number, a string or a dtype."""

    #: By their names, which is how a compiler's graph names one.
    ALL: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls) -> None:
        Function.ALL[cls.__name__] = cls


def apply(name: str, *arguments: Any) -> Tensor:
    if is_dynamo_compiling():
        from ._graphs import apply_in_graph

        return cast(Tensor, apply_in_graph(name, *arguments))
    return cast(Tensor, Function.ALL[name].apply(*arguments))


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def refuse_second_derivatives(call: str) -> None:
    """For a backward pass. What it has saved in FP8 would count as a constant."""
    if torch.is_grad_enabled():
        raise UnsupportedError(
            f"tilecast.torch.{call}: it has no second derivative, but the backward pass has "
            "create_graph=True"
        )


def result_dtype(input: Tensor) -> torch.dtype:
    """That of `nn.Linear`."""
    device = "cuda" if input.is_cuda else "cpu"
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else input.dtype
