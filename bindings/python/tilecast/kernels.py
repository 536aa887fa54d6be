"""What the JIT has done."""

from dataclasses import dataclass, fields

from . import _native


@dataclass(frozen=True)
class Counters:
    """Counts of kernels since the process started, in the order of `tilecast_counter`."""

    compiles: int
    disk_hits: int
    pack_hits: int
    misses: int
    compile_microseconds: int


def counters() -> Counters:
    """Says how many kernels were compiled, or found in the disk cache or a pack."""
    return Counters(*map(_native.counter, range(len(fields(Counters)))))
