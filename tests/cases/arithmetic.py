import itertools

import numpy as np

from cases.registry import cases
from support.layers import ACTIVATIONS, binary

_BROADCASTS = [
    ((3, 5, 7, 19), (3, 5, 7, 19)),
    ((3, 4, 5, 8), (8,)),
    ((3, 1, 1, 17), (3, 5, 2, 17)),
    ((2, 5, 1, 3), (1, 1, 7, 1)),
    ((3, 5, 4), ()),
    ((), ()),
    ((2, 1, 3, 1, 2, 5), (3, 3, 2, 1, 5)),
]
_EXTREMES = [-1e30, -200, -20, -6, -3, -1, -1e-30, -0.0, 0, 1e-30, 1, 3, 6, 20, 200]


@cases("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE")
def two_operands(model, name):
    operands = [(model.feed, model.feed), (model.feed, model.constant), (model.constant, model.feed)]
    pairs = [*zip(_BROADCASTS, itertools.cycle(operands)), (((3, 5), (5,)), (model.constant,) * 2)]
    for (shapes, makers), activation in zip(pairs, itertools.cycle(ACTIVATIONS)):
        a, b = (make(model.noise(shape) * 3) for make, shape in zip(makers, shapes, strict=True))
        if name == "SQUARED_DIFFERENCE":
            model.op(name, a, b)
        else:
            binary(model, name, a, b, activation)


@cases("PRELU")
def prelu(model, name):
    for shape, slopes in [
        ((3, 5, 7, 19), (1, 1, 19)),
        ((1, 4, 4, 8), (4, 4, 8)),
        ((3, 5), (1,)),
        ((1,), (1,)),
    ]:
        model.op(name, model.input(shape), model.noise(slopes))
    model.op(name, model.input((3, 2, 5, 3)), model.input((3,)))


@cases("RELU", "RELU6", "RELU_N1_TO_1", "HARD_SWISH", "LOGISTIC", "TANH")
def activation(model, name):
    for shape in [(), (3, 5, 7, 3), (2, 1, 3, 2, 32)]:
        model.op(name, model.feed(model.noise(shape) * 4))
    model.op(name, model.feed(_EXTREMES))
    model.op(name, model.noise((3, 11)) * 4)


@cases("RSQRT")
def rsqrt(model, name):
    for shape in [(), (3, 5, 7, 3), (2, 32)]:
        model.op(name, model.feed(np.exp(model.noise(shape))))
    model.op(name, model.feed([0.0, 4.0, np.inf]))
    model.op(name, np.exp(model.noise((3, 11))))
