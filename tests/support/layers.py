"""Adds nodes that have many options, and common groups of nodes, in one call each."""

import math

import numpy as np

ACTIVATIONS = ("NONE", "RELU", "RELU_N1_TO_1", "RELU6")


def weights(graph, shape, source="constant"):
    """Returns noise that keeps a layer's results near 1, as a "constant" or an "input", or else None."""
    if source is None:
        return None
    values = graph.noise(shape) / np.float32(math.sqrt(math.prod(shape[1:])))
    return graph.feed(values) if source == "input" else graph.constant(values, name=f"const{list(shape)}")


def window_options(padding, stride, activation):
    return {
        "padding": padding,
        "stride_h": stride[0],
        "stride_w": stride[1],
        "fused_activation_function": activation,
    }


def _convolution(
    graph, name, inputs, *, padding="SAME", stride=(1, 1), dilation=(1, 1), activation="NONE", **options
):
    options |= {"dilation_h_factor": dilation[0], "dilation_w_factor": dilation[1]}
    return graph.op(name, *inputs, **window_options(padding, stride, activation), **options)


def conv(graph, x, filters, bias="constant", **window):
    """Adds a CONV_2D. `filters` is a tensor or a shape: [outputs, height, width, channels of a group]."""
    filters = weights(graph, filters) if isinstance(filters, tuple) else filters
    return _convolution(graph, "CONV_2D", (x, filters, weights(graph, filters.shape[:1], bias)), **window)


def depthwise(graph, x, filters, bias="constant", multiplier=1, **window):
    """Adds a DEPTHWISE_CONV_2D. `filters` is a tensor or a shape: [1, height, width, outputs]."""
    filters = weights(graph, filters) if isinstance(filters, tuple) else filters
    inputs = (x, filters, weights(graph, filters.shape[3:], bias)) if bias else (x, filters)
    return _convolution(graph, "DEPTHWISE_CONV_2D", inputs, depth_multiplier=multiplier, **window)


def pool(graph, name, x, size, stride=(1, 1), padding="SAME", activation="NONE"):
    options = window_options(padding, stride, activation)
    return graph.op(name, x, filter_height=size[0], filter_width=size[1], **options)


def binary(graph, name, a, b, activation="NONE"):
    """Adds a node that takes a fused activation: ADD, SUB, MUL or DIV."""
    return graph.op(name, a, b, fused_activation_function=activation)


def add(graph, a, b):
    return binary(graph, "ADD", a, b)


def strided_slice(model, x, index, offset=False):
    """Adds a node for `x[index]`, with the masks that a converter would write."""
    masks = dict.fromkeys(("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"), 0)
    entries = []
    for place, item in enumerate(index):
        span = (
            item
            if isinstance(item, slice)
            else slice(item, item + 1)
            if isinstance(item, int)
            else slice(0, 0)
        )
        tests = (span.start is None, span.stop is None, item is ..., item is None, isinstance(item, int))
        masks = {mask: bits | test << place for (mask, bits), test in zip(masks.items(), tests, strict=True)}
        entries.append((span.start or 0, span.stop or 0, span.step or 1))
    return model.op("STRIDED_SLICE", x, *map(list, zip(*entries, strict=True)), **masks, offset=offset)


def layer_norm(graph, x, axes=(-1,)):
    mean = graph.op("MEAN", x, list(axes), keep_dims=True)
    variance = graph.op("MEAN", graph.op("SQUARED_DIFFERENCE", x, mean), list(axes), keep_dims=True)
    return binary(graph, "MUL", binary(graph, "SUB", x, mean), graph.op("RSQRT", add(graph, variance, 1e-6)))


CPU_ONLY = "CAST"  # the operator of the nodes that `on_cpu` adds


def on_cpu(graph, x):
    """Passes `x` unchanged through two nodes that litecl will never take: they use float64."""
    return graph.op(CPU_ONLY, graph.op(CPU_ONLY, x, dtype="float64"), dtype=x.dtype)


def attend(graph, query, key, value, change=lambda scores: scores, beta=1):
    """Adds attention on tensors of [..., positions, depth]. `change` alters the scores before the softmax."""
    scores = change(graph.op("BATCH_MATMUL", query, key, adj_y=True))
    return graph.op("BATCH_MATMUL", graph.op("SOFTMAX", scores, beta=beta), value, adj_y=False)


def bottleneck(graph, x, channels, size=3, first=1, **window):
    """Adds an expanding, a depthwise and a projecting convolution.

    `channels` are the input's, the wide ones and the result's. `first` is the first filter's size, or 0.
    """
    inputs, wide, outputs = channels
    x = conv(graph, x, (wide, first, first, inputs), activation="RELU6") if first else x
    return conv(
        graph, depthwise(graph, x, (1, size, size, wide), activation="RELU", **window), (outputs, 1, 1, wide)
    )
