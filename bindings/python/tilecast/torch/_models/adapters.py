"""Has peft work with our quantized modules. It knows layers by their classes and parameters."""

import contextlib
import copy
import functools
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch
from torch import nn

from ...errors import UnsupportedError
from ..modules._linear import Linear
from ..modules._weights import QuantizedModule


def _unquantized(linear: Linear, *, values: bool = True) -> nn.Module:
    """The layer that it replaced, with its bias. Without `values` the weight is on meta."""
    sizes = linear.in_features, linear.out_features
    plain: Any
    with torch.device("meta"):
        if linear.transposed:
            from transformers.pytorch_utils import Conv1D

            plain = Conv1D(*sizes[::-1])
        else:
            plain = nn.Linear(*sizes)
    if values:
        plain.weight = nn.Parameter(linear.weight.clone(), requires_grad=False)
    plain.bias = linear.bias
    plain.train(linear.training)
    return plain  # type: ignore[no-any-return]


def _refuse_experts(name: str, what: str) -> None:
    raise UnsupportedError(
        f"tilecast: peft's {what} includes {name}, which is quantized and has no parameters; leave "
        "it out, or keep it unquantized with `skip`"
    )


def extend_lora(lora: ModuleType) -> None:
    from peft.tuners.lora.layer import Linear as Adapted

    default, merge, unmerge = lora.dispatch_default, Adapted.merge, Adapted.unmerge

    @functools.wraps(default)
    def dispatch(target: Any, *arguments: Any, **named: Any) -> Any:
        base = target.get_base_layer() if hasattr(target, "get_base_layer") else target
        if not isinstance(base, Linear):
            return default(target, *arguments, **named)
        named["config"].fan_in_fan_out = base.transposed
        named.pop("parameter_name", None)
        named["is_target_conv_1d_layer"] = base.transposed
        return Adapted(target, *arguments, **named)

    @functools.wraps(merge)
    def merge_unquantized(layer: Any, *arguments: Any, **named: Any) -> None:
        """Quantizing the sum would round most of an update away."""
        if isinstance(base := layer.base_layer, Linear):
            vars(layer)["_quantized_base"], layer.base_layer = base, _unquantized(base)
        merge(layer, *arguments, **named)

    @functools.wraps(unmerge)
    def unmerge_to_quantized(layer: Any) -> None:
        unmerge(layer)
        if (base := vars(layer).pop("_quantized_base", None)) is not None:
            layer.base_layer = base.to(layer.base_layer.weight)

    vars(lora)["dispatch_default"] = dispatch
    Adapted.merge, Adapted.unmerge = merge_unquantized, unmerge_to_quantized  # type: ignore[assignment, method-assign]


def extend_all_linear(tuners: ModuleType) -> None:
    """For `target_modules="all-linear"`, which leaves out only the output head."""
    resolve = tuners._maybe_include_all_linear_layers

    @functools.wraps(resolve)
    def with_ours(config: Any, model: nn.Module) -> Any:
        with _stand_ins(model):
            return resolve(config, model)

    vars(tuners)["_maybe_include_all_linear_layers"] = with_ours


def extend_modules_to_save(other: ModuleType) -> None:
    """Those are trained whole, so their copies need parameters."""
    update = other.ModulesToSaveWrapper.update

    @functools.wraps(update)
    def update_unquantized(wrapper: Any, adapter_name: str, *arguments: Any, **named: Any) -> None:
        is_quantized = any(
            isinstance(m, QuantizedModule) for m in wrapper.original_module.modules()
        )
        if is_quantized and adapter_name not in wrapper.modules_to_save:
            copies = nn.ModuleDict({"copy": copy.deepcopy(wrapper.original_module)})
            for name, module in list(copies.named_modules()):
                if isinstance(module, Linear):
                    copies.set_submodule(name, _unquantized(module))
                elif isinstance(module, QuantizedModule):
                    _refuse_experts(type(module).__name__, "modules_to_save")
            wrapper.modules_to_save[adapter_name] = copies["copy"]
        update(wrapper, adapter_name, *arguments, **named)

    other.ModulesToSaveWrapper.update = update_unquantized


@contextlib.contextmanager
def _stand_ins(model: nn.Module) -> Iterator[list[str]]:
    """Meanwhile our modules look as they did unquantized. Gives the names of experts' weights."""
    ours = {name: m for name, m in model.named_modules() if name and isinstance(m, QuantizedModule)}
    stacks = []
    try:
        for name, module in ours.items():
            if isinstance(module, Linear):
                model.set_submodule(name, _unquantized(module, values=False))
            else:
                model.set_submodule(name, plain := nn.Module())
                for each in module.WEIGHTS:
                    plain.register_parameter(each, nn.Parameter(torch.empty(0)))
                    stacks.append(f"{name}.{each}")
        yield stacks
    finally:
        for name, module in ours.items():
            model.set_submodule(name, module)


def extend_experts(conversion: ModuleType) -> None:
    """peft turns targets that name experts' matrices into ones that name their parameters."""
    convert = conversion.convert_peft_config_for_transformers

    @functools.wraps(convert)
    def convert_or_refuse(config: Any, model: nn.Module, *arguments: Any, **named: Any) -> None:
        modules = copy.copy(getattr(config, "target_modules", None) or ())
        asked = set(getattr(config, "target_parameters", None) or ())
        with _stand_ins(model) as stacks:
            convert(config, model, *arguments, **named)
        targets = getattr(config, "target_parameters", None) or ()
        lost = {t for t in targets if any(f".{each}".endswith(f".{t}") for each in stacks)}
        # A name that a linear layer has too, or a pattern, need not be meant for the experts.
        if lost and (
            asked & lost or not (isinstance(modules, str) or {*modules} <= config.target_modules)
        ):
            _refuse_experts(f"the experts' {min(lost)}", "config")
        if lost:
            config.target_parameters -= lost
            for patterns in (config.rank_pattern, config.alpha_pattern):
                for each in [key for key in patterns if key.endswith(tuple(lost))]:
                    del patterns[each]
            warnings.warn("tilecast: the adapter leaves out the quantized experts", stacklevel=2)

    vars(conversion)["convert_peft_config_for_transformers"] = convert_or_refuse
