"""The half of `tilecast quantize FOLDER OUT` that knows models.

The native program checks the folders, owns the output, and prints the events that this one sends.
"""

import argparse
import json
import os
import sys
from pathlib import Path

import torch
import transformers

from ...errors import Error
from ...formats import Format
from .._calibration.calibration import Calibration, check_format
from .plan import make_plan
from .source import read_source
from .writer import Writer

_VARIANTS = ("floor_scales", "square_blocks", "reciprocal_order", "stochastic", "zero_point")


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("source", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--format", required=True)
    parser.add_argument("--engine", required=True)
    parser.add_argument("--stored-block", type=int)
    parser.add_argument("--group-size", type=int, default=Format.group_size)
    parser.add_argument("--calibration", type=Path)
    parser.add_argument("--calibration-tokens", type=int)
    for name in ("skip", "shard"):
        parser.add_argument(f"--{name}", action="append", default=[])
    for name in (*_VARIANTS, "trust_remote_code", "index"):
        parser.add_argument(f"--{name.replace('_', '-')}", action="store_true")
    return parser.parse_args(arguments)


def main() -> int:
    events = os.fdopen(os.dup(1), "w", buffering=1, encoding="utf-8", errors="replace")
    os.dup2(2, 1)  # Whatever a library prints is no event.

    def send(event: str, **facts: object) -> None:
        print(json.dumps({"event": event, **facts}, ensure_ascii=False), file=events)

    send("started")
    options = _parse(sys.argv[1:])
    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)  # Stochastic rounding gives the same file each time.
    on_gpu = os.environ.get("TILECAST_DEVICE") != "emulator" and torch.cuda.is_available()
    try:
        variants = {name: getattr(options, name) for name in _VARIANTS}
        format = Format(options.format, group_size=options.group_size, **variants)
        if options.calibration:
            check_format(format)
        source = read_source(options.source, options.shard, options.trust_remote_code)
        plan = make_plan(source, format, options.engine, options.skip, options.stored_block)
        device = torch.device("cuda" if on_gpu else "cpu")
        calibration = options.calibration and Calibration(
            plan,
            options.calibration,
            options.calibration_tokens,
            device,
            send,
            options.trust_remote_code,
        )
        writer = Writer(plan, options.output, device, send)
        for kind, text in plan.remarks:
            send(kind, text=text)
        if not on_gpu and "TILECAST_DEVICE" not in os.environ:
            send("note", text="no GPU was found, so kernels run on the CPU, in the emulator")
        send("planned", device=torch.cuda.get_device_name() if on_gpu else "the emulator")
        writer.write(options.index, calibration)
    except (Error, OSError, torch.OutOfMemoryError) as error:
        send("error", text=str(error))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
