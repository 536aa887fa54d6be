"""Makes a model's own modules train in FP8. They keep their parameters, hooks and base class."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.optim.optimizer import register_optimizer_step_post_hook

from ...errors import InvalidArgumentError
from .._buffers import check_type
from .._ops import is_eager
from ._layer import run_layer
from ._linear import run_grouped_linear, run_linear
from ._weights import NO_PARTS, Parts, quantize_weight


@dataclass
class Training:
    recipe: str
    #: The parameters' names.
    weights: tuple[str, ...]
    #: Whether they hold [k, n].
    transposed: bool
    #: These three are for experts.
    activation: dict[str, Any]
    first_expert: int
    all_experts: int


@dataclass
class _Reused:
    parts: Parts
    #: The address and version of each parameter that they were made from.
    sources: list[tuple[int, int]]


class Trainable(nn.Module):
    """Comes before the module's own class."""

    _training: Training
    original_class: type[nn.Module]
    _reused: _Reused | None = None

    def __reduce_ex__(self, protocol: Any) -> Any:
        state = {name: value for name, value in vars(self).items() if name != "_reused"}
        return _blank, (type(self).__bases__,), state

    def extra_repr(self) -> str:
        return ", ".join(filter(None, (super().extra_repr(), f"recipe={self._training.recipe}")))

    def _matrices(self) -> list[Tensor]:
        stored = (getattr(self, name) for name in self._training.weights)
        return [each.mT if self._training.transposed else each for each in stored]

    def _sources(self) -> list[tuple[int, int]]:
        return [(each.data_ptr(), each._version) for each in self._matrices()]

    def _quantize_ahead(self) -> None:
        """Not where FSDP has sharded the weights, whose gathered copies are soon freed."""
        self._reused = None
        if all(map(is_eager, matrices := self._matrices())):
            recipe = self._training.recipe
            quantized = (quantize_weight(each.detach(), recipe, True, True) for each in matrices)
            self._reused = _Reused([part for each in quantized for part in each], self._sources())

    def _check_reused(self) -> None:
        if self._reused is not None and self._reused.sources != self._sources():
            raise InvalidArgumentError(
                f"tilecast.torch.training.reuse_weights: a weight of a {type(self).__name__} was "
                "changed inside the block, and not by an optimizer; change it after the block"
            )

    def _parts(self) -> Parts:
        if self._reused is None:
            return (*NO_PARTS,) * len(self._training.weights)
        if not is_dynamo_compiling():
            self._check_reused()
        return self._reused.parts


class TrainableLinear(Trainable):
    def forward(self, input: Tensor) -> Tensor:
        bias: Any = self.bias
        return run_linear(input, self._matrices()[0], bias, self._training.recipe, self._parts())


class TrainableGroupedLinear(Trainable):
    def forward(self, input: Tensor, counts: Tensor | Sequence[int]) -> Tensor:
        counts = torch.as_tensor(counts, device=input.device).long()
        weight, recipe = self._matrices()[0], self._training.recipe
        return run_grouped_linear(input, weight, counts, recipe, self._parts())


class TrainableExperts(Trainable):
    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        own = self._training
        biases = [getattr(self, f"{name}_bias", None) for name in own.weights]
        tensors = hidden_states, top_k_index, top_k_weights, *self._matrices(), *biases
        return run_layer(tensors, own.recipe, own.activation, own.first_expert, self._parts())


@functools.cache
def _joined(bases: tuple[type, type]) -> type[Trainable]:
    return type(f"Trainable{bases[1].__name__}", bases, {"original_class": bases[1]})


def _blank(bases: tuple[type[Trainable], type[nn.Module]]) -> Trainable:
    return object.__new__(_joined(bases))


def make_trainable(module: nn.Module, kind: type[Trainable], training: Training) -> None:
    original = module.original_class if isinstance(module, Trainable) else type(module)
    module.__class__ = _joined((kind, original))
    vars(module).update(_training=training, _reused=None)
    if "_old_forward" in vars(module):  # accelerate's hook calls it.
        vars(module)["_old_forward"] = MethodType(kind.forward, module)


@contextlib.contextmanager
def reuse_weights(model: nn.Module) -> Iterator[None]:
    """Quantizes the weights of `model`'s trainable modules once, for all the calls in the block.

    An optimizer's step quantizes them again. Any other change that autograd can see raises: in the
    next eager call, or as the block ends.
    """
    check_type("training.reuse_weights", "model", model, nn.Module)
    modules = [m for m in model.modules() if isinstance(m, Trainable) and m._reused is None]

    def quantize_all(*_: Any) -> None:
        for module in modules:
            module._quantize_ahead()

    # Fused optimizers leave the parameters' versions alone.
    hook = register_optimizer_step_post_hook(quantize_all)
    try:
        quantize_all()
        yield
        for module in modules:
            module._check_reused()
    finally:
        hook.remove()
        for module in modules:
            module._reused = None
