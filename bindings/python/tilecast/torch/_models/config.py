"""A model's config, its class, and what its checkpoint says of its quantization."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import transformers
from transformers.utils import cached_file

from ...errors import FileError, UnsupportedError

_HUB_OPTIONS = (
    "cache_dir",
    "force_download",
    "local_files_only",
    "proxies",
    "revision",
    "subfolder",
    "token",
)
_AUTO_CLASSES = ("AutoModelForCausalLM", "AutoModelForSeq2SeqLM", "AutoModel")


def hub_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in _HUB_OPTIONS if name in options}


def _with_inner(config: Any) -> Iterator[Any]:
    yield config
    for name in config.sub_configs:
        if isinstance(inner := getattr(config, name, None), transformers.PreTrainedConfig):
            yield from _with_inner(inner)


def take_settings(config: Any) -> dict[str, Any] | None:
    """Removes the quantization_config, so that transformers leaves the checkpoint to us."""
    found = [vars(each).pop("quantization_config", None) for each in _with_inner(config)]
    found.append(vars(config).pop("compression_config", None))
    settings = next(filter(None, found), None)
    return settings if settings is None or isinstance(settings, dict) else settings.to_dict()


def settings_of(
    name_or_folder: str, config: Any, options: Mapping[str, Any]
) -> dict[str, Any] | None:
    """As take_settings(), or else from the file in which ModelOpt used to keep them."""
    if settings := take_settings(config):
        return settings
    path = cached_file(
        name_or_folder,
        "hf_quant_config.json",
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
        **hub_options(options),
    )
    if path is None:
        return None
    try:
        return {"quant_method": "modelopt", **json.loads(Path(path).read_bytes())}
    except (ValueError, TypeError) as error:
        raise FileError(f"{path} is no JSON object: {error}") from error


def class_of(config: Any) -> Any:
    """The one that saved the checkpoint, or else an Auto class that knows the config."""
    remote = getattr(config, "auto_map", None) or {}
    if not config.is_remote_code():
        for name in config.architectures or ():
            found = getattr(transformers, name, None)
            if isinstance(config, getattr(found, "config_class", None) or ()):
                return found
    for name in _AUTO_CLASSES:
        auto = getattr(transformers, name)
        if name in remote if config.is_remote_code() else type(config) in auto._model_mapping:
            return auto
    for name in config.architectures or ():
        if hasattr(transformers, name):
            return getattr(transformers, name)
    raise UnsupportedError(f"transformers has no class of model for {type(config).__name__}")
