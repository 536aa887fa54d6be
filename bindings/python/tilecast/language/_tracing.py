"""Runs a function on traced values, and writes the text of what it did."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .. import _abi
from . import _graph as graph
from ._arguments import Argument, Array, Parameter, Reference
from ._dtypes import FLOAT, bits_of
from ._functions import Quantized
from ._graph import Memory, Node, Number, Store
from ._lowering import Columns, Section, View, identifier
from ._places import Place, definition_of, refuse, showing_mistakes
from ._sections import sections_of
from ._traced import SEPARATOR, Result, Traced
from ._values import Value


@dataclass(frozen=True)
class Scalar:
    """A run-time number as tracing sees it."""

    kind: str


@dataclass(frozen=True)
class Alias:
    """The same tensor as an earlier parameter."""

    name: str


def place_of(function: Callable[..., object]) -> Place:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return definition_of(code) if code else Place(repr(function), 0)


def _row_sources(stores: Iterable[Store]) -> list[Memory]:
    memories = {store.memory: None for store in stores}
    pending = [node for store in stores for node in (store.value, store.index) if node]
    seen = set(pending)
    for node in pending:
        if node.op == "load":
            memories[node.detail[0]] = None
        fresh = [each for each in dict.fromkeys(node.inputs) if each not in seen]
        seen.update(fresh)
        pending += fresh
    return sorted((m for m in memories if m.by_row and m.argument is not None), key=_position)


def _position(item: Memory | Number) -> float:
    return float("inf") if item.argument is None else item.argument


class _Trace:
    def __init__(self, function: Callable[..., object], given: Mapping[str, object]) -> None:
        """Calls `function` with keywords: each Array and Scalar traced, and the rest as it is."""
        self.name, self.place = getattr(function, "__name__", "kernel"), place_of(function)
        self.arguments: list[Argument] = []
        values: dict[str, object] = {}
        for at, (name, x) in enumerate(given.items()):
            values[name] = values[x.name] if isinstance(x, Alias) else self._enter(name, at, x)
        with showing_mistakes():
            returned = function(**values)
        self.returns_tuple = isinstance(returned, tuple | list)
        self.returned = list(returned) if isinstance(returned, tuple | list) else [returned]
        self.returned = [] if returned is None else self.returned
        floats = [each.array for each in self.arguments if each.array.dtype in _abi.PLAIN]
        self.default_dtype = next((each.dtype for each in floats if each.shape), "fp32")
        self.stores: list[Store] = []

    def _enter(self, name: str, position: int, given: object) -> object:
        if isinstance(given, Scalar):
            return Value(
                Node("number", given.kind, 1, False, (), Number(name, given.kind, position))
            )
        if not isinstance(given, Array):
            return given
        self.arguments.append(Argument(name, position, given))
        # Neither a number nor what a GEMM supplies can be taken for memory to write.
        value = (Parameter if given.shape and not given.supplied else Reference)(self.arguments[-1])
        return Value(graph.repeat(value.node, *given.repeated)) if given.repeated else value

    def output(self, name: str, value: Value, **facts: Any) -> Memory:
        node = value.node
        dtype = value.stored or (self.default_dtype if node.kind == FLOAT else value.dtype)
        if bits_of(dtype) == 4 and node.columns % 2:
            refuse(f"{dtype} is stored in pairs, but there are {node.columns} columns", node.place)
        memory = Memory(name, dtype, node.columns, node.by_row or "mark" in facts, **facts)
        # A store rounds by itself.
        self.stores += graph.stores_of(memory, 0, node, node.place)
        return memory

    def result(self, name: str, value: object) -> Result:
        if isinstance(value, Value):
            return Result((self.output(name, value),), value.flat)
        if not isinstance(value, Quantized):
            refuse(
                f"the kernel returns a {type(value).__name__}, but must return traced values, "
                "results of quantize(), a tuple of those, or nothing",
                self.place,
            )
        laid_out = {part: {"format": value.format, "part": part} for part in value.parts}
        laid_out |= {"data": {}, "amax": {}}
        parts = [
            self.output(f"{name}_{part}", x, **laid_out[part]) for part, x in value.parts.items()
        ]
        return Result(tuple(parts), False, value.format, value.dtype or self.default_dtype)

    def finish(self, results: Sequence[Result], slot: bool = False) -> Traced:
        stores = self.stores + [store for each in self.arguments for store in each.stores()]
        if not stores:
            refuse("the kernel neither returns a value nor changes an argument", self.place)
        row_sources = _row_sources(stores)
        sections = sections_of(stores, slot or bool(row_sources))
        if slot and len(sections) > 1:
            refuse(
                "this needs a launch of its own, but here all must be computed at the output's "
                "width, in one pass",
                sections[0].place,
            )
        names: dict[Memory | Number, str] = {}

        def name_of(item: Memory | Number) -> str:
            name = identifier(item.name)
            while item not in names and name in names.values():
                name += "_"
            return names.setdefault(item, name)

        lines: list[tuple[str, Place]] = []
        for section in sections:
            lines += [(SEPARATOR, self.place)] if lines else []
            lines += section.render(self.name, self._parameters(section), name_of, not slot)
        cells = {memory for result in results if result.format for memory in result.memories}
        unwritten = [
            store
            for store in stores
            if not (store.memory.by_row or store.index or store.memory in cells)
        ]
        return Traced(
            text="".join(f"{line}\n" for line, _ in lines),
            places=(self.place, *(place for _, place in lines[1:])),
            widths=tuple(section.width for section in sections),
            tensors=tuple(item for item in names if isinstance(item, Memory)),
            scalars=tuple(item for item in names if isinstance(item, Number)),
            names=names,
            results=tuple(results),
            returns_tuple=self.returns_tuple,
            read=tuple(each.position for each in self.arguments if not each.is_written),
            written=tuple(each.position for each in self.arguments if each.is_written),
            changed=tuple({s.memory: None for s in stores if s.memory.argument is not None}),
            trailing={each.position: each.trailing for each in self.arguments if each.trailing},
            row_sources=tuple(row_sources),
            needs_rows=not all(store.is_total for store in unwritten),
            traffic=_traffic(sections),
        )

    def _parameters(self, section: Section) -> list[View | Number]:
        views = list(dict.fromkeys([*section.read, *section.written]))
        for each in (each for each in self.arguments if each.array.supplied):
            memory, per = each.memory(1), each.array.repeated[0] if each.array.repeated else 1
            whole = View(memory, 1, Columns(0, per))
            if any(view.memory is memory and view != whole for view in views):
                refuse(f"{each.name} can only be used whole, and not sliced or indexed", self.place)
            views += [] if whole in views else [whole]
        operands = [operand for each in section.operations for operand in each.operands]
        numbers = dict.fromkeys(each for each in operands if isinstance(each, Number))
        return [*sorted(views, key=lambda v: _position(v.memory)), *sorted(numbers, key=_position)]


def _traffic(sections: Sequence[Section]) -> tuple[float, float]:
    totals = [0.0, 0.0]
    for writes in (False, True):
        ranges: dict[Memory, set[tuple[int, int]]] = {}
        for section in sections:
            for view in section.written if writes else section.read:
                span = view.columns.start, view.columns.start + section.count(view.columns)
                ranges.setdefault(view.memory, set()).add(span)
        for memory in (each for each in ranges if not each.scratch):
            reached = 0
            for start, stop in sorted(ranges[memory]):
                columns, reached = max(stop - max(start, reached), 0), max(reached, stop)
                totals[not (memory.by_row or memory.indexed)] += columns * bits_of(memory.dtype) / 8
    return totals[0], totals[1]


def trace(function: Callable[..., object], given: Mapping[str, object]) -> Traced:
    """Traces a kernel. `given` has an Array, a Scalar or a constant for each parameter."""
    run = _Trace(function, given)
    names = [f"result{at}" if run.returns_tuple else "result" for at in range(len(run.returned))]
    return run.finish([*map(run.result, names, run.returned)])


def trace_alone(function: Callable[..., object], given: Mapping[str, object]) -> Traced:
    """Traces a kernel of one section, whose text leaves the width to the launch."""
    run = _Trace(function, given)
    return run.finish([run.result(f"result{at}", x) for at, x in enumerate(run.returned)], True)


def trace_slot(function: Callable[..., object], given: Mapping[str, object]) -> Traced:
    """Traces the one section that fills a slot of a GEMM, which supplies the first Arrays.

    The first value returned goes to the FP32 view marked tile.result, and any others to outputs.
    """
    run = _Trace(function, given)
    width = run.arguments[0].memory(1).columns
    first = run.returned[0] if run.returned else None
    if not isinstance(first, Value) or first.flat or first.node.columns != width:
        refuse(f"the function returns {first} first, but must return {width} columns", run.place)
    node = graph.as_kind(first.node, FLOAT)
    if node.op == "concat" or node.cover != width:
        refuse("the result must be computed column by column; use where() or swaps", node.place)
    memory = run.output("result", Value(node, "fp32"), mark="tile.result")
    extras = [run.result(f"result{at}", each) for at, each in enumerate(run.returned[1:], 1)]
    return run.finish([Result((memory,)), *extras], slot=True)
