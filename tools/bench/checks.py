"""Compares outputs with eager PyTorch's. Each check raises ValueError."""

import formulas
import torch
from blocks import FP4_MAX, Buffers, power_of_two, widen
from jobs import ROWWISE, Job, Match
from torch import Tensor

# A last-bit difference in exp, rsqrt or a sum now and then moves a value to the next FP8 code.
FUSED_DIFFERING_BYTES = 1e-3
FUSED_RELATIVE_STEP = 0.15
FUSED_ABSOLUTE_STEP = 1e-3
# Inductor divides approximately and skips roundings to BF16, which moves values near a tie. These
# shares of the norm are about each format's own rounding error.
COMPILED_FP8_TOLERANCE = 0.03
COMPILED_FP4_TOLERANCE = 0.1


def as_bytes(tensor: Tensor) -> Tensor:
    return tensor.flatten().view(torch.uint8)


def require_same_bytes(name: str, found: Tensor, expected: Tensor, but_share: float = 0) -> None:
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        raise ValueError(
            f"{name} is {found.dtype} {list(found.shape)}, "
            f"not {expected.dtype} {list(expected.shape)}"
        )
    if torch.equal(as_bytes(found), as_bytes(expected)):
        return
    wrong = (as_bytes(found) != as_bytes(expected)).nonzero()
    if len(wrong) <= but_share * found.nbytes:
        return
    first = int(wrong[0]) // found.element_size()
    raise ValueError(
        f"{len(wrong)} bytes of {name} differ; element {first} of {list(found.shape)} is "
        f"{found.flatten()[first].item()}, not {expected.flatten()[first].item()}"
    )


def _meaning(job: Job, name: str, buffers: Buffers) -> Tensor:
    """The numbers that an output stands for."""
    if name == "columnwise_data":
        buffers = dict(buffers)
        for slot in (*ROWWISE, "amax"):
            if (found := buffers.get(f"columnwise_{slot}")) is not None:
                buffers[slot] = found if job.columnwise_transposed else found.t()
    return (job.dequantize(buffers)["values"] if name.endswith("data") else buffers[name]).float()


def _require_neighbours(inputs: Buffers, data: Tensor, nearest: Tensor) -> None:
    scaled = formulas.scale_nvfp4(inputs)[0].clamp(-FP4_MAX, FP4_MAX)
    step = power_of_two((scaled.abs().clamp(min=1.0).view(torch.int32) >> 23) - 1)
    found, steps = widen(data) / step, scaled / step
    if wrong := int(((found != steps.floor()) & (found != steps.ceil())).sum()):
        raise ValueError(f"{wrong} elements of data are neither neighbour of their value")
    if torch.equal(data, nearest):
        raise ValueError("every element of data was rounded to nearest")


def require_match(job: Job, inputs: Buffers, outputs: Buffers, expected: Buffers) -> None:
    """For tilecast's outputs."""
    for name in job.writes:
        found, wanted = outputs[name], expected[name]
        if job.ragged and name == "scale_inv":
            # A grouped tensor's scales are a vector, with room to spare.
            found = found.flatten()[: wanted.numel()].view(wanted.shape)
        if job.match == Match.NEIGHBOUR and name == "data":
            _require_neighbours(inputs, found, wanted)
        elif job.match == Match.FUSED and name in ROWWISE:
            require_same_bytes(name, found, wanted, but_share=FUSED_DIFFERING_BYTES)
        else:
            require_same_bytes(name, found, wanted)
    if job.match == Match.FUSED:
        found, wanted = (_meaning(job, "data", each) for each in (outputs, expected))
        if not torch.allclose(found, wanted, rtol=FUSED_RELATIVE_STEP, atol=FUSED_ABSOLUTE_STEP):
            raise ValueError("a value is more than one FP8 step from eager PyTorch's")


def require_close(job: Job, inputs: Buffers, outputs: Buffers, expected: Buffers) -> None:
    """For torch.compile's outputs. Scales count through the data that they belong to."""
    tolerance = COMPILED_FP4_TOLERANCE if job.is_fp4 else COMPILED_FP8_TOLERANCE
    for name in job.writes:
        if name.endswith("scale_inv"):
            continue
        found, wanted = (_meaning(job, name, {**inputs, **each}) for each in (outputs, expected))
        error = float((found - wanted).norm() / wanted.norm())
        if not error <= tolerance:
            raise ValueError(f"{name} is off eager PyTorch's by {error:.3g} of its norm")
