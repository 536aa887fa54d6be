"""The table of jobs. Each goes between BF16 "values" and the slots of a quantized tensor."""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import formulas
import fusions
from blocks import Block, Buffers, Layout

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
    format: str
    quantize: Formula
    dequantize: Formula
    layout: Layout = Layout.ROW_MAJOR
    # Keywords of tilecast.Format, and of quantize().
    format_options: Mapping[str, Any] = field(default_factory=dict)
    fusions: Mapping[str, Any] = field(default_factory=dict)
    reads: tuple[str, ...] = ("values",)
    writes: tuple[str, ...] = ROWWISE
    # The outputs that tilecast adds to, and that must therefore start at zero.
    accumulates: tuple[str, ...] = ()
    # How often the job cannot avoid reading its input.
    passes: int = 1
    # The function of tilecast.torch.
    operation: str = "quantize"
    match: Match = Match.EXACT
    # Whether it runs on a grouped tensor.
    ragged: bool = False

    @property
    def dequantizes(self) -> bool:
        return self.operation == "dequantize"

    @property
    def formula(self) -> Formula:
        return self.dequantize if self.dequantizes else self.quantize

    @property
    def columnwise_transposed(self) -> bool:
        return bool(self.format_options.get("columnwise_transposed", True))

    @property
    def is_fp4(self) -> bool:
        return self.format in ("mxfp4", "nvfp4")


def _blocked(name: str, format: str, block: Block, layout: Layout) -> Job:
    def quantize(inputs: Buffers) -> Buffers:
        if format == "nvfp4":
            return formulas.quantize_nvfp4(inputs, layout)
        if format in ("mxfp8", "mxfp4"):
            return formulas.quantize_mx(inputs, layout, format == "mxfp4")
        if format in ("fp8-group", "fp8-row"):
            return formulas.quantize_groups(inputs, block, layout)
        return formulas.quantize_blocks(inputs, block, layout)

    return Job(
        name,
        format,
        quantize,
        lambda inputs: formulas.dequantize_blocks(inputs, block, layout),
        layout,
        reads=("values", "amax") if format == "nvfp4" else ("values",),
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
        format_options={**(_HADAMARD if hadamard else _BOTH), "columnwise_transposed": transposed},
        reads=(*job.reads, "columnwise_amax") if hadamard else job.reads,
        writes=ROWWISE + COLUMNWISE,
    )


def _fused(job: Job, name: str, prologue: Formula, options: Mapping[str, Any]) -> Job:
    def quantize(inputs: Buffers) -> Buffers:
        outputs = prologue(inputs)
        values = outputs.pop("values")
        return {**outputs, **job.quantize({"values": values})}

    return replace(job, name=name, quantize=quantize, fusions=options, match=Match.FUSED)


def _ragged(job: Job) -> Job:
    """Rowwise blocks and row-major scales of the members add up to those of the whole."""
    return replace(job, name=f"ragged-{job.name}", reads=("values", "first_dims"), ragged=True)


_BOTH = {"columnwise": True}
_HADAMARD = {**_BOTH, "hadamard": True, "hadamard_signs": fusions.HADAMARD_SIGNS}
_SQUARE = (128, 128)

_BLOCKED = {
    name: _blocked(name, format, block, layout)
    for name, format, block, layout in [
        ("group", "fp8-group", (1, 128), Layout.ROW_MAJOR),
        ("group-column-major", "fp8-group", (1, 128), Layout.COLUMN_MAJOR),
        ("group-packed", "fp8-group", (1, 128), Layout.PACKED_UE8M0),
        ("row", "fp8-row", (1, 0), Layout.ROW_MAJOR),
        ("1x128", "fp8-1x128", (1, 128), Layout.COLUMN_MAJOR),
        ("128x128", "fp8-block", _SQUARE, Layout.PADDED),
        ("mxfp8", "mxfp8", formulas.MX_BLOCK, Layout.ROW_MAJOR),
        ("mxfp8-swizzled", "mxfp8", formulas.MX_BLOCK, Layout.SWIZZLED_128X4),
        ("mxfp4", "mxfp4", formulas.MX_BLOCK, Layout.ROW_MAJOR),
        ("mxfp4-swizzled", "mxfp4", formulas.MX_BLOCK, Layout.SWIZZLED_128X4),
        ("nvfp4", "nvfp4", formulas.NVFP4_BLOCK, Layout.ROW_MAJOR),
        ("nvfp4-swizzled", "nvfp4", formulas.NVFP4_BLOCK, Layout.SWIZZLED_128X4),
    ]
}
_DELAYED = Job(
    "delayed",
    "fp8-tensor",
    formulas.quantize_delayed,
    formulas.dequantize_tensor,
    reads=("values", "scale"),
    writes=(*ROWWISE, "amax"),
    accumulates=("amax",),
)
_CURRENT = Job(
    "current",
    "fp8-tensor",
    formulas.quantize_current,
    formulas.dequantize_tensor,
    writes=(*ROWWISE, "amax"),
    passes=2,
)
_BOTH_DIRECTIONS = [
    replace(
        _DELAYED,
        name="delayed-both",
        format_options=_BOTH,
        quantize=formulas.quantize_delayed_both,
        writes=(*_DELAYED.writes, "columnwise_data"),
    ),
    _both(_BLOCKED["1x128"], "1x128-both"),
    replace(
        _BLOCKED["128x128"],
        name="128x128-both",
        format_options=_BOTH,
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
        {"activation": "silu", "gated": True},
    ),
    replace(
        _fused(_BLOCKED["group"], "add-rmsnorm-group", fusions.add_rmsnorm, {"norm": "rms"}),
        reads=("values", "residual", "gamma"),
        writes=(*ROWWISE, "residual_output"),
    ),
    replace(
        _BLOCKED["nvfp4"],
        name="hadamard-amax",
        operation="compute_amax",
        quantize=fusions.hadamard_amax,
        format_options=_HADAMARD,
        reads=("values",),
        writes=("amax", "columnwise_amax"),
    ),
    _both(_BLOCKED["nvfp4"], "nvfp4-hadamard", hadamard=True),
    replace(
        _BLOCKED["nvfp4"],
        name="nvfp4-stochastic",
        format_options={"stochastic": True},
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
