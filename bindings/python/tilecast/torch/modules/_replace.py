"""Swaps a model's modules for ours."""

from collections.abc import Iterable

from torch import nn

from ...formats import Format
from .._quantized import QuantizedTensor
from ._expert_calls import BatchedExperts, DenseExperts, IdentityExperts, SharedExperts
from ._experts import Experts
from ._layouts import UNKNOWN_EXPERTS, Kind, layout_of
from ._linear import GroupedLinear, Linear
from ._operands import Activations, choose_activations
from ._selection import SKIPPED, Selection, Site, matches, select
from ._training import recipe_of, train_modules
from ._version_1 import accept_quantized, accept_unquantized
from ._weights import Device, QuantizedModule, weight_format

_CLASSES: dict[Kind, type[Linear | GroupedLinear | Experts]] = {
    "linear": Linear,
    "grouped": GroupedLinear,
    "experts": Experts,
    "batched": BatchedExperts,
    "dense": DenseExperts,
    "shared": SharedExperts,
    "identity": IdentityExperts,
}
_OF_EVERY_MODULE = vars(nn.Module())
#: The tables of hooks. A module with hooks on its state dict is not replaced.
_HOOKS = [
    name for name in _OF_EVERY_MODULE if name.startswith(("_forward_", "_backward_", "_is_full_"))
]


def replace_modules(
    model: nn.Module,
    format: Format | str,
    *,
    activations: Activations | None = None,
    skip: Iterable[str] = (),
    device: Device | None = None,
    train: bool = False,
) -> list[str]:
    """Replaces each linear layer and experts module in `model`, and returns their names.

    Output heads, routers, adapters and tied weights stay, as does all that lies in a module whose
    name matches a glob of `skip`. So does what the kernels cannot take; then one warning names all
    that was left, and why. With `device`, each module moves there as it is quantized.

    `activations` is what the modules' inputs become. By default they are FP8 with FP8 weights,
    except on Ampere, where they stay in 16 bits.

    With `train`, the modules keep their parameters, and `format` names the recipe by which each
    step quantizes them; see docs/training.md.
    """
    recipe = recipe_of("replace_modules", format, activations) if train else None
    format = weight_format("replace_modules", format)
    chosen = choose_activations("replace_modules", format, activations)
    if not isinstance(model, nn.Module) or layout_of(model) not in (None, UNKNOWN_EXPERTS):
        raise TypeError(
            f"tilecast.torch.replace_modules: model is {type(model)}, but must be a module that "
            "holds others; for a lone one, use "
            + ("nn.Sequential(model)" if train else "Linear.from_module() or Experts.from_module()")
        )
    skip = [skip] if isinstance(skip, str) else list(skip)
    if recipe:
        names = train_modules(model, recipe, skip)
        for name in names if device is not None else ():
            model.get_submodule(name).to(device)
        return names
    selection = select(model, format, skip)
    others = _with_other_activations(model, chosen, skip) if activations else {}
    shown = Selection(left=selection.left | others, unused_patterns=selection.unused_patterns)
    shown.report("replace_modules", stacklevel=2)
    # Only names are held, so that each original is freed before the next is quantized.
    for site in selection.sites:
        old = model.get_submodule(site.name)
        new = swap(
            model, site, site.layout.quantize(old.get_parameter, format, device), activations
        )
        new.add_placeholder()
        accept_unquantized(new, old, site.layout)
    for name, reason in selection.left.items():
        if reason != SKIPPED:
            accept_quantized(model.get_submodule(name), format)
    return [name for site in selection.sites for name in site.names]


def _with_other_activations(
    model: nn.Module, activations: Activations, skip: list[str]
) -> dict[str, str]:
    """The modules that were replaced before, and why they stay."""
    return {
        name: f"it is quantized already, and keeps activations={module.activations!r}"
        for name, module in model.named_modules()
        if isinstance(module, QuantizedModule)
        and module.activations != activations
        and not any(matches(name, pattern) for pattern in skip)
    }


def swap(
    model: nn.Module,
    site: Site,
    weights: dict[str, QuantizedTensor],
    activations: Activations | None = None,
) -> QuantizedModule:
    """Puts a module with these weights in the site's place, with all that the old one was given."""
    old = model.get_submodule(site.name)
    new = _CLASSES[site.layout.kind].like(old, site.layout, weights, activations=activations)
    new.train(old.training)
    if not any(old.get_parameter(each.parameter).requires_grad for each in site.layout.stacks):
        # Someone chose to train the biases alone, as peft can.
        trained = {name for name, each in old.named_parameters() if each.requires_grad}
        for name, bias in new.named_parameters():
            bias.requires_grad_(name in trained)
    new.weight_count = sum(old.get_parameter(each.parameter).numel() for each in site.layout.stacks)
    for name, value in vars(old).items():
        # The same tables of hooks, so that their handles can still remove them.
        if name in _HOOKS or not (name.startswith("_") or hasattr(new, name)):
            vars(new)[name] = value
    if hook := getattr(old, "_hf_hook", None):
        from accelerate.hooks import add_hook_to_module

        add_hook_to_module(new, hook)
    for name in site.names:
        model.set_submodule(name, new)
    return new
