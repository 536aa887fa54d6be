"""Where in the author's source something was traced, and errors that show it."""

import contextlib
import linecache
import sys
import traceback
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import NamedTuple, NoReturn

from ..errors import InvalidArgumentError


class Place(NamedTuple):
    file: str
    line: int

    def explain(self, reason: str) -> str:
        source = linecache.getline(self.file, self.line).strip()
        return f"{self.file}:{self.line}: {reason}" + (f"\n    {source}" if source else "")


def definition_of(code: CodeType) -> Place:
    """Python gives the line of the first decorator."""
    line, lines = code.co_firstlineno, linecache.getlines(code.co_filename)
    named = (at for at, text in enumerate(lines[line - 1 :], line) if f"def {code.co_name}" in text)
    return Place(code.co_filename, next(named, line))


def _is_own(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("tilecast.")


def here() -> Place:
    """The innermost running line that is not tilecast's own."""
    frame = sys._getframe(1)
    while frame.f_back and _is_own(frame):
        frame = frame.f_back
    return Place(frame.f_code.co_filename, frame.f_lineno)


def refuse(reason: str, place: Place | None = None) -> NoReturn:
    raise InvalidArgumentError((place or here()).explain(reason))


@contextlib.contextmanager
def showing_mistakes() -> Iterator[None]:
    """For Python's own errors, as about a method or keyword that only PyTorch or Triton has."""
    try:
        yield
    except (AttributeError, TypeError) as error:
        steps = traceback.walk_tb(error.__traceback__)
        places = [Place(f.f_code.co_filename, line) for f, line in steps if not _is_own(f)]
        reason = f"{error}. docs/kernels.md lists what traced values and tilecast.language can do"
        raise InvalidArgumentError((places or [here()])[-1].explain(reason)) from error
