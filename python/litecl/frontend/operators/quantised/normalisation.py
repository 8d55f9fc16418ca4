"""Imports softmax and the other operators that scale each row of a quantised tensor by its own statistic."""

from __future__ import annotations

import math

import numpy as np

from litecl.errors import require
from litecl.frontend.operators.declaration import Node
from litecl.frontend.operators.quantised.forms import quantised
from litecl.frontend.operators.quantised.schemes import OUT_OF_RANGE, input_scheme, operand_schemes
from litecl.frontend.operators.quantised.tables import entries, interpolated
from litecl.frontend.operators.reduction import reduce_keep_dims, rows_of
from litecl.ir import elementwise as ew
from litecl.ir import integer_functions as fixed
from litecl.ir.fixed_point import (
    high_product,
    rescale,
    rescale_by,
    rounding_shift,
    shift_left,
    shift_right,
    split_multiplier,
)
from litecl.ir.tensor import INT8, INT16, INT32, UINT8, Array, Tensor, constant


class _Rows:
    """Looks up the elements of rows in tables, by their drop: how far each is below its row's largest."""

    def __init__(self, x: Tensor) -> None:
        self._x = x
        self._largest = reduce_keep_dims(x, [x.rank - 1], "max")

    def drops(self) -> Tensor:
        """Returns the drops, as a new tensor each time, since they are cheaper to recompute than to store."""
        return ew.subtract(ew.cast(self._largest, INT32), ew.cast(self._x, INT32))

    def each(self, table: Array) -> Tensor:
        return entries(table, self.drops())

    def total(self, table: Array) -> Tensor:
        return reduce_keep_dims(self.each(table), [self._x.rank - 1], "sum")


class _Exponents:
    """Holds tables of exponentials for the 256 drops of a byte. A drop beyond `reach` counts as zero."""

    def __init__(self, gain: float) -> None:
        require(gain * 2**26 > 1, OUT_OF_RANGE)
        self.significand, self.shift = map(int, split_multiplier(min(gain * 2**26, 2**31 - 1)))
        self.reach, drops = 31 << 26 >> self.shift, np.arange(256)
        exponents = high_product(constant(-drops.clip(0, self.reach) << self.shift, INT32), self.significand)
        self.values = exponents.evaluate()  # Q5
        self.powers = np.where(drops <= self.reach, fixed.exponential(exponents).evaluate(), 0)  # Q0
        self.terms = rounding_shift(constant(self.powers), 12).evaluate()  # Q12


def _shifted(x: Tensor, count: Tensor) -> Tensor:
    """Returns `x` / 2^count, rounded. `x` is not negative, and the count may exceed its width."""
    return shift_right(ew.add(shift_right(x, ew.at_most(ew.subtract(count, 1), 31)), 1), 1)


def _as_output(x: Tensor, node: Node, zero: int) -> Tensor:
    """Adds `zero` and saturates to the output's type. The reference kernels ignore the file's zero point."""
    limits = np.iinfo(node.declared_output().dtype)
    return ew.cast(ew.clamp(ew.add(x, zero), limits.min, limits.max), limits.dtype)


def _softmax_of_int16(rows: _Rows, gain: float) -> Tensor:
    unit = 1 / (2**16 - 1)
    span = np.float64(2 * unit * (2**15 - 1) + 2 * unit * 2**15)
    exponentials = interpolated(np.exp, np.array([-10 * unit * (2**16 - 1), 0]), span)
    reciprocals = interpolated(lambda x: 1 / (1 + x), np.array([0, unit * (2**16 - 1)]), span)
    require(0 <= gain < np.inf, OUT_OF_RANGE)
    places = rescale(constant(-np.arange(2**16), INT32), gain / (10 * unit)).evaluate()
    powers = exponentials[(places.astype(np.int64) + 2**16 - 1).clip(0, 2**16 - 1)].astype(INT32)
    total = rows.total(powers)
    place = ew.subtract(_shifted(fixed.normalised(total), constant(14, INT32)), 2**16)
    scale = entries(reciprocals.astype(INT32), ew.clamp(place, 0, 2**16 - 1))
    count = ew.subtract(constant(31, INT32), fixed.leading_zeros(total))
    return ew.at_least(_shifted(ew.multiply(rows.each(powers), scale), count), 0)


@quantised("SOFTMAX")
def softmax(node: Node) -> Tensor:
    x, gain = rows_of(node), float(input_scheme(node, 0).scale) * node.options.beta
    rows, dtype = _Rows(x), node.output_type((x.dtype, INT16))
    if x.dtype == INT16:
        return _as_output(_softmax_of_int16(rows, gain), node, 0)
    exponents = _Exponents(gain)
    total = rows.total(exponents.terms)
    count = ew.subtract(constant(12 + 31 - 8 * dtype.itemsize, INT32), fixed.leading_zeros(total))
    shares = _shifted(high_product(rows.each(exponents.powers), fixed.reciprocal(total)), count)
    return _as_output(shares, node, np.iinfo(dtype).min)


@quantised("LOG_SOFTMAX", types=(INT8, UINT8))
def log_softmax(node: Node) -> Tensor:
    rows, source = _Rows(rows_of(node)), operand_schemes(node)[0]
    exponents = _Exponents(float(source.scale))
    inverse, shift = split_multiplier(math.ldexp(1 / exponents.significand, 31 - exponents.shift))
    logarithm = fixed.logarithm(rows.total(exponents.terms))
    # From here on, the difference of the two Q5 numbers would overflow.
    limit = ew.at_least(rescale_by(ew.add(logarithm, -(2**31)), inverse, shift), -exponents.reach - 1)
    steps = rounding_shift(ew.subtract(rows.each(exponents.values), logarithm), 22)
    steps = ew.select(ew.less(ew.add(rows.drops(), limit), 0), steps, -255)
    return _as_output(steps, node, np.iinfo(source.dtype).max)


@quantised("L2_NORMALIZATION", types=(INT8, UINT8))
def l2_normalization(node: Node) -> Tensor:
    x, source = rows_of(node), operand_schemes(node)[0]
    require(node.options.activation == 0, "it has a fused activation")  # which the CPU kernel refuses too
    root, shift = fixed.reciprocal_root(reduce_keep_dims(ew.square(source.steps(x)), [x.rank - 1], "sum"))
    # The output has 7 fractional bits. The kernel for int8 spends them on the shift first.
    early = ew.at_most(shift, 7 if x.dtype == INT8 else 0)
    raised = shift_left(source.steps(x), ew.subtract(constant(7, INT32), early))
    steps = rounding_shift(high_product(raised, root), ew.subtract(shift, early))
    return _as_output(steps, node, 0 if x.dtype == INT8 else 128)
