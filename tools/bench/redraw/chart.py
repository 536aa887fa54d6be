"""The README's chart: tilecast's speed over its strongest peers, from its worst case to its best.

It is drawn from the performance page's tables, so it agrees with them whichever were redrawn.
"""

import re
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from redraw.manual_tables import span
from redraw.pages import Page

# A bar's label; its table, a pattern for its rows, and any column of speedups outside brackets.
BARS = {
    "Quantizers, over torch.compile": ("jobs", "", ""),
    "Dense GEMMs, over cuBLASLt": ("dense", "", ""),
    "FP8 MoE layer, over vLLM's Triton kernels": ("vllm", "", "Sustained"),
    "W4A16 MoE layer, over Humming": ("low_bit_layers", "W4A16", "Sustained"),
    "W4A8 MoE layer, over Humming": ("low_bit_layers", "W4A8", "Sustained"),
    "W4A16 linear layer, over Humming": ("low_bit_linears", "", "Humming"),
    "W4A16 linear layer, over PyTorch in BF16": ("low_bit_linears", "", "BF16"),
    "Training a layer in FP8, over BF16": ("training", "(linear|experts).*fp8", "Sustained"),
    "Kernels in Python, over tuned Triton": ("kernels", "", "Triton"),
}


def _speedups(page: Page, table: str, rows: str, column: str) -> list[float]:
    texts = re.findall(r"\(([\d.]+)\)", page.cells(table, rows))
    if column:
        texts += re.findall(r"[\d.]+", page.cells(table, rows, column))
    return [*map(float, texts)]


def draw(page: Page, device: str, path: Path) -> None:
    bars = {label: found for label, where in BARS.items() if (found := _speedups(page, *where))}
    figure = Figure(figsize=(8.5, 0.8 + 0.3 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for at, speedups in enumerate(bars.values()):
        least, most = min(speedups), max(speedups)
        for left, right, color in ((least, min(most, 1), "C1"), (max(least, 1), most, "C0")):
            if left <= right:
                axes.barh(at, right - left, 0.6, left, color=color, edgecolor=color)
        axes.annotate(span(speedups), (most, at), (5, 0), textcoords="offset points", va="center")
    ends = [each for speedups in bars.values() for each in speedups]
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.minorticks_off()
    ticks = (0.5, 0.75, 1, 1.5, 2, 3, 5)
    axes.set_xticks(ticks, [*map(str, ticks)])
    axes.set_xlim(0.85 * min(*ends, 1), 1.6 * max(ends))
    axes.set_yticks(range(len(bars)), [*bars])
    axes.invert_yaxis()
    axes.set_xlabel(f"Speedup, worst case to best, on an {device}")
    axes.spines[["top", "right"]].set_visible(False)
    # The same tables then give the same bytes.
    with mpl.rc_context({"svg.hashsalt": "tilecast", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
