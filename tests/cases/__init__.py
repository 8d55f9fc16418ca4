"""For each operator, a function that adds many independent nodes of it to a model."""

from cases import arithmetic, constants, convolution, movement, reduction, resize
from cases.registry import CASES, model_of

__all__ = ["CASES", "arithmetic", "constants", "convolution", "model_of", "movement", "reduction", "resize"]
