"""experts_implementation="tilecast": transformers' own experts modules, run by the layer."""

import math
from typing import Any, NoReturn

import torch
from torch import Tensor

from ...errors import UnsupportedError
from .._experts import moe
from .._quantized import QuantizedTensor
from ..modules._layouts import find_gate

_WEIGHTS = ("gate_up_proj", "down_proj")


def run_experts(
    module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    layout, *numbers = _prepare(module)
    alpha, beta, limit = (
        None if value == default else hidden_states.new_full((1,), value, dtype=torch.float32)
        for value, default in zip(numbers, (1.0, 0.0, math.inf), strict=True)
    )
    gate_up, down = (_weight(module, name) for name in _WEIGHTS)
    x = hidden_states
    if isinstance(down, Tensor) or down.format.name == "mxfp4":
        x = x.to(down.dtype)
    return moe(
        x,
        top_k_index,
        top_k_weights,
        gate_up,
        down,
        dtype=hidden_states.dtype,
        bias=getattr(module, "gate_up_proj_bias", None),
        fc2_bias=getattr(module, "down_proj_bias", None),
        gate_layout=layout,
        swiglu_alpha=alpha,
        swiglu_beta=beta,
        swiglu_limit=limit,
    )


def _weight(module: Any, name: str) -> Tensor | QuantizedTensor:
    weight: Tensor = getattr(module, name)
    if weight.itemsize > 1:
        return weight.mT if module.is_transposed else weight
    scales = getattr(module, f"{name}_scale_inv").detach()
    if weight.dtype == torch.int8:
        return QuantizedTensor.from_parts(weight.view(torch.uint8), scales, "mxfp4")
    return QuantizedTensor.from_parts(weight.detach(), scales.float(), "fp8-block")


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _prepare(module: Any) -> tuple[Any, float, float, float]:
    """Gives the gate's numbers. The first call checks the module, and lays its weights out."""
    if "_tilecast_gate" not in vars(module):
        _check(module)
        width = module.gate_up_proj.shape[2 if module.is_transposed else 1]
        gate = find_gate(module, width, module._apply_gate)
        if gate is None:
            _refuse(module, "their gate is not a SwiGLU")
        for name in _WEIGHTS * module.is_transposed:
            # The same values and shape, with k innermost as the kernels read it.
            weight = getattr(module, name)
            with torch.inference_mode(weight.is_inference()):
                weight.data = weight.data.mT.contiguous().mT
        module._tilecast_gate = tuple(gate)
    return module._tilecast_gate  # type: ignore[no-any-return]


def _check(module: Any) -> None:
    if not module.has_gate:
        _refuse(module, "they have no gate")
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
