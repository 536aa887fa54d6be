"""Differentiable layers that compute in FP8. docs/training.md is the manual."""

from ._layer import moe
from ._linear import grouped_linear, linear
from ._modules import reuse_weights

__all__ = ["grouped_linear", "linear", "moe", "reuse_weights"]
