"""The experts of a mixture-of-experts layer, with quantized weights."""

import math
from typing import Any, Literal, Self, Unpack

import torch
from torch import Tensor, nn

from ..._abi import ACTIVATIONS
from ..._layer_kernels import activation_of
from ..._options import (
    DEFAULT_GATE_LAYOUT,
    SWIGLU_NUMBERS,
    Activation,
    GateLayout,
    Options,
    is_gated,
)
from ...errors import InvalidArgumentError
from ...formats import Format
from .._buffers import check_tensor
from .._experts import run_moe
from .._ops import Sources, is_eager, repeated
from .._options import ACTIVATION
from .._quantized import QuantizedTensor
from ..training._frozen import frozen
from ..training._function import apply, needs_gradient
from ._layouts import Layout, checked_layout
from ._operands import Activations, ChosenActivations, choose_activations
from ._reordering import column_order, gathered, row_order, run_experts
from ._weights import Device, QuantizedModule, as_bias, weight_format


def experts_layout(call: str, module: nn.Module, format: Format) -> Layout:
    if not hasattr(module, "_apply_gate"):
        raise TypeError(
            f"tilecast.torch.{call}: module is {type(module)}, but must be an experts module of "
            "transformers 5, such as Qwen3MoeExperts; Experts() takes any other's weights"
        )
    return checked_layout(call, module, format)


class Experts(QuantizedModule):
    """Runs `moe` on frozen weights, and is called as the experts modules of transformers are.

    `gate_up_proj` is [experts, 2 * intermediate, hidden] and `down_proj` [experts, hidden,
    intermediate]. They may be a share of `all_experts`, from `first_expert` on. The activation is
    as in `moe`. If it is not gated, the first weight has half the rows, and is called `up_proj`.
    `activations` is the format of both GEMMs' inputs.
    """

    WEIGHTS = ("gate_up_proj", "down_proj")
    #: The options of `moe` that choose an activation other than SwiGLU.
    activation_options: Options = {}  # noqa: RUF012
    swiglu_alpha: Tensor | None
    swiglu_beta: Tensor | None
    swiglu_limit: Tensor | None

    def __init__(
        self,
        gate_up_proj: QuantizedTensor,
        down_proj: QuantizedTensor,
        *,
        gate_up_proj_bias: Tensor | None = None,
        down_proj_bias: Tensor | None = None,
        gate_layout: GateLayout = DEFAULT_GATE_LAYOUT,
        swiglu_alpha: float = 1.0,
        swiglu_beta: float = 0.0,
        swiglu_limit: float = math.inf,
        first_expert: int = 0,
        all_experts: int | None = None,
        activations: Activations | None = None,
        **activation: Unpack[Activation],
    ) -> None:
        super().__init__(activations)
        self.activation_options = ACTIVATION.given("tilecast.torch.Experts", activation)
        ACTIVATION.check_numbers("tilecast.torch.Experts", self.activation_options)
        halves = 2 if is_gated(activation, in_moe=True) else 1
        first = "gate_up_proj" if halves == 2 else "up_proj"
        self.WEIGHTS = first, "down_proj"
        self._set_weight("Experts", first, gate_up_proj, rank=3)
        self._set_weight("Experts", "down_proj", down_proj, rank=3)
        self.num_experts, self.hidden_size, self.intermediate_size = down_proj.shape
        wanted = [self.num_experts, halves * self.intermediate_size, self.hidden_size]
        if list(gate_up_proj.shape) != wanted or gate_up_proj.format != down_proj.format:
            raise InvalidArgumentError(
                f"tilecast.torch.Experts: gate_up_proj is {list(gate_up_proj.shape)} in "
                f"{gate_up_proj.format}, but down_proj needs {wanted} in {down_proj.format}"
            )
        bias = as_bias("Experts", "gate_up_proj_bias", gate_up_proj_bias, gate_up_proj)
        setattr(self, f"{first}_bias", bias)
        self.down_proj_bias = as_bias("Experts", "down_proj_bias", down_proj_bias, down_proj)
        self.gate_layout = gate_layout
        self.first_expert = first_expert
        self.all_experts = first_expert + self.num_experts if all_experts is None else all_experts
        numbers = swiglu_alpha, swiglu_beta, swiglu_limit
        for (name, default), value in zip(SWIGLU_NUMBERS.items(), numbers, strict=True):
            cell = torch.full((1,), value, dtype=torch.float32, device=down_proj.device)
            self.register_buffer(name, None if value == default else cell)
            self._constants[name] = value
        self._repack()

    @staticmethod
    def from_module(
        module: nn.Module,
        format: Format | str,
        *,
        experts: range | None = None,
        activations: Activations | None = None,
        device: Device | None = None,
    ) -> "Experts":
        """Quantizes a copy of `module`'s `experts`, by default all, on `device` if given."""
        call = "Experts.from_module"
        format = weight_format(call, format)
        choose_activations(call, format, activations)
        layout = experts_layout(call, module, format)
        whole = range(layout.experts or 0)
        share = whole if experts is None else experts
        is_run = isinstance(share, range) and share.step == 1 and share
        if not (is_run and share[0] in whole and share[-1] in whole):
            raise InvalidArgumentError(
                f"tilecast.torch.{call}: experts is {share}, but must be a part of {whole}"
            )
        weights = layout.quantize(module.get_parameter, format, device, share)
        return Experts.like(module, layout, weights, share.start, activations=activations)

    @classmethod
    def like(
        cls,
        module: Any,
        layout: Layout,
        weights: dict[str, QuantizedTensor],
        first: int = 0,
        *,
        activations: Activations | None = None,
    ) -> Self:
        """Takes the biases from `module`. The weights may be padded, as `real_part` says."""
        assert layout.activation is not None
        share = slice(first, first + weights["down_proj"].shape[0])
        biases = (getattr(module, f"{name}_bias", None) for name in layout.weights)
        gate_up_bias, down_bias = (None if each is None else each[share] for each in biases)
        experts = cls(
            *(weights[name] for name in layout.weights),
            gate_up_proj_bias=gate_up_bias,
            down_proj_bias=down_bias,
            **layout.activation,
            first_expert=first,
            all_experts=layout.experts,
            activations=activations,
        )
        experts.intermediate_size = layout.shape("down_proj")[1]
        experts.transposed = layout.stacks[0].transposed
        return experts

    @property
    def gate_up_proj(self) -> Tensor:
        return self._lazy("gate_up_proj")

    @property
    def up_proj(self) -> Tensor:
        return self._lazy("up_proj")

    @property
    def down_proj(self) -> Tensor:
        return self._lazy("down_proj")

    def real_part(self, name: str) -> tuple[slice | Tensor, slice]:
        """The gate's rows and the up projection's are each followed by their padding."""
        real, padded = self.intermediate_size, self._weight("down_proj").shape[-1]
        if real == padded:
            return super().real_part(name)
        if name == "down_proj":
            return slice(None), slice(real)
        rows = torch.arange(real, device="cpu")
        return torch.cat([rows, rows + padded]), slice(None)

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        """Takes [tokens, hidden] and two of [tokens, top_k]. Others' ids, and -1, add nothing."""
        check_tensor("Experts", "hidden_states", hidden_states, rank=2)
        first = self.WEIGHTS[0]
        # A reordered weight's call has a gathered input or bias, which its sources do not tell.
        is_in_order = column_order(self, first) is None and column_order(self, "down_proj") is None
        if is_in_order and is_eager(hidden_states):
            given = hidden_states, top_k_index, top_k_weights, getattr(self, f"{first}_bias")
            if results := repeated(self._layer_sources(*given, hidden_states.dtype, None)):
                return results[0]
        # The layer quantizes them itself, while it routes.
        in_fp8 = self.activations != "unquantized"
        x = hidden_states if in_fp8 else self._unquantized(hidden_states)
        return self._run(x, top_k_index, top_k_weights, hidden_states.dtype)

    @property
    def _moe_format(self) -> Literal[ChosenActivations, "mxfp8"] | None:
        chosen = self.activations
        if self._order == "standard":
            return None
        return "mxfp8" if self._asked is None and self.format.name == "mxfp8" else chosen

    def _run(
        self, x: Tensor | QuantizedTensor, ids: Tensor, weights: Tensor, dtype: torch.dtype
    ) -> Tensor:
        if column_order(self, self.WEIGHTS[0]) is not None:
            return run_experts(self, x, ids, weights, dtype)
        return self._layer(x, ids, weights, dtype)

    def _layer(
        self, x: Tensor | QuantizedTensor, ids: Tensor, weights: Tensor, dtype: torch.dtype
    ) -> Tensor:
        first = self.WEIGHTS[0]
        bias = getattr(self, f"{first}_bias")
        bias = None if bias is None else gathered(bias, row_order(self, first))
        if not (isinstance(x, Tensor) and needs_gradient(x, weights, bias, self.down_proj_bias)):
            return self._moe(x, ids, weights, bias, dtype)
        with torch.no_grad():
            output = self._moe(x, ids, weights, bias, dtype)
        numbers = {name: getattr(self, name) for name in SWIGLU_NUMBERS}
        options = {**self.activation_options, **numbers, "gate_layout": self.gate_layout}
        tensors = x, ids, weights, bias, self.down_proj_bias
        settings = self.first_expert, *activation_of(options)
        fc1 = frozen(self._weight(first), getattr(self, f"{first}_row_amax"))
        fc2 = frozen(self._weight("down_proj"), None)
        return apply("FrozenExperts", output, *tensors, *settings, *fc1, *fc2)

    def _layer_sources(self, *given: Any) -> Sources:
        share = self.first_expert, self.all_experts
        activation = self.gate_layout, self.activation_options
        return self._sources(*given, self.down_proj_bias, self._asked, *share, *activation)

    def _moe(
        self,
        x: Tensor | QuantizedTensor,
        ids: Tensor,
        weights: Tensor,
        bias: Tensor | None,
        dtype: torch.dtype,
        out: Tensor | None = None,
    ) -> Tensor:
        sources = None
        if isinstance(x, Tensor) and is_eager(x):
            sources = self._layer_sources(x, ids, weights, bias, dtype, out)
            if (results := repeated(sources)) is not None:
                return results[0] if out is None else out
        first = self.WEIGHTS[0]
        options = {
            "moe_format": self._moe_format,
            "channel_scales": getattr(self, f"{first}_row_amax"),
            "bias": bias,
            "fc2_bias": self.down_proj_bias,
            "gate_layout": self.gate_layout,
            **{name: getattr(self, name) for name in SWIGLU_NUMBERS},
            "first_expert": self.first_expert,
            "all_experts": self.all_experts,
            **self.activation_options,
        }
        operands = self._operand(first), self._operand("down_proj")
        return run_moe(x, ids, weights, *operands, dtype, out, options, sources)

    def stored_activation(self) -> str:
        options = self.activation_options
        name, gated = options.get("activation"), is_gated(options)
        if name is None or (name == "silu" and gated):
            return ""
        own = ACTIVATIONS[name]._asdict()
        numbers = (
            f" {key}={options.get(key, own[key]):g}" for key in ("alpha", "limit") if own[key]
        )
        return "gated " * gated + f"{name}{''.join(numbers)}"

    def extra_repr(self) -> str:
        share = range(self.first_expert, self.first_expert + self.num_experts)
        return (
            f"experts={share} of {self.all_experts}, hidden_size={self.hidden_size}, "
            f"intermediate_size={self.intermediate_size}, format={self.format}, "
            f"activations={self._moe_format or self.activations}, "
            f"activation={self.stored_activation() or 'SwiGLU'}"
        )
