"""The decorator, and the traces that it keeps."""

import functools
import importlib
import inspect
import itertools
import numbers
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Annotated, Any, TypeAlias, TypeVar

from .._native import Plans
from ._arguments import Array
from ._dtypes import FLOAT, INT
from ._outside import Read, have_changed, reads_of
from ._places import refuse
from ._traced import Given, Traced, leading_of
from ._tracing import Alias, Scalar, place_of, trace
from ._values import Value

_T = TypeVar("_T")
#: Marks a number that the kernel is compiled for, as in `k: Constant[int]`.
Constant: TypeAlias = Annotated[_T, "tilecast.Constant"]

#: By their keys, which is how a compiler's graph names one.
KERNELS: "weakref.WeakValueDictionary[int, Kernel]" = weakref.WeakValueDictionary()
_keys = itertools.count()
#: What runs a kernel whose first argument has this type. Asking each framework takes longer.
CALLERS: "dict[type, Callable[[Kernel, tuple[Any, ...], dict[str, Any]], Any]]" = {}


@dataclass(frozen=True)
class Timing:
    microseconds: float
    #: The least that the kernel must read and write.
    bytes: int
    #: Its bandwidth, as a fraction of that of a copy of as many bytes.
    share_of_copy_rate: float


class Kernel:
    """A Python function on tiles that runs as a GPU kernel. docs/kernels.md is the manual."""

    _tracer = staticmethod(trace)

    def __init__(self, function: Callable[..., object]) -> None:
        functools.update_wrapper(self, function)
        self.function, self.name = function, getattr(function, "__name__", "kernel")
        self._signature = inspect.signature(function)
        self._annotations = {}
        for parameter in self._signature.parameters.values():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                refuse(f"{parameter} must be a plain, named parameter", place_of(function))
            self._annotations[parameter.name] = str(parameter.annotation)
        #: A number for each constant that a plan of PyTorch's cannot hold.
        self.constants: dict[object, int] = {}
        self._forget()
        self.key = next(_keys)
        KERNELS[self.key] = self
        if "torch" in sys.modules and not str(self.__module__).startswith("tilecast._"):
            # With the program's other imports, and not in its first call. Ours are part of those.
            importlib.import_module("tilecast.torch._kernel")

    def _forget(self) -> None:
        self._generation = next(_keys)
        self._traces: dict[tuple[object, ...], list[Traced]] = {}
        #: What the traces took from outside the function.
        self.reads: tuple[Read, ...] = ()
        #: For PyTorch, by the form of the results: their plans, and what assembles them.
        self.forms: dict[object, tuple[Plans, Callable[[list[Any]], Any]]] = {}

    @property
    def generation(self) -> int:
        """Changes, and all traces are dropped, if a value that they read from outside has."""
        if have_changed(self.reads):
            self._forget()
        return self._generation

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Runs on PyTorch's tensors or JAX's arrays; or, inside another kernel, as a helper."""
        if args and (call := CALLERS.get(type(args[0]))):
            return call(self, args, kwargs)
        framework = _framework_of(args, kwargs)
        return framework.call(self, args, kwargs) if framework else self._inline(args, kwargs)

    def __reduce__(self) -> str:
        """Like a function, it is pickled by name and never copied."""
        return getattr(self.function, "__qualname__", self.name)

    def _inline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not any(isinstance(each, Value) for each in (*args, *kwargs.values())):
            refuse(f"{self.name} needs a tensor of PyTorch or an array of JAX among its arguments")
        return self.function(*args, **kwargs)

    def uses_of_numbers(
        self, traced: Traced, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> list[list[int] | None]:
        """For each int or float given, the trace's scalars that take it; None for a constant."""
        names, sources = [*self._annotations], [each.argument for each in traced.scalars]
        return [
            None
            if _is_constant(self._annotations[name])
            else [at for at, source in enumerate(sources) if source == names.index(name)]
            for name, value in (*zip(names, args, strict=False), *kwargs.items())
            if type(value) in (int, float)
        ]

    def specialize(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        describe: Callable[[str, Any], Array | None],
        as_tensor: Callable[[Any, str], object] | None = None,
        in_place: bool = True,
    ) -> tuple[Traced, Given]:
        """`describe` gives an Array for a tensor, and None for anything else.

        `as_tensor` may turn run-time numbers into tensors with no axes. Unless writes are
        `in_place`, it does not matter which tensors are the same.
        """
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}(): {error}") from None
        bound.apply_defaults()
        given = dict(enumerate(bound.arguments.values()))
        abstract: dict[str, Any] = {}
        for at, (name, value) in enumerate(bound.arguments.items()):
            abstract[name] = describe(name, value) or _number(value, self._annotations[name])
            if as_tensor and isinstance(abstract[name], Scalar):
                given[at] = as_tensor(value, abstract[name].kind)
                abstract[name] = describe(name, given[at]) or abstract[name]
        traced = self._trace(abstract)
        if in_place and (aliases := _aliases(traced, list(abstract), given)):
            abstract |= aliases
            traced = self._trace(abstract)
        single = [m for m in traced.row_sources if all(n == 1 for n in leading_of(m, given))]
        if 0 < len(single) < len(traced.row_sources):
            for memory in single:
                abstract[memory.name] = replace(abstract[memory.name], shared=True)
            traced = self._trace(abstract)
        return traced, given

    def _trace(self, abstract: dict[str, Any]) -> Traced:
        if have_changed(self.reads):
            self._forget()
        key = tuple(_key_of(name, each) for name, each in abstract.items())
        known = self._traces.setdefault(key, [])
        shapes = {at: x.shape for at, x in enumerate(abstract.values()) if isinstance(x, Array)}
        traced = next((each for each in known if each.suits(shapes)), None)
        if traced is None:
            traced = self._tracer(self.function, abstract)
            constants = {n: x for n, x in abstract.items() if not isinstance(x, Array | Scalar)}
            self.reads = reads_of(self.function, constants, self.reads)
            known.append(traced)
        return traced

    def _traced(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Traced:
        framework = _framework_of(args, kwargs)
        if framework is None:
            refuse(f"{self.name} needs a tensor of PyTorch or an array of JAX among its arguments")
        return self.specialize(args, kwargs, framework.describe)[0]

    def ir(self, *args: Any, **kwargs: Any) -> str:
        """The `tile` dialect for these arguments, of which only dtypes and shapes matter."""
        return self._traced(args, kwargs).text

    def cuda(self, *args: Any, **kwargs: Any) -> str:
        return self._traced(args, kwargs).emit("cuda")

    def ptx(self, *args: Any, **kwargs: Any) -> str:
        return self._traced(args, kwargs).emit("ptx")

    def export(self, *args: Any, **kwargs: Any) -> str:
        """The text for tilecast_program_create(), after a comment on what a launch takes."""
        return self._traced(args, kwargs).exported()

    def time(self, *args: Any, **kwargs: Any) -> Timing:
        """Times it on copies of PyTorch's tensors, in turns with a copy of as many bytes."""
        torch = sys.modules.get("torch")
        if not (torch and any(isinstance(x, torch.Tensor) for x in (*args, *kwargs.values()))):
            refuse(f"{self.name}.time needs tensors of PyTorch")
        from ..torch._kernel_timing import time_kernel

        return time_kernel(self, args, kwargs)


def kernel(function: Callable[..., object]) -> Kernel:
    """Makes a kernel of a function that is written with tilecast.language."""
    return Kernel(function)


def _framework_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> ModuleType | None:
    # An absolute import of a loaded module is the cheapest, and torch.compile can follow it.
    for value in (*args, *kwargs.values()) if kwargs else args:
        if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
            import tilecast.torch._kernel as for_torch

            return for_torch
        if type(value).__module__.startswith("jax") and hasattr(value, "shape"):
            import tilecast.jax._kernel as for_jax

            return for_jax
    return None


def _aliases(traced: Traced, names: list[str], given: Given) -> dict[str, Alias]:
    """The parameters that repeat a tensor which is written, as in add(x, y, out=x)."""
    aliases: dict[str, Alias] = {}
    for written in traced.written:
        first, *others = (name for at, name in enumerate(names) if given[at] is given[written])
        aliases |= dict.fromkeys(others, Alias(first))
    return aliases


def _is_constant(annotation: str) -> bool:
    return "Constant" in annotation


def _number(value: Any, annotation: str) -> object:
    """A Scalar, or the value as a constant. It may be one of torch.compile's symbolic numbers."""
    whole = isinstance(value, numbers.Integral) or type(value).__name__ == "SymInt"
    real = whole or isinstance(value, numbers.Real) or type(value).__name__ == "SymFloat"
    if not real or isinstance(value, bool):
        return value
    if _is_constant(annotation):
        return int(value) if whole else float(value)
    return Scalar(INT if whole and "float" not in annotation else FLOAT)


def _key_of(name: str, abstract: object) -> object:
    if isinstance(abstract, Array):
        return abstract.dtype, len(abstract.shape), abstract.shared
    try:
        hash(abstract)
    except TypeError:
        refuse(f"{name} is a {type(abstract).__name__}, but must be a tensor or be hashable")
    # 1, 1.0 and True are equal, and so are 0.0 and -0.0.
    return abstract, repr(abstract)
