#!/usr/bin/env python3
"""Measures packs: building them, their sizes, the first launch, and that nothing misses.

With no GPU it checks a tiny layer on the emulator, and its times say nothing.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import torch
from harness import Bench
from moe_problem import CASES, LayerProblem
from packs_layer import run_every_token_count

DEMO = Path(__file__).resolve().parents[2] / "examples/manifests/demo.txt"
_MOE = "moe top-k=8 weights=128x128 gate=halves"
# DeepSeek-V3's, with one rank's experts and with all of them.
LAYER = f"{_MOE} hidden=7168 intermediate=2048 experts=32,256 tokens=all"
TINY_LAYER = f"{_MOE} hidden=256 intermediate=128 experts=10,80 tokens=1..24"
FIRST_CALL = ("internal-first-call", "--formats", "fp8-group", "--widths", "7168")
PROCESSES = 5
RANKS = 8


class Command:
    """Runs `tilecast` with an empty cache each time."""

    def __init__(self, build: Path, folder: Path, target: str) -> None:
        self._path = build / "bin/tilecast"
        self._folder = folder
        self._target = target
        self._environment = dict(os.environ)

    def __call__(self, *arguments: str | Path, **settings: str) -> str:
        with tempfile.TemporaryDirectory(dir=self._folder) as cache:
            environment = self._environment | {"TILECAST_CACHE_DIR": cache} | settings
            return subprocess.check_output([self._path, *arguments], env=environment, text=True)

    def build(self, name: str, manifest: str, *others: Path) -> Path:
        source, pack = self._folder / f"{name}.manifest", self._folder / f"{name}.pack"
        source.write_text(manifest)
        start = time.perf_counter()
        self("pack", "build", source, *others, "-o", pack, "--arch", self._target, "--no-tuning")
        seconds = time.perf_counter() - start
        kernels = json.loads(self("pack", "list", "--json", pack))["kernels"]
        print(
            f"The pack '{name}': {len(kernels)} kernels in {seconds:.1f} s on "
            f"{len(os.sched_getaffinity(0))} cores, {pack.stat().st_size / 1e6:.2f} MB "
            f"({sum(kernel['bytes'] for kernel in kernels) / 1e6:.1f} MB unpacked)"
        )
        return pack


def time_first_launch(tilecast: Command, kernels: int) -> None:
    """TILECAST_PACK is opened inside the first call, which is timed until its result is ready."""
    widths = range(7168, 7168 + 128 * kernels // 2, 128)
    lines = (f"quantize recipe=group in=bf16,fp16 width={width} size=small\n" for width in widths)
    check = "dequantize recipe=group out=fp32 width=7168 size=small"
    pack = tilecast.build("many", "".join(lines) + check)
    calls = [
        json.loads(tilecast(*FIRST_CALL, TILECAST_PACK=str(pack)))[0] for _ in range(PROCESSES)
    ]
    if any(call["pack_hits"] != 1 or call["compiles"] != 0 for call in calls):
        raise ValueError(f"the first call did not come from the pack: {calls}")
    times = sorted(call["milliseconds"] for call in calls)
    print(
        f"Opening it and the first launch: {statistics.median(times):.2f} ms "
        f"({times[0]:.2f} to {times[-1]:.2f} in {PROCESSES} processes)"
    )


def check_no_miss(
    tilecast: Command, build: Path, pack: Path, folder: Path, problem: LayerProblem
) -> None:
    full, small = build / "lib/libtilecast.so.0", folder / "libtilecast.so.0"
    subprocess.run(["strip", "-o", small, build / "lib/pack-only/libtilecast.so.0"], check=True)
    print(f"The pack-only library, stripped: {small.stat().st_size / 1e6:.2f} MB")

    nowhere = str(folder / "missing")
    no_compiler = {"TILECAST_NVRTC": nowhere, "TILECAST_HOST_CXX": nowhere}
    settings = no_compiler | {"TILECAST_PACK": str(pack)}
    tilecast("demo", **settings)
    print("The demo runs with no compiler")
    os.environ.update(settings)
    print(f"With no compiler: {run_every_token_count(full, problem, ranks=RANKS)}")
    print(f"With the pack-only library: {run_every_token_count(small, problem, ranks=1)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default="build", help="has bin/ and lib/")
    options = parser.parse_args()
    bench, case = Bench(), CASES["large-4096"]
    print(bench.name)
    if bench.device.type == "cuda":
        target = "sm_{}{}".format(*torch.cuda.get_device_capability())
        manifest, kernels = LAYER, 1000
    else:
        case, manifest, target, kernels = case.tiny(), TINY_LAYER, "emulator", 4
    os.environ["TILECAST_TUNING_FILE"] = os.devnull
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tilecast = Command(options.build, folder, target)
        pack = tilecast.build("layer and demo", manifest, DEMO)
        try:
            check_no_miss(tilecast, options.build, pack, folder, LayerProblem(case, bench.device))
        finally:
            time_first_launch(tilecast, kernels)


if __name__ == "__main__":
    main()
