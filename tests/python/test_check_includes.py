"""The lint's check of the direction of includes, on a made-up tree."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "tools/setup/check_includes.py"


@pytest.mark.parametrize(
    ("path", "header", "allowed"),
    [
        ("runtime/ops/a.cpp", "runtime/plan/a.h", True),
        ("runtime/plan/a.cpp", "runtime/ops/a.h", False),
        ("runtime/plan/a.cpp", "../ops/a.h", False),
        ("runtime/unranked/a.cpp", "runtime/support/a.h", False),
        ("runtime/jit/a.cpp", "codegen/plain.h", True),
        ("runtime/jit/a.cpp", "codegen/outer.h", False),
        ("runtime/jit/a.cpp", "llvm/ADT/StringRef.h", False),
        ("codegen/passes/a.cpp", "codegen/outer.h", True),
        ("codegen/passes/a.cpp", "runtime/support/a.h", False),
        ("codegen/formats/a.h", "tilecast/formats.h", True),
        ("codegen/formats/a.h", "codegen/plain.h", False),
        ("include/tilecast/a.h", "codegen/plain.h", False),
        ("bindings/nvte/a.cpp", "runtime/api/a.h", False),
        ("tools/cli/a.cpp", "codegen/plain.h", False),
    ],
)
def test_an_include_must_point_down(tmp_path, path, header, allowed):
    tree = {path: header, "codegen/outer.h": "codegen/inner.h", "codegen/inner.h": "mlir/IR/Op.h"}
    for name, included in (tree | {"codegen/plain.h": "vector"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f'#include "{included}"\n')
    command = [sys.executable, SCRIPT, path]
    outcome = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert outcome.returncode == (0 if allowed else 1)
    assert (f"{path} includes {header}" in outcome.stderr) != allowed
