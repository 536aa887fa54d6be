"""Tells transformers and peft of our modules, as soon as each of them is imported."""

import functools
import importlib.util
import sys
import threading
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from torch import nn

from ..modules._weights import QuantizedModule
from . import adapters

#: To build a model, transformers changes PyTorch's default dtype and patches classes for a while.
#: Two threads at once would each restore what the other had set.
BUILDING = threading.RLock()


def install() -> None:
    """transformers takes seconds to import, so this leaves that to whoever needs it."""
    for name, extend in _EXTENSIONS.items():
        if name in sys.modules:
            extend(sys.modules[name])
    if not sys.modules.keys() >= _EXTENSIONS.keys():
        sys.meta_path.insert(0, _Watcher())


class _Watcher:
    def __init__(self) -> None:
        self._searching: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _EXTENSIONS or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching.remove(name)
        if spec is not None and spec.loader is not None:
            run = spec.loader.exec_module

            def run_and_extend(module: ModuleType) -> None:
                run(module)
                _EXTENSIONS[name](module)

            spec.loader.exec_module = run_and_extend  # type: ignore[method-assign]
        return spec


def _ours(model: nn.Module) -> list[QuantizedModule]:
    return [each for each in model.modules() if isinstance(each, QuantizedModule)]


def _extend_transformers(models: ModuleType) -> None:
    from .experts import run_experts  # It imports the compiler, which takes seconds too.

    for registry in ("ALL_EXPERTS_FUNCTIONS", "ALL_FP8_EXPERTS_FUNCTIONS"):
        # Releases before 5 have neither.
        if hasattr(models, registry):
            getattr(models, registry).register("tilecast", run_experts)

    # Our modules get into a model in many ways, so the class is told, and not each instance.
    base = models.PreTrainedModel
    count, save = base.num_parameters, base.save_pretrained

    @functools.wraps(count)
    def num_parameters(model: Any, only_trainable: bool = False, *rest: Any, **named: Any) -> int:
        quantized = 0 if only_trainable else sum(each.weight_count for each in _ours(model))
        return int(count(model, only_trainable, *rest, **named) + quantized)

    @functools.wraps(save)
    def save_pretrained(model: Any, *arguments: Any, **named: Any) -> Any:
        # A model with none of our modules may share the config of one that has some.
        settings = getattr(model.config, "quantization_config", None)
        is_ours = _ours(model) or getattr(settings, "quant_method", None) == "tilecast"
        # With an adapter, transformers saves only that.
        if not is_ours or getattr(model, "_hf_peft_config_loaded", False):
            return save(model, *arguments, **named)
        from .save import save_quantized

        with BUILDING:
            return save_quantized(save, model, *arguments, **named)

    base.num_parameters, base.save_pretrained = num_parameters, save_pretrained


_EXTENSIONS = {
    "transformers.modeling_utils": _extend_transformers,
    "peft.tuners.lora.model": adapters.extend_lora,
    "peft.tuners.tuners_utils": adapters.extend_all_linear,
    "peft.utils.other": adapters.extend_modules_to_save,
    "peft.utils.transformers_weight_conversion": adapters.extend_experts,
}
