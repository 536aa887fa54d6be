"""The table of jobs. Each goes between BF16 "values" and the slots of a quantized tensor."""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import formulas
import fusions
from blocks import Block, Buffers
from library import ACTIVATION_SILU, NORM_RMS, Layout, Option, Recipe

Formula = Callable[[Buffers], Buffers]

RAGGED_MEMBERS = 64
ROWWISE = ("data", "scale_inv")
COLUMNWISE = ("columnwise_data", "columnwise_scale_inv")


class Match(enum.Enum):
    """How tilecast's output must agree with eager PyTorch's."""

    EXACT = enum.auto()
    FUSED = enum.auto()
    NEIGHBOUR = enum.auto()


@dataclass(frozen=True)
class Job:
    name: str
    recipe: Recipe
    quantize: Formula
    dequantize: Formula
    layout: Layout = Layout.ROW_MAJOR
    options: Mapping[Option, int] = field(default_factory=dict)
    reads: tuple[str, ...] = ("values",)
    writes: tuple[str, ...] = ROWWISE
    # The outputs that tilecast adds to, and that must therefore start at zero.
    accumulates: tuple[str, ...] = ()
    # How often the job cannot avoid reading its input.
    passes: int = 1
    # The function of the C API.
    operation: str = "quantize"
    columnwise_transposed: bool = True
    match: Match = Match.EXACT
    # For a job on a grouped tensor: the same job on a plain one.
    plain: str | None = None

    @property
    def dequantizes(self) -> bool:
        return self.operation == "dequantize"

    @property
    def formula(self) -> Formula:
        return self.dequantize if self.dequantizes else self.quantize

    @property
    def is_fp4(self) -> bool:
        return self.recipe in (Recipe.MXFP4, Recipe.NVFP4)


def _blocked(name: str, recipe: Recipe, block: Block, layout: Layout) -> Job:
    def quantize(inputs: Buffers) -> Buffers:
        if recipe == Recipe.NVFP4:
            return formulas.quantize_nvfp4(inputs, layout)
        if recipe in (Recipe.MXFP8, Recipe.MXFP4):
            return formulas.quantize_mx(inputs, layout, recipe == Recipe.MXFP4)
        if recipe in (Recipe.PER_GROUP, Recipe.PER_ROW):
            return formulas.quantize_groups(inputs, block, layout)
        return formulas.quantize_blocks(inputs, block, layout)

    return Job(
        name,
        recipe,
        quantize,
        lambda inputs: formulas.dequantize_blocks(inputs, block, layout),
        layout,
        reads=("values", "amax") if recipe == Recipe.NVFP4 else ("values",),
    )


def _inverse(job: Job, name: str) -> Job:
    return replace(
        job,
        name=f"dequantize-{name}",
        operation="dequantize",
        reads=ROWWISE + job.reads[1:],
        writes=("values",),
        passes=1,
    )


def _both(job: Job, name: str, transposed: bool = True, hadamard: bool = False) -> Job:
    """Adds the columnwise direction, which is the rowwise one of the transposed matrix."""

    def quantize(inputs: Buffers) -> Buffers:
        turned = {**inputs, "values": inputs["values"].t()}
        if hadamard:
            turned["values"] = fusions.hadamard(inputs["values"]).t()
            turned["amax"] = inputs["columnwise_amax"]
        outputs = job.quantize(inputs)
        for slot, found in job.quantize(turned).items():
            outputs[f"columnwise_{slot}"] = (found if transposed else found.t()).contiguous()
        return outputs

    return replace(
        job,
        name=name,
        quantize=quantize,
        options=_HADAMARD if hadamard else {},
        reads=(*job.reads, "columnwise_amax") if hadamard else job.reads,
        writes=ROWWISE + COLUMNWISE,
        columnwise_transposed=transposed,
    )


def _fused(job: Job, name: str, prologue: Formula, options: Mapping[Option, int]) -> Job:
    def quantize(inputs: Buffers) -> Buffers:
        outputs = prologue(inputs)
        values = outputs.pop("values")
        return {**outputs, **job.quantize({"values": values})}

    return replace(job, name=name, quantize=quantize, options=options, match=Match.FUSED)


def _ragged(job: Job) -> Job:
    """Rowwise blocks and row-major scales of the members add up to those of the whole."""
    return replace(job, name=f"ragged-{job.name}", reads=("values", "first_dims"), plain=job.name)


_HADAMARD = {Option.HADAMARD: 1, Option.HADAMARD_SIGNS: fusions.HADAMARD_SIGNS}
_SQUARE = (128, 128)

_BLOCKED = {
    name: _blocked(name, recipe, block, layout)
    for name, recipe, block, layout in [
        ("group", Recipe.PER_GROUP, (1, 128), Layout.ROW_MAJOR),
        ("group-column-major", Recipe.PER_GROUP, (1, 128), Layout.COLUMN_MAJOR),
        ("group-packed", Recipe.PER_GROUP, (1, 128), Layout.PACKED_UE8M0),
        ("row", Recipe.PER_ROW, (1, 0), Layout.ROW_MAJOR),
        ("1x128", Recipe.BLOCK_1X128, (1, 128), Layout.COLUMN_MAJOR),
        ("128x128", Recipe.BLOCK_128X128, _SQUARE, Layout.PADDED),
        ("mxfp8", Recipe.MXFP8, formulas.MX_BLOCK, Layout.ROW_MAJOR),
        ("mxfp8-swizzled", Recipe.MXFP8, formulas.MX_BLOCK, Layout.SWIZZLED_128X4),
        ("mxfp4", Recipe.MXFP4, formulas.MX_BLOCK, Layout.ROW_MAJOR),
        ("mxfp4-swizzled", Recipe.MXFP4, formulas.MX_BLOCK, Layout.SWIZZLED_128X4),
        ("nvfp4", Recipe.NVFP4, formulas.NVFP4_BLOCK, Layout.ROW_MAJOR),
        ("nvfp4-swizzled", Recipe.NVFP4, formulas.NVFP4_BLOCK, Layout.SWIZZLED_128X4),
    ]
}
_DELAYED = Job(
    "delayed",
    Recipe.PER_TENSOR,
    formulas.quantize_delayed,
    formulas.dequantize_tensor,
    reads=("values", "scale"),
    writes=(*ROWWISE, "amax"),
    accumulates=("amax",),
)
_CURRENT = Job(
    "current",
    Recipe.PER_TENSOR,
    formulas.quantize_current,
    formulas.dequantize_tensor,
    options={Option.CURRENT_SCALING: 1},
    writes=(*ROWWISE, "amax"),
    passes=2,
)
_BOTH_DIRECTIONS = [
    replace(
        _DELAYED,
        name="delayed-both",
        quantize=formulas.quantize_delayed_both,
        writes=(*_DELAYED.writes, "columnwise_data"),
    ),
    _both(_BLOCKED["1x128"], "1x128-both"),
    replace(
        _BLOCKED["128x128"],
        name="128x128-both",
        quantize=lambda inputs: formulas.quantize_squares_both(inputs, _SQUARE, Layout.PADDED),
        writes=ROWWISE + COLUMNWISE,
    ),
    _both(_BLOCKED["mxfp8"], "mxfp8-both", transposed=False),
    _both(_BLOCKED["mxfp8"], "mxfp8-transposed-both"),
    _both(_BLOCKED["nvfp4"], "nvfp4-both"),
]
_FUSED = [
    _fused(
        _BLOCKED["group"],
        "swiglu-group",
        fusions.swiglu,
        {Option.ACTIVATION: ACTIVATION_SILU, Option.GATED: 1},
    ),
    replace(
        _fused(
            _BLOCKED["group"], "add-rmsnorm-group", fusions.add_rmsnorm, {Option.NORM: NORM_RMS}
        ),
        reads=("values", "residual", "gamma"),
        writes=(*ROWWISE, "residual_output"),
    ),
    replace(
        _BLOCKED["nvfp4"],
        name="hadamard-amax",
        operation="compute_amax",
        quantize=fusions.hadamard_amax,
        options=_HADAMARD,
        reads=("values",),
        writes=("amax", "columnwise_amax"),
    ),
    _both(_BLOCKED["nvfp4"], "nvfp4-hadamard", hadamard=True),
    replace(
        _BLOCKED["nvfp4"],
        name="nvfp4-stochastic",
        options={Option.STOCHASTIC_ROUNDING: 1},
        reads=("values", "amax", "random_state"),
        match=Match.NEIGHBOUR,
    ),
]

JOBS = {
    job.name: job
    for job in [
        *_BLOCKED.values(),
        _DELAYED,
        _CURRENT,
        *_BOTH_DIRECTIONS,
        *_FUSED,
        _ragged(_BLOCKED["group"]),
        _ragged(_BLOCKED["mxfp8"]),
        *(_inverse(job, name) for name, job in _BLOCKED.items()),
        # Delayed and current scaling share their dequantize.
        _inverse(_CURRENT, "tensor"),
    ]
}

# The jobs that torch.compile runs by default.
COMPILED_JOBS = (
    *("group", "row", "128x128", "delayed", "current", "mxfp8", "nvfp4"),
    *("1x128-both", "128x128-both", "mxfp8-both", "swiglu-group", "add-rmsnorm-group"),
)
