"""tools/bench/figures.py, on made-up reports and a copy of the manual."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = ("README.md", "docs/performance.md")
JOBS = "group row nvfp4 mxfp8-both swiglu-group add-rmsnorm-group dequantize-row"
PEERS = ("cuBLASLt", "PyTorch FP8", "PyTorch BF16", "plain FC1")
STEPS = ("layer", "route", "quantize", "fc1", "fc2", "combine")


def job(name, rows):
    times = {"tilecast_us": 20, "compiled_us": 30, "copy_us": 25}
    return {"job": name, "rows": rows, "share_of_copy_rate": 0.97, "error": None} | times


def product(name):
    peers = PEERS if "-4096" in name else (*PEERS[:2], "tilecast FP8", PEERS[3])
    if not name.endswith("fp4"):
        peers = PEERS
    return {
        "case": name,
        "tile_size": 8,
        "tflops": 1000,
        "us": {"tilecast": 100} | dict.fromkeys(peers, 125),
        "speed": {"copy rate": 0.5} | dict.fromkeys(peers, 1.25),
    }


def layer(name):
    peers = {"peer_layer_us": {"PyTorch FP8": 20}}
    return {"case": name, "tile_size": 8, "us": dict.fromkeys(STEPS, 10), "speed": 2} | peers


@pytest.fixture
def reports():
    sizes = [(model, tokens) for model in ("large", "small") for tokens in (4096, 64)]
    forms = ("fp8", "fused", "bf16", "mxfp4", "nvfp4")
    names = [f"{model}-fc1-{tokens}-{form}" for model, tokens in sizes for form in forms]
    results = {
        "peers": [job(name, rows) for name in JOBS.split() for rows in (128, 2048, 16384)],
        "gemm": [*map(product, ["dense-4096x4096x7168-fp8", "dense-16x4096x7168-fp8", *names])],
        "moe": [layer(f"{model}-{tokens}") for model, tokens in sizes],
    }
    return {name: {"device": "NVIDIA X", "results": each} for name, each in results.items()}


def redraw(reports, root):
    shutil.copytree(ROOT / "tools/bench", root / "tools/bench")
    (root / "docs").mkdir()
    for page in PAGES:
        shutil.copy(ROOT / page, root / page)
    for name, report in reports.items():
        (root / f"{name}.json").write_text(json.dumps(report))
    command = [sys.executable, root / "tools/bench/figures.py", "--draw-only", "--reports", root]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_redraws_the_tables_and_the_chart_and_keeps_the_prose(reports, tmp_path):
    assert redraw(reports, tmp_path).returncode == 0

    def prose(path):
        return [line for line in path.read_text().splitlines() if not line.startswith("|")]

    assert all(prose(tmp_path / page) == prose(ROOT / page) for page in PAGES)
    readme, page = ((tmp_path / page).read_text() for page in PAGES)
    assert "| 1000 TFLOPS, 1.25 times cuBLASLt |" in readme
    assert "| `row` | 97.0% | 20.0 | 20.0 | 20.0 | 1.50, 1.50, 1.50 |" in page
    assert "dequantize-row" not in page
    assert "| Small FC1 | 64 |" + 5 * " 100.0 |" + 2 * " 125.0 |" in page
    assert "| Large | 64 |" + 6 * " 10.0 |" + " 20.0 (2.00), FP8 |" in page
    assert "NVIDIA X" in (tmp_path / "docs/speed.svg").read_text()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda reports: reports["moe"].update(device="the emulator"), "from one GPU"),
        (lambda reports: reports["gemm"]["results"][0].update(failures=["hung"]), "hung"),
        (lambda reports: reports["moe"]["results"].pop(), "lack 'small-64'"),
    ],
)
def test_changes_nothing_if_the_reports_fall_short(reports, tmp_path, spoil, message):
    spoil(reports)
    outcome = redraw(reports, tmp_path)
    assert outcome.returncode == 1
    assert message in outcome.stderr
    assert all((tmp_path / page).read_text() == (ROOT / page).read_text() for page in PAGES)
    assert not (tmp_path / "docs/speed.svg").exists()
