"""Convolutions and fully connected layers."""

from __future__ import annotations

import math

from litecl.errors import require
from litecl.graph import elementwise as ew
from litecl.graph import heavy, views
from litecl.graph.heavy import Window
from litecl.graph.tensor import Shape, Tensor
from litecl.host.operators.arithmetic import activate
from litecl.host.operators.declaration import Node, operator
from litecl.host.operators.windows import SAME, checked_window, margins

_WIDEST_DEPTHWISE = 15  # its kernel unrolls a row of the filter


def _add_bias(node: Node, index: int, x: Tensor) -> Tensor:
    if not node.has(index):
        return x
    return ew.add(x, views.reshape(node.input(index), x.shape[-1:]))


def _padded_input(node: Node, filters: Tensor) -> tuple[Tensor, Window]:
    x, o = node.input(0, rank=4), node.options
    window = checked_window(filters.shape[1:3], (o.stride_h, o.stride_w), (o.dilation_h, o.dilation_w))
    return views.pad(x, margins(x.shape[1:3], window, o.padding)), window


@operator(
    "CONV_2D", "padding stride_w stride_h activation dilation_w dilation_h", notes="Grouped and dilated too"
)
def conv_2d(node: Node) -> Tensor:
    filters = node.input(1, rank=4)
    x, window = _padded_input(node, filters)
    return activate(node, _add_bias(node, 2, heavy.conv(x, filters, window)))


@operator("DEPTHWISE_CONV_2D", "padding stride_w stride_h multiplier activation dilation_w dilation_h")
def depthwise_conv_2d(node: Node) -> Tensor:
    filters = node.input(1, rank=4)
    require(filters.shape[0] == 1, "the filters' first axis is not 1")
    x, window = _padded_input(node, filters)  # the multiplier follows from the shapes, as on the CPU
    if window.size[1] > _WIDEST_DEPTHWISE:
        result = heavy.conv(x, views.transpose(filters, (3, 1, 2, 0)), window)
    else:
        result = heavy.depthwise(x, views.reshape(filters, filters.shape[1:]), window)
    return activate(node, _add_bias(node, 2, result))


@operator("FULLY_CONNECTED", "activation weights_format keep_dims:?")
def fully_connected(node: Node) -> Tensor:
    x, weights = node.input(0), node.input(1, rank=2)
    outputs, depth = weights.shape
    require(node.options.weights_format == 0, "shuffled weights are not supported")
    require(not node.options.keep_dims or x.shape[-1:] == (depth,), "the weights do not match the input")
    rows = views.reshape(x, (1, x.size // depth, depth))
    result = heavy.conv(rows, views.reshape(weights, (outputs, 1, depth)), Window((1,), (1,), (1,)))
    shape = (*x.shape[:-1], outputs) if node.options.keep_dims else result.shape[1:]
    return activate(node, _add_bias(node, 2, views.reshape(result, shape)))


def _transposed(x: Tensor, filters: Tensor, stride: Shape, crop: Shape, size: Shape) -> Tensor:
    """A transposed convolution, of which `size` is kept from `crop` on.

    The outputs that share a remainder modulo the stride form an ordinary convolution with every
    stride-th tap. So all phases run as the channels of one convolution, which multiplies no
    inserted zeros, and a view interleaves them.
    """
    outputs, *_, channels = filters.shape
    require(channels == x.shape[-1], "the filters do not match the input's channels")
    axes = range(len(stride))
    padded = views.pad_to_multiple(filters, {1 + axis: stride[axis] for axis in axes})
    taps = tuple(padded.shape[1 + axis] // stride[axis] for axis in axes)
    by_phase = views.affine(
        padded,
        (*stride, outputs, *taps, channels),
        [
            *((1 + axis, 1) for axis in axes),
            (0, 1),
            *((1 + axis, -stride[axis]) for axis in axes),
            (x.rank - 1, 1),
        ],
        (0, *((taps[axis] - 1) * stride[axis] for axis in axes), 0),
    )
    cells = [-(-(crop[axis] + size[axis]) // stride[axis]) for axis in axes]
    border = [(taps[axis] - 1, max(cells[axis] - x.shape[1 + axis], 0)) for axis in axes]
    phases = heavy.conv(
        views.pad(x, ((0, 0), *border, (0, 0))),
        views.reshape(by_phase, (math.prod(stride) * outputs, *taps, channels)),
        checked_window(taps, (1,) * len(stride)),
    )
    whole = views.depth_to_space(phases, stride)
    return views.strided(whole, {1 + axis: range(crop[axis], crop[axis] + size[axis]) for axis in axes})


@operator("TRANSPOSE_CONV", "padding stride_w stride_h activation")
def transpose_conv(node: Node) -> Tensor:
    shape, filters, x = node.integers(0, "output shape", 4), node.input(1, rank=4), node.input(2, rank=4)
    require(
        shape[0] == x.shape[0] and shape[3] == filters.shape[0], "the output shape does not match the inputs"
    )
    size = tuple(shape[1:3])
    require(min(size) > 0, "empty tensors are not supported")
    window = checked_window(filters.shape[1:3], (node.options.stride_h, node.options.stride_w))
    crop = tuple(before for before, _ in margins(size, window, node.options.padding)[1:3])
    return activate(node, _add_bias(node, 3, _transposed(x, filters, window.stride, crop, size)))


def _tail(node: Node, axis: int, taps: int, stride: int) -> int:
    """How many outputs the last input along `axis` adds, where each of the others adds `stride`.

    The node has no input for its shape. XNNPACK keeps to the one in the file, also through a resize;
    where the file's cannot be right, only MediaPipe's own kernel runs the node, so its rule holds.
    """
    same = node.options.padding == SAME
    source, result = node.declared_input_shape(0), node.declared_output_shape(0)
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
    crop = tuple(before for before, _ in margins(size, window, node.options.padding)[1:3])
    return _add_bias(node, 2, _transposed(x, filters, window.stride, crop, size))
