import numpy as np

from cases.registry import cases, typed_cases


def shape_of(model, x, dtype="int32"):
    return model.op("SHAPE", x, dtype=dtype, out_type=dtype.upper())


@cases("SHAPE", "RANK")
def shape_and_rank(model, name):
    for shape, dtype in [((3, 5, 7), "int32"), ((1,), "int32"), ((2, 1, 3, 1, 2, 5), "int64")]:
        x = model.op("TANH", model.input(shape))
        shape_of(model, x, dtype) if name == "SHAPE" else model.op(name, x, dtype="int32")


@typed_cases("FILL")
def fill(model, name, dtype):
    yield model.op(name, [3, 19], model.input((), dtype), dtype=dtype)
    yield model.op(name, shape_of(model, model.input((2, 3, 5)), "int64"), 2.5, dtype=dtype)
    yield model.op(name, np.zeros(0, np.int32), model.input(()), dtype=dtype)


@typed_cases("RANGE")
def arange(model, name, dtype):
    for bounds in [(2, 19, 3), (5, -4, -2), (0, 100, 0.1), (-1, 1, 0.25)]:
        yield model.op(name, *(np.array(value, dtype) for value in bounds))


@typed_cases("BROADCAST_ARGS")
def broadcast_args(model, name, dtype):
    yield model.op(name, shape_of(model, model.input((3, 1, 5)), dtype), np.array([4, 1], dtype))


@typed_cases("WHERE")
def where(model, name, dtype):
    yield model.op(name, np.array([[0, 3, 1], [2, 0, 0]]).astype(dtype), dtype="int64", shape=(3, 2))
    extents = model.op("GREATER", shape_of(model, model.input((3, 1, 5))), 1, dtype="bool")
    yield model.op(name, extents, dtype="int64", shape=(2, 1))


@typed_cases("UNIQUE")
def unique(model, name, dtype):
    results = [model.tensor([3], dtype), model.tensor([5], "int32")]
    extents = shape_of(model, model.input((3, 1, 3, 2, 1)), dtype)
    yield from model.op(name, extents, outputs=results, idx_out_type=2)
