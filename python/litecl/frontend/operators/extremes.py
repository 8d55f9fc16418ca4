"""Defines guards that repeat the several ways in which the CPU's maxima and minima treat NaN and infinity."""

from __future__ import annotations

import math

import numpy as np

from litecl.ir import compute, views
from litecl.ir.compute import Combiner
from litecl.ir.elementwise import Guard
from litecl.ir.tensor import Tensor

_LANES = 4  # of the vectors in which the CPU searches a row

_FROM_LIMIT: dict[Combiner, Guard] = {
    "max": Guard("from_lowest", "fmax({0}, {1})", np.fmax),
    "min": Guard("from_highest", "fmin({0}, {1})", np.fmin),
}
_unless_nan = Guard(
    "unless_nan",
    "isnan({1}) ? {2} : {0}",
    lambda x, tested, otherwise: np.where(np.isnan(tested), otherwise, x),
)


def from_limit(extreme: Tensor, combiner: Combiner) -> Tensor:
    """Returns a maximum as if it had started from the lowest float, or a minimum from the highest."""
    return _FROM_LIMIT[combiner](extreme, compute.identity(combiner, extreme.dtype))


def from_first(extreme: Tensor, first: Tensor) -> Tensor:
    """Returns an extreme as if it had started from its first value. If that is a NaN, nothing replaces it."""
    return _unless_nan(extreme, first, math.nan)


def of_whole_tensor(extreme: Tensor) -> Tensor:
    """Applies `from_first` to a reduction over all axes, for which the CPU has a kernel of its own."""
    reduction = extreme
    while isinstance(reduction.op, views.Reshape):
        reduction = reduction.operands[0]
    # This reads the reduction's own view, since fusion would store a map that had a second reader.
    return from_first(extreme, views.reshape(views.part(reduction.operands[0], 1, 0, 1), extreme.shape))


def position_from_first(position: Tensor, first: Tensor) -> Tensor:
    """Returns the int32 position of the extreme that `from_first` gives."""
    return _unless_nan(position, first, 0)


def as_searched(x: Tensor, axis: int) -> Tensor:
    """Returns `x` with NaNs in place of the floats that the CPU's ARG_MAX and ARG_MIN overlook.

    Along the last axis, the CPU reduces the lanes of a vector in pairs, and a NaN on the left of a pair hides
    what is on its right. So one in lane 0 hides the whole vector, and one in lane 2 hides lane 3.
    In a row of several vectors the whole lane must be NaNs, and finding that out would take another pass.
    """
    extent = x.shape[axis]
    if extent // _LANES != 1 or math.prod(x.shape[axis + 1 :]) != 1:
        return x
    places = np.arange(extent)
    first = views.take(x, axis, np.where(places < _LANES, 0, places))
    third = views.take(x, axis, np.where(places == 3, 2, places))
    return _unless_nan(_unless_nan(x, first, math.nan), third, math.nan)
