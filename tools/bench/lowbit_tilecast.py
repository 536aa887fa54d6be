"""tilecast's side of a problem, as its users call it."""

import functools
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

from lowbit_cases import FP8, Case, Form
from lowbit_problems import Call, Entrant, Fc1Problem, LayerProblem, Problem
from lowbit_weights import CACHED_WEIGHTS, INT4_GROUP, Weights

import tilecast.torch as tc
from tilecast import Format
from tilecast.torch.modules._operands import multiplies_fp8

OURS = "tilecast"
OWN_FP8 = "FP8"
ACCUMULATIONS = ("exact", "fast")


def _wrapped(weights: Weights) -> tc.QuantizedTensor:
    assert weights.scales is not None
    format = Format("int4", group_size=INT4_GROUP) if weights.format == "int4" else weights.format
    return tc.QuantizedTensor.from_parts(weights.data, weights.scales, format, amax=weights.amax)


def _repacked(weights: Weights, form: Form) -> tc.QuantizedTensor:
    if form == FP8:
        return _wrapped(weights)
    return tc.repack(_wrapped(weights), form.activations if form.has_fp8_activations else "bf16")


_shared = functools.lru_cache(maxsize=CACHED_WEIGHTS)(_repacked)


def _bind(problem: Problem, form: Form, options: dict[str, Any], shares: bool) -> Call:
    """A call on buffers of its own, unless it `shares` the weights and the input."""
    x = problem.input if shares else problem.input.clone()
    sources = [each if shares else each.clone() for each in problem.weights(form)]
    if not problem.subject.experts:
        return partial(tc.Linear(_wrapped(sources[0])), x)
    weights = [(_shared if shares else _repacked)(each, form) for each in sources]
    if isinstance(problem, Fc1Problem):
        rows = problem.activations(form)
        return partial(tc.grouped_gemm, rows, weights[0], problem.routing, **options)
    assert isinstance(problem, LayerProblem)
    options = {"gate_layout": "halves-up-first", "moe_format": form.activations, **options}
    if problem.subject.routing == "logits":
        router = problem.logits(), problem.subject.top_k
        return partial(tc.moe_from_logits, x, *router, *weights, **options)
    return partial(tc.moe, x, problem.ids, problem.routing_weights, *weights, **options)


def load(problem: Problem, form: Form, options: dict[str, Any], sets: int) -> list[Call]:
    return [_bind(problem, form, options, shares=index == 0) for index in range(sets)]


def entrants(case: Case, problem: Problem, accumulations: Collection[str]) -> Iterator[Entrant]:
    for form in case.forms:
        if not form.has_fp8_activations or "exact" in accumulations:
            yield Entrant(OURS, "", form, partial(load, problem, form, {}))
        if form.has_fp8_activations and "fast" in accumulations:
            options = {"fast_accumulation": True}
            yield Entrant(OURS, "fast", form, partial(load, problem, form, options))
    compares = case.subject.kind == "linear" or case.forms[0].has_fp8_activations
    if compares and multiplies_fp8(problem.input.device):
        yield Entrant(OWN_FP8, "", FP8, partial(load, problem, FP8, {}))
