"""What a function reads besides its traced arguments, and whether any of that has changed.

A trace holds the values of globals, closures and constants' attributes. They are found in the
bytecode, as a name followed by attributes and constant subscripts. Whatever such a path ends in may
be used in any way, so all of that is watched: a helper's own paths, a list's items, an object's
attributes. Libraries are taken not to change.
"""

import argparse
import contextlib
import dis
import functools
import inspect
import numbers
import sys
from collections.abc import Callable, Iterator, Mapping
from operator import contains, getitem
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple, TypeAlias

from .._native import are_identical

_LIBRARIES = {"tilecast", "torch", "jax", "jaxlib", "numpy", *sys.stdlib_module_names}
#: Equal ones may be different objects.
_PLAIN = (numbers.Number, str, bytes, tuple)
#: Is called with a holder and a key.
_Reader: TypeAlias = Callable[[Any, Any], object]
_Path: TypeAlias = list[tuple[_Reader, object]]


class Read(NamedTuple):
    reader: _Reader
    holder: object
    key: object
    value: object


def have_changed(reads: tuple[Read, ...]) -> bool:
    try:
        if are_identical(reads):
            return False
        for reader, holder, key, value in reads:
            if (now := reader(holder, key)) is not value and not _is_same(now, value):
                return True
    except (LookupError, AttributeError, ValueError):
        return True
    return False


def _is_same(now: object, value: object) -> bool:
    # 1 and 1.0 are equal, and so are 0.0 and -0.0.
    return isinstance(value, _PLAIN) and _is_plain(now) and repr(now) == repr(value)


def _is_plain(value: object) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, tuple) else isinstance(value, _PLAIN)


def reads_of(
    function: Callable[..., object], constants: Mapping[str, object], known: tuple[Read, ...]
) -> tuple[Read, ...]:
    """Those of a call with these constants, and the `known` ones, all with today's values."""
    search = _Search()
    for reader, holder, key, _ in known:
        search.read(reader, holder, key)
    search.call(function, constants)
    while search.pending:
        search.use(search.pending.pop())
    return tuple(search.reads.values())


def _is_of_library(thing: object) -> bool:
    name = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", "")
    return str(name).partition(".")[0] in _LIBRARIES


def _length(holder: Any, key: None) -> int:
    return len(holder)


def _bytes(holder: Any, key: None) -> object:
    return holder.tobytes()


def _paths(code: CodeType) -> Iterator[tuple[bool, str, _Path]]:
    """Each name that is loaded, whether it is global, and the steps that are then taken from it."""
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for at, step in enumerate(steps):
        is_global = step.opname == "LOAD_GLOBAL"
        if not (is_global or step.opname == "LOAD_DEREF" or "LOAD_FAST" in step.opname):
            continue
        path: _Path = []
        while True:
            first, second = (steps[min(at + ahead, len(steps) - 1)] for ahead in (1, 2))
            subscripts = second.opname == "BINARY_SUBSCR" or second.argrepr == "[]"
            if first.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                path, at = [*path, (getattr, first.argval)], at + 1
            elif first.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and subscripts:
                path, at = [*path, (getitem, first.argval)], at + 2
            else:
                break
        # One instruction may take two names.
        *others, name = step.argval if isinstance(step.argval, tuple) else [step.argval]
        yield from ((is_global, other, []) for other in others)
        yield is_global, name, path
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _paths(inner)


class _Search:
    def __init__(self) -> None:
        self.reads: dict[object, Read] = {}
        self.pending: list[object] = []
        #: Holds them too, so that no other object gets their id.
        self._used: dict[object, object] = {}

    def read(self, reader: _Reader, holder: object, key: Any) -> object:
        """Gives the value, or None if there is none."""
        # Only a branch that was not taken can have a read that fails.
        with contextlib.suppress(Exception):
            value, again = reader(holder, key), reader(holder, key)
            is_fixed = isinstance(value, ModuleType) and _is_of_library(value)
            if not is_fixed and (value is again or _is_same(value, again)):
                self.reads[reader, id(holder), repr(key)] = Read(reader, holder, key, value)
            return value
        return None

    def call(self, function: Any, constants: Mapping[str, object]) -> None:
        if isinstance(function, MethodType) and isinstance(function.__func__, FunctionType):
            owner, function = function.__self__, function.__func__
            if not self._is_new(owner, function):
                return
            if not function.__code__.co_argcount:
                self.pending.append(owner)
            constants = {**constants, **dict.fromkeys(function.__code__.co_varnames[:1], owner)}
        if not isinstance(function, FunctionType):
            self.pending += [function, *constants.values()]
        elif hasattr(function, "__wrapped__") or not _is_of_library(function):
            self._follow_paths(function, constants)

    def _follow_paths(self, function: FunctionType, constants: Mapping[str, object]) -> None:
        self.pending += [function.__defaults__, *(function.__kwdefaults__ or {}).values()]
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        for is_global, name, path in _paths(function.__code__):
            if is_global:
                self._follow(function.__globals__, [(getitem, name), *path])
            elif name in cells:
                self._follow(cells[name], [(getattr, "cell_contents"), *path])
            elif name in constants:
                self._follow(constants[name], path)
        if hasattr(function, "__wrapped__"):
            self.call(function.__wrapped__, constants)

    def _follow(self, value: object, path: _Path) -> None:
        for reader, key in path:
            if value is None or (isinstance(value, ModuleType) and _is_of_library(value)):
                return
            found = inspect.getattr_static(value, str(key), None) if reader is getattr else None
            if isinstance(found, property) and found.fget:
                self.pending.append(MethodType(found.fget, value))
            if hasattr(value, "__array__") and key not in ("shape", "ndim", "dtype"):
                break
            holder, value = value, self.read(reader, value, key)
            if isinstance(value, BuiltinMethodType) and value.__self__ is holder:
                value = holder
                break
        self.pending.append(value)

    def _is_new(self, *things: object) -> bool:
        return self._used.setdefault(tuple(map(id, things)), things) is things

    def use(self, value: Any) -> None:
        if not self._is_new(value) or isinstance(value, ModuleType):
            return
        if inspect.isfunction(value.__func__ if isinstance(value, MethodType) else value):
            self.call(value, {})
        elif isinstance(value, functools.partial):
            self.pending += [value.func, value.args, *value.keywords.values()]
        elif isinstance(value, tuple | frozenset):
            self.pending += value
        elif isinstance(value, list | dict | set):
            self.read(_length, value, None)
            keys = range(len(value)) if isinstance(value, list) else list(value)
            reader = contains if isinstance(value, set) else getitem
            self.pending += [self.read(reader, value, key) for key in keys]
        elif hasattr(value, "__array__"):
            # PyTorch counts the writes to a tensor, and NumPy does not.
            self.read(getattr, value, "_version")
            if type(value).__name__ == "ndarray":
                self.read(_bytes, value, None)
        else:
            self._use_object(value)

    def _use_object(self, value: Any) -> None:
        classes = (value if isinstance(value, type) else type(value)).__mro__
        own = [each for each in classes if not _is_of_library(each)]
        if own or isinstance(value, SimpleNamespace | argparse.Namespace):
            names = [*getattr(value, "__dict__", ()), *(name for c in own for name in vars(c))]
            for name in dict.fromkeys(names):
                if not name.startswith("__") or name == "__call__":
                    self._follow(value, [(getattr, name)])
        elif hasattr(value, "__wrapped__"):
            self.pending.append(value.__wrapped__)
