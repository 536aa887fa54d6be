"""The layer's activation: in FC1's epilogue, and backward in a kernel of its own.

A *slot* is one of a token's top_k experts. `slots` has the slot of each padded row, or -1.
"""

from typing import Any, NamedTuple

from . import language as tl
from ._options import DEFAULT_GATE_LAYOUT, SWIGLU_NUMBERS, GateLayout, Options, is_gated
from ._recipes import BF16, Recipe, directed
from .formats import Format
from .language._gemm import epilogue
from .language._kernel import kernel

#: A tile that quantizes down the columns is too tall to hold whole rows.
SUMMED = 128


class Activation(NamedTuple):
    """The kernels take its fields as their last arguments."""

    name: str
    alpha: float | None
    limit: float | None
    #: None if it is not gated.
    gate_layout: GateLayout | None
    #: All three are floats or tensors with no axes; or all are None.
    swiglu_alpha: Any = None
    swiglu_beta: Any = None
    swiglu_limit: Any = None


def activation_of(options: Options) -> Activation:
    """Takes options as `moe` has them. SwiGLU's numbers may also be floats."""
    gated = is_gated(options, in_moe=True)
    layout = options.get("gate_layout", DEFAULT_GATE_LAYOUT) if gated else None
    numbers = [
        x if options.get(name) is None else options[name] for name, x in SWIGLU_NUMBERS.items()
    ]
    is_plain = all(
        isinstance(x, int | float) and x == default
        for x, default in zip(numbers, SWIGLU_NUMBERS.values(), strict=True)
    )
    numbers = (
        []
        if is_plain
        else [float(x) if isinstance(x, int | float) else x.reshape(()) for x in numbers]
    )
    name = options.get("activation", "silu")
    return Activation(name, options.get("alpha"), options.get("limit"), layout, *numbers)


def _swiglu_factors(gate: Any, up: Any, own: Activation) -> tuple[tl.Value, tl.Value, tl.Value]:
    """What the sigmoid takes, the gate's factor, and that of up."""
    limit = own.swiglu_limit
    gate = tl.minimum(gate, limit)
    scaled = own.swiglu_alpha * gate
    return scaled, gate * tl.sigmoid(scaled), tl.clip(up, -limit, limit) + own.swiglu_beta


def _value(gate: tl.Value, up: tl.Value | None, own: Activation) -> tl.Value:
    if own.swiglu_alpha is None:
        return tl.activate(own.name, gate, up, alpha=own.alpha, limit=own.limit)
    _, first, second = _swiglu_factors(gate, up, own)
    return first * second


def _gradients(gate: Any, up: Any, gradient: tl.Value, own: Activation) -> tuple[tl.Value, ...]:
    if own.swiglu_alpha is None:
        numbers = {"alpha": own.alpha, "limit": own.limit}
        return tl.activation_gradients(own.name, gate, up, gradient=gradient, **numbers)
    scaled, first, second = _swiglu_factors(gate, up, own)
    (of_gate,) = tl.activation_gradients("silu", scaled, gradient=gradient * second)
    limit = own.swiglu_limit
    return tl.where(gate > limit, 0, of_gate), tl.where(abs(up) > limit, 0, gradient * first)


@epilogue
def activate(
    x: tl.Value,
    slots: tl.Value,
    kept: tl.Value | None,
    name: str,
    alpha: tl.Constant[float | None],
    limit: tl.Constant[float | None],
) -> tl.Value:
    if kept is not None:
        kept[slots] = x
    return tl.activate(name, x, alpha=alpha, limit=limit)


@epilogue
def activate_gated(
    gate: tl.Value,
    up: tl.Value,
    slots: tl.Value,
    kept_gate: tl.Value | None,
    kept_up: tl.Value | None,
    name: str,
    alpha: tl.Constant[float | None],
    limit: tl.Constant[float | None],
    gate_layout: GateLayout | None,
    swiglu_alpha: tl.Value | None,
    swiglu_beta: tl.Value | None,
    swiglu_limit: tl.Value | None,
) -> tl.Value:
    own = Activation(name, alpha, limit, gate_layout, swiglu_alpha, swiglu_beta, swiglu_limit)
    if kept_gate is not None and kept_up is not None:
        kept_gate[slots], kept_up[slots] = gate, up
    return _value(gate, up, own)


@kernel
def activate_kept(
    slots: tl.Value,
    kept_gate: tl.Value,
    kept_up: tl.Value | None,
    name: str,
    alpha: tl.Constant[float | None],
    limit: tl.Constant[float | None],
    gate_layout: GateLayout | None,
    swiglu_alpha: tl.Value | None,
    swiglu_beta: tl.Value | None,
    swiglu_limit: tl.Value | None,
) -> tl.Value:
    """For JAX, whose GEMMs take no epilogue."""
    own = Activation(name, alpha, limit, gate_layout, swiglu_alpha, swiglu_beta, swiglu_limit)
    return _value(kept_gate[slots], None if kept_up is None else kept_up[slots], own).to("bf16")


def _as_weight_rows(gate: tl.Value, up: tl.Value, gate_layout: str) -> tl.Value:
    first, second = (gate, up) if gate_layout.endswith("gate-first") else (up, gate)
    if gate_layout.startswith("halves"):
        return tl.concatenate([first, second])
    first, second = first.repeat(2), second.repeat(2)
    return tl.where(tl.column_index(first) % 2 == 0, first, second)


def backward_formats(
    recipe: Recipe, own: Activation, width: int, needs_values: bool
) -> tuple[Format | None, Format | None]:
    """Those that activation_backward can write at once. `width` is the gate's."""
    if (columns := recipe.expert_columns) == BF16:
        return None, None
    spans_halves = (own.gate_layout or "").startswith("halves") and width % SUMMED != 0
    fuses = recipe.expert_rows == columns and not (needs_values or spans_halves)
    return directed(columns, True, True) if fuses else None, directed(columns, False, True)


@kernel
def activation_backward(
    unweighted: tl.Value,
    slots: tl.Value,
    kept_gate: tl.Value,
    kept_up: tl.Value | None,
    weights: tl.Value,
    weights_gradient: tl.Value,
    result_format: Format | None,
    input_format: Format | None,
    name: str,
    alpha: tl.Constant[float | None],
    limit: tl.Constant[float | None],
    gate_layout: GateLayout | None,
    swiglu_alpha: tl.Value | None,
    swiglu_beta: tl.Value | None,
    swiglu_limit: tl.Value | None,
) -> tuple[tl.Value | tl.Quantized, ...]:
    """Gives the gradient of FC1's result, and FC2's input times the routing weights.

    They are in their formats, or else BF16. `weights_gradient` gets sums of each SUMMED columns.

    `unweighted` is the output's gradient times FC2's weights. Its product with FC2's input equals
    that of the output's gradient with FC2's result, which therefore need not be kept.
    """
    own = Activation(name, alpha, limit, gate_layout, swiglu_alpha, swiglu_beta, swiglu_limit)
    gate, up = kept_gate[slots], None if kept_up is None else kept_up[slots]
    unweighted, weight = tl.where(slots[..., None] >= 0, unweighted, 0), weights[slots]
    value = _value(gate, up, own)
    weights_gradient[slots] = (unweighted * value).sum(-1, block=SUMMED)
    of_gate, *of_up = _gradients(gate, up, unweighted * weight, own)
    result = _as_weight_rows(of_gate, of_up[0], gate_layout) if gate_layout else of_gate
    results = result.to("bf16"), (value * weight).to("bf16")
    formats = result_format, input_format
    return tuple(tl.quantize(x, to) if to else x for x, to in zip(results, formats, strict=True))
