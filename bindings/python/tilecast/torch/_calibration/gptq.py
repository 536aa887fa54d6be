"""GPTQ (Frantar et al., 2022): rounds a column at a time, and lets later ones make up for it.

With errors E = W - Q and H the sum of x x^T over the inputs, the outputs' squared error is the
trace of E H E^T. Factoring H as U D U^T, with U unit upper triangular, makes that a sum over the
columns of E U, of which each depends only on the columns rounded so far. This form (LDLQ, of Chee
et al., 2023) needs no inverse of H.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._checkpoints.encoded import Encoded
from .grid import Grid

#: The columns whose errors reach the later ones in one GEMM.
_PANEL = 128
_DAMPING = 0.01
#: What the diagonal gains, as a multiple of itself, with as many tokens as columns. On SmolLM2, 2
#: to 4 gave the least error on other text, with 1,024 tokens as with 16,384.
_SHRINKAGE = 3


class Problem(NamedTuple):
    #: [n, k], in FP32.
    values: Tensor
    #: The same, rounded plainly.
    plain: Encoded
    #: [k, k], summed over so many tokens.
    hessian: Tensor
    tokens: int


def solve(problems: Sequence[Problem]) -> list[Encoded]:
    """Takes matrices of one shape and format, which share the launches of the loop over columns.

    Columns go in order of their inputs' size, but scales are chosen first, so groups stay in place.
    """
    grid = Grid(problems[0].plain)
    (n, k), count = problems[0].values.shape, len(problems)
    new = problems[0].values.new_empty
    values, feedback = new(count, k, n), new(count, k, k)
    orders, scaled = [], []
    for at, problem in enumerate(problems):
        diagonal = _damped_diagonal(problem)
        order = diagonal.argsort(descending=True, stable=True)
        values[at], feedback[at] = problem.values.T[order], _feedback(problem, diagonal, order)
        orders.append(order)
        scaled.append(grid.with_best_scales(problem.plain, problem.values, diagonal))
    steps, zeros = (
        torch.stack([part(each).T for each in scaled]) for part in (grid.steps, grid.zeros)
    )
    cells = _round_columns(grid, values, feedback, steps, zeros, torch.stack(orders) // grid.block)
    return [
        grid.with_codes(rows, own[order.argsort()].T)
        for rows, own, order in zip(scaled, cells, orders, strict=True)
    ]


def _damped_diagonal(problem: Problem) -> Tensor:
    """The fewer the tokens, the nearer H comes to a multiple of I, which gives plain rounding."""
    diagonal = problem.hessian.diagonal()
    share = len(diagonal) / problem.tokens
    return diagonal * (1 + _SHRINKAGE * share) + diagonal.mean() * (_DAMPING + 4 / problem.tokens)


def _feedback(problem: Problem, diagonal: Tensor, order: Tensor) -> Tensor:
    """U transposed: row j has what column j takes of each earlier column's error."""
    backwards = order.flip(0)
    hessian = problem.hessian[backwards[:, None], backwards]
    hessian.diagonal().copy_(diagonal[backwards])
    factor: Tensor = torch.linalg.cholesky(hessian)
    del hessian
    return factor.div_(factor.diagonal().clone()).flip(0, 1).T


def _round_columns(
    grid: Grid, values: Tensor, feedback: Tensor, steps: Tensor, zeros: Tensor, blocks: Tensor
) -> Tensor:
    """Each is [matrices, columns or blocks, ...]. `values` becomes the errors as it goes."""
    cells = torch.empty_like(values, dtype=torch.uint8)
    matrices = torch.arange(len(values), device=values.device)[:, None]
    for start in range(0, values.shape[1], _PANEL):
        panel = slice(start, start + _PANEL)
        targets = values[:, panel].baddbmm(feedback[:, panel, :start], values[:, :start])
        own = (each[matrices, blocks[:, panel]].split(1, 1) for each in (steps, zeros))
        for j, (target, step, zero) in enumerate(
            zip(targets.split(1, 1), *own, strict=True), start
        ):
            column = slice(j, j + 1)
            wanted = target.baddbmm(feedback[:, column, start:j], values[:, start:j])
            cells[:, column], rounded = grid.nearest(wanted, step, zero)
            values[:, column].sub_(rounded)
    return cells
