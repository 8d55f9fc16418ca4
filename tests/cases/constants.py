from cases.quantised import quantize
from cases.registry import cases
from support.layers import add
from support.sparse import sparse_constant


@cases("DEQUANTIZE")
def dequantize(model, name):
    for shape in [(1,), (3, 5, 7, 3), (33,)]:
        add(model, model.input(shape), model.op(name, model.noise(shape, "float16"), dtype="float32"))
    model.op(name, model.input((3, 19), "float16"), dtype="float32")


@cases("DENSIFY")
def densify(model, name):
    for shape, dtype, layout in [
        ((5, 7), "float32", {}),
        ((5, 7), "float32", {"compressed": (0, 1)}),
        ((5, 7), "float32", {"order": (1, 0)}),
        ((6, 12), "float32", {"block": {1: 4}}),
        ((6, 9), "float32", {"block": {0: 2, 1: 3}}),
        ((3, 2, 3, 5), "float32", {"compressed": (1, 3)}),
        ((7, 1, 1, 9), "float16", {}),
        ((8, 1, 1, 5), "float16", {"block": {0: 4}}),
    ]:
        dense = model.op(name, sparse_constant(model, shape, dtype, **layout))
        if dtype == "float16":
            dense = model.op("DEQUANTIZE", dense, dtype="float32")
        add(model, model.input(shape), dense)


cases("QUANTIZE")(quantize)  # it has no form without a scheme
