import itertools

import numpy as np

from cases.arithmetic import operand_pairs
from cases.registry import cases, typed_cases


@typed_cases(
    "EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "LOGICAL_AND", "LOGICAL_OR"
)
def to_bool(model, name, dtype):
    def few(x):
        return x if dtype == "bool" else np.floor(x) % 3 - 1

    for pair in operand_pairs(model, dtype, few, few, most_axes=4):
        yield model.op(name, *pair, dtype="bool")
    if dtype == "float32":
        yield model.op(name, model.feed([np.nan, 0.0, np.inf]), model.feed([[np.nan], [-0.0]]), dtype="bool")


@cases("LOGICAL_NOT")
def logical_not(model, name):
    for shape in [(), (3, 19)]:
        model.op(name, model.input(shape, "bool"))
    model.op(name, model.op("LESS", model.input((3, 32)), 0.0, dtype="bool"))
    model.op(name, [True, False])


@typed_cases("BITWISE_XOR", "RIGHT_SHIFT")
def bits(model, name, dtype):
    for pair in operand_pairs(model, dtype, second=lambda x: x % 40 - 3, most_axes=4):
        yield model.op(name, *pair)


@cases("STABLEHLO_SHIFT_LEFT")
def shift_left(model, name):
    model.op(name, model.input((3, 19), "int32"), model.integers(0, 32, (3, 19)))


@typed_cases("SELECT", "SELECT_V2")
def select(model, name, dtype):
    shapes = [((3, 19),) * 3, ((3,), (3, 3), (3, 3)), ((), (2, 5), (2, 5)), ((), (), ())]
    if name == "SELECT_V2":
        shapes += [((2, 1, 5), (), (3, 1)), ((1, 3, 1), (2, 1, 2, 3, 8), (8,))]
    for condition, a, b in shapes:
        yield model.op(
            name, model.input(condition, "bool"), model.input(a, dtype), model.input(b, dtype), dtype=dtype
        )


@cases("CAST")
def cast(model, name):
    common = ("float32", "int32", "int64", "bool", "uint8")
    pairs = [*itertools.permutations(common, 2), ("int32", "int32")]
    for rare in ("float16", "int8", "int16", "uint16", "uint32", "complex64"):
        pairs += [(rare, "float32"), ("float32", rare), (rare, "int32"), ("int32", rare)]
    for number, (source, result) in enumerate(pairs):
        values = model.noise((19,), source)
        if values.dtype.kind == "f":
            values = np.abs(values * 30) if result.startswith("u") else values * 30
        values[0] = 0
        model.op(name, model.feed(values), dtype=result)
        if number % 3 == 0:
            model.op(name, values, dtype=result)
    for result in ("int32", "int16", "uint8"):
        model.op(name, model.feed([3e9, -3e9, 4e4, 300, -1.5]), dtype=result)
    ties = [1 + 2**-11, 1 + 3 * 2**-11, 65519, 65520, -1e9, 2**-25, 1.5 * 2**-24, 3e-6, -0.0, np.nan, np.inf]
    halves = model.op(name, model.op(name, model.feed(ties), dtype="float16"), dtype="float32")
    model.op("EQUAL", halves, np.float32(ties).clip(-65504, 65504).astype("f2").astype("f4"), dtype="bool")


@cases("BITCAST")
def bitcast(model, name):
    for shape, source, result in [
        ((3, 19), "float32", "int32"),
        ((3, 19), "int32", "uint32"),
        ((5,), "int8", "uint8"),
        ((3, 5), "float32", "uint8"),
        ((), "int64", "int16"),
        ((3, 5, 2), "int16", "int32"),
        ((7, 2), "int32", "int64"),
        ((4,), "int8", "uint32"),
    ]:
        model.op(name, model.input(shape, source), dtype=result)
        model.op(name, model.noise(shape, source), dtype=result)


@cases("REAL", "IMAG", "COMPLEX_ABS")
def of_complex_numbers(model, name):
    for shape in [(), (3, 5, 19)]:
        model.op(name, model.input(shape, "complex64"), dtype="float32")
    model.op(name, model.noise((7,), "complex64"), dtype="float32")


@cases("RFFT2D")
def rfft_2d(model, name):
    for shape, lengths in [
        ((4, 8), [4, 8]),
        ((3, 1, 400), [1, 512]),
        ((2, 3, 5, 19), [8, 16]),
        ((9, 3), [4, 2]),
    ]:
        spectrum = model.op(name, model.input(shape), lengths, dtype="complex64")
    model.op("COMPLEX_ABS", model.op("RESHAPE", spectrum, [-1]), dtype="float32")
