"""tilecast's C API through ctypes, since the Python package cannot use another library."""

import ctypes
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch

_CONSTANTS = {
    name: int(number)
    for header in (Path(__file__).resolve().parents[2] / "include/tilecast").glob("*.h")
    for name, number in re.findall(r"TILECAST_(\w+) = (-?\d+)", header.read_text("utf-8"))
}


def constant(*words: str) -> int:
    """From the headers: ("slot", "data") is TILECAST_SLOT_DATA."""
    return _CONSTANTS["_".join(words).upper()]


class Buffer(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * 15),
        ("row_stride", ctypes.c_int64),
    )


@dataclass
class Operand:
    """A tensor's memory, which libraries can share."""

    recipe: str = "per_tensor"
    layout: str = "row_major"
    slots: dict[str, tuple[torch.Tensor, Buffer]] = field(default_factory=dict)

    def add(self, slot: str, memory: torch.Tensor, dtype: int, shape: Sequence[int]) -> "Operand":
        self.slots[slot] = memory, Buffer(memory.data_ptr(), dtype, len(shape), tuple(shape), 0)
        return self

    def hold(self, values: torch.Tensor, dtype: str, slot: str = "data") -> "Operand":
        return self.add(slot, values, constant("dtype", dtype), values.shape)


@dataclass
class Call:
    """Its last operand is the output."""

    function: str
    operands: list[Operand]
    options: dict[str, int | Operand] = field(default_factory=dict)


class Library:
    def __init__(self, path: str | Path) -> None:
        self._functions = ctypes.CDLL(str(Path(path).resolve()))
        self._functions.tilecast_last_error.restype = ctypes.c_char_p
        self._on_gpu = torch.cuda.is_available()
        self._stream = ctypes.c_void_p(
            torch.cuda.current_stream().cuda_stream if self._on_gpu else 0
        )

    def __call__(self, name: str, *arguments: object) -> None:
        if getattr(self._functions, "tilecast_" + name)(*arguments):
            raise RuntimeError(self._functions.tilecast_last_error().decode())

    def counter(self, name: str) -> int:
        value = ctypes.c_int64()
        self("get_counter", constant("counter", name), ctypes.byref(value))
        return value.value

    def bytes_of(self, buffer: Buffer) -> int:
        bits = self._functions.tilecast_dtype_bits(buffer.dtype)
        return int(math.prod(buffer.shape[: buffer.rank]) * bits // 8)

    def tensor(self, operand: Operand) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        self("tensor_create", constant("recipe", operand.recipe), ctypes.byref(handle))
        device = constant("device", "auto" if self._on_gpu else "emulator")
        for name, value in (
            ("scale_layout", constant("scales", operand.layout)),
            ("device", device),
        ):
            self("tensor_set_attribute", handle, constant("tensor", name), ctypes.c_int64(value))
        for slot, (_, buffer) in operand.slots.items():
            self("tensor_set_slot", handle, constant("slot", slot), ctypes.byref(buffer))
        return handle

    def bind(self, call: Call) -> Callable[[], None]:
        """It runs on the stream that was current when the library was opened."""
        config = ctypes.c_void_p()
        self("config_create", ctypes.byref(config))
        for name, value in call.options.items():
            if isinstance(value, Operand):
                self("config_set_tensor", config, constant("config", name), self.tensor(value))
            else:
                self("config_set_int", config, constant("config", name), ctypes.c_int64(value))
        rest = [self._stream] if call.function == "dequantize" else [config, self._stream]
        return partial(self, call.function, *map(self.tensor, call.operands), *rest)
