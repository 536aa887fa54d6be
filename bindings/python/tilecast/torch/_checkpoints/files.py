"""A checkpoint's tensors, read and written a part at a time."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from pickle import UnpicklingError
from zipfile import is_zipfile

import torch
from torch import Tensor

from ... import _native
from ..._abi import PAIRED
from ...errors import FileError
from .._buffers import DTYPES

_DTYPES = {row[-1]: DTYPES[name] for name, row in _native.DTYPES.items() if name not in PAIRED}
# Files may also hold these, which no kernel takes.
_DTYPES |= {"BOOL": torch.bool, "I8": torch.int8, "F64": torch.float64, "C64": torch.complex64}
_DTYPES |= {"U16": torch.uint16, "U32": torch.uint32, "U64": torch.uint64}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


@dataclass(frozen=True, slots=True)
class Entry:
    """A tensor that has not been read."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    #: A file, and where the tensor starts in it; or the tensor, if PyTorch has mapped it.
    home: Path | Tensor
    offset: int = 0

    @staticmethod
    def of(tensor: Tensor) -> "Entry":
        return Entry(tensor.dtype, tuple(tensor.shape), tensor)

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    def read(self, start: int = 0, stop: int | None = None) -> Tensor:
        """Those elements, in one dimension. Nothing is mapped, so only they take memory."""
        stop = self.elements if stop is None else stop
        if isinstance(self.home, Tensor):
            return self.home.reshape(-1)[start:stop]
        memory = torch.empty((stop - start) * self.dtype.itemsize, dtype=torch.uint8, device="cpu")
        with self.home.open("rb") as file:
            file.seek(self.offset + start * self.dtype.itemsize)
            if file.readinto(memory.numpy().data) != len(memory):
                raise FileError(f"{self.home} has become shorter since its header was read")
        return memory.view(self.dtype)

    def on_meta(self) -> Tensor:
        return torch.empty(self.shape, dtype=self.dtype, device="meta")


class TransposedEntry(Entry):
    """Each matrix of `shape` is the transpose of the one in the file."""

    @staticmethod
    def of_entry(entry: Entry) -> Entry:
        *stack, rows, width = entry.shape
        return TransposedEntry(entry.dtype, (*stack, width, rows), entry.home, entry.offset)

    def read(self, start: int = 0, stop: int | None = None) -> Tensor:
        stop = self.elements if stop is None else stop
        rows, width = self.shape[-2:]
        size = rows * width
        first = start - start % size
        matrices = super().read(first, stop + -stop % size).view(-1, width, rows)
        return matrices.mT.reshape(-1)[start - first : stop - first]


def read_entries(paths: Iterable[Path]) -> dict[str, Entry]:
    """Of safetensors files, or of those that `torch.save` wrote."""
    entries: dict[str, Entry] = {}
    for path in paths:
        found = _read_header(path) if path.suffix == ".safetensors" else _read_pickle(path)
        if twice := found.keys() & entries.keys():
            raise FileError(f"{path} holds {min(twice)}, which another shard holds too")
        entries |= found
    return entries


def _read_pickle(path: Path) -> dict[str, Entry]:
    try:
        # What PyTorch wrote before 1.6 is no archive, and cannot be mapped. 2.16 refuses it.
        mapped = torch.load(path, map_location="cpu", mmap=is_zipfile(path), weights_only=True)
    except UnpicklingError as error:
        raise FileError(f"PyTorch cannot read {path} safely: {error}") from error
    return {key: Entry.of(tensor) for key, tensor in mapped.items()}


def _read_header(path: Path) -> dict[str, Entry]:
    from safetensors import SafetensorError, safe_open  # Only models need it.

    try:
        # The library checks the header, but does not tell where a tensor lies.
        with safe_open(path, "pt"), path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(length))
    except (SafetensorError, OSError) as error:
        raise FileError(f"{path} cannot be read as safetensors: {error}") from error
    header.pop("__metadata__", None)
    entries = {}
    for key, facts in header.items():
        if facts["dtype"] not in _DTYPES:
            raise FileError(f"{path} holds {key} as {facts['dtype']}, which is not supported")
        offset = 8 + length + facts["data_offsets"][0]
        entries[key] = Entry(_DTYPES[facts["dtype"]], tuple(facts["shape"]), path, offset)
    return entries


class ShardWriter:
    """Writes a safetensors file whose tensors arrive in pieces, each tensor's in order."""

    def __init__(self, path: Path, layout: Mapping[str, Tensor]) -> None:
        """`path` is an empty file. `layout` has the tensors on the meta device."""
        self._path = path
        header: dict[str, object] = {"__metadata__": {"format": "pt"}}
        self._next: dict[str, int] = {}
        end = 0
        # Wide types first, so that every tensor is aligned.
        for key, tensor in sorted(layout.items(), key=lambda item: -item[1].itemsize):
            self._next[key], end = end, end + tensor.nbytes
            header[key] = {
                "dtype": _NAMES[tensor.dtype],
                "shape": list(tensor.shape),
                "data_offsets": [self._next[key], end],
            }
        text = json.dumps(header, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        self._start = 8 + len(text)
        self._write(memoryview(len(text).to_bytes(8, "little") + text), 0)

    def append(self, key: str, piece: Tensor) -> None:
        data = piece.cpu().contiguous().view(-1).view(torch.uint8).numpy().data
        self._write(data, self._start + self._next[key])
        self._next[key] += len(data)

    def _write(self, data: memoryview, offset: int) -> None:
        # A model may have more shards than a process may hold open.
        with self._path.open("r+b") as file:
            file.seek(offset)
            file.write(data)
