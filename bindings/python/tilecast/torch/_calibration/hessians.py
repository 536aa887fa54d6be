"""Sums x x^T over the inputs of a layer's matrices, as the layer runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

_aten = torch.ops.aten
#: Their last two arguments are the factors.
_GEMMS = (_aten.mm.default, _aten.addmm.default, _aten.bmm.default, _aten.baddbmm.default)


@dataclass
class Hessian:
    total: Tensor
    tokens: int = 0


class Hessians(TorchDispatchMode):
    """Knows a matrix by its address in a GEMM, so it needs no hook for each way to call experts."""

    def __init__(self, matrices: Sequence[Tensor]) -> None:
        """Each is a view, [n, k], of a parameter."""
        super().__init__()  # type: ignore[no-untyped-call]
        self.found = [
            Hessian(each.new_zeros(each.shape[1], each.shape[1], dtype=torch.float32))
            for each in matrices
        ]
        self._by_place = {
            _place(each.T): hessian for each, hessian in zip(matrices, self.found, strict=True)
        }

    def __torch_dispatch__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func in _GEMMS:
            left, right = args[-2:]
            batched = left.ndim == 3
            for first, second in zip(left, right, strict=True) if batched else [(left, right)]:
                self._add(first, second, batched)
                self._add(second.T, first.T, batched)
        return func(*args, **kwargs or {})

    def _add(self, inputs: Tensor, weight: Tensor, batched: bool) -> None:
        if (hessian := self._by_place.get(_place(weight))) is None:
            return
        # Experts in one batch each get every token, with zeros for those routed elsewhere.
        inputs = (inputs[inputs.any(1)] if batched else inputs).float()
        hessian.total.addmm_(inputs.T, inputs)
        hessian.tokens += len(inputs)


def _place(weight: Tensor) -> tuple[int, int, int]:
    """Of [k, n]."""
    return weight.data_ptr(), len(weight), weight.stride(0)
