"""Differentiable layers that compute in FP8. docs/training.md is the manual."""

from ._layer import moe
from ._linear import linear

__all__ = ["linear", "moe"]
