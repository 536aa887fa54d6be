"""tilecast for JAX; see docs/python.md. Arrays on the CPU run on the emulator."""

from ..formats import Format
from . import training
from ._array import QuantizedArray, dequantize
from ._experts import moe
from ._grouped import grouped_gemm
from ._hadamard import rht_amax
from ._options import Epilogue, Fusions, MoeOptions
from ._products import gemm
from ._quantize import quantize
from ._repacking import repack

__all__ = [
    "Epilogue",
    "Format",
    "Fusions",
    "MoeOptions",
    "QuantizedArray",
    "dequantize",
    "gemm",
    "grouped_gemm",
    "moe",
    "quantize",
    "repack",
    "rht_amax",
    "training",
]
