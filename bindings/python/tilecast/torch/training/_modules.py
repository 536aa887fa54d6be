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
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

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
    #: Whether a CUDA graph makes them, so that they are fresh in each replay.
    captured: bool


def _is_capturing(weight: Tensor) -> bool:
    return weight.is_cuda and torch.cuda.is_current_stream_capturing()


class Trainable(nn.Module):
    """Comes before the module's own class."""

    _training: Training
    original_class: type[nn.Module]
    _reuses = False
    _reused: _Reused | None = None

    def __reduce_ex__(self, protocol: Any) -> Any:
        state = {name: value for name, value in vars(self).items() if not name.startswith("_reuse")}
        return _blank, (type(self).__bases__,), state

    def extra_repr(self) -> str:
        return ", ".join(filter(None, (super().extra_repr(), f"recipe={self._training.recipe}")))

    def _matrices(self) -> list[Tensor]:
        stored = (getattr(self, name) for name in self._training.weights)
        return [each.mT if self._training.transposed else each for each in stored]

    def _sources(self) -> list[tuple[int, int]]:
        return [(each.data_ptr(), each._version) for each in self._matrices()]

    def _quantize_ahead(self) -> None:
        if all(map(is_eager, matrices := self._matrices())):
            recipe = self._training.recipe
            quantized = (quantize_weight(each.detach(), recipe, True, True) for each in matrices)
            parts = [part for each in quantized for part in each]
            self._reused = _Reused(parts, self._sources(), _is_capturing(matrices[0]))

    def _check_reused(self) -> None:
        if self._reused is not None and self._reused.sources != self._sources():
            raise InvalidArgumentError(
                f"tilecast.torch.training.reuse_weights: a weight of a {type(self).__name__} was "
                "changed inside the block, and not by an optimizer; change it after the block"
            )

    def _parts(self) -> Parts:
        none = (*NO_PARTS,) * len(self._training.weights)
        if "parametrizations" in self._modules:  # An adapter gives other weights in each call.
            self._reuses, self._reused = False, None
        if not self._reuses:
            return none
        if is_dynamo_compiling():
            return none if self._reused is None else self._reused.parts
        if self._reused is None:
            self._quantize_ahead()
        self._check_reused()
        if self._reused is None or self._reused.captured != _is_capturing(self._matrices()[0]):
            return none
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


def _blank(bases: tuple[type, type]) -> Trainable:
    return object.__new__(_joined(bases))


def make_trainable(module: nn.Module, kind: type[Trainable], training: Training) -> None:
    original = module.original_class if isinstance(module, Trainable) else type(module)
    bases: tuple[type, type] = kind, original
    module.__class__ = _joined(bases)
    vars(module).update(_training=training, _reused=None)
    if "_old_forward" in vars(module):  # accelerate's hook calls it.
        vars(module)["_old_forward"] = MethodType(kind.forward, module)


def restore(module: nn.Module) -> None:
    """Undoes make_trainable(), if that was called."""
    if isinstance(module, Trainable):
        original = module.__class__ = module.original_class  # type: ignore[assignment]
        if "_old_forward" in vars(module):
            vars(module)["_old_forward"] = MethodType(original.forward, module)


@contextlib.contextmanager
def reuse_weights(model: nn.Module) -> Iterator[None]:
    """Quantizes the weights of `model`'s trainable modules once, for all the calls in the block.

    After an optimizer's step, the next eager call quantizes them again, and compiled calls each
    do. Any other change raises, if autograd can see it: it cannot see a write to `.data`.
    """
    check_type("training.reuse_weights", "model", model, nn.Module)
    modules = [m for m in model.modules() if isinstance(m, Trainable) and not m._reuses]

    def check(*_: Any) -> None:
        for module in modules:
            module._check_reused()

    def forget(*_: Any) -> None:
        for module in modules:
            module._reused = None

    # Fused optimizers leave the parameters' versions alone.
    hooks = register_optimizer_step_pre_hook(check), register_optimizer_step_post_hook(forget)
    try:
        for module in modules:
            module._quantize_ahead()
            # Not where FSDP has sharded the weights, whose gathered copies are soon freed.
            module._reuses = module._reused is not None
        yield
        check()
    finally:
        for hook in hooks:
            hook.remove()
        for module in modules:
            module._reuses, module._reused = False, None
