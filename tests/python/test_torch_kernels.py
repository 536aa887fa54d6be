"""Packs, compiling ahead and tuning. Each test has a width that no other loads."""

import subprocess
import sys

import pytest
import torch
from torch_support import assert_same_bytes, randn, sglang_formula

import tilecast
import tilecast.torch as tc


def quantize_and_check(width, device):
    x = randn(4, width, device=device)
    q = tc.quantize(x, "fp8-group")
    assert_same_bytes((q.data, q.scale_inv.flatten()), sglang_formula(x, 128))


def write_manifest(folder, width):
    path = folder / "a job's manifest.txt"
    path.write_text(f"quantize recipe=group in=bf16 out=e4m3 width={width} rows=4\n")
    return path


def test_a_pack_serves_a_call(device, tmp_path):
    arch = "emulator" if device == "cpu" else "{}.{}".format(*torch.cuda.get_device_capability())
    pack = tmp_path / "job.pack"
    build = ["pack", "build", write_manifest(tmp_path, 384), "-o", pack, "--arch", arch]
    subprocess.run([sys.executable, "-m", "tilecast", *build], check=True, timeout=300)
    tilecast.load_pack(pack)
    tilecast.load_pack(pack.read_bytes())
    before = tilecast.counters()
    quantize_and_check(384, device)
    after = tilecast.counters()
    assert (after.pack_hits, after.misses) == (before.pack_hits + 1, before.misses)
    with pytest.raises(tilecast.FileError, match="is damaged"):
        tilecast.load_pack(pack.read_bytes()[:-10])


def test_a_precompiled_call_loads_nothing(device, tmp_path):
    tilecast.precompile(write_manifest(tmp_path, 640), device="cpu" if device == "cpu" else 0)
    before = tilecast.counters()
    quantize_and_check(640, device)
    assert tilecast.counters() == before


def test_one_prepared_call_stands_for_all_row_counts(device):
    place = "cpu" if device == "cpu" else 0
    linear = tc.Linear.from_module(torch.nn.Linear(272, 48, device=device), "fp8-row")
    x = torch.randn(70, 272, device=device)
    with torch.no_grad():
        with tilecast.preparing(len(x), device=place):
            linear(x[:1])
        before = tilecast.counters()
        for count in range(1, len(x) + 1):
            linear(x[:count])
    assert tilecast.counters() == before


def test_preparing_ends_after_an_error():
    for _ in range(2):
        outer, inner = (tilecast.preparing(1, device="cpu") for _ in range(2))
        with pytest.raises(tilecast.InvalidArgumentError, match="recording already"), outer, inner:
            pass
    with pytest.raises(tilecast.InvalidArgumentError, match="rows is 0"), tilecast.preparing(0):
        pass


def test_tuning_reports_and_stores_its_results(device, tmp_path):
    file = tmp_path / "tuning.txt"
    with tilecast.tuning(file, schedules=2) as results:
        quantize_and_check(896, device)
    (result,) = results
    assert (result.schedules, result.wrong, result.sizes) == (2, 0, "rows=4")
    assert 0 < result.best_microseconds <= result.default_microseconds
    assert "width=896" in result.spec
    assert "width=896" in file.read_text()
    tilecast.load_tuning(file)


def test_tuning_ends_after_an_error(tmp_path):
    for _ in range(2):
        with (
            pytest.raises(ValueError, match="1 to 1024"),
            tilecast.tuning(tmp_path / "t", schedules=0),
        ):
            pass


@pytest.mark.parametrize("load", [tilecast.load_pack, tilecast.load_tuning, tilecast.precompile])
def test_bad_paths_are_named(load, tmp_path):
    options = {"device": "cpu"} if load is tilecast.precompile else {}
    with pytest.raises(tilecast.FileError, match="missing"):
        load(tmp_path / "missing \udcff", **options)
    with pytest.raises(tilecast.InvalidArgumentError, match="null character"):
        load("a\0b", **options)


@pytest.mark.parametrize("place", ["cuda", torch.device("cpu")])
def test_a_device_is_a_number_or_cpu(place):
    with pytest.raises(tilecast.InvalidArgumentError, match="device, unless a number, is"):
        tilecast.precompile("job.txt", device=place)
