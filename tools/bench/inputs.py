"""Random input for a job."""

from collections.abc import Callable

import formulas
import fusions
import torch
from blocks import Buffers
from jobs import RAGGED_MEMBERS, Job
from torch import Tensor

# No power of two, so that scaling rounds; the largest inputs saturate.
DELAYED_SCALE = 97.3


def random_values(*shape: int, device: torch.device) -> Tensor:
    return torch.randn(*shape, dtype=torch.bfloat16, device=device)


def _ragged_rows(rows: int) -> Tensor:
    """Cuts the rows at random places, so that members differ widely and may be empty."""
    generator = torch.Generator().manual_seed(rows)
    cuts = torch.randint(rows + 1, (RAGGED_MEMBERS - 1,), generator=generator).sort().values
    return cuts.diff(prepend=torch.tensor([0]), append=torch.tensor([rows]))


def make_inputs(job: Job, rows: int, width: int, device: torch.device) -> Buffers:
    """Gives what the job reads."""
    values = random_values(rows, width, device=device)
    makers: dict[str, Callable[[], Tensor]] = {
        "scale": lambda: torch.full((1,), DELAYED_SCALE),
        "amax": lambda: formulas.tensor_amax(values),
        "columnwise_amax": lambda: formulas.tensor_amax(fusions.hadamard(values)),
        "residual": lambda: random_values(rows, width, device=device),
        "gamma": lambda: 1 + random_values(width, device=device) / 8,
        "random_state": lambda: torch.tensor([2024, 7]),
        "first_dims": lambda: _ragged_rows(rows),
    }
    inputs = {name: make().to(device) for name, make in makers.items() if name in job.reads}
    inputs["values"] = values
    if job.dequantizes:
        inputs.update(job.quantize(inputs))
    return {name: inputs[name].contiguous() for name in job.reads}
