"""Puts a model's linear layers and experts on the kernels for training."""

from collections.abc import Sequence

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
    restore,
)
from ._layouts import Kind, Layout
from ._operands import Activations
from ._selection import matches, select
from ._weights import QuantizedModule

_CLASSES: dict[Kind, type[Trainable]] = {
    "linear": TrainableLinear,
    "grouped": TrainableGroupedLinear,
    "experts": TrainableExperts,
}
OWN_CALL = "these experts are called in a way of their own, which has no form for training"


def recipe_of(call: str, format: Format | str, activations: Activations | None) -> str:
    problem, name = None, format._text if isinstance(format, Format) else format
    if not (isinstance(name, str) and name in RECIPES):
        problem = (
            f"format is {format!r}, but with train=True must be one of: {', '.join(RECIPES)}. "
            "Without it, any format's weights are frozen, and adapters train over them"
        )
    elif activations is not None:
        problem = "activations is given, but with train=True the recipe decides their format"
    if problem:
        raise InvalidArgumentError(f"tilecast.torch.{call}: {problem}")
    return name


def train_module(
    module: nn.Module,
    layout: Layout,
    recipe: str,
    first_expert: int = 0,
    kind: type[Trainable] | None = None,
) -> None:
    activation = {name: x for name, x in (layout.activation or {}).items() if x is not None}
    transposed, experts = layout.stacks[0].transposed, layout.experts or 0
    training = Training(recipe, (*layout.weights,), transposed, activation, first_expert, experts)
    make_trainable(module, kind or _CLASSES[layout.kind], training)


def train_modules(model: nn.Module, recipe: str, skip: Sequence[str]) -> list[str]:
    for name, module in model.named_modules():
        if isinstance(module, QuantizedModule) and not any(matches(name, each) for each in skip):
            raise InvalidArgumentError(
                f"tilecast.torch.replace_modules: {name} is quantized already, and so has no "
                "weights to train; start from an unquantized model, train adapters over this one, "
                "or name the module in `skip`"
            )
    selection = select(model, RECIPES[recipe].weights, skip)
    selection.leave({s.name: OWN_CALL for s in selection.sites if s.layout.kind not in _CLASSES})
    selection.report("replace_modules", stacklevel=3)
    sites = []
    for site in selection.sites:
        module = model.get_submodule(site.name)
        # In BF16, PyTorch's linear layers need no transposed copies.
        if recipe == "bf16" and site.layout.kind == "linear":
            restore(module)
        else:
            train_module(module, site.layout, recipe)
            sites.append(site)
    return [name for site in sites for name in site.names]
