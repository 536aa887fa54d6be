"""Finds which of the library's activations a module of experts computes."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, silu

from ..._abi import ACTIVATIONS
from ..._options import SWIGLU_NUMBERS

#: Keyword arguments of `Experts`. With no "activation" among them, it is SwiGLU.
Activation = dict[str, Any]


def _soft_cap(x: Tensor, cap: float) -> Tensor:
    return x if cap == math.inf else cap * torch.tanh(x / cap)


#: Of gate, up, alpha and limit. The library's own would need a GPU or a C++ compiler.
_FORMULAS: dict[str, Callable[[Tensor, Tensor, Any, Any], Tensor]] = {
    "silu": lambda g, u, a, c: silu(g) * u,
    "gelu": lambda g, u, a, c: gelu(g, approximate="tanh") * u,
    "gelu-exact": lambda g, u, a, c: gelu(g) * u,
    "qgelu": lambda g, u, a, c: g * torch.sigmoid(a * g) * u,
    "relu": lambda g, u, a, c: g.relu() * u,
    "srelu": lambda g, u, a, c: g.relu().square() * u,
    "swiglu-step": lambda g, u, a, c: silu(g).clamp(max=c) * u.clamp(-c, c),
    "situ": lambda g, u, a, c: _soft_cap(g, a) * torch.sigmoid(g) * _soft_cap(u, c),
}


def probe(width: int) -> Tensor:
    """Every pairing of signs, at sizes from well inside any limit to far past it."""
    values = torch.arange(8 * width, dtype=torch.float32, device="cpu").sin().view(8, width)
    return values * torch.logspace(-1, 4, 8, dtype=torch.float32, device="cpu")[:, None]


def find_activation(
    module: nn.Module, width: int, apply: Callable[[Tensor], Tensor]
) -> Activation | None:
    """Models state their activations only as code, so this tries that against each likely one."""
    x = probe(width)
    try:
        wanted = apply(x.clone())
    except RuntimeError:  # An activation with parameters of its own, on another device.
        return None
    named = (
        getattr(each, name)
        for each in module.modules()
        for name in dir(each)
        if name.endswith(("alpha", "beta", "limit"))
    )
    numbers = sorted({float(each) for each in named if isinstance(each, int | float)})
    likely = _likely(x, wanted.shape != x.shape, numbers)
    return next((each for each, y in likely if torch.allclose(y, wanted, 1e-4, 1e-5)), None)


def _likely(x: Tensor, gated: bool, numbers: list[float]) -> Iterator[tuple[Activation, Tensor]]:
    """Each activation, with its defaults or `numbers`, and what it makes of x. SwiGLU is first."""
    sides = {"halves-gate-first": x.chunk(2, -1) if gated else (x, torch.ones_like(x))}
    if gated:
        sides["interleaved-gate-first"] = x[:, ::2], x[:, 1::2]
        _, alpha, limit = ACTIVATIONS["clamped-swiglu"]
        choices = [1.0, *numbers, alpha], [0.0, 1.0], [math.inf, *numbers, limit]
        for layout, alpha, beta, limit in itertools.product(sides, *choices):
            gate, up = sides[layout][0].clamp(max=limit), sides[layout][1].clamp(-limit, limit)
            own = dict(zip(SWIGLU_NUMBERS, (alpha, beta, limit), strict=True), gate_layout=layout)
            yield own, (up + beta) * gate * torch.sigmoid(alpha * gate)
    for name, formula in _FORMULAS.items():
        always_gated, *defaults = ACTIVATIONS[name]
        alphas, limits = ([each, *numbers] if each else [None] for each in defaults)
        for layout, a, c in itertools.product(sides, alphas, limits):
            if gated or not always_gated:
                found = {"activation": name, "gated": gated, "alpha": a, "limit": c}
                gate, up = sides[layout]
                yield found | {"gate_layout": layout}, formula(gate, up, a, c)
