"""Times two builds of libtilecast.so in turns, in one process, on the same buffers.

    python3 tools/bench/builds.py OLD/libtilecast.so NEW/libtilecast.so [--cases WORD...]

It goes through the C API, since a process can import only one build of the package.
"""

import argparse
import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import torch
from timing import Graph, count_sets, interleaved_microseconds

from tilecast import _abi

ROWS, WIDTH = 16384, 7168
#: The recipe and the codes of each format.
FORMATS = {
    "bf16": ("per-tensor", "bf16"),
    "fp16": ("per-tensor", "fp16"),
    "tensor": ("per-tensor", "e4m3"),
    "group": ("per-group", "e4m3"),
    "row": ("per-row", "e4m3"),
    "1x128": ("block-1x128", "e4m3"),
    "block": ("block-128x128", "e4m3"),
    "mxfp8": ("mxfp8", "e4m3"),
    "mxfp4": ("mxfp4", "e2m1"),
    "nvfp4": ("nvfp4", "e2m1"),
}


class Buffer(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * 15),
        ("row_stride", ctypes.c_int64),
    )


@dataclass
class Operand:
    """A tensor's memory, which both builds share."""

    recipe: str = "per-tensor"
    layout: str = "row-major"
    slots: dict[str, tuple[torch.Tensor, Buffer]] = field(default_factory=dict)

    def add(self, slot: str, memory: torch.Tensor, dtype: int, shape: Sequence[int]) -> "Operand":
        self.slots[slot] = memory, Buffer(memory.data_ptr(), dtype, len(shape), tuple(shape), 0)
        return self


@dataclass
class Call:
    """Its last operand is the output."""

    function: str
    operands: list[Operand]
    options: dict[str, int | Operand] = field(default_factory=dict)


class Library:
    def __init__(self, path: str) -> None:
        self._functions = ctypes.CDLL(path)
        self._functions.tilecast_last_error.restype = ctypes.c_char_p

    def __call__(self, name: str, *arguments: object) -> None:
        if self._functions["tilecast_" + name](*arguments):
            raise RuntimeError(self._functions.tilecast_last_error().decode())

    def bytes_of(self, buffer: Buffer) -> int:
        bits = self._functions.tilecast_dtype_bits(buffer.dtype)
        return int(math.prod(buffer.shape[: buffer.rank]) * bits // 8)

    def tensor(self, operand: Operand) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        self("tensor_create", _abi.RECIPES[operand.recipe], ctypes.byref(handle))
        layout = ctypes.c_int64(_abi.SCALE_LAYOUTS[operand.layout])
        self("tensor_set_attribute", handle, _abi.ATTRIBUTES["scale_layout"], layout)
        for slot, (_, buffer) in operand.slots.items():
            self("tensor_set_slot", handle, _abi.SLOTS[slot], ctypes.byref(buffer))
        return handle

    def bind(self, call: Call, stream: ctypes.c_void_p) -> Callable[[], None]:
        config = ctypes.c_void_p()
        self("config_create", ctypes.byref(config))
        for name, value in call.options.items():
            if isinstance(value, Operand):
                self("config_set_tensor", config, _abi.OPTIONS[name], self.tensor(value))
            else:
                self("config_set_int", config, _abi.OPTIONS[name], ctypes.c_int64(value))
        rest = [stream] if call.function == "dequantize" else [config, stream]
        return partial(self, call.function, *map(self.tensor, call.operands), *rest)


class Cases:
    def __init__(self, library: Library, device: torch.device, shrink: int) -> None:
        self._library, self._device, self._shrink = library, device, shrink
        self._stream = current_stream(device)
        self._matrix = self._shrunk(ROWS, WIDTH)

    def _shrunk(self, *extents: int) -> list[int]:
        return [min(extent, max(extent // self._shrink // 128, 1) * 128) for extent in extents]

    @staticmethod
    def _plain(values: torch.Tensor, dtype: str) -> Operand:
        return Operand().add("data", values, _abi.DTYPES[dtype], values.shape)

    def _empty(
        self, format: str, shape: Sequence[int], layout: str = "row-major", both: bool = False
    ) -> Operand:
        recipe, codes = FORMATS[format]
        operand = Operand(recipe, layout)

        def allocate(slot: str, buffer: Buffer) -> None:
            count = self._library.bytes_of(buffer)
            memory = torch.zeros(count, dtype=torch.uint8, device=self._device)
            operand.add(slot, memory, buffer.dtype, buffer.shape[: buffer.rank])

        for prefix, extents in [("", shape), ("columnwise_", shape[::-1])][: 1 + both]:
            allocate(prefix + "data", Buffer(None, _abi.DTYPES[codes], len(extents), (*extents,)))
            if codes != format:
                planned, slot = Buffer(), prefix + "scale_inv"
                handle = self._library.tensor(operand)
                self._library("tensor_plan_slot", handle, _abi.SLOTS[slot], ctypes.byref(planned))
                allocate(slot, planned)
        if format in ("tensor", "nvfp4"):
            for slot in ("amax", "columnwise_amax")[: 1 + both]:
                amax = torch.full((1,), 6.0, device=self._device)
                operand.add(slot, amax, _abi.DTYPES["fp32"], [1])
        return operand

    def _random(self, format: str, shape: Sequence[int], layout: str = "row-major") -> Operand:
        values = self._plain(torch.randn(shape, dtype=torch.bfloat16, device=self._device), "bf16")
        if format == "bf16":
            return values
        result = self._empty(format, shape, layout)
        self._library.bind(Call("quantize", [values, result]), self._stream)()
        if format == "tensor":
            del result.slots["amax"]
        return result

    def quantize(self, format: str, both: bool = False, **options: int) -> Call:
        rows, width = self._matrix
        x = self._random("bf16", [rows, width * (1 + options.get("gated", 0))])
        return Call("quantize", [x, self._empty(format, self._matrix, both=both)], {**options})

    def relu_backward(self) -> Call:
        call = self.quantize("group", activation=_abi.CHOICES["activation"]["relu"])
        call.options["gradient"] = self._random("bf16", self._matrix)
        return call

    def dequantize(self, format: str, dtype: str) -> Call:
        shape = self._matrix
        return Call("dequantize", [self._random(format, shape), self._empty(dtype, shape)])

    def gemm(self, tokens: int, activations: str, weights: str, output: str) -> Call:
        m, n, k = self._shrunk(tokens, 4096, WIDTH)
        layout = "column-major" if activations == "group" else "row-major"
        inputs = [self._random(activations, [m, k], layout), self._random(weights, [n, k])]
        return Call("gemm", [*inputs, self._empty(output, [m, n])])

    def moe(self, tokens: int, weights: str, experts: int, hidden: int, inner: int) -> Call:
        tokens, hidden, inner = self._shrunk(tokens, hidden, inner)
        experts = max(experts // self._shrink, 8)
        shares, ids = torch.randn(tokens, experts, device=self._device).softmax(1).topk(8)
        return Call(
            "moe",
            [
                self._random("bf16", [tokens, hidden]),
                self._plain(ids, "int64"),
                self._plain(shares, "fp32"),
                self._random(weights, [experts, 2 * inner, hidden]),
                self._random(weights, [experts, hidden, inner]),
                self._empty("bf16", [tokens, hidden]),
            ],
        )

    def __iter__(self) -> Iterator[tuple[str, Callable[[], Call]]]:
        activations = _abi.CHOICES["activation"]
        for format in list(FORMATS)[2:]:
            yield f"quantize {format}", partial(self.quantize, format)
            for dtype in ("bf16", "fp16"):
                yield f"dequantize {format} to {dtype}", partial(self.dequantize, format, dtype)
        for format in ("tensor", "nvfp4"):
            yield f"quantize {format} current", partial(self.quantize, format, current_scaling=1)
        for format in ("1x128", "block", "mxfp8", "mxfp4", "nvfp4"):
            yield f"quantize {format} both", partial(self.quantize, format, True)
        yield "quantize nvfp4 stochastic", partial(self.quantize, "nvfp4", stochastic_rounding=1)
        yield "quantize nvfp4 hadamard", partial(self.quantize, "nvfp4", True, hadamard=1)
        for format in ("group", "nvfp4"):
            swiglu = partial(self.quantize, format, activation=activations["silu"], gated=1)
            yield f"quantize {format} swiglu", swiglu
        yield "quantize group relu backward", self.relu_backward
        for tokens in (16, 4096):
            for formats in (
                ("bf16", "bf16", "bf16"),
                ("tensor", "tensor", "bf16"),
                ("row", "row", "bf16"),
                ("group", "block", "bf16"),
                ("group", "block", "group"),
                ("bf16", "mxfp4", "mxfp4"),
                ("bf16", "nvfp4", "bf16"),
                ("nvfp4", "nvfp4", "nvfp4"),
            ):
                name = "gemm {} {} by {} to {}".format(tokens, *formats)
                yield name, partial(self.gemm, tokens, *formats)
        for tokens in (4, 64, 4096):
            for weights in ("bf16", "block", "row", "mxfp4", "nvfp4"):
                for size, shape in (("small", (128, 2048, 768)), ("large", (32, WIDTH, 2048))):
                    yield (
                        f"moe {size} {tokens} {weights}",
                        partial(self.moe, tokens, weights, *shape),
                    )


def current_stream(device: torch.device) -> ctypes.c_void_p:
    return ctypes.c_void_p(torch.cuda.current_stream().cuda_stream if device.type == "cuda" else 0)


def differing_share(launches: Sequence[Callable[[], None]], output: Operand) -> float:
    """Of the bytes of the output's data."""
    memory = output.slots["data"][0]
    results = []
    for launch in launches:
        memory.zero_()
        launch()
        results.append(memory.clone())
    return float((results[0] != results[1]).sum()) / memory.numel()


def compare(
    libraries: Sequence[Library], make: Callable[[], Call], device: torch.device, seconds: float
) -> str:
    calls = [make()]
    parts = [memory for operand in calls[0].operands for memory, _ in operand.slots.values()]
    calls += [make() for _ in range(count_sets(sum(part.nbytes for part in parts), device) - 1)]
    bound = [[each.bind(call, current_stream(device)) for call in calls] for each in libraries]
    differing = differing_share([launches[0] for launches in bound], calls[0].operands[-1])

    def graph(launches: Sequence[Callable[[], None]]) -> Graph:
        return Graph(lambda index: launches[index](), len(calls), device)

    # A graph's place in memory moves its time, so each build gets two.
    first, second, third, fourth = interleaved_microseconds(
        [graph(launches) for launches in (*bound, *bound[::-1])], seconds
    )
    old, new = (first + fourth) / 2, (second + third) / 2
    return f"{old:9.1f} {new:9.1f} {new / old - 1:+7.1%} {differing:10.1e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs=2, help="the old build's library, and the new one's")
    parser.add_argument("--cases", nargs="+", default=[""], help="parts of their names")
    parser.add_argument("--seconds", type=float, default=0.5, help="of timing for each case")
    arguments = parser.parse_args()
    on_gpu = torch.cuda.is_available()
    device = torch.device("cuda" if on_gpu else "cpu")
    if on_gpu:
        torch.cuda.set_stream(torch.cuda.Stream())
    libraries = [Library(path) for path in arguments.libraries]
    cases = [
        (name, make)
        for name, make in Cases(libraries[0], device, 1 if on_gpu else 128)
        if any(part in name for part in arguments.cases)
    ]
    stream = current_stream(device)

    def precompile(library: Library, call: Call) -> None:
        library.bind(call, stream)()

    for first in range(0, len(cases), 8):
        calls = [make() for _, make in cases[first : first + 8]]
        with ThreadPoolExecutor() as pool:
            list(
                pool.map(precompile, libraries * len(calls), [c for c in calls for _ in libraries])
            )
    print(f"{'case':40} {'old, µs':>9} {'new, µs':>9} {'change':>7} {'bytes off':>10}")
    for name, make in cases:
        print(f"{name:40} {compare(libraries, make, device, arguments.seconds)}", flush=True)


if __name__ == "__main__":
    main()
