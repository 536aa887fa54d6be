"""Reads and writes quantized checkpoints. It knows tensors' names and layouts, but no model."""

from collections.abc import Mapping
from typing import Any

from ...errors import FileError, UnsupportedError
from .awq import Awq
from .block_fp8 import BlockFp8
from .compressed_tensors import CompressedTensors
from .convention import Convention, Unquantized
from .gpt_oss import GptOss
from .gptq import Gptq
from .modelopt import ModelOpt
from .native import Native

_BY_METHOD: dict[str, type[Convention]] = {
    "fp8": BlockFp8,
    "compressed-tensors": CompressedTensors,
    "modelopt": ModelOpt,
    "mxfp4": GptOss,
    "awq": Awq,
    "gptq": Gptq,
}


def convention_of(settings: Mapping[str, Any] | None) -> Convention:
    """Takes a checkpoint's `quantization_config`, and refuses what no kernel here can compute."""
    if not settings:
        return Unquantized()
    try:
        return _declared_in(settings)
    except (AttributeError, TypeError) as error:
        raise FileError(
            f"the checkpoint's quantization_config has a field of the wrong type: {error}"
        ) from error


def _declared_in(settings: Mapping[str, Any]) -> Convention:
    if Native.KEY in settings:
        return Native.from_settings(settings)
    method = str(settings.get("quant_method", "modelopt" if "quant_algo" in settings else None))
    if method.lower() not in _BY_METHOD:
        raise UnsupportedError(
            f"the checkpoint's quant_method is {method!r}, but must be one of "
            f"{', '.join(_BY_METHOD)}"
        )
    return _BY_METHOD[method.lower()].from_settings(settings)
