"""The model layer: loading, saving and converting, by asking transformers what a model is.

This file, `hooks.py`, `experts.py` and `placement.py` can be imported without transformers.
"""

import os
from collections.abc import Iterable
from typing import Any

from ...errors import UnavailableError
from ...formats import Format
from ..modules._operands import Activations
from .hooks import BUILDING


def from_pretrained(
    name_or_folder: str | os.PathLike[str],
    format: Format | str | None = None,
    *,
    activations: Activations | None = None,
    skip: Iterable[str] = (),
    model_class: Any = None,
    **options: Any,
) -> Any:
    """Loads a Hugging Face model, with its quantized weights on tilecast's kernels.

    A quantized checkpoint keeps its codes. With `format`, an unquantized one is quantized a matrix
    at a time, but for what `replace_modules` would leave, `skip` included. The model has the class
    that its config names, unless `model_class` gives another, such as an Auto class. Other options,
    such as `device_map`, `dtype` and `revision`, are those of transformers' `from_pretrained`.

    `activations` is as in `replace_modules`. In a checkpoint of several formats, it applies to the
    modules that can take it.
    """
    if "train" in options:
        raise TypeError(
            "tilecast.torch.from_pretrained: it has no option train; load the model with "
            "transformers, and call replace_modules(model, recipe, train=True)"
        )
    try:
        from .load import load
    except ModuleNotFoundError as error:
        raise UnavailableError(
            f"tilecast.torch.from_pretrained: {error}; pip install 'tilecast[transformers]'"
        ) from error
    with BUILDING:
        return load(os.fspath(name_or_folder), format, activations, skip, model_class, options)
