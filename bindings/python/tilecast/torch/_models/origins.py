"""Finds where in a checkpoint each of a model's matrices lies.

transformers renames, joins, splits and permutes tensors as it loads them. Running its conversions
on the rows' numbers shows what becomes of each row, whatever the architecture.
"""

import copy
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    Concatenate,
    MergeModulelist,
    Transpose,
    WeightConverter,
    WeightRenaming,
    dot_natural_key,
    rename_source_key,
)
from transformers.pytorch_utils import Conv1D

from ...errors import FileError
from .._checkpoints.stored import Stored
from ..modules._layouts import Layout, Stack, layout_of
from ..modules._selection import Site
from .rows import Piece, Rows, SiteRows


def row_numbers(shape: Iterable[int], first: int = 0) -> Tensor:
    """Stands for a tensor of that shape. Two columns show whether a conversion cuts across rows."""
    *rows, _ = shape
    return torch.arange(2 * first, 2 * (first + math.prod(rows)), device="cpu").view(*rows, 2)


def numbers_in(converted: Tensor) -> Tensor | None:
    """Undoes row_numbers(), if the rows are still whole."""
    if converted.shape[-1:] != (2,):
        return None
    first, second = converted.reshape(-1, 2).unbind(1)
    return first // 2 if (first % 2 == 0).all() and (second == first + 1).all() else None


@dataclass
class Group:
    """The checkpoint's weights from which one conversion makes one or more parameters."""

    first_target: str
    converter: Any
    #: Names, and the converter's patterns that they match.
    sources: list[tuple[str, str]] = field(default_factory=list)
    #: Whether the conversion ends by swapping the last two axes, which `converter` leaves out.
    transposes: bool = False

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.sources]


def _targets(
    model: Any, names: Iterable[str], conversions: list[Any]
) -> Iterator[tuple[str, str, str]]:
    """Each name, the first parameter that it would go into, and the converter's pattern."""
    state, prefix = model.state_dict(), model.base_model_prefix
    renamings = [each for each in conversions if isinstance(each, WeightRenaming)]
    converters = [each for each in conversions if isinstance(each, WeightConverter)]
    for name in sorted(names, key=dot_natural_key):
        target, pattern = rename_source_key(name, renamings, converters, prefix, state)
        if target not in state and name in state:
            target, pattern = rename_source_key(name, [], [], prefix, state)
        yield name, target, pattern


def conversions_for(
    model: Any, names: Iterable[str], key_mapping: Mapping[str, str] | None = None
) -> list[Any]:
    """What leads from a checkpoint with those names to the model."""
    own = get_model_conversion_mapping(model, key_mapping)
    return [*own, *_conversions_of_separate_experts(model, names)]


def unplaced(model: Any, names: list[str]) -> list[str]:
    state, targets = model.state_dict(), _targets(model, names, conversions_for(model, names))
    return [name for name, target, _ in targets if target not in state]


def _is_conv1d(model: Any, parameter: str) -> bool:
    return isinstance(model.get_submodule(parameter.rpartition(".")[0]), Conv1D)


class Origins:
    def __init__(self, model: Any, weights: Mapping[str, Stored], conversions: list[Any]) -> None:
        """`model` is still unquantized, and may be on the meta device."""
        self.weights = dict(weights)
        #: By the names of the model's parameters and buffers.
        self.groups: dict[str, Group] = {}
        #: What the model has no place for.
        self.unplaced: list[str] = []
        self._config = model.config
        self._numbered: tuple[Group, dict[str, Tensor | None]] | None = None

        state = model.state_dict()
        # Conversions ask for parameters' shapes, even after our modules have replaced those.
        self._model = SimpleNamespace(get_parameter=state.__getitem__)
        converters = [each for each in conversions if isinstance(each, WeightConverter)]
        by_pattern = {pattern: each for each in converters for pattern in each.source_patterns}
        for name, target, pattern in _targets(model, weights, conversions):
            if target not in state:
                self.unplaced.append(name)
                continue
            if weights[name].OUT_BY_IN and _is_conv1d(model, target):
                self.weights[name] = weights[name].flip()
            if target not in self.groups:
                self.groups[target] = Group(target, copy.deepcopy(by_pattern.get(pattern)))
            self.groups[target].sources.append((name, pattern))
        for group in list(self.groups.values()):
            self._settle(group, state)

    def _settle(self, group: Group, state: Mapping[str, Tensor]) -> None:
        if group.converter is None:
            return
        *earlier, last = group.converter.operations
        like = state[group.first_target]
        if type(last) is Transpose and {last.dim0, last.dim1} == {like.ndim - 2, like.ndim - 1}:
            group.transposes = (
                not last.check_dims or self.weights[group.names[0]].shape != like.shape
            )
            group.converter.operations = earlier
            group.converter = group.converter if earlier else None
        elif len(group.converter.target_patterns) > 1 or "*" in group.converter.target_patterns[0]:
            made = self._convert(group, lambda stored: torch.empty(stored.shape, device="meta"))
            self.groups |= {name: group for name in made if name in state}

    def _convert(self, group: Group, stand_in: Callable[[Stored], Tensor]) -> dict[str, Tensor]:
        tensors = [stand_in(self.weights[name]) for name in group.names]
        if group.converter is None:
            return {group.first_target: tensors[0]}
        converter = copy.deepcopy(group.converter)
        for (name, pattern), tensor in zip(group.sources, tensors, strict=True):
            converter.add_tensor(group.first_target, name, pattern, tensor)
        try:
            made = converter.convert(group.first_target, model=self._model, config=self._config)
        except (RuntimeError, ValueError) as error:
            raise FileError(
                f"{group.names[0]} and its like do not make {group.first_target}: {error}"
            ) from error
        return {name: each[0] if isinstance(each, list) else each for name, each in made.items()}

    def values(self, parameter: str, dtype: torch.dtype, device: torch.device) -> Tensor:
        """The whole parameter, dequantized if need be."""
        group = self.groups[parameter]
        whole = self._convert(group, lambda stored: stored.whole(dtype, device).to(dtype))[
            parameter
        ]
        return (whole.mT if group.transposes else whole).contiguous()

    def site_rows(self, site: Site) -> SiteRows | None:
        """None if a matrix is missing, has another shape, or is made by cutting across rows."""
        rows: SiteRows = {}
        for weight, stacks in site.layout.weights.items():
            parts = [
                self._rows(f"{site.name}.{each.parameter}", each, site.layout.experts or 1)
                for each in stacks
            ]
            if None in parts:
                return None
            rows[weight] = [list(matrix) for matrix in zip(*parts, strict=True)]
        return rows

    def _rows(self, parameter: str, stack: Stack, experts: int) -> list[Rows] | None:
        group = self.groups.get(parameter)
        if group is None:
            return None
        transposed = group.transposes != stack.transposed
        count, width = (stack.k, stack.n) if transposed else (stack.n, stack.k)
        # Each matrix of each source, and the number of its first row.
        matrices, firsts = [], [0]
        for name in group.names:
            stored = self.weights[name]
            if len(stored.shape) < 2 or 0 in stored.shape or stored.shape[-1] != width:
                return None
            for start in range(0, math.prod(stored.shape[:-1]), stored.shape[-2]):
                matrices.append(Piece(name, stored, start, start + stored.shape[-2]))
                firsts.append(firsts[-1] + stored.shape[-2])
        numbers = self._numbers(group)[parameter]
        # LongCat has room for experts that never run, so there may be more.
        if numbers is None or len(numbers) % count or len(numbers) < experts * count:
            return None
        if experts == 1 and len(numbers) != count:
            return None
        bounds = torch.tensor(firsts, device="cpu")
        return [
            _gather(own, matrices, bounds, transposed) for own in numbers.split(count)[:experts]
        ]

    def _numbers(self, group: Group) -> dict[str, Tensor | None]:
        if self._numbered is None or self._numbered[0] is not group:
            counts = (math.prod(self.weights[name].shape[:-1]) for name in group.names)
            firsts = itertools.accumulate(counts, initial=0)
            try:
                made = self._convert(group, lambda stored: row_numbers(stored.shape, next(firsts)))
            except FileError:
                made = {}
            numbers = {name: numbers_in(each) for name, each in made.items()}
            self._numbered = group, defaultdict(lambda: None, numbers)
        return self._numbered[1]


def _gather(numbers: Tensor, matrices: list[Piece], firsts: Tensor, transposed: bool) -> Rows:
    homes = torch.bucketize(numbers, firsts, right=True) - 1
    pieces, order, done = [], torch.empty_like(numbers), 0
    for home in dict.fromkeys(homes.unique_consecutive().tolist()):
        own = numbers[homes == home] - firsts[home]
        low, high = int(own.min()), int(own.max()) + 1
        name, stored, start, _ = matrices[home]
        pieces.append(Piece(name, stored, start + low, start + high))
        order[homes == home] = own - low + done
        done += high - low
    in_order = done == len(order) and torch.equal(order, torch.arange(done, device="cpu"))
    name, stored, start, stop = pieces[0]
    if transposed and in_order and len(pieces) == 1 and stop - start == stored.shape[-2]:
        matrix, rows = start // stored.shape[-2], stored.shape[-1]
        return Rows([Piece(name, stored.flip(), matrix * rows, (matrix + 1) * rows)])
    return Rows(pieces, None if in_order else order, transposed)


def _conversions_of_separate_experts(model: Any, names: Iterable[str]) -> list[Any]:
    """Quantizing tools store each expert as linear layers, even where transformers stacks them."""
    if not any(re.search(r"\.experts\.\d+\.gate_proj\.weight$", name) for name in names):
        return []
    layouts = (
        layout_of(module) for name, module in model.named_modules() if name.endswith(".experts")
    )
    layout = next((each for each in layouts if isinstance(each, Layout)), None)
    if layout is None or not layout.gate_in_halves:
        return []
    last = [Transpose(1, 2)] * layout.stacks[0].transposed
    gate, up, down = (rf"\.experts.*.{name}_proj.weight" for name in ("gate", "up", "down"))
    return [
        WeightConverter(
            [gate, up], r"\.experts.gate_up_proj", [MergeModulelist(0), Concatenate(1), *last]
        ),
        WeightConverter(down, r"\.experts.down_proj", [MergeModulelist(0), *last]),
    ]
