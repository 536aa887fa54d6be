"""The README's chart: tilecast's speed over its best peer's."""

from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from redraw.manual_tables import TORCH
from redraw.results import Results

EXPERTS = {"large": "32 experts", "small": "128 experts"}
JOBS = {
    "group": "FP8 groups",
    "row": "FP8 rows",
    "nvfp4": "NVFP4",
    "mxfp8-both": "MXFP8, both directions",
    "swiglu-group": "SwiGLU into FP8 groups",
    "add-rmsnorm-group": "Residual and RMSNorm into FP8",
}


def groups(results: Results) -> dict[str, dict[str, float]]:
    def dense(shape: str) -> float:
        return float(results.products[f"dense-{shape}-fp8"]["speed"]["cuBLASLt"])

    def experts(name: str) -> float:
        return float(min(results.products[f"{name}-fp8"]["speed"][peer] for peer in TORCH))

    def layer(name: str) -> float:
        return float(results.layers[name]["speed"])

    cases = [(model, tokens) for model in EXPERTS for tokens in (4096, 64)]
    return {
        "Quantizing, over torch.compile": {
            label: results.speed_over_compiled(job) for job, label in JOBS.items()
        },
        "Dense FP8, over cuBLASLt": {
            shape.replace("x", " x "): dense(shape) for shape in ("4096x4096x7168", "16x4096x7168")
        },
        "FP8 experts, over PyTorch's best grouped GEMM": {
            f"FC1 of {EXPERTS[model]}, {tokens} tokens": experts(f"{model}-fc1-{tokens}")
            for model, tokens in cases
        },
        "A whole layer, over torch.compile": {
            f"Layer of {EXPERTS[model]}, {tokens} tokens": layer(f"{model}-{tokens}")
            for model, tokens in cases
        },
    }


def draw(results: Results, path: Path) -> None:
    figure = Figure(figsize=(8.5, 4.8), layout="constrained")
    axes = figure.subplots()
    for title, bars in groups(results).items():
        drawn = axes.barh(list(bars), list(bars.values()), label=title)
        axes.bar_label(drawn, fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.02)
    axes.set_xlabel(f"Times as fast as the peer, on an {results.device}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False, fontsize="small")
    # The same results then give the same bytes.
    with mpl.rc_context({"svg.hashsalt": "tilecast", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
