"""tilecast.torch.from_pretrained()."""

import contextlib
import copy
from collections.abc import Iterable
from typing import Any

from transformers import AutoConfig, PreTrainedConfig

from ...errors import Error, InvalidArgumentError
from ...formats import Format
from .._checkpoints import convention_of
from ..modules._operands import Activations, check_activations, choose_activations
from ..modules._weights import weight_format
from .config import class_of, hub_options, settings_of
from .quantizer import NothingQuantizedError, TilecastConfig

_CALL = "tilecast.torch.from_pretrained"
#: These would have transformers read, cut or quantize the weights in ways of its own.
_REFUSED = (
    "quantization_config",
    "gguf_file",
    "state_dict",
    "tp_plan",
    "tp_size",
    "distributed_config",
)


def load(
    name: str,
    format: Format | str | None,
    activations: Activations | None,
    skip: Iterable[str],
    model_class: Any,
    options: dict[str, Any],
) -> Any:
    format = None if format is None else weight_format("from_pretrained", format)
    check_activations("from_pretrained", activations)
    if format is not None:
        choose_activations("from_pretrained", format, activations)
    for option in _REFUSED:
        if options.pop(option, None) is not None:
            raise InvalidArgumentError(f"{_CALL}: {option} is not supported")
    config = options.pop("config", None) or name
    if isinstance(config, PreTrainedConfig):
        config = copy.deepcopy(config)
    else:
        # As the Auto classes do: options that name the config's fields change those.
        kept: dict[str, Any] = {
            key: options.pop(key)
            for key in ("dtype", "torch_dtype", "trust_remote_code")
            if key in options
        }
        kept |= hub_options(options)
        config, options = AutoConfig.from_pretrained(
            config,
            return_unused_kwargs=True,
            trust_remote_code=kept.get("trust_remote_code"),
            **options,
        )
        options.pop("name_or_path", None)
        options |= kept
    for option in options.keys() & {"group_size", "zero_point"}:
        raise InvalidArgumentError(
            f"{_CALL}: {option} is an option of the format; give format=Format(name, {option}=...)"
        )
    try:
        settings = settings_of(name, config, options)
        convention_of(settings)  # It refuses before any weight is downloaded.
        ours = TilecastConfig(format, skip, settings, options.get("key_mapping"), activations)
        if ours.skip and (settings or format is None):
            raise InvalidArgumentError("skip applies only where format quantizes the checkpoint")
        if activations and not (settings or format):
            raise InvalidArgumentError(
                "activations applies only to quantized weights; give a format"
            )
        if options.get("offload_buffers") and (settings or format):
            raise InvalidArgumentError("offload_buffers cannot offload quantized weights")
        read = (model_class or class_of(config)).from_pretrained
        # Even with no settings, since transformers would take FP8 codes for values.
        with contextlib.suppress(NothingQuantizedError):
            return read(name, config=copy.deepcopy(config), quantization_config=ours, **options)
        return read(name, config=config, **options)
    except Error as error:
        raise type(error)(f"{_CALL}: {name}: {error}") from error.__cause__
