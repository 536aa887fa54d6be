"""Quantized modules, which stand in for a model's own. docs/models.md is the manual."""

from ._experts import Experts
from ._linear import Linear
from ._replace import replace_modules

__all__ = ["Experts", "Linear", "replace_modules"]
