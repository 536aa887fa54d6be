"""Reads and rewrites the marked tables of a Markdown page."""

import re
from dataclasses import dataclass

# The mark and the heading's two lines, and then the rows.
TABLE = r"(?P<top><!-- redraw: {} -->\n+(?P<heading>\|.*\n)\|.*\n)(?P<rows>(?:\|.*\n)*)"


@dataclass
class Page:
    text: str

    def _find(self, table: str) -> re.Match[str]:
        if match := re.search(TABLE.format(table), self.text):
            return match
        raise ValueError(f"the manual has no table under '<!-- redraw: {table} -->'")

    def replace(self, table: str, rows: list[list[str]]) -> None:
        match = self._find(table)
        if {len(row) for row in rows} != {match["heading"].count("|") - 1}:
            raise ValueError(f"the results do not fill the columns of the table {table}")
        lines = "".join(f"| {' | '.join(row)} |\n" for row in rows)
        self.text = self.text[: match.end("top")] + lines + self.text[match.end() :]

    def cells(self, table: str, rows: str = "", column: str = "") -> str:
        """Those in the lines that match the pattern `rows`, under `column` if it is given."""
        match = self._find(table)
        lines = [line for line in match["rows"].splitlines() if re.search(rows, line)]
        if column:
            at = [each.strip() for each in match["heading"].split("|")].index(column)
            lines = [line.split("|")[at] for line in lines]
        return " ".join(lines)
