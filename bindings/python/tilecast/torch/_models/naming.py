"""The names and the convention under which a model's quantized weights are written."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import PrefixChange, revert_weight_conversion

from ...formats import Format
from .._checkpoints.convention import Contents, Convention
from .._checkpoints.encoded import FP8_BLOCK, GROUP_SIZES, Encoded, dividing_group
from .._checkpoints.modelopt import ModelOpt
from ..modules._selection import Site
from ..modules._weights import quantize_weight
from .origins import numbers_in, row_numbers, unplaced
from .rehearsal import Failure, rehearse


class Part(NamedTuple):
    """A weight of the checkpoint: some rows of one expert's matrix, or a stack of all of them."""

    name: str
    format: Format
    site: Site
    weight: str
    #: None for a stack.
    expert: int | None
    start: int
    stop: int

    @property
    def experts(self) -> Sequence[int]:
        return range(self.site.layout.experts or 1) if self.expert is None else [self.expert]

    @property
    def shape(self) -> tuple[int, int]:
        """Of each matrix."""
        return self.stop - self.start, self.site.layout.shape(self.weight)[1]


class Names:
    """Gives tensors of a model the names and forms that its checkpoints have."""

    def __init__(self, plain: Any) -> None:
        conversions = get_model_conversion_mapping(plain, add_legacy=False)
        kept = [each for each in conversions if not isinstance(each, PrefixChange)]
        self._plain = plain
        self._model = SimpleNamespace(
            _weight_conversions=kept, config=plain.config, get_parameter=plain.get_parameter
        )

    def revert(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        return dict(revert_weight_conversion(self._model, tensors))

    def module(self, name: str) -> str:
        """Its name in checkpoints."""
        (key,) = self.revert({f"{name}._": torch.empty(0, device="meta")})
        return key.removesuffix("._")

    def linear_parts(self, site: Site, format: Format) -> list[Part] | None:
        """The site's matrices as the weights of linear layers, if a checkpoint can have them so."""
        layout, parts = site.layout, []
        if layout.kind == "dense":
            return separate_parts(self._plain, self.module(site.name), site, format)
        for weight, (stack, *more) in layout.weights.items():
            if more or stack.transposed:
                return None
            numbers = row_numbers(filter(None, (layout.experts, stack.n, stack.k)))
            try:
                converted = self.revert({f"{site.name}.{stack.parameter}": numbers})
            except (RuntimeError, ValueError):  # The conversion needs other parameters too.
                return None
            for name, each in converted.items():
                rows = numbers_in(each) if each.ndim == 2 and name.endswith(".weight") else None
                if rows is None or not (rows.diff() == 1).all():
                    return None
                expert, start = divmod(int(rows[0]), stack.n)
                parts.append(Part(name, format, site, weight, expert, start, start + len(rows)))
        return parts

    def stacked_parts(self, site: Site, format: Format) -> list[Part]:
        return _whole_parts(self.module(site.name), site, format)


def native_parts(site: Site, format: Format) -> list[Part]:
    return _whole_parts(site.name, site, format)


def _whole_parts(module: str, site: Site, format: Format) -> list[Part]:
    layout = site.layout
    expert = 0 if layout.experts is None else None
    return [
        Part(f"{module}.{w}", format, site, w, expert, 0, layout.shape(w)[0])
        for w in layout.weights
    ]


def separate_parts(plain: Any, module: str, site: Site, format: Format) -> list[Part]:
    """Stacked experts as linear layers, as loaders of quantized checkpoints take them; or none."""
    layout, experts = site.layout, plain.get_submodule(site.name)
    usual = [stack.parameter for stack in layout.stacks] == ["gate_up_proj", "down_proj"]
    if (
        not (usual and layout.gate_in_halves and module.endswith(".experts"))
        or len(list(experts.parameters())) > 2
    ):
        return []
    hidden, inner = site.layout.shape("down_proj")
    spans = {
        "gate_proj": ("gate_up_proj", 0, inner),
        "up_proj": ("gate_up_proj", inner, 2 * inner),
        "down_proj": ("down_proj", 0, hidden),
    }
    return [
        Part(f"{module}.{expert}.{name}.weight", format, site, weight, expert, start, stop)
        for expert in range(site.layout.experts or 0)
        for name, (weight, start, stop) in spans.items()
    ]


def takes_gpt_oss_convention(plain: Any, site: Site, format: Format) -> bool:
    return (
        format.name == "mxfp4"
        and plain.config.model_type == "gpt_oss"
        and site.layout.kind == "experts"
    )


def dividing_block(parts: Iterable[Part], *, cut: bool = False) -> int:
    """The largest that leaves no partial block after a whole one, which transformers misreads.

    With `cut`, blocks were made across the parts of a weight, so it also divides where they start.
    """
    blocked = [part for part in parts if part.format.name == "fp8-block"]
    extents = {extent for part in blocked for extent in part.shape}
    starts = {part.start for part in blocked if cut}
    # On a GPU, it joins the scales of the parts of a weight as it does their rows.
    starts |= {p.shape[0] for p in blocked if p.shape != p.site.layout.shape(p.weight)}
    return next(
        block
        for block in (FP8_BLOCK, 64, 32, 16, 8)
        if all(each <= block or each % block == 0 for each in extents)
        and all(each % block == 0 for each in starts)
    )


def largest_group(parts: Iterable[Part]) -> int:
    """The largest size of INT4's groups that leaves no short one."""
    widths = (part.shape[1] for part in parts if part.format.name == "int4")
    return dividing_group(widths) or GROUP_SIZES[-1]


@dataclass
class Draft:
    """A checkpoint, before any of it is written."""

    plain: Any
    convention: Convention
    parts: list[Part]
    sites: list[Site]
    #: The other tensors that the model reads, on the meta device.
    others: dict[str, Tensor]
    #: The model's names of what the checkpoint lacks in any case.
    absent: set[str] = field(default_factory=set)
    #: Weights that the model does not know: formats of the quantized ones, and None.
    strays: dict[str, Format | None] = field(default_factory=dict)
    #: Of INT4's scales, by site, where they are not in the model's dtype.
    scale_dtypes: dict[str, torch.dtype] = field(default_factory=dict)

    @cached_property
    def settings(self) -> dict[str, Any]:
        contents = Contents({part.name: part.format for part in self.parts})
        contents.formats |= {name: format for name, format in self.strays.items() if format}
        contents.modules = {
            name.rpartition(".")[0]: format for name, format in contents.formats.items()
        }
        formats = {part.site.name: part.format for part in self.parts}
        # Sites that are cut from one weight have one part between them.
        contents.modules |= {
            name: formats.get(site.name, self.parts[0].format)
            for site in self.sites
            for name in site.names
        }
        for name, module in self.plain.named_modules(remove_duplicate=False):
            if isinstance(module, nn.Linear) or name.endswith(".experts"):
                contents.ignored.add(name)
        matrices = [name for name, each in self.others.items() if each.ndim == 2]
        matrices += [name for name, format in self.strays.items() if format is None]
        contents.ignored.update(
            name.removesuffix(".weight") for name in matrices if name.endswith(".weight")
        )
        contents.ignored.update(
            name[: name.index(".experts.")] + ".experts"
            for name in [*self.others, *self.strays]
            if ".experts." in name
        )
        # A list of experts that are linear layers is not itself a layer.
        holders = {name.rsplit(".", depth)[0] for name in contents.modules for depth in range(4)}
        contents.ignored -= holders
        return self.convention.settings(contents)

    def layout(self, part: Part) -> dict[str, Tensor]:
        """Its tensors, on the meta device."""
        stack = [len(part.experts)] * (part.expert is None)
        dtype = self.scale_dtypes.get(part.site.name, self.plain.dtype)
        shape = (*stack, *part.shape)
        return layout_of_weight(self.convention, part.name, part.format, shape, dtype)

    def failure(self) -> Failure | None:
        """What plain transformers would get wrong."""
        tensors = dict(self.others)
        for part in self.parts:
            own = self.layout(part)
            if twice := tensors.keys() & {part.name, *own}:
                return Failure(f"{min(twice)} would hold the rows of several layers")
            tensors |= own
        return rehearse(self.plain, self.settings, tensors, self.absent)

    def safe_for_transformers(self) -> "Draft | None":
        """Itself, if transformers reads it rightly; or a standard one that it refuses."""
        if unplaced(self.plain, [part.name for part in self.parts]):
            return None
        if self.failure() is None:
            return self
        if all(part.format.name == "nvfp4" for part in self.parts):
            draft = dataclasses.replace(self, convention=ModelOpt())
            failure = draft.failure()
            if failure and failure.refuses and "mismatch" in failure.cause:
                return draft
        return None


def layout_of_weight(
    convention: Convention, name: str, format: Format, shape: tuple[int, ...], dtype: torch.dtype
) -> dict[str, Tensor]:
    """`dtype` is that of the values, which INT4's scales have too."""
    layout = _layout(convention, format, shape, dtype)
    return {name + ending: each for ending, each in layout.items()}


@lru_cache(maxsize=256)
def _layout(
    convention: Convention, format: Format, shape: tuple[int, ...], dtype: torch.dtype
) -> dict[str, Tensor]:
    *stack, n, k = shape
    rows = Encoded.of(quantize_weight(torch.empty(n, k, dtype=dtype, device="meta"), format, None))
    parts = convention.row_parts("", rows, format) | convention.matrix_parts("", rows, format, n)
    return {ending: each.new_empty((*stack, *each.shape)) for ending, each in parts.items()}
