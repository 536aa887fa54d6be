"""Writes the manifests of each kind of module, with and without repacking, to a folder.

Nothing is compiled: a call is recorded before its kernels are missed.
"""

import contextlib
import itertools
import multiprocessing
import os
import sys
from pathlib import Path

import torch

import tilecast
import tilecast.torch as tc
from tilecast.torch import _work
from tilecast.torch.modules import _buffers, _operands, _weights

FORMATS = [*_weights._WEIGHT_FORMATS, tilecast.Format("int4", group_size=32, zero_point=True)]


def record(path, format, activations, dtype, kind, repacks):
    os.environ.update(TILECAST_RECORD=str(path), TILECAST_JIT="0")
    _buffers.REPACKING_DEVICES = ("cpu",) * repacks
    call = _work.Work.call

    def call_in_vain(*arguments):
        with contextlib.suppress(tilecast.UnavailableError):
            call(*arguments)

    _work.Work.call = call_in_vain
    x = torch.zeros(5, 128, dtype=dtype)
    first, second = (tc.quantize(x.new_zeros(2, n, 128), format) for n in (256, 128))
    weight = tc.quantize(x.new_zeros(128, 128), format)
    path.write_text("")  # Quantizing the weights is no part of running them.
    if kind == "experts":
        module = tc.Experts(first, second, activations=activations)
        module(x, torch.zeros(5, 2, dtype=torch.int64), torch.ones(5, 2))
    elif kind == "grouped":
        module = tc.modules._linear.GroupedLinear(first, activations=activations)
        module(x, [2, 3])
    else:
        module = tc.Linear(weight, activations=activations)
        module(x)
    module.state_dict()


if __name__ == "__main__":
    for format, activations, dtype, kind, repacks in itertools.product(
        (_weights.weight_format("Linear", each) for each in FORMATS),
        (None, "unquantized", "fp8-row", "fp8-group"),
        (torch.bfloat16, torch.float16),
        ("linear", "grouped", "experts"),
        (False, True),
    ):
        if activations and not _operands.takes_activations(format, activations):
            continue
        name = f"{format.name}-{format.group_size}-{activations}-{dtype}-{kind}"
        path = Path(sys.argv[1], f"{name}.{'gpu' if repacks else 'cpu'}")
        # A process records each line once, in one file.
        child = multiprocessing.get_context("fork").Process(
            target=record, args=(path, format, activations, dtype, kind, repacks)
        )
        child.start()
        child.join()
        assert child.exitcode == 0, name
