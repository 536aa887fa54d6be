"""The scale and amax slots of the two formats that scale a whole array."""

import jax

from .._layout import Part
from .._options import check_scaling
from ..errors import InvalidArgumentError
from ..formats import Format
from . import _ffi, _options
from ._partition import Arrays
from ._storage import AMAXES, CELL, Storage


def given(call: str, format: Format, in_gemm: bool, **cells: _options.Factor | None) -> Arrays:
    arrays = {
        key: _options.as_factor(call, key, value)
        for key, value in cells.items()
        if value is not None
    }
    for key, array in arrays.items():
        _options.check_shape(call, key, array.shape, (1,))
    check_scaling(call, format, arrays, in_gemm)
    if "columnwise_amax" in arrays and "amax" not in arrays:
        raise InvalidArgumentError(f"{call}: columnwise_amax is given, but needs amax too")
    if format._scaling == "nvfp4" and format.hadamard and arrays.keys() == {"amax"}:
        raise InvalidArgumentError(
            f"{call}: amax is given, but hadamard=True needs columnwise_amax too, since the "
            "transform changes it; rht_amax gives both"
        )
    return arrays


def slots(storage: Storage, arrays: Arrays) -> Arrays:
    """What the output of a call reads, from the given cells among `arrays`."""
    if not storage.per_tensor:
        return {key: arrays[key] for key in AMAXES if key in arrays}
    if "amax" in arrays:
        return {"scale": _scale_from(storage, arrays["amax"])}
    return {"scale": arrays["scale"]} if "scale" in arrays else {}


def _scale_from(storage: Storage, amax: jax.Array) -> jax.Array:
    codes = _ffi.View(None, Part(storage.layout.dtype, (1,)))
    tensor = _ffi.Tensor({"data": codes, "amax": amax, "scale": _ffi.Result("scale", CELL)})
    return _ffi.call("compute_scale", tensor, config=dict(storage.layout.options))["scale"]
