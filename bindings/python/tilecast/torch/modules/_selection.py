"""Chooses which of a model's modules go onto the kernels, and says why the others stay."""

import logging
import re
import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from torch import nn

from ...formats import Format
from ._layouts import UNKNOWN_EXPERTS, Layout, layout_of
from ._version_1 import is_migration

_HEAD_NAMES = ("lm_head", "embed_out", "score", "classifier")
_ROUTER_NAMES = ("gate", "shared_expert_gate")
_ADAPTER_NAME = re.compile(r"(^|_)lora_?(a|b|down|up)($|_)", re.IGNORECASE)

SKIPPED = "skipped"
UNQUANTIZED = "the checkpoint has it unquantized"
_HEAD = "an output head"
_ROUTER = "a router"
_TIED = "its weight is tied to another module's"
_ADAPTER = "an adapter"
_FP32 = "the model keeps it in FP32"
_ADAPTED = "an adapter changes its weight on each call"
_ATTENTION = "nn.MultiheadAttention multiplies by its weight itself"
#: Reasons that call for no warning. Rounding does the most harm in heads and routers.
ROUTINE = {SKIPPED, UNQUANTIZED, _HEAD, _ROUTER, _TIED, _ADAPTER, _FP32, _ATTENTION}


@dataclass
class Site:
    """A module that can be replaced."""

    #: It has several if several parents hold it.
    names: list[str]
    layout: Layout

    @property
    def name(self) -> str:
        return self.names[0]


@dataclass
class Selection:
    sites: list[Site] = field(default_factory=list)
    #: The linear layers and experts that stay, and why.
    left: dict[str, str] = field(default_factory=dict)
    #: Those of `skip` that match nothing.
    unused_patterns: list[str] = field(default_factory=list)

    def leave(self, reasons: dict[str, str]) -> None:
        """Takes the first names of sites."""
        for site in self.sites:
            if site.name in reasons:
                self.left |= dict.fromkeys(site.names, reasons[site.name])
        self.sites = [site for site in self.sites if site.name not in reasons]

    def summary(self) -> str:
        """A line for each reason. Names that differ only in their numbers are counted."""
        names: dict[str, dict[str, list[str]]] = {}
        for name, reason in self.left.items():
            names.setdefault(reason, {}).setdefault(re.sub(r"\d+", "", name), []).append(name)
        lines = [f"left {len(self.left)} of the modules unchanged"]
        for reason, kinds in names.items():
            shown = (
                f"{first} and {len(more)} like it" if more else first
                for first, *more in kinds.values()
            )
            lines.append(f"  {', '.join(shown)}: {reason}")
        lines += [
            f"  skip has {each!r}, which matches no module's whole name"
            for each in self.unused_patterns
        ]
        return "\n".join(lines)

    def report(self, call: str, stacklevel: int) -> None:
        message = f"tilecast.torch.{call}: {self.summary()}"
        if self.unused_patterns or set(self.left.values()) - ROUTINE:
            warnings.warn(message, stacklevel=stacklevel + 1)
        else:
            logging.getLogger("tilecast").info(message)


def matches(name: str, pattern: str) -> bool:
    """Whether the pattern names it, or a module that holds it."""
    return f"{name}.".startswith(f"{pattern}.") or any(
        fnmatchcase(name, each) for each in (pattern, f"{pattern}.*")
    )


def select(
    model: nn.Module,
    format: Format | None,
    skip: Iterable[str] = (),
    *,
    sensitive: bool = False,
    to_store: bool = False,
) -> Selection:
    """Heads, routers and what the model keeps in FP32 are chosen only if `sensitive`.

    With `to_store`, so are experts whose activation the kernels lack.
    """
    patterns = [skip] if isinstance(skip, str) else list(skip)
    modules = dict(model.named_modules(remove_duplicate=False))
    selection = Selection(
        unused_patterns=[
            each for each in patterns if not any(matches(name, each) for name in modules)
        ]
    )
    owners = Counter(id(p) for module in model.modules() for p in module.parameters(recurse=False))
    # transformers ties weights only after it has loaded them.
    tied = {name for pair in getattr(model, "all_tied_weights_keys", {}).items() for name in pair}
    heads, in_fp32 = _heads_of(model), kept_in_fp32(model)

    def why_left(name: str, layout: Layout | str) -> str | None:
        module, parts = modules[name], name.split(".")
        holders = [modules[".".join(parts[:at])] for at in range(len(parts))]
        if any(matches(name, pattern) for pattern in patterns):
            return SKIPPED
        if not sensitive:
            if module in heads or any(part in _HEAD_NAMES for part in parts):
                return _HEAD
            if any(part in _ROUTER_NAMES or "router" in part for part in parts):
                return _ROUTER
            if in_fp32 and in_fp32.search(name):
                return _FP32
        if any(map(_holds_adapters, holders, parts)):
            return _ADAPTER
        # As peft's wrapper for `target_parameters` does.
        if parts[-1] == "base_layer" and hasattr(holders[-1], "parameter_name"):
            return _ADAPTED
        if any(isinstance(each, nn.MultiheadAttention) for each in holders):
            return _ATTENTION
        if getattr(getattr(module, "_hf_hook", None), "offload", False):
            return "accelerate has offloaded the weight"
        if isinstance(layout, str):
            return layout
        if any(owners[id(p)] > 1 or key in tied for key, p in module.named_parameters(name)):
            return _TIED
        if _has_own_forward(module):
            return "its forward() has been replaced"
        if _has_state_dict_hooks(module):
            return "a hook reads or writes its state dict"
        return (None if to_store else layout.activation_problem) or (
            layout.storage_problem(module, format) if format else None
        )

    layouts = {module: layout_of(module) for module in model.modules()}
    places: dict[nn.Module, list[str]] = {}
    inside: str | None = None
    for name, module in modules.items():
        if name and layouts[module] is not None and not (inside and name.startswith(inside)):
            places.setdefault(module, []).append(name)
            # Its own layers are a part of what it computes.
            inside = None if layouts[module] == UNKNOWN_EXPERTS else f"{name}."
    for module, names in places.items():
        layout = layouts[module]
        assert layout is not None
        if reason := next(filter(None, (why_left(name, layout) for name in names)), None):
            selection.left |= dict.fromkeys(names, reason)
        else:
            assert isinstance(layout, Layout)
            selection.sites.append(Site(names, layout))
    return selection


def _heads_of(model: nn.Module) -> set[nn.Module]:
    getter = getattr(model, "get_output_embeddings", None)
    head = getter() if getter else None
    return set(head.modules()) if isinstance(head, nn.Module) else set()


def kept_in_fp32(model: nn.Module) -> re.Pattern[str] | None:
    globs = [
        glob
        for attribute in ("_keep_in_fp32_modules", "_keep_in_fp32_modules_strict")
        for glob in getattr(model, attribute, None) or ()
    ]
    names = "|".join(glob.removesuffix(".weight").replace("*", ".*") for glob in globs)
    return re.compile(rf"(^|\.)({names})($|\.)") if globs else None


def _holds_adapters(parent: nn.Module, child: str) -> bool:
    """peft's layers declare theirs. Others' are known by their names."""
    declared = getattr(type(parent), "adapter_layer_names", ())
    return child in declared or _ADAPTER_NAME.search(child) is not None


def _has_state_dict_hooks(module: nn.Module) -> bool:
    """They would find codes where they expect values."""
    return bool(
        module._state_dict_hooks
        or module._state_dict_pre_hooks
        or module._load_state_dict_post_hooks
        or not all(map(is_migration, module._load_state_dict_pre_hooks.values()))
    )


def _has_own_forward(module: nn.Module) -> bool:
    """accelerate's hooks keep the one that they replace, and can be moved."""
    forward = vars(module).get("_old_forward" if hasattr(module, "_hf_hook") else "forward")
    return forward is not None and getattr(forward, "__func__", None) is not type(module).forward
