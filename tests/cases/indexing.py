import numpy as np

from cases.registry import cases, typed_cases


def _points(model, shape, extents, dtype="int32"):
    return model.integers(0, extents, (*shape, len(extents)), dtype)


@typed_cases("GATHER")
def gather(model, name, dtype):
    for number, (shape, indices, axis, batch) in enumerate(
        [
            ((3, 5, 19), (7,), 1, 0),
            ((9, 8), (2, 3), 0, 0),
            ((3, 5, 7), (), -1, 0),
            ((3, 4, 5, 3), (3, 2, 2), 2, 1),
            ((2, 3, 7), (2, 3, 4), 2, -1),
            ((2, 1, 3, 2, 5), (2, 3), 2, 0),
        ]
    ):
        x = model.input(shape, dtype) if number != 1 else model.noise(shape)
        chosen = model.integers(0, shape[axis], indices, ("int32", "int64", "int16")[number % 3])
        yield model.op(name, x, chosen, axis=axis, batch_dims=batch)
    yield model.op(name, model.input((3, 5)), [4, 0, 0], axis=1)


@cases("EMBEDDING_LOOKUP")
def embedding_lookup(model, name):
    for table, count in [(model.constant(model.noise((50, 19))), 7), (model.input((4, 3, 8)), 1)]:
        model.op(name, model.integers(0, table.shape[0], count), table, dtype="float32")


@typed_cases("GATHER_ND")
def gather_nd(model, name, dtype):
    for shape, points, depth in [
        ((3, 5, 19), (7,), 2),
        ((4, 8), (2, 3), 1),
        ((2, 3, 4, 2, 3), (2, 1, 3), 5),
        ((3, 4), (), 2),
    ]:
        yield model.op(
            name, model.input(shape, dtype), _points(model, points, shape[:depth], f"int{32 << depth % 2}")
        )


@typed_cases("SCATTER_ND")
def scatter_nd(model, name, dtype):
    for shape, points, depth in [
        ([3, 5, 19], (11,), 2),
        ([40], (2, 600), 1),
        ([2, 3, 4, 2], (1,), 4),
        ([900, 8], (5,), 1),
    ]:
        updates = model.input((*points, *shape[depth:]), dtype)
        yield model.op(name, _points(model, points, shape[:depth]), updates, shape, dtype=dtype)
    yield model.op(name, [[2], [0], [2]], model.input((3, 5)), [4, 5], dtype=dtype)


@typed_cases("SPARSE_TO_DENSE")
def sparse_to_dense(model, name, dtype):
    for points, shape, values in [
        (_points(model, (9,), (3, 5)), [3, 5], (9,)),
        ([4, 1], [7], ()),
        (2, [3], ()),
    ]:
        inputs = (points, shape, model.input(values, dtype), model.input((), dtype))
        yield model.op(name, *inputs, dtype=dtype, validate_indices=False)


@typed_cases("SEGMENT_SUM")
def segment_sum(model, name, dtype):
    for shape, numbers in [((6, 19), [0, 0, 1, 2, 2, 2]), ((3,), [0, 1, 2]), ((2, 3, 4), [0, 0])]:
        yield model.op(name, model.input(shape, dtype), numbers)


@typed_cases(*(f"UNSORTED_SEGMENT_{name}" for name in ("SUM", "PROD", "MAX", "MIN")))
def unsorted_segments(model, name, dtype):
    for shape, axes, count in [((9, 19), 1, 3), ((5, 14, 3), 2, 4), ((3,), 1, 7)]:
        x = model.feed(np.asarray(model.noise(shape, dtype) % 5 - 2, dtype))
        numbers = model.random.permutation(np.arange(np.prod(shape[:axes]), dtype=np.int32) % (count + 1) - 1)
        yield model.op(name, x, model.feed(numbers.reshape(shape[:axes])), count)


@typed_cases("ONE_HOT")
def one_hot(model, name, dtype):
    for shape, depth, axis in [((3, 5), 19, -1), ((3, 8), 4, 0), ((), 3, -1), ((2, 3, 2), 2, 1)]:
        indices = model.integers(-1, depth + 1, shape, "int64" if axis else "int32")
        yield model.op(
            name, indices, depth, model.input((), dtype), np.zeros((), dtype), dtype=dtype, axis=axis
        )


@typed_cases("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(model, name, dtype):
    for shape, update, starts in [
        ((3, 5, 19), (3, 2, 7), model.feed([0, 2, 5])),
        ((2, 9, 3, 8), (2, 1, 3, 8), [0, 4, 0, 0]),
        ((4, 5), (2, 3), model.feed([-7, 2**31 - 1])),  # which the CPU clamps
        ((3,), (3,), [1]),
    ]:
        yield model.op(name, model.input(shape, dtype), model.input(update, dtype), starts)


@typed_cases("MATRIX_SET_DIAG")
def matrix_set_diag(model, name, dtype):
    for shape in [(2, 5, 5), (3, 19), (7, 2)]:
        yield model.op(name, model.input(shape, dtype), model.input((*shape[:-2], min(shape[-2:])), dtype))
