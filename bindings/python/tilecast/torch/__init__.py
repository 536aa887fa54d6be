"""tilecast for PyTorch. docs/python.md is the manual.

Calls enqueue their work on the current stream; with CPU tensors they run on the emulator. They can
be compiled with `fullgraph=True`, and captured in CUDA graphs. Modules and the calls of `training`
have gradients. A backward pass through any other call raises.
"""

from ..formats import Format
from . import training
from ._experts import Routing, combine, moe, route
from ._models import from_pretrained, hooks
from ._options import Epilogue, Fusions, MoeOptions, QuantizeOptions, RouterOptions
from ._products import gemm, grouped_gemm
from ._program import Program
from ._quantize import quantize
from ._quantized import QuantizedTensor, repack
from ._router import moe_from_logits, top_k
from ._scaling import compute_amax, update_scales
from ._sglang import (
    sgl_per_token_group_quant_8bit,
    sgl_per_token_group_quant_fp8,
    sgl_per_token_group_quant_int8,
)
from ._weight_gradient import weight_gradient
from .modules import Experts, Linear, replace_modules

__all__ = [
    "Epilogue",
    "Experts",
    "Format",
    "Fusions",
    "Linear",
    "MoeOptions",
    "Program",
    "QuantizeOptions",
    "QuantizedTensor",
    "RouterOptions",
    "Routing",
    "combine",
    "compute_amax",
    "from_pretrained",
    "gemm",
    "grouped_gemm",
    "moe",
    "moe_from_logits",
    "quantize",
    "repack",
    "replace_modules",
    "route",
    "sgl_per_token_group_quant_8bit",
    "sgl_per_token_group_quant_fp8",
    "sgl_per_token_group_quant_int8",
    "top_k",
    "training",
    "update_scales",
    "weight_gradient",
]

hooks.install()
del hooks
