from cases.registry import cases
from support.layers import add, binary


@cases("STABLEHLO_COMPOSITE")
def composite(model, _):
    """Adds nested composites, with inputs and outputs out of tensor order, and a subgraph used twice."""
    inner, outer = model.subgraph(), model.subgraph()
    a, b = inner.input((3, 5)), inner.input((3, 5))
    inner.inputs.reverse()
    difference = binary(inner, "SUB", a, b)
    inner.output(add(inner, difference, inner.noise((5,))), difference)

    x, indices = outer.input((3, 5)), outer.feed([2, 0, 1])
    first, second = outer.composite(inner, x, outer.op("GATHER", x, indices, axis=0))
    outer.output(*outer.composite(inner, outer.op("TANH", first), second))
    for y in model.composite(outer, model.op("NEG", model.input((3, 5))), model.feed([1, 1, 0])):
        model.op("LOGISTIC", y)
