"""Which of a checkpoint's rows make up a module's matrices."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from .._checkpoints.encoded import Encoded
from .._checkpoints.stored import Stored


class Piece(NamedTuple):
    """Rows of one matrix of a checkpoint's weight."""

    name: str
    stored: Stored
    start: int
    stop: int


@dataclass
class Rows:
    """A matrix, or its transpose: the pieces' rows, back to back or in another `order`."""

    pieces: list[Piece]
    order: Tensor | None = None
    transposed: bool = False

    @property
    def is_plain_sequence(self) -> bool:
        return self.order is None and not self.transposed

    @property
    def streams(self) -> bool:
        """Whether some rows can be read without the others."""
        return self.is_plain_sequence and not any(each.stored.flipped for each in self.pieces)

    @property
    def has_encoded(self) -> bool:
        return not self.transposed and all(each.stored.has_encoded_rows for each in self.pieces)

    def encoded(self, *, codes: bool = True) -> Encoded:
        parts = [stored.encoded(start, stop, codes=codes) for _, stored, start, stop in self.pieces]
        return Encoded.join(parts) if self.order is None else Encoded.join(parts)[self.order]

    def values(self, dtype: torch.dtype, device: torch.device) -> Tensor:
        parts = [
            each.values(start, stop, dtype, device).to(dtype)
            for _, each, start, stop in self.pieces
        ]
        whole = torch.cat(parts) if parts[1:] else parts[0]
        whole = whole if self.order is None else whole[self.order]
        return whole.T if self.transposed else whole


#: For each weight of a site and each expert, the matrices whose rows it joins.
SiteRows = dict[str, list[list[Rows]]]


def pieces_of(rows: SiteRows) -> list[Piece]:
    matrices = itertools.chain.from_iterable(rows.values())
    return [piece for matrix in matrices for part in matrix for piece in part.pieces]
