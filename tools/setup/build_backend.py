"""scikit-build-core, but with no MLIR it stops before pip downloads what the build needs."""

import os
import shlex
import shutil
import subprocess
import sys
from typing import Any

from scikit_build_core import build


def __getattr__(hook: str) -> Any:
    return getattr(build, hook)


def _remedy() -> str:
    """pip removes its own clone, so the command makes another."""
    if not os.path.basename(os.getcwd()).startswith(("pip-", "tilecast_")):
        return shlex.join([os.path.abspath("tools/run"), "build"])
    query = ["git", "remote", "get-url", "origin"]
    url = (
        shutil.which("git") and subprocess.run(query, capture_output=True, text=True).stdout.strip()
    )
    return f"git clone {shlex.quote(url or 'URL')} tilecast && tilecast/tools/run build"


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    given = (
        f"{config_settings} {os.environ.get('CMAKE_ARGS')} {os.environ.get('SKBUILD_CMAKE_DEFINE')}"
    )
    if not (shutil.which("llvm-config-22") or "MLIR_DIR" in given or "MLIR_DIR" in os.environ):
        sys.exit(
            "tilecast needs MLIR 22 to build. On Debian or Ubuntu, run this and then pip again:\n\n"
            f"    {_remedy()}\n\nElsewhere, set MLIR_DIR."
        )
    return build.get_requires_for_build_wheel(config_settings)
