"""pip builds from a clone, with only the packages that pyproject.toml names.

The wheel that the other tests use is built among the frameworks, and beside ignored files.
"""

import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
# Configures, runs the one step that needs Python, and packs the Python files. Compiles nothing.
BUILD = """
from scikit_build_core.build import build_wheel
build_wheel("..", {"build.targets": "codegen/embedded.cpp", "install.components": "none"})
"""


def link_packages(requirements, site):
    """Links each installed package, and all that it requires, into `site`."""
    for requirement in map(Requirement, requirements):
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            continue
        package = metadata.distribution(requirement.name)
        for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / name).exists():
                (site / name).symlink_to(package.locate_file(name))
        link_packages(package.requires or [], site)


def copy_what_git_takes(folder):
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")
    for name in filter(lambda name: (ROOT / name).is_file(), names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)


@pytest.mark.skipif(
    not ((ROOT / ".git").exists() and shutil.which("git") and shutil.which("llvm-config-22")),
    reason="needs a git checkout and MLIR",
)
def test_a_clone_configures_with_the_declared_packages_alone(tmp_path):
    pytest.importorskip("scikit_build_core")
    environment, source = tmp_path / "an environment", tmp_path / "a clone"
    venv.create(environment, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    link_packages(project["build-system"]["requires"], site)
    link_packages(project["tool"]["scikit-build"]["build"]["requires"], site)
    copy_what_git_takes(source)
    subprocess.run([environment / "bin/python", "-I", "-c", BUILD], cwd=source, check=True)

    [wheel] = tmp_path.glob("tilecast-*.whl")
    package = ROOT / "bindings/python"
    modules = {str(path.relative_to(package)) for path in package.glob("tilecast/**/*.py")}
    assert modules | {"tilecast/py.typed"} <= set(zipfile.ZipFile(wheel).namelist())


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_with_no_mlir_it_stops_at_once_and_names_the_remedy(tmp_path):
    pytest.importorskip("scikit_build_core")
    clone, git = tmp_path / "pip-req-build-1", shutil.which("git")
    subprocess.run([git, "init", "--quiet", clone], check=True)
    subprocess.run([git, "remote", "add", "origin", "/a repository"], cwd=clone, check=True)
    (tmp_path / "git").symlink_to(git)
    script = "import build_backend; build_backend.get_requires_for_build_wheel()"
    environment = {"PATH": tmp_path, "PYTHONPATH": ROOT / "tools/setup"}
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, cwd=clone, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert "git clone '/a repository' tilecast && tilecast/tools/run build" in result.stderr
