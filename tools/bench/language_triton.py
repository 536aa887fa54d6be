# mypy: ignore-errors
"""The jobs of examples/kernels in Triton, with ranges of settings, of which the best counts."""

from functools import partial
from itertools import product

import torch
import triton
import triton.language as tl

#: The longest row that stays in registers.
MAX_BLOCK = 32768


@triton.jit
def _log_sum(row, N: tl.constexpr, BLOCK: tl.constexpr, STAGES: tl.constexpr):
    top, total = -float("inf"), 0.0
    for start in tl.range(0, N, BLOCK, num_stages=STAGES):
        at = start + tl.arange(0, BLOCK)
        x = tl.load(row + at, at < N, -float("inf")).to(tl.float32)
        higher = tl.maximum(top, tl.max(x, 0))
        total = total * tl.exp(top - higher) + tl.sum(tl.exp(x - higher), 0)
        top = higher
    return top + tl.log(total)


@triton.jit
def _softmax(X, Y, N: tl.constexpr, BLOCK: tl.constexpr, STAGES: tl.constexpr):
    first = tl.program_id(0).to(tl.int64) * N
    if BLOCK >= N:
        at = tl.arange(0, BLOCK)
        x = tl.load(X + first + at, at < N, -float("inf")).to(tl.float32)
        e = tl.exp(x - tl.max(x, 0))
        tl.store(Y + first + at, e * (1.0 / tl.sum(e, 0)), at < N)
    else:
        log_sum = _log_sum(X + first, N, BLOCK, STAGES)
        for start in tl.range(0, N, BLOCK, num_stages=STAGES):
            part = start + tl.arange(0, BLOCK)
            y = tl.exp(tl.load(X + first + part, part < N).to(tl.float32) - log_sum)
            tl.store(Y + first + part, y, part < N)


def softmax(block, warps, stages, x):
    y = torch.empty_like(x)
    _softmax[(len(x),)](x, y, x.shape[1], block, stages, num_warps=warps)
    return y


@triton.jit
def _cross_entropy(X, T, L, scale, N: tl.constexpr, BLOCK: tl.constexpr, STAGES: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    X += row * N
    target = tl.load(T + row).to(tl.int32)
    picked = tl.load(X + tl.maximum(target, 0)).to(tl.float32)
    log_sum = _log_sum(X, N, BLOCK, STAGES)
    tl.store(L + row, tl.where(target >= 0, log_sum - picked, 0.0))
    factor = tl.where(target >= 0, scale, 0.0)
    for start in tl.range(0, N, BLOCK, num_stages=STAGES):
        at = start + tl.arange(0, BLOCK)
        p = tl.exp(tl.load(X + at, at < N).to(tl.float32) - log_sum)
        tl.store(X + at, tl.where(at == target, p - 1.0, p) * factor, at < N)


def cross_entropy(block, warps, stages, logits, targets, scale):
    rows, classes = logits.shape
    loss = logits.new_empty(rows, dtype=torch.float32)
    _cross_entropy[(rows,)](logits, targets, loss, scale, classes, block, stages, num_warps=warps)
    return loss


@triton.jit
def _rmsnorm_backward(
    DY, X, W, R, DX, DW, rows, N: tl.constexpr, BLOCK: tl.constexpr, STAGES: tl.constexpr
):
    at = tl.arange(0, BLOCK)
    w = tl.load(W + at, at < N, 0.0).to(tl.float32)
    dw = tl.zeros([BLOCK], tl.float32)
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0), num_stages=STAGES):
        rstd = tl.load(R + row)
        dy = tl.load(DY + row * N + at, at < N, 0.0).to(tl.float32)
        normed = tl.load(X + row * N + at, at < N, 0.0).to(tl.float32) * rstd
        scaled = dy * w
        dx = (scaled - normed * (tl.sum(scaled * normed, 0) / N)) * rstd
        tl.store(DX + row * N + at, dx, at < N)
        dw += dy * normed
    tl.store(DW + tl.program_id(0) * N + at, dw, at < N)


def rmsnorm_backward(blocks_an_sm, warps, stages, dy, x, weight, rstd):
    rows, width = x.shape
    programs = blocks_an_sm * torch.cuda.get_device_properties(x.device).multi_processor_count
    dx, parts = torch.empty_like(x), rstd.new_empty(programs, width)
    block = triton.next_power_of_2(width)
    _rmsnorm_backward[(programs,)](
        dy, x, weight, rstd, dx, parts, rows, width, block, stages, num_warps=warps
    )
    return dx, parts.sum(0)


@triton.jit
def _to_fp8(x):
    return tl.minimum(tl.maximum(x, -448.0), 448.0).to(tl.float8e4nv)


@triton.jit
def _norm_and_rotate(X, W, Y, cos, sin, inverse, HEADS: tl.constexpr):
    half = tl.arange(0, 64)[None, :]
    at = tl.arange(0, HEADS)[:, None] * 128 + half
    low, high = tl.load(X + at).to(tl.float32), tl.load(X + at + 64).to(tl.float32)
    factor = tl.rsqrt(tl.sum(low * low + high * high, 1)[:, None] / 128 + 1e-6) * inverse
    low *= factor * tl.load(W + half).to(tl.float32)
    high *= factor * tl.load(W + half + 64).to(tl.float32)
    tl.store(Y + at, _to_fp8(low * cos - high * sin))
    tl.store(Y + at + 64, _to_fp8(high * cos + low * sin))


@triton.jit
def _rope_kv_cache(X, QW, KW, TABLE, POSITIONS, SLOTS, K, V, Q, inverse):
    token = tl.program_id(0).to(tl.int64)
    X += token * 6144
    angles = TABLE + tl.load(POSITIONS + token) * 128 + tl.arange(0, 64)[None, :]
    cos, sin = tl.load(angles).to(tl.float32), tl.load(angles + 64).to(tl.float32)
    slot = tl.load(SLOTS + token)
    _norm_and_rotate(X, QW, Q + token * 4096, cos, sin, inverse, 32)
    if slot >= 0:
        _norm_and_rotate(X + 4096, KW, K + slot * 1024, cos, sin, inverse, 8)
        at = tl.arange(0, 1024)
        tl.store(V + slot * 1024 + at, _to_fp8(tl.load(X + 5120 + at).to(tl.float32) * inverse))


def rope_kv_cache(warps, qkv, *rest):
    q = qkv.new_empty(len(qkv), 4096, dtype=torch.float8_e4m3fn)
    _rope_kv_cache[(len(qkv),)](qkv, *rest[:-1], q, 1 / rest[-1], num_warps=warps)
    return q


@triton.jit
def _round(x):
    """To nearest even, for magnitudes below 2^22."""
    return (x + 12582912.0).to(tl.int32, bitcast=True) - 0x4B400000


@triton.jit
def _int8_smooth(X, S, CODES, SCALES, ZEROS, N: tl.constexpr, BLOCK: tl.constexpr):
    row, at = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    y = tl.load(X + row * N + at, at < N, 0.0).to(tl.float32)
    y *= tl.load(S + at, at < N, 0.0).to(tl.float32)
    low, high = tl.minimum(tl.min(y, 0), 0.0), tl.maximum(tl.max(y, 0), 0.0)
    scale = tl.maximum(high - low, 1e-10) / 255
    zero = _round(-128 - low / scale)
    codes = tl.minimum(tl.maximum(_round(y * (1.0 / scale)) + zero, -128), 127)
    tl.store(CODES + row * N + at, codes.to(tl.int8), at < N)
    tl.store(SCALES + row, scale)
    tl.store(ZEROS + row, zero)


def int8_smooth(warps, x, smoothing):
    rows, width = x.shape
    codes = torch.empty_like(x, dtype=torch.int8)
    scales, zeros = (x.new_empty(rows, 1, dtype=each) for each in (torch.float32, torch.int32))
    block = triton.next_power_of_2(width)
    _int8_smooth[(rows,)](x, smoothing, codes, scales, zeros, width, block, num_warps=warps)
    return codes, scales, zeros


@triton.jit
def _router(X, SHARES, IDS, SIGMOID: tl.constexpr, ROWS: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    expert, rank = tl.arange(0, 256)[None, :], tl.arange(0, 8)[None, :]
    x = tl.load(X + row * 256 + expert)
    best, ids = tl.zeros([ROWS, 8], tl.float32), tl.zeros([ROWS, 8], tl.int32)
    for k in tl.static_range(8):
        top = tl.max(x, 1)[:, None]
        chosen = tl.min(tl.where(x == top, expert, 256), 1)[:, None]
        best, ids = tl.where(rank == k, top, best), tl.where(rank == k, chosen, ids)
        x = tl.where(expert == chosen, -float("inf"), x)
    scores = tl.sigmoid(best) if SIGMOID else tl.exp(best - tl.max(best, 1)[:, None])
    tl.store(SHARES + row * 8 + rank, scores / tl.sum(scores, 1)[:, None])
    tl.store(IDS + row * 8 + rank, ids)


def router(rows, warps, logits, scoring):
    shares = logits.new_empty(len(logits), 8)
    ids = torch.empty_like(shares, dtype=torch.int32)
    _router[(len(logits) // rows,)](
        logits, shares, ids, scoring == "sigmoid", rows, num_warps=warps
    )
    return shares, ids


def _warps(elements):
    """Those that give a thread from 4 to 64 of them."""
    return [each for each in (1, 2, 4, 8, 16, 32) if 4 <= elements // (32 * each) <= 64]


def variants(case, rows):
    block = triton.next_power_of_2(case.width)
    shapes = [(4096, 8), (4096, 16), (8192, 16), (8192, 32), (16384, 16), (16384, 32), (32768, 32)]
    sweeps = [(*shape, stages) for shape in shapes if shape[0] < block for stages in (1, 3)]
    whole = [(block, each, 1) for each in _warps(block)] if block <= MAX_BLOCK else []
    groups = [each for each in (1, 2, 4, 8, 16, 32) if rows % each == 0]
    settings = {
        "softmax": whole + sweeps,
        "cross_entropy": sweeps,
        "rmsnorm_backward": product((1, 2, 4), (8, 16, 32), (2, 3, 4)),
        "rope_kv_cache": product((1, 2, 4, 8, 16)),
        "int8_smooth": product(_warps(block)),
        "router": [(group, each) for group in groups for each in _warps(256 * group) if each <= 8],
    }
    for setting in settings[case.example]:
        yield str(setting), partial(globals()[case.example], *setting)
