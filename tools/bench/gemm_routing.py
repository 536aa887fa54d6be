"""Random routing.

Each token gives a row to each of its experts. Rows are sorted by expert; PyTorch takes them so,
and tilecast with each expert's padded to whole tiles. A dense GEMM has one expert.
"""

import functools
import random

import torch
from gemm_cases import Case
from torch import Tensor

import tilecast.torch as tc

# With it 4 tokens reach 29 of 128 experts and 22 of 32, the expected numbers.
SEED = 22
SAMPLED_EXPERTS = 8
SAMPLED_ROWS = 128


@functools.cache
def random_experts(tokens: int, experts: int, top_k: int) -> list[list[int]]:
    generator = random.Random(SEED)
    return [generator.sample(range(experts), top_k) if experts else [0] for _ in range(tokens)]


@functools.cache
def skewed_experts(tokens: int, experts: int, top_k: int) -> list[list[int]]:
    """Each is drawn with a likelihood of 1 / rank."""
    generator = torch.Generator().manual_seed(SEED)
    ranks = torch.randperm(experts, generator=generator) + 1
    return torch.multinomial(1 / ranks.expand(tokens, -1), top_k, generator=generator).tolist()


def spread_over(count: int, most: int) -> list[int]:
    """At most `most` indices below `count`, the first and the last among them."""
    return sorted({step * (count - 1) // (most - 1) for step in range(most)})


class Routing:
    def __init__(self, case: Case, device: torch.device) -> None:
        chosen = random_experts(case.tokens, case.experts, case.top_k)
        ids = torch.tensor(chosen, dtype=torch.int32, device=device)
        slots = ids.flatten().argsort(stable=True)
        counts = ids.flatten().bincount(minlength=case.experts)
        self.token_of_row = slots // ids.shape[1]
        self.ends = counts.cumsum(0).int()
        self._counts: list[int] = counts.tolist()
        self.live_experts = [expert for expert, count in enumerate(self._counts) if count]
        self.tables = (
            tc.route(ids, case.experts, tile_size=case.tile_size) if case.experts else None
        )
        self.padded_row = self.tables.inverse_map.flatten()[slots] if self.tables else slots

    def sample(self) -> dict[int, Tensor]:
        """Rows of some experts. Their first and last are in it, and so are their ragged tiles."""
        live, counts = self.live_experts, self._counts
        experts = [live[index] for index in spread_over(len(live), SAMPLED_EXPERTS)]
        most = SAMPLED_ROWS // len(experts)
        return {
            each: self.ends.new_tensor(spread_over(counts[each], most)) + sum(counts[:each])
            for each in experts
        }
