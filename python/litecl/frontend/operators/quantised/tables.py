"""Builds look-up tables: functions of one small integer, computed ahead of time for every value."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable

import numpy as np

from litecl.errors import require
from litecl.frontend.operators.quantised.schemes import Scheme
from litecl.ir import elementwise as ew
from litecl.ir import views
from litecl.ir.elementwise import Map
from litecl.ir.fixed_point import round_half_away
from litecl.ir.tensor import FLOAT32, INT16, INT32, Array, DType, Tensor, constant

Function = Callable[[Array], Array]

# Fusion never stores a view. This identity map after a look-up lets it store entries, not their wide indices.
_entry = Map("entry", "{0}", np.asarray)


def every_value(dtype: DType) -> Array:
    """Returns every value of an integer type in ascending order, as int32."""
    return np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, dtype=np.int32)


def entries(table: Array, indices: Tensor) -> Tensor:
    """Returns the table's entries at `indices`, which are int32 and all in range."""
    taken = views.take(constant(table), 0, views.reshape(indices, (indices.size,)))
    return _entry(views.reshape(taken, indices.shape))


def look_up(table: Array, q: Tensor) -> Tensor:
    """Looks up `q` in a table that has an entry for `every_value`, and saturates to the type of `q`."""
    limits = np.iinfo(q.dtype)
    indices = ew.subtract(ew.cast(q, INT32), limits.min)
    return entries(table.clip(limits.min, limits.max).astype(q.dtype), indices)


def libm(name: str, x: Array) -> Array:
    """Applies a float function of the C library, as the host does. NumPy's differ in the last place."""
    library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    require(hasattr(library, name), f"the C library's {name} cannot be found")
    function = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)((name, library))
    return np.array([function(value) for value in x.tolist()], FLOAT32)


def rounded(x: Array) -> Array:
    """Rounds as C's `round` does, and keeps the type of `x`."""
    return np.where(np.isfinite(x), round_half_away(x), x).astype(x.dtype)


def real_values(scheme: Scheme) -> Array:
    """Returns the real number that each integer of a scheme stands for, in the order of `every_value`."""
    return np.asarray((every_value(scheme.dtype) - scheme.zero).astype(FLOAT32) * scheme.scale)


def sampled(function: Function, source: Scheme, target: Scheme) -> Array:
    """Returns the table that the reference kernels make for a function of float32."""
    with np.errstate(all="ignore"):
        if source.dtype == INT16:
            ends = real_values(target)[[0, -1]]
            return interpolated(function, real_values(source)[[0, -1]], ends[1] - ends[0])
        steps = rounded(function(real_values(source)) * (np.float32(1) / target.scale))
        return (steps + np.float32(target.zero)).astype(INT32)  # which overflows as the host's cast does


def interpolated(function: Function, ends: Array, span: np.floating) -> Array:
    """Returns a table for every int16, which follows `function` between `ends` in 512 straight pieces.

    The output's range is `span` wide. Each knot is moved by half of the error in the middle of the piece
    after it.
    """
    real = ends.dtype.type
    step, gain = (ends[1] - ends[0]) / real(512), real(2**16) / span
    places = ends[0] + np.arange(513, dtype=real) * step
    exact, middles = function(places) * gain, function(places[:-1] + step / real(2)) * gain
    knots = rounded(exact[:-1])
    knots -= rounded((rounded((exact[1:] + knots) / real(2)) - rounded(middles)) / real(2))
    knots = np.append(knots, rounded(function(ends[1:]) * gain))
    require(not np.isnan(knots).any(), "its function overflows on the input's range")
    knots = knots.clip(-(2**15), 2**15 - 1).astype(INT16)
    rises = (np.diff(knots).astype(INT32)[:, None] * np.arange(128) + 64) >> 7
    return np.asarray((knots[:-1, None] + rises).astype(INT16).reshape(-1))
