"""What modules record on the CPU covers what they launch on a GPU, where they repack."""

import ctypes
import functools
import subprocess
import sys
from pathlib import Path

import pytest

from tilecast import _native


@functools.cache
def kernels_of_line(line):
    library, specs = ctypes.CDLL(_native.__file__), ctypes.c_char_p()
    text = line.replace("=all", "=5").encode()
    size = ctypes.c_size_t(len(text))
    assert library.tilecast_manifest_expand(text, size, b"sm_90a", ctypes.byref(specs)) == 0, line
    kernels = set(specs.value.decode().splitlines())
    library.tilecast_bytes_free(specs)
    return kernels


def kernels_of(manifest):
    return set().union(*map(kernels_of_line, manifest.read_text().splitlines()))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manifests")
    script = Path(__file__).with_name("record_modules.py")
    subprocess.run([sys.executable, script, folder], check=True, timeout=600)
    return folder


def test_recording_on_the_cpu_is_enough(recorded):
    missed = {
        path.stem: kernels_of(path) - kernels_of(path.with_suffix(".cpu"))
        for path in recorded.glob("*.gpu")
    }
    assert missed
    assert not {name: kernels for name, kernels in missed.items() if kernels}


@pytest.mark.parametrize(("dtype", "out"), [("bfloat16", "bf16"), ("float16", "fp16")])
@pytest.mark.parametrize(
    ("format", "weights"),
    [
        ("nvfp4", "by=e2m1 expanded=nvfp4 scalars=yes"),
        ("mxfp4", "by=e2m1 expanded=mxfp4"),
        ("mxfp8", "by=e4m3 expanded=mxfp8"),
    ],
)
def test_so_is_what_the_first_release_recorded(recorded, format, weights, dtype, out):
    lines = {
        "linear": f"gemm in=bf16 {weights} out={out} n=128 k=128 rows=all",
        "experts": f"moe hidden=128 intermediate=128 experts=2 all-experts=2 top-k=2 "
        f"weights={format} gate=halves in=bf16 out={out} int64=yes tokens=all",
    }
    for kind, line in lines.items():
        manifest = recorded / f"{format}-128-None-torch.{dtype}-{kind}.gpu"
        assert kernels_of(manifest) <= kernels_of_line(line)
