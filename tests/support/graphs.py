"""Builds small networks that several tests use."""

import numpy as np

from support.builder import Model
from support.layers import add, conv, depthwise, layer_norm, pool, strided_slice, weights


def classifier(shape=(1, 9, 7, 3)):
    """Builds a residual block and a head, for any batch and image size."""
    model = Model()
    image = np.random.default_rng(1).standard_normal(shape, np.float32)  # so that weights ignore the shape
    x = conv(model, model.feed(image), (6, 3, 3, shape[3]), stride=(2, 1), activation="RELU6")
    x = add(model, x, conv(model, depthwise(model, x, (1, 3, 3, 6), activation="RELU"), (6, 1, 1, 6)))
    x = model.op("MEAN", pool(model, "MAX_POOL_2D", x, (2, 2), (2, 2)), [1, 2], keep_dims=False)
    x = model.op("FULLY_CONNECTED", x, weights(model, (5, 6)), weights(model, (5,)), keep_num_dims=False)
    model.op("SOFTMAX", x, beta=1)
    return model


def one_node():
    """Returns the model that is cheapest to compile."""
    model = Model()
    model.op("TANH", model.input((3, 5)))
    return model


def attention(batch=1, length=6, width=8, heads=2):
    """Builds a transformer block for any batch and length, with the shape arithmetic of a converter."""
    model = Model()
    x, visible = (model.feed(values) for values in attention_inputs(batch, length, width))
    shape = model.op("SHAPE", x, dtype="int32", out_type="INT32")
    extents = [strided_slice(model, shape, (axis,)) for axis in (0, 1)]
    split = model.op("PACK", *extents, heads, width // heads, axis=0, values_count=4)

    def dense(x):
        return model.op("FULLY_CONNECTED", x, weights(model, (width, width)), keep_num_dims=True)

    def swapped(x):
        return model.op("TRANSPOSE", x, [0, 2, 1, 3])

    query, key, value = (swapped(model.op("RESHAPE", dense(x), split)) for _ in range(3))
    steps = model.op("RANGE", 0, extents[1], 1)
    causal = model.op("GREATER_EQUAL", model.op("EXPAND_DIMS", steps, 1), steps, dtype="bool")
    allowed = model.op("LOGICAL_AND", causal, visible)
    mask = model.op("SELECT_V2", allowed, 0.0, np.finfo(np.float32).min, dtype="float32")
    scores = model.op("BATCH_MATMUL", query, key, adj_y=True)
    mixed = model.op(
        "BATCH_MATMUL", model.op("SOFTMAX", add(model, scores, mask), beta=0.5), value, adj_y=False
    )
    model.op(
        "GELU",
        layer_norm(model, add(model, x, dense(model.op("RESHAPE", swapped(mixed), shape)))),
        approximate=False,
    )
    return model


def attention_inputs(batch, length, width=8):
    """Returns inputs for `attention`, in which the first token of the first sequence sees nothing."""
    random = np.random.default_rng(length)
    visible = random.random((batch, 1, 1, length)) < 0.7
    visible[0, ..., 0] = False
    return [random.standard_normal((batch, length, width), np.float32), visible]


def _points(model, indices):
    return model.op("RESHAPE", indices, [1, 2])


def _rows(model):
    return model.input((2, 5))


# A node of each operator that takes indices: functions of a model and two indices, which may be 1 and 0.
INDEXED = {
    "GATHER": lambda m, i: m.op("GATHER", m.input((2, 3, 2)), i, axis=1),
    "EMBEDDING_LOOKUP": lambda m, i: m.op("EMBEDDING_LOOKUP", i, m.noise((3, 5)), dtype="float32"),
    "GATHER_ND": lambda m, i: m.op("GATHER_ND", m.input((2, 3, 2)), _points(m, i)),
    "SCATTER_ND": lambda m, i: m.op("SCATTER_ND", _points(m, i), m.input((1, 2)), [2, 3, 2], dtype="float32"),
    "UNSORTED_SEGMENT_SUM": lambda m, i: m.op("UNSORTED_SEGMENT_SUM", _rows(m), i, 3),
    "REVERSE_SEQUENCE": lambda m, i: m.op("REVERSE_SEQUENCE", m.input((2, 2)), i, batch_dim=0, seq_dim=1),
    "SLICE": lambda m, i: m.op("SLICE", _rows(m), i, [1, 3]),
    "ONE_HOT": lambda m, i: m.op("ONE_HOT", i, 3, 1.0, 0.0, dtype="float32", axis=-1),
    "DYNAMIC_UPDATE_SLICE": lambda m, i: m.op("DYNAMIC_UPDATE_SLICE", _rows(m), m.input((1, 2)), i),
}


def tower(side=24):
    """Builds five convolutions in a row, which can be a megakernel, and whose output can be its input."""
    model = Model()
    x = model.input((1, side, side, 4))
    for _ in range(5):
        x = conv(model, x, (4, 3, 3, 4))
    return model
