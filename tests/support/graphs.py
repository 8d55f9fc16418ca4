"""Small networks that several tests use."""

import numpy as np

from support.builder import Model
from support.layers import add, conv, depthwise, pool, weights


def classifier(shape=(1, 9, 7, 3)):
    """A residual block and a head, for any batch and image size."""
    model = Model()
    image = np.random.default_rng(1).standard_normal(shape, np.float32)  # so that weights ignore the shape
    x = conv(model, model.feed(image), (6, 3, 3, shape[3]), stride=(2, 1), activation="RELU6")
    x = add(model, x, conv(model, depthwise(model, x, (1, 3, 3, 6), activation="RELU"), (6, 1, 1, 6)))
    x = model.op("MEAN", pool(model, "MAX_POOL_2D", x, (2, 2), (2, 2)), [1, 2], keep_dims=False)
    x = model.op("FULLY_CONNECTED", x, weights(model, (5, 6)), weights(model, (5,)), keep_num_dims=False)
    model.op("SOFTMAX", x, beta=1)
    return model


def one_node():
    """The cheapest model to build."""
    model = Model()
    model.op("TANH", model.input((3, 5)))
    return model
