"""Where in the author's source something was traced, and errors that show it."""

import linecache
import sys
from typing import NamedTuple, NoReturn

from ..errors import InvalidArgumentError


class Place(NamedTuple):
    file: str
    line: int

    def explain(self, reason: str) -> str:
        source = linecache.getline(self.file, self.line).strip()
        return f"{self.file}:{self.line}: {reason}" + (f"\n    {source}" if source else "")


def here() -> Place:
    """The innermost running line that is not tilecast's own."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tilecast."):
        frame = frame.f_back
    return Place(frame.f_code.co_filename, frame.f_lineno)


def refuse(reason: str, place: Place | None = None) -> NoReturn:
    raise InvalidArgumentError((place or here()).explain(reason))
