"""Tests what is fused in graphs of several nodes, and that fusing changes no result."""

import numpy as np
import pytest

from support.builder import Model
from support.graphs import classifier
from support.layers import add, binary, conv, depthwise, pool
from support.oracle import TARGETS, check, compile_only

IMAGE = (3, 6, 5, 7)
BORDER = [[0, 0], [1, 2], [2, 1], [0, 0]]


def pointwise(model, x):
    return conv(model, x, (7, 1, 1, 7))


def diamonds(model):
    x = pointwise(model, model.input(IMAGE))
    binary(model, "MUL", model.op("TANH", x), model.op("LOGISTIC", x))
    y = pointwise(model, model.input(IMAGE))
    add(model, depthwise(model, y, (1, 3, 3, 7)), pointwise(model, y))


def broadcasts_after_kernels(model):
    x = pointwise(model, model.input(IMAGE))
    mean = model.op("MEAN", x, [1, 2], keep_dims=True)
    variance = model.op("MEAN", model.op("SQUARED_DIFFERENCE", x, mean), [1, 2], keep_dims=True)
    binary(model, "MUL", binary(model, "SUB", x, mean), model.op("RSQRT", add(model, variance, 1e-3)))
    add(model, conv(model, model.input(IMAGE), (1, 1, 1, 7)), model.input(IMAGE))


def pads_into_consumers(model):
    x = model.op("LOGISTIC", model.input(IMAGE))  # not zero at zero, so it must not reach the border
    conv(model, model.op("PAD", x, BORDER), (5, 3, 3, 7), stride=(2, 2))
    depthwise(model, model.op("MIRROR_PAD", x, BORDER, mode="REFLECT"), (1, 3, 3, 7))
    pool(model, "AVERAGE_POOL_2D", model.op("PADV2", x, BORDER, 3.0), (3, 3))
    pool(model, "MAX_POOL_2D", model.op("PAD", binary(model, "SUB", x, 2.0), BORDER), (2, 2), (2, 2))
    pointwise(model, model.op("LOGISTIC", model.op("PAD", model.input(IMAGE), BORDER)))
    add(model, conv(model, x, (12, 1, 1, 7)), model.op("PAD", x, [[0, 0], [0, 0], [0, 0], [2, 3]]))


def views_of_views(model):
    x = conv(model, model.input(IMAGE), (12, 1, 1, 7))
    larger = model.op(
        "RESIZE_BILINEAR", model.op("DEPTH_TO_SPACE", x, block_size=2), [7, 13], align_corners=True
    )
    rows = [model.op("RESHAPE", part, [3, -1, 3]) for part in (x, larger)]
    model.op("SOFTMAX", model.op("CONCATENATION", *rows, axis=1), beta=1)
    add(model, model.op("RESHAPE", pointwise(model, model.input(IMAGE)), [-1, 10]), model.noise((10,)))


def outputs_that_are_read(model):
    x = pointwise(model, model.input(IMAGE))
    y = model.op("RELU", x)
    model.output(pointwise(model, y), x, y, model.op("RESHAPE", y, [-1]), model.op("RESHAPE", y, list(IMAGE)))


def the_same_tensor_twice(model):
    x = model.input(IMAGE)
    y = pointwise(model, x)
    binary(model, "MUL", y, y)
    model.op("CONCATENATION", x, y, x, axis=3)
    square = model.input((5, 5))
    model.op("FULLY_CONNECTED", square, square, keep_num_dims=False)


def the_same_output_twice(model):
    x = model.input(IMAGE)
    y = pointwise(model, x)
    model.output(y, x, y, x)


def outputs_that_need_no_work(model):
    x, values = model.input(IMAGE), model.constant(model.noise((3, 5)))
    model.input((2,))  # which nothing reads
    copies = [model.op("RESHAPE", x, list(IMAGE)) for _ in range(2)]
    folded = model.op("TANH", add(model, values, values))
    halves = model.op("DEQUANTIZE", model.noise((7,), "float16"), dtype="float32")
    model.output(x, values, *copies, folded, halves, add(model, x, halves))


def kernels_on_constants(model):
    add(model, pointwise(model, model.constant(model.noise(IMAGE))), model.input(IMAGE))


def concat_of_100(model):
    parts = [model.input((2, 1 + number % 3)) for number in range(100)]
    model.op("CONCATENATION", *parts, axis=1)


def sum_of_150(model):
    x = pointwise(model, model.input(IMAGE))
    for _ in range(150):
        x = add(model, x, model.noise((7,)))


def deep_elementwise_chain(model):
    x = model.input((3, 5))
    for _ in range(300):
        x = model.op("RESHAPE", add(model, model.op("RELU6", x), 0.01), [3, 5])


def deep_chain_of_kernels(model):
    x = model.input((1, 2, 2, 7))
    for _ in range(200):
        x = add(model, x, binary(model, "MUL", pointwise(model, x), 0.05))


def doubling_chain(model):
    """Inlining each use would make the code exponentially long."""
    x = model.input((3, 5))
    for _ in range(40):
        x = add(model, binary(model, "MUL", x, 0.75), binary(model, "MUL", x, 0.25))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "graph",
    [
        diamonds,
        broadcasts_after_kernels,
        pads_into_consumers,
        views_of_views,
        outputs_that_are_read,
        the_same_tensor_twice,
        the_same_output_twice,
        outputs_that_need_no_work,
        kernels_on_constants,
        concat_of_100,
        sum_of_150,
        deep_elementwise_chain,
        deep_chain_of_kernels,
        doubling_chain,
    ],
)
def test_graph(graph, target):
    model = Model()
    graph(model)
    check(model, then=[[model.noise(value.shape) for value in model.values]], **TARGETS[target])


@pytest.mark.parametrize("target", TARGETS)
def test_padding_activations_residuals_and_reshapes_need_no_kernel_of_their_own(target):
    model = Model()
    x = model.input(IMAGE)
    y = conv(model, model.op("PAD", x, BORDER), (7, 4, 4, 7), padding="VALID")
    model.op("RESHAPE", model.op("HARD_SWISH", add(model, model.op("RELU", y), x)), [3, -1])
    kernels = {step.kernel for step in check(model, **TARGETS[target]).steps}
    assert len(kernels) == 1
    assert "map" not in kernels


def test_the_arena_is_reused_along_a_chain():
    def arena(layers):
        model = Model()
        x = model.input((1, 64, 64, 7))
        for _ in range(layers):
            x = depthwise(model, x, (1, 3, 3, 7))
        return compile_only(model).plans[0].arena_bytes

    assert 0 < arena(12) == arena(4)


@pytest.mark.parametrize("target", TARGETS)
def test_the_same_input_gives_the_same_bits(target):
    model = classifier((1, 40, 37, 3))
    first, second = check(model, **TARGETS[target]), check(model, **TARGETS[target])
    assert first.plans[0].source == second.plans[0].source
    [expected] = first.run(model.values)
    for delegated in (first, second, first):
        [other] = delegated.run([model.noise((1, 40, 37, 3))])
        assert not np.array_equal(other, expected)
        assert delegated.run(model.values)[0].tobytes() == expected.tobytes()


@pytest.mark.parametrize("target", TARGETS)
def test_a_fresh_result_beside_a_constant_in_one_group(target):
    """A single load may read either a weight or what the same launch has just written."""
    model = Model()
    total = model.op("SUM", model.input((9, 4, 3, 4)), [2], keep_dims=False)
    model.op("CONCATENATION", total, model.noise((9, 4, 4)), axis=1)
    check(model, then=[[model.noise((9, 4, 3, 4))]], **TARGETS[target])
