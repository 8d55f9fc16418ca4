"""Imports pooling operators."""

from __future__ import annotations

import numpy as np

from litecl.errors import require, require_shapes
from litecl.frontend.operators import extremes
from litecl.frontend.operators.arithmetic import activate
from litecl.frontend.operators.declaration import Node, operator
from litecl.frontend.operators.windows import checked_window, margins
from litecl.ir import compute, ordering, views
from litecl.ir import elementwise as ew
from litecl.ir.compute import Window
from litecl.ir.tensor import FLOAT32, INT32, Array, DType, Tensor, constant

_POOL = "padding stride_w stride_h filter_w filter_h activation"
TAPS = (3, 4)  # the axes of `Window.patches` that lie within a window


def pool_window(node: Node, x: Tensor) -> tuple[Window, views.Margins]:
    o = node.options
    window = checked_window((o.filter_h, o.filter_w), (o.stride_h, o.stride_w))
    return window, margins(x.shape[1:3], window, o.padding)


@operator("MAX_POOL_2D", _POOL)
def max_pool_2d(node: Node) -> Tensor:
    x = node.input(0, rank=4)
    window, border = pool_window(node, x)
    padded = views.pad(x, border, float(np.finfo(np.float32).min))
    peaks = compute.reduce(window.patches(padded), TAPS, "max")
    # A reduction skips NaNs, but a window of one element needs no reduction.
    return activate(node, extremes.from_limit(peaks, "max") if window.size == (1, 1) else peaks)


def window_sums(node: Node, x: Tensor, dtype: DType) -> tuple[Tensor, Array]:
    """Returns the sum in each window, and how many elements went into it."""
    window, border = pool_window(node, x)
    sums = compute.reduce(ew.cast(window.patches(views.pad(x, border)), dtype), TAPS, "sum")
    inside = []  # the padding does not count
    for axis in (1, 2):
        starts = np.arange(sums.shape[axis]) * window.stride[axis - 1] - border[axis][0]
        inside.append(np.minimum(starts + window.size[axis - 1], x.shape[axis]) - np.maximum(starts, 0))
    counts = np.outer(*inside)[..., None]
    return sums, counts if np.ptp(counts) else counts.flat[0]


def _averages(node: Node, x: Tensor) -> Tensor:
    sums, counts = window_sums(node, x, x.dtype)
    return ew.multiply(sums, constant(1 / counts, x.dtype))


@operator("AVERAGE_POOL_2D", _POOL)
def average_pool_2d(node: Node) -> Tensor:
    return activate(node, _averages(node, node.input(0, rank=4)))


@operator("L2_POOL_2D", _POOL)
def l2_pool_2d(node: Node) -> Tensor:
    return activate(node, ew.sqrt(_averages(node, ew.square(node.input(0, rank=4)))))


_PAIR = "MediaPipe's. Indices are XNNPACK's: int32 bits that count down each column of a window in turn"


def _tiling_window(node: Node, x: Tensor) -> tuple[Window, views.Margins]:
    window, border = pool_window(node, x)
    require(window.size == window.stride, "its stride is not its filter's size")
    require(node.options.activation == 0, "it has a fused activation")
    return window, border


@operator("MaxPoolingWithArgmax2D", _POOL, notes=_PAIR)
def max_pool_with_indices(node: Node) -> list[Tensor]:
    x = node.input(0, rank=4)
    window, border = _tiling_window(node, x)
    for axis in (1, 2):  # XNNPACK repeats the edges, so an index may point into the padding
        (before, after), extent = border[axis], x.shape[axis]
        x = views.take(x, axis, np.arange(-before, extent + after).clip(0, extent - 1))
    patches = views.move_axis(window.patches(x), 4, 3)
    taps = views.reshape(patches, (*patches.shape[:3], window.size[0] * window.size[1], x.shape[3]))
    first = views.unstack(taps, 3)[0]
    peaks = extremes.from_first(compute.reduce(taps, [3], "max"), first)
    indices = extremes.position_from_first(ordering.arg_extreme(taps, 3, largest=True), first)
    return [peaks, ew.bitcast(indices, node.output_type((FLOAT32, INT32), 1))]


@operator("MaxUnpooling2D", _POOL, notes=_PAIR)
def max_unpool(node: Node) -> Tensor:
    x, indices = node.input(0, rank=4), ew.bitcast(node.typed(1, (FLOAT32, INT32)), INT32)
    require_shapes(indices.shape == x.shape, "the indices do not match the input")
    (rows, columns), cells = _tiling_window(node, x)[0].size, (*x.shape[:3], 1, x.shape[3])
    node.fail_where(ew.outside(indices, rows * columns), "an index is out of range")
    taps = constant(np.arange(rows * columns).reshape(columns, rows).T.reshape(-1, 1), INT32)
    spread = ew.select(ew.equal(views.reshape(indices, cells), taps), views.reshape(x, cells), 0)
    depth = rows * columns * x.shape[3]
    return views.depth_to_space(views.reshape(spread, (*x.shape[:3], depth)), (rows, columns))
