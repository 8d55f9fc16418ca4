import numpy as np

from cases.registry import cases, spread
from support.layers import ACTIVATIONS, pool


@cases("MAX_POOL_2D", "AVERAGE_POOL_2D")
def pool_2d(model, name):
    for case in spread(
        model,
        8,
        batch=(1, 3),
        extra=((0, 0), (4, 7), (9, 2)),
        channels=(1, 3, 8, 19),
        size=((1, 1), (2, 2), (3, 3), (2, 5), (7, 4)),
        stride=((1, 1), (2, 2), (1, 3), (3, 2)),
        padding=("SAME", "VALID"),
        activation=ACTIVATIONS,
    ):
        x = model.input((case.batch, *np.add(case.size, case.extra), case.channels))
        pool(model, name, x, case.size, case.stride, case.padding, case.activation)
    pool(model, name, model.input((3, 2, 1, 5)), (5, 5))  # the window is larger than the input
    pool(model, name, model.input((1, 33, 31, 5)), (33, 31), padding="VALID")
    pool(model, name, model.feed(model.noise((1, 4, 5, 3)) - 10), (3, 3))  # the border must not win


@cases("MEAN")
def mean(model, name):
    for number, (shape, axes) in enumerate(
        [
            ((3, 7, 5, 19), [1, 2]),
            ((1, 45, 47, 8), [2, 1]),
            ((3, 5, 96), [-1]),
            ((3, 1001), 1),
            ((3, 4, 5, 3), [0, 2]),
            ((3, 4, 5), [0, 1, 2]),
            ((3, 4, 5), [1, 1, -2]),
            ((3, 1, 5), [1]),
            ((2, 3, 2, 3, 5), [0, 3, 4]),
            ((3, 5), np.zeros(0, np.int32)),
            ((70001,), [0]),
        ]
    ):
        model.op(name, model.feed(model.noise(shape) + 1), axes, keep_dims=bool(number % 2))


@cases("SOFTMAX")
def softmax(model, name):
    for shape, beta in [
        ((1, 1), 1),
        ((1, 1001), 1),
        ((3, 5, 7, 2), 0.5),
        ((3, 64), 2),
        ((21,), 1),
        ((3, 5), -1),
    ]:
        model.op(name, model.input(shape), beta=beta)
    model.op(name, model.feed(model.noise((3, 12)) * 50 + 1000), beta=1)
    model.op(name, model.feed([[-1000.0, -1001, -np.inf]]), beta=1)
