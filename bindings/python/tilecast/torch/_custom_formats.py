"""Runs the programs that define a user's format."""

import functools

from torch import Tensor

from .. import _abi, _native
from .._definitions import DEFINITIONS
from .._layout import Layout
from ..errors import InvalidArgumentError
from ..language._dtypes import ELEMENTS, library_dtype
from ._buffers import DATA, ROW_ALIGNMENT, buffer, check_out, plain, plain_format
from ._parts import plan
from ._work import Work

_program = functools.lru_cache(maxsize=256)(_native.Program)


def _codes(layout: Layout, data: Tensor, written: bool, alignment: int = 1) -> _abi.Buffer:
    """With their own dtype, and not that of their container."""
    slot, address, dtype, shape, stride, owner = buffer(
        "data", DATA, data, written, alignment, layout.dtype
    )
    if dtype == _abi.DTYPES[layout.dtype]:
        dtype = _abi.DTYPES[library_dtype(DEFINITIONS[layout.format.definition or ""].codes)]
    return slot, address, dtype, shape, stride, owner


def _launch(work: Work, text: str, values: Tensor, views: list[_abi.Tensor]) -> None:
    work.call(_program(text).launch, values.shape[:-1].numel(), values.shape[-1], views, [])


def encode(work: Work, layout: Layout, x: Tensor, parts: dict[str, Tensor]) -> None:
    definition = DEFINITIONS[layout.format.definition or ""]
    if x.shape[-1] % definition.block:
        raise InvalidArgumentError(
            f"tilecast.torch.quantize: x has shape {list(x.shape)}, but {layout.format.name} needs "
            f"whole blocks of {definition.block}"
        )
    needed = plan(layout.format._text, x.shape, False)
    for (name, part), (shape, _, _) in zip(parts.items(), needed, strict=True):
        check_out("quantize", f"out.{name}", part, shape)
    codes, scales = (
        _codes(layout, parts["data"], True),
        plain("scale_inv", parts["scale_inv"], True),
    )
    text = definition.encoder_from(ELEMENTS[plain_format("quantize", x.dtype)])
    _launch(work, text, x, [plain("x", x), ((), [codes]), scales])


def decode(work: Work, layout: Layout, parts: dict[str, Tensor], values: Tensor) -> None:
    definition = DEFINITIONS[layout.format.definition or ""]
    codes, scales = _codes(layout, parts["data"], False), plain("scale_inv", parts["scale_inv"])
    text = definition.decoder_to(ELEMENTS[plain_format("dequantize", values.dtype)])
    _launch(work, text, values, [((), [codes]), scales, plain("output", values)])


def describe_decoded(layout: Layout, data: Tensor, scale_inv: Tensor | None) -> _abi.Tensor:
    """A GEMM's weights."""
    slots = [_codes(layout, data, False, ROW_ALIGNMENT)]
    if scale_inv is not None:
        slots.append(buffer("scale_inv", _abi.SLOTS["scale_inv"], scale_inv, alignment=4))
    return (), slots


def decoder_option(layout: Layout) -> _abi.Config:
    """Empty for a built-in format."""
    digest = layout.format.definition
    return [(_abi.DECODER, _program(DEFINITIONS[digest].decoder))] if digest else []
