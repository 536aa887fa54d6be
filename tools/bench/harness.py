"""The device, its stream and its copy rate."""

import functools
import json
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from checks import require_same_bytes
from inputs import random_values
from timing import count_sets, microseconds_per_launch

COPY_RATE_SHAPE = (16384, 7168)
POOL_BYTES = 12 << 30


class Bench:
    """Uses the GPU on a stream of its own, or the emulator if PyTorch sees no GPU."""

    def __init__(self) -> None:
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.name = "the emulator (wall-clock times that say nothing about a GPU)"
        torch.manual_seed(0)
        if self.device.type == "cuda":
            self.name = torch.cuda.get_device_name()
            torch.cuda.set_stream(torch.cuda.Stream())
            # PyTorch keeps the freed block, and carves all later buffers out of it.
            pool_bytes = min(POOL_BYTES, torch.cuda.mem_get_info()[0] // 2)
            torch.empty(pool_bytes, dtype=torch.uint8, device=self.device)

    def precompile(self, calls: Iterable[Callable[[], object]]) -> None:
        """Makes the calls side by side, only to save time. What fails will again when timed."""
        if self.device.type != "cuda":
            return
        stream = torch.cuda.current_stream()
        # Each thread may hold a problem's tensors.
        threads = min(os.cpu_count() or 1, 16)
        with ThreadPoolExecutor(threads, initializer=lambda: torch.cuda.set_stream(stream)) as pool:
            for call in calls:
                pool.submit(call)

    def time_copy(self, rows: int, width: int) -> float:
        """Microseconds for a device copy of a BF16 matrix."""
        sets = count_sets(4 * rows * width, self.device)
        sources = [random_values(rows, width, device=self.device) for _ in range(sets)]
        copies = [torch.empty_like(source) for source in sources]
        time = microseconds_per_launch(lambda i: copies[i].copy_(sources[i]), sets, self.device)
        require_same_bytes("the copy", copies[-1], sources[-1])
        return time

    @functools.cached_property
    def copy_rate(self) -> float:
        """Bytes read and written per microsecond."""
        rows, width = COPY_RATE_SHAPE
        return 4 * rows * width / self.time_copy(rows, width)

    def share(self, moved_bytes: int, microseconds: float) -> float:
        return moved_bytes / microseconds / self.copy_rate

    def write_report(self, path: Path, results: Sequence[object]) -> None:
        report = {
            "version": 1,
            "device": self.name,
            "torch": torch.__version__,
            "copy_rate_gb_per_s": self.copy_rate / 1e3,
            "results": results,
        }
        path.write_text(json.dumps(report, indent=1) + "\n")
