"""The part of tilecast's C API that runs a layer. The Python package cannot use another library."""

import ctypes
import enum
from collections.abc import Mapping
from pathlib import Path

import torch

DEVICE_EMULATOR = -2
MAX_RANK = 15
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
SLOTS = {
    "data": 0,
    "scale_inv": 4,
    "first_dims": 7,
}


class Recipe(enum.IntEnum):
    PER_TENSOR = 0
    BLOCK_128X128 = 4


class Attribute(enum.IntEnum):
    DEVICE = 1
    MEMBERS = 5


class Option(enum.IntEnum):
    GATE_LAYOUT = 36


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
    "tensor_set_attribute": [_HANDLE, ctypes.c_int, ctypes.c_int64],
    "config_create": [ctypes.POINTER(_HANDLE)],
    "config_destroy": [_HANDLE],
    "config_set_int": [_HANDLE, ctypes.c_int, ctypes.c_int64],
    "get_counter": [ctypes.c_int, ctypes.c_void_p],
    "moe": [*[_HANDLE] * 7, ctypes.c_void_p],
}


class Library:
    def __init__(self, path: Path) -> None:
        self._library = ctypes.CDLL(str(path.resolve()))
        self._library.tilecast_last_error.restype = ctypes.c_char_p

    def call(self, name: str, *arguments: object) -> None:
        function = getattr(self._library, f"tilecast_{name}")
        if function.argtypes is None:
            function.argtypes = _ARGUMENTS[name]
        if function(*arguments) != 0:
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


class Tensor(Handle):
    def __init__(
        self, library: Library, device: torch.device, recipe: Recipe = Recipe.PER_TENSOR
    ) -> None:
        super().__init__(library, "tensor", recipe)
        self._memory: list[torch.Tensor] = []
        if device.type != "cuda":
            self.set_attribute(Attribute.DEVICE, DEVICE_EMULATOR)

    def set_attribute(self, attribute: Attribute, value: int) -> None:
        self._library.call("tensor_set_attribute", self, attribute, value)

    def set_slot(self, slot: str, memory: torch.Tensor) -> None:
        self._memory.append(memory)
        shape = (ctypes.c_int64 * MAX_RANK)(*memory.shape)
        buffer = Buffer(memory.data_ptr(), DTYPE_CODES[memory.dtype], memory.dim(), shape, 0)
        self._library.call("tensor_set_slot", self, SLOTS[slot], ctypes.byref(buffer))


class Config(Handle):
    def __init__(self, library: Library, options: Mapping[Option, int]) -> None:
        super().__init__(library, "config")
        for option, value in options.items():
            library.call("config_set_int", self, option, value)
