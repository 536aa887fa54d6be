"""Uniform random routing, and its tables.

Each token gives a row to each of its experts. Rows are sorted by expert; PyTorch takes them so,
and tilecast with each expert's padded to whole tiles. A dense product has one expert.
"""

import functools
import itertools
import math
import random

import torch
from gemm_cases import Case
from torch import Tensor

# With it 4 tokens reach 29 of 128 experts and 22 of 32, the expected numbers.
SEED = 22
SAMPLED_EXPERTS = 8
SAMPLED_ROWS = 128


@functools.cache
def _tokens_of_experts(tokens: int, experts: int, top_k: int) -> list[list[int]]:
    if not experts:
        return [list(range(tokens))]
    generator = random.Random(SEED)
    lists: list[list[int]] = [[] for _ in range(experts)]
    for token in range(tokens):
        for expert in generator.sample(range(experts), top_k):
            lists[expert].append(token)
    return lists


def _spread_over(count: int, most: int) -> list[int]:
    """At most `most` indices below `count`, the first and the last among them."""
    return sorted({step * (count - 1) // (most - 1) for step in range(most)})


class Routing:
    def __init__(self, case: Case, device: torch.device) -> None:
        self._case = case
        self._device = device
        lists = _tokens_of_experts(case.tokens, case.experts, case.top_k)
        self._counts = [len(each) for each in lists]
        self._starts = [0, *itertools.accumulate(self._counts)]
        self.live_experts = [expert for expert, count in enumerate(self._counts) if count]

        size = case.tile_size or 1
        self._padded_starts = [
            0,
            *itertools.accumulate(math.ceil(count / size) * size for count in self._counts),
        ]
        places = (
            range(start, start + count)
            for start, count in zip(self._padded_starts, self._counts, strict=False)
        )
        self.token_of_row = self._tensor(list(itertools.chain(*lists)))
        self.padded_row = self._tensor(list(itertools.chain(*places)))
        self.ends = self._tensor(self._starts[1:])
        self.capacity = self._most_tiles() * size if case.experts else case.rows

    def sample(self) -> dict[int, Tensor]:
        """Rows of some experts. Their first and last are in it, and so are their ragged tiles."""
        live = self.live_experts
        experts = [live[index] for index in _spread_over(len(live), SAMPLED_EXPERTS)]
        most = SAMPLED_ROWS // len(experts)
        return {
            expert: self._tensor(_spread_over(self._counts[expert], most)) + self._starts[expert]
            for expert in experts
        }

    def tables(self) -> dict[str, Tensor]:
        """The tensors of tilecast's Routing, by name."""
        case, size = self._case, self._case.tile_size
        if not case.experts:
            return {}
        batches, limits = [], []
        for expert in self.live_experts:
            first = self._padded_starts[expert]
            end = first + self._counts[expert]
            for start in range(first, end, size):
                batches.append(expert)
                limits.append(min(start + size, end))
        unused = [0] * (self._most_tiles() - len(batches))
        tables = {
            "route_map": self.token_of_row.new_full((self.capacity,), -1),
            "tile_batches": self._tensor(batches + unused),
            "tile_limits": self._tensor(limits + unused),
            "live_tiles": self._tensor([len(batches)]),
            "padded_rows": self._tensor([len(batches) * size]),
        }
        tables["route_map"][self.padded_row] = self.token_of_row
        return tables

    def _most_tiles(self) -> int:
        """The bound that a server allocates by: TensorRT-LLM's maxNumCtasInBatchDim."""
        case, size = self._case, self._case.tile_size
        return min(
            min(case.rows, case.experts) * math.ceil(case.tokens / size),
            math.ceil((case.rows + case.experts * (size - 1)) / size),
        )

    def _tensor(self, numbers: list[int]) -> Tensor:
        return torch.tensor(numbers, dtype=torch.int32, device=self._device)
