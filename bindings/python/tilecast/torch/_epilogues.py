"""Runs a GEMM or an MoE layer with an epilogue of `@tilecast.epilogue`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling

from .._layout import Shape
from ..language._arguments import Array
from ..language._gemm import BoundEpilogue, Epilogue
from ..language._kernel import KERNELS
from ..language._traced import Given, Traced, leading_of
from . import _kernel
from ._gradients import in_forward_mode, may_be_differentiated
from ._ops import (
    Op,
    _memory_problem,
    _tensors_in,
    copy_e8m0_back,
    is_eager,
    no_result,
    without_e8m0,
)
from ._options import OptionTable
from ._parts import allocate
from ._work import Work

#: An op's arguments, of which the last is its options.
Arguments = tuple[Any, ...]


def bound_epilogue(call: str, name: str, value: object) -> BoundEpilogue:
    if isinstance(value, Epilogue):
        return value()
    if not isinstance(value, BoundEpilogue):
        raise TypeError(
            f"tilecast.torch.{call}: {name} is {type(value)}, but must be a function with "
            "@tilecast.epilogue, or what a call of one gives"
        )
    return value


class Site(NamedTuple):
    """Where an epilogue runs."""

    #: Of the accumulator.
    shape: Shape
    gated: bool
    #: The weights' matrices, or 0 if the GEMM is dense.
    experts: int


class WithEpilogue:
    """The ops `name`, and `name`_into, with an epilogue. They then have more results and operands.

    `new` takes a Work and the op's arguments, and gives its results; `empty` only allocates those;
    and `into` takes them after the Work. Their options get the entry "epilogue".
    """

    def __init__(
        self,
        name: str,
        schema: str,
        table: OptionTable,
        site: Callable[[Arguments], Site],
        empty: Callable[..., list[Tensor]],
        new: Callable[..., list[Tensor]],
        into: Callable[..., None],
    ) -> None:
        self.name, self._site, self._empty, self._new, self._into = name, site, empty, new, into
        self._empty_op = Op(
            f"empty_{name}_with_epilogue",
            f"Tensor[] beside, str digest, bool all, {schema}",
            "Tensor[]",
            self._zeroed,
            self._allocate,
            table,
            call=name,
        )
        self._into_op = Op(
            f"{name}_with_epilogue",
            "Tensor(out!)[] out, Tensor(extra!)[] written, Tensor[] read, str digest, "
            f"float[] floats, SymInt[] ints, {schema}",
            "()",
            self._run_into,
            no_result,
            table,
            call=name,
        )
        OPS[name] = self

    def __call__(
        self, bound: BoundEpilogue, out: list[Tensor], arguments: Arguments, has_rows: bool = True
    ) -> list[Tensor]:
        """Gives the op's new results, unless there is `out`, and then the epilogue's extra ones.

        Without `has_rows`, the caller does not know the order of the output's rows.
        """
        kernel, args, kwargs = bound
        if is_dynamo_compiling():
            from ._kernel_graphs import call_with_epilogue_in_graph

            return call_with_epilogue_in_graph(
                self.name, kernel, args, kwargs, out, arguments, has_rows
            )
        key = kernel.key
        if not is_eager(arguments[0]) or in_forward_mode():
            return self.dispatch(key, args, kwargs, out, arguments, has_rows)
        if kernel.reads:
            kernel.generation  # noqa: B018 - Drops plans that are out of date.
        call = (has_rows, out, *arguments)
        for plans, _ in kernel.forms.values():
            if (made := plans.run(self.name, call, is_grad_enabled(), args, kwargs)) is None:
                operands = _kernel.stand_ins(kernel, args, kwargs)
                made = plans.run(self.name, call, is_grad_enabled(), *operands)
            if made is not None:
                return made
        tensors = _tensors_in((*call, *args, kwargs))
        if may_be_differentiated(tensors) or any(map(_memory_problem, tensors)):
            return self.dispatch(key, args, kwargs, out, arguments, has_rows)
        traced, given = self._specialize(key, args, kwargs, arguments, has_rows)
        work, operands = Work(arguments[0]), _kernel.stand_ins(kernel, args, kwargs)
        accumulators = (None,) * (1 + self._site(arguments).gated)
        work.uses_of_numbers = kernel.uses_of_numbers(
            traced, accumulators + operands[0], operands[1]
        )

        def first() -> list[Tensor]:
            extras = self._allocate_extras(traced, arguments)
            return self._run(work, traced, given, out, extras, arguments) + extras

        plans, _ = _kernel.plans_of(kernel, None, list)
        return plans.make(self.name, call, work, first, *operands)

    def dispatch(
        self,
        key: int,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        out: list[Tensor],
        arguments: Arguments,
        has_rows: bool,
    ) -> list[Tensor]:
        """Calls through ops, which autograd and the compilers see."""
        traced, given = self._specialize(key, args, kwargs, arguments, has_rows)
        digest = _kernel._register(traced)
        # An op that writes to its arguments cannot also return a list.
        made = self._empty_op([arguments[0]], digest, not out, *arguments)
        count = len(made) - len(traced.results) + 1
        read = [given[at] for at in _kernel.read_positions(traced)]
        written = [given[at] for at in traced.written]
        floats, ints = _kernel.floats_and_ints(traced, given)
        staged, read = without_e8m0(self.name, written), without_e8m0(self.name, read)
        targets = out or made[:count], [*staged, *made[count:]]
        self._into_op(*targets, read, digest, floats, ints, *arguments)
        copy_e8m0_back(self.name, written, staged)
        dtypes = [each.dtype for each in self._results(traced, not out, arguments)]
        return [x if x.dtype == d else x.view(d) for x, d in zip(made, dtypes, strict=True)]

    def _specialize(
        self,
        key: int,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        arguments: Arguments,
        has_rows: bool,
    ) -> tuple[Traced, Given]:
        shape, gated, experts = self._site(arguments)
        # Two rows stand for any number, and so are never taken for one that broadcasts.
        accumulator = Array("fp32", (2, shape[-1]), supplied=True, mark="tile.accumulator")

        def describe(name: str, value: object) -> Array | None:
            if isinstance(value, Array):
                return value
            found = _kernel.describe(name, value)
            by_expert = experts and found and len(found.shape) == 3 and found.shape[1] == 1
            return replace(found, shared=True) if found and by_expert else found

        traced, given = KERNELS[key].specialize(
            (*[accumulator] * (1 + gated), *args), kwargs, describe
        )
        if any(result.format for result in traced.results):
            traced.refuse("return the data and scale_inv of a quantize(), or give the GEMM format=")
        for memory in (m for m in traced.tensors if not m.mark):
            is_new = memory.argument is None
            if not has_rows and (memory.by_row or is_new or memory.argument in traced.written):
                traced.refuse(
                    f"{memory.name} is written or has rows, but this call orders the rows by "
                    "itself. Give [experts, 1, width] for a row for each expert, or use "
                    "grouped_gemm with a Routing"
                )
            if memory.by_row and not is_new and leading_of(memory, given) != shape[:-1]:
                traced.refuse(
                    f"{memory.name} has {list(leading_of(memory, given))} rows, but the result has "
                    f"{list(shape[:-1])}"
                    + "; a row for each expert needs [experts, 1, width]"
                    * bool(experts)
                )
        return traced, given

    def _allocate_extras(self, traced: Traced, arguments: Arguments) -> list[Tensor]:
        leading = self._site(arguments).shape[:-1]
        return allocate(arguments[0], _kernel._allocations(traced, leading)[1:])

    def _results(self, traced: Traced, all: bool, arguments: Arguments) -> list[Tensor]:
        return (self._empty(*arguments) if all else []) + self._allocate_extras(traced, arguments)

    def _allocate(self, _: list[Tensor], digest: str, all: bool, *arguments: Any) -> list[Tensor]:
        """Has uint8 in place of E8M0; without_e8m0() says why."""
        return [
            torch.empty_like(each, dtype=torch.uint8)
            if each.dtype == torch.float8_e8m0fnu
            else each
            for each in self._results(_traced(digest), all, arguments)
        ]

    def _zeroed(
        self, _: Work, beside: list[Tensor], digest: str, all: bool, *arguments: Any
    ) -> Any:
        made = self._allocate(beside, digest, all, *arguments)
        # A GEMM leaves the padding of scales alone.
        for scales in made[1 : len(made) - len(_traced(digest).results) + 1]:
            scales.as_strided([scales.numel()], [1]).view(torch.uint8).zero_()
        return made

    def _run_into(self, work: Work, out: list[Tensor], written: list[Tensor], *rest: Any) -> None:
        read, digest, floats, ints, *arguments = rest
        count = len(_traced(digest).written)
        traced, given = _kernel.restore(digest, [*written[:count], *read], floats, ints)
        self._run(work, traced, given, out, written[count:], tuple(arguments))
        work.wrote(*written[count:])

    def _run(
        self,
        work: Work,
        traced: Traced,
        given: Given,
        out: list[Tensor],
        extras: list[Tensor],
        arguments: Arguments,
    ) -> list[Tensor]:
        shape = self._site(arguments).shape
        rows = math.prod(shape[:-1])
        accumulators = {m.argument: Array("fp32", shape) for m in traced.tensors if m.mark}
        given = {**given, **accumulators}  # type: ignore[dict-item]
        new = dict(zip((r.memories[0] for r in traced.results[1:]), extras, strict=True))
        for memory in (m for m in traced.tensors if m.argument is not None and not m.mark):
            if (device := given[memory.argument or 0].device) != arguments[0].device:
                traced.refuse(f"{memory.name} is on {device}, but x is on {arguments[0].device}")
        views = _kernel.views_of(work, traced, given, rows, new)
        work.scalars = traced.numbers(given, rows)
        options = {**arguments[-1], "epilogue": (traced.program, views, work.scalars)}
        with traced.explained(only_its_own=True):
            if out:
                self._into(work, out, *arguments[:-1], options)
            results = [] if out else self._new(work, *arguments[:-1], options)
        work.wrote(*(given[at] for at in traced.written))
        return results


#: By their names, which is how a compiler's graph names one.
OPS: dict[str, WithEpilogue] = {}


def _traced(digest: str) -> Traced:
    return _kernel.registered(digest, "an epilogue")
