"""Which activations go with a module's weights, and the order that those then take."""

import functools
from typing import Literal, get_args

import torch

from ... import _native
from ..._abi import check_choice
from ..._layout import order_for, orders_of
from ...errors import InvalidArgumentError
from ...formats import Format, _recipe_of

ChosenActivations = Literal["unquantized", "fp8-row", "fp8-group"]
#: As in repack(), the last two are other names for "unquantized".
Activations = Literal[ChosenActivations, "bf16", "fp16"]


@functools.cache
def multiplies_fp8(device: torch.device) -> bool:
    """Ampere has no tensor cores for it."""
    return device.type != "cuda" or _native.compute_capability(device.index) >= 89


def _canonical(activations: Activations) -> ChosenActivations:
    return "unquantized" if activations in ("bf16", "fp16") else activations


def check_activations(call: str, activations: Activations | None) -> None:
    if activations is not None:
        check_choice(f"tilecast.torch.{call}", "activations", activations, get_args(Activations))


def takes_activations(format: Format, activations: Activations) -> bool:
    return _canonical(activations) in _choices(format)


def choose_activations(call: str, format: Format, asked: Activations | None) -> ChosenActivations:
    check_activations(call, asked)
    choices = _choices(format)
    if asked is not None and _canonical(asked) not in choices:
        raise InvalidArgumentError(
            f"tilecast.torch.{call}: activations is {asked!r}, but with {format.name} weights "
            f"must be {' or '.join(map(repr, choices))}"
        )
    return _canonical(asked or choices[0])


def _choices(format: Format) -> tuple[ChosenActivations, ...]:
    """The default is first."""
    orders = orders_of(format)
    if "for-fp8" in orders:
        return get_args(ChosenActivations)
    if orders:
        return "fp8-group" if _recipe_of(format).block[1] else "fp8-row", "unquantized"
    return ("unquantized",)


def best_order(format: Format, activations: ChosenActivations) -> str:
    orders = orders_of(format)
    as_they_are = not orders or (activations != "unquantized" and "for-fp8" not in orders)
    return "standard" if as_they_are else order_for("tilecast.torch", format, activations)
