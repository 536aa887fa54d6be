"""SGLang's quantizer of per-token groups."""

from torch import Tensor

from .. import _abi, _native
from .._layout import Layout
from ..errors import InvalidArgumentError
from ..formats import Format
from ._buffers import DATA, buffer, check_tensor, plain
from ._ops import Op, no_result
from ._work import Work

_CALL = "sgl_per_token_group_quant_fp8"
_SCALE_INV = _abi.SLOTS["scale_inv"]
_LIMITS = tuple(_abi.OPTIONS[name] for name in ("group_epsilon", "fp8_min", "fp8_max"))
_HIDE_NAN = (_abi.OPTIONS["hide_nan"], 1)


def sgl_per_token_group_quant_fp8(
    input: Tensor,
    output_q: Tensor,
    output_s: Tensor,
    group_size: int,
    eps: float,
    fp8_min: float,
    fp8_max: float,
) -> None:
    """Has the signature of SGLang's kernel, and writes the same bytes.

    Each run of `group_size` elements of the flattened input gets FP8 codes in `output_q`, and an
    FP32 in `output_s`. That may have any strides, such as column-major ones.
    """
    for name, tensor in (("input", input), ("output_q", output_q), ("output_s", output_s)):
        check_tensor(_CALL, name, tensor, rank=1)
    _op(input, output_q, output_s, group_size, eps, fp8_min, fp8_max)


def _run(
    work: Work, x: Tensor, output_q: Tensor, scales: Tensor, group_size: int, *limits: float
) -> None:
    count, codes = x.numel(), output_q
    if group_size < 1 or codes.numel() != count or scales.numel() * group_size != count:
        raise InvalidArgumentError(
            f"tilecast.torch.{_CALL}: input, output_q and output_s have {count}, {codes.numel()} "
            f"and {scales.numel()} elements, but there must be a code for each of the input's, and "
            f"a scale for each whole group of {group_size}"
        )
    for name, tensor, width in (("output_q", codes, 1), ("output_s", scales, group_size)):
        needed = (x.shape[:-1].numel(), x.shape[-1] // width)
        if min(needed) > 1 and tensor.shape == needed[::-1] != needed:
            raise InvalidArgumentError(
                f"tilecast.torch.{_CALL}: {name} has shape {list(tensor.shape)}, but an input of "
                f"{list(x.shape)} needs {list(needed)}; pass its transpose"
            )
    if x.shape[-1] % group_size != 0 or codes.shape != x.shape:
        if not codes.is_contiguous():
            raise InvalidArgumentError(
                f"tilecast.torch.{_CALL}: output_q must be contiguous where groups span rows"
            )
        x, codes = x.reshape(-1, group_size), codes.view(-1, group_size)
    shape = (x.shape[:-1].numel(), x.shape[-1] // group_size)

    # The library would zero column-major scales up to a multiple of 4 rows, past the tensor's end.
    staged, scale_layout = None, "row-major"
    if scales.is_contiguous():
        stored = scales if scales.shape == shape else scales.view(shape)
    elif scales.shape == shape and scales.stride(0) == 1 and shape[0] % 4 == 0:
        stored, scale_layout = scales.t(), "column-major"
    else:
        stored = staged = scales.new_empty(shape)
    slots = [buffer("output_q", DATA, codes, True), buffer("output_s", _SCALE_INV, stored, True)]
    config: _abi.Config = [_HIDE_NAN, *zip(_LIMITS, map(float, limits), strict=True)]
    layout = Layout(Format("fp8-group", group_size=group_size, scale_layout=scale_layout))
    work.call(_native.quantize, plain("input", x), (layout.attributes, slots), config)
    if staged is not None:
        scales.copy_(staged.view(scales.shape))
        work.repeatable = False
    work.wrote(output_q, scales)


_op = Op(
    _CALL,
    "Tensor input, Tensor(a!) output_q, Tensor(b!) output_s, int group_size, float eps, "
    "float fp8_min, float fp8_max",
    "()",
    _run,
    no_result,
)
