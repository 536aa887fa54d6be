"""The manifests, tuning results, packs and formats of the first release."""

import ctypes
import json
import pickle
import subprocess
import sys

import pytest
from stored_support import STORED, expected

import tilecast

#: A release chooses these anew.
SCHEDULE = {"walk-rows", "walk-columns", "threads", "align", "target"}
SCHEDULE |= {"loop", "m-side", "tokens", "channels", "slices", "stages", "cluster"}


def command(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "tilecast", *arguments], capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return done


def describe(pack):
    return json.loads(command("pack", "list", "--json", pack).stdout)


def assert_has_jobs(specs, stored_specs):
    """Each stored kernel has one with its fields, to which a later release may have added."""
    found = [set(spec.split()) for spec in specs]
    for spec in stored_specs:
        job = {word for word in spec.split() if word.partition("=")[0] not in SCHEDULE}
        assert any(job <= words for words in found), spec


@pytest.mark.parametrize("name", ["typed.manifest", "recorded.manifest"])
def test_a_manifest_lists_its_kernels(name):
    # The package has no call that lists kernels without compiling them.
    library = ctypes.CDLL(tilecast._native.__file__)
    library.tilecast_last_error.restype = ctypes.c_char_p
    text, specs = (STORED / name).read_bytes(), ctypes.c_char_p()
    size = ctypes.c_size_t(len(text))
    status = library.tilecast_manifest_expand(text, size, b"sm_90a", ctypes.byref(specs))
    assert status == 0, library.tilecast_last_error()
    lines = specs.value.decode().splitlines()
    library.tilecast_bytes_free(specs)
    assert_has_jobs(lines, expected(name))


def test_a_pack_is_verified_listed_and_merged(tmp_path):
    command("pack", "verify", STORED / "job.pack")
    pack = describe(STORED / "job.pack")
    assert [kernel["spec"] for kernel in pack["kernels"]] == expected("job.pack")
    assert pack["tuning"] == (STORED / "tuning.txt").read_text()
    [manifest] = pack["manifests"]
    assert manifest["targets"] == ["emulator", "sm_90a"]
    assert "| func.func @int8_blocks" in manifest["text"]
    command("pack", "merge", STORED / "job.pack", "-o", tmp_path / "merged.pack")
    assert describe(tmp_path / "merged.pack") == pack


def test_a_pack_is_rebuilt_with_its_program_and_tuning(tmp_path):
    new = tmp_path / "new.pack"
    built = command(
        "pack", "build", STORED / "job.pack", "-o", new, "--arch=emulator", "--no-tuning"
    )
    assert "warning" not in built.stderr
    pack = describe(new)
    specs = [kernel["spec"] for kernel in pack["kernels"]]
    assert pack["current"]
    assert pack["tuning"] == (STORED / "tuning.txt").read_text()
    assert_has_jobs(specs, expected("job.pack"))
    assert any("walk-columns=16x8x1x1 threads=128 " in spec for spec in specs)


def test_every_tuning_result_is_used(tmp_path):
    manifest, pack, tuning = tmp_path / "job", tmp_path / "job.pack", STORED / "tuning.txt"
    manifest.write_text(
        "quantize recipe=group width=256 rows=4\n"
        "gemm batches=host n=64 k=64 batch-count=2 tile-size=8 rows=16\n"
    )
    built = command("pack", "build", manifest, "-o", pack, "--arch=emulator", "--tuning", tuning)
    assert "warning" not in built.stderr
    facts = describe(pack)
    assert facts["tuning"] == tuning.read_text()
    specs = "\n".join(kernel["spec"] for kernel in facts["kernels"])
    assert "walk-columns=16x8x1x1 threads=128 " in specs
    assert "tokens=8 channels=64 slices=1 stages=12 " in specs


def test_formats_keep_every_option():
    formats = pickle.loads((STORED / "formats.pickle").read_bytes())
    assert formats == [eval(text, vars(tilecast).copy()) for text in expected("formats.pickle")]
