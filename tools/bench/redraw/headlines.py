"""The rows of the README's table: ranges over the performance page's tables, like the chart."""

import re

from redraw.manual_tables import Rows, span
from redraw.pages import Page


def headlines(page: Page) -> Rows:
    def rounded(table: str, rows: str, column: str) -> str:
        return span(map(float, re.findall(r"[\d.]+", page.cells(table, rows, column))), ".0f")

    share = rounded("jobs", r"`(group|row|1x128|128x128|mxfp8|nvfp4)`", "Of the copy rate")
    yield ["Quantizing rows to FP8, MXFP8 or NVFP4", f"{share}% of a device copy's bandwidth"]
    rate = rounded("dense", r"\| 4096x.*Block", "TFLOPS")
    yield ["Block FP8 GEMM, 4096 rows", f"{rate} TFLOPS"]
