"""Swaps a model's modules for ours."""

import warnings
from collections.abc import Iterable
from fnmatch import fnmatchcase

from torch import nn

from ...formats import Format
from ._experts import Experts
from ._linear import Linear, linear_problem
from ._transformers import experts_problem, is_experts
from ._weights import Device, weight_format

#: Output heads and routers, where rounding does the most harm.
_KEPT_NAMES = ("lm_head", "embed_out", "score", "classifier", "gate", "shared_expert_gate")
_HOOKS = (
    "_forward_pre_hooks",
    "_forward_pre_hooks_with_kwargs",
    "_forward_hooks",
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
)


def replace_modules(
    model: nn.Module,
    format: Format | str,
    *,
    skip: Iterable[str] = (),
    device: Device | None = None,
) -> list[str]:
    """Replaces each `nn.Linear` and experts module in `model`, and returns their names.

    Output heads, routers and weights tied to an embedding stay, as does all that lies in a module
    whose name matches a glob of `skip`. So does, with a warning, what the kernels cannot take.
    With `device`, each module moves there as it is quantized.
    """
    format = weight_format("replace_modules", format)
    if not isinstance(model, nn.Module) or _is_replaceable(model):
        raise TypeError(
            f"tilecast.torch.replace_modules: model is {type(model)}, but must be a module that "
            "holds others; for a lone one, use Linear.from_module() or Experts.from_module()"
        )
    places = _choose(model, format, [skip] if isinstance(skip, str) else list(skip))
    # Only names are held, so that each original is freed before the next is quantized.
    for names in places:
        old = model.get_submodule(names[0])
        new: nn.Module
        if isinstance(old, nn.Linear):
            new = Linear.from_module(old, format, device=device)
        else:
            new = Experts.from_module(old, format, device=device)
        for table in _HOOKS:
            # The same table, so that the hooks' handles can still remove them.
            setattr(new, table, getattr(old, table))
        for name in names:
            model.set_submodule(name, new.train(old.training))
    return [name for names in places for name in names]


def _is_replaceable(module: nn.Module) -> bool:
    # A subclass may compute something else, or have its weight read by its parent.
    return type(module) is nn.Linear or is_experts(module)


def _choose(model: nn.Module, format: Format, patterns: list[str]) -> list[list[str]]:
    """All the names of each module to replace."""
    modules = dict(model.named_modules(remove_duplicate=False))
    skipped: set[nn.Module] = set()
    for pattern in patterns:
        matches = [
            each for name, each in modules.items() if name == pattern or fnmatchcase(name, pattern)
        ]
        if not matches:
            _warn(f"skip has {pattern!r}, which matches no module's whole name")
        skipped.update(inner for match in matches for inner in match.modules())
    embeddings = {id(each.weight) for each in modules.values() if isinstance(each, nn.Embedding)}

    places: dict[nn.Module, list[str]] = {}
    problems: dict[str, list[str]] = {}
    for name, module in modules.items():
        if not _is_replaceable(module) or module in skipped or _is_head_or_router(name):
            continue
        if id(getattr(module, "weight", None)) in embeddings:
            continue
        if problem := _problem(module, format):
            problems.setdefault(problem, []).append(name)
        else:
            places.setdefault(module, []).append(name)
    for problem, names in problems.items():
        _warn(f"left {len(names)} of the modules unchanged, first {names[0]}: {problem}")
    return list(places.values())


def _is_head_or_router(name: str) -> bool:
    return any(part in _KEPT_NAMES or "router" in part for part in name.split("."))


def _problem(module: nn.Module, format: Format) -> str | None:
    if getattr(getattr(module, "_hf_hook", None), "offload", False):
        return "accelerate has offloaded the weight"
    if isinstance(module, nn.Linear):
        if module._forward_pre_hooks and not all(
            isinstance(each, nn.Parameter | None) for each in (module.weight, module.bias)
        ):
            return "a hook computes the weight or the bias, as in pruning"
        return linear_problem(module, format)
    return experts_problem(module, format)


def _warn(message: str) -> None:
    warnings.warn(f"tilecast.torch.replace_modules: {message}", stacklevel=4)
