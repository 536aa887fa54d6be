"""Tensors that a kernel is given, which unlike computed values can be written and indexed."""

import math
from dataclasses import dataclass
from typing import Any

from . import _graph as graph
from ._dtypes import INT
from ._graph import Memory, Node, Store
from ._places import Place, here, refuse
from ._values import Operand, Value, as_value, column_index, columns_of, range_of, stretched, where


@dataclass(frozen=True)
class Array:
    """A tensor as tracing sees it. Its leading extents may be symbolic."""

    dtype: str
    shape: tuple[int, ...]
    #: Whether its leading axes are all 1, and broadcast over the other tensors' rows.
    shared: bool = False
    #: Whether a GEMM supplies it. Its one view is then declared even if it is not used.
    supplied: bool = False
    #: An attribute for its view.
    mark: str = ""
    #: If set, the function gets it with each column repeated so often, to this many columns.
    repeated: tuple[int, int] | None = None


class Argument:
    """What one trace has learnt about a tensor, and done to it."""

    def __init__(self, name: str, position: int, array: Array) -> None:
        self.name, self.position, self.array = name, position, array
        #: The last extents, as far as the trace depends on them.
        self.trailing: tuple[int, ...] = ()
        self.memories: dict[tuple[int, bool], Memory] = {}
        self._written: Memory | None = None
        self._contents: Node | None = None
        self._place = Place("", 0)
        self._scatters: list[Store] = []

    def extents(self, axes: int) -> tuple[int, ...]:
        shape = self.array.shape
        extents = tuple(int(each) for each in shape[len(shape) - axes :])
        self.trailing = max(self.trailing, extents, key=len)
        return extents

    def memory(self, axes: int, indexed: bool = False) -> Memory:
        if (axes, indexed) not in self.memories:
            array, columns = self.array, math.prod(self.extents(axes))
            if columns == 0:
                refuse(f"{self.name} has shape {list(array.shape)}, but needs at least one column")
            by_row = len(array.shape) > axes and not (indexed or array.shared)
            facts = self.name, array.dtype, columns, by_row, self.position, axes, indexed
            self.memories[axes, indexed] = Memory(*facts, mark=array.mark)
        return self.memories[axes, indexed]

    def _check_access(self, memory: Memory, scatters: bool = False) -> None:
        if self._written and (self._written is not memory or memory.indexed != scatters):
            refuse(
                f"{self.name} was written on line {self._place.line}, so it cannot now be indexed "
                "or used in another shape; use the value that was written"
            )

    def read(self, memory: Memory, index: Node | None = None) -> Node:
        self._check_access(memory)
        return self._contents or graph.load(memory, index)

    def write(self, memory: Memory, found: range, value: Value, index: Node | None = None) -> None:
        self._check_access(memory, scatters=index is not None)
        if self.array.supplied:
            refuse(f"{self.name} is not in memory, so it cannot be written; return the new value")
        if value.node.by_row and not (memory.by_row or index):
            refuse(f"{self.name} has one row, so it cannot be written with a value for each row")
        old = self._contents or graph.load(memory, index)
        if value.block > 1 and value.node.columns < len(found):
            value = Value(stretched(value, Value(graph.cut(old, 0, len(found)))))
        if value.node.columns not in (1, len(found)) or (value.flat and len(found) > 1):
            refuse(f"{value} cannot be written to {len(found)} columns of {self.name}")
        node = graph.as_dtype(value.node, memory.dtype)
        node = graph.repeat(node, len(found), len(found))
        start, stop, step = found.start, found[-1] + 1, found.step
        if step > 1 and len(found) > 1:
            start, stop = start // step * step, min((found[-1] // step + 1) * step, memory.columns)
            kept = Value(graph.cut(old, start, stop))
            spread = Value(graph.repeat(node, step, stop - start))
            node = where(column_index(kept) % step == found.start % step, spread, kept).node
        self._written, self._place = memory, here()
        if index:
            self._scatters += graph.stores_of(memory, start, node, self._place, index)
            return
        before = [graph.cut(old, 0, start)] if start else []
        after = [graph.cut(old, stop, memory.columns)] if stop < memory.columns else []
        self._contents = graph.concat([*before, node, *after])

    def stores(self) -> list[Store]:
        if not (self._written and self._contents):
            return self._scatters
        stores = graph.stores_of(self._written, 0, self._contents, self._place)
        return [s for s in stores if s.value.op != "load" or s.value.detail != (s.memory, s.start)]

    @property
    def is_written(self) -> bool:
        return self._written is not None


class Reference(Value):
    """An argument, or a run of its columns. Like NumPy's views, it shows later writes."""

    def __init__(self, argument: Argument, axes: int | None = None, run: range | None = None):
        self._argument, self._run = argument, run
        self._reshaped = axes is not None
        self._axes = min(len(argument.array.shape), 1) if axes is None else axes
        self.stored, self.flat, self.block, self._blocked = argument.array.dtype, False, 1, 0

    @property
    def node(self) -> Node:
        node = self._argument.read(self._argument.memory(self._axes))
        return graph.cut(node, self._run.start, self._run.stop) if self._run else node

    def _rows(self) -> Value:
        # It may be a table, whose rows are not the kernel's.
        return Value(Node("number", INT, 1, False, (), self._argument.memory(self._axes).rows))

    def as_column(self) -> Value:
        return Reference(self._argument, 0) if self._run is None else super().as_column()

    def as_index(self) -> Node:
        return Value.as_index(self if self._run or self._reshaped else self.as_column())

    def reshape(self, rows: int, columns: int) -> Value:
        argument, shape = self._argument, self._argument.array.shape
        if rows == -1 and self._run is None:
            for axes in range(1, len(shape)):
                if math.prod(argument.extents(axes)) == columns:
                    return Reference(argument, axes)
        refuse(
            f"{argument.name} has shape {list(shape)}, so it cannot become [{rows}, {columns}]: "
            "the rows must be -1, and the columns the product of its last axes"
        )

    def _columns(self, memory: Memory, key: Any) -> range:
        run = self._run or range(memory.columns)
        found = range_of(key, len(run))
        return run[found.start : found.stop : found.step]

    def _indexed(self, key: Any, width: int | None = None) -> tuple[Memory, range, Node] | None:
        """For table[rows] and table[rows, columns]."""
        rows, columns = key if isinstance(key, tuple) and len(key) == 2 else (key, slice(None))
        if not isinstance(rows, Value):
            return None
        argument, rank = self._argument, len(self._argument.array.shape)
        if rank > 2 and not self._reshaped and self._run is None and width and rows is key:
            paged = self.reshape(-1, width)
            return paged._indexed(key) if isinstance(paged, Reference) else None
        if rank == 0 or (rank > 2 and not self._reshaped):
            refuse(f"{argument.name} has {rank} axes, so index its reshape(-1, columns)")
        if rank == 1 and self._run:
            refuse(f"a slice of the vector {argument.name} cannot be indexed; add to the index")
        memory = argument.memory(min(self._axes, rank - 1), indexed=True)
        return memory, self._columns(memory, columns), rows.as_index()

    def __getitem__(self, key: Any) -> Value:
        if indexed := self._indexed(key):
            memory, found, index = indexed
            rows = Value(self._argument.read(memory, index), self.stored)
            return rows[..., found.start : found.stop : found.step]
        columns = columns_of(key)
        if isinstance(columns, slice):
            found = self._columns(self._argument.memory(self._axes), columns)
            if found.step == 1:
                return Reference(self._argument, self._axes if self._reshaped else None, found)
        return super().__getitem__(key)

    def __setitem__(self, key: Any, value: Operand) -> None:
        value = as_value(value)
        if indexed := self._indexed(key, value.node.columns):
            memory, found, index = indexed
            return self._argument.write(memory, found, value, index)
        columns = columns_of(key)
        if columns is None:
            return self.as_column().__setitem__(..., value)
        memory = self._argument.memory(self._axes)
        self._argument.write(memory, self._columns(memory, columns), value)
