"""tools/bench/figures.py, on made-up reports and a copy of the manual."""

import json
import shutil
import sys
from itertools import product
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = ("README.md", "docs/performance.md")
DEVICE = "NVIDIA H100 80GB HBM3"
LATE = "TimeoutError: it was not compiled within --compile-seconds"


def job(rows):
    times = {"tilecast_us": 20, "compiled_us": 30}
    return {"job": "row", "rows": rows, "share_of_copy_rate": 0.97, "error": None} | times


def case(name, *failures, **figures):
    return {"case": name, "failures": failures} | figures


def gemm(name):
    peers = dict.fromkeys(("cuBLASLt", "PyTorch FP8", "PyTorch BF16"), 90)
    return case(name, tflops=1000, us={"tilecast": 100} | peers)


def low_bit(name, form, times):
    entrants = [{"name": each, "form": form, "us": time} for each, time in times.items()]
    return case(name, rested=entrants, loaded=entrants)


def decode(name, *contenders):
    return case(name, **{x: {"us": 20 + at, "weights_us": 15} for at, x in enumerate(contenders)})


@pytest.fixture
def reports():
    humming = {"tilecast": 50, "Humming indexed": 60, "Humming grouped": 40}
    vllm = {"us": {"tilecast": 10, "Triton": 30, "H200's tiles": 20}}
    step = {"fp8-block": 20, "BF16 peer": 30}
    kernel = {"tilecast": 20, "copy": 15, "compile": 40, "triton": 18}
    results = {
        "peers": [job(128), job(16384)],
        "gemm": [gemm("dense-4096x64x32-fp8"), gemm("dense-8x64x32-tensor-fast")],
        "gemm-2": [gemm("small-fc1-4-fp8"), gemm("small-fc1-4-mxfp4")],
        "moe": [case("large-64", us={"layer": 10}, peer_layer_us={"FP8": 30, "BF16": 20})],
        "vllm_layer": [case("start-up"), case("small-8192", rested=vllm, unbroken=vllm)],
        "decode": [
            decode("logits-oss-1", "fp8-block-group logits"),
            decode("skew-oss-64", "mxfp4-bf16 uniform", "mxfp4-bf16 skewed"),
            decode("linear-64x32-16", "fp8-block-group", "bf16-bf16"),
        ],
        "lowbit": [
            *(
                low_bit(f"layer-oss-{tokens}", form, humming)
                for form, tokens in product(("int4-bf16", "int4-row"), (4, 4096))
            ),
            low_bit("linear-64x32-1", "int4-bf16", humming | {"BF16": 100}),
            low_bit("linear-32x32-1", "int4-bf16", humming | {"BF16": 150}),
            low_bit("fc1-large-4096", "mxfp8-row", {"tilecast": 40, "FP8": 30}),
        ],
        "training": [case("experts-large", us=step, loaded_us=step)],
        "language": [
            case("rope", f"rope triton (4, 2): {LATE}", microseconds=kernel),
            case("nf4", microseconds={"tilecast": 20, "built-in": 19}),
            case("host"),
        ],
    }
    return {name: {"device": DEVICE, "results": each} for name, each in results.items()}


@pytest.fixture
def figures(tmp_path, monkeypatch):
    """Runs the command on the manual in `tmp_path`, and returns its two pages."""
    monkeypatch.syspath_prepend(ROOT / "tools/bench")
    import figures as script

    for folder in ("docs", "tools/bench"):
        (tmp_path / folder).mkdir(parents=True)
    for page in PAGES:
        shutil.copy(ROOT / page, tmp_path / page)
    monkeypatch.setattr(script, "HERE", tmp_path / "tools/bench")

    def run(reports, words="--draw-only"):
        for name, report in reports.items():
            (tmp_path / f"{name}.json").write_text(json.dumps(report))
        monkeypatch.setattr(sys, "argv", ["figures.py", "--reports", str(tmp_path), *words.split()])
        script.main()
        return pages(tmp_path)

    return run


def pages(root):
    return [(root / page).read_text("utf-8") for page in PAGES]


def test_redraws_wins_and_losses_and_keeps_the_prose(figures, reports, tmp_path, capsys):
    readme, page = figures(reports)

    def prose(*texts):
        return [line for text in texts for line in text.splitlines() if not line.startswith("|")]

    assert prose(readme, page) == prose(*pages(ROOT))
    assert "stays" not in capsys.readouterr().out
    assert "| 97% of a device copy's bandwidth |" in readme
    assert "| 1000 TFLOPS |" in readme
    assert set(page.splitlines()) >= {
        "| `row` | 97.0% | 20.0 (1.50) | 20.0 (1.50) |",
        "| 8x64x32 | Per-tensor, fast | 100.0 (0.90) | 1000 |",
        "| Small | 4 | 100.0 |  | 100.0 |  | 90.0 | 90.0 |",
        "| Large |  | 10.0 (2.00) |  |",
        "| Small |  |  |  |  |  | 10.0 (2.00) | 2.00 |",
        "| gpt-oss FP8 | 20.0 | 15.0 |  |  |",
        "| gpt-oss MXFP4 | 20.0 | 21.0 |  |  |",
        "| 16x64x32 | 20.0 |  |  | 21.0 |",
        "| gpt-oss INT4 W4A8 | 50.0 (0.80) |  |  | 50.0 (0.80) | 0.80 |",
        "| 1 | 0.80 |  | 2.00 to 3.00 |  |",
        "| Default | 40.0 (0.75) |  |  |",
        "| `experts-large` | `fp8-block` | 20.0 (1.50) | 1.50 |",
        "| `rope` | 20.0 | 75% | 2.00 | 0.90† |  |",
        "| NF4, 16x28672x4096 | 20.0 (0.95) |",
    }
    chart = (tmp_path / "docs/speed.svg").read_text()
    assert all(text in chart for text in (DEVICE, "vLLM", ">0.80<", ">2.00 to 3.00<"))


def test_a_table_without_a_report_stays_and_is_still_in_the_chart(
    figures, reports, tmp_path, capsys
):
    readme, page = figures({"training": reports["training"]})
    old_readme, old_page = pages(ROOT)
    assert readme == old_readme
    assert page.partition("## Training")[0] == old_page.partition("## Training")[0]
    assert "low_bit_layers: stays as it is" in capsys.readouterr().out
    assert "Humming" in (tmp_path / "docs/speed.svg").read_text()


def test_a_later_file_replaces_contenders_and_failures(figures, reports):
    def report(*results):
        return {"device": DEVICE, "results": results}

    reports["lowbit-2"] = report(case("layer-oss-4", "hung"))
    reports["lowbit-10"] = report(low_bit("layer-oss-4", "int4-row", {"tilecast": 20}))
    reports["language-2"] = report(case("rope", microseconds={"triton": 16, "liger": 30}))
    _, page = figures(reports)
    assert "| gpt-oss INT4 W4A8 | 20.0 (2.00) |" in page
    assert "| gpt-oss INT4 W4A16 | 50.0 (0.80) |" in page
    assert "| `rope` | 20.0 | 75% | 2.00 | 0.80 | 1.50 |" in page


def test_runs_only_the_named_benchmarks_and_keeps_earlier_reports(figures, reports, tmp_path):
    text = json.dumps(reports["training"]).replace("30", "50")
    script = f"import pathlib, sys; pathlib.Path(sys.argv[-1]).write_text({text!r})"
    (tmp_path / "tools/bench/training.py").write_text(script)
    _, page = figures({"training": reports["training"]}, "--benchmarks training")
    assert "| 20.0 (2.50) |" in page
    assert {path.stem for path in tmp_path.glob("*.json")} == {"training", "training-2"}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda reports: reports["moe"].update(device="the emulator"), "from one GPU"),
        (lambda reports: [x.update(device="NVIDIA X") for x in reports.values()], "name it in"),
        (lambda reports: reports["gemm"]["results"][0].update(failures=["hung"]), "hung"),
        (lambda reports: reports["peers"]["results"].pop(0), "lack 'row/128'"),
        (lambda reports: reports.clear(), "has no report"),
    ],
)
def test_changes_nothing_if_the_reports_fall_short(figures, reports, tmp_path, spoil, message):
    spoil(reports)
    with pytest.raises(SystemExit, match=message):
        figures(reports)
    assert pages(tmp_path) == pages(ROOT)
    assert not (tmp_path / "docs/speed.svg").exists()
