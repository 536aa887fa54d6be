#!/usr/bin/env python3
"""Runs the benchmarks against the peers, and redraws the manual's tables and the README's chart.

A report may be in several files, such as lowbit.json and lowbit-2.json, and each run adds one. A
later file's times replace an earlier one's for the same case and contender. A table shows the cases
that the reports have; if they have none, it stays as it is.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from options import add_names
from redraw import chart
from redraw.headlines import headlines
from redraw.manual_tables import TABLES
from redraw.pages import Page
from redraw.results import SCRIPTS, Results, parts

HERE = Path(__file__).resolve().parent


def measure(script: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    last = max(parts(folder, script), default=0)
    report = folder / (f"{script}-{last + 1}.json" if last else f"{script}.json")
    command = [sys.executable, str(HERE / f"{script}.py"), *SCRIPTS[script], "--json", str(report)]
    subprocess.run(command, check=True)


def redraw(results: Results, root: Path) -> None:
    """Changes nothing if it raises."""
    paths = root / "README.md", root / "docs/performance.md"
    readme, page = (Page(path.read_text("utf-8")) for path in paths)
    if results.device not in page.text:
        raise ValueError(f"the reports are from an {results.device}; name it in {paths[1]} first")
    for table, (script, rows_of) in TABLES.items():
        if rows := list(rows_of(results.by_script[script])):
            page.replace(table, rows)
            print(f"{table}: {len(rows)} rows from the report of {script}.py")
        else:
            print(f"{table}: stays as it is, since no report of {script}.py has its cases")
    readme.replace("headlines", list(headlines(page)))
    chart.draw(page, results.device, root / "docs/speed.svg")
    for path, each in zip(paths, (readme, page), strict=True):
        path.write_text(each.text, "utf-8")


def main() -> None:
    root = HERE.parent.parent
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    add = parser.add_argument
    add("--reports", type=Path, default=root / "build/reports", help="default: %(default)s")
    add_names(parser, "--benchmarks", SCRIPTS)
    add("--draw-only", action="store_true", help="use the reports that are there; needs no GPU")
    arguments = parser.parse_args()
    try:
        for script in [] if arguments.draw_only else arguments.benchmarks:
            measure(script, arguments.reports)
        redraw(Results.read(arguments.reports), root)
    except KeyError as error:
        sys.exit(f"figures.py: the reports in {arguments.reports} lack {error}")
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        sys.exit(f"figures.py: {error}")


if __name__ == "__main__":
    main()
