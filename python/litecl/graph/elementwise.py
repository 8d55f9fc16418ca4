"""Element-wise operations. They run inside the kernel that makes or reads their operands."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from litecl.errors import Declined
from litecl.graph.tensor import Array, DType, Op, Tensor, constant
from litecl.graph.views import broadcast


@dataclass(frozen=True)
class Map(Op):
    """A function of one element from each operand. Calling it applies it, with broadcasting."""

    name: str
    # OpenCL C that is right for scalars and vectors alike. {0}, {1}, ... are the operands and
    # {T} is the result's type.
    code: str
    numpy: Callable[..., Any] = field(repr=False, compare=False)
    foldable = True

    def fold(self, result: Tensor, *operands: Array) -> Array:
        return np.asarray(self.numpy(*operands))

    def __call__(self, first: Tensor, *others: Tensor | float, dtype: DType | None = None) -> Tensor:
        operands = [first, *(x if isinstance(x, Tensor) else constant(x, first.dtype) for x in others)]
        try:
            shape = np.broadcast_shapes(*(x.shape for x in operands))
        except ValueError:
            shapes = " and ".join(str(list(x.shape)) for x in operands)
            raise Declined(f"cannot broadcast {shapes}") from None
        return Tensor(self, tuple(broadcast(x, shape) for x in operands), shape, dtype or first.dtype)


add = Map("add", "{0} + {1}", np.add)
subtract = Map("subtract", "{0} - {1}", np.subtract)
multiply = Map("multiply", "{0} * {1}", np.multiply)
exp = Map("exp", "exp({0})", np.exp)
tanh = Map("tanh", "tanh({0})", np.tanh)
# Comparisons rather than fmax and fmin, so that a NaN comes through as it does on the CPU.
at_least = Map("at_least", "{0} < {1} ? {1} : {0}", lambda x, low: np.where(x < low, low, x))
at_most = Map("at_most", "{0} > {1} ? {1} : {0}", lambda x, high: np.where(x > high, high, x))
lerp = Map("lerp", "{0} * (1.0f - {2}) + {1} * {2}", lambda a, b, t: a * (1 - t) + b * t)
_cast = Map("cast", "convert_{T}({0})", np.asarray)


def clamp(x: Tensor, low: float, high: float) -> Tensor:
    return at_most(at_least(x, low), high)


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else _cast(x, dtype=dtype)
