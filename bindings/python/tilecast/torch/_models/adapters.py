"""Has peft take our `Linear` for a linear layer, which it otherwise knows by its class."""

import functools
from types import ModuleType
from typing import Any

from torch import nn

from ..modules._linear import Linear


def extend_lora(lora: ModuleType) -> None:
    default = lora.dispatch_default

    @functools.wraps(default)
    def dispatch(target: Any, *arguments: Any, **named: Any) -> Any:
        base = target.get_base_layer() if hasattr(target, "get_base_layer") else target
        if not isinstance(base, Linear):
            return default(target, *arguments, **named)
        from peft.tuners.lora import Linear as Adapted

        named["config"].fan_in_fan_out = base.transposed
        named.pop("parameter_name", None)
        named["is_target_conv_1d_layer"] = base.transposed
        return Adapted(target, *arguments, **named)

    vars(lora)["dispatch_default"] = dispatch


def extend_all_linear(tuners: ModuleType) -> None:
    """For `target_modules="all-linear"`, which leaves out only the output head."""
    resolve = tuners._maybe_include_all_linear_layers

    @functools.wraps(resolve)
    def with_ours(config: Any, model: nn.Module) -> Any:
        targets = getattr(config, "target_modules", None)
        config = resolve(config, model)
        if isinstance(targets, str) and targets.lower() == "all-linear":
            head = getattr(model, "get_output_embeddings", lambda: None)()
            config.target_modules |= {
                name
                for name, module in model.named_modules()
                if isinstance(module, Linear) and module is not head
                if not name.endswith(".base_layer")
            }
        return config

    vars(tuners)["_maybe_include_all_linear_layers"] = with_ours
