"""The kinds of command-line options that the benchmarks share."""

import argparse
import fnmatch
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any


class Joined(argparse.Action):
    """Makes one list, with no repeats, of the lists that an option's words stand for."""

    def __call__(self, _: Any, namespace: Any, lists: Any, option_string: Any = None) -> None:
        setattr(namespace, self.dest, list(dict.fromkeys(x for each in lists for x in each)))


def numbers(text: str) -> list[int]:
    found = [int(word) for word in text.replace(",", " ").split() or [text]]
    if min(found) < 1:
        raise argparse.ArgumentTypeError(f"'{min(found)}' is not a positive number")
    return found


def _matching(names: Collection[str], text: str) -> list[str]:
    found = []
    for pattern in text.lower().replace(",", " ").split():
        if not (matches := fnmatch.filter(names, pattern) or fnmatch.filter(names, f"{pattern}-*")):
            raise argparse.ArgumentTypeError(f"'{pattern}' is none of: {', '.join(names)}")
        found += matches
    return found


def add_names(parser: argparse.ArgumentParser, flag: str, names: Collection[str]) -> None:
    text = f"names, their first words, or globs; default: {', '.join(names)}"
    kind = partial(_matching, names)
    parser.add_argument(flag, type=kind, nargs="+", action=Joined, default=list(names), help=text)


def new_file(text: str) -> Path:
    if not Path(text).parent.is_dir():
        raise argparse.ArgumentTypeError(f"the folder of {text} does not exist")
    return Path(text)
