"""Calls of the C API as XLA custom calls. xla/call.h reads the descriptions made here."""

import ctypes
import dataclasses
import enum
import struct
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from .. import _abi, _native
from .._abi import PLAIN
from .._layout import Part
from ..errors import InvalidArgumentError

DTYPES = {name: jnp.dtype(array_name) for name, array_name in _abi.ARRAY_NAMES.items()}
DTYPES |= {"int4": jnp.dtype(jnp.int4), "uint4": jnp.dtype(jnp.uint4)}


def dtype_name(call: str, argument: str, dtype: Any, choices: Sequence[str] = PLAIN) -> str:
    name = next((each for each in choices if DTYPES[each] == np.dtype(dtype)), None)
    if name is None:
        wanted = ", ".join(DTYPES[choice].name for choice in choices)
        raise InvalidArgumentError(
            f"{call}: {argument} is {np.dtype(dtype).name}, but must be one of: {wanted}"
        )
    return name


def is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer)


@dataclasses.dataclass(frozen=True)
class Result:
    """An array that the call makes."""

    key: str
    part: Part
    #: Whether it starts as zeros, for a call that raises it or leaves gaps.
    zeroed: bool = False
    #: Its type in JAX, where `part` does not tell that.
    held: jax.ShapeDtypeStruct | None = None
    #: What it starts as, for a call that works in place.
    initial: jax.Array | None = dataclasses.field(default=None, compare=False)


@dataclasses.dataclass(frozen=True)
class View:
    """An array's bytes as another dtype or shape. With no array, a slot that only gives a shape."""

    array: jax.Array | None
    part: Part


Slot: TypeAlias = jax.Array | Result | View


@dataclasses.dataclass(frozen=True)
class Tensor:
    slots: Mapping[str, Slot]
    attributes: _abi.Attributes = ()


@dataclasses.dataclass(frozen=True)
class Launch:
    """What tilecast_program_launch() takes beside its tensors."""

    text: str
    rows: int
    width: int
    scalars: Sequence[float]


#: Options by their numbers. A slot stands for a tensor with only that data.
Options: TypeAlias = Mapping[int, int | float | Slot]


def options(**by_name: int | float | Slot | None) -> Options:
    return {_abi.OPTIONS[name]: value for name, value in by_name.items() if value is not None}


def call(
    operation: str, *arguments: Tensor | Slot, config: Options, launch: Launch | None = None
) -> dict[str, jax.Array]:
    """Calls tilecast_`operation`, and gives each Result by its key."""
    tensors = [_as_tensor(argument) for argument in arguments]
    if size := _workspace_size(operation, tensors, config):
        # Unlike memory from the FFI's allocator, a result lives as long as a graph that uses it.
        config = {**config, **options(workspace=Result("workspace", Part("uint8", (size,))))}
    description = _Description()
    for tensor in tensors:
        description.add_tensor(tensor)
    if launch:
        description.add_launch(launch)
    for option, value in config.items():
        description.add_option(option, value)

    operands, results = description.operands, description.results
    types = [r.held or jax.ShapeDtypeStruct(r.part.shape, DTYPES[r.part.dtype]) for r in results]
    aliases = {}
    for at, result in enumerate(results):
        if result.initial is not None:
            aliases[len(operands)] = at
            operands.append(result.initial)
    arrays = jax.ffi.ffi_call(
        f"tilecast_{operation}",
        types,
        vmap_method="broadcast_all" if aliases else "expand_dims",
        input_output_aliases=aliases,
    )(
        *operands,
        operation=operation,
        description=description.finish(),
        rank=np.int64(len(results[0].part.shape)),
    )
    # Inside shard_map, JAX takes a custom call's results to be the same on all devices.
    varying = frozenset().union(*(jax.typeof(x).manual_axis_type.varying for x in operands))
    return {
        result.key: jax.lax.pcast(array, tuple(varying), to="varying") if varying else array
        for result, array in zip(results, arrays, strict=True)
        if result.key != "workspace"
    }


def _as_tensor(argument: Tensor | Slot) -> Tensor:
    return argument if isinstance(argument, Tensor) else Tensor({"data": argument})


def _part_of(slot: Slot) -> Part:
    if isinstance(slot, Result | View):
        return slot.part
    return Part(dtype_name("tilecast.jax", "an array", slot.dtype, tuple(DTYPES)), slot.shape)


_QUERIES: dict[str, Callable[..., int]] = {
    "quantize": _native.quantize_workspace_size,
    "gemm": _native.gemm_workspace_size,
    "batched_gemm": _native.gemm_workspace_size,
    "moe": _native.moe_workspace_size,
    "moe_route": lambda device, ids, _, config: _native.moe_route_workspace_size(
        device, ids, dict(config)[_abi.OPTIONS["all_experts"]]
    ),
}


def _workspace_size(operation: str, tensors: list[Tensor], config: Options) -> int:
    """Also raises, while tracing, most of the errors that the call would give."""

    def described(tensor: Tensor) -> _abi.Tensor:
        parts = {_abi.SLOTS[name]: _part_of(slot) for name, slot in tensor.slots.items()}
        return tensor.attributes, [
            (slot, 0, _abi.DTYPES[dtype], shape, 0, None) for slot, (dtype, shape) in parts.items()
        ]

    if operation not in _QUERIES:
        return 0
    settings = [
        (option, value if isinstance(value, int | float) else described(_as_tensor(value)))
        for option, value in config.items()
    ]
    # No size depends on the device, and the emulator is always there.
    return _QUERIES[operation](_abi.EMULATOR, *map(described, tensors), settings)


class _Record(enum.IntEnum):
    TENSOR = 0
    ATTRIBUTE = 1
    SLOT = 2
    TENSOR_OPTION = 3
    INT_OPTION = 4
    FLOAT_OPTION = 5
    ZEROED = 6
    SCALAR = 7
    PROGRAM = 8


class _Description:
    def __init__(self) -> None:
        self.operands: list[jax.Array] = []
        self.results: list[Result] = []
        self._words: list[int | Result] = []

    def add_tensor(self, tensor: Tensor) -> None:
        self._words.append(_Record.TENSOR)
        for attribute, value in tensor.attributes:
            self._words += [_Record.ATTRIBUTE, attribute, value]
        for name, slot in tensor.slots.items():
            dtype, shape = _part_of(slot)
            self._words += [_Record.SLOT, _abi.SLOTS[name], self._buffer(slot)]
            self._words += [_abi.DTYPES[dtype], len(shape), *shape]

    def add_option(self, option: int, value: int | float | Slot) -> None:
        if isinstance(value, int):
            self._words += [_Record.INT_OPTION, option, int(value)]
        elif isinstance(value, float):
            (bits,) = struct.unpack("q", struct.pack("d", value))
            self._words += [_Record.FLOAT_OPTION, option, bits]
        else:
            self.add_tensor(_as_tensor(value))
            self._words += [_Record.TENSOR_OPTION, option]

    def add_launch(self, launch: Launch) -> None:
        for scalar in launch.scalars:
            self._words += [_Record.SCALAR, *struct.unpack("q", struct.pack("d", scalar))]
        text = launch.text.encode()
        self._words += [_Record.PROGRAM, launch.rows, launch.width, len(text)]
        self._words += np.frombuffer(text + bytes(-len(text) % 8), np.int64).tolist()

    def finish(self) -> np.ndarray[Any, Any]:
        for result in self.results:
            if result.zeroed:
                self.add_tensor(_as_tensor(result))
                self._words.append(_Record.ZEROED)
        first = len(self.operands)
        numbers = [
            first + self.results.index(w) if isinstance(w, Result) else w for w in self._words
        ]
        return np.array(numbers, np.int64)

    def _buffer(self, slot: Slot) -> int | Result:
        """Results are numbered last, once the operands are counted."""
        if isinstance(slot, Result):
            if slot not in self.results:
                self.results.append(slot)
            return slot
        array = slot.array if isinstance(slot, View) else slot
        if array is None:
            return -1
        self.operands.append(array)
        return len(self.operands) - 1


def _register() -> None:
    library = ctypes.CDLL(str(Path(_native.__file__).parent / "lib" / "libtilecast_xla.so"))
    on_cpu = jax.ffi.pycapsule(library.tilecast_xla_execute_on_cpu)
    on_gpu = {
        "initialize": jax.ffi.pycapsule(library.tilecast_xla_initialize_on_gpu),
        "execute": jax.ffi.pycapsule(library.tilecast_xla_execute_on_gpu),
    }
    # The same handlers under each operation's name, which HLO and profiles then show.
    others = ("dequantize", "compute_amax", "compute_scale", "convert_scales", "repack")
    for operation in (*_QUERIES, *others, "moe_tables_from_offsets", "moe_combine", "program"):
        jax.ffi.register_ffi_target(f"tilecast_{operation}", on_cpu, platform="cpu")
        jax.ffi.register_ffi_target(f"tilecast_{operation}", on_gpu, platform="CUDA")


_register()
