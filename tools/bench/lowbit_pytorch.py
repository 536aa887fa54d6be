"""PyTorch's dense GEMMs, in BF16 and with INT4 weights."""

from collections.abc import Iterator
from functools import partial

import torch
from lowbit_cases import BF16, Form
from lowbit_problems import Call, Entrant, LinearProblem, Problem
from lowbit_weights import INT4_GROUP

INT4 = Form("int4")
# Its time grows with the rows, and is several times BF16's by then.
MOST_INT4_ROWS = 64
INNER_K_TILES = 8


def load_bf16(problem: Problem, sets: int) -> list[Call]:
    weight = problem.weights(BF16)[0].data
    linear = torch.nn.functional.linear
    return [partial(linear, problem.input.clone(), weight.clone()) for _ in range(sets)]


def _load_int4(problem: Problem, sets: int) -> list[Call]:
    [weights] = problem.weights(INT4)
    assert weights.scales is not None
    # Its codes are offset by 8, with the even column in the high nibble.
    offset = weights.data ^ 0x88
    codes = torch._convert_weight_to_int4pack((offset << 4) | (offset >> 4), INNER_K_TILES)
    scales = torch.stack((weights.scales.T, torch.zeros_like(weights.scales.T)), dim=2).contiguous()
    multiply = torch._weight_int4pack_mm
    return [
        partial(multiply, problem.input.clone(), codes.clone(), INT4_GROUP, scales.clone())
        for _ in range(sets)
    ]


def entrants(problem: Problem) -> Iterator[Entrant]:
    if not isinstance(problem, LinearProblem):
        return
    yield Entrant("BF16", "", BF16, partial(load_bf16, problem))
    if problem.tokens <= MOST_INT4_ROWS and problem.input.is_cuda:
        yield Entrant("int4pack", "", INT4, partial(_load_int4, problem))
