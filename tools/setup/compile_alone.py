"""Compiles each source of a unity build by itself, where no neighbour's includes can help it.

python3 tools/setup/compile_alone.py BUILD JOBS
"""

import json
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TESTS = Path(__file__).resolve().parents[2] / "tests"


def commands(build: Path) -> Iterator[list[str]]:
    for unit in json.loads((build / "compile_commands.json").read_text()):
        if "/Unity/" not in unit["file"]:
            continue
        words = shlex.split(unit["command"])
        options = words[: words.index("-o")]
        for source in re.findall(r'#include "(.*)"', Path(unit["file"]).read_text()):
            if not Path(source).is_relative_to(TESTS):
                yield [*options, "-fsyntax-only", source]


def main() -> bool:
    build, jobs = Path(sys.argv[1]), int(sys.argv[2])
    with ThreadPoolExecutor(jobs) as pool:
        statuses = list(pool.map(lambda words: subprocess.call(words, cwd=build), commands(build)))
    print(f"compile_alone: {len(statuses)} files", file=sys.stderr)
    return any(statuses)


if __name__ == "__main__":
    sys.exit(main())
