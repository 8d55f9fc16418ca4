"""Imports convolutions, fully connected layers, and matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from litecl.errors import require, require_shapes
from litecl.frontend.operators.arithmetic import activate
from litecl.frontend.operators.declaration import FLOATS, Node, Types, operator
from litecl.frontend.operators.windows import SAME, checked_window, margins
from litecl.ir import compute, views
from litecl.ir import elementwise as ew
from litecl.ir.compute import Window, ZeroPoints
from litecl.ir.tensor import FLOAT32, Shape, Tensor

_WIDEST_DEPTHWISE = 15  # its kernel unrolls a row of the filter


Sums = Callable[[Node, Tensor, Tensor, ZeroPoints], Tensor]


@dataclass(frozen=True)
class Product:
    """Describes an operator that sums products of data and filters, for its float and quantised forms."""

    sums: Sums
    rank: int | None = 4  # of the data and of the filters
    data: int = 0  # this and the next two are indices of the node's inputs
    filters: int = 1
    bias: int = 2
    has_bias: bool = True  # and a fused activation
    output_axis: Callable[[Node, Tensor], int] = lambda node, filters: 0  # of the filters

    def of_floats(self, node: Node, filters: Tensor) -> Tensor:
        sums = self.sums(node, node.input(self.data, self.rank), filters, ZeroPoints())
        return activate(node, _add_bias(node, self.bias, sums)) if self.has_bias else sums


PRODUCTS: dict[str, Product] = {}


def _product(
    name: str, options: str, notes: str = "", types: Types = (FLOAT32,), **layout: Any
) -> Callable[[Sums], Sums]:
    def declare(sums: Sums) -> Sums:
        product = PRODUCTS[name] = Product(sums, **layout)
        build = operator(name, options, types=types, notes=notes)
        build(lambda node: product.of_floats(node, node.input(product.filters, product.rank)))
        return sums

    return declare


def _add_bias(node: Node, index: int, x: Tensor) -> Tensor:
    if not node.has(index):
        return x
    return ew.add(x, views.reshape(node.input(index), x.shape[-1:]))


def _padded(node: Node, x: Tensor, filters: Tensor, zeros: ZeroPoints) -> tuple[Tensor, Window]:
    o = node.options
    window = checked_window(filters.shape[1:3], (o.stride_h, o.stride_w), (o.dilation_h, o.dilation_w))
    return views.pad(x, margins(x.shape[1:3], window, o.padding), zeros.input), window


@_product("CONV_2D", "padding stride_w stride_h activation dilation_w dilation_h", "Grouped and dilated too")
def conv_2d(node: Node, x: Tensor, filters: Tensor, zeros: ZeroPoints) -> Tensor:
    x, window = _padded(node, x, filters, zeros)
    return compute.conv(x, filters, window, zeros)


@_product(
    "DEPTHWISE_CONV_2D",
    "padding stride_w stride_h multiplier activation dilation_w dilation_h",
    output_axis=lambda node, filters: 3,
)
def depthwise_conv_2d(node: Node, x: Tensor, filters: Tensor, zeros: ZeroPoints) -> Tensor:
    require(filters.shape[0] == 1, "the filters' first axis is not 1")
    x, window = _padded(node, x, filters, zeros)  # the multiplier follows from the shapes, as on the CPU
    if window.size[1] > _WIDEST_DEPTHWISE:
        return compute.conv(x, views.transpose(filters, (3, 1, 2, 0)), window, zeros)
    return compute.depthwise(x, views.reshape(filters, filters.shape[1:]), window, zeros)


@_product("FULLY_CONNECTED", "activation weights_format keep_dims:?", rank=None)
def fully_connected(node: Node, x: Tensor, weights: Tensor, zeros: ZeroPoints) -> Tensor:
    require(weights.rank == 2, "the weights are not a matrix")
    outputs, depth = weights.shape
    require(node.options.weights_format == 0, "shuffled weights are not supported")
    require_shapes(
        not node.options.keep_dims or x.shape[-1:] == (depth,), "the weights do not match the input"
    )
    require(depth, "the weights are empty")
    result = compute.matmul(views.reshape(x, (x.size // depth, depth)), weights, zeros)
    return views.reshape(result, (*x.shape[:-1], outputs) if node.options.keep_dims else result.shape)


@_product(
    "BATCH_MATMUL",
    "adjoint_a:? adjoint_b:?",
    "With adjoints and broadcasting",
    FLOATS,
    rank=None,
    has_bias=False,
    output_axis=lambda node, b: b.rank - 1 - node.options.adjoint_b,
)
def batch_matmul(node: Node, a: Tensor, b: Tensor, zeros: ZeroPoints) -> Tensor:
    require(min(a.rank, b.rank) >= 2, "an input is not a matrix")
    a = views.move_axis(a, a.rank - 1, a.rank - 2) if node.options.adjoint_a else a
    b = b if node.options.adjoint_b else views.move_axis(b, b.rank - 1, b.rank - 2)
    batch = views.common_shape(a.shape[:-2], b.shape[:-2])
    if a.is_constant and math.prod(a.shape[:-2]) < math.prod(batch):
        a = views.copy(a)  # so that the kernel broadcasts it, and the host stores no copies
    a, matrices = views.broadcast(a, (*batch, *a.shape[-2:])), math.prod(b.shape[:-2])
    if b.is_constant and 1 < matrices < math.prod(batch):
        return _by_shared_weights(a, b, zeros)
    return compute.matmul(a, views.broadcast(b, (*batch, *b.shape[-2:])) if matrices > 1 else b, zeros)


def _by_shared_weights(a: Tensor, b: Tensor, zeros: ZeroPoints) -> Tensor:
    """Multiplies by a constant `b` that is broadcast along some batch axes, without copying it.

    Those axes become rows of `a`, so that the weights are stored once.
    """
    extents = ((1,) * a.rank + b.shape)[-a.rank : -2]
    order = [*sorted(range(a.rank - 2), key=lambda axis: extents[axis] == 1), a.rank - 2, a.rank - 1]
    a, matrices, (n, k) = views.transpose(a, order), math.prod(extents), b.shape[-2:]
    rows = views.reshape(a, (matrices, math.prod(a.shape[:-1]) // matrices, a.shape[-1]))
    product = compute.matmul(rows, views.reshape(b, (matrices, n, k)), zeros)
    return views.transpose(views.reshape(product, (*a.shape[:-1], n)), [*map(order.index, range(a.rank))])


_OPTIONS_3D = "padding stride_w stride_h stride_d dilation_w dilation_h dilation_d activation"


def _window_3d(node: Node, filters: Tensor) -> Window:
    o = node.options
    stride, dilation = (o.stride_d, o.stride_h, o.stride_w), (o.dilation_d, o.dilation_h, o.dilation_w)
    return checked_window(filters.shape[1:4], stride, dilation)


@operator("CONV_3D", _OPTIONS_3D)
def conv_3d(node: Node) -> Tensor:
    x, filters = node.input(0, rank=5), views.move_axis(node.input(1, rank=5), 4, 0)
    require_shapes(filters.shape[4] == x.shape[4], "the filters do not match the input's channels")
    window = _window_3d(node, filters)
    padded = views.pad(x, margins(x.shape[1:4], window, node.options.padding))
    return activate(node, _add_bias(node, 2, compute.conv(padded, filters, window)))


def _phases(
    x: Tensor, filters: Tensor, zeros: ZeroPoints, stride: Shape, cells: Shape, chosen: Sequence[range] = ()
) -> Tensor:
    """Computes a transposed convolution as [batch, *cells, *phases, outputs].

    A cell is one stride of output positions, and a phase is a position within a cell. The outputs of one
    phase are an ordinary convolution with every stride-th tap. Along each axis the early phases may have one
    tap more than the late ones. Phases with equal numbers of taps run as the channels of one convolution, so
    that no zero is multiplied. `chosen` holds the phases that the recursion has picked for the first axes.
    """
    outputs, *size, channels = filters.shape
    count, axis = len(stride), len(chosen)
    if axis < count:
        classes = range(size[axis] % stride[axis]), range(size[axis] % stride[axis], stride[axis])
        parts = [_phases(x, filters, zeros, stride, cells, [*chosen, phases]) for phases in classes if phases]
        return views.concat(parts, 1 + count + axis)

    axes, counts = range(count), [len(phases) for phases in chosen]
    shape = (x.shape[0], *cells, *counts, outputs)
    taps = [range(chosen[i].start, size[i], stride[i]) for i in axes]
    if not all(taps):
        return views.full(shape, 0, compute.sum_type(x))
    window = checked_window(tuple(map(len, taps)), (1,) * count)
    steps = [*((1 + i, 1) for i in axes), (0, 1), *((1 + i, -stride[i]) for i in axes), (1 + count, 1)]
    start = (0, *(taps[i][-1] for i in axes), 0)
    by_phase = views.affine(filters, (*counts, outputs, *window.size, channels), steps, start)
    x = views.strided(x, {1 + i: range(min(cells[i], x.shape[1 + i])) for i in axes})
    x = views.pad(
        x, ((0, 0), *((len(taps[i]) - 1, cells[i] - x.shape[1 + i]) for i in axes), (0, 0)), zeros.input
    )
    stacked = views.reshape(by_phase, (math.prod(counts) * outputs, *window.size, channels))
    return views.reshape(compute.conv(x, stacked, window, zeros), shape)


def _transposed(
    node: Node, x: Tensor, filters: Tensor, zeros: ZeroPoints, window: Window, size: Shape
) -> Tensor:
    """Returns a transposed convolution whose result has the spatial extents `size`."""
    require_shapes(filters.shape[-1] == x.shape[-1], "the filters do not match the input's channels")
    require_shapes(min(size) > 0 and filters.size, "the result is empty")
    crop = [before for before, _ in margins(size, window, node.options.padding)[1:-1]]
    kept = {axis: range(crop[axis - 1], crop[axis - 1] + extent) for axis, extent in enumerate(size, 1)}
    cells = tuple(math.ceil(kept[axis].stop / stride) for axis, stride in enumerate(window.stride, 1))
    phases = _phases(x, views.dilate(filters, (1, *window.dilation)), zeros, window.stride, cells)
    depth = math.prod(window.stride) * filters.shape[0]
    whole = views.depth_to_space(views.reshape(phases, (x.shape[0], *cells, depth)), window.stride)
    return views.strided(whole, kept)


def _transposed_builtin(node: Node, x: Tensor, filters: Tensor, zeros: ZeroPoints, window: Window) -> Tensor:
    batch, *size, outputs = node.extents(0, "output shape", x.rank)
    require_shapes(
        (batch, outputs) == (x.shape[0], filters.shape[0]), "the output shape does not match the inputs"
    )
    return _transposed(node, x, filters, zeros, window, tuple(size))


@_product("TRANSPOSE_CONV", "padding stride_w stride_h activation", data=2, bias=3)
def transpose_conv(node: Node, x: Tensor, filters: Tensor, zeros: ZeroPoints) -> Tensor:
    window = checked_window(filters.shape[1:3], (node.options.stride_h, node.options.stride_w))
    return _transposed_builtin(node, x, filters, zeros, window)


@operator("CONV_3D_TRANSPOSE", _OPTIONS_3D)
def conv_3d_transpose(node: Node) -> Tensor:
    filters = views.move_axis(node.input(1, rank=5), 3, 0)
    sums = _transposed_builtin(node, node.input(2, rank=5), filters, ZeroPoints(), _window_3d(node, filters))
    return activate(node, _add_bias(node, 3, sums))


def _tail(node: Node, axis: int, taps: int, stride: int) -> int:
    """Returns how many outputs the last input along `axis` adds, where each of the others adds `stride`.

    The node has no input for its output's shape. XNNPACK keeps to the shape in the file, even after a resize.
    Where that shape cannot be right, only MediaPipe's own kernel runs the node, so its rule holds.
    """
    same = node.options.padding == SAME
    source, result = node.declared_input(0).shape, node.declared_output().shape
    if len(source) == len(result) == 4:
        tail, least = result[axis] - (source[axis] - 1) * stride, 1 if same else taps
        if least <= tail < least + stride:
            return tail
    return min(taps, (node.input(0).shape[axis] - 1) % stride + 1) if same else taps


@operator("Convolution2DTransposeBias", "padding stride_w stride_h", notes="MediaPipe's")
def transpose_conv_with_bias(node: Node) -> Tensor:
    x, filters = node.input(0, rank=4), node.input(1, rank=4)
    window = checked_window(filters.shape[1:3], (node.options.stride_h, node.options.stride_w))
    size = tuple(
        (x.shape[axis] - 1) * stride + _tail(node, axis, taps, stride)
        for axis, taps, stride in zip((1, 2), window.size, window.stride, strict=True)
    )
    return _add_bias(node, 2, _transposed(node, x, filters, ZeroPoints(), window, size))
