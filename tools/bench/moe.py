#!/usr/bin/env python3
"""Times tilecast's FP8 mixture-of-experts layer beside its parts and PyTorch's, in one process.

Every output is checked first. The exit status is 1 if anything failed; a missed target is no
failure.
"""

import argparse
import contextlib
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from gemm import EMULATOR_PATIENCE, positive
from gemm_cases import TORCH_BF16, TORCH_FP8, Scaling
from gemm_peers import Peer
from gemm_problem import Contender, Inputs, Problem
from harness import Bench
from moe_layer import Layer, Parts
from moe_peers import CompiledLayer
from moe_problem import CASES, LayerCase, LayerProblem
from precompile import launch_all
from report import run_cases
from supervisor import LONG_PATIENCE, Record, StepError, Worker
from timing import Graph, interleaved_microseconds

SECONDS_A_RACE = 0.6
# The layer may take, over its two products, the larger of a fixed time and a multiple of the copy
# time of what quantize and combine move.
FIXED_ALLOWANCE = 10
COPY_ALLOWANCE = 1.15
SPEED_TARGET = 1.4
PEERS = {TORCH_FP8: Scaling.ROW, TORCH_BF16: Scaling.BF16}
COLUMNS = ("layer", "route", "quantize", "fc1", "fc2", "combine")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--cases", choices=CASES, nargs="+", default=list(CASES))
    add("--tile-size", type=positive, default=0, help="default: the layer's own choice")
    add("--tiny", action="store_true", help="shrink the cases, for the emulator or a sanitizer")
    add(
        "--peers",
        choices=("none", "products", "compiled"),
        default="products",
        help="PyTorch's two grouped products, which no layer over them can beat (the default), or "
        "also its whole layer by torch.compile",
    )
    add("--patience", type=positive, default=8, help="seconds until a kernel counts as hung")
    add("--restarts", type=int, default=2, help="after hangs and faults; default: %(default)s")
    add("--json", type=Path, metavar="FILE", help="also write the results to FILE")
    arguments = parser.parse_args()
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"the folder of {arguments.json} does not exist")
    return arguments


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


@dataclass
class Measurement:
    """Of one case. Prints each result as soon as it has it."""

    bench: Bench
    worker: Worker
    problem: LayerProblem
    layer: Layer
    record: Record

    def time_ours(self, patience: float) -> None:
        case, record = self.problem.case, self.record
        with self.worker.step(f"{case.name}, the parts"):
            parts = Parts(self.layer)
            parts.check()
            record["error"] = self.layer.check(0)
        with self.worker.step(f"{case.name}, timing", patience):
            calls = {"layer": (self.layer.launch, self.layer.sets)} | parts.calls
            graphs = [Graph(launch, sets, self.bench.device) for launch, sets in calls.values()]
            times = dict(zip(calls, interleaved_microseconds(graphs, SECONDS_A_RACE), strict=True))
            self.layer.check(self.layer.sets - 1)
            parts.check()
        copy_time = (case.quantize_bytes + case.combine_bytes) / self.bench.copy_rate
        allowed = max(FIXED_ALLOWANCE, COPY_ALLOWANCE * copy_time)
        extra = times["layer"] - times["fc1"] - times["fc2"]
        record |= {
            "tile_size": self.layer.tile_size,
            "us": times,
            "extra_us": extra,
            "allowed_us": allowed,
        }
        record["targets"]["extra"] = extra <= allowed
        print(
            f"{case.name + '/' + str(self.layer.tile_size):15}",
            *(f"{times[name]:9.1f}" for name in COLUMNS),
            f"{extra:9.1f}{allowed:9.1f} {verdict(extra <= allowed):7}{record['error']:6.3f}",
            sep="",
            flush=True,
        )

    def time_peers(self, *, compiled: bool) -> None:
        floors = self.record["peer_products_us"] = {}
        for name, scaling in PEERS.items():
            with self._peer_step(f"{name} products"):
                device = self.bench.device
                cases = self.problem.case.products(scaling)
                peers = [Peer(Problem(Inputs.random(case, device), scaling)) for case in cases]
                floors[name] = self._race(f"{name}, only its products", peers)[0]
        if not compiled:
            return
        layers = self.record["peer_layer_us"] = {}
        speeds = []
        for name in sorted(PEERS, key=lambda name: floors.get(name, 0)):
            # Compiling is slow, so a layer whose products alone lose to another layer is left out.
            if floors.get(name, 0) >= min(layers.values(), default=math.inf):
                continue
            with self._peer_step(f"{name} layer"):
                peer = CompiledLayer(self.problem, PEERS[name])
                layers[name], speed = self._race(f"{name}, compiled layer", [peer])
                speeds.append(speed)
        # A peer that failed might have been the best.
        if speeds and not self.record["failures"]:
            self.record["speed"] = speed = min(speeds)
            met = self.record["targets"]["speed"] = speed >= SPEED_TARGET
            print(f"    {SPEED_TARGET} times the best compiled layer: {verdict(met)}", flush=True)

    @contextlib.contextmanager
    def _peer_step(self, label: str) -> Iterator[None]:
        try:
            with self.worker.step(f"{self.problem.case.name}, {label}", 2 * LONG_PATIENCE):
                yield
        except StepError as error:
            self.record["failures"].append(str(error))

    def _race(self, label: str, peers: Sequence[Contender]) -> tuple[float, float]:
        """Gives the peers' time together, and that over the layer's in the same rounds."""
        for peer in peers:
            peer.launch(0)
            peer.check(0)
        graphs = [Graph(each.launch, each.sets, self.bench.device) for each in (self.layer, *peers)]
        ours, *theirs = interleaved_microseconds(graphs, SECONDS_A_RACE / 2)
        for peer in peers:
            peer.check(peer.sets - 1)
        total = sum(theirs)
        print(f"    {label}: {total:.1f} µs, {total / ours:.2f} times our layer's", flush=True)
        return total, total / ours


def work(arguments: argparse.Namespace, cases: list[LayerCase], worker: Worker) -> None:
    torch.set_num_threads(1)
    bench = Bench()
    on_gpu = bench.device.type == "cuda"
    if not on_gpu and not arguments.tiny:
        sys.exit("PyTorch sees no GPU; give --tiny to run small cases on the emulator")
    problems = [LayerProblem(case, bench.device) for case in cases]
    if on_gpu:
        with contextlib.suppress(StepError), worker.step("compiling"):
            layers = [Layer(each, arguments.tile_size, 1) for each in problems]
            outcome = launch_all(partial(each.launch, 0) for each in layers)
            print(f"Prepared {outcome}.")
    rate = bench.copy_rate / 1e3
    worker.report({"device": bench.name, "copy_rate_gb_per_s": rate})
    print(f"On {bench.name}, with PyTorch {torch.__version__}. Copy rate: {rate:.0f} GB/s.")
    print("In µs. Extra is the layer's time over fc1's and fc2's; the error is against FP64.")
    header = "".join(f"{name:>9}" for name in (*COLUMNS, "extra", "allowed"))
    print(f"{'case/tile size':15}{header}{'error':>14}", flush=True)

    for problem in problems:
        record: Record = {"case": problem.case.name, "failures": [], "targets": {}}
        try:
            with worker.step(problem.case.name):
                layer = Layer(problem, arguments.tile_size)
                measurement = Measurement(bench, worker, problem, layer, record)
                measurement.time_ours(2 * arguments.patience if on_gpu else EMULATOR_PATIENCE)
                if arguments.peers != "none":
                    measurement.time_peers(compiled=arguments.peers == "compiled")
        except StepError as error:
            record["failures"].append(str(error))
        worker.report(record)
        # What a graph allocated is not reused until it has been handed back.
        if on_gpu and torch.cuda.mem_get_info()[0] < torch.cuda.memory_reserved():
            torch.cuda.empty_cache()


def main() -> int:
    arguments = parse_arguments()
    return run_cases(
        [CASES[name].tiny() if arguments.tiny else CASES[name] for name in arguments.cases],
        partial(work, arguments),
        lambda result: result["targets"].values(),
        arguments.restarts,
        arguments.json,
    )


if __name__ == "__main__":
    sys.exit(main())
