"""The keyword options that the calls of both frameworks have, and their checks."""

import math
import typing
from collections.abc import Mapping
from typing import Any, Generic, Literal, TypedDict, TypeVar

from . import _abi
from .errors import InvalidArgumentError
from .formats import _AMAX_SCALINGS, _OPTIONS, _RECIPES, Format

Array = TypeVar("Array")
#: FP32: one value, or one for each expert.
Factor = TypeVar("Factor")
Options = Mapping[str, Any]
GateLayout = Literal[
    "halves-gate-first", "halves-up-first", "interleaved-gate-first", "interleaved-up-first"
]
#: As PyTorch's models keep their weights. The C API's default is TensorRT-LLM's.
DEFAULT_GATE_LAYOUT: GateLayout = "halves-gate-first"
#: A quantizer's sums over all rows.
COLUMN_SUMS = ("bias_gradient", "gamma_gradient", "beta_gradient")
#: Those that `moe` takes as tensors, and their defaults.
SWIGLU_NUMBERS = {"swiglu_alpha": 1.0, "swiglu_beta": 0.0, "swiglu_limit": math.inf}
_NUMBERS = {"alpha", "limit", "gate_scale", *SWIGLU_NUMBERS}


class Activation(TypedDict, total=False):
    #: A name from docs/formats.md, such as "silu", "gelu" or "srelu".
    activation: str | None
    #: The result is activation(gate) * up, and half as wide. A quantizer's rows are [gate | up].
    gated: bool | None
    #: These two default to the activation's own.
    alpha: float | None
    limit: float | None


class Fusions(Activation, Generic[Array], total=False):
    residual: Array | None
    norm: Literal["rms", "layer"] | None
    norm_epsilon: float | None
    gamma: Array | None
    beta: Array | None
    zero_centered_gamma: bool | None
    #: Selects the backward form of the activation or the norm.
    gradient: Array | None


class Gemm(Activation, Generic[Array, Factor], total=False):
    bias: Array | None
    #: By default halves-gate-first: all the gate's rows of the weights, then all the others.
    gate_layout: GateLayout | None
    swiglu_limit: Factor | None
    swiglu_alpha: Factor | None
    swiglu_beta: Factor | None
    #: FP8 tensor cores sum all of k where no scale changes along it. They keep about 14 bits.
    fast_accumulation: bool | None


class Epilogue(Gemm[Array, Factor], total=False):
    #: Short for a gated "silu".
    swiglu: bool | None
    result_scale: Factor | None


class Moe(Gemm[Array, Factor], total=False):
    fc2_bias: Array | None
    #: Of both GEMMs' activations. By default it follows the weights.
    moe_format: (
        Literal["unquantized", "fp8-tensor", "fp8-row", "fp8-group", "mxfp8", "nvfp4"] | None
    )
    fc1_calibration: Factor | None
    fc2_calibration: Factor | None


class LayerActivation(Activation, total=False):
    """That of a layer with gradients, where SwiGLU's numbers are the same for all experts."""

    gate_layout: GateLayout | None
    swiglu_limit: float | None
    swiglu_alpha: float | None
    swiglu_beta: float | None


class Table:
    """One of the TypedDicts of options, at run time."""

    def __init__(self, options: type) -> None:
        #: A type, Array or Factor.
        self.kinds: dict[str, Any] = {}
        self._choices = {"activation": tuple(_abi.ACTIVATIONS)[1:]}
        for name, hint in typing.get_type_hints(options).items():
            kind = typing.get_args(hint)[0]
            if typing.get_origin(kind) is Literal:
                self._choices[name], kind = typing.get_args(kind), str
            self.kinds[name] = kind

    def given(self, call: str, options: Options) -> dict[str, Any]:
        """Checks what the user passed, and leaves out those that are None."""
        checked = {}
        for name, value in options.items():
            if name not in self.kinds:
                aside = f", though Format(name, {name}=...) has one" if name in _OPTIONS else ""
                raise TypeError(
                    f"{call}: there is no option {name!r}{aside}; there are: "
                    + ", ".join(self.kinds)
                )
            if value is not None:
                if name in self._choices:
                    _abi.check_choice(call, name, value, self._choices[name])
                checked[name] = self._checked(call, name, value, self.kinds[name])
        return checked

    def check_numbers(self, call: str, options: Options) -> None:
        """Refuses those that the activation lacks, which C would ignore."""
        # Where SwiGLU is no option, it is the default, or its numbers are no options either.
        activation = options.get("activation", "none")
        by_default = activation == "none" and options.get("swiglu", "swiglu" not in self.kinds)
        is_swiglu = by_default or (activation == "silu" and is_gated(options))
        _, alpha, limit = _abi.ACTIVATIONS[activation]
        for name in sorted(_NUMBERS.intersection(options)):
            if not {"alpha": alpha, "limit": limit}.get(name, is_swiglu):
                takers = (key for key, row in _abi.ACTIVATIONS.items() if getattr(row, name, 0))
                raise InvalidArgumentError(
                    f"{call}: {name} is given, but is only for {', '.join(takers) or 'SwiGLU'}"
                    + f"; SwiGLU takes swiglu_{name}" * (f"swiglu_{name}" in self.kinds)
                )

    def _checked(self, call: str, name: str, value: Any, kind: Any) -> Any:
        raise NotImplementedError


def is_gated(options: Options, in_moe: bool = False) -> bool:
    """An MoE layer has SwiGLU by default."""
    name = options.get("activation")
    always = _abi.ACTIVATIONS[name].always_gated if name else in_moe
    return bool(always or options.get("gated") or options.get("swiglu"))


def computes_amax(format: Format, options: Options) -> bool:
    return format._scaling in _AMAX_SCALINGS and "scale" not in options and "amax" not in options


_SCALINGS_THAT_TAKE = {"scale": ("tensor",), "amax": _AMAX_SCALINGS, "columnwise_amax": ("nvfp4",)}


def check_scaling(call: str, format: Format, options: Options, in_gemm: bool = False) -> None:
    for name in _SCALINGS_THAT_TAKE if options else ():
        if name in options and format._scaling not in (scalings := _SCALINGS_THAT_TAKE[name]):
            takers = " and ".join(key for key, row in _RECIPES.items() if row.scaling in scalings)
            raise InvalidArgumentError(
                f"{call}: {name} is given, but is for {takers}, not {format.name}"
            )
    if "scale" in options and "amax" in options:
        raise InvalidArgumentError(f"{call}: give scale or amax, but not both")
    if in_gemm and format._scaling == "integer":
        raise InvalidArgumentError(
            f"{call}: format is {format.name}, which is for weights; quantize() the result instead"
        )
    if in_gemm and computes_amax(format, options):
        raise InvalidArgumentError(
            f"{call}: a GEMM cannot know its result's amax in advance, so {format.name} needs "
            + ("amax" if format._scaling == "nvfp4" else "scale or amax")
        )


def check_calibrations(call: str, options: Options, x_is_quantized: bool) -> None:
    format = options.get("moe_format")
    needed = ("fc1_calibration", "fc2_calibration")[x_is_quantized:]
    missing = [name for name in needed if name not in options]
    if missing and format in ("fp8-tensor", "nvfp4"):
        raise InvalidArgumentError(
            f"{call}: moe_format {format} needs {' and '.join(missing)}: the "
            f"{'amax' if format == 'nvfp4' else 'scale'} of a GEMM's activations"
        )
