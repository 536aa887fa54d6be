"""FP8 and FP4 quantization and mixture-of-experts kernels for NVIDIA GPUs.

The operations are in `tilecast.torch` and `tilecast.jax`. This module has what both share. It
imports neither framework, and does not initialize CUDA.
"""

from . import _native
from .errors import (
    CompilationError,
    DeviceError,
    Error,
    FileError,
    InvalidArgumentError,
    OutOfMemoryError,
    UnavailableError,
    UnsupportedError,
)
from .formats import Format
from .kernels import (
    Counters,
    TuningResult,
    counters,
    load_pack,
    load_tuning,
    precompile,
    preparing,
    tuning,
)
from .language._gemm import custom_format, epilogue
from .language._kernel import kernel

__version__: str = _native.version()

__all__ = [
    "CompilationError",
    "Counters",
    "DeviceError",
    "Error",
    "FileError",
    "Format",
    "InvalidArgumentError",
    "OutOfMemoryError",
    "TuningResult",
    "UnavailableError",
    "UnsupportedError",
    "counters",
    "custom_format",
    "epilogue",
    "kernel",
    "load_pack",
    "load_tuning",
    "precompile",
    "preparing",
    "tuning",
]
