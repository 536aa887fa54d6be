"""The rows of the tables on the performance page. Their headings stand in the page.

A table has a row for each case that the reports have, whether tilecast wins or loses it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product

from redraw.results import Cases, Record

Rows = Iterator[list[str]]

# One of each kind, with the slowest. The others differ little from one of these.
JOBS = (
    *("group", "row", "1x128", "128x128", "mxfp8", "nvfp4", "current", "1x128-both"),
    *("mxfp8-transposed-both", "swiglu-group", "add-rmsnorm-group", "nvfp4-hadamard"),
    *("nvfp4-stochastic", "dequantize-nvfp4"),
)
MODELS = {"large": "Large", "small": "Small", "oss": "gpt-oss"}
OPERANDS = {"fp8": "Block", "bf16": "BF16", "tensor": "Per-tensor", "row": "Per-row"}
LOW_BIT_FORMS = ("mxfp4-bf16", "nvfp4-bf16", "int4-bf16", "mxfp4-row", "int4-row")
BLOCK_FP8 = "fp8-block-group"
OURS = "tilecast"


def span(values: Iterable[float], form: str = ".2f") -> str:
    texts = [format(each, form) for each in sorted(values)]
    return " to ".join(dict.fromkeys(texts[:1] + texts[-1:]))


def _time(microseconds: float | None) -> str:
    if not microseconds:
        return ""
    return f"{microseconds:.{2 if microseconds < 10 else 1 if microseconds < 1000 else 0}f}"


def _speedup(ours: float | None, peer: float | None) -> str:
    return f"{peer / ours:.2f}" if ours and peer else ""


def _race(ours: float | None, peer: float | None) -> str:
    return f"{_time(ours)} ({_speedup(ours, peer)})" if ours and peer else _time(ours)


def _find(cases: Cases, case: str, *keys: str) -> Record:
    found = cases.get(case, {})
    for key in keys:
        found = found.get(key, {})
    return found


def _named(cases: Cases, prefix: str) -> Cases:
    return {name.removeprefix(prefix): x for name, x in cases.items() if name.startswith(prefix)}


def jobs(cases: Cases) -> Rows:
    for name in JOBS:
        if many := cases.get(f"{name}/16384"):
            records = many, cases[f"{name}/128"]
            races = (_race(each["tilecast_us"], each["compiled_us"]) for each in records)
            yield [f"`{name}`", f"{many['share_of_copy_rate']:.1%}", *races]


def dense(cases: Cases) -> Rows:
    for name, record in _named(cases, "dense-").items():
        shape, operands, *options = name.split("-")
        race = _race(record["us"][OURS], record["us"]["cuBLASLt"])
        yield [shape, ", ".join([OPERANDS[operands], *options]), race, f"{record['tflops']:.0f}"]


def experts(cases: Cases) -> Rows:
    for tokens, model in product(("4096", "4"), MODELS):
        stem = f"{model}-fc1-{tokens}"
        if peers := _find(cases, f"{stem}-fp8", "us"):
            forms = ("fp8", "bf16", "mxfp4", "nvfp4")
            times = [_find(cases, f"{stem}-{form}", "us").get(OURS) for form in forms]
            times += [peers["PyTorch FP8"], peers["PyTorch BF16"]]
            yield [MODELS[model], tokens, *map(_time, times)]


def layers(cases: Cases) -> Rows:
    def race(record: Record | None) -> str:
        return _race(record["us"]["layer"], min(record["peer_layer_us"].values())) if record else ""

    for model, label in MODELS.items():
        if own := _named(cases, f"{model}-"):
            yield [label, *(race(own.get(tokens)) for tokens in ("4", "64", "4096"))]


def _best_peer(times: Record) -> tuple[float | None, float | None]:
    return times.get(OURS), min((x for name, x in times.items() if name != OURS), default=None)


def vllm(cases: Cases) -> Rows:
    for model, label in MODELS.items():
        if own := _named(cases, f"{model}-"):
            tokens = ("1", "8", "64", "512", "4096", "8192")
            races = (_race(*_best_peer(_find(own, each, "rested", "us"))) for each in tokens)
            yield [label, *races, _speedup(*_best_peer(_find(own, "8192", "unbroken", "us")))]


def _decode_layers(cases: Cases, kind: str, tokens: Sequence[int], *figures: Sequence[str]) -> Rows:
    """A figure is a routing, and a key in its record."""
    for model, (form, label) in product(MODELS, ((BLOCK_FP8, "FP8"), ("mxfp4-bf16", "MXFP4"))):
        cells = [
            _time(_find(cases, f"{kind}-{model}-{count}", f"{form} {routing}").get(key))
            for count, (routing, key) in product(tokens, figures)
        ]
        if any(cells):
            yield [f"{MODELS[model]} {label}", *cells]


def decode_layers(cases: Cases) -> Rows:
    return _decode_layers(cases, "logits", (1, 8), ("logits", "us"), ("logits", "weights_us"))


def decode_skew(cases: Cases) -> Rows:
    return _decode_layers(cases, "skew", (64, 256), ("uniform", "us"), ("skewed", "us"))


def decode_linears(cases: Cases) -> Rows:
    for name, record in _named(cases, "linear-").items():
        shape, rows = name.split("-")
        if rows in ("1", "16"):
            forms = BLOCK_FP8, "fp8-row-row", "int4-bf16", "bf16-bf16"
            yield [f"{rows}x{shape}", *(_time(record.get(x, {}).get("us")) for x in forms)]


def _low_bit(
    record: Record, form: str, peer: str, mode: str = "rested", ours: str = OURS
) -> tuple[float | None, float | None]:
    """Our time and the best of `peer`'s. Only Humming runs in each of our forms."""
    times = record.get(mode, {})
    rivals = (
        time
        for (name, its_form), time in times.items()
        if name.split()[0] == peer and (peer != "Humming" or its_form == form)
    )
    return times.get((ours, form)), min(rivals, default=None)


def low_bit_layers(cases: Cases) -> Rows:
    for model, form in product(MODELS, LOW_BIT_FORMS):
        records = [_find(cases, f"layer-{model}-{tokens}") for tokens in (4, 64, 512, 4096)]
        races = [_race(*_low_bit(each, form, "Humming")) for each in records]
        if any(races):
            weights, activations = form.split("-")
            label = f"{MODELS[model]} {weights.upper()} W4A{8 if activations == 'row' else 16}"
            yield [label, *races, _speedup(*_low_bit(records[-1], form, "Humming", "loaded"))]


def low_bit_linears(cases: Cases) -> Rows:
    own = _named(cases, "linear-")
    for rows in ("1", "16", "64", "256", "1024", "4096"):
        records = [record for name, record in own.items() if name.endswith(f"-{rows}")]
        cells = []
        for peer in ("Humming", "int4pack", "BF16", "FP8"):
            pairs = (_low_bit(*each, peer) for each in product(records, LOW_BIT_FORMS))
            cells.append(span(theirs / ours for ours, theirs in pairs if ours and theirs))
        if records:
            yield [rows, *cells]


def low_bit_fc1(cases: Cases) -> Rows:
    if record := cases.get("fc1-large-4096"):
        for label, ours in (("Default", OURS), ("`fast_accumulation`", f"{OURS} fast")):
            forms = ("mxfp8-row", "mxfp4-row", "int4-row")
            yield [label, *(_race(*_low_bit(record, x, "FP8", ours=ours)) for x in forms)]


def training(cases: Cases) -> Rows:
    peer = "BF16 peer"
    for name, record in sorted(cases.items(), reverse=True):
        rested, loaded = record["us"], record["loaded_us"]
        for recipe in (each for each in rested if each != peer):
            race = _race(rested[recipe], rested[peer])
            yield [f"`{name}`", f"`{recipe}`", race, _speedup(loaded[recipe], loaded[peer])]


def kernels(cases: Cases) -> Rows:
    for name, record in cases.items():
        times = record["microseconds"]
        if "copy" in times:
            speedups = (
                _speedup(times[OURS], times.get(peer)) + "†" * record["late"].get(peer, False)
                for peer in ("compile", "triton", "liger")
            )
            yield [f"`{name}`", _time(times[OURS]), f"{times['copy'] / times[OURS]:.0%}", *speedups]


def custom_gemms(cases: Cases) -> Rows:
    labels = {"nf4": "NF4, 16x28672x4096", "rope-epilogue": "Rotary epilogue, 4096x4096x7168"}
    for name, label in labels.items():
        if times := _find(cases, name, "microseconds"):
            yield [label, _race(times[OURS], times["built-in"])]


#: By the name in its mark: the script whose report a table shows, and its rows.
TABLES: dict[str, tuple[str, Callable[[Cases], Rows]]] = {
    rows.__name__: (script, rows)
    for script, tables in {
        "peers": [jobs],
        "gemm": [dense, experts],
        "moe": [layers],
        "vllm_layer": [vllm],
        "decode": [decode_layers, decode_skew, decode_linears],
        "lowbit": [low_bit_layers, low_bit_linears, low_bit_fc1],
        "training": [training],
        "language": [kernels, custom_gemms],
    }.items()
    for rows in tables
}
