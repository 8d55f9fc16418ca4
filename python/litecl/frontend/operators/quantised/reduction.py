"""Imports reductions and pools of quantised tensors."""

from __future__ import annotations

import numpy as np

from litecl.errors import require
from litecl.frontend.operators.declaration import Node
from litecl.frontend.operators.pooling import TAPS, pool_window, window_sums
from litecl.frontend.operators.quantised.forms import as_stored, quantised
from litecl.frontend.operators.quantised.schemes import operand_schemes
from litecl.frontend.operators.reduction import reduced, reduced_axes
from litecl.ir import compute, views
from litecl.ir import elementwise as ew
from litecl.ir.elementwise import Map
from litecl.ir.fixed_point import rescale, rescale_by, split_multiplier
from litecl.ir.tensor import INT8, INT16, INT32, INT64, Tensor, constant

_MOST_FACTORS = 64  # each is a step of its own in the code

as_stored("REDUCE_MAX", "REDUCE_MIN")


@quantised("MEAN")
@quantised("SUM")
def mean_or_sum(node: Node) -> Tensor:
    source, target = operand_schemes(node)
    total, count = reduced(node, ew.cast(node.input(0), INT32), "sum")
    require(count, "it has no result for an empty input")
    significand, exponent = map(int, split_multiplier(source.over(target)))
    if node.name == "MEAN":
        shift = min(count.bit_length() - 1, 31 + exponent)
        significand, exponent = (significand << shift) // count, exponent - shift
    offset = constant(np.array(source.zero * count).astype(INT32))
    return target.saturate(rescale_by(ew.subtract(total, offset), significand, exponent))


@quantised("REDUCE_PROD", types=(INT8, INT16), notes=f"Of at most {_MOST_FACTORS} quantised factors")
def product(node: Node) -> Tensor:
    x, (source, target) = node.input(0), operand_schemes(node)
    axes, (like, count) = sorted(reduced_axes(node, x)), reduced(node, x, "product")
    require(0 < count <= _MOST_FACTORS, f"it rounds after each of its factors, and has {count} of them")
    rows = views.transpose(x, [*axes, *(axis for axis in range(x.rank) if axis not in axes)])
    result, *factors = map(source.steps, views.unstack(views.reshape(rows, (count, *like.shape)), 0))
    real = float(source.scale) / float(target.scale) ** (1 / count)
    for factor in factors:
        result = rescale(ew.multiply(ew.cast(result, INT64), ew.cast(factor, INT64)), real)
    return target.saturate(rescale(ew.cast(result, INT64), real))


@quantised("MAX_POOL_2D")
def max_pool_2d(node: Node) -> Tensor:
    x = node.input(0, rank=4)
    window, border = pool_window(node, x)
    largest = compute.reduce(window.patches(views.pad(x, border, np.iinfo(x.dtype).min)), TAPS, "max")
    return operand_schemes(node)[1].clip(largest, node.options.activation)


_nearest_quotient = Map(
    "nearest_quotient",
    "({0} + ({0} > 0 ? {1} : -{1}) / 2) / {1}",
    lambda total, count: np.sign(total) * ((np.abs(total) + count // 2) // count),
)


@quantised("AVERAGE_POOL_2D")
def average_pool_2d(node: Node) -> Tensor:
    sums, counts = window_sums(node, node.input(0, rank=4), INT32)
    averages = _nearest_quotient(sums, constant(counts, INT32))
    return operand_schemes(node)[1].clip(averages, node.options.activation)
