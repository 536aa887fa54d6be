"""Runs the kernels of `@tilecast.kernel` on PyTorch's tensors."""

import functools
import hashlib
import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling

from .. import _abi
from .._native import Plans
from ..errors import InvalidArgumentError
from ..formats import Format, _parse
from ..language._arguments import Array
from ..language._dtypes import INT, argument_dtype, bits_of
from ..language._graph import Memory
from ..language._kernel import CALLERS, Kernel
from ..language._places import refuse
from ..language._traced import Given, Traced, leading_of, stored_shape
from . import _quantized, _work
from ._buffers import DATA, DTYPES, buffer, has_own_memory
from ._gradients import in_forward_mode, may_be_differentiated
from ._ops import Op, _memory_problem, copy_e8m0_back, is_eager, no_result, without_e8m0
from ._parts import Allocation, allocate, logical_shape, plan
from ._quantized import QuantizedTensor
from ._work import Work

_DTYPES = DTYPES | {"int8": torch.int8, "bool": torch.bool}
#: Starts the text that stands for a constant which neither a plan nor a graph can hold.
STAND_IN = "\0"
_PLAIN_TYPES = {Tensor, type(None), bool, int, float, str, torch.dtype}
#: By a digest of all that they do, which is what compiled graphs hold.
_TRACES: dict[str, Traced] = {}
#: The layout of each result: its format and dtype if it is quantized, and its number of parts.
_Form = tuple[tuple[str, str, int], ...]
_Operands = tuple[tuple[Any, ...], dict[str, Any]]


def describe(name: str, value: object) -> Array | None:
    if not isinstance(value, Tensor):
        return None
    return Array(argument_dtype(name, value.dtype), logical_shape(value))


def call(kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if is_dynamo_compiling():
        # It needs Dynamo, which takes seconds to import.
        from ._kernel_graphs import call_in_graph

        return call_in_graph(kernel, args, kwargs)
    first = args[0] if args and isinstance(args[0], Tensor) else _tensors(args, kwargs)[0]
    if not is_eager(first) or in_forward_mode():
        return _call_through_ops(kernel, args, kwargs)
    if kernel.reads:
        kernel.generation  # noqa: B018 - Drops plans that are out of date.
    for plans, assemble in kernel.forms.values():
        if (made := plans.run("", None, is_grad_enabled(), args, kwargs)) is not None:
            return assemble(made)
    operands = stand_ins(kernel, args, kwargs)
    for plans, assemble in kernel.forms.values():
        if (made := plans.run("", None, is_grad_enabled(), *operands)) is not None:
            return assemble(made)
    return _first_call(kernel, args, kwargs, operands)


CALLERS.update({Tensor: call, torch.nn.Parameter: call})


def _tensors(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
    return [each for each in (*args, *kwargs.values()) if isinstance(each, Tensor)]


def stand_ins(kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Operands:
    """The arguments as a plan can hold them."""
    named = {name: _stand_in(kernel, each) for name, each in kwargs.items()}
    return tuple([_stand_in(kernel, each) for each in args]), named


def _stand_in(kernel: Kernel, value: Any) -> object:
    if type(value) in _PLAIN_TYPES or isinstance(value, Tensor):
        return value
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    try:
        key = value._text if isinstance(value, Format) else (value, repr(value))
        return f"{STAND_IN}{kernel.constants.setdefault(key, len(kernel.constants))}"
    except TypeError:
        return value


def _first_call(
    kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any], operands: _Operands
) -> Any:
    """Goes round the dispatcher where an Op would, and leaves a plan for `operands`."""
    tensors = _tensors(args, kwargs)
    if may_be_differentiated(tensors) or not all(map(has_own_memory, tensors)):
        return _call_through_ops(kernel, args, kwargs)
    for problem in filter(None, map(_memory_problem, tensors)):
        refuse(f"a tensor {problem}, but must have its values in strided memory on cuda or cpu")
    traced, given = kernel.specialize(args, kwargs, describe)
    form, work = (form_of(traced), traced.returns_tuple), Work(tensors[0])
    plans, assemble = plans_of(kernel, form, assembler(*form))
    work.uses_of_numbers = kernel.uses_of_numbers(traced, *operands)
    return assemble(plans.make("", None, work, lambda: _run(work, traced, given), *operands))


def plans_of(
    kernel: Kernel, form: object, assemble: Callable[[list[Tensor]], Any]
) -> tuple[Plans, Callable[[list[Tensor]], Any]]:
    if (found := kernel.forms.get(form)) is None:
        found = _work.new_plans(), assemble
        # Other threads may be going through the old dict.
        kernel.forms = {**kernel.forms, form: found}
    return found


def form_of(traced: Traced) -> _Form:
    return tuple(
        (r.format._text if r.format else "", r.dtype, len(r.memories)) for r in traced.results
    )


def assembler(form: _Form, returns_tuple: bool) -> Callable[[list[Tensor]], Any]:
    """Gives what makes the caller's results of a flat list of tensors."""
    if not form:
        return lambda parts: None
    if not any(text for text, _, _ in form):
        return tuple if returns_tuple else lambda parts: parts[0]
    kinds = [(_parse(text), DTYPES[dtype]) if text else None for text, dtype, _ in form]

    def assemble(parts: list[Tensor]) -> Any:
        results: list[Any] = []
        at = 0
        for kind, (_, _, count) in zip(kinds, form, strict=True):
            results.append(
                _quantized.assemble(*kind, parts[at : at + count]) if kind else parts[at]
            )
            at += count
        return tuple(results) if returns_tuple else results[0]

    only = kinds[0]
    if returns_tuple or not only or only[0].columnwise:
        return assemble
    return lambda parts: QuantizedTensor(*only, *parts)


def _allocations(traced: Traced, leading: Sequence[int]) -> list[Allocation]:
    allocations: list[Allocation] = []
    for memories, flat, format, _ in traced.results:
        if format:
            allocations += plan(format._text, (*leading, memories[0].columns), len(memories) == 3)
        else:
            pairs = bits_of(memories[0].dtype) == 4
            shape = stored_shape(memories[0], leading, flat, memories[0].columns // (1 + pairs))
            allocations.append(Allocation(shape, _DTYPES[memories[0].dtype]))
    return allocations


def _new_results(traced: Traced, given: Given) -> list[Tensor]:
    beside = given[min(traced.read + traced.written)]
    return allocate(beside, _allocations(traced, traced.leading(given)))


def _run(
    work: Work, traced: Traced, given: Given, results: list[Tensor] | None = None
) -> list[Tensor]:
    if len(devices := {str(given[at].device) for at in traced.read + traced.written}) > 1:
        traced.refuse(f"the tensors are on {' and '.join(sorted(devices))}, but must be together")
    rows = math.prod(traced.leading(given))
    results = _new_results(traced, given) if results is None else results
    new = dict(zip((m for r in traced.results for m in r.memories), results, strict=True))
    if rows == 0:
        # As with quantize(), a scale for the whole tensor is there all the same.
        for memory in (m for r in traced.results if r.format for m in r.memories if not m.by_row):
            new[memory].fill_(1)
            work.repeatable = False
    program, work.scalars = traced.program, traced.numbers(given, rows)
    with traced.explained():
        views = views_of(work, traced, given, rows, new)
        work.call(program.launch, rows, traced.widths[0], views, work.scalars)
    work.wrote(*(given[at] for at in traced.written))
    return results


def views_of(
    work: Work, traced: Traced, given: Given, rows: int, new: dict[Memory, Tensor]
) -> list[_abi.Tensor]:
    """Those that no GEMM supplies. `new` has the results."""
    views: list[_abi.Tensor] = []
    for memory in (m for m in traced.tensors if not m.mark):
        dtype, shape = traced.matrix(memory, given, rows)
        if memory.argument is not None:
            written = memory.argument in traced.written
            address, stride, owner = _locate(memory, given[memory.argument], written)
            # An epilogue's may have a row for each expert.
            shape = math.prod(leading_of(memory, given)), memory.columns
        else:
            size = math.prod(shape)
            owner = work.scratch(size, _DTYPES[memory.dtype]) if memory.scratch else new[memory]
            address, stride = owner.data_ptr(), 0
        views.append(((), [(DATA, address, _abi.DTYPES[dtype], shape, stride, owner)]))
    return views


def _locate(memory: Memory, tensor: Tensor, written: bool) -> tuple[int, int, Any]:
    """An argument's address and row stride as a matrix, and what keeps that memory alive."""
    tensor = tensor.view(torch.uint8) if tensor.dtype == torch.bool else tensor
    if memory.axes != 1:
        last = tensor.shape[tensor.ndim - memory.axes :]
        matrix = tensor.reshape(*tensor.shape[: tensor.ndim - memory.axes], last.numel())
        if written and matrix.numel() and matrix.data_ptr() != tensor.data_ptr():
            raise InvalidArgumentError(
                f"{memory.name} is written, so its last {memory.axes} axes must be dense"
            )
        tensor = matrix
    _, address, _, _, stride, owner = buffer(memory.name, DATA, tensor, written)
    return address, stride, owner


def _call_through_ops(kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    traced, parts = dispatch(kernel, args, kwargs)
    return assembler(form_of(traced), traced.returns_tuple)(parts)


def dispatch(
    kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Traced, list[Tensor]]:
    """Calls through ops, which autograd and the compilers see."""

    def as_tensor(number: Any, kind: str) -> object:
        """As an op's argument, a float that changes would be compiled for each value."""
        is_symbolic = isinstance(number, torch.SymFloat)
        beside = _tensors(args, kwargs)[0]
        return beside.new_ones((), dtype=torch.float32) * number if is_symbolic else number

    traced, given = kernel.specialize(args, kwargs, describe, as_tensor)
    digest = _register(traced)
    read, written = ([given[at] for at in each] for each in (traced.read, traced.written))
    common = digest, *floats_and_ints(traced, given), kernel.name
    if not written:
        results = _run_op(read, *common)
    else:
        # An op that writes to its arguments cannot also return a list.
        results = _empty_op([*written, *read], digest, kernel.name) if traced.results else []
        staged = without_e8m0(kernel.name, written)
        _run_into_op([*staged, *results], without_e8m0(kernel.name, read), *common)
        copy_e8m0_back(kernel.name, written, staged)
        dtypes = (_DTYPES[memory.dtype] for r in traced.results for memory in r.memories)
        results = [
            x.view(dtype) if dtype == torch.float8_e8m0fnu and x.dtype == torch.uint8 else x
            for x, dtype in zip(results, dtypes, strict=True)
        ]
    return traced, results


@functools.lru_cache(maxsize=1024)
def _register(traced: Traced) -> str:
    traced.program  # noqa: B018 - A wrong kernel should fail while it is compiled.
    digest = hashlib.blake2b(repr(traced).encode(), digest_size=16).hexdigest()
    _TRACES[digest] = traced
    return digest


def registered(digest: str, what: str = "a kernel") -> Traced:
    if digest not in _TRACES:
        refuse(f"this graph has {what} that another process traced; trace it again in this one")
    return _TRACES[digest]


def floats_and_ints(traced: Traced, given: Given) -> tuple[list[float], list[int]]:
    """The run-time numbers, as an op takes them."""
    floats, ints = ([given[at] for at in _positions(traced, whole)] for whole in (False, True))
    return [each * 1.0 for each in floats], ints


def _positions(traced: Traced, whole: bool) -> list[int]:
    """Of the parameters that are run-time floats, or ints."""
    own = (each for each in traced.scalars if each.axes is None and (each.kind == INT) == whole)
    return [each.argument for each in own if each.argument is not None]


def read_positions(traced: Traced) -> tuple[int, ...]:
    """Of the tensors that are only read, and that no GEMM supplies."""
    supplied = {memory.argument for memory in traced.tensors if memory.mark}
    return tuple(at for at in traced.read if at not in supplied)


def restore(
    digest: str, tensors: Iterable[Tensor], floats: Sequence[float] = (), ints: Sequence[int] = ()
) -> tuple[Traced, Given]:
    """Takes the written tensors, and then those that are read."""
    traced = registered(digest)
    given: dict[int, Any] = dict(zip(traced.written + read_positions(traced), tensors, strict=True))
    given.update(zip(_positions(traced, whole=False), floats, strict=False))
    given.update(zip(_positions(traced, whole=True), ints, strict=False))
    return traced, given


def _run_new(
    work: Work, read: list[Tensor], digest: str, floats: list[float], ints: list[int], call: str
) -> list[Tensor]:
    return _run(work, *restore(digest, read, floats, ints))


def _empty(tensors: list[Tensor], digest: str, call: str) -> list[Tensor]:
    """Has uint8 in place of E8M0; without_e8m0() says why."""
    traced, given = restore(digest, tensors)
    allocations = [
        each._replace(dtype=torch.uint8) if each.dtype == torch.float8_e8m0fnu else each
        for each in _allocations(traced, traced.leading(given))
    ]
    return allocate(tensors[0], allocations)


def _run_into(
    work: Work,
    targets: list[Tensor],
    read: list[Tensor],
    digest: str,
    floats: list[float],
    ints: list[int],
    call: str,
) -> None:
    count = len(registered(digest).written)
    _run(work, *restore(digest, [*targets[:count], *read], floats, ints), targets[count:])
    work.wrote(*targets[count:])


_COMMON = "Tensor[] read, str digest, float[] floats, SymInt[] ints, str call"
_run_op = Op(
    "run_kernel",
    _COMMON,
    "Tensor[]",
    _run_new,
    lambda read, digest, *_: _new_results(*restore(digest, read)),
)
_empty_op = Op(
    "empty_kernel_results",
    "Tensor[] tensors, str digest, str call",
    "Tensor[]",
    lambda work, *arguments: _empty(*arguments),
    _empty,
)
_run_into_op = Op("run_kernel_into", f"Tensor(a!)[] targets, {_COMMON}", "()", _run_into, no_result)
