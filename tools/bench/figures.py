#!/usr/bin/env python3
"""Runs the benchmarks against the peers, and redraws the manual's tables and the README's chart."""

import argparse
import subprocess
import sys
from pathlib import Path

from redraw import chart, headlines, manual_tables, pages
from redraw.results import SCRIPTS, Results

HERE = Path(__file__).resolve().parent
PAGES = ("README.md", "docs/performance.md")
TABLES = manual_tables.TABLES | {"headlines": headlines.headlines}


def measure(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, options in SCRIPTS.items():
        script, report = HERE / f"{name}.py", folder / f"{name}.json"
        subprocess.run([sys.executable, script, *options, "--json", report], check=True)


def redraw(results: Results, root: Path) -> None:
    """Changes nothing unless the results have all that is shown."""
    texts = {
        page: pages.redrawn((root / page).read_text("utf-8"), TABLES, results) for page in PAGES
    }
    chart.draw(results, root / "docs/speed.svg")
    for page, text in texts.items():
        (root / page).write_text(text, "utf-8")


def main() -> None:
    root = HERE.parent.parent
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--reports", type=Path, default=root / "build/reports", help="default: %(default)s")
    add("--draw-only", action="store_true", help="use the reports that are there; needs no GPU")
    arguments = parser.parse_args()
    try:
        if not arguments.draw_only:
            measure(arguments.reports)
        redraw(Results.read(arguments.reports), root)
    except KeyError as error:
        sys.exit(f"figures.py: the reports in {arguments.reports} lack {error}")
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        sys.exit(f"figures.py: {error}")


if __name__ == "__main__":
    main()
