#!/usr/bin/env python3
"""Converts and loads models with real layer shapes, and prints their memory and error.

The weights are random. Each figure comes from a fresh process, and all run side by side. It exits
with 1 if any of them fails.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

#: The model, its format and the engine that it is converted for.
CASES = {
    "qwen3-fp8": ("qwen3", "fp8-block", "transformers"),
    "qwen3-nvfp4": ("qwen3", "nvfp4", "tilecast"),
    "gpt-oss-mxfp4": ("gpt-oss", "mxfp4", "transformers"),
}
#: Memory and error from the quantized files; the same, quantizing the BF16 files while loading; and
#: decoding through generate() with a static cache, which compiles.
PARTS = ("load", "format", "generate")
#: Python imports this into the converter, whose memory on the GPU only it can tell.
SITE_CUSTOMIZE = """import atexit, sys

@atexit.register
def report():
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        with open({path!r}, "w") as file:
            file.write(f"{{torch.cuda.max_memory_allocated() / 1e6:.0f}} MB")
"""


class Bench:
    """It imports no torch, since a child's peak RSS starts from its parent's."""

    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.failed: list[str] = []

    def run(self, label: str, words: Sequence[object], **variables: str) -> tuple[str, int] | None:
        """The output and the peak RSS in bytes, or None if it fails."""
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            child = subprocess.Popen(
                list(map(str, words)), stdout=output, stderr=errors, env=os.environ | variables
            )
            _, status, usage = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(status)
            output.seek(0)
            errors.seek(0)
            if child.returncode == 0:
                return output.read(), usage.ru_maxrss * 1024
            self.failed.append(label)
            say(label, f"FAILED\n{output.read()[-1000:]}{errors.read()[-1500:]}")
            return None

    def part(self, label: str, part: str, *words: object) -> bool:
        script = Path(__file__).with_name("model_parts.py")
        tiny = ["--tiny"] * self.options.tiny
        result = self.run(label, [sys.executable, script, part, *words, *tiny])
        if result:
            say(label, result[0])
        return result is not None

    def make(self, model: str, layers: int) -> Path | None:
        folder = self.folder / f"{model}-{layers}"
        made = self.part(folder.name, "make", folder, "--model", model, "--layers", layers)
        return folder if made else None

    def convert(self, source: Path, format: str, engine: str) -> Path | None:
        output = source.with_name(f"{source.name}-{format}")
        site = output.with_suffix(".site")
        site.mkdir()
        (peak := site / "peak").write_text("none")
        (site / "sitecustomize.py").write_text(SITE_CUSTOMIZE.format(path=str(peak)))
        command = (
            [self.options.command] if self.options.command else [sys.executable, "-m", "tilecast"]
        )
        start = time.perf_counter()
        result = self.run(
            f"{output.name} convert",
            [*command, "quantize", source, output, "--format", format, "--engine", engine],
            TILECAST_PYTHON=sys.executable,
            PYTHONPATH=os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")])),
        )
        if result is None:
            return None
        say(
            f"{output.name} convert",
            f"{time.perf_counter() - start:.0f} s, peak RSS {result[1] / 1e6:.0f} MB, "
            f"peak on the GPU {peak.read_text()}",
        )
        return output

    def measure_model(self, model: str) -> None:
        if (source := self.make(model, self.options.layers)) is not None:
            cases = [case for case in self.options.cases if CASES[case][0] == model]
            side_by_side(lambda case: self.measure_case(case, source), cases)

    def measure_case(self, case: str, source: Path) -> None:
        _, format, engine = CASES[case]
        if (output := self.convert(source, format, engine)) is None:
            return

        def measure(part: str) -> None:
            self.part(f"{case} {part}", part, source, "--quantized", output, "--format", format)

        side_by_side(measure, PARTS)

    def measure_converter(self, layers: int) -> None:
        if (source := self.make("dense", layers)) is not None:
            formats = {CASES[case][1] for case in self.options.cases}
            side_by_side(lambda each: self.convert(source, each, "transformers"), formats)


def side_by_side(work: Callable[[Any], object], items: Collection[Any]) -> None:
    with ThreadPoolExecutor(len(items)) as pool:
        list(pool.map(work, items))


def say(label: str, text: str) -> None:
    print(f"{label}: {text.strip()}\n", end="", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument(
        "--converter",
        action="store_true",
        help="instead, convert a dense model of --layers layers, and one of ten times as many",
    )
    parser.add_argument("--tiny", action="store_true", help="small shapes, which a CPU can run")
    parser.add_argument(
        "--command", default=os.environ.get("TILECAST_CLI"), help="the tilecast command"
    )
    options = parser.parse_args()
    if options.layers < 1:
        parser.error("there must be a layer")
    options.cases = list(dict.fromkeys(options.cases))
    for name in ("OMP_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS"):
        os.environ.setdefault(name, "1")
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options, Path(folder))
        if options.converter:
            side_by_side(bench.measure_converter, (options.layers, 10 * options.layers))
        else:
            side_by_side(bench.measure_model, {CASES[case][0] for case in options.cases})
    return bool(bench.failed)


if __name__ == "__main__":
    sys.exit(main())
