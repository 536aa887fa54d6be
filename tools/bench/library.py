"""The part of tilecast's C API that the products' benchmarks use, over PyTorch's memory."""

import ctypes
import enum
from collections.abc import Mapping
from pathlib import Path

import torch

DEVICE_EMULATOR = -2
MAX_RANK = 15
GATE_INTERLEAVED_GATE_FIRST = 1
GATE_HALVES_UP_FIRST = 2
DTYPE_CODES = {
    torch.int32: 2,
    torch.int64: 3,
    torch.float32: 4,
    torch.float16: 5,
    torch.bfloat16: 6,
    torch.float8_e4m3fn: 7,
    torch.float8_e5m2: 8,
}
E2M1 = 10
# E4M3 and E8M0 scales are held as bytes.
SCALE_DTYPES = {2: torch.int32, 4: torch.float32, 7: torch.uint8, 9: torch.uint8}
SLOTS = {
    "data": 0,
    "scale": 2,
    "amax": 3,
    "scale_inv": 4,
    "first_dims": 7,
}
TENSOR_OPTIONS = {
    "workspace": 29,
    "bias": 34,
    "swiglu_limit": 37,
    "swiglu_alpha": 39,
    "swiglu_beta": 40,
    "route_map": 43,
    "tile_batches": 44,
    "tile_limits": 45,
    "live_tiles": 46,
    "padded_rows": 47,
}


class Recipe(enum.IntEnum):
    PER_TENSOR = 0
    PER_GROUP = 1
    PER_ROW = 2
    BLOCK_128X128 = 4
    MXFP8 = 5
    MXFP4 = 6
    NVFP4 = 7


class Layout(enum.IntEnum):
    ROW_MAJOR = 0
    COLUMN_MAJOR = 1
    PACKED_UE8M0 = 2
    PADDED = 3
    SWIZZLED_128X4 = 4


class Attribute(enum.IntEnum):
    DEVICE = 1
    SCALE_LAYOUT = 3
    MEMBERS = 5


class Option(enum.IntEnum):
    SWIGLU = 35
    GATE_LAYOUT = 36
    TILE_SIZE = 42
    GEMM_SCHEDULE = 51
    MOE_TILE_SIZE = 66


class Buffer(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * MAX_RANK),
        ("row_stride", ctypes.c_int64),
    )


_HANDLE = ctypes.c_void_p
# Activations, weights, output, the batches' rows on the host, and a config.
_PRODUCT: list[type] = [_HANDLE, _HANDLE, _HANDLE, ctypes.c_void_p, _HANDLE]
_ARGUMENTS: dict[str, list[type]] = {
    "tensor_create": [ctypes.c_int, ctypes.POINTER(_HANDLE)],
    "tensor_destroy": [_HANDLE],
    "tensor_set_slot": [_HANDLE, ctypes.c_int, ctypes.POINTER(Buffer)],
    "tensor_plan_slot": [_HANDLE, ctypes.c_int, ctypes.POINTER(Buffer)],
    "tensor_set_attribute": [_HANDLE, ctypes.c_int, ctypes.c_int64],
    "config_create": [ctypes.POINTER(_HANDLE)],
    "config_destroy": [_HANDLE],
    "config_set_int": [_HANDLE, ctypes.c_int, ctypes.c_int64],
    "config_set_tensor": [_HANDLE, ctypes.c_int, _HANDLE],
    "quantize": [_HANDLE, _HANDLE, _HANDLE, ctypes.c_void_p],
    "gemm": [_HANDLE, _HANDLE, _HANDLE, _HANDLE, ctypes.c_void_p],
    "batched_gemm": [*_PRODUCT, ctypes.c_void_p],
    "gemm_workspace_size": [*_PRODUCT, ctypes.c_void_p],
    "gemm_schedules": [*_PRODUCT, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p],
    "gemm_spec": [*_PRODUCT, ctypes.POINTER(ctypes.c_char_p)],
    "get_counter": [ctypes.c_int, ctypes.c_void_p],
    "moe": [*[_HANDLE] * 7, ctypes.c_void_p],
    "moe_workspace_size": [*[_HANDLE] * 7, ctypes.c_void_p],
    "moe_tile_size": [*[ctypes.c_int64] * 3, ctypes.c_void_p],
    "moe_most_tiles": [*[ctypes.c_int64] * 4, ctypes.c_void_p],
    "moe_route": [_HANDLE, ctypes.c_int64, _HANDLE, _HANDLE, ctypes.c_void_p],
    "moe_combine": [*[_HANDLE] * 5, ctypes.c_void_p],
}


class Library:
    def __init__(self, path: Path) -> None:
        self._library = ctypes.CDLL(str(path.resolve()))
        self._library.tilecast_last_error.restype = ctypes.c_char_p
        self._library.tilecast_emit_free.restype = None

    def call(self, name: str, *arguments: object) -> None:
        function = getattr(self._library, f"tilecast_{name}")
        if function.argtypes is None:
            function.argtypes = _ARGUMENTS[name]
        if function(*arguments) != 0:
            raise RuntimeError(self._library.tilecast_last_error().decode(errors="replace"))

    def call_for_text(self, name: str, *arguments: object) -> str:
        """For a function whose last argument gets text that the caller must free."""
        text = ctypes.c_char_p()
        self.call(name, *arguments, ctypes.byref(text))
        result = (text.value or b"").decode()
        self._library.tilecast_emit_free(text)
        return result


class Handle:
    """Owns a handle of the C API, and stands for it in calls."""

    def __init__(self, library: Library, kind: str, *arguments: object) -> None:
        self._library = library
        self._kind = kind
        self._as_parameter_ = _HANDLE()
        library.call(f"{kind}_create", *arguments, ctypes.byref(self._as_parameter_))

    def __del__(self) -> None:
        self._library.call(f"{self._kind}_destroy", self._as_parameter_)


class Tensor(Handle):
    """The caller keeps the memory alive."""

    def __init__(
        self, library: Library, device: torch.device, recipe: Recipe = Recipe.PER_TENSOR
    ) -> None:
        super().__init__(library, "tensor", recipe)
        self._device = device
        if device.type != "cuda":
            self.set_attribute(Attribute.DEVICE, DEVICE_EMULATOR)

    def set_attribute(self, attribute: Attribute, value: int) -> None:
        self._library.call("tensor_set_attribute", self, attribute, value)

    def set_slot(self, slot: str, memory: torch.Tensor) -> None:
        """Bytes are taken for pairs of E2M1."""
        shape = (ctypes.c_int64 * MAX_RANK)(*memory.shape)
        packed = memory.dtype == torch.uint8
        if packed:
            shape[memory.dim() - 1] *= 2
        dtype = E2M1 if packed else DTYPE_CODES[memory.dtype]
        buffer = Buffer(memory.data_ptr(), dtype, memory.dim(), shape, 0)
        self._library.call("tensor_set_slot", self, SLOTS[slot], ctypes.byref(buffer))

    def allocate_scales(self, slot: str) -> torch.Tensor:
        """Gives the slot new memory of the shape that the recipe needs."""
        needed = Buffer()
        self._library.call("tensor_plan_slot", self, SLOTS[slot], ctypes.byref(needed))
        shape = needed.shape[: needed.rank]
        memory = torch.empty(shape, dtype=SCALE_DTYPES[needed.dtype], device=self._device)
        needed.data = memory.data_ptr()
        self._library.call("tensor_set_slot", self, SLOTS[slot], ctypes.byref(needed))
        return memory


class Config(Handle):
    def __init__(self, library: Library, options: Mapping[Option, int]) -> None:
        super().__init__(library, "config")
        self._tensors: list[Tensor] = []
        for option, value in options.items():
            library.call("config_set_int", self, option, value)

    def set_tensor(self, name: str, memory: torch.Tensor) -> None:
        """The caller keeps the memory alive."""
        tensor = Tensor(self._library, memory.device)
        tensor.set_slot("data", memory)
        self._tensors.append(tensor)
        self._library.call("config_set_tensor", self, TENSOR_OPTIONS[name], tensor)
