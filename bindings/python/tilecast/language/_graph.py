"""What tracing records: a graph of matrices with NumPy's meaning, whose rows are open."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .._abi import PLAIN
from .._layout import ceil_div
from ..formats import Format
from ._dtypes import BOOL, EXACT, FLOAT, INT, bits_of, kind_of
from ._places import Place, here, refuse

MAX_DEPTH = 200
INT_TO_FLOAT = "arith.sitofp {0} : {t0} to {t}"
FLOAT_TO_INT = "arith.fptosi {0} : {t0} to {t}"


@dataclass(eq=False)
class Memory:
    """A tensor of the launch, seen as a matrix: an argument, a result or scratch memory."""

    name: str
    dtype: str
    columns: int
    #: Whether it has the kernel's rows. Otherwise it has one, or is `indexed` and has any number.
    by_row: bool
    #: The parameter's place in the signature.
    argument: int | None = None
    #: How many of the tensor's last axes make up its columns.
    axes: int = 1
    indexed: bool = False
    scratch: bool = False
    #: An attribute of its view, such as tile.accumulator.
    mark: str = ""
    #: For the scales or the columnwise data of a quantized result, which have that format's layout.
    format: Format | None = None
    part: str = "scale_inv"

    @property
    def has_cells(self) -> bool:
        """Whether a view can give one number of it to a whole domain: the dialect has those only
        of whole tensors, and not of i64. Other numbers are moved over a domain of width 1."""
        return self.by_row or self.indexed or (self.columns == 1 and self.dtype != "int64")

    @property
    def rows(self) -> "Number":
        return Number(f"{self.name}_rows", INT, self.argument, self.axes)


@dataclass(frozen=True)
class Number:
    """A run-time scalar of the launch."""

    name: str
    kind: str
    #: The parameter that gives it. With None, it is the number of the kernel's rows.
    argument: int | None = None
    #: If set, it is the number of rows of that parameter, with so many axes as its columns.
    axes: int | None = None


@dataclass(frozen=True, eq=False)
class Node:
    op: str
    kind: str
    columns: int
    by_row: bool
    inputs: tuple["Node", ...] = ()
    detail: Any = None
    #: The width of the domain that computes it directly, or 0 if any does.
    cover: int = 0
    #: The columns of that domain for each of its own.
    per: int = 1
    place: Place = field(default_factory=here)
    depth: int = field(init=False)
    #: Whether each row computes it, as the dialect does with some values that are the same in all.
    in_each_row: bool = field(init=False)

    def __post_init__(self) -> None:
        depth = 1 + max((each.depth for each in self.inputs), default=0)
        if depth > MAX_DEPTH:
            refuse(f"this chain of dependent operations is over the limit of {MAX_DEPTH}")
        object.__setattr__(self, "depth", depth)
        own = self.op in ("column_index", "codes") or (self.op == "load" and bool(self.inputs))
        own = own or (self.op == "reduce" and self.kind == INT)
        passes_on = self.op not in ("total", "raise", "number")
        inherited = passes_on and any(each.in_each_row for each in self.inputs)
        object.__setattr__(self, "in_each_row", self.by_row or own or inherited)


@dataclass(frozen=True)
class Store:
    memory: Memory
    start: int
    value: Node
    place: Place
    #: The row that each row goes to, for a scatter.
    index: Node | None = None

    @property
    def cover(self) -> int:
        if self.per != self.value.per and self.value.columns > 1:
            return self.value.columns
        return int(self.is_lone) or self.value.cover or (self.index.cover if self.index else 0)

    @property
    def per(self) -> int:
        """The columns of the domain for each that it writes. Pairs in a byte need one thread."""
        if self.value.columns == 1:
            return int(self.is_lone)
        return 1 if bits_of(self.memory.dtype) == 4 else self.value.per

    @property
    def is_lone(self) -> bool:
        """Whether it moves one number that only a domain of width 1 has a view of."""
        source = self.value.detail[0] if self.value.op == "load" else self.memory
        return self.value.columns == 1 and not (self.memory.has_cells and source.has_cells)

    @property
    def is_total(self) -> bool:
        """Whether the sum over all rows can go straight to its memory."""
        summed = self.value.inputs[0] if self.value.op == "round" else self.value
        rounds_once = summed is self.value or self.value.detail == self.memory.dtype
        to_vector = self.memory.dtype in PLAIN and not (self.memory.by_row or self.index)
        return summed.op == "total" and rounds_once and to_vector and not self.is_lone


def constant(number: float, kind: str) -> Node:
    return Node("constant", kind, 1, False, detail=number)


def load(memory: Memory, index: Node | None = None) -> Node:
    """All of its columns, and with an `index` the rows that this names."""
    kind, columns = kind_of(memory.dtype), memory.columns
    by_row, inputs = (index.by_row, (index,)) if index else (memory.by_row, ())
    return Node("load", kind, columns, by_row, inputs, (memory, 0), columns if columns > 1 else 0)


def parts_of(node: Node) -> list[tuple[int, Node]]:
    """What it was concatenated from, each with its first column."""
    parts = node.inputs if node.op == "concat" else (node,)
    starts = itertools.accumulate((part.columns for part in parts), initial=0)
    return list(zip(starts, parts, strict=False))


def stores_of(
    memory: Memory, start: int, value: Node, place: Place, index: Node | None = None
) -> list[Store]:
    return [Store(memory, start + at, part, place, index) for at, part in parts_of(value)]


def concat(nodes: Sequence[Node]) -> Node:
    parts = tuple(part for node in nodes for _, part in parts_of(node))
    if len(parts) == 1:
        return parts[0]
    columns, by_row = sum(part.columns for part in parts), any(part.by_row for part in parts)
    return Node("concat", parts[0].kind, columns, by_row, parts, cover=columns)


def cut(node: Node, start: int, stop: int) -> Node:
    columns = stop - start
    if columns == node.columns:
        return node
    if node.op == "concat":
        ranges = [(p, max(start - at, 0), min(stop - at, p.columns)) for at, p in parts_of(node)]
        return concat([cut(part, first, end) for part, first, end in ranges if first < end])
    if node.op == "load":
        memory, first = node.detail
        cover = columns if columns > 1 else 0
        return replace(node, columns=columns, detail=(memory, first + start), cover=cover)
    cover = min(stop * node.per, node.cover) - start * node.per if columns > 1 else node.cover
    return Node("slice", node.kind, columns, node.by_row, (node,), start, cover, node.per)


def pointwise(op: str, detail: str, kind: str, *inputs: Node) -> Node:
    """The inputs are equally wide, or have one column. Concatenations stay outermost."""
    widest = max(inputs, key=lambda each: (each.columns, each.cover))
    edges = sorted({at for each in inputs for at, _ in parts_of(each)} | {widest.columns})
    if len(edges) == 2:
        by_row = any(each.by_row for each in inputs)
        return Node(op, kind, widest.columns, by_row, inputs, detail, widest.cover, widest.per)
    pieces = [
        [cut(each, start, stop) if each.columns > 1 else each for each in inputs]
        for start, stop in itertools.pairwise(edges)
    ]
    return concat([pointwise(op, detail, kind, *piece) for piece in pieces])


def repeat(node: Node, times: int, columns: int) -> Node:
    """Repeats each column. The last may be repeated less often, to end at `columns`."""
    if columns == node.columns:
        return node
    per = node.per // times if node.columns > 1 and node.per % times == 0 else 1
    cover = node.cover if ceil_div(node.cover, per) == columns else columns * per
    return Node("repeat", node.kind, columns, node.by_row, (node,), times, cover, per)


def reduce(combiner: str, node: Node, block: int) -> Node:
    kind, columns = INT if combiner == "argmax" else FLOAT, ceil_div(node.columns, block)
    detail = combiner, block
    return Node("reduce", kind, columns, node.by_row, (node,), detail, node.cover, node.per * block)


def as_kind(node: Node, kind: str) -> Node:
    if node.kind == kind:
        return node
    if node.op == "constant" and kind != INT:
        return constant(float(node.detail) if kind == FLOAT else bool(node.detail), kind)
    if kind == BOOL:
        compare = "arith.cmpf une" if node.kind == FLOAT else "arith.cmpi ne"
        return pointwise("apply", compare + ", {0}, {1} : {t0}", kind, node, constant(0, node.kind))
    if node.kind == BOOL:
        name = "arith.uitofp" if kind == FLOAT else "arith.extui"
        return pointwise("apply", name + " {0} : {t0} to {t}", kind, node)
    if kind == FLOAT:
        return pointwise("apply", INT_TO_FLOAT, kind, node)
    rounded = pointwise("apply", "math.roundeven {0} : {t}", FLOAT, node)
    return pointwise("apply", FLOAT_TO_INT, kind, rounded)


def as_dtype(node: Node, dtype: str) -> Node:
    """What storing it as `dtype` and loading it again would give."""
    if dtype in (*EXACT.values(), "int64"):
        return as_kind(node, kind_of(dtype))
    return pointwise("round", dtype, kind_of(dtype), as_kind(node, FLOAT))
