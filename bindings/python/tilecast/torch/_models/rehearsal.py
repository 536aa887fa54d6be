"""Asks transformers whether it reads a checkpoint rightly, by loading that on the meta device."""

import contextlib
import copy
import dis
import inspect
import io
import warnings
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any
from unittest import mock

import torch
import transformers
from torch import Tensor, nn
from transformers.integrations.finegrained_fp8 import FP8Experts, FP8Linear
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer
from transformers.utils import is_compressed_tensors_available

from ...errors import UnavailableError
from ..modules._layouts import same_gate
from ..modules._selection import kept_in_fp32
from .config import take_settings

#: What a parent can read of a weight without learning that it is quantized.
_HARMLESS = ("device", "shape", "size", "is_cuda")
_BEFORE_LOADING = ("__init__", "_init_weights")


@dataclass
class Failure:
    cause: str
    #: Whether transformers raises, and so leaves no user with a wrong model.
    refuses: bool = False


def meta_model(model_class: Any, config: Any, dtype: torch.dtype) -> Any:
    """The unquantized model, with no memory. `model_class` may be an Auto class."""
    config = copy.deepcopy(config)
    take_settings(config)
    with _quiet(), torch.device("meta"):
        if hasattr(model_class, "from_config"):
            return model_class.from_config(
                config, dtype=dtype, trust_remote_code=config.is_remote_code()
            )
        return model_class._from_config(config, dtype=dtype)


def rehearse(
    plain: Any, settings: Mapping[str, Any], tensors: Mapping[str, Tensor], absent: set[str]
) -> Failure | None:
    """Loads `tensors`, which are on the meta device, as a CPU does and as a GPU does.

    `plain` is the meta_model(). `absent` has what the unquantized checkpoint would lack too.
    """
    method = settings["quant_method"]
    if method == "compressed-tensors" and not is_compressed_tensors_available():
        raise UnavailableError(
            "checking that transformers reads this checkpoint needs compressed-tensors; "
            "pip install 'tilecast[transformers]'"
        )
    # compressed-tensors takes one path everywhere, and MXFP4's kernels are for gpt-oss as it is.
    for dequantize in (True, False) if method == "fp8" else (method == "mxfp4",):
        config = copy.deepcopy(plain.config)
        config.quantization_config = {**settings, "dequantize": dequantize}
        try:
            with _quiet(), mock.patch.object(FineGrainedFP8HfQuantizer, "validate_environment"):
                model, loading = type(plain).from_pretrained(
                    None,
                    config=config,
                    state_dict=dict(tensors),
                    device_map="meta",
                    output_loading_info=True,
                    use_kernels=False,  # The hub has none for the meta device.
                )
                held = list(model.state_dict())
                if method == "compressed-tensors":
                    _decompress(model)
        except Exception as error:  # Its loaders and the models' initializers raise all kinds.
            return Failure(
                f"it raises {type(error).__name__}: {' '.join(str(error).split())[:200]}", True
            )
        if cause := _loss(loading, absent) or _ignored(tensors, held) or _difference(plain, model):
            return Failure(f"on a GPU {cause}" if method == "fp8" and not dequantize else cause)
    return None


def _decompress(model: nn.Module) -> None:
    """As the first forward pass does."""
    from compressed_tensors.compressors import decompress_module

    for module in model.modules():
        if hasattr(module, "quantization_scheme"):
            decompress_module(module)


def _loss(loading: Mapping[str, Any], absent: set[str]) -> str | None:
    if missing := set(loading["missing_keys"]) - absent:
        return f"it finds no {min(missing)}"
    if loading["unexpected_keys"]:
        return f"it drops {min(loading['unexpected_keys'])}"
    return None


def _ignored(given: Collection[str], held: Collection[str]) -> str | None:
    """To stack experts, transformers dequantizes them. It accepts these, but does not use them."""
    for ending in ("weight_global_scale", "weight_zero_point"):
        if sum(key.endswith(ending) for key in given) > sum(key.endswith(ending) for key in held):
            return f"it ignores the {ending} of the matrices that it joins"
    return None


def _difference(plain: Any, model: Any) -> str | None:
    loaded, kept = model.state_dict(), kept_in_fp32(plain)
    for name, own in plain.state_dict().items():
        found = loaded.get(name)
        if found is None:
            continue
        if found.shape != own.shape:
            return f"it gives {name} the shape {list(found.shape)}"
        holder = model.get_submodule(name.rpartition(".")[0])
        if isinstance(holder, FP8Linear | FP8Experts) or not own.is_floating_point():
            continue
        if own.ndim > 1 and found.dtype != own.dtype and not (kept and kept.search(name)):
            return f"it makes {name} {found.dtype} in a model of {own.dtype}"
    read = weights_that_parents_read(plain)
    for name, module in model.named_modules():
        if isinstance(module, FP8Linear) and name in read:
            return f"the parent of {name} reads its codes as weights"
        if isinstance(module, FP8Experts) and not same_gate(plain.get_submodule(name), module):
            return f"it runs {name} with another gate"
    return None


def weights_that_parents_read(model: Any) -> set[str]:
    """The modules whose `weight` the code of a module above them names."""
    read = set()
    for name, parent in model.named_modules():
        parent_class: type = type(parent)
        if endings := _endings_before_weight(parent_class):
            children = (child for child, _ in parent.named_modules(prefix=name))
            read |= {child for child in children if f".{child}".endswith(endings)}
    return read


@cache
def _endings_before_weight(module_class: type) -> tuple[str, ...]:
    """Such as ".wo" for `self.wo.weight.dtype`."""
    endings = set()
    for name, member in inspect.getmembers_static(module_class, inspect.isfunction):
        if name in _BEFORE_LOADING:
            continue
        steps = [
            each.argval if each.opname == "LOAD_ATTR" else None
            for each in dis.get_instructions(inspect.unwrap(member))
        ]
        for child, attribute, use in zip(steps, steps[1:], steps[2:], strict=False):
            if child and attribute == "weight" and use not in _HARMLESS:
                endings.add(f".{child}")
    return tuple(endings)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stderr(io.StringIO()),
            torch.random.fork_rng(devices=[]),
        ):
            yield
    finally:
        transformers.logging.set_verbosity(verbosity)
