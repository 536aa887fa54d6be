"""The INT4 weights of compressed-tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._layout import ceil_div
from ...errors import FileError, UnsupportedError
from .encoded import ROW, Encoded
from .files import Entry
from .integers import StoredIntegers, check_part, group_size_of, read_group_size, read_rows
from .nibbles import SIGN_BITS, as_bytes, as_words, pack, unpack

#: INT4 lies in words in the first, and otherwise in a byte for each code.
_FORMATS = ("pack-quantized", "int-quantized", "naive-quantized", "mixed-precision")
_DTYPES = (torch.int32, torch.int8)
_INDICES = (torch.int32, torch.int64)


class _Weight(StoredIntegers):
    """Words hold eight numbers, each plus 8: of a row in codes, and of a column in zero points."""

    def read_codes(self, start: int, stop: int) -> Tensor:
        rows, width = read_rows(self.data, start, stop), self.shape[-1]
        if rows.dtype == torch.int8:
            return pack(pad(_plus_8(rows), (0, width % 2)))
        return as_bytes(rows)[:, : ceil_div(width, 2)]

    def read_zero_points(self, entry: Entry, start: int, stop: int) -> Tensor:
        if entry.dtype == torch.int8:
            return _plus_8(read_rows(entry, start, stop))
        return unpack(read_rows(entry).T).T[start:stop]


def _plus_8(numbers: Tensor) -> Tensor:
    return (numbers + 8).view(torch.uint8)


def checked_scheme(weights: Mapping[str, Any], format: str | None) -> dict[str, Any]:
    """Takes a config group's, and gives what reading needs."""
    size = weights.get("group_size")
    strategy = weights.get("strategy") or {None: "tensor", ROW: "channel"}.get(size, "group")
    if format not in (*_FORMATS, None):
        raise UnsupportedError(
            f"the compressed-tensors checkpoint's INT4 is in the format {format!r}, but must be "
            "pack-quantized or int-quantized"
        )
    if strategy not in ("group", "channel"):
        raise UnsupportedError(
            f"the compressed-tensors checkpoint's INT4 has the strategy {strategy!r}, but must "
            "have group or channel"
        )
    return {
        "group_size": ROW if strategy == "channel" else read_group_size(size),
        "symmetric": bool(weights.get("symmetric", True)),
        "reordered": str(weights.get("actorder")).lower() in ("group", "dynamic", "true"),
    }


def read_weight(
    name: str,
    keys: tuple[str, str],
    entries: Mapping[str, Entry],
    schemes: Sequence[Mapping[str, Any]],
) -> StoredIntegers:
    """Takes the keys of the codes and the scales, and the checkpoint's checked schemes."""
    codes = check_part(keys[0], entries, (None, None), _DTYPES)
    rows, width = codes.shape
    if codes.dtype == torch.int32:
        width = _width(f"{name}_shape", entries, rows, width)
    _, groups = check_part(keys[1], entries, (rows, None)).shape
    size = group_size_of(keys[1], groups, width, {each["group_size"] for each in schemes})

    key, zero_points = f"{name}_zero_point", None
    symmetric = [each["symmetric"] for each in schemes]
    if not any(symmetric) or (key in entries and not all(symmetric)):
        in_bytes = key in entries and entries[key].dtype == torch.int8
        shape = rows if in_bytes else ceil_div(rows, 8), groups
        zero_points = check_part(key, entries, shape, _DTYPES)
    if groups > 1 and all(each["reordered"] for each in schemes):
        check_part(f"{name}_g_idx", entries, (width,), _INDICES)
    stored = _Weight.of((rows, width), keys, entries, size, zero_points)
    return stored.with_groups(f"{name}_g_idx", entries)


def _width(key: str, entries: Mapping[str, Entry], rows: int, words: int) -> int:
    if key not in entries:
        return 8 * words
    shape: list[int] = check_part(key, entries, (2,), _INDICES).read().tolist()
    if (shape[0], ceil_div(shape[1], 8)) != (rows, words):
        raise FileError(f"{key} is {shape}, but its codes have the shape {[rows, 8 * words]}")
    return shape[1]


def row_parts(name: str, rows: Encoded) -> dict[str, Tensor]:
    codes = rows.codes ^ SIGN_BITS if rows.zero_points is None else rows.codes
    parts = {f"{name}_packed": as_words(codes), f"{name}_scale": rows.scales}
    if rows.zero_points is not None:
        columns = pad(rows.zero_points.T, (0, rows.rows % 2))
        parts[f"{name}_zero_point"] = as_words(pack(columns)).T
    return parts


def scheme(group_size: int, zero_point: bool) -> dict[str, Any]:
    groups = {"strategy": "group", "group_size": group_size}
    strategy = {"strategy": "channel"} if group_size == ROW else groups
    return {"num_bits": 4, "type": "int", "symmetric": not zero_point, **strategy}
