"""Reads the experts modules of transformers 5, without importing it."""

import itertools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...formats import Format
from .._options import GateLayout
from ._weights import dtype_problem, shape_problem


class Gate(NamedTuple):
    """The SwiGLU of docs/gemm.md."""

    layout: GateLayout
    alpha: float
    beta: float
    limit: float

    def apply(self, x: Tensor) -> Tensor:
        gate, up = x.chunk(2, -1) if self.layout == "halves-gate-first" else (x[:, ::2], x[:, 1::2])
        gate, up = gate.clamp(max=self.limit), up.clamp(-self.limit, self.limit)
        return (up + self.beta) * gate * torch.sigmoid(self.alpha * gate)


def is_experts(module: nn.Module) -> bool:
    """Whether it takes part in transformers' choice of experts implementations."""
    return hasattr(module, "_apply_gate") and hasattr(module, "is_transposed")


def matrices(module: Any) -> tuple[Tensor, Tensor]:
    """The two weights, each as [experts, n, k]."""
    gate_up, down = module.gate_up_proj, module.down_proj
    return (gate_up.mT, down.mT) if module.is_transposed else (gate_up, down)


def find_gate(module: Any) -> Gate | None:
    """Models state their gates only as code, so this tries that against each likely one."""

    def numbers(default: float, *names: str) -> list[float]:
        found = (getattr(module, name, None) for name in names)
        return [default, *(float(each) for each in found if isinstance(each, int | float))]

    width = matrices(module)[0].shape[1]
    # Every pairing of signs, at sizes from well inside any limit to far past it.
    values = torch.arange(8 * width, dtype=torch.float32, device="cpu").sin().view(8, width)
    probe = values * torch.logspace(-1, 4, 8, dtype=torch.float32, device="cpu")[:, None]
    wanted = module._apply_gate(probe.clone())
    layouts: list[GateLayout] = ["halves-gate-first", "interleaved-gate-first"]
    alphas = numbers(1.0, "alpha", "swiglu_alpha")
    limits = numbers(math.inf, "limit", "swiglu_limit")
    gates = itertools.starmap(Gate, itertools.product(layouts, alphas, (0.0, 1.0), limits))
    return next(
        (gate for gate in gates if torch.allclose(gate.apply(probe), wanted, 1e-4, 1e-5)), None
    )


def experts_problem(module: nn.Module, format: Format) -> str | None:
    """Why it cannot be replaced, if so."""
    if not hasattr(module, "gate_up_proj"):
        return "the experts have no gate"
    for weight in matrices(module):
        if problem := dtype_problem(weight) or shape_problem(weight.shape, format):
            return problem
    return None if find_gate(module) else "the experts' gate is not a SwiGLU"
