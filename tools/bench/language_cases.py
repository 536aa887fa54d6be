"""The jobs of examples/kernels, at the sizes that they are timed at."""

import importlib
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Inputs = tuple[Any, ...]


@dataclass(frozen=True)
class Case:
    name: str
    #: The script in examples/kernels, and its kernel. The table of host times has none.
    example: str
    rows: int
    width: int
    #: The least that it must read and write, for each element.
    bytes_each: float
    scoring: str = ""
    #: If set, it is a GEMM of `rows` x `width` x k, which is timed beside a built-in one.
    k: int = 0

    @property
    def label(self) -> str:
        return self.name

    @property
    def module(self) -> Any:
        return importlib.import_module(self.example)

    def inputs(self, rows: int, device: torch.device) -> Inputs:
        example = self.module
        match self.example:
            case "softmax":
                return (4 * torch.randn(rows, self.width, device=device, dtype=torch.bfloat16),)
            case "rope_kv_cache":
                return tuple(example.make_inputs(rows, device))
            case "router":
                return example.make_inputs(rows, self.width, device), self.scoring
        return tuple(example.make_inputs(rows, self.width, device))


CASES = [
    *(
        Case(f"softmax-{width}", "softmax", (1 << 27) // width, width, 4)
        for width in (1000, 4096, 32768, 131072)
    ),
    Case("cross-entropy", "cross_entropy", 1056, 151936, 4),
    Case("rmsnorm-4096", "rmsnorm_backward", 32768, 4096, 6),
    Case("rmsnorm-7168", "rmsnorm_backward", 16384, 7168, 6),
    Case("rope", "rope_kv_cache", 20480, 6144, 3),
    Case("int8-4096", "int8_smooth", 32768, 4096, 3),
    Case("int8-7168", "int8_smooth", 16384, 7168, 3),
    *(
        Case(f"router-{scoring}-{tokens}", "router", tokens, 256, 4.25, scoring)
        for scoring in ("softmax", "sigmoid")
        for tokens in (16, 16384)
    ),
    Case("nf4", "nf4", 16, 28672, 0, k=4096),
    Case("rope-epilogue", "rope_epilogue", 4096, 4096, 0, k=7168),
    Case("host", "", 0, 0, 0),
]


def copied(inputs: Inputs) -> Inputs:
    return tuple(each.clone() if isinstance(each, Tensor) else each for each in inputs)
