"""Times two builds of libtilecast.so in turns, in one process, on the same buffers.

    python3 tools/bench/builds.py OLD/libtilecast.so NEW/libtilecast.so [--cases WORD...]

A call's time on the host includes that of ctypes. With --first-calls it times calls that compile;
a case that needs only the kernels of earlier ones then takes next to no time.
"""

import argparse
import ctypes
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from harness import Bench
from library import Buffer, Call, Library, Operand, constant
from timing import Graph, count_sets, host_microseconds, interleaved_microseconds

ROWS, WIDTH = 16384, 7168
#: The recipe and the codes of each format.
FORMATS = {
    "bf16": ("per_tensor", "bf16"),
    "fp16": ("per_tensor", "fp16"),
    "tensor": ("per_tensor", "e4m3"),
    "group": ("per_group", "e4m3"),
    "row": ("per_row", "e4m3"),
    "1x128": ("block_1x128", "e4m3"),
    "block": ("block_128x128", "e4m3"),
    "mxfp8": ("mxfp8", "e4m3"),
    "mxfp4": ("mxfp4", "e2m1"),
    "nvfp4": ("nvfp4", "e2m1"),
}


class Cases:
    def __init__(self, library: Library, device: torch.device, zeros: bool) -> None:
        """With `zeros` as quantized inputs, making a case runs no kernel of the library."""
        self._library, self._device, self._zeros = library, device, zeros
        self._shrink = 1 if device.type == "cuda" else 128
        self._matrix = self._shrunk(ROWS, WIDTH)

    def _shrunk(self, *extents: int) -> list[int]:
        return [min(extent, max(extent // self._shrink // 128, 1) * 128) for extent in extents]

    def _empty(
        self, format: str, shape: Sequence[int], layout: str = "row_major", both: bool = False
    ) -> Operand:
        recipe, codes = FORMATS[format]
        operand = Operand(recipe, layout)

        def allocate(slot: str, buffer: Buffer) -> None:
            count = self._library.bytes_of(buffer)
            memory = torch.zeros(count, dtype=torch.uint8, device=self._device)
            operand.add(slot, memory, buffer.dtype, buffer.shape[: buffer.rank])

        for prefix, extents in [("", shape), ("columnwise_", shape[::-1])][: 1 + both]:
            allocate(
                prefix + "data", Buffer(None, constant("dtype", codes), len(extents), (*extents,))
            )
            if codes != format:
                planned, slot = Buffer(), prefix + "scale_inv"
                handle = self._library.tensor(operand)
                self._library(
                    "tensor_plan_slot", handle, constant("slot", slot), ctypes.byref(planned)
                )
                allocate(slot, planned)
        if format in ("tensor", "nvfp4"):
            for slot in ("amax", "columnwise_amax")[: 1 + both]:
                operand.hold(torch.full((1,), 6.0, device=self._device), "fp32", slot)
        return operand

    def _random(self, format: str, shape: Sequence[int], layout: str = "row_major") -> Operand:
        values = Operand().hold(
            torch.randn(shape, dtype=torch.bfloat16, device=self._device), "bf16"
        )
        if format == "bf16":
            return values
        result = self._empty(format, shape, layout)
        if not self._zeros:
            self._library.bind(Call("quantize", [values, result]))()
        if format == "tensor":
            del result.slots["amax"]
        return result

    def quantize(self, format: str, both: bool = False, **options: int) -> Call:
        rows, width = self._matrix
        x = self._random("bf16", [rows, width * (1 + options.get("gated", 0))])
        return Call("quantize", [x, self._empty(format, self._matrix, both=both)], {**options})

    def relu_backward(self) -> Call:
        call = self.quantize("group", activation=constant("activation", "relu"))
        call.options["gradient"] = self._random("bf16", self._matrix)
        return call

    def largest_fusion(self) -> Call:
        fusions = {"norm": constant("norm", "layer"), "activation": constant("activation", "gelu")}
        call = self.quantize("nvfp4", True, hadamard=1, stochastic_rounding=1, **fusions)
        call.operands[1] = self._empty("nvfp4", self._matrix, "swizzled_128x4", both=True)
        for name in ("residual", "residual_output"):
            call.options[name] = self._random("bf16", self._matrix)
        for name in ("gamma", "beta", "bias_gradient"):
            call.options[name] = self._random("bf16", self._matrix[1:])
        return call

    def dequantize(self, format: str, dtype: str) -> Call:
        shape = self._matrix
        return Call("dequantize", [self._random(format, shape), self._empty(dtype, shape)])

    def gemm(self, tokens: int, activations: str, weights: str, output: str) -> Call:
        m, n, k = self._shrunk(tokens, 4096, WIDTH)
        layout = "column_major" if activations == "group" else "row_major"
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
                Operand().hold(ids, "int64"),
                Operand().hold(shares, "fp32"),
                self._random(weights, [experts, 2 * inner, hidden]),
                self._random(weights, [experts, hidden, inner]),
                self._empty("bf16", [tokens, hidden]),
            ],
        )

    def __iter__(self) -> Iterator[tuple[str, Callable[[], Call]]]:
        yield "start-up, and a cast", partial(self.quantize, "fp16")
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
            swiglu = partial(
                self.quantize, format, activation=constant("activation", "silu"), gated=1
            )
            yield f"quantize {format} swiglu", swiglu
        yield "quantize group relu backward", self.relu_backward
        yield "quantize nvfp4 largest fusion", self.largest_fusion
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
    bound = [[each.bind(call) for call in calls] for each in libraries]
    differing = differing_share([launches[0] for launches in bound], calls[0].operands[-1])

    def graph(launches: Sequence[Callable[[], None]]) -> Graph:
        return Graph(lambda index: launches[index](), len(calls), device)

    # A graph's place in memory moves its time, so each build gets two.
    first, second, third, fourth = interleaved_microseconds(
        [graph(launches) for launches in (*bound, *bound[::-1])], seconds
    )
    host = host_microseconds([launches[0] for launches in bound], bursts=9)
    return f"{change((first + fourth) / 2, (second + third) / 2)} {change(*host)} {differing:10.1e}"


def compare_first_calls(libraries: Sequence[Library], call: Call, cache: str) -> str:
    milliseconds = []
    for index, library in enumerate(libraries):
        os.environ["TILECAST_CACHE_DIR"] = f"{cache}/{index}"
        launch = library.bind(call)
        torch.zeros(1, device=call.operands[0].slots["data"][0].device).cpu()  # Waits for the GPU.
        start = time.perf_counter()
        launch()
        milliseconds.append(1e3 * (time.perf_counter() - start))
    return change(*milliseconds)


def change(old: float, new: float) -> str:
    return f"{old:9.2f} {new:9.2f} {new / old - 1:+7.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs=2, help="the old build's library, and the new one's")
    parser.add_argument("--cases", nargs="+", default=[""], help="parts of their names")
    parser.add_argument("--seconds", type=float, default=0.5, help="of timing for each case")
    parser.add_argument("--first-calls", action="store_true", help="with empty caches")
    arguments = parser.parse_args()
    if arguments.first_calls:
        # NVRTC keeps results in the driver's cache too.
        os.environ["CUDA_CACHE_DISABLE"] = "1"
    bench = Bench()
    libraries = [Library(path) for path in arguments.libraries]
    cases = [
        (name, make)
        for name, make in Cases(libraries[0], bench.device, zeros=arguments.first_calls)
        if any(part in name for part in ["start-up", *arguments.cases])
    ]
    if arguments.first_calls:
        print(f"{'case':40} {'old, ms':>9} {'new, ms':>9}")
        with tempfile.TemporaryDirectory() as cache:
            for name, make in cases:
                print(f"{name:40} {compare_first_calls(libraries, make(), cache)}", flush=True)
        return
    for first in range(0, len(cases), 8):
        calls = [make() for _, make in cases[first : first + 8]]
        bench.precompile(library.bind(call) for call in calls for library in libraries)
    print(f"{'case':40} {'device: old, new µs':>19} {'host: old, new µs':>27} {'bytes off':>18}")
    for name, make in cases:
        print(f"{name:40} {compare(libraries, make, bench.device, arguments.seconds)}", flush=True)


if __name__ == "__main__":
    main()
