"""A rank's share of a linear layer."""

import torch
from torch import Tensor, nn

from ..torch.modules._linear import Linear


class ShardedLinear(nn.Module):
    """A Linear whose rows and columns may be padded or reordered."""

    inputs: Tensor | None
    outputs: Tensor | None

    def __init__(self, linear: Linear, rows: Tensor, columns: Tensor) -> None:
        """Takes which of the layer's each row and column is, or -1."""
        super().__init__()
        self.linear, self._pads = linear, bool((columns < 0).any())
        inputs = columns.where(columns >= 0, int(columns.max()) + 1)
        for name, numbers, places in (
            ("inputs", columns, inputs),
            ("outputs", rows, (rows >= 0).nonzero().flatten()),
        ):
            is_plain = torch.equal(numbers, torch.arange(len(numbers), device="cpu"))
            places = places.to(linear.weight.device)
            self.register_buffer(name, None if is_plain else places, persistent=False)

    def forward(self, input: Tensor, bias: Tensor | None) -> Tensor:
        if self.inputs is not None:
            input = nn.functional.pad(input, (0, 1)) if self._pads else input
            input = input.index_select(-1, self.inputs)
        if self.outputs is None:
            return self.linear._multiply(input, bias)
        output = self.linear._multiply(input, None).index_select(-1, self.outputs)
        return output if bias is None else output + bias

    def values(self, like: Tensor) -> Tensor:
        values = self.linear.weight.to(like.dtype, copy=True)
        values = values if self.outputs is None else values[self.outputs]
        return values if self.inputs is None else values[:, self.inputs.argsort()[: like.shape[1]]]
