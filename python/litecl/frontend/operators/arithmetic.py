"""Imports element-wise arithmetic and activations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from litecl.errors import require
from litecl.frontend.operators.declaration import FLOATS, NUMBERS, SMALL_INTEGERS, Node, Types, operator
from litecl.ir import elementwise as ew
from litecl.ir.elementwise import Map
from litecl.ir.tensor import FLOAT16, FLOAT32, INT8, INT16, INT32, Tensor, limits

_NONE, _RELU = 0, 1
_WITH_SMALL = (*NUMBERS, *SMALL_INTEGERS)

# By TfLiteFusedActivation. The CPU kernels treat the later ones, such as tanh, each in its own way.
_ACTIVATIONS: tuple[Callable[[Tensor], Tensor], ...] = (
    lambda x: x,
    lambda x: ew.at_least(x, 0),
    lambda x: ew.clamp(x, -1, 1),
    lambda x: ew.clamp(x, 0, 6),
)


def _activation(node: Node, x: Tensor) -> Tensor:
    code: int = node.options.activation
    require(0 <= code < len(_ACTIVATIONS), "its fused activation is none of RELU, RELU_N1_TO_1 and RELU6")
    return _ACTIVATIONS[code](x)


def activate(node: Node, x: Tensor) -> Tensor:
    """Applies the node's fused activation to floats.

    The CPU clamps to the activation's range, which ends at the largest float even where there is none.
    """
    result = _activation(node, x)
    return ew.saturate(result) if node.options.activation in (_NONE, _RELU) else result


def _bounded(node: Node, x: Tensor) -> Tensor:
    """Applies the fused activation of ADD, SUB, MUL or DIV.

    It saturates, so adding two masks of -FLT_MAX stays finite.
    """
    result, dtype = _activation(node, x), node.stored(0).dtype
    if dtype.kind != "f" or node.options.activation not in (_NONE, _RELU):
        return result
    if dtype == FLOAT16:
        lowest, highest = limits(FLOAT16)
        return ew.saturate_above(ew.saturate_below(result, lowest), highest)
    return ew.finite(result)


def unary(name: str, function: Callable[[Tensor], Tensor], types: Types = FLOATS) -> None:
    operator(name, types=types)(lambda node: function(node.input(0)))


def binary(name: str, function: Map, types: Types = FLOATS, options: str = "") -> None:
    @operator(name, options, types=types)
    def build(node: Node) -> Tensor:
        result = function(node.input(0), node.input(1))
        return _bounded(node, result) if options else result


_maximum = Map("maximum", "{0} > {1} ? {0} : {1}", lambda a, b: np.where(a > b, a, b))
_minimum = Map("minimum", "{0} < {1} ? {0} : {1}", lambda a, b: np.where(a < b, a, b))
_prelu = Map("prelu", "{0} >= 0.0f ? {0} : {0} * {1}", lambda x, slope: np.where(x >= 0, x, x * slope))

binary("ADD", ew.add, (*NUMBERS, INT16), "activation shifts_int16:?")
binary("SUB", ew.subtract, NUMBERS, "activation shifts_int16:?")
binary("MUL", ew.multiply, (*NUMBERS, INT16), "activation")
binary("MAXIMUM", _maximum, _WITH_SMALL)
binary("MINIMUM", _minimum, _WITH_SMALL)
binary("SQUARED_DIFFERENCE", ew.squared_difference, (*FLOATS, INT32))
binary("STABLEHLO_ADD", ew.add, _WITH_SMALL)
binary("STABLEHLO_MULTIPLY", ew.multiply, _WITH_SMALL)
# Where one operand is a NaN, these two give the first operand, and MAXIMUM and MINIMUM the second.
binary("STABLEHLO_MAXIMUM", _maximum.amended(ew.at_least.code, ew.at_least.numpy), _WITH_SMALL)
binary("STABLEHLO_MINIMUM", _minimum.amended(ew.at_most.code, ew.at_most.numpy), _WITH_SMALL)
binary("PRELU", _prelu)
binary("ATAN2", Map("atan2", "atan2({0}, {1})", np.arctan2))

absolute = Map(
    "absolute",
    "{0} <= ({T})(0) ? ({T})(0) - {0} : {0}",
    np.abs,
    integer_code="{0} < ({T})(0) ? convert_{T}(-convert_{U}({0})) : {0}",
)
_sign = Map(
    "sign",
    "{0} > ({T})(0) ? ({T})(1) : {0} < ({T})(0) ? ({T})(-1) : ({T})(0)",
    np.sign,
).amended(
    "{0} > ({T})(0) ? ({T})(1) : {0} < ({T})(0) ? ({T})(-1) : {0} + ({T})(0)",  # a NaN stays, and -0 is 0
    np.sign,
)
_round = Map("round", "rint({0})", np.rint).amended(
    "{0} < 0.0f ? rint({0}) + 0.0f : rint({0})",  # a negative number never becomes -0
    lambda x: np.where(x < 0, np.rint(x) + 0, np.rint(x)),
)
logistic = Map("logistic", "1.0f / (1.0f + exp(-{0}))", lambda x: 1 / (1 + np.exp(-x)))

unary("ABS", absolute, (*FLOATS, INT32, INT16))
unary("SIGN", _sign, (*FLOATS, INT32))
unary("NEG", ew.wrapping("negate", "-{0}", np.negative), (*NUMBERS, INT8, INT16))
unary("SQUARE", ew.square)
unary("SQRT", ew.sqrt)
unary("RSQRT", Map("rsqrt", "rsqrt({0})", lambda x: 1 / np.sqrt(x)))
unary("EXP", ew.exp)
unary("LOG", ew.log)
unary("SIN", Map("sin", "sin({0})", np.sin).amended("PERIODIC(sin, {0})", np.sin))
unary("COS", Map("cos", "cos({0})", np.cos).amended("PERIODIC(cos, {0})", np.cos))
unary("FLOOR", ew.floor)
unary("CEIL", Map("ceil", "ceil({0})", np.ceil))
unary("ROUND", _round)

unary("RELU", _ACTIVATIONS[1])
unary("RELU_N1_TO_1", _ACTIVATIONS[2])
unary("RELU6", _ACTIVATIONS[3])
unary("RELU_0_TO_1", lambda x: ew.clamp(x, 0, 1))
unary("HARD_SWISH", lambda x: ew.multiply(ew.multiply(x, ew.clamp(ew.add(x, 3), 0, 6)), 1 / 6))
unary("LOGISTIC", logistic)
unary("TANH", ew.tanh)
unary("ELU", Map("elu", "{0} < 0.0f ? expm1({0}) : {0}", lambda x: np.where(x < 0, np.expm1(x), x)))


_leaky = _prelu.amended("{0} > 0.0f ? {0} : {0} * {1}", lambda x, slope: np.where(x > 0, x, x * slope))


@operator("LEAKY_RELU", "alpha:f", types=FLOATS)
def leaky_relu(node: Node) -> Tensor:
    return _leaky(node.input(0), node.options.alpha)


_erfc = Map("erfc", "quick_erfc({0})", np.vectorize(math.erfc, otypes=[float]), scalar=True)
# A driver's tanh may stop one place short of -1, and GELU would multiply that error by a huge input.
_gate_tanh = ew.tanh.amended("{0} < -10.0f ? ({T})(-1.0f) : tanh({0})", np.tanh)


@operator("GELU", "approximate:?", types=FLOATS)
def gelu(node: Node) -> Tensor:
    x = node.input(0)
    if node.options.approximate:
        cubic = ew.multiply(x, ew.add(ew.multiply(ew.square(x), 0.044715), 1))
        gate = ew.add(_gate_tanh(ew.multiply(cubic, math.sqrt(2 / math.pi))), 1)
    else:
        gate = _erfc(ew.multiply(x, -math.sqrt(0.5)))
    return ew.multiply(ew.multiply(x, 0.5), gate)


_saturating_add = ew.add.amended(
    ew.saturate.code.replace("{0}", "({0} + {1})"), lambda a, b: ew.saturate.numpy(a + b)
)


@operator("ADD_N", types=(FLOAT32, INT32))
def add_n(node: Node) -> Tensor:
    return functools.reduce(_saturating_add if node.input(0).dtype == FLOAT32 else ew.add, node.inputs())


def _division(node: Node, floats_fail_too: bool = False) -> tuple[Tensor, Tensor, bool]:
    """Returns the dividend, the divisor, and whether they are integers."""
    a, b = node.input(0), node.input(1)
    whole = a.dtype.kind != "f"
    if whole or floats_fail_too:
        node.fail_where(ew.equal(b, 0), "it divides by zero")
    return a, b, whole


@operator("DIV", "activation", types=(*FLOATS, INT32))
def divide(node: Node) -> Tensor:
    a, b, whole = _division(node)
    return _bounded(node, ew.quotient(a, b) if whole else ew.divide(a, b))


_fmod = Map("fmod", "fmod({0}, {1})", np.fmod)
# The truncated quotient comes from the exact remainder, since a GPU's may fall just short of a whole number.
_truncated = Map(
    "truncated",
    "isfinite({0}) ? rint(({0} - {2}) / {1}) : {0} / {1}",
    lambda a, b, rest: np.where(np.isfinite(a), np.rint((a - rest) / b), a / b),
).amended(
    "isfinite({0}) ? copysign(rint(({0} - {2}) / {1}), {0} / {1}) : {0} / {1}",  # a zero has a sign too
    lambda a, b, rest: np.where(np.isfinite(a), np.copysign(np.rint((a - rest) / b), a / b), a / b),
)


def _floored(a: Tensor, b: Tensor, whole: bool) -> tuple[Tensor, Tensor]:
    """Returns the quotient rounded down, and its remainder."""
    if whole:
        quotient = ew.quotient(a, b)
        rest = ew.subtract(a, ew.multiply(quotient, b))
    else:
        rest = _fmod(a, b)
        quotient = _truncated(a, b, rest)
    past = ew.bitwise_and(ew.not_equal(rest, 0), ew.not_equal(ew.less(rest, 0), ew.less(b, 0)))
    lower = past if whole else ew.bitwise_and(past, ew.less(absolute(b), math.inf))
    return ew.select(lower, ew.subtract(quotient, 1), quotient), ew.select(past, ew.add(rest, b), rest)


@operator("FLOOR_DIV", types=(*FLOATS, INT32, INT8, INT16))
def floor_divide(node: Node) -> Tensor:
    return _floored(*_division(node, floats_fail_too=True))[0]


@operator("FLOOR_MOD", types=(*NUMBERS, INT8, INT16))
def floor_modulo(node: Node) -> Tensor:
    return _floored(*_division(node))[1]


# NumPy would raise on a negative exponent, before the fault could be reported.
_integer_power = Map(
    "integer_power", "integer_power({0}, {1})", lambda x, n: np.power(x, np.maximum(n, 0)), scalar=True
)


@operator("POW", types=(*FLOATS, INT32))
def power(node: Node) -> Tensor:
    base, exponent = node.input(0), node.input(1)
    if base.dtype.kind == "f":
        return ew.power(base, exponent)
    node.fail_where(ew.less(exponent, 0), "an integer's exponent is negative")
    return _integer_power(base, exponent)
