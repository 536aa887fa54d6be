"""Calls of the C API. Each takes the device of its tensors, and then the C function's arguments."""

from collections.abc import Callable
from typing import Any

from ._abi import Config, Tensor

def version() -> str: ...
def counter(counter: int, /) -> int: ...
def load_pack_file(path: bytes, /) -> None: ...
def load_pack_memory(pack: bytes, /) -> None: ...
def compile_manifest(path: bytes, device: int, threads: int, /) -> None: ...
def load_tuning(path: bytes, /) -> None: ...
def begin_tuning(path: bytes | None, /) -> None: ...
def limit_tuning(schedules: int, /) -> None: ...
def end_tuning() -> list[tuple[str, str, int, int, float, float]]: ...
def plan_slot(tensor: Tensor, slot: int, /) -> tuple[int, list[int]]: ...
def quantize(device: int, x: Tensor, out: Tensor, config: Config, stream: int, /) -> Call: ...
def quantize_workspace_size(device: int, x: Tensor, out: Tensor, config: Config, /) -> int: ...
def quantize_list(
    device: int, xs: list[Tensor], outs: list[Tensor], config: Config, stream: int, /
) -> None: ...
def dequantize(device: int, x: Tensor, out: Tensor, stream: int, /) -> Call: ...
def dequantize_list(device: int, xs: list[Tensor], outs: list[Tensor], stream: int, /) -> None: ...
def compute_amax(device: int, x: Tensor, out: Tensor, config: Config, stream: int, /) -> Call: ...
def compute_scale(device: int, tensor: Tensor, config: Config, stream: int, /) -> Call: ...
def convert_scales(device: int, x: Tensor, out: Tensor, stream: int, /) -> Call: ...
def update_scales(
    device: int, history: Tensor, scales: Tensor, dtype: int, config: Config, stream: int, /
) -> Call: ...
def gemm(
    device: int, x: Tensor, w: Tensor, out: Tensor, config: Config, stream: int, /
) -> Call: ...
def batched_gemm(
    device: int, x: Tensor, w: Tensor, out: Tensor, config: Config, stream: int, /
) -> Call: ...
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
) -> Call: ...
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
) -> Call: ...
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
) -> Call: ...
def moe_tile_size(tokens: int, top_k: int, experts: int, /) -> int: ...

class Call: ...

class Repeats:
    def __init__(
        self,
        tensor_type: type,
        parameter_type: type,
        dtype_type: type,
        has_own_memory: Callable[[Any], bool],
        mark_written: Callable[[list[Any]], None],
        /,
    ) -> None: ...
    def run(
        self, op: str, arguments: tuple[object, ...], grad_enabled: bool, /
    ) -> list[Any] | None:
        """Gives new results; or None, having done nothing, unless a call like this is kept.

        With `grad_enabled`, it also gives None if a tensor requires a gradient.
        """
    def keep(
        self,
        op: str,
        arguments: tuple[object, ...],
        *,
        device: int,
        calls: list[Call],
        made: list[Any],
        results: int,
        written: list[Any],
        allocators: list[Callable[[], Any]],
        current_gpu: Callable[[], int] | None,
    ) -> None:
        """Takes over `calls`, if all their slots lie in `arguments` or in `made`.

        `made` has the results and then any scratch memory, and `allocators` make their likes; with
        `current_gpu`, only while that gives `device`.
        """

class Program:
    def __init__(self, text: str, /) -> None: ...
    def written_views(self) -> list[int]: ...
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
