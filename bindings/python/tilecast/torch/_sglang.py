"""SGLang's quantizer of per-token groups."""

from typing import NoReturn

import torch
from torch import Tensor

from .. import _abi, _native
from .._layout import Layout, ceil_div
from .._sglang_kernel import quantize_groups
from ..errors import InvalidArgumentError
from ..formats import Format
from . import _kernel
from ._buffers import DATA, PLAIN_FORMATS, buffer, check_tensor, plain
from ._ops import Op, no_result
from ._work import Work

_CALL = "sgl_per_token_group_quant_fp8"
_SCALE_INV = _abi.SLOTS["scale_inv"]
_LIMITS = tuple(_abi.OPTIONS[name] for name in ("group_epsilon", "fp8_min", "fp8_max"))
_HIDE_NAN = (_abi.OPTIONS["hide_nan"], 1)
_V2_GROUP_SIZES = (16, 32, 64, 128)
#: SGLang's first kernel raises a scale to this before it rounds it to a power of two.
_LEAST_V1_SCALE = 1e-10
_CODE_RANGES = {
    torch.int8: (-128, 127),
    torch.float8_e4m3fn: (-448, 448),
    torch.float8_e5m2: (-57344, 57344),
}

#: eps, fp8_min and fp8_max.
_Limits = tuple[float, float, float]


def sgl_per_token_group_quant_8bit(
    input: Tensor,
    output_q: Tensor,
    output_s: Tensor,
    group_size: int,
    eps: float,
    fp8_min: float,
    fp8_max: float,
    scale_ue8m0: bool = False,
    fuse_silu_and_mul: bool = False,
    masked_m: Tensor | None = None,
    enable_v2: bool | None = None,
) -> None:
    """Stands in for the function of sglang-kernel 0.4.10, with correctly rounded divisions.

    Each run of `group_size` elements of the flattened input gets FP8 or INT8 codes in `output_q`,
    and an FP32 in `output_s`. That may have any strides, such as column-major ones. INT8 codes are
    rounded toward zero.

    `scale_ue8m0` rounds scales up to powers of two. An INT32 `output_s` then packs four exponents
    of a row in each entry, the first in its low byte, and zeros after the last.

    With `fuse_silu_and_mul`, the input's rows are [gate | up], and silu(gate) * up is quantized.

    `masked_m` has each expert's tokens, for an input of [experts, tokens, width]. The outputs'
    other rows are not written.

    With `enable_v2` values are multiplied by fp8_max / amax, and without it divided by the scale,
    which changes a few codes. Without it, too, power-of-two scales are at least 2**-33. The default
    is as in SGLang, but a call with none of the three options above always divides.
    """
    for name, tensor in (("input", input), ("output_q", output_q), ("output_s", output_s)):
        check_tensor(_CALL, name, tensor, rank=1)
    if masked_m is not None:
        check_tensor(_CALL, "masked_m", masked_m)
    needs_v2 = fuse_silu_and_mul or masked_m is not None
    if enable_v2 is None:
        enable_v2 = needs_v2 or (scale_ue8m0 and group_size in _V2_GROUP_SIZES)
    elif needs_v2 and not enable_v2:
        _refuse("enable_v2 is False, but fuse_silu_and_mul and masked_m need it")
    options = scale_ue8m0, fuse_silu_and_mul, masked_m, enable_v2
    _op(input, output_q, output_s, group_size, eps, fp8_min, fp8_max, *options)


sgl_per_token_group_quant_fp8 = sgl_per_token_group_quant_int8 = sgl_per_token_group_quant_8bit


def _refuse(problem: str) -> NoReturn:
    raise InvalidArgumentError(f"tilecast.torch.{_CALL}: {problem}")


def _run(
    work: Work,
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    group_size: int,
    eps: float,
    low: float,
    high: float,
    ue8m0: bool = False,
    fused: bool = False,
    masked_m: Tensor | None = None,
    v2: bool = False,
) -> None:
    if scales.dtype != torch.float32 and not (ue8m0 and scales.dtype == torch.int32):
        _refuse(f"output_s is {scales.dtype}, but must be float32, or with scale_ue8m0 also int32")
    if masked_m is not None:
        _check_mask(x, codes, scales, masked_m)
    grid = _grid_of_groups(x, codes, scales, group_size, fused, masked_m is not None)
    if ue8m0 and not v2 and eps > 0:
        eps = max(eps, _LEAST_V1_SCALE * high)
    limits = float(eps), float(low), float(high)
    # To multiply by a power of two is to divide by its reciprocal, so there the recipe is v2's too.
    if fused or masked_m is not None or codes.dtype == torch.int8 or (v2 and not ue8m0):
        _check_kernel_operands(x, codes, scales, limits)
        if codes.numel():
            memory, places = _memory_of(scales, grid[0])
            x, rows = x.reshape(-1, group_size), codes.view(-1, group_size)
            arguments = x, rows, memory, masked_m, *places, *limits, grid[1], ue8m0, fused, v2
            _kernel._run(work, *quantize_groups.specialize(arguments, {}, _kernel.describe))
    else:
        _apply_recipe(work, x, codes, scales, group_size, grid, limits, ue8m0)
    work.wrote(codes, scales)


def _check_mask(x: Tensor, codes: Tensor, scales: Tensor, masked_m: Tensor) -> None:
    if masked_m.dtype not in (torch.int32, torch.int64):
        _refuse(f"masked_m is {masked_m.dtype}, but must be int32 or int64")
    for name, tensor in (("input", x), ("output_q", codes), ("output_s", scales)):
        if tensor.ndim != 3 or tensor.shape[:2] != (*masked_m.shape, x.shape[1]):
            _refuse(
                f"masked_m has shape {list(masked_m.shape)} and {name} {list(tensor.shape)}, but "
                "they must be [experts] and [experts, tokens, columns], with the input's tokens"
            )


def _grid_of_groups(
    x: Tensor, codes: Tensor, scales: Tensor, group_size: int, fused: bool, masked: bool
) -> tuple[int, int]:
    """The rows, and the groups of each. Where groups span rows, each counts as a row."""
    if group_size < 1:
        _refuse(f"group_size is {group_size}, but must be at least 1")
    packed, halves = scales.dtype == torch.int32, 2 if fused else 1
    rows, width = x.shape[:-1].numel(), x.shape[-1] // halves
    spans_rows = x.shape[-1] % (halves * group_size) != 0
    if spans_rows and (fused or packed or masked):
        _refuse(
            f"input has shape {list(x.shape)}, but {'each half of ' * fused}a row must be whole "
            f"groups of {group_size}"
        )
    grid = (rows * width // group_size, 1) if spans_rows else (rows, width // group_size)
    columns = ceil_div(grid[1], 4) if packed else grid[1]
    if rows * width % group_size or (codes.numel(), scales.numel()) != (
        rows * width,
        grid[0] * columns,
    ):
        _refuse(
            f"input, output_q and output_s have {x.numel()}, {codes.numel()} and {scales.numel()} "
            f"elements, but there must be a code for each {'pair ' * fused}of the input's, and a "
            f"scale for each whole group of {group_size}{', four of a row to an entry' * packed}"
        )
    for name, tensor, needed in (
        ("output_q", codes, (rows, width)),
        ("output_s", scales, (rows, columns)),
    ):
        if min(needed) > 1 and tensor.shape == needed[::-1] != needed:
            _refuse(
                f"{name} has shape {list(tensor.shape)}, but an input of {list(x.shape)} needs "
                f"{list(needed)}; pass its transpose"
            )
    return grid


def _apply_recipe(
    work: Work,
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    group_size: int,
    grid: tuple[int, int],
    limits: _Limits,
    ue8m0: bool,
) -> None:
    rows, groups = grid
    if x.shape[-1] % group_size != 0 or codes.shape != x.shape:
        if not codes.is_contiguous():
            _refuse("output_q must be contiguous, unless it has the input's rows of whole groups")
        x, codes = x.reshape(rows, groups * group_size), codes.view(rows, groups * group_size)
    packed = scales.dtype == torch.int32
    shape = rows, ceil_div(groups, 4) if packed else groups

    # The library would zero column-major scales up to a multiple of 4 rows, past the tensor's end.
    staged, scale_layout = None, "packed-ue8m0" if packed else "row-major"
    if scales.is_contiguous() and not packed:
        stored = scales if scales.shape == shape else scales.view(shape)
    elif scales.shape == shape and scales.stride(0) == 1 and rows % 4 == 0:
        stored, scale_layout = scales.t(), scale_layout if packed else "column-major"
    elif packed:
        stored = scales.new_empty(shape[1], ceil_div(rows, 4) * 4)
        staged = stored.t()[:rows]
    else:
        stored = staged = scales.new_empty(shape)
    slots = [buffer("output_q", DATA, codes, True), buffer("output_s", _SCALE_INV, stored, True)]
    layout = Layout(Format("fp8-group", group_size=group_size, scale_layout=scale_layout))
    config: _abi.Config = [_HIDE_NAN, *zip(_LIMITS, limits, strict=True)]
    config.append((_abi.OPTIONS["power_of_two_scales"], int(ue8m0)))
    work.call(_native.quantize, plain("input", x), (layout.attributes, slots), config)
    if staged is not None:
        scales.copy_(staged.reshape(scales.shape))
        work.repeatable = False


def _check_kernel_operands(x: Tensor, codes: Tensor, scales: Tensor, limits: _Limits) -> None:
    """A kernel would take any dtypes and numbers."""
    if x.dtype not in PLAIN_FORMATS:
        _refuse(f"input is {x.dtype}, but must be bfloat16, float16 or float32")
    if codes.dtype not in _CODE_RANGES:
        _refuse(f"output_q is {codes.dtype}, but must be float8_e4m3fn, float8_e5m2 or int8")
    (eps, low, high), (least, most) = limits, _CODE_RANGES[codes.dtype]
    if not (least <= low <= 0 < high <= most):
        _refuse(
            f"fp8_min and fp8_max are {low} and {high}, but for {codes.dtype} must lie on either "
            f"side of 0, from {least} to {most}"
        )
    if not 1e-30 <= eps <= 1e30:
        _refuse(f"eps is {eps}, but must be from 1e-30 to 1e30, so that fp8_max / eps is a number")
    if not codes.is_contiguous():
        _refuse("output_q must be contiguous for INT8, enable_v2, fuse_silu_and_mul and masked_m")
    if torch._debug_has_internal_overlap(scales) == 1:
        _refuse(f"output_s has strides {scales.stride()}, so its entries share memory")


def _memory_of(scales: Tensor, rows: int) -> tuple[Tensor, tuple[int, ...]]:
    """A column of all that `scales` spans; and its tokens for each expert, and three strides."""
    columns = scales.numel() // rows
    try:
        stack = scales if scales.shape[2:] == (columns,) else scales.view(1, rows, columns)
    except RuntimeError:
        _refuse(
            f"output_s has shape {list(scales.shape)} and strides {scales.stride()}, but must be "
            f"viewable as {[rows, columns]}, or be [experts, tokens, {columns}]"
        )
    span = 1 + sum((n - 1) * step for n, step in zip(stack.shape, stack.stride(), strict=True))
    memory = stack.as_strided((span,), (1,))
    memory = memory.view(torch.uint8) if scales.dtype == torch.int32 else memory
    if max(2 * rows * columns * 4, len(memory)) >= 2**31:
        _refuse(f"output_s spans {span} entries, too many for 32-bit indices; split the call")
    return memory[:, None], (stack.shape[1], *stack.stride())


_op = Op(
    _CALL,
    "Tensor input, Tensor(a!) output_q, Tensor(b!) output_s, int group_size, float eps, "
    "float fp8_min, float fp8_max, bool scale_ue8m0=False, bool fuse_silu_and_mul=False, "
    "Tensor? masked_m=None, bool v2=False",
    "()",
    _run,
    no_result,
)
