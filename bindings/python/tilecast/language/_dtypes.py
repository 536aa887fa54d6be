"""The dtypes of tensors, and the three kinds of value that kernels compute in."""

from .. import _abi, _native
from ._places import refuse

FLOAT, INT, BOOL = "f32", "i32", "i1"
#: The dtype that holds each kind as it is.
EXACT = {FLOAT: "fp32", INT: "int32", BOOL: "bool"}

#: Of views. The library has one dtype for all integers of one byte.
ELEMENTS = {name: element for name, element in _native.IR_TYPES.items() if name != "int16"}
ELEMENTS |= {"int8": "i8", "uint8": "ui8", "bool": "ui8"}
_NAMES = {name: name for name in ELEMENTS}
_NAMES |= {_abi.ARRAY_NAMES[name]: name for name in _abi.ARRAY_NAMES if name in ELEMENTS}
_NAMES |= {"uint8": "uint8", "float4_e2m1fn_x2": "e2m1"}


def library_dtype(dtype: str) -> str:
    return dtype if dtype in _abi.DTYPES else "uint8"


def bits_of(dtype: str) -> int:
    return _native.DTYPES[library_dtype(dtype)][2]


def kind_of(dtype: str) -> str:
    return BOOL if dtype == "bool" else INT if "int" in dtype else FLOAT


def argument_dtype(name: str, dtype: object) -> str:
    found = dtype_name(dtype, name)
    if found in ("int4", "uint4"):
        refuse(f"{name} is {found}, but must be passed as pairs in uint8, and shifted apart")
    return found


def dtype_name(dtype: object, what: str = "the dtype") -> str:
    """Takes a name, or a dtype of PyTorch, JAX or NumPy."""
    text = getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.")
    if text not in _NAMES:
        refuse(f"{what} is {text}, but must be one of: {', '.join(ELEMENTS)}")
    return _NAMES[text]
