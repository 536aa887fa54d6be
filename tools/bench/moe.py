#!/usr/bin/env python3
"""Times tilecast's FP8 mixture-of-experts layer beside its parts and PyTorch's, in one process.

Every output is checked first. The exit status is 1 if anything failed.
"""

import argparse
import math
import sys
from collections.abc import Iterator, Sequence

from gemm_cases import TORCH_BF16, TORCH_FP8, Scaling
from gemm_peers import Peer
from gemm_problem import Contender, Problem
from moe_layer import Layer, Parts
from moe_peers import CompiledLayer
from moe_problem import CASES, LayerCase, LayerProblem
from options import add_names
from report import Benchmark, Record, add_options, attempt
from timing import Graph, interleaved_microseconds

SECONDS_A_RACE = 0.6
PEERS = {TORCH_FP8: Scaling.ROW, TORCH_BF16: Scaling.BF16}
COLUMNS = ("layer", "route", "quantize", "fc1", "fc2", "combine")


class Layers(Benchmark):
    header = "In µs; the error is against FP64.\ncase/tile size " + "".join(
        f"{name:>9}" for name in (*COLUMNS, "error")
    )

    def contenders(self, case: LayerCase) -> Iterator[Layer]:
        yield Layer(LayerProblem(case, self.bench.device), sets=1)

    def measure(self, case: LayerCase, record: Record) -> None:
        layer = Layer(LayerProblem(case, self.bench.device))
        parts = Parts(layer)
        parts.check()
        error = layer.check(0)
        calls = {"layer": (layer.launch, layer.sets)} | parts.calls
        graphs = [Graph(launch, sets, self.bench.device) for launch, sets in calls.values()]
        times = dict(zip(calls, interleaved_microseconds(graphs, SECONDS_A_RACE), strict=True))
        layer.check(layer.sets - 1)
        parts.check()
        del parts, calls, graphs  # The peers need the memory.
        record |= {"tile_size": layer.tile_size, "us": times, "error": error}
        cells = "".join(f"{times[name]:9.1f}" for name in COLUMNS)
        print(f"{f'{case.name}/{layer.tile_size}':15}{cells}{error:9.3f}", flush=True)
        if self.arguments.peers != "none":
            self._time_peers(layer, record)

    def _time_peers(self, layer: Layer, record: Record) -> None:
        case, device = layer.problem.case, self.bench.device
        floors = record["peer_products_us"] = {}
        for name, scaling in PEERS.items():
            with attempt(f"{case.name}, {name} products", record):
                peers = [Peer(Problem(each, scaling, device)) for each in case.products(scaling)]
                floors[name] = self._race(f"{name}, only its products", layer, peers)[0]
        if self.arguments.peers != "compiled":
            return
        layers = record["peer_layer_us"] = {}
        speeds = []
        for name in sorted(PEERS, key=lambda name: floors.get(name, 0)):
            # Compiling is slow, so a layer whose products alone lose to another layer is left out.
            if floors.get(name, 0) >= min(layers.values(), default=math.inf):
                continue
            with attempt(f"{case.name}, {name} layer", record):
                peer = CompiledLayer(layer.problem, PEERS[name])
                layers[name], speed = self._race(f"{name}, compiled layer", layer, [peer])
                speeds.append(speed)
        # A peer that failed might have been the best.
        if speeds and not record["failures"]:
            record["speed"] = min(speeds)

    def _race(self, label: str, layer: Layer, peers: Sequence[Contender]) -> tuple[float, float]:
        """Gives the peers' time together, and that over the layer's in the same rounds."""
        for peer in peers:
            peer.launch(0)
            peer.check(0)
        graphs = [Graph(each.launch, each.sets, self.bench.device) for each in (layer, *peers)]
        ours, *theirs = interleaved_microseconds(graphs, SECONDS_A_RACE / 2)
        for peer in peers:
            peer.check(peer.sets - 1)
        total = sum(theirs)
        print(f"    {label}: {total:.1f} µs, {total / ours:.2f} times our layer's", flush=True)
        return total, total / ours


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_names(parser, "--cases", CASES)
    parser.add_argument(
        "--peers",
        choices=("none", "products", "compiled"),
        default="products",
        help="PyTorch's two grouped products, which no layer over them can beat (the default), or "
        "also its whole layer by torch.compile",
    )
    add_options(parser)
    arguments = parser.parse_args()
    cases = [CASES[name].tiny() if arguments.tiny else CASES[name] for name in arguments.cases]
    return Layers(arguments).run(cases)


if __name__ == "__main__":
    sys.exit(main())
