"""The part of tilecast's C API that the benchmarks use, over PyTorch's memory."""

import ctypes
import enum
from collections.abc import Mapping
from pathlib import Path

import torch

DEVICE_EMULATOR = -2
MAX_RANK = 15
DTYPE_CODES = {
    torch.int32: 2,
    torch.float32: 4,
    torch.float16: 5,
    torch.bfloat16: 6,
    torch.float8_e4m3fn: 7,
    torch.float8_e5m2: 8,
}
DTYPES = {code: dtype for dtype, code in DTYPE_CODES.items()}
SLOTS = {"data": 0, "scale": 2, "amax": 3, "scale_inv": 4}


class Recipe(enum.IntEnum):
    PER_TENSOR = 0
    PER_GROUP = 1
    PER_ROW = 2
    BLOCK_1X128 = 3
    BLOCK_128X128 = 4


class Layout(enum.IntEnum):
    ROW_MAJOR = 0
    COLUMN_MAJOR = 1
    PACKED_UE8M0 = 2
    PADDED = 3


class Attribute(enum.IntEnum):
    DEVICE = 1
    SCALE_LAYOUT = 3


class Option(enum.IntEnum):
    CURRENT_SCALING = 3


class Buffer(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * MAX_RANK),
        ("row_stride", ctypes.c_int64),
    )


_HANDLE = ctypes.c_void_p
_ARGUMENTS: dict[str, list[type]] = {
    "tensor_create": [ctypes.c_int, ctypes.POINTER(_HANDLE)],
    "tensor_destroy": [_HANDLE],
    "tensor_set_slot": [_HANDLE, ctypes.c_int, ctypes.POINTER(Buffer)],
    "tensor_plan_slot": [_HANDLE, ctypes.c_int, ctypes.POINTER(Buffer)],
    "tensor_set_attribute": [_HANDLE, ctypes.c_int, ctypes.c_int64],
    "config_create": [ctypes.POINTER(_HANDLE)],
    "config_destroy": [_HANDLE],
    "config_set_int": [_HANDLE, ctypes.c_int, ctypes.c_int64],
    "quantize": [_HANDLE, _HANDLE, _HANDLE, ctypes.c_void_p],
    "dequantize": [_HANDLE, _HANDLE, ctypes.c_void_p],
}


class Library:
    def __init__(self, path: Path) -> None:
        self._library = ctypes.CDLL(str(path.resolve()))
        self._library.tilecast_last_error.restype = ctypes.c_char_p
        for name, arguments in _ARGUMENTS.items():
            getattr(self._library, f"tilecast_{name}").argtypes = arguments

    def call(self, name: str, *arguments: object) -> None:
        if getattr(self._library, f"tilecast_{name}")(*arguments) != 0:
            raise RuntimeError(self._library.tilecast_last_error().decode(errors="replace"))


class Handle:
    """Owns a handle of the C API, and stands for it in calls."""

    def __init__(self, library: Library, kind: str, *arguments: object) -> None:
        self._library = library
        self._kind = kind
        self._as_parameter_ = _HANDLE()
        library.call(f"{kind}_create", *arguments, ctypes.byref(self._as_parameter_))

    def __del__(self) -> None:
        self._library.call(f"{self._kind}_destroy", self._as_parameter_)


class Config(Handle):
    def __init__(self, library: Library, options: Mapping[Option, int]) -> None:
        super().__init__(library, "config")
        for option, value in options.items():
            library.call("config_set_int", self, option, value)


class Tensor(Handle):
    """The caller keeps the memory alive."""

    def __init__(
        self,
        library: Library,
        data: torch.Tensor,
        recipe: Recipe = Recipe.PER_TENSOR,
        layout: Layout = Layout.ROW_MAJOR,
    ) -> None:
        super().__init__(library, "tensor", recipe)
        self._device = data.device
        if not data.is_cuda:
            library.call("tensor_set_attribute", self, Attribute.DEVICE, DEVICE_EMULATOR)
        library.call("tensor_set_attribute", self, Attribute.SCALE_LAYOUT, layout)
        self._set_slot("data", data)

    def allocate(self, slot: str) -> torch.Tensor:
        """Gives the slot new memory of the shape that the recipe needs."""
        needed = Buffer()
        self._library.call("tensor_plan_slot", self, SLOTS[slot], ctypes.byref(needed))
        shape = needed.shape[: needed.rank]
        memory = torch.empty(shape, dtype=DTYPES[needed.dtype], device=self._device)
        self._set_slot(slot, memory)
        return memory

    def _set_slot(self, slot: str, memory: torch.Tensor) -> None:
        shape = (ctypes.c_int64 * MAX_RANK)(*memory.shape)
        buffer = Buffer(memory.data_ptr(), DTYPE_CODES[memory.dtype], memory.dim(), shape, 0)
        self._library.call("tensor_set_slot", self, SLOTS[slot], ctypes.byref(buffer))
