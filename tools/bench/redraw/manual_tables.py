"""The rows of the tables on the performance page. Their headings stand in the page."""

import re
from collections.abc import Callable, Iterator
from itertools import product

from redraw.results import LARGE_ROWS, Record, Results

Rows = Iterator[list[object]]

ROW_COUNTS = (LARGE_ROWS, 2048, 128)
# Jobs that differ little from one that is shown. The README's ranges still cover them.
VARIANTS = re.compile(r".*-(column-major|packed|swizzled)|dequantize-(?!group$|nvfp4$).*")
MODELS = {"large": "Large", "small": "Small", "oss": "gpt-oss"}
OPERANDS = {"fp8": "Block FP8", "bf16": "BF16", "tensor": "Per-tensor FP8", "row": "Per-row FP8"}
FORMS = ("fp8", "fused", "bf16", "mxfp4", "nvfp4")
TORCH = ("PyTorch FP8", "PyTorch BF16")


def job_time(microseconds: float) -> str:
    return format(microseconds, ".2f" if microseconds < 10 else ".1f")


def jobs(results: Results) -> Rows:
    names = [name for name, rows in results.jobs if rows == LARGE_ROWS]
    copies = (job_time(results.jobs[names[0], rows]["copy_us"]) for rows in ROW_COUNTS)
    yield ["Device copy", "100%", *copies, ""]
    for name in names:
        if VARIANTS.fullmatch(name):
            continue
        records = [results.jobs[name, rows] for rows in ROW_COUNTS]
        times = (job_time(each["tilecast_us"]) for each in records)
        speedups = (f"{results.speed_over_compiled(name, rows):.2f}" for rows in ROW_COUNTS)
        compiled = ", ".join(speedups) if records[0]["compiled_us"] else ""
        yield [f"`{name}`", f"{records[0]['share_of_copy_rate']:.1%}", *times, compiled]


def gemm_time(record: Record | None, runner: str = "tilecast") -> str:
    return f"{record['us'][runner]:.1f}" if record else ""


def dense(results: Results) -> Rows:
    for name, record in results.products.items():
        if name.startswith("dense-"):
            _, shape, operands = name.split("-")
            rates = [f"{record['tflops']:.0f}", f"{record['speed']['copy rate']:.0%}"]
            peer = f"{gemm_time(record, 'cuBLASLt')} ({record['speed']['cuBLASLt']:.2f})"
            yield [shape.replace("x", " x "), OPERANDS[operands], gemm_time(record), *rates, peer]


def experts(results: Results) -> Rows:
    for tokens, model, layer in product((4096, 64, 4), MODELS, ("fc1", "fc2")):
        records = [results.products.get(f"{model}-{layer}-{tokens}-{form}") for form in FORMS]
        if any(records):
            peers = (gemm_time(records[0], name) for name in TORCH)
            yield [f"{MODELS[model]} {layer.upper()}", tokens, *map(gemm_time, records), *peers]


def layers(results: Results) -> Rows:
    for name, record in results.layers.items():
        model, tokens = name.split("-")
        steps = ("layer", "route", "quantize", "fc1", "fc2", "combine")
        times = (f"{record['us'][step]:.1f}" for step in steps)
        best, time = min(record["peer_layer_us"].items(), key=lambda item: item[1])
        peer = f"{time:.1f} ({record['speed']:.2f}), {best.removeprefix('PyTorch ')}"
        yield [MODELS[model], tokens, *times, peer]


TABLES: dict[str, Callable[[Results], Rows]] = {
    "jobs": jobs,
    "dense": dense,
    "experts": experts,
    "layers": layers,
}
