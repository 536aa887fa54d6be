"""4-bit codes lie two to a byte, with the even one in the low nibble."""

import torch
from torch import Tensor

#: A byte's two codes plus 8, from their two's complement, and the reverse.
SIGN_BITS = 0x88


def unpack(packed: Tensor) -> Tensor:
    """A byte for each nibble of the last dimension. Integers of any width are little-endian."""
    pairs = as_bytes(packed)
    return torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)


def pack(codes: Tensor) -> Tensor:
    """Takes bytes of 0 to 15."""
    return codes[..., ::2] | codes[..., 1::2] << 4


def as_bytes(words: Tensor) -> Tensor:
    return words.flatten().contiguous().view(torch.uint8).view(*words.shape[:-1], -1)


def as_words(pairs: Tensor) -> Tensor:
    """Fills the last INT32 of each row with zeros."""
    whole = torch.nn.functional.pad(pairs, (0, -pairs.shape[-1] % 4))
    return whole.flatten().view(torch.int32).view(*pairs.shape[:-1], -1)


def take_columns(packed: Tensor, columns: Tensor) -> Tensor:
    return pack(unpack(packed).index_select(-1, columns))
