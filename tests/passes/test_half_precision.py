"""Tests intermediate values that overflow a half, on the way to results that fit in one."""

import numpy as np
import pytest

from cases import model_of
from support.builder import Model
from support.graphs import attention
from support.layers import binary, layer_norm, pool
from support.oracle import TARGETS, check

pytestmark = [
    pytest.mark.parametrize("precision", ["mixed", "fp16"]),
    pytest.mark.parametrize("target", TARGETS),
]


def test_sums_and_variances_may_pass_65504(precision, target):
    model = Model()

    def large(*shape):
        """Returns large values that are read twice, and so are stored."""
        x = binary(model, "MUL", model.feed(model.noise(shape) + 1), 2000.0)
        model.output(model.op("TANH", x))
        return x

    total = model.op("SUM", large(3, 4096), [1], keep_dims=False)
    squares = model.op("SQUARE", large(3, 5, 64))
    model.output(
        layer_norm(model, large(2, 7, 384)),
        *(binary(model, "MUL", total, scale) for scale in (1e-6, 1e-7)),
        *(model.op("SQRT", model.op("MEAN", squares, [axis], keep_dims=False)) for axis in (1, 2)),
        model.op("L2_NORMALIZATION", large(3, 300), fused_activation_function="NONE"),
        model.op("LOG_SOFTMAX", large(3, 300)),
        model.op("LOCAL_RESPONSE_NORMALIZATION", large(1, 2, 3, 8), radius=8, bias=1, alpha=1, beta=0.5),
        *(
            pool(model, name, large(1, 20, 20, 4), (20, 20), padding="VALID")
            for name in ("AVERAGE_POOL_2D", "L2_POOL_2D")
        ),
    )
    running = model.op("CUMSUM", large(2, 1000), 1, exclusive=False)
    model.output(*(binary(model, "MUL", running, scale) for scale in (1e-6, 1e-7)))
    check(model, precision=precision, **TARGETS[target])


def test_a_sum_that_is_broadcast_again_is_not_stored_as_halves(precision, target):
    model = Model()
    x = model.feed(np.abs(model.noise((4, 4096))) * 30)
    total, squares = (model.op("SUM", y, [1], keep_dims=True) for y in (x, model.op("SQUARE", x)))
    binary(model, "DIV", binary(model, "MUL", x, total), squares)
    check(model, precision=precision, **TARGETS[target])


def test_a_mask_may_hold_the_most_negative_float(precision, target):
    check(attention(2, 19), precision=precision, **TARGETS[target])

    model = Model()
    visible = model.feed(np.float32([[0, 0, 0, 0], [1, 0, 1, 0], [1, 1, 1, 1]]))
    mask = binary(model, "MUL", binary(model, "SUB", 1.0, visible), np.finfo(np.float32).min)
    for name, options in [("SOFTMAX", {"beta": 1})] * 2 + [("LOG_SOFTMAX", {})]:  # shared, as by layers
        y = model.op(name, binary(model, "ADD", model.input((2, 3, 4)), mask), **options)
    model.op("EXP", y)
    check(model, precision=precision, **TARGETS[target])


def test_pooling_indices_are_not_rounded_as_floats(precision, target):
    check(model_of("MaxUnpooling2D"), precision=precision, **TARGETS[target])
