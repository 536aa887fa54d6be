"""A traced kernel: its text, and how a call's arguments become those of a launch."""

import contextlib
import functools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from .. import _native
from .._layout import Layout, Part, Shape
from ..errors import Error
from ..formats import Format
from ._dtypes import INT, library_dtype
from ._graph import Memory, Number
from ._places import Place, refuse

SEPARATOR = "// -----"
_STAGES = {"thread": 2, "cuda": 3, "ptx": 4}
#: A call's tensors, or anything with their shapes, and its numbers: by position in the signature.
Given = Mapping[int, Any]


class Result(NamedTuple):
    """What the caller gets for one returned value."""

    #: One, or the parts of a quantized tensor: each direction's data and scales, and any amax.
    memories: tuple[Memory, ...]
    #: Whether its last axis is dropped.
    flat: bool = False
    format: Format | None = None
    #: Of the values that were quantized.
    dtype: str = ""


@dataclass(frozen=True, eq=False)
class Traced:
    text: str
    #: For each line of the text, the author's. The first is the function's own.
    places: tuple[Place, ...]
    #: Of the sections.
    widths: tuple[int, ...]
    #: What a launch takes, in order, and the names that the text gives them.
    tensors: tuple[Memory, ...]
    scalars: tuple[Number, ...]
    names: Mapping[Memory | Number, str]
    results: tuple[Result, ...]
    returns_tuple: bool
    #: The positions of the arguments that are tensors and are only read, and that are written.
    read: tuple[int, ...]
    written: tuple[int, ...]
    #: The views of arguments that sections store to.
    changed: tuple[Memory, ...]
    #: The last extents of each argument, as far as the text depends on them.
    trailing: Mapping[int, Shape]
    #: The arguments whose leading axes are the kernel's rows.
    row_sources: tuple[Memory, ...]
    #: Whether an output without rows would be left unwritten by a launch over none.
    needs_rows: bool
    #: The least that must be read and written: for each row, and once.
    traffic: tuple[float, float]

    def suits(self, shapes: Mapping[int, Shape]) -> bool:
        return all(shapes[at][-len(last) :] == last for at, last in self.trailing.items())

    def leading(self, given: Given) -> Shape:
        """The extents of the kernel's rows."""
        shapes = [(each.name, leading_of(each, given)) for each in self.row_sources]
        first, leading = shapes[0] if shapes else ("", ())
        for name, shape in shapes:
            if shape != leading and _squeezed(shape) != _squeezed(leading):
                self.refuse(
                    f"{name} has {list(shape)} rows, but {first} has {list(leading)}. Only a "
                    "single row broadcasts, and one number for each row needs [..., None]"
                )
        if self.needs_rows and 0 in leading:
            self.refuse(f"{first} has no rows, but is needed for an output that has none either")
        for result in self.results:
            if result.format and len(leading) > 1:
                block = Layout(result.format).block[0]
                if block and leading[-1] % block and math.prod(leading[:-1]) > 1:
                    self.refuse(f"blocks of {block} rows would span the matrices of {first}")
        return leading

    def numbers(self, given: Given, rows: int) -> list[float]:
        numbers = []
        for each in self.scalars:
            number = rows if each.argument is None else given[each.argument]
            if each.axes is not None:
                number = math.prod(given[each.argument or 0].shape[: -each.axes or None])
            if each.kind == INT and not -(2**31) <= number < 2**31:
                self.refuse(f"{each.name} is {number}, but integers have 32 bits")
            numbers.append(float(number))
        return numbers

    def matrix(self, memory: Memory, given: Given, rows: int) -> Part:
        """The dtype and shape that the library is told."""
        if memory.format:
            width = next(r.memories[0].columns for r in self.results if memory in r.memories)
            dtype, shape = Layout(memory.format).parts((rows, width))[memory.part]
            # Packed scales are words to the caller, and bytes to their view.
            return Part(memory.dtype, (*shape[:-1], shape[-1] * (4 if dtype == "int32" else 1)))
        if memory.indexed:
            rows = math.prod(leading_of(memory, given))
        rows = rows if memory.by_row or memory.indexed else 1
        return Part(library_dtype(memory.dtype), (rows, memory.columns))

    def refuse(self, reason: str) -> NoReturn:
        refuse(reason, self.places[0])

    @contextlib.contextmanager
    def explained(self, only_its_own: bool = False) -> Iterator[None]:
        """Makes the library's errors show the author's line: all, or those that name the text."""
        try:
            yield
        except Error as error:
            reason, place = str(error), self.places[0]
            if only_its_own and not re.search(r"line \d+, column|%\w", reason):
                raise
            if found := re.search(r"line (\d+), column \d+: (.*)", reason, re.DOTALL):
                place = self._place_of(found[1])
                reason = re.sub(
                    r"line (\d+)", lambda n: f"line {self._place_of(n[1]).line}", found[2]
                )
            reason = re.sub(r"^tilecast_program_\w+: |%(\w+)\.data", r"\1", reason)
            raise type(error)(place.explain(reason)) from None

    def _place_of(self, line: str) -> Place:
        return self.places[min(int(line), len(self.places)) - 1]

    @functools.cached_property
    def program(self) -> _native.Program:
        with self.explained():
            return _native.Program(self.text)

    def emit(self, stage: str) -> str:
        parts, skipped = [], 0
        for text, width in zip(self.text.split(SEPARATOR), self.widths, strict=True):
            with self.explained():
                # The blank lines keep the numbers that errors give.
                section = _native.Program("\n" * skipped + text)
                parts.append(section.emit(f"width={width}", _STAGES[stage]))
            skipped += text.count("\n")
        return "\n".join(parts)

    def exported(self) -> str:
        lines = [f"// Launch over ROWS rows, at width {self.widths[0]}, with these in order:"]
        for memory in self.tensors:
            rows = "ROWS" if memory.by_row else "1"
            rows = self.names[memory.rows] if memory.indexed else rows
            shape = f"[{rows}, {memory.columns}]"
            shape = f"{memory.part} of {memory.format}" if memory.format else shape
            written = memory in self.changed or memory.argument is None
            use = "scratch" if memory.scratch else "written" if written else "read"
            lines.append(f"//   tensor {self.names[memory]}: {memory.dtype} {shape}, {use}")
        lines += [f"//   scalar {self.names[each]}: {each.kind}" for each in self.scalars]
        return "\n".join([*lines, self.text])


def leading_of(memory: Memory, given: Given) -> Shape:
    return tuple(given[memory.argument or 0].shape[: -memory.axes or None])


def _squeezed(leading: Shape) -> Shape:
    """[tokens, 1, dim] has one head, and so as many rows as [tokens, heads * dim]."""
    return _squeezed(leading[:-1]) if leading[-1:] == (1,) else leading


def stored_shape(memory: Memory, leading: Sequence[int], flat: bool, columns: int) -> Shape:
    return (*(leading if memory.by_row else ()), *([] if flat else [columns]))
