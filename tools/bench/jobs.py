"""The table of jobs. Each goes between BF16 "values" and the slots of a quantized tensor."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import formulas
from formulas import Block, Buffers
from library import Layout, Option, Recipe

Formula = Callable[[Buffers], Buffers]


@dataclass(frozen=True)
class Job:
    name: str
    recipe: Recipe
    quantize: Formula
    dequantize: Formula
    layout: Layout = Layout.ROW_MAJOR
    options: Mapping[Option, int] = field(default_factory=dict)
    reads: tuple[str, ...] = ("values",)
    writes: tuple[str, ...] = ("data", "scale_inv")
    # The outputs that tilecast adds to, and that must therefore start at zero.
    accumulates: tuple[str, ...] = ()
    # How often the job cannot avoid reading its input.
    passes: int = 1

    @property
    def dequantizes(self) -> bool:
        return "values" in self.writes

    @property
    def formula(self) -> Formula:
        return self.dequantize if self.dequantizes else self.quantize


def _blocked(name: str, recipe: Recipe, block: Block, layout: Layout) -> Job:
    grouped = recipe in (Recipe.PER_GROUP, Recipe.PER_ROW)
    quantize = formulas.quantize_groups if grouped else formulas.quantize_blocks
    return Job(
        name,
        recipe,
        lambda inputs: quantize(inputs, block, layout),
        lambda inputs: formulas.dequantize_blocks(inputs, block, layout),
        layout,
    )


def _inverse(job: Job, name: str) -> Job:
    return replace(
        job, name=f"dequantize-{name}", reads=("data", "scale_inv"), writes=("values",), passes=1
    )


_BLOCKED = [
    _blocked("group", Recipe.PER_GROUP, (1, 128), Layout.ROW_MAJOR),
    _blocked("group-column-major", Recipe.PER_GROUP, (1, 128), Layout.COLUMN_MAJOR),
    _blocked("group-packed", Recipe.PER_GROUP, (1, 128), Layout.PACKED_UE8M0),
    _blocked("row", Recipe.PER_ROW, (1, 0), Layout.ROW_MAJOR),
    _blocked("1x128", Recipe.BLOCK_1X128, (1, 128), Layout.COLUMN_MAJOR),
    _blocked("128x128", Recipe.BLOCK_128X128, (128, 128), Layout.PADDED),
]
_DELAYED = Job(
    "delayed",
    Recipe.PER_TENSOR,
    formulas.quantize_delayed,
    formulas.dequantize_tensor,
    reads=("values", "scale"),
    writes=("data", "scale_inv", "amax"),
    accumulates=("amax",),
)
_CURRENT = Job(
    "current",
    Recipe.PER_TENSOR,
    formulas.quantize_current,
    formulas.dequantize_tensor,
    options={Option.CURRENT_SCALING: 1},
    writes=("data", "scale_inv", "amax"),
    passes=2,
)

JOBS = {
    job.name: job
    for job in [
        *_BLOCKED,
        _DELAYED,
        _CURRENT,
        *(_inverse(job, job.name) for job in _BLOCKED),
        # Delayed and current scaling share their dequantize.
        _inverse(_CURRENT, "tensor"),
    ]
}
