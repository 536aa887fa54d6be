"""A weight of INT4 codes in a checkpoint. Each convention's subclass says how its parts lie."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ..._layout import ceil_div
from ...errors import FileError
from .._buffers import PLAIN_FORMATS
from .encoded import ROW, Encoded
from .files import Entry
from .nibbles import SIGN_BITS, take_columns
from .stored import Scaling, Stored


@dataclass(frozen=True, eq=False)
class StoredIntegers(Stored):
    """`encoded` has the columns sorted by group, and `values` has them as the model does."""

    zero_points: Entry | None = None
    #: [matrices, width]: which of the model's columns each sorted one is, if they differ.
    orders: Tensor | None = None

    @classmethod
    def of(
        cls,
        shape: tuple[int, ...],
        keys: tuple[str, ...],
        entries: Mapping[str, Entry],
        group_size: int,
        zero_points: Entry | None,
    ) -> Self:
        """`keys` starts with those of the codes and the scales."""
        block = 1, shape[-1] if group_size == ROW else group_size
        encoding = "int4" if zero_points is None else "uint4"
        scaling = Scaling(encoding, entries[keys[1]], block, group_size != ROW)
        return cls(shape, entries[keys[0]], keys, scaling, zero_points=zero_points)

    def read_codes(self, start: int, stop: int) -> Tensor:
        """Those rows, two to a byte. Symmetric codes are plus 8."""
        raise NotImplementedError

    def read_scales(self, start: int, stop: int) -> Tensor:
        """[rows, groups]."""
        assert self.scaling is not None
        return read_rows(self.scaling.scales, start, stop)

    def read_zero_points(self, entry: Entry, start: int, stop: int) -> Tensor:
        """[rows, groups], a byte each."""
        raise NotImplementedError

    def with_groups(self, key: str, entries: Mapping[str, Entry]) -> Self:
        """Takes the tensor that has each column's group, if the checkpoint has it."""
        if key not in entries:
            return self
        *stack, _, width = self.shape
        check_part(key, entries, (*stack, width), (torch.int32, torch.int64))
        groups = entries[key].read().view(-1, width)
        in_order = torch.arange(width, device="cpu") // self.block[1]
        orders = None
        # compressed-tensors fills it with -1 until it has an order.
        if not ((groups == in_order).all() or (groups == -1).all()):
            groups, orders = groups.sort(stable=True)
            if not (groups == in_order).all():
                raise FileError(
                    f"{key} must put {self.block[1]} columns in each group, but for the last"
                )
            orders = orders.int()
        return dataclasses.replace(self, keys=(*self.keys, key), orders=orders)

    def order(self, row: int) -> Tensor | None:
        return None if self.orders is None else self.orders[row // self.shape[-2]]

    def encoded(self, start: int, stop: int, *, codes: bool = True) -> Encoded:
        assert self.scaling is not None and self.has_encoded_rows
        if codes:
            data = self.read_codes(start, stop)
            if (order := self.order(start)) is not None:
                data = take_columns(data, order)
            data = data ^ SIGN_BITS if self.zero_points is None else data
        else:
            pairs = ceil_div(self.shape[-1], 2)
            data = torch.empty((stop - start, pairs), dtype=torch.uint8, device="meta")
        entry = self.zero_points
        zero_points = None if entry is None else self.read_zero_points(entry, start, stop)
        scales = self.read_scales(start, stop)
        return Encoded(self.scaling.encoding, data, scales, self.block[1], zero_points=zero_points)

    def values(self, start: int, stop: int, dtype: torch.dtype, device: torch.device) -> Tensor:
        values = super().values(start, stop, dtype, device)[:, : self.shape[-1]]
        order = None if self.flipped else self.order(start)
        return values if order is None else values[:, order.argsort().to(device)]


def read_rows(entry: Entry, start: int = 0, stop: int | None = None) -> Tensor:
    width = entry.shape[-1]
    return entry.read(start * width, None if stop is None else stop * width).view(-1, width)


def check_part(
    key: str,
    entries: Mapping[str, Entry],
    shape: tuple[int | None, ...],
    dtypes: Iterable[torch.dtype] = PLAIN_FORMATS,
) -> Entry:
    """An extent of None may be any but 0."""
    if key not in entries:
        raise FileError(f"{key} is part of a weight in INT4, but is missing")
    entry = entries[key]
    if entry.dtype not in dtypes:
        raise FileError(f"{key} is {entry.dtype}, but must be {' or '.join(map(str, dtypes))}")
    if len(entry.shape) != len(shape) or not all(
        0 < found == (wanted or found) for found, wanted in zip(entry.shape, shape, strict=True)
    ):
        needed = ", ".join(str(each or "any") for each in shape)
        raise FileError(f"{key} has shape {list(entry.shape)}, but needs [{needed}]")
    return entry


def read_group_size(size: Any) -> int:
    if type(size) is not int or (size < 1 and size != ROW):
        raise FileError(f"the checkpoint's group_size is {size!r}, but must be positive or -1")
    return size


def group_size_of(key: str, groups: int, width: int, declared: Iterable[int]) -> int:
    """Which of the checkpoint's group sizes gives the scales called `key` that many groups."""
    sizes = sorted(declared)
    fitting = [size for size in sizes if groups == (1 if size == ROW else ceil_div(width, size))]
    if not fitting or (fitting[1:] and groups > 1):
        raise FileError(
            f"{key} has a shape with {groups} groups for {width} columns, but the checkpoint's "
            f"group_size is {' or '.join(map(str, sizes))}"
        )
    return fitting[-1]
