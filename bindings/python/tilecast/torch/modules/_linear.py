"""Linear layers with quantized weights."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from ...formats import Format
from .._buffers import check_tensor
from .._ops import is_eager, repeated
from .._products import grouped_gemm, module_gemm
from .._quantized import QuantizedTensor
from ..training._frozen import frozen
from ..training._function import apply, needs_gradient, result_dtype
from ._layouts import Layout, checked_layout, is_linear
from ._operands import Activations, choose_activations
from ._reordering import column_order, gathered
from ._weights import Device, QuantizedModule, as_bias, weight_format


class _OneWeight(QuantizedModule):
    WEIGHTS = ("weight",)
    weight_row_amax: Tensor | None

    @property
    def weight(self) -> Tensor:
        return self._lazy("weight")

    def _frozen(self) -> tuple[Any, ...]:
        return frozen(self._weight("weight"), self.weight_row_amax)


class Linear(_OneWeight):
    """`nn.Linear` with a frozen `weight` of [out_features, in_features]."""

    def __init__(
        self,
        weight: QuantizedTensor,
        bias: Tensor | None = None,
        *,
        activations: Activations | None = None,
    ) -> None:
        super().__init__(activations)
        self._set_weight("Linear", "weight", weight, rank=2)
        self.out_features, self.in_features = weight.shape
        self.bias = as_bias("Linear", "bias", bias, weight)
        self._repack()

    @classmethod
    def like(
        cls,
        module: Any,
        layout: Layout,
        weights: dict[str, QuantizedTensor],
        *,
        activations: Activations | None = None,
    ) -> Self:
        """Takes the bias from `module`."""
        linear = cls(weights["weight"], module.bias, activations=activations)
        linear.transposed = layout.stacks[0].transposed
        return linear

    @staticmethod
    def from_module(
        module: nn.Module,
        format: Format | str,
        *,
        activations: Activations | None = None,
        device: Device | None = None,
    ) -> "Linear":
        """Quantizes a copy of `module`'s weight, on `device` if that is given."""
        call = "Linear.from_module"
        format = weight_format(call, format)
        choose_activations(call, format, activations)
        if not is_linear(module):
            raise TypeError(
                f"tilecast.torch.{call}: module is {type(module)}, but must be an nn.Linear, or a "
                "Conv1D of transformers"
            )
        layout = checked_layout(call, module, format)
        weights = layout.quantize(module.get_parameter, format, device)
        return Linear.like(module, layout, weights, activations=activations)

    def forward(self, input: Tensor) -> Tensor:
        check_tensor("Linear", "input", input, rank=1)
        if input.is_nested:
            return self._forward_nested(input)
        input = gathered(input, column_order(self, "weight"))
        if not needs_gradient(input, self.bias):
            return self._multiply(input, self.bias)
        with torch.no_grad():
            output = self._multiply(input, self.bias)
        return apply("FrozenLinear", output, input, self.bias, *self._frozen())

    def _multiply(self, input: Tensor, bias: Tensor | None) -> Tensor:
        dtype = result_dtype(input)
        sources = self._sources(input, bias, dtype) if is_eager(input) else None
        if sources and (results := repeated(sources)) is not None:
            return results[0]
        in_fp8 = self.activations != "unquantized"
        x = input if in_fp8 else self._unquantized(input)
        options = {
            "activation_format": self._chosen if in_fp8 else None,
            "channel_scales": self.weight_row_amax,
            "bias": bias,
        }
        weight = self._operand("weight")
        return module_gemm(sources if x is input else None, x, weight, dtype, options)

    def _forward_nested(self, input: Any) -> Tensor:
        """nn.TransformerEncoder makes such an input of a padded batch."""
        if input.layout == torch.jagged:
            rows = self.forward(input.values())
            return torch.nested.nested_tensor_from_jagged(rows, input.offsets(), input.lengths())
        return torch.nested.as_nested_tensor([self.forward(each) for each in input.unbind()])

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, format={self.format}, activations={self.activations}"
        )


class GroupedLinear(_OneWeight):
    """A linear layer for each expert, on rows sorted by expert, as JetMoE and Aria have."""

    def __init__(self, weight: QuantizedTensor, *, activations: Activations | None = None) -> None:
        super().__init__(activations)
        self._set_weight("GroupedLinear", "weight", weight, rank=3)
        self._repack()

    @classmethod
    def like(
        cls,
        module: Any,
        layout: Layout,
        weights: dict[str, QuantizedTensor],
        *,
        activations: Activations | None = None,
    ) -> Self:
        linear = cls(weights["weight"], activations=activations)
        linear.transposed = layout.stacks[0].transposed
        return linear

    def forward(self, input: Tensor, counts: Tensor | Sequence[int]) -> Tensor:
        counts = torch.as_tensor(counts, device=input.device).long()
        if not needs_gradient(input):
            return self._multiply(input, counts)
        with torch.no_grad():
            output = self._multiply(input, counts)
        return apply("FrozenGroupedLinear", output, input, counts, *self._frozen())

    def _multiply(self, input: Tensor, counts: Tensor) -> Tensor:
        return grouped_gemm(
            self._activations(input),
            self._operand("weight"),
            counts,
            dtype=result_dtype(input),
            channel_scales=self.weight_row_amax,
        )
