"""Where kernels come from: packs, compiling ahead, and tuning."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Literal

from . import _abi, _native
from .errors import InvalidArgumentError

_Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Counters:
    """Counts of kernels since the process started, in the order of `tilecast_counter`."""

    compiles: int
    disk_hits: int
    pack_hits: int
    misses: int
    compile_microseconds: int


@dataclass(frozen=True)
class TuningResult:
    """What tuning one kernel found."""

    #: The winner's spec.
    spec: str
    #: Of the call that was timed, such as "rows=4096 n=7168 k=2048".
    sizes: str
    #: The schedules that were run, and those of them that were dropped for a wrong output.
    schedules: int
    wrong: int
    default_microseconds: float
    best_microseconds: float


def counters() -> Counters:
    """Says how many kernels were compiled, or found in the disk cache or a pack."""
    return Counters(*map(_native.counter, range(len(fields(Counters)))))


def load_pack(pack: _Path | bytes) -> None:
    """Makes later calls look for their kernels in a pack: a path, or the file's contents.

    `tilecast pack build` makes one. A pack is code, so load only one that you would run.
    """
    if isinstance(pack, bytes):
        _native.load_pack_memory(pack)
    else:
        _native.load_pack_file(_encode("load_pack", pack))


def precompile(
    manifest: _Path, *, device: int | Literal["cpu"] | None = None, threads: int = 0
) -> None:
    """Loads or compiles all the kernels that a manifest lists, by default on every core.

    `device` is a GPU's number or "cpu". By default it is the current GPU.
    """
    number = _device_number("precompile", device)
    _native.compile_manifest(_encode("precompile", manifest), number, threads)


@contextlib.contextmanager
def preparing(
    rows: int, *, device: int | Literal["cpu"] | None = None, threads: int = 0
) -> Iterator[None]:
    """As it ends, readies the kernels that this thread's calls would take with 1 to `rows` rows.

    For a layer those are tokens. The other arguments are as in `precompile`.
    """
    number = _device_number("preparing", device)
    if not (isinstance(rows, int) and 0 < rows < 2**63):
        raise InvalidArgumentError(f"tilecast.preparing: rows is {rows!r}, but must be positive")
    _native.begin_recording()
    try:
        yield
    finally:
        manifest = _native.end_recording(rows)
    _native.compile_lines(manifest, number, threads)


@contextlib.contextmanager
def tuning(
    file: _Path | None = None, *, schedules: int | None = None
) -> Iterator[list[TuningResult]]:
    """Inside it, this thread's calls time their kernels' `schedules` and keep the fastest.

    Results are merged into `file`, by default the one that every process reads, and the list has
    them once the block ends. JAX runs its calls on other threads; use `tilecast tune` for those.
    """
    results: list[TuningResult] = []
    _native.begin_tuning(None if file is None else _encode("tuning", file))
    try:
        if schedules is not None:
            _native.limit_tuning(schedules)
        yield results
    finally:
        results.extend(TuningResult(*found) for found in _native.end_tuning())


def load_tuning(file: _Path) -> None:
    """Makes the results in `file` apply to all threads from now on."""
    _native.load_tuning(_encode("load_tuning", file))


def _device_number(call: str, device: int | str | None) -> int:
    if not isinstance(device, int | None):
        _abi.check_choice(f"tilecast.{call}", "device, unless a number,", device, ("cpu",))
    return _abi.EMULATOR if isinstance(device, str) else _abi.AUTO if device is None else device


def _encode(call: str, path: _Path) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise InvalidArgumentError(f"tilecast.{call}: the path {path!r} has a null character")
    return encoded
