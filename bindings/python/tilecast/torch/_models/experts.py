"""experts_implementation="tilecast": transformers' own experts modules, run by the layer."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from ..._options import SWIGLU_NUMBERS
from ...errors import UnsupportedError
from .. import training
from .._experts import moe
from .._quantized import QuantizedTensor
from ..modules._activations import find_activation
from ..modules._layouts import POST_NORM
from ..training._function import needs_gradient


def run_experts(
    module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    options = {name: value for name, value in _prepare(module) if value is not None}
    first = "gate_up_proj" if module.has_gate else "up_proj"
    up, down = _weight(module, first), _weight(module, "down_proj")
    options["bias"] = getattr(module, f"{first}_bias", None)
    options["fc2_bias"] = getattr(module, "down_proj_bias", None)
    in_bf16 = isinstance(up, Tensor) and isinstance(down, Tensor) and down.dtype == torch.bfloat16
    if in_bf16 and needs_gradient(hidden_states, top_k_weights, *module.parameters()):
        tensors: Any = hidden_states, top_k_index, top_k_weights, up, down
        return training.moe(*tensors, recipe="bf16", **options)
    for name, default in SWIGLU_NUMBERS.items():
        if (value := options.pop(name, default)) != default:
            options[name] = hidden_states.new_full((1,), value, dtype=torch.float32)
    x = hidden_states
    if isinstance(down, Tensor) or down.format.name == "mxfp4":
        x = x.to(down.dtype)
    return moe(x, top_k_index, top_k_weights, up, down, dtype=hidden_states.dtype, **options)


def _weight(module: Any, name: str) -> Tensor | QuantizedTensor:
    weight: Tensor = getattr(module, name)
    if weight.itemsize > 1:
        return weight.mT if module.is_transposed else weight
    scales = getattr(module, f"{name}_scale_inv").detach()
    if weight.dtype == torch.int8:
        return QuantizedTensor.from_parts(weight.view(torch.uint8), scales, "mxfp4")
    return QuantizedTensor.from_parts(weight.detach(), scales.float(), "fp8-block")


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _prepare(module: Any) -> tuple[tuple[str, Any], ...]:
    """Gives the activation. The first call checks the module, and lays its weights out."""
    if "_tilecast_activation" not in vars(module):
        _check(module)
        first, apply = (
            ("gate_up_proj", module._apply_gate) if module.has_gate else ("up_proj", module.act_fn)
        )
        width = getattr(module, first).shape[2 if module.is_transposed else 1]
        activation = find_activation(module, width, apply)
        if activation is None:
            _refuse(module, "their activation is none that the kernels have")
        for name in (first, "down_proj") * module.is_transposed:
            # The same values and shape, with k innermost as the kernels read it.
            weight = getattr(module, name)
            with torch.inference_mode(weight.is_inference()):
                weight.data = weight.data.mT.contiguous().mT
        module._tilecast_activation = tuple(activation.items())
    return module._tilecast_activation  # type: ignore[no-any-return]


def _check(module: Any) -> None:
    if getattr(module, "has_post_expert_norm", False):
        _refuse(module, POST_NORM)
    dtype = module.down_proj.dtype
    if dtype == torch.float32:
        _refuse(module, "they are FP32; load the model with dtype=torch.bfloat16")
    if dtype == torch.float8_e4m3fn and (
        tuple(module.block_size or ()) != (128, 128) or module.down_proj.shape[2] % 128
    ):
        _refuse(
            module,
            "their FP8 is not in whole 128x128 blocks; tilecast.torch.from_pretrained() takes it",
        )


def _refuse(module: Any, cause: str) -> NoReturn:
    raise UnsupportedError(
        f'experts_implementation="tilecast" cannot run {type(module).__name__}: {cause}'
    )
