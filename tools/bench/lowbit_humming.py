"""Humming (`humming-kernels` 0.1.21), in the chains of kernels that vLLM makes of it.

Each GEMM has the schedule of Humming's heuristics. Its routing tables are made ahead and cost it
nothing. It has no combine, so it gets tilecast's.
"""

import functools
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from humming import ops, transform
from humming.forward import humming_forward, may_process_input
from humming.schema import HummingInputSchema, HummingWeightSchema
from humming.testing.data import generate_moe_tensors
from humming.tune import get_heuristics_config
from lowbit_cases import Case, Form
from lowbit_problems import Call, Entrant, LayerProblem, LinearProblem, Problem
from lowbit_weights import BLOCKS, CACHED_WEIGHTS, Weights
from torch import Tensor

import tilecast.torch as tc

HUMMING = "Humming"
# Up to here dependent launch, which its heuristics leave off on Hopper, is tried too.
MOST_PDL_TOKENS = 256
ACTIVATION_GROUP = 128
#: Of [up; gate].
SWIGLU = {
    "activation_type": "binary_split",
    "activation_impl": "a * __fdividef(b, 1.f + __expf(-b))",
}
#: Its names for the codes and the scales, and the scales' dtype.
DTYPES = {
    "mxfp4": ("float4e2m1", "float8e8m0", torch.float8_e8m0fnu),
    "nvfp4": ("float4e2m1", "float8e4m3", torch.float8_e4m3fn),
    "int4": ("uint4", "bfloat16", torch.bfloat16),
}
NVFP4_RANGE = 6 * 448

Tensors = dict[str, Tensor]


@functools.lru_cache(maxsize=CACHED_WEIGHTS)
def _transformed(weights: Weights, form: Form) -> tuple[Any, Tensors]:
    """Its description of a GEMM, and the weights in its order."""
    assert weights.scales is not None
    codes, scale_name, scale_dtype = DTYPES[form.weights]
    *experts, n, pairs = weights.data.shape
    k, group, scales = 2 * pairs, BLOCKS[form.weights][1], weights.scales.view(scale_dtype)
    data = weights.data ^ 0x88 if codes == "uint4" else weights.data
    # It checks for whole groups, though its kernels take a short last one.
    tensors = {"weight": data.view(torch.int32), "weight_scale": scales[..., : k // group]}
    if weights.amax is not None:
        tensors["weight_scale_2"] = weights.amax / NVFP4_RANGE
    config = transform.prepare_layer_config(
        shape_n=n,
        shape_k=k,
        weight_schema=HummingWeightSchema(
            b_dtype=codes,
            bs_dtype=scale_name,
            weight_scale_group_size=group,
            weight_scale_2_type=None if weights.amax is None else "tensor",
        ),
        input_schema=HummingInputSchema(
            a_dtype="float8e4m3" if form.has_fp8_activations else "bfloat16",
            input_scale_group_size=ACTIVATION_GROUP if form.activations == "fp8-group" else 0,
        ),
        num_experts=sum(experts),
        pad_n_to_multiple=256,
        pad_k_to_multiple=128,
        torch_dtype=torch.bfloat16,
        tensors=tensors,
    )
    tensors = transform.check_and_pad_tensors(config, tensors)
    if k % group:
        tensors["weight_scale"][..., :n, : scales.shape[-1]] = scales
    return config, transform.transform_humming_tensors(config, tensors, already_padded=True)


@dataclass(frozen=True)
class Variant:
    gemm_type: str
    uses_pdl: bool

    @property
    def name(self) -> str:
        return self.gemm_type.removesuffix("_contiguous") + "+pdl" * self.uses_pdl


class Gemm:
    """One GEMM of a problem, with the kernel that readies its activations."""

    def __init__(self, problem: Problem, weights: Weights, form: Form, variant: Variant) -> None:
        self._config, self.weights = _transformed(weights, form)
        self._uses_pdl = variant.uses_pdl
        # It then loads the scales by TMA.
        self._m_major = form.activations == "fp8-group" and variant.gemm_type != "indexed"
        compute = {"gemm_type": variant.gemm_type, "use_m_major_input_scale": self._m_major}
        rows = problem.ids.numel()
        tuning = get_heuristics_config(self._config, shape_m=rows, **compute)
        locks = ops.get_stream_k_locks_numel()
        self._arguments: dict[str, Any] = {
            "compute_config": json.dumps(compute),
            "tuning_config": json.dumps(tuning | {"use_pdl": True} if variant.uses_pdl else tuning),
            "locks": torch.zeros(locks, dtype=torch.int32, device=problem.device),
        }
        if experts := problem.subject.experts:
            block_rows = tuning["block_shape"][0]
            _, *tables = generate_moe_tensors(problem.ids, experts, variant.gemm_type, block_rows)
            names = "expert_layout", "sorted_ids", "expert_ids", "num_tokens_padded"
            self._arguments |= dict(zip(names, tables, strict=True), valid_shape_m=rows)

    def __call__(self, x: Tensor, weights: Tensors, top_k: int = 1, **processing: Any) -> Tensor:
        x, group_scales, row_scales = may_process_input(
            self._config, x, m_major_scale=self._m_major, use_pdl=self._uses_pdl, **processing
        )
        scales = row_scales if group_scales is None else group_scales
        output: Tensor = humming_forward(
            self._config, x, input_scale=scales, top_k=top_k, **weights, **self._arguments
        )
        return output


def _layer(problem: Problem, variant: Variant, fc1: Gemm, fc2: Gemm) -> Callable[..., Tensor]:
    ids, first = problem.ids, dict[str, Any]()
    if variant.gemm_type == "indexed":
        rows = torch.arange(ids.numel(), dtype=torch.int32, device=ids.device).view_as(ids)
        first["top_k"] = problem.subject.top_k
    else:
        rows = ids.flatten().argsort(stable=True).argsort().int().view_as(ids)
        first |= {"layout": "scatter", "scatter_idx": rows}
    # combine() reads each slot's row, and how many rows there are.
    routing = tc.route(ids, problem.subject.experts)
    routing.inverse_map, routing.route_map = rows, rows.flatten()

    def layer(x: Tensor, fc1_weights: Tensors, fc2_weights: Tensors) -> Tensor:
        results = fc2(fc1(x, fc1_weights, **first), fc2_weights, 1, **SWIGLU)
        return tc.combine(results, routing, problem.routing_weights)

    return layer


def _load(problem: Problem, form: Form, variant: Variant, sets: int) -> list[Call]:
    gemms = [Gemm(problem, each, form, variant) for each in problem.weights(form)]
    run: Callable[..., Tensor] = gemms[0]
    if problem.subject.experts:
        run = _layer(problem, variant, *gemms)

    def copies() -> list[Tensors]:
        return [{name: x.clone() for name, x in gemm.weights.items()} for gemm in gemms]

    shared = partial(run, problem.input, *(gemm.weights for gemm in gemms))
    return [shared, *(partial(run, problem.input.clone(), *copies()) for _ in range(sets - 1))]


def _variants(problem: Problem) -> list[Variant]:
    few = problem.tokens <= MOST_PDL_TOKENS
    if isinstance(problem, LinearProblem):
        return [Variant("dense", False)] + [Variant("dense", True)] * few
    if isinstance(problem, LayerProblem):
        plain = [Variant("indexed", False), Variant("grouped_contiguous", few)]
        return plain + [Variant("indexed", True)] * few
    return []


def entrants(case: Case, problem: Problem) -> Iterator[Entrant]:
    for form in case.forms:
        # NVFP4's blocks are too short for its FP8 kernels.
        if form.weights != "nvfp4" or not form.has_fp8_activations:
            for variant in _variants(problem):
                yield Entrant(HUMMING, variant.name, form, partial(_load, problem, form, variant))
