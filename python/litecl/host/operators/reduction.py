"""Pools, reductions and softmax."""

from __future__ import annotations

import math

import numpy as np

from litecl.errors import require
from litecl.graph import elementwise as ew
from litecl.graph import heavy, views
from litecl.graph.heavy import Window
from litecl.graph.tensor import Tensor, constant
from litecl.host.operators.arithmetic import activate
from litecl.host.operators.declaration import Node, normal_axis, operator
from litecl.host.operators.windows import checked_window, margins

_POOL = "padding stride_w stride_h filter_w filter_h activation"
_TAPS = (3, 4)  # the axes of a patch


def _pool_window(node: Node, x: Tensor) -> tuple[Window, views.Margins]:
    o = node.options
    window = checked_window((o.filter_h, o.filter_w), (o.stride_h, o.stride_w))
    return window, margins(x.shape[1:3], window, o.padding)


@operator("MAX_POOL_2D", _POOL)
def max_pool_2d(node: Node) -> Tensor:
    x = node.input(0, rank=4)
    window, border = _pool_window(node, x)
    padded = views.pad(x, border, float(np.finfo(np.float32).min))
    return activate(node, heavy.reduce(window.patches(padded), _TAPS, "max"))


@operator("AVERAGE_POOL_2D", _POOL)
def average_pool_2d(node: Node) -> Tensor:
    x = node.input(0, rank=4)
    window, border = _pool_window(node, x)
    sums = heavy.reduce(window.patches(views.pad(x, border)), _TAPS, "sum")
    inside = []  # the padding does not count
    for axis in (1, 2):
        starts = np.arange(sums.shape[axis]) * window.stride[axis - 1] - border[axis][0]
        inside.append(np.minimum(starts + window.size[axis - 1], x.shape[axis]) - np.maximum(starts, 0))
    scales = 1 / np.outer(*inside)[..., None]
    uniform = np.ptp(scales) == 0
    return activate(node, ew.multiply(sums, constant(scales.flat[0] if uniform else scales, x.dtype)))


@operator("MEAN", "keep_dims:?", notes="The axes must be constant")
def mean(node: Node) -> Tensor:
    x = node.input(0)
    axes = {normal_axis(axis, x.rank) for axis in node.integers(1, "axes")}
    result = ew.multiply(heavy.reduce(x, axes, "sum"), 1 / math.prod(x.shape[axis] for axis in axes))
    if not node.options.keep_dims:
        return result
    return views.reshape(result, [1 if axis in axes else extent for axis, extent in enumerate(x.shape)])


@operator("SOFTMAX", "beta:f")
def softmax(node: Node) -> Tensor:
    x = node.input(0)
    require(x.rank > 0, "the input is a scalar")
    return heavy.softmax(x, node.options.beta)
