"""Decides, before any work, what becomes of each tensor of a model's folder."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
import transformers
from torch import Tensor

from ...errors import UnsupportedError
from ...formats import Format
from .._checkpoints.block_fp8 import BlockFp8
from .._checkpoints.compressed_tensors import CompressedTensors, has_standard_layout
from .._checkpoints.convention import Convention
from .._checkpoints.encoded import FP8_BLOCK
from .._checkpoints.gpt_oss import GptOss
from .._checkpoints.native import Native
from ..modules._selection import ROUTINE, Site
from ..modules._weights import shape_problem
from .choice import TOWER, Choice, choose
from .naming import (
    Draft,
    Names,
    Part,
    dividing_block,
    largest_group,
    native_parts,
    separate_parts,
    takes_gpt_oss_convention,
)
from .rehearsal import meta_model, weights_that_parents_read
from .rows import Piece, Rows, pieces_of
from .source import Source

_FORMATS = ("fp8-block", "fp8-row", "nvfp4", "mxfp4", "int4")
_GENERATE_RAISES = (
    "transformers reads this checkpoint, but with compressed-tensors 0.21 an encoder-decoder's "
    "generate() raises; for that, use --format fp8-block, or tilecast.torch.from_pretrained()"
)


class Job(NamedTuple):
    """A quantized weight of the output."""

    name: str
    #: Of its values.
    shape: tuple[int, ...]
    #: For each of its matrices, the one that it is cut from.
    matrices: list[list[Rows]]
    start: int = 0
    #: Whether it is the source's matrix of that name, and not cut from one of the model's.
    is_whole: bool = False

    @property
    def sources(self) -> list[str]:
        return list(dict.fromkeys(piece.name for piece in pieces_of({"": self.matrices})))


@dataclass
class Plan:
    source: Source
    format: Format
    draft: Draft
    jobs: list[Job]
    #: The source's other weights, and why they are not quantized.
    copied: dict[str, str]
    #: Notes and warnings.
    remarks: list[tuple[str, str]] = field(default_factory=list)


def make_plan(
    source: Source, format: Format, engine: str, skip: Sequence[str], block: int | None
) -> Plan:
    plan = _plan(choose(source, format, skip), format, engine, block)
    if isinstance(plan, Plan):
        return plan

    def works(format: Format, engine: str, block: int | None, *more: str) -> bool:
        choice = choose(source, format, [*skip, *more])
        return isinstance(_plan(choice, format, engine, block), Plan)

    others = (name for name in _FORMATS if name != format.name)
    remedies = []
    if block and works(format, engine, None):
        remedies.append("no --stored-block")
    elif other := next((name for name in others if works(Format(name), engine, None)), None):
        remedies.append(f"--format {other}")
    elif works(format, engine, block, "*experts"):
        remedies.append("--skip '*experts', which leaves them as they are,")
    engines = (each for each in ("tilecast", "vllm") if each != engine)
    remedies += [f"--engine {each}" for each in engines if works(format, each, block)]
    remedy = f"; use {' or '.join(remedies)}" if remedies else ""
    raise UnsupportedError(
        f"{source.folder} cannot be written in {format.name} for {engine}: {plan}{remedy}"
    )


def _plan(choice: Choice, format: Format, engine: str, block: int | None) -> Plan | str:
    """Text says why there is none."""
    causes = []
    for plan in _standard_plans(choice, format, engine, block):
        if isinstance(plan, str):
            causes.append(plan)
        elif engine == "vllm":
            return plan
        elif engine == "tilecast":
            if draft := plan.draft.safe_for_transformers():
                plan.draft = draft
                return plan
        elif (failure := plan.draft.failure()) is None:
            if _cannot_generate(plan.draft):
                plan.remarks.append(("warning", _GENERATE_RAISES))
            return plan
        else:
            version = transformers.__version__
            causes.append(f"transformers {version} does not read it rightly: {failure.cause}")
    if engine == "tilecast" and choice.selection.sites:
        parts = [part for site in choice.selection.sites for part in native_parts(site, format)]
        return _with_parts(choice, format, parts, Native(False, block or FP8_BLOCK))
    return causes[0]


def _cannot_generate(draft: Draft) -> bool:
    """compressed-tensors hands each module a plain dict in place of the encoder's output."""
    has_encoder = draft.plain.config.is_encoder_decoder and draft.plain.can_generate()
    return has_encoder and isinstance(draft.convention, CompressedTensors)


def _standard_plans(
    choice: Choice, format: Format, engine: str, block: int | None
) -> Iterator[Plan | str]:
    """The most usual first."""
    if not has_standard_layout(format):
        yield f"its loaders have no layout for {format.name}"
        return
    source, whole = choice.source, choice
    names = Names(source.plain)
    if gpt_oss := any(
        takes_gpt_oss_convention(source.plain, site, format) for site in choice.selection.sites
    ):
        others = [site.name for site in choice.selection.sites if site.layout.experts is None]
        choice = choice.without(dict.fromkeys(others, "gpt-oss's convention has only experts"))
    else:
        choice = choice.without(_beyond_loaders(choice, format, engine))
    sites = choice.selection.sites
    if not sites:
        yield "there is no layer to quantize: it " + choice.selection.summary().replace(
            "\n  ", "; "
        )
        return
    if engine == "tilecast" and not gpt_oss and len(sites) < len(whole.selection.sites):
        return
    if gpt_oss:
        yield _with_parts(
            choice,
            format,
            [p for site in sites for p in names.stacked_parts(site, format)],
            GptOss(),
        )
        return

    found = {site.name: _standard_parts(choice, names, site, format) for site in sites}
    if lacking := [name for name, parts in found.items() if not parts]:
        yield f"loaders have no convention for experts that are stacked as {lacking[0]} is"
        return
    parts = list({part.name: part for each in found.values() for part in each}.values())
    size = block or (FP8_BLOCK if engine == "vllm" else dividing_block(parts))
    if format.name == "fp8-block":
        if engine != "vllm" and size > dividing_block(parts):
            yield f"some matrices end in a partial block of {size}, which transformers misreads"
            return
        yield _with_parts(choice, format, parts, BlockFp8((size, size)))
    convention = CompressedTensors((size, size), source.dtype, largest_group(parts))
    plan = _with_parts(choice, format, parts, convention)
    yield plan
    if engine == "transformers" and source.dtype != torch.bfloat16 and format.name != "int4":
        yield _in_bf16(plan)


def _beyond_loaders(choice: Choice, format: Format, engine: str) -> dict[str, str]:
    """The linear layers that no standard checkpoint can have quantized."""
    plain, reasons = choice.source.plain, {}
    read = (
        weights_that_parents_read(plain)
        if engine != "vllm" and format.name == "fp8-block"
        else set()
    )
    for site in choice.selection.sites:
        if site.layout.kind != "linear":
            continue
        ((rows,),) = choice.rows[site.name]["weight"]
        if site.layout.stacks[0].transposed or not all(
            _is_linear_weight(piece) for piece in rows.pieces
        ):
            reasons[site.name] = "loaders read quantized weights only into nn.Linear, untransposed"
        elif not rows.is_plain_sequence:
            reasons[site.name] = "transformers reorders its rows, but not their scales"
        elif not read.isdisjoint(site.names):
            reasons[site.name] = "its parent reads the weight"
    return reasons


def _is_linear_weight(piece: Piece) -> bool:
    return (
        piece.name.endswith(".weight") and len(piece.stored.shape) == 2 and not piece.stored.flipped
    )


def _standard_parts(choice: Choice, names: Names, site: Site, format: Format) -> list[Part]:
    """Under the source's own names, where it has linear layers."""
    rows = choice.rows[site.name]
    if all(map(_is_linear_weight, pieces_of(rows))) and site.layout.kind != "batched":
        return [
            Part(piece.name, format, site, weight, expert, 0, piece.stored.shape[0])
            for weight, matrices in rows.items()
            for expert, matrix in enumerate(matrices)
            for piece in pieces_of({weight: [matrix]})
        ]
    module, _, stack = choice.sources_of(site)[0].rpartition(".")
    if (parts := names.linear_parts(site, format)) or not stack.startswith("gate_up_proj"):
        return parts or []
    return separate_parts(choice.source.plain, module, site, format)


def _with_parts(choice: Choice, format: Format, parts: list[Part], convention: Convention) -> Plan:
    source, origins = choice.source, choice.source.origins
    weights, sites = source.weights, choice.selection.sites
    is_native = isinstance(convention, Native)
    jobs = []
    for part in parts:
        if not is_native and part.name in weights and len(weights[part.name].shape) == 2:
            jobs.append(_whole_job(source, part.name))
        else:
            matrices = [choice.rows[part.site.name][part.weight][expert] for expert in part.experts]
            shape = (*[len(matrices)] * (part.expert is None), *part.shape)
            jobs.append(Job(part.name, shape, matrices, part.start))
    twins = [] if is_native else _twins(source, parts, format)
    jobs += [_whole_job(source, name) for name in twins]

    quantized = {*twins, *(name for site in sites for name in choice.sources_of(site))}
    reasons = choice.reasons_by_weight() | dict.fromkeys(
        origins.unplaced, "the model has no place for it"
    )
    copied = {
        name: reasons.get(name, "no linear layer's weight")
        if len(stored.shape) > 1
        else "not a matrix"
        for name, stored in weights.items()
        if name not in quantized
    }
    unplaced = set(origins.unplaced)
    draft = Draft(
        source.plain,
        convention,
        parts,
        sites,
        {name: copy_of(source, name) for name in copied if name not in unplaced},
        set(source.plain.state_dict()) - origins.groups.keys(),
        {
            name: format if name in twins else None
            for name in origins.unplaced
            if len(weights[name].shape) > 1
        },
    )
    plan = Plan(source, format, draft, jobs, copied)
    for pattern in choice.selection.unused_patterns:
        text = (
            f"--skip {pattern!r} matches no tensor; a pattern must match the whole name of a "
            "tensor or a module, in its letter case, as '*.down_proj' does"
        )
        plan.remarks.append(("warning", text))
    if set(choice.selection.left.values()) - ROUTINE - {TOWER}:
        unusual = dataclasses.replace(choice.selection, unused_patterns=[])
        plan.remarks.append(("note", unusual.summary().replace("\n  ", "; ")))
    return plan


def copy_of(source: Source, name: str) -> Tensor:
    """On the meta device. What the source has in FP8 is dequantized."""
    stored = source.weights[name]
    return torch.empty(
        stored.shape, dtype=source.dtype if stored.scaling else stored.data.dtype, device="meta"
    )


def _whole_job(source: Source, name: str) -> Job:
    stored = source.weights[name]
    return Job(
        name, stored.shape, [[Rows([Piece(name, stored, 0, stored.shape[0])])]], is_whole=True
    )


def _twins(source: Source, parts: list[Part], format: Format) -> list[str]:
    """vLLM builds multi-token prediction's layer as any other, and the rest unquantized."""

    def within_layer(name: str) -> str:
        return re.sub(r"^.*?\.\d+\.", "#.", name, count=1)

    known = {within_layer(part.name) for part in parts}
    return [
        name
        for name in source.origins.unplaced
        if within_layer(name) in known
        and len(shape := source.weights[name].shape) == 2
        and not shape_problem(shape, format)
    ]


def _in_bf16(plan: Plan) -> Plan:
    plain = meta_model(type(plan.source.plain), plan.source.plain.config, torch.bfloat16)
    note = "transformers dequantizes it only to BF16, which is now the config's dtype"
    draft = dataclasses.replace(plan.draft, plain=plain)
    return dataclasses.replace(plan, draft=draft, remarks=[*plan.remarks, ("note", note)])
