"""Resizes, as look-ups in tables of source positions. The tables repeat the CPU's float32 arithmetic."""

from __future__ import annotations

import numpy as np

from litecl.errors import require
from litecl.graph import elementwise as ew
from litecl.graph import views
from litecl.graph.tensor import Array, Tensor, constant
from litecl.host.operators.declaration import Node, operator

_OPTIONS = "align_corners:? half_pixel_centers:?"
_HALF = np.float32(0.5)


def _centres(node: Node, x: Tensor, axis: int) -> Array:
    """Each output position along `axis`, in input positions."""
    size = node.integers(1, "size", 2)[axis - 1]
    require(size > 0, "the size is not positive")
    inset = int(node.options.align_corners and size > 1)
    scale = np.float32(x.shape[axis] - inset) / np.float32(size - inset)
    positions = np.arange(size, dtype=np.float32)
    return (positions + _HALF if node.options.half_pixel_centers else positions) * scale


@operator("RESIZE_NEAREST_NEIGHBOR", _OPTIONS, notes="The size must be constant")
def resize_nearest(node: Node) -> Tensor:
    x = node.input(0, rank=4)
    for axis in (1, 2):
        centres = _centres(node, x, axis).astype(np.float64)
        nearest = np.floor(centres + 0.5 if node.options.align_corners else centres)
        x = views.take(x, axis, np.minimum(nearest, x.shape[axis] - 1))
    return x


@operator("RESIZE_BILINEAR", _OPTIONS, notes="The size must be constant")
def resize_bilinear(node: Node) -> Tensor:
    x, options = node.input(0, rank=4), node.options
    require(not (options.align_corners and options.half_pixel_centers), "both of its modes are set")
    for axis in (2, 1):
        centres = _centres(node, x, axis) - (_HALF if options.half_pixel_centers else np.float32(0))
        low, high = (np.clip(edge(centres), 0, x.shape[axis] - 1) for edge in (np.floor, np.ceil))
        if np.array_equal(low, high):
            x = views.take(x, axis, low)
        else:
            fractions = constant((centres - low).reshape((-1,) + (1,) * (3 - axis)), np.float32)
            x = ew.lerp(views.take(x, axis, low), views.take(x, axis, high), fractions)
    return x
