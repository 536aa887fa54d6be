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
from blocks import Buffers
from checks import as_bytes, require_close, require_match, require_same_bytes
from inductor import compile_job
from inputs import make_inputs, random_values
from jobs import RAGGED_MEMBERS, Job
from library import SLOTS, TENSOR_OPTIONS, Attribute, Config, Library, Option, Tensor
from timing import count_sets, microseconds_per_launch

COPY_RATE_SHAPE = (16384, 7168)
POOL_BYTES = 12 << 30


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


def _allocate(job: Job, name: str, rows: int, width: int, device: torch.device) -> torch.Tensor:
    """Zeroed memory for any buffer but inverse scales, whose shapes tilecast plans."""
    if name.endswith("data"):
        shape = [rows, width // 2 if Option.GATED in job.options else width]
        if name == "columnwise_data" and job.columnwise_transposed:
            shape.reverse()
        if job.is_fp4 and shape[1] % 2 != 0:
            raise ValueError(f"FP4 {name} needs an even width, not {shape[1]}")
        stored = torch.zeros(shape[0], shape[1] >> job.is_fp4, dtype=torch.uint8, device=device)
        return stored if job.is_fp4 else stored.view(torch.float8_e4m3fn)
    if name.endswith(("scale", "amax")):
        return torch.zeros(1, device=device)
    if count := {"random_state": 2, "first_dims": RAGGED_MEMBERS}.get(name):
        return torch.zeros(count, dtype=torch.int64, device=device)
    shape = [width] if name == "gamma" else [rows, width]
    return torch.zeros(shape, dtype=torch.bfloat16, device=device)


class Call:
    """One set of buffers, and tilecast's call on them."""

    def __init__(self, bench: Bench, job: Job, rows: int, width: int) -> None:
        self._bench = bench
        self._job = job
        self._config = Config(bench.library, job.options)
        self._plain = Tensor(bench.library, bench.device)
        self._quantized = Tensor(bench.library, bench.device, job.recipe)
        self._quantized.set_attribute(Attribute.SCALE_LAYOUT, job.layout)
        self._quantized.set_attribute(Attribute.COLUMNWISE_TRANSPOSED, job.columnwise_transposed)
        if job.plain:
            for tensor in (self._plain, self._quantized):
                tensor.set_attribute(Attribute.MEMBERS, RAGGED_MEMBERS)

        names = job.reads + job.writes
        scales = [name for name in names if name.endswith("scale_inv")]
        self.buffers = {
            name: _allocate(job, name, rows, width, bench.device)
            for name in names
            if name not in scales
        }
        for name, memory in self.buffers.items():
            if name in SLOTS:
                self._quantized.set_slot(name, memory)
            if name in TENSOR_OPTIONS:
                self._config.set_tensor(name, memory)
        self._plain.set_slot("data", self.buffers["values"])
        self.buffers.update({name: self._quantized.allocate_scales(name) for name in scales})

    @property
    def inputs(self) -> Buffers:
        return {name: self.buffers[name] for name in self._job.reads}

    def load(self, inputs: Buffers) -> None:
        """Copies the inputs in, and poisons the outputs."""
        for name in self._job.reads:
            self.buffers[name].copy_(inputs[name])
        for name in self._job.writes:
            as_bytes(self.buffers[name]).fill_(0 if name in self._job.accumulates else 0xFF)

    def launch(self) -> None:
        library, stream = self._bench.library, self._bench.stream_handle
        if self._job.dequantizes:
            library.call("dequantize", self._quantized, self._plain, stream)
        else:
            library.call(self._job.operation, self._plain, self._quantized, self._config, stream)


class Case:
    """A job at one shape, with random input and enough sets of buffers to rotate over."""

    def __init__(self, bench: Bench, job: Job, rows: int, width: int) -> None:
        self._device = bench.device
        self._job = job
        first = Call(bench, job, rows, width)
        self._inputs = make_inputs(job, rows, width, bench.device)
        self._expected = job.formula(self._inputs)

        read_bytes = sum(self._inputs[name].nbytes for name in job.reads)
        written_bytes = sum(self._expected[name].nbytes for name in job.writes)
        self.moved_bytes = job.passes * read_bytes + written_bytes
        sets = count_sets(read_bytes + written_bytes, bench.device)
        self._calls = [first, *(Call(bench, job, rows, width) for _ in range(sets - 1))]
        for call in self._calls:
            call.load(self._inputs)

    def check(self) -> None:
        """Raises unless tilecast's output matches eager PyTorch's."""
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
        compiled = compile_job(self._job)
        inputs = [call.inputs for call in self._calls]
        require_close(self._job, self._inputs, compiled(inputs[0]), self._expected)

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
        require_match(self._job, self._inputs, call.buffers, self._expected)
