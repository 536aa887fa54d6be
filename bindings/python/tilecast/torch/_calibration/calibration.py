"""Takes a text through a model a layer at a time, and quantizes each layer on the way."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from ...errors import FileError, UnsupportedError
from ...formats import _RECIPES, Format
from .._checkpoints.encoded import PACKED, Encoded
from .._models.naming import Part
from .._models.plan import Job, Plan
from .._models.rows import Rows
from ..modules._selection import Site
from .gptq import Problem, solve
from .hessians import Hessian, Hessians
from .layers import LayeredModel
from .passes import Pass, passes_over
from .text import WINDOW_TOKENS, load_tokenizer, sample_windows

_BATCH_WINDOWS = 16
#: Of the Hessians that one run of a layer sums; a layer with more is run again. Neither this nor
#: the next follows the free memory, since then so might the result.
_HESSIAN_ELEMENTS = 1 << 30
#: Of the matrices and Hessians that are solved together.
_SOLVED_ELEMENTS = 1 << 28
_OWN_ROUNDING = ("stochastic", "square_blocks", "floor_scales", "reciprocal_order")

#: Gives a job's matrix of that number, in FP32 and rounded plainly.
Reader = Callable[[Job, int], tuple[Tensor, Encoded]]
#: The matrices that calibration has quantized, by their job's name and their number in it.
Chosen = dict[tuple[str, int], Encoded]
_Item = TypeVar("_Item")


class _Matrix(NamedTuple):
    """One of a job's."""

    job: Job
    number: int
    part: Part

    @property
    def key(self) -> tuple[str, int]:
        return self.job.name, self.number

    @property
    def expert(self) -> int:
        return self.part.experts[self.number]


_Observed = tuple[_Matrix, Hessian]


def check_format(format: Format) -> None:
    if format.name not in PACKED:
        names = ", ".join(name for name in PACKED if name in _RECIPES)
        raise UnsupportedError(f"--calibration is for {names}; leave it out for {format.name}")
    for option in _OWN_ROUNDING:
        if getattr(format, option):
            flag = option.replace("_", "-")
            raise UnsupportedError(f"--calibration chooses scales and codes itself; drop --{flag}")


class Calibration:
    def __init__(
        self,
        plan: Plan,
        text: Path,
        tokens: int,
        device: torch.device,
        send: Callable[..., None],
        trust_remote_code: bool = False,
    ) -> None:
        self._plan, self._device, self._send = plan, device, send
        self._status = "Calibrating"
        source, config = plan.source, plan.source.plain.config.get_text_config()
        if (wanted := source.plain.main_input_name) != "input_ids":
            raise self._refusal(f"it takes {wanted}, so it cannot be run from text alone")
        self._model = LayeredModel(source, device)
        #: What is left to do, by layer. The jobs past the parts are no weights of the model's.
        self._matrices: dict[str, list[_Matrix]] = defaultdict(list)
        for job, part in zip(plan.jobs, plan.draft.parts, strict=False):
            if layer := self._model.layer_of(part.site.name):
                self._matrices[layer] += [_Matrix(job, at, part) for at in range(len(job.matrices))]
        if not self._matrices:
            raise self._refusal("it has no stack of layers with weights to quantize")

        tokenizer = load_tokenizer(source.folder, source.plain.config, trust_remote_code)
        positions = getattr(config, "max_position_embeddings", None) or 0
        length = min(positions, WINDOW_TOKENS) if positions > 1 else WINDOW_TOKENS
        self._windows = sample_windows(text, tokenizer, tokens, length)
        # On a GPU, the lookup would end the process.
        if (last := int(self._windows.max())) >= getattr(config, "vocab_size", last + 1):
            raise FileError(
                f"the tokenizer of {source.folder} gives the token {last}, but the model has only "
                f"{config.vocab_size}"
            )
        if (found := self._windows.numel()) < tokens:
            send("note", text=f"the calibration text has only {found:,} of the {tokens:,} tokens")

    def run(self, read: Reader) -> Iterator[tuple[list[Job], Chosen]]:
        """Yields each layer's jobs when it has been quantized. It can be called once."""
        model, count, reached = self._model, len(self._matrices), set[tuple[str, int]]()
        batches = self._windows.to(self._device).split(_BATCH_WINDOWS)
        with model.with_embeddings(), passes_over(model, batches) as passes:
            self._for_each(passes, Pass.begin, "reading the embeddings")
            while self._matrices and (layer := next(filter(None, (p.layer for p in passes)), None)):
                self._status = f"Calibrating layer {count - len(self._matrices) + 1} of {count}"
                waiting = [each for each in passes if each.layer == layer]
                matrices = self._matrices.pop(layer, [])
                with model.with_layer(layer):
                    chosen = self._quantize_layer(matrices, waiting, read)
                    if self._matrices:
                        self._put_back(layer, matrices, chosen)
                        self._for_each(waiting, Pass.advance, "running it quantized")
                reached.update(chosen)
                yield list({each.job.name: each.job for each in matrices}.values()), chosen
        if not reached:
            raise self._refusal("the text reaches none of the weights to quantize")
        self._report_unreached(reached)

    def _quantize_layer(self, matrices: list[_Matrix], passes: list[Pass], read: Reader) -> Chosen:
        # A model's matrix can be several of the checkpoint's, which then have the same inputs.
        sharing: dict[tuple[str, str, int], list[_Matrix]] = defaultdict(list)
        for each in matrices:
            sharing[each.part.site.name, each.part.weight, each.expert].append(each)
        chosen: Chosen = {}
        groups = sharing.values()
        for some in _runs(groups, lambda group: group[0].job.shape[-1] ** 2, _HESSIAN_ELEMENTS):
            chosen |= self._solve(self._observe(some, passes), read)
        return chosen

    def _observe(self, groups: list[list[_Matrix]], passes: list[Pass]) -> list[_Observed]:
        """Leaves out the matrices that no token reaches."""
        views = [
            self._views(first.part.site, first.part.weight)[0][first.expert] for first, *_ in groups
        ]
        with Hessians(views) as hessians:
            self._for_each(passes, Pass.rehearse, "running it on the text")
        pairs = zip(groups, hessians.found, strict=True)
        return [
            (each, hessian) for group, hessian in pairs if hessian.total.trace() for each in group
        ]

    def _solve(self, observed: list[_Observed], read: Reader) -> Chosen:
        by_shape: dict[tuple[int, ...], list[_Observed]] = defaultdict(list)
        for matrix, hessian in observed:
            by_shape[matrix.job.shape[-2:]].append((matrix, hessian))
        chosen: Chosen = {}
        for (n, k), alike in by_shape.items():
            step = max(_SOLVED_ELEMENTS // ((n + k) * k), 1)
            for some in (alike[start : start + step] for start in range(0, len(alike), step)):
                self._send("status", text=f"{self._status}: rounding {some[0][0].job.name}")
                problems = [self._problem(matrix, hessian, read) for matrix, hessian in some]
                chosen.update(zip((each.key for each, _ in some), solve(problems), strict=True))
        return chosen

    def _problem(self, matrix: _Matrix, hessian: Hessian, read: Reader) -> Problem:
        values, plain = read(matrix.job, matrix.number)
        for tensor, what in ((values, "values"), (hessian.total.trace(), "inputs")):
            if not tensor.isfinite().all():
                raise self._refusal(f"{matrix.job.name} has NaN or Inf among its {what}")
        return Problem(values, plain, hessian.total, hessian.tokens)

    def _put_back(self, layer: str, matrices: list[_Matrix], chosen: Chosen) -> None:
        """Gives the layer's weights the values of their codes."""
        whole = {}
        for each in (each for each in matrices if each.key in chosen):
            if each.job.is_whole:
                whole[each.job.name] = chosen[each.key]
                continue
            values, first = chosen[each.key].values(torch.float32), -each.job.start
            for stack in self._views(each.part.site, each.part.weight):
                view = stack[each.expert]
                if (low := max(first, 0)) < (high := min(first + len(view), len(values))):
                    view[low - first : high - first] = values[low:high]
                first += len(view)
        # transformers may split, join or reorder a checkpoint's matrices as it loads them.
        for site in self._plan.draft.sites:
            if whole and self._model.layer_of(site.name) == layer:
                for view, rows in self._origins_of(site):
                    if all(piece.name in whole for piece in rows.pieces):
                        pieces = (whole[name][start:stop] for name, _, start, stop in rows.pieces)
                        values = torch.cat([each.values(torch.float32) for each in pieces])
                        view.copy_(values if rows.order is None else values[rows.order])

    def _origins_of(self, site: Site) -> Iterator[tuple[Tensor, Rows]]:
        """Each of its matrices, and where that lies in the checkpoint."""
        for weight, experts in (self._plan.source.origins.site_rows(site) or {}).items():
            stacks = self._views(site, weight)
            for expert, matrix in enumerate(experts):
                yield from zip((stack[expert] for stack in stacks), matrix, strict=True)

    def _views(self, site: Site, weight: str) -> list[Tensor]:
        """The parameters whose rows the weight joins, each as [experts, n, k]."""
        views = []
        for name, n, k, transposed in site.layout.weights[weight]:
            parameter = self._model.model.get_parameter(f"{site.name}.{name}")
            views.append(parameter.view(-1, k, n).mT if transposed else parameter.view(-1, n, k))
        return views

    def _for_each(self, passes: list[Pass], step: Callable[[Pass], None], doing: str) -> None:
        for number, each in enumerate(passes, 1):
            self._send("status", text=f"{self._status}: {doing}, batch {number} of {len(passes)}")
            try:
                with _fast_and_repeatable():
                    step(each)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # Models miss their other inputs in all kinds of ways.
                cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
                raise self._refusal(f"run from text alone, it raises {cause}") from error

    def _report_unreached(self, reached: set[tuple[str, int]]) -> None:
        names = [
            job.name if len(job.shape) == 2 else f"{job.name}[{number}]"
            for job in self._plan.jobs
            for number in range(len(job.matrices))
            if (job.name, number) not in reached
        ]
        if names:
            shown = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")
            self._send("note", text=f"rounded plainly, as the text did not reach them: {shown}")

    def _refusal(self, cause: str) -> UnsupportedError:
        return UnsupportedError(
            f"{self._plan.source.folder} cannot be calibrated: {cause}; leave out --calibration to "
            "round it plainly"
        )


@contextlib.contextmanager
def _fast_and_repeatable() -> Iterator[None]:
    """FP32 GEMMs may round their factors to BF16, as serving does, and no sum uses atomics."""
    precision, mode = torch.get_float32_matmul_precision(), torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("warn")
    torch.set_float32_matmul_precision("medium")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(precision)
        torch.set_deterministic_debug_mode(mode)


def _runs(items: Iterable[_Item], size: Callable[[_Item], int], limit: int) -> list[list[_Item]]:
    """In order, in runs whose sizes add up to `limit` at most, or that are one item."""
    runs: list[list[_Item]] = []
    room = 0
    for item in items:
        if size(item) > room:
            runs.append([])
            room = limit
        runs[-1].append(item)
        room -= size(item)
    return runs
