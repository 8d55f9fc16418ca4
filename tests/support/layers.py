"""Adds nodes that have many options, and common groups of nodes, in one call each."""

import math

import numpy as np

from support.builder import Quantization

ACTIVATIONS = ("NONE", "RELU", "RELU_N1_TO_1", "RELU6")


def weights(graph, shape, source="constant"):
    """Returns noise that keeps a layer's results near 1, as a "constant" or an "input", or else None."""
    if source is None:
        return None
    values = graph.noise(shape) / np.float32(math.sqrt(math.prod(shape[1:])))
    return graph.feed(values) if source == "input" else graph.constant(values, name=f"const{list(shape)}")


def exact_weights(graph, shape):
    """Returns int8 weights that a DEQUANTIZE turns into floats, so that the CPU does not round the input."""
    codes = graph.constant(graph.noise(shape, "int8"), quantization=Quantization(shape[1] ** -0.5 / 64))
    return graph.op("DEQUANTIZE", codes, dtype="float32", version=2)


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


def stored(graph, shape):
    """Returns a tensor that a kernel has written, so that it may be stored as halves."""
    return conv(graph, graph.input((*shape[:-1], 1)), (shape[-1], 1, 1, 1), activation="RELU6")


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


def rms_norm(graph, x):
    squares = graph.op("MEAN", binary(graph, "MUL", x, x), [-1], keep_dims=True)
    normed = binary(graph, "MUL", x, graph.op("RSQRT", add(graph, squares, 1e-6)))
    return binary(graph, "MUL", normed, graph.noise(x.shape[-1:]))


def dense(graph, x, matrix):
    return graph.op("FULLY_CONNECTED", x, matrix, None, keep_num_dims=False, version=5)


def prefill_layer(graph, rows, shape):
    """Adds a product with int8 weights of `shape`, whose input is a cache, as only a decoder's graph has."""
    x, new = graph.input((rows, shape[1])), graph.input((1, shape[1]))
    return dense(
        graph, graph.op("DYNAMIC_UPDATE_SLICE", x, new, graph.feed([1, 0])), exact_weights(graph, shape)
    )


def attend_to_cache(graph, shape, rows, position, visible, new=1, time_last=(False, True), mask="add"):
    """Adds attention over two caches of [heads, keys, depth], after `new` keys and values are written there.

    `visible` is [rows, keys]. A `mask` is added to the scores, or else selects among them.
    """
    heads, keys, depth = shape
    at, caches = graph.feed([position]), []
    for last in time_last:
        old, part = (graph.input((heads, depth, n) if last else (heads, n, depth)) for n in (keys, new))
        starts = graph.op("CONCATENATION", *[[0]] * (1 + last), at, *[[0]] * (1 - last), axis=0)
        caches.append(graph.op("DYNAMIC_UPDATE_SLICE", old, part, starts))
    queries = graph.feed(graph.noise((heads, rows, depth)) / np.float32(math.sqrt(depth)))
    scores = graph.op("BATCH_MATMUL", queries, caches[0], adj_y=not time_last[0])
    if mask == "add":
        scores = add(graph, scores, graph.feed(np.where(visible, 0, -2e38).astype(np.float32)))
    else:
        scores = graph.op("SELECT_V2", graph.feed(visible), scores, -1e4, dtype="float32")
    return graph.op("BATCH_MATMUL", graph.op("SOFTMAX", scores, beta=1), caches[1], adj_y=time_last[1])


def causal(rows, keys, position, window=None):
    """Returns which keys the queries at `position` and after it see."""
    return np.tri(rows, keys, position, bool) & ~np.tri(rows, keys, position - (window or 2 * keys), bool)


def attend(graph, query, key, value, change=lambda scores: scores, beta=1):
    """Adds attention on tensors of [..., positions, depth]. `change` alters the scores before the softmax."""
    scores = change(graph.op("BATCH_MATMUL", query, key, adj_y=True))
    return graph.op("BATCH_MATMUL", graph.op("SOFTMAX", scores, beta=beta), value, adj_y=False)


def attention_of_halves(graph):
    """Adds self-attention over a layer's results, with two rounds of keys."""
    x = graph.op("TANH", conv(graph, graph.input((1, 1, 67, 1)), (8, 1, 1, 1)))
    return attend(graph, x, x, x)


def bottleneck(graph, x, channels, size=3, first=1, **window):
    """Adds an expanding, a depthwise and a projecting convolution.

    `channels` are the input's, the wide ones and the result's. `first` is the first filter's size, or 0.
    """
    inputs, wide, outputs = channels
    x = conv(graph, x, (wide, first, first, inputs), activation="RELU6") if first else x
    return conv(
        graph, depthwise(graph, x, (1, size, size, wide), activation="RELU", **window), (outputs, 1, 1, wide)
    )
