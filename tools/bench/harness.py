"""Builds, checks and times jobs. Scripts can use it directly:

bench = Bench(Path("build/lib/libtilecast.so"))
case = Case(bench, JOBS["group"], 16384, 7168)
case.check()
print(bench.share(case.moved_bytes, case.time()))
"""

import functools
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from formulas import Buffers
from jobs import Job
from library import Config, Library, Tensor
from timing import count_sets, microseconds_per_launch

COPY_RATE_SHAPE = (16384, 7168)
POOL_BYTES = 12 << 30
# No power of two, so that scaling rounds; the largest inputs saturate.
DELAYED_SCALE = 97.3
# Inductor divides approximately, which moves values that lie near a tie to the next code.
COMPILED_TOLERANCE = 0.02


class Bench:
    """Uses the GPU on a stream of its own, or the emulator if PyTorch sees no GPU."""

    def __init__(self, library: Path) -> None:
        self.library = Library(library)
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.name = "the emulator (wall-clock times that say nothing about a GPU)"
        self._stream = None
        self.stream_handle = None
        torch.manual_seed(0)
        if self.device.type == "cuda":
            self.name = torch.cuda.get_device_name()
            self._stream = torch.cuda.Stream()
            self.stream_handle = self._stream.cuda_stream
            torch.cuda.set_stream(self._stream)
            # PyTorch keeps the freed block, and carves all later buffers out of it.
            pool_bytes = min(POOL_BYTES, torch.cuda.mem_get_info()[0] // 2)
            torch.empty(pool_bytes, dtype=torch.uint8, device=self.device)

    def random(self, rows: int, width: int) -> torch.Tensor:
        return torch.randn(rows, width, dtype=torch.bfloat16, device=self.device)

    def time_copy(self, rows: int, width: int) -> float:
        """Microseconds for a device copy of a BF16 matrix."""
        sets = count_sets(4 * rows * width, self.device)
        sources = [self.random(rows, width) for _ in range(sets)]
        copies = [torch.empty_like(source) for source in sources]
        time = microseconds_per_launch(lambda i: copies[i].copy_(sources[i]), sets, self.device)
        _require_same_bytes("the copy", copies[-1], sources[-1])
        return time

    @functools.cached_property
    def copy_rate(self) -> float:
        """Bytes read and written per microsecond."""
        rows, width = COPY_RATE_SHAPE
        return 4 * rows * width / self.time_copy(rows, width)

    def share(self, moved_bytes: int, microseconds: float) -> float:
        return moved_bytes / microseconds / self.copy_rate

    def precompile(self, problems: Iterable[tuple[Job, int, int]]) -> None:
        """Compiles the kernels for each (job, rows, width) side by side, only to save time."""
        stream = self._stream
        if stream is None:
            return

        def launch_once(job: Job, rows: int, width: int) -> None:
            torch.cuda.set_stream(stream)
            Call(self, job, rows, width).launch()

        with ThreadPoolExecutor(max_workers=12) as threads:
            # A job that fails here fails again, and is reported, when it is measured.
            for problem in problems:
                threads.submit(launch_once, *problem)


class Call:
    """One set of uninitialized buffers, and tilecast's call on them."""

    def __init__(self, bench: Bench, job: Job, rows: int, width: int) -> None:
        self._bench = bench
        self._job = job
        self.buffers = {
            "values": torch.empty(rows, width, dtype=torch.bfloat16, device=bench.device),
            "data": torch.empty(rows, width, dtype=torch.float8_e4m3fn, device=bench.device),
        }
        self._plain = Tensor(bench.library, self.buffers["values"])
        self._quantized = Tensor(bench.library, self.buffers["data"], job.recipe, job.layout)
        self._config = Config(bench.library, job.options)
        for name in job.reads + job.writes:
            if name not in self.buffers:
                self.buffers[name] = self._quantized.allocate(name)

    @property
    def inputs(self) -> Buffers:
        return {name: self.buffers[name] for name in self._job.reads}

    def load(self, inputs: Buffers) -> None:
        """Copies the inputs in, and poisons the outputs."""
        for name in self._job.reads:
            self.buffers[name].copy_(inputs[name])
        for name in self._job.writes:
            _bytes(self.buffers[name]).fill_(0 if name in self._job.accumulates else 0xFF)

    def launch(self) -> None:
        library, stream = self._bench.library, self._bench.stream_handle
        if self._job.dequantizes:
            library.call("dequantize", self._quantized, self._plain, stream)
        else:
            library.call("quantize", self._plain, self._quantized, self._config, stream)


class Case:
    """A job at one shape, with random input and enough sets of buffers to rotate over."""

    def __init__(self, bench: Bench, job: Job, rows: int, width: int) -> None:
        self._device = bench.device
        self._job = job
        inputs = {
            "values": bench.random(rows, width),
            "scale": torch.full((1,), DELAYED_SCALE, device=bench.device),
        }
        self._inputs = job.quantize(inputs) if job.dequantizes else inputs
        self._expected = job.formula(self._inputs)

        first = Call(bench, job, rows, width)
        read_bytes = sum(first.buffers[name].nbytes for name in job.reads)
        written_bytes = sum(first.buffers[name].nbytes for name in job.writes)
        self.moved_bytes = job.passes * read_bytes + written_bytes
        sets = count_sets(read_bytes + written_bytes, bench.device)
        self._calls = [first, *(Call(bench, job, rows, width) for _ in range(sets - 1))]
        for call in self._calls:
            call.load(self._inputs)

    def check(self) -> None:
        """Raises unless tilecast writes the same bytes as eager PyTorch."""
        self._calls[0].load(self._inputs)
        self._calls[0].launch()
        self._require_expected(self._calls[0])

    def time(self) -> float:
        """tilecast's microseconds. What the timed launches wrote is checked too."""
        calls = self._calls
        calls[-1].load(self._inputs)
        time = microseconds_per_launch(lambda i: calls[i].launch(), len(calls), self._device)
        self._require_expected(calls[-1])
        return time

    def time_compiled(self) -> float:
        """torch.compile's microseconds, after a check of its output."""
        # Afresh for each case, so that shapes are static and no recompile limit is reached.
        torch.compiler.reset()
        compiled = torch.compile(self._job.formula, fullgraph=True, dynamic=False)
        inputs = [call.inputs for call in self._calls]
        self._require_close(compiled(inputs[0]))

        # Holding the results makes each launch write to other memory, with no copy.
        held: dict[int, Buffers] = {}

        def launch(index: int) -> None:
            held[index] = compiled(inputs[index])

        try:
            return microseconds_per_launch(launch, len(inputs), self._device)
        finally:
            # What a graph allocated is not reused until it has been handed back.
            held.clear()
            torch.cuda.empty_cache()

    def _require_expected(self, call: Call) -> None:
        for name in self._job.writes:
            _require_same_bytes(name, call.buffers[name], self._expected[name])

    def _require_close(self, outputs: Buffers) -> None:
        found, expected = (
            (each if self._job.dequantizes else self._job.dequantize(each))["values"].float()
            for each in (outputs, self._expected)
        )
        error = float((found - expected).norm() / expected.norm())
        if not error <= COMPILED_TOLERANCE:
            raise ValueError(f"the output is off eager PyTorch's by {error:.3g} of its norm")


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.flatten().view(torch.uint8)


def _require_same_bytes(name: str, found: torch.Tensor, expected: torch.Tensor) -> None:
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        raise ValueError(
            f"{name} is {found.dtype} {list(found.shape)}, "
            f"not {expected.dtype} {list(expected.shape)}"
        )
    if torch.equal(_bytes(found), _bytes(expected)):
        return
    wrong = (_bytes(found) != _bytes(expected)).nonzero()
    first = int(wrong[0]) // found.element_size()
    raise ValueError(
        f"{len(wrong)} bytes of {name} differ; element {first} of {list(found.shape)} is "
        f"{found.flatten()[first].item()}, not {expected.flatten()[first].item()}"
    )
