"""Rewrites the marked tables of a Markdown page."""

import re
from collections.abc import Callable, Mapping

from redraw.manual_tables import Rows
from redraw.results import Results

# The mark and the heading's two lines, and then the rows.
TABLE = re.compile(r"(<!-- redraw: (?P<name>\S+) -->\n+(?P<heading>\|.*\n)\|.*\n)(?:\|.*\n)*")


def redrawn(page: str, tables: Mapping[str, Callable[[Results], Rows]], results: Results) -> str:
    def replace(match: re.Match[str]) -> str:
        rows = list(tables[match["name"]](results))
        if {len(row) for row in rows} != {match["heading"].count("|") - 1}:
            raise ValueError(f"the results do not fill the columns of the table {match['name']}")
        return match[1] + "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)

    return TABLE.sub(replace, page)
