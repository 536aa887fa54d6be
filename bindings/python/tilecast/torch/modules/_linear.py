"""A Linear layer with quantized weights."""

import torch
from torch import Tensor, nn

from ...errors import InvalidArgumentError
from ...formats import Format
from .._buffers import check_tensor
from .._products import gemm
from .._quantize import quantize
from .._quantized import QuantizedTensor
from ._weights import (
    Device,
    QuantizedModule,
    as_bias,
    dtype_problem,
    quantize_weight,
    shape_problem,
    weight_format,
)

#: With the scales as the product reads them fastest.
_GROUPS = Format("fp8-group", scale_layout="column-major")


def linear_problem(module: nn.Linear, format: Format) -> str | None:
    """Why it cannot be replaced, if so."""
    return dtype_problem(getattr(module, "weight", None)) or shape_problem(
        module.weight.shape, format
    )


def _result_dtype(input: Tensor) -> torch.dtype:
    """That of `nn.Linear`."""
    device = "cuda" if input.is_cuda else "cpu"
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else input.dtype


class Linear(QuantizedModule):
    """`nn.Linear` for inference, with a `weight` of [out_features, in_features]."""

    def __init__(self, weight: QuantizedTensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self._set_weight("Linear", "weight", weight, rank=2)
        self.out_features, self.in_features = weight.shape
        self.bias = as_bias("Linear", "bias", bias, weight)

    @staticmethod
    def from_module(
        module: nn.Linear, format: Format | str, *, device: Device | None = None
    ) -> "Linear":
        """Quantizes a copy of `module`'s weight, on `device` if that is given."""
        call = "Linear.from_module"
        format = weight_format(call, format)
        if not isinstance(module, nn.Linear):
            raise TypeError(
                f"tilecast.torch.{call}: module is {type(module)}, but must be an nn.Linear"
            )
        if problem := linear_problem(module, format):
            raise InvalidArgumentError(f"tilecast.torch.{call}: {problem}")
        return Linear(quantize_weight(module.weight, format, device), module.bias)

    def forward(self, input: Tensor) -> Tensor:
        check_tensor("Linear", "input", input, rank=1)
        x = (
            quantize(input, _GROUPS)
            if self.format.name == "fp8-block"
            else self._activations(input)
        )
        return gemm(x, self._weight("weight"), dtype=_result_dtype(input), bias=self.bias)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, format={self.format}"
        )
