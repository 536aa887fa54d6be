"""Calls of the C API. Each takes the device of its tensors, and then the C function's arguments."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVarTuple

from ._abi import Config, Tensor

#: The library's tables, by their rows' names. tilecast/formats.h explains the columns.
DTYPES: dict[str, tuple[bool, str, int, str]]
RECIPES: dict[str, tuple[int, tuple[str, str], str, tuple[int, int], bool]]
IR_TYPES: dict[str, str]
RECIPE_SPEC_NAMES: dict[str, str]
SCALE_LAYOUTS: dict[str, int]
ACTIVATIONS: dict[str, tuple[bool, float, float]]

def version() -> str: ...
def counter(counter: int, /) -> int: ...
def compute_capability(device: int, /) -> int: ...
def load_pack_file(path: bytes, /) -> None: ...
def load_pack_memory(pack: bytes, /) -> None: ...
def compile_manifest(path: bytes, device: int, threads: int, /) -> None: ...
def begin_recording() -> None: ...
def end_recording(most_rows: int, /) -> str: ...
def compile_lines(text: str, device: int, threads: int, /) -> None: ...
def load_tuning(path: bytes, /) -> None: ...
def begin_tuning(path: bytes | None, /) -> None: ...
def limit_tuning(schedules: int, /) -> None: ...
def end_tuning() -> list[tuple[str, str, int, int, float, float]]: ...
def plan_slot(tensor: Tensor, slot: int, /) -> tuple[int, list[int]]: ...
def dequantize(device: int, x: Tensor, out: Tensor, stream: int, /) -> None: ...
def dequantize_list(device: int, xs: list[Tensor], outs: list[Tensor], stream: int, /) -> None: ...
def convert_scales(device: int, x: Tensor, out: Tensor, stream: int, /) -> None: ...
def repack(device: int, weights: Tensor, out: Tensor, stream: int, /) -> None: ...
def repacked_scales(weights: Tensor, /) -> list[int]: ...
def moe_route_workspace_size(device: int, ids: Tensor, experts: int, /) -> int: ...

_Tensors = TypeVarTuple("_Tensors")
#: An operation with a config and a stream, and the query of its workspace's size.
_Call: TypeAlias = Callable[[int, *_Tensors, Config, int], None]
_Size: TypeAlias = Callable[[int, *_Tensors, Config], int]

compute_scale: _Call[Tensor]
compute_amax: _Call[Tensor, Tensor]
quantize: _Call[Tensor, Tensor]
quantize_workspace_size: _Size[Tensor, Tensor]
quantize_list: _Call[list[Tensor], list[Tensor]]
update_scales: _Call[Tensor, Tensor, int]
gemm: _Call[Tensor, Tensor, Tensor]
batched_gemm: _Call[Tensor, Tensor, Tensor]
gemm_workspace_size: _Size[Tensor, Tensor, Tensor]
moe: _Call[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]
moe_workspace_size: _Size[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]
moe_from_logits: _Call[Tensor, Tensor, int, Tensor, Tensor, Tensor]
moe_from_logits_workspace_size: _Size[Tensor, Tensor, int, Tensor, Tensor, Tensor]
moe_top_k: _Call[Tensor, int, Tensor, Tensor]
moe_route: _Call[Tensor, int, Tensor]
moe_combine: _Call[Tensor, Tensor, Tensor, Tensor]

def moe_tile_size(tokens: int, top_k: int, experts: int, /) -> int: ...
def are_identical(reads: tuple[tuple[Callable[[Any, Any], object], Any, Any, Any], ...], /) -> bool:
    """Whether `reader(holder, key) is value` for each."""

class Plans:
    def __init__(
        self,
        torch: object,
        has_own_memory: Callable[[Any], bool],
        mark_written: Callable[[Any], None],
        /,
    ) -> None: ...
    def run(
        self,
        op: str | None,
        arguments: tuple[object, ...] | None,
        grad_enabled: bool,
        args: tuple[object, ...] = ...,
        kwargs: dict[str, object] = ...,
        /,
    ) -> list[Any] | None:
        """Gives new results; or None, having done nothing, unless a plan suits this call.

        With `grad_enabled`, it also gives None if a tensor requires a gradient. `args` and
        `kwargs` are those of a user's kernel, whose run-time numbers need not be the plan's.
        """
    def make(
        self,
        op: str | None,
        arguments: tuple[object, ...] | None,
        work: Any,
        first: Callable[[], list[Any]],
        args: tuple[object, ...] = ...,
        kwargs: dict[str, object] = ...,
        /,
    ) -> list[Any]:
        """Gives the results of `first`, and keeps a plan of the calls that it makes through `work`.

        There is none unless all their slots lie in `arguments`, or in what `work.needs()` names.
        """

class Program:
    def __init__(self, text: str, /) -> None: ...
    def emit(self, fields: str, stage: int, /) -> str: ...
    def written_views(self) -> list[int]: ...
    #: Takes the device, rows, width, views, scalars and the stream.
    launch: Callable[[int, int, int, list[Tensor], list[float], int], None]
