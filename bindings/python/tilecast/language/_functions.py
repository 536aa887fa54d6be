"""The functions of the kernel language."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .. import _abi, _native
from .._layout import Layout, ceil_div
from ..errors import InvalidArgumentError
from ..formats import _AMAX_SCALINGS, Format, _as_format
from . import _graph as graph
from ._dtypes import BOOL, EXACT, FLOAT, INT
from ._graph import Node
from ._lowering import Recipe, float_literal
from ._places import refuse
from ._values import (
    Operand,
    Value,
    apply,
    as_value,
    column_index,
    common_kind,
    maximum,
    minimum,
    on_floats,
    where,
    whole_number,
)

_APPROXIMATE = " fastmath<afn>"
MAX_LOOKUP = 32
MAX_SWAP = 256
#: top_k's fast way has room for so many columns. More ranks would make too long a chain.
_PACKED_COLUMNS, _PACKED_RANKS = 2**20, 16


def _unary(name: str) -> Callable[[Operand], Value]:
    return lambda x: on_floats(f"math.{name}", x)


sqrt, rsqrt, log, log2 = _unary("sqrt"), _unary("rsqrt"), _unary("log"), _unary("log2")
sin, cos, tanh, erf = _unary("sin"), _unary("cos"), _unary("tanh"), _unary("erf")
floor, ceil, trunc, round = _unary("floor"), _unary("ceil"), _unary("trunc"), _unary("roundeven")


def abs(x: Operand) -> Value:
    return as_value(x).__abs__()


def exp2(x: Operand) -> Value:
    """The hardware's, which is within 2 ulp and gives 0 for subnormal results."""
    return on_floats("math.exp2", x, flags=_APPROXIMATE)


def exp(x: Operand) -> Value:
    """exp2(x * log2(e)), as in Triton."""
    return exp2(as_value(x) * math.log2(math.e))


def sigmoid(x: Operand) -> Value:
    return on_floats(
        "arith.divf", 1, 1 + exp2(as_value(x) * -math.log2(math.e)), flags=_APPROXIMATE
    )


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """a * b + c, rounded once."""
    return on_floats("math.fma", a, b, c)


def copysign(magnitude: Operand, sign: Operand) -> Value:
    return on_floats("math.copysign", magnitude, sign)


def clip(x: Operand, low: Operand, high: Operand) -> Value:
    return minimum(maximum(x, low), high)


def bitcast(x: Value, dtype: str) -> Value:
    """The bits of an FP32 as "int32", or of an INT32 as "fp32"."""
    source, kind = (FLOAT, INT) if dtype == "int32" else (INT, FLOAT)
    if dtype != EXACT[kind] or x.node.kind != source:
        refuse(f'bitcast goes from floats to "int32" or from integers to "fp32", not to {dtype!r}')
    return apply("arith.bitcast {0} : {t0} to {t}", kind, [x], [source]).to(dtype)


def lookup(table: Sequence[float], index: Value) -> Value:
    """table[index], for up to 32 constants. An index outside the table gives the last."""
    if not 1 <= len(table) <= MAX_LOOKUP or index.node.kind == FLOAT:
        refuse(f"lookup takes 1 to {MAX_LOOKUP} numbers and integers, not {len(table)} and {index}")
    entries = ", ".join(map(float_literal, table))
    return apply(f"tile.lookup {{0}} in [{entries}] : {{t0}} -> {{t}}", FLOAT, [index], [INT])


def activate(
    name: str,
    x: Value,
    up: Value | None = None,
    *,
    alpha: float | None = None,
    limit: float | None = None,
) -> Value:
    """A built-in activation such as "silu". With `up` it is gated, and `x` is the gate."""
    text, operands = _activation(name, x, up, alpha, limit)
    return apply(f"tile.activate {text} : {{t}}", FLOAT, operands, [FLOAT] * len(operands))


def activation_gradients(
    name: str,
    x: Value,
    up: Value | None = None,
    *,
    gradient: Value,
    alpha: float | None = None,
    limit: float | None = None,
) -> tuple[Value, ...]:
    """The gradient of `x`, and of `up` if there is one, from that of what `activate` gives."""
    text, operands = _activation(name, x, up, alpha, limit)
    text, kinds = f"tile.backward {text} from {{{len(operands)}}}", [FLOAT] * (len(operands) + 1)
    return tuple(
        apply(f"{text}{which} : {{t}}", FLOAT, [*operands, gradient], kinds)
        for which in ("", " of_up")[: len(operands)]
    )


def _activation(
    name: str, x: Value, up: Value | None, alpha: float | None, limit: float | None
) -> tuple[str, list[Value]]:
    """Its text in the dialect, and the operands that this names."""
    if name not in _abi.ACTIVATIONS:
        refuse(f"the activation is {name!r}, but must be one of: {', '.join(_abi.ACTIVATIONS)}")
    known = _abi.ACTIVATIONS[name]
    if known.always_gated and up is None:
        refuse(f"{name} is always gated, so it needs `up`")
    if (alpha is not None and not known.alpha) or (limit is not None and not known.limit):
        refuse(f"{name} has no {'limit' if known.alpha or alpha is None else 'alpha'}")
    numbers = (known.alpha if alpha is None else alpha, known.limit if limit is None else limit)
    operands, slots = ([x], "{0}") if up is None else ([x, up], "{0} times {1}")
    return f"@{name.replace('-', '_')} {slots} [{', '.join(map(float_literal, numbers))}]", operands


def row_index(x: Value) -> Value:
    """The number of each row of `x`, as [rows, 1]."""
    if not x.node.by_row:
        refuse(f"{x} has no rows; index an argument that has one number for each with [..., None]")
    return Value(Node("row_index", INT, 1, True, (x.node,)))


def concatenate(values: Sequence[Value]) -> Value:
    """Joins values along their columns."""
    values = [as_value(each) for each in values]
    if not values or any(each.flat for each in values):
        refuse("concatenate needs at least one value, and all must have columns")
    kind, dtypes = common_kind(*values), {each.stored for each in values}
    node = graph.concat([graph.as_kind(each.node, kind) for each in values])
    return Value(node, dtypes.pop() if len(dtypes) == 1 else None)


def swap_halves(x: Value, width: int) -> Value:
    """Exchanges the two halves of each run of `width` columns, such as a head."""
    columns = x.node.columns
    if whole_number("width", width, 2) % 2 or columns % width:
        refuse(f"width is {width}, but must be even and divide the {columns} columns")
    if width > MAX_SWAP or width & (width - 1):
        if width == columns:
            return concatenate(x.chunk(2)[::-1])
        refuse(f"width is {width}, but must be a power of two up to {MAX_SWAP}, or the whole row")
    node = graph.as_kind(x.node, INT) if x.node.kind == BOOL else x.node
    node = Node("swap", node.kind, columns, node.by_row, (node,), width, columns)
    return Value(graph.as_kind(node, x.node.kind), x.stored)


def swap_pairs(x: Value) -> Value:
    """Exchanges each even column with the next."""
    return swap_halves(x, 2)


def take_along_axis(x: Value, columns: Value, axis: int = -1) -> Value:
    """For each row, the elements of `x` that `columns` names; 0 for one outside the row."""
    if axis not in (-1, 1) or columns.node.kind != INT or columns.flat:
        refuse(f"take_along_axis needs axis -1 and integers [rows, k], not {axis} and {columns}")
    node, picked = x.node, []
    for index in columns.chunk(columns.node.columns):
        if node.op == "load" and node.by_row and not node.inputs and node.columns > 1:
            inputs = node, index.node
            picked.append(Value(Node("pick", node.kind, 1, True, inputs, cover=node.columns)))
        else:
            picked.append(x.chosen(column_index(x) == index, node.columns))
    return Value(concatenate(picked).node, x.stored)


def top_k(x: Value, k: int) -> tuple[Value, Value]:
    """The `k` largest of each row in falling order, and their columns. The first wins a tie."""
    if whole_number("k", k) > x.node.columns:
        refuse(f"k is {k}, but there are only {x.node.columns} columns")
    is_packed = k <= _PACKED_RANKS and 1 < x.node.columns <= _PACKED_COLUMNS
    columns = concatenate((_top_packed if is_packed else _top_by_argmax)(_ordered_integers(x), k))
    return take_along_axis(x, columns), columns


def _ordered_integers(x: Value) -> Value:
    """Integers in the order of `x`, where the two zeros are equal and every NaN is highest."""
    if x.node.kind != FLOAT:
        return x.to("int32")
    bits = bitcast(x + 0.0, "int32")
    return where(x == x, bits ^ (bits >> 31 & 0x7FFFFFFF), 0x7FFFFFFF)


def _top_by_argmax(keys: Value, k: int) -> list[Value]:
    high, low, found = (keys >> 16).to("fp32"), (keys & 0xFFFF).to("fp32"), []
    for _ in range(k):
        found.append(where(high == high.max(-1), low, -1).argmax(-1))
        high = where(column_index(keys) == found[-1], -math.inf, high)
    return found


def _top_packed(keys: Value, k: int) -> list[Value]:
    """Works in float additions, which a GPU does twice as fast as comparisons and selections.

    A key's upper 29 bits become a float over 2**23, so that unequal ones are at least 1 apart. Its
    other bits, and then its column, become one in [0.5, 1), which no two columns share.
    """
    last = _PACKED_COLUMNS - 1
    high = bitcast((keys >> 3) + 0x5B000000, "fp32")
    low = bitcast((keys & 7) << 20 | (0x3F000000 + last - column_index(keys)), "fp32")
    found = []
    for _ in range(k):
        # The addition's own instruction clips to [0, 1].
        rest = on_floats("arith.maxnumf", high - high.absmax(-1) + low, 0)
        best = on_floats("arith.minnumf", rest, 1).absmax(-1)
        found.append(~bitcast(best, "int32") & last)
        high = where(low == best, high * 0, high)
    return found


@dataclass(frozen=True, eq=False)
class Quantized:
    """Returned from a kernel, it becomes a QuantizedTensor or QuantizedArray."""

    format: Format
    #: By the names that they have there.
    parts: dict[str, Value]
    #: The dtype of the values, if they had one of their own.
    dtype: str | None

    @property
    def data(self) -> Value:
        return self._rowwise("data")

    @property
    def scale_inv(self) -> Value:
        return self._rowwise("scale_inv")

    @property
    def amax(self) -> Value | None:
        return self.parts.get("amax")

    def _rowwise(self, name: str) -> Value:
        if name not in self.parts:
            refuse(
                f"{self.format} has no rowwise {name}, and columnwise parts can only be returned"
            )
        return self.parts[name]


def quantize(x: Value, format: Format | str, *, amax: Value | float | None = None) -> Quantized:
    """Applies a built-in recipe. fp8-tensor and nvfp4 first find the `amax`, unless it is given."""
    layout = _layout_to_write(format)
    format, node = layout.format, graph.as_kind(x.with_columns(), FLOAT)
    parts: dict[str, Value] = {}
    cell = None
    if format._scaling in _AMAX_SCALINGS:
        cell = (x.absmax() if amax is None else as_value(amax)).to("fp32")
        if cell.node.in_each_row or cell.node.columns > 1:
            refuse(f"amax is {cell}, but must be one number, and not a gathered one")
    elif amax is not None:
        refuse(f"amax is given, but is for fp8-tensor and nvfp4, not {format.name}")
    if format.columnwise and not node.by_row:
        refuse(f"x has one row for all, but {format} quantizes down the columns")

    symbol = _native.RECIPE_SPEC_NAMES[format.name]
    symbol = "block_" + symbol if symbol[0].isdigit() else symbol
    for columnwise in (False,) * format.rowwise + (True,) * format.columnwise:
        rows, columns = layout.block[:: -1 if columnwise else 1]
        recipe = Recipe(symbol, layout.dtype, layout.scale_dtype or "", rows, columns, columnwise)
        pieces = [_codes_and_scales(each, recipe, cell) for each in _pieces(node, layout)]
        codes, scales = map(graph.concat, zip(*pieces, strict=True))
        prefix = "columnwise_" * columnwise
        parts[f"{prefix}data"] = x.holding(codes, recipe.codes)
        parts[f"{prefix}scale_inv"] = x.per_block(scales, columns or node.columns, recipe.scales)
    dtype = x.stored if x.stored in _abi.PLAIN else None
    return Quantized(format, parts if cell is None else parts | {"amax": cell}, dtype)


_COLUMNWISE = ("fp8-1x128", "fp8-block", "mxfp8")
_UNTILED = ("row-major", "column-major")


def _layout_to_write(format: Format | str) -> Layout:
    try:
        format = _as_format("quantize", format)
    except InvalidArgumentError as error:
        refuse(str(error))
    layout, name = Layout(format), format.name
    options = ("dtype", "group_size", "scale_layout", "rowwise", "columnwise")
    plain = Format(name, **{option: getattr(format, option) for option in options})
    if not layout.scale_dtype or plain != format:
        refuse(
            f"the format is {format}, but must have scales, and no options other than "
            + ", ".join(options)
        )
    byte_layouts = ("packed-ue8m0", "swizzled-128x4", "swizzled-8x4")
    if format.scale_layout in byte_layouts[: {"fp32": 3, "e8m0": 0}.get(layout.scale_dtype, 1)]:
        refuse(f"a kernel cannot write the scales of {name} as {format.scale_layout}")
    if format.columnwise and not (name in _COLUMNWISE and format.scale_layout in _UNTILED):
        refuse(
            f"the format is {format}, but a kernel writes columns only in "
            f"{', '.join(_COLUMNWISE)}, with {' or '.join(_UNTILED)} scales"
        )
    return layout


def _pieces(node: Node, layout: Layout) -> list[Node]:
    """What was concatenated is quantized where it is computed, if no block spans two parts."""
    starts, parts = zip(*graph.parts_of(node), strict=True)
    rows, columns = layout.block
    apart = rows == 1 and columns > 0 and not any(start % math.lcm(columns, 4) for start in starts)
    return [*parts] if apart and layout.format.scale_layout in _UNTILED else [node]


def _codes_and_scales(node: Node, recipe: Recipe, amax: Value | None) -> tuple[Node, Node]:
    columns, inputs = node.columns, (node,) if amax is None else (node, amax.node)
    codes = Node("codes", FLOAT, columns, node.by_row, inputs, recipe, columns)
    block, by_row = recipe.columns or columns, node.by_row and recipe.rows != 0
    count = ceil_div(columns, block)
    return codes, Node("scales", FLOAT, count, by_row, (codes,), None, columns, block)
