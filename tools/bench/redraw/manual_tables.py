"""The rows of the tables on the performance pages. Their headings stand in the pages."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

from redraw.results import LARGE_ROWS, Record, Results

Rows = Iterator[list[object]]

ROW_COUNTS = (LARGE_ROWS, 2048, 128)
MODELS = {"large": "Large", "small": "Small", "oss": "gpt-oss"}
OPERANDS = {"fp8": "DeepSeek FP8", "bf16": "BF16", "tensor": "Per-tensor FP8", "row": "Per-row FP8"}
TORCH = ("PyTorch FP8", "PyTorch BF16")


def job_time(microseconds: float) -> str:
    return format(microseconds, ".2f" if microseconds < 10 else ".1f")


def jobs(results: Results) -> Rows:
    names = [name for name, rows in results.jobs if rows == LARGE_ROWS]
    copies = (job_time(results.jobs[names[0], rows]["copy_us"]) for rows in ROW_COUNTS)
    yield ["device copy of the input", "100%", *copies]
    for name in names:
        records = [results.jobs[name, rows] for rows in ROW_COUNTS]
        times = (job_time(each["tilecast_us"]) for each in records)
        yield [f"`{name}`", f"{records[0]['share_of_copy_rate']:.1%}", *times]


def compiled_jobs(results: Results) -> Rows:
    for (name, rows), record in results.jobs.items():
        if rows == LARGE_ROWS and record["compiled_us"]:
            cells = (
                f"{job_time(results.jobs[name, count]['compiled_us'])} "
                f"({results.speed_over_compiled(name, count):.2f}x)"
                for count in ROW_COUNTS
            )
            yield [f"`{name}`", *cells]


def own_time(record: Record) -> str:
    return f"{record['us']['tilecast']:.1f}"


def rates(record: Record) -> list[str]:
    return [f"{record['tflops']:.0f}", f"{record['speed']['copy rate']:.0%}"]


def peer(record: Record, name: str) -> str:
    return f"{record['us'][name]:.1f} ({record['speed'][name]:.2f})"


def dense(results: Results) -> Rows:
    for name, record in results.products.items():
        if name.startswith("dense-"):
            _, shape, operands = name.split("-")
            label = [shape.replace("x", " x "), OPERANDS[operands]]
            cells = [own_time(record), *rates(record), peer(record, "cuBLASLt")]
            yield [*label, *cells]


def grouped(results: Results, form: str) -> Iterator[tuple[str, list[object], Record]]:
    """The cases of one form: each one's name without it, its product and tokens, and its record."""
    for name, record in results.products.items():
        model, layer, *rest = name.split("-", 3)
        if model in MODELS and rest[1] == form:
            label: list[object] = [f"{MODELS[model]} {layer.upper()}", int(rest[0])]
            yield name.removesuffix(form), label, record


def fp8(results: Results) -> Rows:
    for _, label, record in grouped(results, "fp8"):
        cells = [own_time(record), *rates(record), *(peer(record, name) for name in TORCH)]
        yield [*label, record["tile_size"], *cells]


def fused(results: Results) -> Rows:
    for _, label, record in grouped(results, "fused"):
        yield [*label, own_time(record), peer(record, "plain FC1")]


def bf16(results: Results) -> Rows:
    for _, label, record in grouped(results, "bf16"):
        cells = [own_time(record), *rates(record), peer(record, "PyTorch BF16")]
        yield [*label, *cells]


def four_bits(results: Results, *, decoding: bool) -> Rows:
    against = "tilecast FP8" if decoding else "PyTorch BF16"
    for stem, label, first in grouped(results, "mxfp4"):
        if against in first["speed"]:
            cells = []
            for record in (first, results.products[f"{stem}nvfp4"]):
                cells += [f"{own_time(record)} ({record['speed'][against]:.2f})"]
                cells += [rates(record)[decoding]]
            yield [*label, first["tile_size"], *cells]


def other_forms(results: Results) -> Rows:
    forms = {
        "mxfp4-linear": "MXFP4 with row-major scales",
        "mxfp4-fused": "MXFP4 with the gather and gpt-oss's SwiGLU",
        "nvfp4xnvfp4": "NVFP4 weights and activations",
        "mxfp8xmxfp8": "MXFP8 weights and activations",
    }
    for form, model in product(forms, MODELS):
        records = [results.products.get(f"{model}-fc1-{n}-{form}") for n in (4096, 64, 16, 4)]
        if any(records):
            times = (own_time(record) if record else "" for record in records)
            yield [f"{MODELS[model]} FC1", forms[form], *times]


def layers(results: Results) -> Rows:
    for name, record in results.layers.items():
        model, tokens = name.split("-")
        times = record["us"]
        steps = ("layer", "route", "quantize", "fc1", "fc2", "combine")
        floor = min(record["peer_products_us"].values())
        best, time = min(record["peer_layer_us"].items(), key=lambda item: item[1])
        yield [
            *(MODELS[model], tokens, record["tile_size"]),
            *(f"{times[step]:.1f}" for step in steps),
            f"{floor:.1f} ({floor / times['layer']:.2f})",
            f"{time:.1f} ({record['speed']:.2f}), {best.removeprefix('PyTorch ')}",
        ]


TABLES: dict[str, Callable[[Results], Rows]] = {
    "jobs": jobs,
    "compiled-jobs": compiled_jobs,
    "dense": dense,
    "fp8": fp8,
    "fused": fused,
    "bf16": bf16,
    "four-bit-prefill": partial(four_bits, decoding=False),
    "four-bit-decoding": partial(four_bits, decoding=True),
    "other-forms": other_forms,
    "layers": layers,
}
