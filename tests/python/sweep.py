"""Takes a tiny model of each architecture through replace, save, convert and load.

    python tests/python/sweep.py [--formats FORMAT...] [--jobs N] [MODEL_TYPE...]

It prints what is wrong or refused, and exits with 1 if anything is wrong.
"""

import argparse
import collections
import contextlib
import io
import multiprocessing
import os
import sys
import tempfile
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import tiny_models
import torch
import transformers
from model_support import convert, error_of, same_bytes, settings_of
from tiny_models import output
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

import tilecast
import tilecast.torch as tc

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
#: For each width of codes: how far the output may be from the original's, and how far apart two
#: loaders' may be, of which only one may round the activations.
LIMITS = {"fp8": (0.2, 0.15), "fp4": (0.45, 0.06)}


def limits(format):
    return LIMITS["fp4" if format.endswith("fp4") else "fp8"]


def assert_near(what, found, wanted, limit):
    error = error_of(found, wanted)
    assert error < limit, f"{what} is off by {error:.3g}"


def load(folder, like, **options):
    return tc.from_pretrained(folder, model_class=type(like), device_map=DEVICE, **options)


def read_by_transformers(folder, like):
    """The output of plain transformers, which dequantizes as on a CPU; or None if it raises."""
    config = transformers.AutoConfig.from_pretrained(folder)
    if (method := settings_of(folder).get("quant_method")) in ("fp8", "mxfp4"):
        config.quantization_config["dequantize"] = True
    try:
        model = type(like).from_pretrained(folder, config=config, device_map=DEVICE)
        weights = {name: each.clone() for name, each in model.state_dict().items()}
        found = output(model)
    except Exception:
        return None
    if method == "fp8":
        check_gpu_path(folder, like, weights)
    return found


def check_gpu_path(folder, like, wanted):
    """There transformers keeps FP8, for kernels that it downloads. So only weights are compared."""
    with mock.patch.object(FineGrainedFP8HfQuantizer, "validate_environment"):
        model = type(like).from_pretrained(folder, device_map="cpu")
    rows, columns = settings_of(folder)["weight_block_size"]
    found = model.state_dict()
    for name, weight in wanted.items():
        values = found[name].float()
        if (scales := found.get(f"{name}_scale_inv")) is not None:
            scales = scales.repeat_interleave(rows, -2).repeat_interleave(columns, -1)
            values = values * scales[..., : values.shape[-2], : values.shape[-1]]
        if weight.ndim > 1 and weight.any():
            assert_near(f"{name} on transformers' GPU path", values, weight, 0.01)


def save_original(kind, folder):
    """Under the names that published checkpoints have, if transformers itself reads those back."""
    for conversions in (None, []):
        model = tiny_models.build(kind)
        model._weight_conversions = conversions
        model.save_pretrained(folder)
        if not type(model).from_pretrained(folder, output_loading_info=True)[1]["missing_keys"]:
            return


def check_replace_and_save(kind, format, folder, wanted):
    model = tiny_models.build(kind).to(DEVICE)
    count = model.num_parameters()
    if not tc.replace_modules(model, format):
        return "refused: nothing is replaced"
    # Before either runs, since some models cast their routers as they do.
    model.save_pretrained(folder / "saved")
    saved = load(folder / "saved", model)
    same_bytes(saved, model)

    replaced = output(model)
    assert_near("the replaced model", replaced, wanted, limits(format)[0])
    assert model.num_parameters() == count

    loaded = load(folder / "original", model, format=format)
    assert_near("the model quantized on loading", output(loaded), replaced, limits(format)[1])

    assert_near("the saved model", output(saved), replaced, limits(format)[1])
    if (plain := read_by_transformers(folder / "saved", model)) is None:
        return "saved for tilecast alone"
    assert_near("the saved model in transformers", plain, replaced, limits(format)[1])
    return "saved for transformers too"


def check_convert(kind, format, folder, wanted):
    model, outcome = tiny_models.build(kind), "converted"
    try:
        convert(folder / "original", folder / "converted", format)
    except tilecast.UnsupportedError as refusal:
        outcome = f"converted for tilecast alone: {str(refusal).partition(': ')[2]}"
        convert(folder / "original", folder / "converted", format, engine="tilecast")
    loaded = load(folder / "converted", model)
    ours = output(loaded)
    assert_near("the converted model", ours, wanted, limits(format)[0])
    plain = read_by_transformers(folder / "converted", model)
    if plain is not None:
        assert_near("the converted model in transformers", plain, ours, limits(format)[1])
    elif outcome == "converted":
        return "converted, but transformers raises: at loading or at its first pass"
    return outcome


def check(kind, format):
    """Yields what became of the model, and raises if anything is wrong."""
    quiet = contextlib.redirect_stderr(io.StringIO())
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"), quiet:
        wanted = output(tiny_models.build(kind).to(DEVICE))
        save_original(kind, Path(folder, "original"))
        for step in (check_replace_and_save, check_convert):
            try:
                yield step(kind, format, Path(folder), wanted)
            except tilecast.UnsupportedError as refusal:
                yield f"refused: {refusal}"


def outcomes_of(case):
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    outcomes = []
    try:
        outcomes.extend(check(*case))
    except Exception as problem:
        where = (
            f"{Path(f.filename).name}:{f.lineno}"
            for f in traceback.extract_tb(problem.__traceback__)[-3:]
        )
        outcomes.append(f"wrong: {problem!r:.300} at {' '.join(where)}")
    return case, outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=tiny_models.KINDS)
    parser.add_argument("--formats", nargs="+", default=["fp8-block", "nvfp4"])
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    cases = [(kind, format) for kind in options.kinds for format in options.formats]
    counts = collections.Counter()
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for (kind, format), outcomes in pool.map(outcomes_of, cases):
            for outcome in outcomes:
                counts[format, outcome.partition(":")[0]] += 1
                if ":" in outcome:
                    print(kind, format, outcome, flush=True)
    print(f"{len(options.kinds)} architectures on {DEVICE}")
    for (format, outcome), count in sorted(counts.items()):
        print(f"{format:10} {count:4} {outcome}")
    return any(outcome == "wrong" for _, outcome in counts)


if __name__ == "__main__":
    sys.exit(main())
