"""What SGLang's quantizer does beyond the built-in recipe of groups."""

from . import language as tl
from .language._kernel import kernel

_MANTISSA = (1 << 23) - 1


@kernel
def quantize_groups(
    x: tl.Value,
    codes: tl.Value,
    scales: tl.Value,
    masked_m: tl.Value | None,
    tokens: int,
    expert_stride: int,
    token_stride: int,
    column_stride: int,
    eps: float,
    low: float,
    high: float,
    groups: tl.Constant[int],
    ue8m0: bool,
    fused: bool,
    v2: bool,
) -> None:
    """A row of `x` and of `codes` is one group. A token has `groups`, and an expert `tokens`.

    `scales` is a column of all the memory that they span, so that any strides take no copy, and
    masked tokens keep theirs. Packed ones are bytes.
    """
    row = tl.row_index(codes)
    token, group = row // groups, row % groups
    expert, within = token // tokens, token % tokens

    def live(index: tl.Value) -> tl.Value:
        return index if masked_m is None else tl.where(within < masked_m[expert], index, -1)

    if fused:
        gate = row + token * groups
        # SGLang multiplies in the input's dtype.
        activated = tl.activate("silu", x[live(gate)]).to(x.dtype)
        values = (activated * x[live(gate + groups)]).to(x.dtype)
    else:
        values = x if masked_m is None else x[live(row)]

    amax = tl.maximum(values.absmax(-1), eps)
    scale = amax * tl.divide(1, high) if v2 else tl.divide(amax, high)
    if ue8m0:
        exponent = tl.clip((tl.bitcast(scale, "int32") + _MANTISSA) >> 23, 1, 254)
        scale = tl.bitcast(exponent << 23, "fp32")
        scaled = values * tl.divide(1, scale)
    else:
        scaled = values * tl.divide(high, amax) if v2 else tl.divide(values, scale)
    # NaN becomes `low`.
    scaled = tl.where(scaled > low, tl.minimum(scaled, high), low)
    codes[live(row)] = tl.trunc(scaled) if codes.dtype == "int8" else scaled

    start = expert * expert_stride + within * token_stride
    if scales.dtype == "fp32":
        scales[live(start + group * column_stride)] = scale
        return
    byte = (start + group // 4 * column_stride) * 4 + group % 4
    scales[live(byte)] = exponent
    for padding in range(-groups % 4):
        scales[live(tl.where(group == groups - 1, byte + 1 + padding, -1))] = 0
