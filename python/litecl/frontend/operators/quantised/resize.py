"""Imports bilinear resizes of quantised tensors. Signed types use 10-bit weights, and uint8 uses floats."""

from __future__ import annotations

import numpy as np

from litecl.errors import require
from litecl.frontend.operators.declaration import Node
from litecl.frontend.operators.quantised.forms import quantised
from litecl.frontend.operators.resize import neighbours
from litecl.ir import views
from litecl.ir.elementwise import Map
from litecl.ir.tensor import FLOAT32, INT16, INT32, INT64, UINT8, Array, Tensor, constant

_ONE = 1024

_blend = Map(
    "blend",
    f"convert_{{T}}({{0}}) * ({_ONE} - {{2}}) + convert_{{T}}({{1}}) * {{2}}",
    lambda a, b, weight: a * (_ONE - weight) + b * weight,
)
# Drops both weights' fractional bits, with ties away from zero. The second operand is the sign bit's index.
_whole = Map(
    "whole",
    "convert_{T}(({0} + 0x80000 + ({0} >> {1})) >> 20)",
    lambda x, sign: (x + 0x80000 + (x >> sign)) >> 20,
)


def _float_blend(a: Array, b: Array, c: Array, d: Array, *bits: Array) -> Array:
    u, v = (weight.view(FLOAT32) for weight in bits)
    return np.asarray(a * (1 - u) * (1 - v) + b * u * (1 - v) + c * (1 - u) * v + d * u * v + np.float32(0.5))


# The weights come as the bits of floats, so that no precision stores them as halves.
_blend_in_float = Map(
    "blend_in_float",
    "convert_{T}_sat("
    "convert_float{N}({0}) * (1.0f - as_float{N}({4})) * (1.0f - as_float{N}({5}))"
    " + convert_float{N}({1}) * as_float{N}({4}) * (1.0f - as_float{N}({5}))"
    " + convert_float{N}({2}) * (1.0f - as_float{N}({4})) * as_float{N}({5})"
    " + convert_float{N}({3}) * as_float{N}({4}) * as_float{N}({5}) + 0.5f)",
    _float_blend,
)


def _integer_neighbours(node: Node, x: Tensor, axis: int, size: int) -> tuple[Array, Array, Array]:
    inset, extent = int(node.options.align_corners and size > 1), x.shape[axis]
    step = (_ONE * (extent - inset) + (size - inset) // 2) // (size - inset)
    centres = np.arange(size) * step + (step // 2 - _ONE // 2) * node.options.half_pixel_centers
    low, high = (centres // _ONE).clip(0), (-(-centres // _ONE)).clip(0, extent - 1)
    require(low[-1] < extent, "it enlarges so much that the reference kernel reads past the input")
    return low, high, (centres - _ONE * low).reshape((-1,) + (1,) * (3 - axis))


@quantised("RESIZE_BILINEAR")
def resize_bilinear(node: Node) -> Tensor:
    x = node.input(0, rank=4)
    places = {axis: neighbours(node, x, axis) for axis in (1, 2)}
    if x.dtype != UINT8:
        places = {axis: _integer_neighbours(node, x, axis, len(low)) for axis, (low, _, _) in places.items()}
    (*rows, down), (*columns, across) = places.values()
    corners = [views.take(views.take(x, 1, row), 2, column) for column in columns for row in rows]
    if x.dtype == UINT8:
        return _blend_in_float(*corners, *(constant(weights.view(INT32)) for weights in (down, across)))
    left, right = (_blend(*corners[i : i + 2], constant(down, INT32), dtype=INT32) for i in (0, 2))
    wide = INT64 if x.dtype == INT16 else INT32
    return _whole(
        _blend(left, right, constant(across, wide), dtype=wide), 8 * wide.itemsize - 1, dtype=x.dtype
    )
