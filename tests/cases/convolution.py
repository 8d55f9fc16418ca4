import itertools
import struct

from cases.registry import cases, spread
from support import layers
from support.layers import ACTIVATIONS, weights

_WINDOWS = {
    "batch": (1, 3),
    "extra": ((0, 0), (4, 7), (9, 2), (5, 12)),  # how much larger than the filter the input is
    "size": ((1, 1), (3, 3), (2, 5), (4, 1)),
    "stride": ((1, 1), (2, 2), (1, 3), (3, 2)),
    "dilation": ((1, 1), (2, 2), (1, 1), (3, 1), (1, 2)),
    "padding": ("SAME", "VALID"),
    "activation": ACTIVATIONS,
    "filters": ("constant", "constant", "input"),
    "bias": ("constant", "input", None),
}


def _input(model, case, channels):
    axes = zip(case.size, case.dilation, case.extra, strict=True)
    return model.input((case.batch, *((size - 1) * gap + 1 + extra for size, gap, extra in axes), channels))


def _window(case):
    return {key: getattr(case, key) for key in ("padding", "stride", "dilation", "activation")}


@cases("CONV_2D")
def conv_2d(model, _):
    sizes = {"channels": (1, 3, 8, 17), "outputs": (1, 5, 16, 35), "groups": (1, 1, 2, 3)}
    biases = {"bias": ("constant", "input")}  # the reference kernel needs one
    for case in spread(model, 14, **_WINDOWS | biases, **sizes):
        filters = weights(model, (case.outputs * case.groups, *case.size, case.channels), case.filters)
        layers.conv(
            model, _input(model, case, case.channels * case.groups), filters, case.bias, **_window(case)
        )
    layers.conv(model, model.input((1, 1, 1, 1)), (1, 1, 1, 1))
    layers.conv(model, model.input((3, 2, 1, 5)), (7, 5, 5, 5))  # the filter is larger than the input


@cases("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(model, _):
    for case in spread(model, 12, **_WINDOWS, channels=(1, 3, 8, 19), multiplier=(1, 1, 2, 3, 8)):
        filters = weights(model, (1, *case.size, case.channels * case.multiplier), case.filters)
        x = _input(model, case, case.channels)
        layers.depthwise(model, x, filters, case.bias, case.multiplier, **_window(case))
    layers.depthwise(model, model.input((3, 1, 2, 5)), (1, 5, 5, 5))
    layers.depthwise(model, model.input((1, 3, 40, 3)), (1, 2, 31, 6), multiplier=2)
    layers.depthwise(model, model.input((1, 20, 3, 4)), (1, 17, 1, 4))


@cases("FULLY_CONNECTED")
def fully_connected(model, name):
    for case in spread(
        model,
        8,
        rows=((1,), (3,), (3, 5), (2, 1, 7)),
        depth=(1, 7, 64, 515),
        outputs=(1, 10, 33),
        keep=(False, True),
        **{key: _WINDOWS[key] for key in ("activation", "filters", "bias")},
    ):
        x = model.input((*case.rows, case.depth))
        matrix = weights(model, (case.outputs, case.depth), case.filters)
        bias = weights(model, (case.outputs,), case.bias)
        model.op(name, x, matrix, bias, keep_num_dims=case.keep, fused_activation_function=case.activation)
    # The input's last axis need not be the depth.
    model.op(name, model.input((3, 2, 3, 4)), weights(model, (5, 24)), keep_num_dims=False)


_TRANSPOSED = {
    "batch": (1, 3),
    "space": ((1, 1), (4, 4), (3, 5), (5, 2)),
    "size": ((2, 2), (3, 3), (1, 2), (4, 5), (5, 1)),
    "stride": ((2, 2), (1, 1), (3, 2), (2, 4)),
    "padding": ("SAME", "VALID"),
    "channels": (1, 3, 8),
    "outputs": (1, 5, 8),
}


def _transposed_shape(model, case):
    """Returns one of the shapes that an ordinary convolution would turn into the input's."""
    space = [
        (extent - 1) * stride + (1 if case.padding == "SAME" else size) + int(model.random.integers(stride))
        for extent, size, stride in zip(case.space, case.size, case.stride, strict=True)
    ]
    return [case.batch, *space, case.outputs]


@cases("TRANSPOSE_CONV")
def transpose_conv(model, name):
    sources = {key: _WINDOWS[key] for key in ("activation", "filters", "bias")}
    for case in spread(model, 12, **_TRANSPOSED, **sources):
        x = model.input((case.batch, *case.space, case.channels))
        filters = weights(model, (case.outputs, *case.size, case.channels), case.filters)
        bias = [weights(model, (case.outputs,), case.bias)] if case.bias else []
        options = layers.window_options(case.padding, case.stride, case.activation)
        model.op(name, _transposed_shape(model, case), filters, x, *bias, dtype="float32", **options)


def transpose_conv_with_bias(model, x, filters, stride, padding, shape):
    """Adds MediaPipe's transposed convolution, with weights of shape `filters` and a result of `shape`."""
    options = struct.pack("3i", {"SAME": 1, "VALID": 2}[padding], stride[1], stride[0])
    inputs = (x, weights(model, filters), weights(model, filters[:1]))
    return model.op("Convolution2DTransposeBias", *inputs, shape=shape, custom=options)


@cases("Convolution2DTransposeBias")
def mediapipe_transpose_conv(model, _):
    for case in spread(model, 12, **_TRANSPOSED):
        case.size = tuple(map(max, case.size, case.stride))  # XNNPACK runs no smaller filter
        x = model.input((case.batch, *case.space, case.channels))
        filters = (case.outputs, *case.size, case.channels)
        transpose_conv_with_bias(model, x, filters, case.stride, case.padding, _transposed_shape(model, case))
    for size in (2, 3, 4):  # the doubling that Keras writes, of an odd and an even extent
        x = model.input((1, 3, 4, 3))
        transpose_conv_with_bias(model, x, (2, size, size, 3), (2, 2), "SAME", (1, 6, 8, 2))


@cases("BATCH_MATMUL")
def batch_matmul(model, name):
    batches = [((), ()), ((3,), (3,)), ((2, 3), ()), ((), (2, 3)), ((2, 1), (1, 3)), ((2, 1, 2), (3, 1))]
    sizes = {"m": (1, 5, 19), "k": (3, 8, 37), "n": (2, 7, 33)}  # never square
    adjoints = list(itertools.product((False, True), repeat=2))
    for case in spread(
        model, 12, batches=batches, adjoints=adjoints, b=("input", "input", "constant"), **sizes
    ):
        matrices = zip(case.batches, ((case.m, case.k), (case.k, case.n)), case.adjoints, strict=True)
        a, b = ((*batch, *matrix[:: -1 if adjoint else 1]) for batch, matrix, adjoint in matrices)
        model.op(
            name, model.input(a), weights(model, b, case.b), adj_x=case.adjoints[0], adj_y=case.adjoints[1]
        )
    x = model.input((2, 3, 5))
    model.op(name, x, x, adj_x=False, adj_y=True)


@cases("CONV_3D", "CONV_3D_TRANSPOSE")
def conv_3d(model, name):
    for case in spread(
        model,
        6,
        batch=(1, 2),
        size=((1, 1, 1), (3, 3, 3), (2, 1, 3), (1, 4, 2)),
        stride=((1, 1, 1), (2, 2, 2), (1, 3, 2)),
        dilation=((1, 1, 1), (1, 1, 1), (2, 1, 3)),
        extra=((0, 0, 0), (3, 1, 4), (2, 5, 1)),
        channels=(1, 3, 8),
        outputs=(1, 5, 8),
        **{key: _WINDOWS[key] for key in ("padding", "activation", "filters", "bias")},
    ):
        options = {"padding": case.padding, "fused_activation_function": case.activation}
        for axis, stride, gap in zip("dhw", case.stride, case.dilation, strict=True):
            options |= {f"stride_{axis}": stride, f"dilation_{axis}_factor": gap}
        bias = [weights(model, (case.outputs,), case.bias)] if case.bias else []
        if name == "CONV_3D":
            filters = weights(model, (*case.size, case.channels, case.outputs), case.filters)
            model.op(name, _input(model, case, case.channels), filters, *bias, **options)
        else:
            filters = weights(model, (*case.size, case.outputs, case.channels), case.filters)
            case.space = [1 + extra for extra in case.extra]
            case.size = [(size - 1) * gap + 1 for size, gap in zip(case.size, case.dilation, strict=True)]
            x = model.input((case.batch, *case.space, case.channels))
            model.op(name, _transposed_shape(model, case), filters, x, *bias, dtype="float32", **options)
