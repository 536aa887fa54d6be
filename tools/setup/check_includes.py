"""Checks the direction of includes, from the repository's root.

python3 tools/setup/check_includes.py FILE...
"""

import re
import sys
from pathlib import Path

# Each may include those before it.
RUNTIME = "support device tensor jit plan ops gemm moe pack tuning manifest api"
LAYERS = [f"runtime/{name}/" for name in RUNTIME.split()]
# What a file may include of the project, beside the public headers. The first match counts.
ALLOWED = {
    **{layer: ("codegen/", *LAYERS[: index + 1]) for index, layer in enumerate(LAYERS)},
    "runtime/": (),
    "codegen/formats/": ("codegen/formats/",),
    "codegen/": ("codegen/",),
    "include/": (),
    "bindings/": ("bindings/",),
    "tools/opt/": ("codegen/",),
    # These two are whole in their headers, so nothing private is linked.
    "tools/": ("tools/", "runtime/support/thousands.h", "runtime/support/work_folder.h"),
}
WITHOUT_LLVM = ("runtime/", "codegen/formats/", "include/", "bindings/", "tools/cli/")
PRIVATE = ("bindings/", "codegen/", "examples/", "runtime/", "templates/", "tests/", "tools/", "..")


def includes(path: str) -> list[str]:
    text = Path(path).read_text("utf-8") if Path(path).is_file() else ""
    return re.findall(r'^\s*#\s*include\s*["<]([^">]+)', text, re.MULTILINE)


def needs_llvm(header: str, seen: set[str]) -> bool:
    seen.add(header)
    return header.startswith(("llvm/", "mlir/")) or any(
        each not in seen and needs_llvm(each, seen) for each in includes(header)
    )


def problems(path: str) -> list[str]:
    allowed = next((ALLOWED[folder] for folder in ALLOWED if path.startswith(folder)), PRIVATE)
    found = []
    for header in includes(path):
        if header.startswith(PRIVATE) and not header.startswith(allowed):
            found.append(f"{header}, but may only include {', '.join(['tilecast/', *allowed])}")
        elif path.startswith(WITHOUT_LLVM) and needs_llvm(header, set()):
            found.append(f"{header}, which needs MLIR or LLVM")
    return [f"{path} includes {each}" for each in found]


if __name__ == "__main__":
    sys.exit("\n".join(each for path in sys.argv[1:] for each in problems(path)) or None)
