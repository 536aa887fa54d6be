"""Lowers stores that share a width to one function of the `tile` dialect.

Each node is lowered for the columns that its user needs, so slices and repeats cost nothing: they
end up in the views. What the domain cannot compute is loaded from scratch memory, which an earlier
section fills.
"""

import ctypes
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .._layout import Layout, ceil_div
from ..formats import Format
from . import _graph as graph
from ._dtypes import BOOL, ELEMENTS, EXACT, FLOAT, INT, kind_of
from ._graph import FLOAT_TO_INT, INT_TO_FLOAT, Memory, Node, Number, Store
from ._places import Place, refuse

_CONVERT = "tile.convert {0} : {t0} -> {t}"
_SCALE_FIELDS = {
    "column-major": ", pad = [4, 1], transposed = true",
    "packed-ue8m0": ", pad = [4, 4], packing = words",
    "padded": ", pad = [{rows}, 4]",
    "swizzled-128x4": ", pad = [128, 4], packing = swizzled_128x4",
    "swizzled-8x4": ", pad = [8, 4], packing = swizzled_8x4",
}


class Recipe(NamedTuple):
    symbol: str
    codes: str
    scales: str
    #: The block that shares a scale. 0 is a whole axis.
    rows: int
    columns: int
    columnwise: bool = False


class Columns(NamedTuple):
    """Column c of the domain needs column start + c // per of a node, or start + c % wrap."""

    start: int = 0
    #: 0 if all need the same column.
    per: int = 0
    wrap: int = 0


class View(NamedTuple):
    memory: Memory
    rows: int
    columns: Columns
    #: The rows that it is gathered or scattered by.
    by: "Operation | None" = None


@dataclass(eq=False)
class Operation:
    #: {0} is the first operand, {t0} its type, {t} the result's, and {over} a reduction's block.
    text: str
    operands: tuple["Operation | View | Number", ...]
    place: Place
    #: Of its result, which has one element for each block of `rows` x `per`; 0 is a whole axis.
    element: str = ""
    rows: int = 0
    per: int = 0
    #: For tile.quantize, its second result.
    second: "Operation | None" = None


def float_literal(number: float) -> str:
    single = ctypes.c_float(float(number))
    if not math.isfinite(single.value):
        return f"0x{ctypes.c_uint32.from_buffer(single).value:08X}"
    mantissa, e, exponent = f"{single.value:.9g}".partition("e")
    return mantissa + ("" if "." in mantissa else ".0") + e + exponent


def identifier(name: str) -> str:
    return re.sub(r"\W|^\d", "_", name, flags=re.ASCII)[:64]


@dataclass
class Scratch:
    """The values that earlier sections must compute."""

    stores: list[Store] = field(default_factory=list)
    #: Copies of single numbers, which come after those, since they may read them.
    numbers: list[Store] = field(default_factory=list)
    _loads: dict[Node, Node] = field(default_factory=dict)

    def load(self, node: Node) -> Node:
        if node not in self._loads:
            dtype = EXACT[node.kind]
            memory = Memory("scratch", dtype, node.columns, node.in_each_row, scratch=True)
            is_copy = node.op == "load" and any(s.memory is node.detail[0] for s in self.stores)
            stores = self.numbers if is_copy else self.stores
            stores += graph.stores_of(memory, 0, node, node.place)
            self._loads[node] = graph.load(memory)
        return self._loads[node]


class Section:
    def __init__(self, stores: Sequence[Store], scratch: Scratch, has_rows: bool) -> None:
        self.width = max(1, *(store.cover for store in stores))
        self.place = self._place = stores[0].place
        self._scratch = scratch
        #: The rows that share an entry of a vector. A domain of one row can write one in place.
        self._vector_rows = 0 if has_rows else 1
        self._operations: dict[object, Operation] = {}
        self._lowered: dict[tuple[Node, Columns], Operation] = {}
        #: The narrow values that were widened, and the floats that were made integers.
        self._narrow: dict[Operation, Operation] = {}
        self._floats: dict[Operation, Operation] = {}
        #: The blocks that swaps work in, which no value's shape shows.
        self._swapped: set[int] = set()
        self.written: list[View] = []
        writes = [self._store(store) for store in stores]
        self.operations = self._ordered(self._exit(stores), writes)
        reads = [each for each in self.operations if each.element]
        self.read = list(dict.fromkeys(o for r in reads for o in r.operands if isinstance(o, View)))

    def count(self, columns: Columns) -> int:
        """How many columns of a node the domain needs."""
        return columns.wrap or (ceil_div(self.width, columns.per) if columns.per else 1)

    def may_update(self, view: View) -> bool:
        """Whether every read of a view is sure to come before the write of what it reads."""
        picked = any(o.text.startswith("tile.pick") and view in o.operands for o in self.operations)
        whole_rows = any(o.text.startswith("tile.reduce") and not o.per for o in self.operations)
        return view.rows == view.columns.per == 1 and (whole_rows or not picked)

    def _add(
        self, text: str, operands: Iterable[Operation | View | Number], *result: str | int
    ) -> Operation:
        """Gives the same operation for the same computation."""
        operands = tuple(operands)
        made = Operation(text, operands, self._place, *result)  # type: ignore[arg-type]
        return self._operations.setdefault((text, operands, result), made)

    def _like(self, text: str, element: str, *operands: Operation) -> Operation:
        rows, per = math.gcd(*(o.rows for o in operands)), math.gcd(*(o.per for o in operands))
        return self._add(
            text, [self._fit(each, rows, per) for each in operands], element, rows, per
        )

    def _fit(self, value: Operation, rows: int, per: int) -> Operation:
        """Broadcasts it until it is at least that fine."""
        rows, per = math.gcd(rows, value.rows), math.gcd(per, value.per)
        if (value.rows, value.per) == (rows, per):
            return value
        if value.text.startswith(("arith.constant", "tile.broadcast")):
            return self._add(value.text, value.operands, value.element, rows, per)
        return self._add("tile.broadcast {0} : {t0} -> {t}", [value], value.element, rows, per)

    def _literal(self, number: float, kind: str) -> Operation:
        if kind == INT and not -(2**31) <= number < 2**32:
            refuse(f"{number} does not fit the 32 bits that integers have", self._place)
        text = float_literal(number) if kind == FLOAT else str(int(number))
        text = str(bool(number)).lower() if kind == BOOL else text
        return self._add(f"arith.constant dense<{text}> : {{t}}", [], kind)

    def _with_int(self, name: str, value: Operation, number: int) -> Operation:
        return self._like(
            f"arith.{name} {{0}}, {{1}} : {{t}}", INT, value, self._literal(number, INT)
        )

    def _widen(self, raw: Operation, dtype: str) -> Operation:
        if raw.element in (FLOAT, INT):
            return raw
        value = as_float = self._like(_CONVERT, FLOAT, raw)
        if kind_of(dtype) == INT:
            value = self._like(FLOAT_TO_INT, INT, value)
            self._floats[value] = as_float
        elif dtype == "bool":
            text = "arith.cmpf une, {0}, {1} : {t0}"
            value = self._like(text, BOOL, value, self._literal(0, FLOAT))
        self._narrow[value] = self._narrow[as_float] = raw
        return value

    def _narrowed(self, value: Operation, dtype: str) -> Operation:
        element = _loaded_element(dtype)
        if value.element == element:
            return value
        if (raw := self._narrow.get(value)) and raw.element == element and dtype != "bool":
            return raw
        if value.element != FLOAT:
            text = INT_TO_FLOAT.replace("sitofp", "uitofp") if dtype == "bool" else INT_TO_FLOAT
            value = self._like(text, FLOAT, value)
        return self._like(_CONVERT, element, value)

    def _lower(self, node: Node, columns: Columns = Columns()) -> Operation:  # noqa: B008
        if node.columns == 1 or self.count(columns) == 1:
            columns = Columns(columns.start if node.columns > 1 else 0)
        if (node, columns) not in self._lowered:
            outer, self._place = self._place, node.place
            value = getattr(self, f"_lower_{node.op}")(node, columns)
            self._lowered[node, columns] = value or self._lower(self._scratch.load(node), columns)
            self._place = outer
        return self._lowered[node, columns]

    # Each of these gives None if this domain cannot compute those columns of the node.

    def _lower_concat(self, node: Node, columns: Columns) -> None:
        return None

    _lower_total = _lower_raise = _lower_concat

    def _lower_constant(self, node: Node, columns: Columns) -> Operation:
        return self._literal(node.detail, node.kind)

    def _lower_number(self, node: Node, columns: Columns) -> Operation:
        return self._add("tile.broadcast {0} : {t0} -> {t}", [node.detail], node.kind)

    def _lower_row_index(self, node: Node, columns: Columns) -> Operation:
        return self._add("tile.index rows : {t}", [], INT, 1, 0)

    def _lower_column_index(self, node: Node, columns: Columns) -> Operation | None:
        start, per, wrap = columns
        if per == 0:
            return self._literal(start, INT)
        if per > 1:
            return None
        index = self._add("tile.index columns : {t}", [], INT, 1, 1)
        index = self._with_int("remui", index, wrap) if wrap else index
        return self._with_int("addi", index, start) if start else index

    def _view(self, node: Node, columns: Columns) -> View:
        memory, start = node.detail
        index = self._fit(self._lower(node.inputs[0]), 1, 0) if node.inputs else None
        rows = 1 if node.in_each_row else self._vector_rows
        return View(memory, rows, columns._replace(start=start + columns.start), index)

    def _lower_load(self, node: Node, columns: Columns) -> Operation | None:
        view = self._view(node, columns)
        if (view.rows, columns.per) == (0, 0) and not view.memory.has_cells:
            if node.columns == 1:
                return None
            return self._lower(graph.cut(node, columns.start, columns.start + 1))
        result = _loaded_element(view.memory.dtype), view.rows, columns.per
        if view.by:
            text = "tile.gather {0}[{1} below {2}] : {t0}, {t1} -> {t}"
            raw = self._add(text, [view, view.by, view.memory.rows], *result)
        else:
            raw = self._add("tile.load {0} : {t0} -> {t}", [view], *result)
        return self._widen(raw, view.memory.dtype)

    def _lower_pick(self, node: Node, columns: Columns) -> Operation | None:
        if node.cover != self.width:
            return None
        view = self._view(node.inputs[0], Columns(0, 1))
        operands = view, self._fit(self._lower(node.inputs[1]), 1, 0)
        dtype = view.memory.dtype
        raw = self._add(
            "tile.pick {0}[{1}] : {t0}, {t1} -> {t}", operands, _loaded_element(dtype), 1
        )
        return self._widen(raw, dtype)

    def _lower_apply(self, node: Node, columns: Columns) -> Operation:
        # A comprehension would take one more frame for each link of a long chain.
        operands = list(map(self._lower, node.inputs, [columns] * len(node.inputs)))
        if node.detail == INT_TO_FLOAT and operands[0] in self._floats:
            return self._floats[operands[0]]
        return self._like(node.detail, node.kind, *operands)

    def _lower_round(self, node: Node, columns: Columns) -> Operation:
        value = self._lower(node.inputs[0], columns)
        return self._widen(self._narrowed(value, node.detail), node.detail)

    def _lower_slice(self, node: Node, columns: Columns) -> Operation:
        return self._lower(node.inputs[0], columns._replace(start=columns.start + node.detail))

    def _lower_repeat(self, node: Node, columns: Columns) -> Operation | None:
        first, offset = divmod(columns.start, node.detail)
        if offset + self.count(columns) <= node.detail:
            return self._lower(node.inputs[0], Columns(first))
        if offset or columns.wrap:
            return None
        return self._lower(node.inputs[0], Columns(first, columns.per * node.detail))

    def _lower_tile(self, node: Node, columns: Columns) -> Operation | None:
        period = node.inputs[0].columns
        offset = columns.start % period
        if offset + self.count(columns) <= period:
            return self._lower(node.inputs[0], columns._replace(start=offset))
        if offset or columns.per != 1 or columns.wrap % period:
            return None
        return self._lower(node.inputs[0], Columns(0, 1, period))

    def _lower_swap(self, node: Node, columns: Columns) -> Operation | None:
        run = node.detail
        if columns.per != 1 or columns.start % run or columns.wrap % run or self.width % run:
            return None
        self._swapped.add(run)
        value = self._fit(self._lower(node.inputs[0], columns), 0, 1)
        return self._like(f"tile.swap {{0}} by {run // 2} : {{t}}", node.kind, value)

    def _has_whole_blocks(self, node: Node, columns: Columns, block: int) -> bool:
        end = columns.start + self.count(columns)
        ends_well = end == node.columns or (end < node.columns and end % block == 0)
        return ends_well and not columns.wrap and columns.start % block == 0

    def _lower_reduce(self, node: Node, columns: Columns) -> Operation | None:
        (source,), (combiner, block) = node.inputs, node.detail
        start = columns.start * block
        if columns.per:
            per, uneven = divmod(columns.per, block)
        else:
            size = min(block, source.columns - start)
            per = source.per if ceil_div(self.width, source.per) == size else self.width // size
            # Stretching a row over a wider domain would load its elements one at a time.
            uneven = per != source.per or ceil_div(self.width, per) != size
        inner = Columns(start, per, columns.wrap)
        if uneven or not self._has_whole_blocks(source, inner, block):
            return None
        value = self._fit(
            self._lower(source, inner), *((1, 1) if combiner == "argmax" else (0, per))
        )
        text = f"tile.reduce {combiner} {{0}} over [1, {{over}}] : {{t0}} -> {{t}}"
        value = self._add(text, [value], node.kind, value.rows, columns.per)
        if combiner != "argmax":
            return value
        value = self._with_int("divui", value, per) if per > 1 else value
        return self._with_int("remui", value, block) if columns.per else value

    def _quantize(self, node: Node, columns: Columns) -> Operation | None:
        recipe = node.detail
        block = recipe.columns or (node.columns if recipe.rows else 1)
        if columns.per != 1 or not self._has_whole_blocks(node, columns, block):
            return None
        operands = [self._fit(self._lower(node.inputs[0], columns), 1, 1)]
        operands += map(self._amax, node.inputs[1:])
        words = " amax {1}" * (len(operands) > 1) + " columnwise" * recipe.columnwise
        text = f"tile.quantize @{recipe.symbol} {{0}}{words} : {{t0}} -> {{t}}, {{second}}"
        scales = Operation("", (), self._place, ELEMENTS[recipe.scales], *recipe[3:5])
        # Groups of two sizes differ only in their scales.
        key = text, *operands, recipe
        made = Operation(text, tuple(operands), self._place, ELEMENTS[recipe.codes], 1, 1, scales)
        scales.operands = (made,)
        self._operations.setdefault(key, made)
        self._operations.setdefault((key, "scales"), scales)
        return self._operations[key]

    def _amax(self, node: Node) -> Operation:
        """A recipe takes one for the whole domain, even if that has only one row."""
        if not (value := self._lower(node)).rows:
            return value
        view = View(self._scratch.load(node).detail[0], 0, Columns())
        return self._add("tile.load {0} : {t0} -> {t}", [view], FLOAT)

    def _lower_codes(self, node: Node, columns: Columns) -> Operation | None:
        whole = Columns(0, 1) if node.columns == self.width == 1 else columns
        codes = self._quantize(node, whole)
        return codes and self._widen(codes, node.detail.codes)

    def _lower_scales(self, node: Node, columns: Columns) -> Operation | None:
        source, block = node.inputs[0], node.per
        if columns.wrap or (columns.per != block and (columns.per or self.width > block)):
            return None
        codes = self._quantize(source, Columns(columns.start * block, 1))
        return codes and codes.second and self._widen(codes.second, source.detail.scales)

    def _store(self, store: Store) -> Operation:
        memory, node, self._place = store.memory, store.value, store.place
        columns = Columns(0, store.per)
        rows = 1 if memory.by_row or store.index else self._vector_rows
        operands: list[Operation | View | Number]
        if store.is_total:
            summed, rows = node.inputs[0] if node.op == "round" else node, 0
            value = self._fit(self._lower(summed.inputs[0], columns), 1, columns.per)
            text, index = "tile.total {0}, {1} : {t0} -> {t1}", None
        elif node.op == "raise" and memory.scratch:
            zero = graph.constant(0, FLOAT)
            self._scratch.stores.append(Store(memory, 0, zero, store.place))
            value = self._lower(node.inputs[0], Columns(0, node.inputs[0].per))
            text, index, rows = "tile.raise {0}, {1} : {t0} -> {t1}", None, 0
        else:
            lone = store.is_lone and node.op == "load" and self._lower_load(node, columns)
            value = lone or self._lower(node, columns)
            if value.rows and not (rows or memory.format):
                refuse(
                    "beside many rows, an output of one row cannot come from a gather, a strided "
                    "slice, column_index, argmax or quantize; compute it in a kernel of its own",
                    store.place,
                )
            rows = _rows_of_an_entry(memory.format, memory.part) if memory.format else rows
            value = self._narrowed(self._fit(value, rows, columns.per), memory.dtype)
            # One scale for a row that is no longer than its block.
            columns, rows = Columns(0, value.per), value.rows
            index = self._fit(self._lower(store.index), 1, 0) if store.index else None
            text = "tile.store {0}, {1} : {t0} -> {t1}"
        view = View(memory, rows, columns._replace(start=store.start), index)
        self.written.append(view)
        operands = [value, view]
        if index:
            text = "tile.scatter {0}, {1}[{2} below {3}] : {t0}, {t2} -> {t1}"
            operands += index, memory.rows
        return self._add(text, operands)

    def _exit(self, stores: Sequence[Store]) -> list[Operation]:
        """Skips the work for rows that a computed index, as from a row count, sends nowhere."""
        indices = {view.by for view in self.written}
        index = indices.pop()
        if indices or not index or (stores[0].index and stores[0].index.op == "load"):
            return []
        live = self._like("arith.cmpi sge, {0}, {1} : {t0}", BOOL, index, self._literal(0, INT))
        return [self._add("tile.exit_unless {0} : {t0}", [live])]

    def _ordered(self, exits: list[Operation], writes: list[Operation]) -> list[Operation]:
        """What the writes need. Rows are read first, to be in flight together, and arguments are
        written last, after all their reads."""
        everything = list(self._operations.values())

        def needed_by(roots: Iterable[Operation]) -> list[Operation]:
            live: set[object] = set(roots)
            for each in reversed(everything):
                if each in live:
                    live.update(each.operands)
            return [each for each in everything if each in live]

        loads = [
            each
            for each in needed_by(writes)
            if each.text.startswith(("tile.load", "tile.gather")) and each.rows == 1
        ]
        pairs = zip(writes, self.written, strict=True)
        last = [write for write, view in pairs if view.memory.argument is not None]
        rest = [each for each in needed_by(writes) if each not in last]
        # A tile that crosses to the columns is large, so registers hold only what is left to do.
        crossing = [each for each in rest if " columnwise " in each.text]
        early = [
            o for each in (*crossing, *last) for o in each.operands if isinstance(o, Operation)
        ]
        first = [*needed_by(exits), *needed_by(loads), *needed_by(early if crossing else [])]
        return list(dict.fromkeys([*first, *rest, *last]))

    def render(
        self,
        name: str,
        parameters: Sequence[View | Number],
        name_of: Callable[[Memory | Number], str],
        own_width: bool,
    ) -> list[tuple[str, Place]]:
        """The lines of the function, each with the author's line that it comes from."""
        operations = self.operations + [o.second for o in self.operations if o.second]
        views = [each for each in parameters if isinstance(each, View)]
        tile_rows = 2 * math.lcm(*(each.rows or 1 for each in operations))
        pers = [each.per for each in operations] + [view.columns.per for view in views]
        tile_columns = 2 * math.lcm(*self._swapped, *filter(None, pers))

        def extent(operation: Operation) -> int:
            return tile_columns // (operation.per or tile_columns)

        def type_of(item: Operation | View | Number) -> str:
            if not isinstance(item, Operation):
                return item.kind if isinstance(item, Number) else _view_type(item)
            return f"tensor<{tile_rows // (item.rows or tile_rows)}x{extent(item)}x{item.element}>"

        results = dict.fromkeys(each for each in operations if each.element)
        names: dict[object, str] = {each: f"%{at}" for at, each in enumerate(results)}
        users = {o: each.place for each in reversed(self.operations) for o in each.operands}
        lines = [(f"func.func @{identifier(name)}(", self.place)]
        for at, item in enumerate(parameters):
            names[item], marks = f"%{name_of(item.memory if isinstance(item, View) else item)}", []
            if isinstance(item, View):
                siblings = [view for view in views if view.memory is item.memory]
                names[item] += f".{siblings.index(item)}" if len(siblings) > 1 else ""
                marks += [item.memory.mark] if item.memory.mark else []
                if self.count(item.columns) != item.memory.columns:
                    marks.append(f"tile.first_column = {item.columns.start}")
            text = f"    {names[item]}: {type_of(item)}" + (
                f" {{{', '.join(marks)}}}" * bool(marks)
            )
            lines.append((text + ",)"[at + 1 == len(parameters)], users.get(item, self.place)))
        width = f", width = {self.width}" if own_width else ""
        domain = f"#tile.domain<tile = [{tile_rows}, {tile_columns}]{width}>"
        lines.append((f"    attributes {{tile.domain = {domain}, tile.free}} {{", self.place))
        for each in (each for each in self.operations if each.text):
            first = each.operands[0] if each.operands else None
            text = each.text.format(
                *(names[operand] for operand in each.operands),
                **{f"t{at}": type_of(operand) for at, operand in enumerate(each.operands)},
                t=type_of(each),
                second=each.second and type_of(each.second),
                over=isinstance(first, Operation) and extent(first) // extent(each),
            )
            defined = ", ".join(names[result] for result in (each, each.second) if result in names)
            lines.append((f"  {defined} = {text}" if defined else f"  {text}", each.place))
        return [*lines, ("  return", self.place), ("}", self.place)]


def _loaded_element(dtype: str) -> str:
    return INT if dtype == "int64" else ELEMENTS[dtype]


def _rows_of_an_entry(format: Format, part: str) -> int:
    return 1 if part == "columnwise_data" else Layout(format).block[part != "scale_inv"]


def _view_type(view: View) -> str:
    memory, (_, per, wrap) = view.memory, view.columns
    fields = "" if (view.rows, per) == (1, 1) else f", per = [{view.rows}, {per}]"
    if memory.format and memory.part != "scale_inv":
        # Turning column-major scales twice leaves them as the domain lies.
        lies_flat = (
            memory.part != "columnwise_data" and memory.format.scale_layout == "column-major"
        )
        fields += ", pad = [1, 4]" if lies_flat else ", transposed = true"
    elif memory.format:
        layout = _SCALE_FIELDS.get(memory.format.scale_layout, "")
        fields += layout.format(rows=1 if memory.dtype == "fp32" else 128)
    return f"!tile.view<{ELEMENTS[memory.dtype]}{fields}{f', wrap = {wrap}' if wrap else ''}>"
