"""Calls of the C API. Each takes the device of its tensors, and then the C function's arguments."""

from ._abi import Config, Tensor

def version() -> str: ...
def counter(counter: int, /) -> int: ...
def plan_slot(tensor: Tensor, slot: int, /) -> tuple[int, list[int]]: ...
def quantize(device: int, x: Tensor, out: Tensor, config: Config, stream: int, /) -> None: ...
def quantize_workspace_size(device: int, x: Tensor, out: Tensor, config: Config, /) -> int: ...
def quantize_list(
    device: int, xs: list[Tensor], outs: list[Tensor], config: Config, stream: int, /
) -> None: ...
def dequantize(device: int, x: Tensor, out: Tensor, stream: int, /) -> None: ...
def dequantize_list(device: int, xs: list[Tensor], outs: list[Tensor], stream: int, /) -> None: ...
def compute_amax(device: int, x: Tensor, out: Tensor, config: Config, stream: int, /) -> None: ...
def compute_scale(device: int, tensor: Tensor, config: Config, stream: int, /) -> None: ...
def convert_scales(device: int, x: Tensor, out: Tensor, stream: int, /) -> None: ...
def update_scales(
    device: int, history: Tensor, scales: Tensor, dtype: int, config: Config, stream: int, /
) -> None: ...
def gemm(
    device: int, x: Tensor, w: Tensor, out: Tensor, config: Config, stream: int, /
) -> None: ...
def batched_gemm(
    device: int, x: Tensor, w: Tensor, out: Tensor, config: Config, stream: int, /
) -> None: ...
def gemm_workspace_size(
    device: int, x: Tensor, w: Tensor, out: Tensor, config: Config, /
) -> int: ...
def moe(
    device: int,
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    fc1: Tensor,
    fc2: Tensor,
    out: Tensor,
    config: Config,
    stream: int,
    /,
) -> None: ...
def moe_workspace_size(
    device: int,
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    fc1: Tensor,
    fc2: Tensor,
    out: Tensor,
    config: Config,
    /,
) -> int: ...
def moe_route(
    device: int, ids: Tensor, experts: int, inverse_map: Tensor, config: Config, stream: int, /
) -> None: ...
def moe_route_workspace_size(device: int, ids: Tensor, experts: int, /) -> int: ...
def moe_combine(
    device: int,
    rows: Tensor,
    inverse_map: Tensor,
    weights: Tensor,
    out: Tensor,
    config: Config,
    stream: int,
    /,
) -> None: ...
def moe_tile_size(tokens: int, top_k: int, experts: int, /) -> int: ...

class Program:
    def __init__(self, text: str, /) -> None: ...
    def launch(
        self,
        device: int,
        rows: int,
        width: int,
        tensors: list[Tensor],
        scalars: list[float],
        stream: int,
        /,
    ) -> None: ...
