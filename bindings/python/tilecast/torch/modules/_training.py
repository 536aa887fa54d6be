"""Puts a model's linear layers and experts on the kernels for training."""

from collections.abc import Iterable

from torch import nn

from ..._recipes import RECIPES
from ...errors import InvalidArgumentError
from ...formats import Format
from ..training._modules import (
    Trainable,
    TrainableExperts,
    TrainableGroupedLinear,
    TrainableLinear,
    Training,
    make_trainable,
)
from ._layouts import Kind, Layout
from ._operands import Activations
from ._selection import select

_CLASSES: dict[Kind, type[Trainable]] = {
    "linear": TrainableLinear,
    "grouped": TrainableGroupedLinear,
    "experts": TrainableExperts,
}
OWN_CALL = "these experts are called in a way of their own, which has no form for training"


def recipe_of(call: str, format: Format, activations: Activations | None) -> str:
    problem = None
    if format._text not in RECIPES:
        problem = (
            f"format is {format}, but with train=True must be one of: {', '.join(RECIPES)}. "
            "Without it, any format's weights are frozen, and adapters train over them"
        )
    elif activations is not None:
        problem = "activations is given, but with train=True the recipe decides their format"
    if problem:
        raise InvalidArgumentError(f"tilecast.torch.{call}: {problem}")
    return format._text


def train_module(module: nn.Module, layout: Layout, recipe: str, first_expert: int = 0) -> None:
    activation = {name: x for name, x in (layout.activation or {}).items() if x is not None}
    transposed, experts = layout.stacks[0].transposed, layout.experts or 0
    training = Training(recipe, (*layout.weights,), transposed, activation, first_expert, experts)
    make_trainable(module, _CLASSES[layout.kind], training)


def train_modules(model: nn.Module, recipe: str, skip: Iterable[str]) -> list[str]:
    selection = select(model, RECIPES[recipe].weights, skip)
    selection.leave({s.name: OWN_CALL for s in selection.sites if s.layout.kind not in _CLASSES})
    selection.report("replace_modules", stacklevel=3)
    # In BF16, PyTorch's linear layers need no transposed copies.
    sites = [s for s in selection.sites if recipe != "bf16" or s.layout.kind != "linear"]
    for site in sites:
        module = model.get_submodule(site.name)
        train_module(module, site.layout, recipe)
    return [name for site in sites for name in site.names]
