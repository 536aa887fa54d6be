"""Opens state dicts of version 1, which may have quantized other modules than are replaced now."""

from functools import partial
from typing import Any

import torch
from torch import nn

from ..._options import SWIGLU_NUMBERS
from ...formats import Format
from .._quantized import QuantizedTensor
from ._layouts import Layout
from ._weights import QuantizedModule, dtype_problem


def accept_unquantized(new: QuantizedModule, old: nn.Module, layout: Layout) -> None:
    """Version 1 has only nn.Linear itself and the SwiGLU experts of transformers quantized."""
    if not _was_replaced(old) or new.stored_activation():
        new.register_load_state_dict_pre_hook(partial(_quantize, layout))  # type: ignore[no-untyped-call]


def accept_quantized(left: nn.Module, format: Format) -> None:
    """It has all of those quantized: adapters, tied weights and what a model keeps in FP32 too."""
    for module in filter(_was_replaced, left.modules()):
        hooks = module._load_state_dict_pre_hooks.values()
        if not any(map(is_migration, hooks)):
            module.register_load_state_dict_pre_hook(partial(_dequantize, format))


def is_migration(hook: Any) -> bool:
    """Takes a module's entry for a pre-hook of `load_state_dict`."""
    return getattr(hook.hook, "func", None) is _dequantize


def _was_replaced(module: nn.Module) -> bool:
    return type(module) is nn.Linear or hasattr(module, "is_transposed")


def _quantize(
    layout: Layout, module: QuantizedModule, state: dict[str, Any], prefix: str, *_: Any
) -> None:
    keys = [prefix + stack.parameter for stack in layout.stacks]
    if f"{prefix}{module.WEIGHTS[0]}_scale_inv" in state or not all(key in state for key in keys):
        return
    # Codes without their scales are refused later.
    if any(dtype_problem(state[key]) for key in keys):
        return
    for key, entry in module.activation_entry(prefix).items():
        state.setdefault(key, entry)
    if not module.format._scaling and all(
        getattr(state.get(prefix + name), "shape", None) == module.stored_codes(name).shape
        for name in module.WEIGHTS
    ):
        state |= {key: state[key].to(module.stored_codes_dtype) for key in keys}
        return
    originals = {
        stack.parameter: module.with_dtype_of_scales(name, state.pop(prefix + stack.parameter))
        for name, stacks in layout.weights.items()
        for stack in stacks
    }
    device = module.stored_codes(module.WEIGHTS[0]).device
    weights = layout.quantize(
        originals.__getitem__, module.format, None if device.type == "meta" else device
    )
    for name, weight in weights.items():
        assert weight.data is not None
        state[prefix + name] = weight.data.view(module.stored_codes_dtype)
        if weight.scale_inv is not None:
            state[f"{prefix}{name}_scale_inv"] = weight.scale_inv
        if weight.zero_point is not None:
            state[f"{prefix}{name}_zero_point"] = weight.zero_point
        if module.format._scaling == "nvfp4":
            state[f"{prefix}{name}_amax"] = weight.amax
    for name, value in module._constants.items():
        if getattr(module, name) is not None:
            at = weights["down_proj"].device
            state[prefix + name] = torch.full((1,), value, dtype=torch.float32, device=at)


def _dequantize(format: Format, module: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    constants = [prefix + name for name in SWIGLU_NUMBERS]
    has_gate = [state.pop(key) for key in constants if key in state]
    for name in ("weight", "gate_up_proj", "down_proj"):
        key = prefix + name
        if key not in state or not hasattr(module, name):
            continue
        own = getattr(module, name)
        if f"{key}_scale_inv" in state:
            scale_inv, amax = state.pop(f"{key}_scale_inv"), state.pop(f"{key}_amax", None)
            weight = QuantizedTensor.from_parts(state.pop(key), scale_inv, format, amax=amax)
            values = weight.dequantize(own.dtype)
        elif not format._scaling and (has_gate or name not in module._parameters):
            values = state.pop(key).to(own.dtype)
        else:
            continue
        values = values.mT.contiguous() if getattr(module, "is_transposed", False) else values
        if hasattr(module, f"{name}_mask"):  # It is pruned.
            state[f"{key}_orig"], state[f"{key}_mask"] = values, (values != 0).to(values.dtype)
        elif (norms := getattr(module, f"{name}_g", None)) is not None:  # It has weight_norm.
            squares = values.float().square().sum_to_size(norms.shape)
            state[f"{key}_v"], state[f"{key}_g"] = values, squares.sqrt().to(values.dtype)
        else:
            state[key] = values
