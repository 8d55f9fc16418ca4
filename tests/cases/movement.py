import numpy as np

from cases.registry import cases, typed_cases

_PADDINGS = [
    ((1,), [[2, 3]]),
    ((3, 5), [[0, 0], [0, 0]]),
    ((3, 4, 5, 3), [[0, 0], [1, 2], [2, 0], [0, 0]]),
    ((1, 3, 3, 8), [[0, 0], [0, 0], [0, 0], [0, 8]]),
    ((1, 2, 3, 19), [[1, 1], [0, 1], [1, 0], [3, 2]]),
    ((2, 1, 3, 2, 4), [[0, 1], [1, 0], [0, 0], [2, 2], [1, 0]]),
]


@cases("RESHAPE")
def reshape(model, name):
    for shape, new in [
        ((3, 5, 7, 3), [3, -1]),
        ((1,), [1, 1, 1]),
        ((720,), [2, 3, 4, 5, 6, 1]),
        ((3, 5), [3, 5]),
    ]:
        model.op(name, model.input(shape), new)
    model.op(name, model.input((3, 4, 5)), new_shape=[-1, 2, 3])
    model.op(name, model.input((3, 4, 5)), [5, 12], new_shape=[12, 5])  # the input wins
    model.op(name, model.input((1, 1)), np.zeros(0, np.int32))
    model.op(name, model.input((1, 1)), new_shape=[0])


@cases("SQUEEZE")
def squeeze(model, name):
    for shape, axes in [
        ((1, 3, 1, 5), []),
        ((1, 3, 1, 5), [2]),
        ((3, 1, 7, 1), [-1, 1]),
        ((1, 1), []),
        ((3,), []),
    ]:
        model.op(name, model.input(shape), squeeze_dims=axes)


@cases("CONCATENATION")
def concatenation(model, name):
    for shape, axis, extents in [
        ([3, 4, 5, 0], 3, (3, 1, 17)),
        ([1, 3, 3, 0], -1, (8, 16, 32)),
        ([3, 0, 5, 3], 1, (2, 1)),
        ([0, 7], 0, (1, 3, 1)),
        ([2, 3, 0, 2, 5], -3, (1, 2)),
        ([0], 0, (5,)),
    ]:
        parts = [model.input([extent or part for extent in shape]) for part in extents]
        model.op(name, *parts, axis=axis)
    model.op(name, model.noise((3, 2)), model.input((3, 5)), model.noise((3, 4)), axis=1)


@cases("PAD")
def pad(model, name):
    for shape, paddings in _PADDINGS:
        model.op(name, model.input(shape), paddings)
    model.op(name, model.input((3, 5)), np.array([[1, 0], [0, 2]], np.int64))


@cases("PADV2")
def pad_with_value(model, name):
    for number, (shape, paddings) in enumerate(_PADDINGS):
        model.op(name, model.input(shape), paddings, model.input(()) if number % 2 else [-2.5])
    model.op(name, model.input((3, 5)), [[1, 0], [0, 2]], -np.inf)


@cases("MIRROR_PAD")
def mirror_pad(model, name):
    for mode, edge in (("REFLECT", 0), ("SYMMETRIC", 1)):
        model.op(name, model.input((3, 4, 5, 3)), [[0, 0], [1, 2], [4 + edge, 0], [0, 0]], mode=mode)
        model.op(name, model.input((2, 3, 19)), [[1, 1], [0, 2], [3, 10]], mode=mode)
        model.op(name, model.input((1, 8)), np.array([[edge, edge], [4, 4]], np.int64), mode=mode)


@cases("DEPTH_TO_SPACE")
def depth_to_space(model, name):
    for shape, block in [((1, 1, 1, 4), 2), ((3, 2, 5, 27), 3), ((1, 3, 2, 64), 2), ((3, 2, 3, 5), 1)]:
        model.op(name, model.input(shape), block_size=block)


# For operators that need no cases of their own: the shape of an input, other inputs, and options.
_PLAIN = {
    "RESHAPE": [((3, 5, 7), [[5, -1]], {})],
    "SQUEEZE": [((3, 1, 7), [], {"squeeze_dims": [1]})],
    "PAD": [((3, 19), [[[1, 0], [2, 3]]], {})],
    "MIRROR_PAD": [((3, 19), [[[1, 0], [2, 3]]], {"mode": "REFLECT"})],
    "DEPTH_TO_SPACE": [((2, 3, 1, 20), [], {"block_size": 2})],
    "SPACE_TO_DEPTH": [(shape, [], {"block_size": n}) for shape, n in [((3, 6, 9, 5), 3), ((1, 2, 4, 8), 2)]],
    "EXPAND_DIMS": [((3, 19), [-1], {}), ((), [0], {}), ((2, 3, 1, 2, 5), [[2]], {}), ((3, 4), [-3], {})],
    "TRANSPOSE": [
        ((3, 5, 19), [[1, 0, 2]], {}),
        ((17, 33), [[1, 0]], {}),
        ((2, 3, 4, 5), [[0, -1, 1, 2]], {}),
        ((2, 3, 1, 4, 2, 5), [[5, 2, 0, 4, 1, 3]], {}),
        ((7,), [[0]], {}),
    ],
    "BROADCAST_TO": [
        ((3, 1, 19), [[2, 3, 4, 19]], {}),
        ((), [[3, 5]], {}),
        ((2, 1, 3, 1), [np.array([2, 1, 2, 4, 3, 5], np.int64)], {}),
    ],
    "TILE": [((3, 5), [[2, 4]], {}), ((2, 1, 3, 2, 1, 8), [[1, 3, 2, 1, 2, 1]], {}), ((1,), [[9]], {})],
    "REVERSE_V2": [((3, 5, 19), [[1]], {}), ((3, 32), [[-1]], {}), ((2, 3, 4, 2, 1, 3), [[1, 2]], {})],
    "SPACE_TO_BATCH_ND": [
        ((3, 4, 5, 3), [[2, 3], [[1, 1], [0, 1]]], {}),
        ((1, 2, 2, 8), [[2, 2], [[0, 0], [0, 0]]], {}),
        ((2, 7, 5), [[3], [[2, 0]]], {}),
    ],
    "BATCH_TO_SPACE_ND": [
        ((12, 3, 2, 3), [[2, 3], [[1, 1], [0, 2]]], {}),
        ((4, 1, 1, 8), [[2, 2], [[0, 0], [0, 0]]], {}),
        ((6, 3, 5), [[3], [[2, 0]]], {}),
    ],
    "SLICE": [
        ((3, 5, 19), [[1, 0, 2], [2, -1, 16]], {}),
        ((2, 3, 4, 2, 5), [np.array([0, 1, 3, 0, 1]), np.array([-1, 2, 1, 2, 3])], {}),
        ((7,), [[0], [7]], {}),
    ],
    "MATRIX_DIAG": [((2, 3, 5), [], {}), ((1,), [], {}), ((17,), [], {})],
    "ZEROS_LIKE": [((3, 19), [], {}), ((), [], {})],
}


@typed_cases(*_PLAIN)
def plain(model, name, dtype):
    for shape, others, options in _PLAIN[name]:
        yield model.op(name, model.input(shape, dtype), *others, **options)
    yield model.op(name, model.noise(shape, dtype), *others, **options)


@typed_cases("PACK", "CONCATENATION")
def join(model, name, dtype):
    for shape, count, axis in [((3, 19), 2, 1), ((2, 3, 1, 2, 4), 3, -1), ((5,), 11, 0), ((3, 8), 1, -2)]:
        options = {"values_count": count} if name == "PACK" else {}
        yield model.op(name, *(model.input(shape, dtype) for _ in range(count)), axis=axis, **options)


@cases("PACK")
def pack_scalars(model, name):
    model.op(name, model.input(()), 2.0, model.input(()), axis=0, values_count=3)


@typed_cases("DILATE")
def dilate(model, name, dtype):
    for shape, gaps in [((3, 5), [2, 3]), ((2, 1, 8), [3, 2, 1]), ((4,), [1])]:
        yield model.op(name, model.input(shape, dtype), gaps, model.input((), dtype))
