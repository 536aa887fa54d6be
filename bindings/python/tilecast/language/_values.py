"""Traced values, with NumPy's operators and broadcasting."""

from __future__ import annotations

import functools
import itertools
import math
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

from . import _graph as graph
from ._dtypes import BOOL, EXACT, FLOAT, INT, bits_of, dtype_name
from ._graph import Node, Number
from ._places import refuse

#: FP32 holds the numbers between these, and their reciprocals, to its full precision.
_TINY, _HUGE = 2.0**-126, 2.0**126

Operand: TypeAlias = "Value | float"
_Method: TypeAlias = Callable[["Value", Operand], "Value"]


def _forward(function: Callable[[Operand, Operand], Value]) -> _Method:
    return lambda self, other: function(self, other)


def _reflected(function: Callable[[Operand, Operand], Value]) -> _Method:
    return lambda self, other: function(other, self)


def as_value(operand: object) -> Value:
    if isinstance(operand, Value):
        return operand
    if isinstance(operand, numbers.Integral):
        return Value(graph.constant(int(operand), BOOL if isinstance(operand, bool) else INT))
    if isinstance(operand, numbers.Real):
        return Value(graph.constant(float(operand), FLOAT))
    refuse(
        f"an operand is a {type(operand).__name__}, but must be a traced value or a number; "
        "pass tensors to the kernel as arguments"
    )


def whole_number(name: str, value: object, least: int | None = 1) -> int:
    if not isinstance(value, Value | numbers.Integral):
        refuse(f"{name} is {value!r}, but must be an int")
    number = operator.index(value)
    if least is not None and number < least:
        refuse(f"{name} is {number}, but must be at least {least}")
    return number


def common_kind(*operands: Operand, least: str = BOOL) -> str:
    return max(
        least, *(as_value(each).node.kind for each in operands), key=(BOOL, INT, FLOAT).index
    )


def stretched(value: Value, like: Value) -> Node:
    """With one column, or with as many as `like`."""
    node, columns = value.node, like.node.columns
    if node.columns in (1, columns):
        return node
    if value.blocked == like.blocked and value.block % like.block == 0:
        return graph.repeat(node, value.block // like.block, columns)
    refuse(
        f"values of {node.columns} and {columns} columns do not broadcast. For one number for each "
        "row use x[..., None], for each block x.repeat(n), and for a repeating pattern x.tile(n)"
    )


def apply(text: str, kind: str, operands: Sequence[Operand], kinds: Sequence[str]) -> Value:
    """An elementwise operation of the dialect, on operands that are first converted to `kinds`."""
    values = [as_value(each) for each in operands]
    flat = any(each.flat for each in values)
    if flat and any(not v.flat and (v.node.by_row or v.node.columns > 1) for v in values):
        refuse("a value of shape [rows] meets one with columns; index it with [..., None]")
    like = max(values, key=lambda each: (each.node.columns, each.block))
    nodes = [graph.as_kind(stretched(v, like), k) for v, k in zip(values, kinds, strict=True)]
    return like.holding(graph.pointwise("apply", text, kind, *nodes), flat=flat)


def on_floats(name: str, *operands: Operand, flags: str = "") -> Value:
    slots = ", ".join(f"{{{at}}}" for at in range(len(operands)))
    return apply(f"{name} {slots}{flags} : {{t}}", FLOAT, operands, [FLOAT] * len(operands))


def _check_signed(kind: str, *operands: Operand) -> None:
    """A constant from 2**31 on serves as a pattern of bits, but its value would be negative."""
    for each in operands:
        if kind == INT and isinstance(each, numbers.Integral) and int(each) >= 2**31:
            refuse(f"{each} does not fit the 32 bits that integers have, with their sign")


def arithmetic(floats: str, ints: str, least: str = INT) -> Callable[[Operand, Operand], Value]:
    def function(a: Operand, b: Operand) -> Value:
        kind = common_kind(a, b, least=least)
        if not (name := floats if kind == FLOAT else ints):
            refuse("an operand is a float, but bitwise operators take integers and conditions")
        if name.endswith("si"):
            _check_signed(kind, a, b)
        return apply(f"arith.{name} {{0}}, {{1}} : {{t}}", kind, (a, b), (kind, kind))

    return function


def _comparison(floats: str, ints: str) -> Any:
    def method(a: Operand, b: Operand) -> Value:
        kind = common_kind(a, b, least=INT)
        name = f"cmpf {floats}" if kind == FLOAT else f"cmpi {ints}"
        if ints not in ("eq", "ne"):
            _check_signed(kind, a, b)
        return apply(f"arith.{name}, {{0}}, {{1}} : {{t0}}", BOOL, (a, b), (kind, kind))

    return method


def where(condition: Operand, a: Operand, b: Operand) -> Value:
    """`a` where the condition holds, and `b` elsewhere. Both are computed."""
    kind = common_kind(a, b)
    text = "arith.select {0}, {1}, {2} : {t0}, {t}"
    return apply(text, kind, (condition, a, b), (BOOL, kind, kind))


def maximum(a: Operand, b: Operand) -> Value:
    """NaN if either is."""
    return arithmetic("maximumf", "maxsi")(a, b)


def minimum(a: Operand, b: Operand) -> Value:
    """NaN if either is."""
    return arithmetic("minimumf", "minsi")(a, b)


def divide(a: Operand, b: Operand) -> Value:
    """The correctly rounded quotient, also where `/` would multiply by a reciprocal."""
    return on_floats("arith.divf", a, b)


def _exponent_of(operand: Operand) -> int | None:
    """That of a Python number which is a power of two, and whose reciprocal FP32 holds."""
    if isinstance(operand, int | float) and _TINY <= operand <= _HUGE:
        fraction, exponent = math.frexp(operand)
        return exponent - 1 if fraction == 0.5 else None
    return None


def _true_divide(a: Operand, b: Operand) -> Value:
    a, divisor = as_value(a), as_value(b)
    if _exponent_of(b) is not None:
        return a * (1 / b)
    coarser = divisor.node.columns < a.node.columns or divisor.node.op == "repeat"
    if not coarser or a.block != 1:
        return divide(a, divisor)
    if divisor.node.kind != FLOAT or (not isinstance(b, Value) and _TINY <= abs(b) <= _HUGE):
        return a * divide(1, divisor)
    # Past these bounds the reciprocal is not a normal number. The scale is applied last, so that
    # no second copy of the dividend waits in registers for the division.
    size = abs(divisor)
    scale = where(size < _TINY, 2.0**24, where(size > _HUGE, 0.25, 1.0))
    return a * divide(1, divisor * scale) * scale


def _float_modulo(a: Operand, b: Operand) -> Value:
    """Each step is exact and takes 23 bits off the quotient, which may so have 46."""
    rest, divisor = as_value(a), as_value(b).to("fp32")
    for _ in range(2):
        times = on_floats("math.trunc", divide(rest, divisor))
        rest = where(times == 0, rest, on_floats("math.fma", -times, divisor, rest))
    return where((rest != 0) & ((rest < 0) ^ (divisor < 0)), rest + divisor, rest)


def _floor_divide(a: Operand, b: Operand) -> Value:
    if common_kind(a, b) == FLOAT:
        quotient = divide(a, b)
        whole = on_floats("math.floor", quotient)
        # The quotient may have been rounded up to a whole number, as that of 1 and 0.1 is.
        rest = where(whole == 0, a, on_floats("math.fma", -whole, b, a))
        return whole - where(as_value(b) < 0, rest > 0, rest < 0)
    if (shift := _exponent_of(b)) is not None:
        return as_value(a) >> shift
    remainder = arithmetic("", "remsi")(a, b)
    rounded_up: Value = (remainder != 0) & ((remainder ^ b) < 0)
    return arithmetic("", "divsi")(a, b) - rounded_up


def _modulo(a: Operand, b: Operand) -> Value:
    if common_kind(a, b) == FLOAT:
        return _float_modulo(a, b)
    if _exponent_of(b) is not None:
        return as_value(a) & (b - 1)
    remainder = arithmetic("", "remsi")(a, b)
    return where((remainder != 0) & ((remainder ^ b) < 0), remainder + b, remainder)


def _real_power(a: Operand, b: Operand) -> Value:
    base, exponent = as_value(a).to("fp32"), as_value(b).to("fp32")
    size = on_floats("math.exp2", on_floats("math.log2", abs(base)) * exponent)
    size = where((exponent == 0) | (abs(base) == 1), 1, size)
    if not isinstance(a, Value) and a > 0:
        return size
    whole, even = (on_floats("math.floor", each) == each for each in (exponent, exponent / 2))
    return where(base < 0, where(even, size, where(whole, -size, math.nan)), size)


def _power(a: Operand, b: Operand) -> Value:
    if isinstance(b, Value) or not isinstance(a, Value):
        return _real_power(a, b)
    if b % 1 != 0:
        if b == 0.5:
            return on_floats("math.sqrt", a)
        return on_floats("math.exp2", on_floats("math.log2", a) * b)
    a = a.to("fp32") if isinstance(b, float) else a
    if b <= 1:
        return divide(1, _power(a, -b)) if b < 0 else a if b else where(a == a, 1, 1).to(a.dtype)
    root = _power(a, int(b) // 2)
    return root * root * a if b % 2 else root * root


def column_index(x: Value) -> Value:
    """The column of each element of `x`."""
    columns = x.with_columns().columns
    cover = columns if columns > 1 else 0
    return x.holding(Node("column_index", INT, columns, x.node.by_row, (x.node,), cover=cover))


def columns_of(key: Any) -> Any:
    """The part of a subscript that applies to the last axis."""
    if key is Ellipsis:
        return slice(None)
    rows = key[0] if isinstance(key, tuple) and len(key) == 2 else None
    if rows is Ellipsis or (isinstance(rows, slice) and rows == slice(None)):
        return key[1]
    refuse(
        "a value takes only [...], [..., columns] and [..., None]; rows can be indexed only in an "
        "argument, by traced integers"
    )


def range_of(key: Any, columns: int) -> range:
    if isinstance(key, slice):
        found = range(columns)[key]
    else:
        if isinstance(key, Value):
            refuse("a column is a traced value; use take_along_axis, or annotate it as a Constant")
        at = whole_number("a column", key, None)
        found = range(at % columns, at % columns + 1) if -columns <= at < columns else range(0)
    if not found or found.step < 0:
        refuse(f"{key} must choose at least one of the {columns} columns, in rising order")
    return found


class Value:
    """A matrix [rows, columns] of FP32, INT32 or conditions, while a kernel is traced."""

    #: Makes NumPy's scalars defer to the reflected operators.
    __array_ufunc__ = None

    def __init__(self, node: Node, dtype: str | None = None, *, flat: bool = False) -> None:
        self._node = node
        #: The dtype that it was loaded from or converted to, which a result keeps.
        self.stored = dtype
        #: Whether it has shape [rows], and not [rows, 1].
        self.flat = flat
        self.block, self._blocked = 1, 0

    @property
    def node(self) -> Node:
        return self._node

    @property
    def blocked(self) -> int:
        """It has one column for each `block` of so many."""
        return self._blocked or self.node.columns

    def holding(self, node: Node, dtype: str | None = None, *, flat: bool | None = None) -> Value:
        """Another value of this shape."""
        value = Value(node, dtype, flat=self.flat if flat is None else flat)
        value.block, value._blocked = self.block, self._blocked
        return value

    def per_block(self, node: Node, block: int, dtype: str | None = None) -> Value:
        """A value with one column for each `block` of these, which broadcasts back."""
        value = Value(node, dtype)
        value.block, value._blocked = self.block * block, self.blocked
        return value

    @property
    def dtype(self) -> str:
        return self.stored or EXACT[self.node.kind]

    @property
    def shape(self) -> tuple[Any, ...]:
        """The columns are an int. The rows, if it has any, are a traced value."""
        return (*[self._rows()][: self.node.by_row], *[self.node.columns][self.flat :])

    def _rows(self) -> Value:
        return Value(Node("number", INT, 1, False, (self.node,), Number("rows", INT)))

    def to(self, dtype: object) -> Value:
        """Rounds to the nearest value of `dtype`, which a result then has. Integers saturate."""
        name = dtype_name(dtype)
        return self.holding(graph.as_dtype(self.node, name), name)

    def __repr__(self) -> str:
        shape = ", ".join("rows" if isinstance(each, Value) else str(each) for each in self.shape)
        return f"Value({self.dtype}[{shape}])"

    def __bool__(self) -> NoReturn:
        refuse(
            "Python cannot branch on a traced value. Use where(condition, a, b), and & | ~ to "
            "combine conditions; or annotate a number's parameter as a Constant"
        )

    def __index__(self) -> int:
        refuse(
            "this needs a Python number, but got a traced value. Use the functions of "
            "tilecast.language, or annotate a number's parameter as a Constant"
        )

    __add__ = __radd__ = _forward(arithmetic("addf", "addi"))
    __mul__ = __rmul__ = _forward(arithmetic("mulf", "muli"))
    __and__ = __rand__ = _forward(arithmetic("", "andi", BOOL))
    __or__ = __ror__ = _forward(arithmetic("", "ori", BOOL))
    __xor__ = __rxor__ = _forward(arithmetic("", "xori", BOOL))
    __sub__, __rsub__ = _forward(arithmetic("subf", "subi")), _reflected(arithmetic("subf", "subi"))
    __lshift__, __rlshift__ = _forward(arithmetic("", "shli")), _reflected(arithmetic("", "shli"))
    __rshift__, __rrshift__ = _forward(arithmetic("", "shrsi")), _reflected(arithmetic("", "shrsi"))
    __truediv__, __rtruediv__ = _forward(_true_divide), _reflected(_true_divide)
    __floordiv__, __rfloordiv__ = _forward(_floor_divide), _reflected(_floor_divide)
    __mod__, __rmod__ = _forward(_modulo), _reflected(_modulo)
    __pow__, __rpow__ = _forward(_power), _reflected(_power)
    __lt__, __le__ = _comparison("olt", "slt"), _comparison("ole", "sle")
    __gt__, __ge__ = _comparison("ogt", "sgt"), _comparison("oge", "sge")
    __eq__, __ne__ = _comparison("oeq", "eq"), _comparison("une", "ne")

    def __neg__(self) -> Value:
        return on_floats("arith.negf", self) if self.node.kind == FLOAT else 0 - self

    def __invert__(self) -> Value:
        return self ^ (True if self.node.kind == BOOL else -1)

    def __abs__(self) -> Value:
        if self.node.kind == FLOAT:
            return on_floats("math.absf", self)
        return apply("math.absi {0} : {t}", INT, [self], [INT])

    def __getitem__(self, key: Any) -> Value:
        key = columns_of(key)
        if key is None:
            return self.as_column()
        if self.flat:
            refuse("a value of shape [rows] has no columns to choose from")
        found = range_of(key, self.node.columns)
        if not isinstance(key, slice):
            node = graph.cut(self.node, found.start, found.stop)
            return Value(node, self.stored, flat=node.by_row)
        if len(found) == self.node.columns:
            return self
        if found.step == 1 or len(found) == 1:
            return Value(graph.cut(self.node, found[0], found[-1] + 1), self.stored)
        step = found.step
        x = self[..., found.start // step * step : (found[-1] // step + 1) * step]
        return Value(x.chosen(column_index(x) % step == found.start % step, step).node, self.stored)

    def chosen(self, mask: Value, block: int) -> Value:
        """The one element of each block that `mask` chooses: its sum with -0 for the others."""

        def pick(part: Value) -> Value:
            return where(mask, part, -0.0).sum(-1, block=block)

        if self.node.kind != INT:
            return pick(self).to(EXACT[self.node.kind])
        return pick(self >> 16).to("int32") << 16 | pick(self & 0xFFFF).to("int32")

    def __setitem__(self, key: Any, value: Operand) -> None:
        refuse("only an argument can be written to; use where() to change a computed value")

    def as_column(self) -> Value:
        """self[..., None]"""
        if not self.flat and (self.node.by_row or self.node.columns > 1):
            refuse(
                "[..., None] needs an argument or a value of shape [rows]. Apply it to the "
                "argument before computing with that; reductions keep their axis anyway"
            )
        return Value(self.node, self.stored)

    def as_index(self) -> Node:
        """The one integer that it has for each row."""
        if self.node.columns != 1 or self.node.kind != INT:
            refuse(
                f"the index is {self}, but must be one integer for each row. To compute with an "
                "argument that has one, first index it with [..., None]"
            )
        return self.node

    def reshape(self, rows: int, columns: int) -> Value:
        """For an argument, reshape(-1, columns) makes columns of several of its last axes."""
        refuse("only an argument can be reshaped; to reduce parts of a row, give block=")

    def split(self, widths: Sequence[int]) -> tuple[Value, ...]:
        """Cuts the columns into runs of these widths."""
        if not isinstance(widths, Sequence):
            refuse("split takes a list of widths; for equal parts use chunk(count)")
        edges = [0, *itertools.accumulate(whole_number("a width", each) for each in widths)]
        if edges[-1] != self.node.columns:
            refuse(f"the widths add up to {edges[-1]}, but there are {self.node.columns} columns")
        return tuple(self[..., start:stop] for start, stop in itertools.pairwise(edges))

    def chunk(self, count: int) -> tuple[Value, ...]:
        """Cuts the columns into `count` equal runs."""
        if self.node.columns % whole_number("count", count):
            refuse(f"{self.node.columns} columns cannot be cut into {count} equal parts")
        return self.split([self.node.columns // count] * count)

    def repeat(self, times: int) -> Value:
        """As NumPy's along the last axis: a b becomes a a b b."""
        columns = self.with_columns().columns * whole_number("times", times)
        return Value(graph.repeat(self.node, times, columns), self.stored)

    def tile(self, times: int) -> Value:
        """As NumPy's along the last axis: a b becomes a b a b."""
        node = self.with_columns()
        if whole_number("times", times) == 1 or node.columns == 1:
            return self.repeat(times)
        width = node.columns * times
        return Value(Node("tile", node.kind, width, node.by_row, (node,), cover=width), self.stored)

    def with_columns(self) -> Node:
        if self.flat:
            refuse("a value of shape [rows] has no columns; index it with [..., None]")
        return self.node

    def sum(self, axis: int | None = None, *, block: int | None = None) -> Value:
        """Along rows (-1), over all rows in a fixed order (0), or of everything (None)."""
        return self._reduce("add", axis, block)

    def mean(self, axis: int | None = None, *, block: int | None = None) -> Value:
        total, columns = self.to("fp32").sum(axis, block=block), self.node.columns
        if block and columns % block:
            return total / where(self, 1.0, 1.0).sum(-1, block=block)
        if axis in (-1, 1) or not self.node.by_row:
            return total / (block or columns)
        total = total / self._rows()
        return total / columns if axis is None else total

    def max(self, axis: int | None = None, *, block: int | None = None) -> Value:
        """NaN if any element is."""
        return self._reduce("max", axis, block)

    def min(self, axis: int | None = None, *, block: int | None = None) -> Value:
        """NaN if any element is."""
        return self._reduce("min", axis, block)

    def absmax(self, axis: int | None = None, *, block: int | None = None) -> Value:
        """The largest magnitude, ignoring NaN: along rows (-1), or of everything (None)."""
        return self._reduce("absmax", axis, block)

    def argmax(self, axis: int | None = None, *, block: int | None = None) -> Value:
        """The place, in its row or block, of the first largest element."""
        return self._reduce("argmax", axis, block)

    def logsumexp(self, axis: int | None = None, *, block: int | None = None) -> Value:
        """log(sum(exp(x))) in one pass, without overflow."""
        return self._reduce("logsumexp", axis, block)

    def _reduce(self, combiner: str, axis: int | None, block: int | None) -> Value:
        node = graph.as_kind(self.node, FLOAT)
        if axis in (-1, 1) or (axis is None and not node.by_row):
            columns = self.with_columns().columns
            block = columns if block is None else min(whole_number("block", block), columns)
            if self.node.kind != FLOAT and combiner != "logsumexp":
                return self._reduce_integers(combiner, block)
            return self.per_block(_reduce_blocks(combiner, node, block), block)
        # A count would not survive the rounding to a 16-bit result.
        dtype = None if self.node.kind == FLOAT else "fp32"
        if block is None and node.by_row:
            if combiner == "add" and axis in (0, None):
                node = node if axis == 0 else _reduce_blocks(combiner, node, node.columns)
                cover = node.columns if node.columns > 1 else node.cover
                total = Node("total", FLOAT, node.columns, False, (node,), cover=cover)
                return self.holding(total, dtype, flat=False) if axis == 0 else Value(total, dtype)
            if combiner == "absmax" and axis is None:
                return Value(Node("raise", FLOAT, 1, False, (node,), cover=node.cover), dtype)
        if not node.by_row:
            refuse(f"axis is {axis}, but {self} is a single row, so it must be -1")
        refuse(
            f"axis is {axis}, but must be -1. Across the rows of a value that has them there are "
            "only sum and mean (axis 0 or None) and absmax (None), with no block"
        )

    def _reduce_integers(self, combiner: str, block: int) -> Value:
        """The dialect reduces only FP32, so this works on pieces which that holds exactly."""

        def reduced(part: Value, how: str = combiner) -> Value:
            return part.to("fp32")._reduce(how, -1, block).to("int32")

        bits = 1 if self.node.kind == BOOL else min(bits_of(self.dtype), 32)
        room = max(24 - (block - 1).bit_length(), 1) if combiner == "add" else 16
        if bits <= room:
            return reduced(self)
        if combiner == "add":
            *lower, top = range(0, bits, room)
            pieces = (reduced(self >> at & (1 << room) - 1) << at for at in lower)
            return sum(pieces, reduced(self >> top) << top)
        if combiner == "absmax":
            return abs(self)._reduce_integers("max", block)
        high = reduced(self >> 16, "min" if combiner == "min" else "max")
        low = reduced(where(self >> 16 == high, self & 0xFFFF, 2**16 if combiner == "min" else -1))
        return low if combiner == "argmax" else high << 16 | low


def _reduce_blocks(combiner: str, node: Node, block: int) -> Node:
    if block == 1:
        if combiner == "argmax":
            return where(Value(node), 0, 0).node
        if combiner == "absmax":
            return on_floats("arith.maxnumf", abs(Value(node)), 0).node
        return node
    join = {"add": operator.add, "max": maximum, "min": minimum, "absmax": maximum}.get(combiner)
    if node.op == "concat" and block == node.columns and join:
        parts = [Value(_reduce_blocks(combiner, part, part.columns)) for part in node.inputs]
        return functools.reduce(join, parts).node
    return graph.reduce(combiner, node, block)
