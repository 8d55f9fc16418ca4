"""Multiplies integers by real numbers, rounding exactly as TFLite's reference kernels do."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

from litecl.errors import require
from litecl.ir import elementwise as ew
from litecl.ir.elementwise import Map
from litecl.ir.tensor import INT32, INT64, Array, Tensor, constant


def round_half_away(x: npt.ArrayLike) -> Array:
    """Rounds to the nearest integer with ties away from zero, as C's `round` does."""
    wide = np.asarray(x, np.float64)
    whole = np.trunc(wide)
    return np.asarray(whole + np.trunc(2 * (wide - whole)))


def split_multiplier(real: npt.ArrayLike) -> tuple[Array, Array]:
    """Splits reals into significands of 31 fractional bits and exponents of two. A tiny one becomes zero."""
    fractions, exponents = np.frexp(np.asarray(real, np.float64))
    significands = round_half_away(fractions * 2.0**31).astype(np.int64)
    carried = significands == 2**31
    significands, exponents = significands >> carried, exponents + carried
    tiny = exponents < -31
    return np.where(tiny, 0, significands), np.where(tiny, 0, exponents)


def _rounding_shift(x: Array, count: Array) -> Array:
    wide, half = x.astype(np.int64), (np.int64(1) << count) >> 1
    return np.asarray(np.sign(wide) * ((np.abs(wide) + half) >> count))


shift_left = Map("shift_left", "{0} << {1}", np.left_shift)
shift_right = Map("shift_right", "{0} >> {1}", np.right_shift)
# Computes a * b / 2^31 in int32, rounded to nearest with ties upwards. They must not both be INT_MIN.
high_product = Map(
    "high_product",
    "(mul_hi({0}, {1}) << 1) + as_{T}(((as_u{T}({0}) * as_u{T}({1}) >> 30) + 1u) >> 1)",
    lambda a, b: (a.astype(np.int64) * b + 2**30) >> 31,
)
# Computes x / 2^count in int32, rounded to nearest with ties away from zero.
rounding_shift = Map(
    "rounding_shift",
    "({0} >> {1}) - (((~(({T})(-1) << {1}) >> 1) - ({0} >> 31) - ({0} & ~(({T})(-1) << {1}))) >> 31)",
    _rounding_shift,
)


def _table(values: Array, like: Tensor) -> Tensor:
    """Returns `values` as a constant. If all are equal it is a scalar, and so a literal in the code."""
    return constant(values.flat[0] if np.ptp(values) == 0 else values, like.dtype)


def rescale(x: Tensor, real: npt.ArrayLike) -> Tensor:
    """Returns `x` times `real`, as int32. An array of `real` broadcasts against `x`."""
    return rescale_by(x, *split_multiplier(real))


def rescale_by(x: Tensor, significands: npt.ArrayLike, exponents: npt.ArrayLike) -> Tensor:
    """Multiplies `x` by a number in the form that `split_multiplier` gives, and returns int32.

    An int32 is rounded twice, after the product and after the shift. An int64 is rounded once, but uses only
    16 bits of the significand.
    """
    significands, exponents = np.asarray(significands), np.asarray(exponents)
    if x.dtype == INT64:
        require(exponents.max() < 8, "its scales differ too much")
        short = np.minimum((significands + 2**15) >> 16, 2**15 - 1)
        product = ew.add(ew.multiply(x, _table(short, x)), _table(np.int64(1) << (14 - exponents), x))
        return ew.cast(shift_right(product, _table(15 - exponents, x)), INT32)
    require(exponents.max() < 31, "its scales differ too much")
    if exponents.max() > 0:
        x = shift_left(x, _table(np.maximum(exponents, 0), x))
    x = high_product(x, _table(significands, x))
    return rounding_shift(x, _table(np.maximum(-exponents, 0), x)) if exponents.min() < 0 else x


_round_product = Map(
    "round_product",
    "round_product({0}, as_ulong({1}), {2})",
    lambda x, bits, exponent: round_half_away(
        x * np.ldexp(bits.view(np.uint64).astype(float), exponent - 64)
    ),
    INT32,
    scalar=True,
)


def round_product(x: Tensor, real: Array) -> Tensor:
    """Returns `round((double)x * real)` as int32. An array of `real` broadcasts against `x`."""
    fractions, exponents = np.frexp(real[0] if np.ptp(real) == 0 else real)
    bits = np.asarray(np.ldexp(fractions, 64)).astype(np.uint64).view(np.int64)
    return _round_product(x, constant(bits), constant(exponents, INT32))
