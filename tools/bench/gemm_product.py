"""tilecast's side of a problem."""

import torch
from blocks import Layout, store_scales
from gemm_cases import Scaling
from gemm_operands import FP8, MicroOperand, Operand
from gemm_problem import GPT_OSS_ALPHA, GPT_OSS_BETA, GPT_OSS_LIMIT, Problem
from torch import Tensor

import tilecast.torch as tc
from tilecast import Format

Matrix = Tensor | tc.QuantizedTensor
GROUPS = Format("fp8-group", scale_layout="column-major")
FORMAT_NAMES = {Scaling.TENSOR: "fp8-tensor", Scaling.ROW: "fp8-row", Scaling.DEEPSEEK: "fp8-block"}


def as_weights(operand: Operand, scaling: Scaling, experts: int, linear: bool = False) -> Matrix:
    """`linear` keeps MX and NVFP4 scales row-major, and not swizzled."""
    data = operand.data.unflatten(0, (experts, -1)) if experts else operand.data
    if operand.scales is None:
        return data
    if not isinstance(operand, MicroOperand):
        return tc.QuantizedTensor.from_parts(data, operand.scales, FORMAT_NAMES[scaling])
    layout = Layout.ROW_MAJOR if linear else Layout.SWIZZLED_128X4
    format = Format(scaling.value, scale_layout="row-major" if linear else "swizzled-128x4")
    scales = store_scales(operand.scales[:, None, :, None], layout)
    # All the experts' rows were quantized as one matrix.
    scales = scales[None] if experts > 1 else scales
    return tc.QuantizedTensor.from_parts(data, scales, format, amax=operand.amax)


def as_activations(operand: Operand, scaling: Scaling, linear: bool) -> Matrix:
    if scaling is not Scaling.DEEPSEEK or operand.scales is None:
        return as_weights(operand, scaling, 0, linear)
    scales = store_scales(operand.scales[:, None, :, None], Layout.COLUMN_MAJOR)
    return tc.QuantizedTensor.from_parts(operand.data, scales.T, GROUPS)


class Product:
    """tilecast's call on `sets` sets of buffers, by default as many as timing needs."""

    def __init__(
        self, problem: Problem, sets: int = 0, dtype: torch.dtype = torch.bfloat16
    ) -> None:
        self.problem = problem
        self.sets = sets or problem.count_sets()
        self._dtype = dtype
        self._options = self._epilogue()
        case, routing = problem.case, problem.routing
        self._routing = routing.tables
        rows, weights = problem.activations, problem.weights
        if routing.tables and not case.fused:
            rows = rows.spread(routing.padded_row, len(routing.tables.route_map))
        self._operands = [
            (
                as_activations(rows, problem.activation_scaling, case.linear_scales),
                as_weights(weights, problem.scaling, case.experts, case.linear_scales),
            )
            for rows, weights in [(rows, weights)]
            + [(rows.clone(), weights.clone()) for _ in range(self.sets - 1)]
        ]
        # Holding the results makes each launch write to other memory.
        self._outputs: dict[int, Matrix] = {}

    def launch(self, index: int) -> None:
        operands, routing, options = self._operands[index], self._routing, self._options
        result: Matrix
        if routing is None:
            result = tc.gemm(*operands, dtype=self._dtype, **options)
        elif self.problem.case.requantizes:
            result = tc.grouped_gemm(*operands, routing, gather=True, format=GROUPS, **options)
        else:
            result = tc.grouped_gemm(*operands, routing, gather=self.problem.case.fused, **options)
        self._outputs[index] = result

    def check(self, index: int) -> float:
        """Also poisons the output, so that the next check sees only what is written after this."""
        result, real_rows = self._outputs[index], self.problem.routing.padded_row
        if isinstance(result, Tensor):
            output = Operand(result)
        else:
            assert result.data is not None
            assert result.scale_inv is not None
            output = Operand(result.data, result.scale_inv[: len(result.data)])
        try:
            # The sample may miss a tile that was left out, but this cannot.
            sums = (output.data.float() if output.data.dtype == FP8 else output.data).sum(dim=1)
            unwritten = sums[real_rows].isnan().cpu().nonzero().flatten()
            if len(unwritten):
                raise ValueError(
                    f"{len(unwritten)} of {len(real_rows)} rows hold NaN or were not written; "
                    f"the first is padded row {int(real_rows[int(unwritten[0])])}"
                )
            return self.problem.check(output.dequantize(real_rows[self.problem.sampled_rows]))
        finally:
            output.data.view(torch.uint8).fill_(0xFF)
            if output.scales is not None:
                output.scales.fill_(torch.nan)

    def _epilogue(self) -> tc.Epilogue:
        if not self.problem.case.fused:
            return {"fast_accumulation": self.problem.case.fast}
        if (bias := self.problem.bias) is None:
            return {"swiglu": True, "gate_layout": "halves-up-first"}
        alpha, beta, limit = (
            torch.full((1,), number, device=bias.device)
            for number in (GPT_OSS_ALPHA, GPT_OSS_BETA, GPT_OSS_LIMIT)
        )
        return {
            "bias": bias,
            "swiglu": True,
            "gate_layout": "interleaved-gate-first",
            "swiglu_alpha": alpha,
            "swiglu_beta": beta,
            "swiglu_limit": limit,
        }
