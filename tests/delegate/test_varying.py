"""Tests what becomes of nodes whose shapes change with the data."""

import numpy as np
import pytest

from support.builder import Model
from support.control_flow import for_, if_
from support.layers import add, conv
from support.oracle import Delegated, assert_close, check, reference_of, run


def free(graph, name, *inputs, signature, dtype="float32", **options):
    """Adds a node whose result is declared as converters do, with 1 for each free axis."""
    result = graph.tensor([abs(x) for x in signature], dtype, shapeSignature=signature)
    return graph.op(name, *inputs, outputs=[result], **options)[0]


def cropped(batch, size):
    """Returns a model that resizes a corner of its input for a convolution. `size` adds the corner's end."""
    model = Model()
    x = model.input((1, 40, 40, 8), shapeSignature=[batch, 40, 40, 8])
    bounds = [0, 0, 0], size(model), [1, 1, 1]
    x = free(model, "STRIDED_SLICE", x, *bounds, end_mask=1, signature=[batch, -1, -1, 8])
    x = free(model, "RESIZE_BILINEAR", x, [32, 32], signature=[batch, 32, 32, 8])
    conv(model, x, (32, 3, 3, 8))
    return model


def declined_after(delegated, model, values):
    assert_close(delegated.run(values), run(reference_of(model.build()), values), atol=1e-4)
    return {x.operator for x in delegated.declined}


@pytest.mark.parametrize("batch", [1, -1])
def test_a_crop_by_an_input_leaves_the_network_on_the_device(batch):
    model = cropped(batch, lambda model: model.feed([0, 20, 20]))
    delegated = check(model)
    for rows in (5, 11, 37):
        values = [model.values[0], np.int32([0, rows, rows + 2])]
        assert declined_after(delegated, model, values) == {"STRIDED_SLICE", "RESIZE_BILINEAR"}
    assert not declined_after(delegated, model, model.values)


@pytest.mark.parametrize("batch", [1, -1])
def test_a_crop_by_data_leaves_the_network_on_the_device(batch):
    def peaks(model):
        return add(model, model.op("ARG_MAX", model.input((3, 30)), 1, dtype="int32", output_type="INT32"), 2)

    model = cropped(batch, peaks)
    others = [[model.values[0], model.noise((3, 30))] for _ in range(3)]
    check(model, declined={"STRIDED_SLICE", "RESIZE_BILINEAR"}, then=others)


def test_heavy_nodes_with_varying_shapes_stay_on_the_device():
    model = Model()
    bounds = [0, 0], model.feed([0, 20]), [1, 1]
    x = free(
        model, "STRIDED_SLICE", model.input((1, 40, 40, 8)), *bounds, end_mask=1, signature=[1, -1, 40, 8]
    )
    options = {"padding": "SAME", "stride_h": 1, "stride_w": 1}
    x = free(
        model, "CONV_2D", x, model.noise((8, 3, 3, 8)), model.noise((8,)), signature=[1, -1, 40, 8], **options
    )
    conv(model, free(model, "RESIZE_BILINEAR", x, [32, 32], signature=[1, 32, 32, 8]), (32, 3, 3, 8))
    values = [np.int32([0, 9]), model.values[1]]
    assert declined_after(check(model), model, values) == {"STRIDED_SLICE"}


def squashing(graph, x):
    return for_(graph, 3, lambda body, _, x: [body.op("TANH", x)], x)


@pytest.mark.parametrize("in_a_branch", [False, True])
def test_a_loop_over_a_shape_from_data_is_left_to_the_host(in_a_branch):
    model = Model()
    is_positive = model.op("GREATER", x := model.input((30,)), 0.0, dtype="bool")
    places = free(model, "WHERE", is_positive, signature=[-1, 1], dtype="int64")
    x = free(model, "GATHER", x, places, signature=[-1, 1], axis=0)
    if in_a_branch:
        if_(model, model.feed([True]), squashing, lambda graph, x: graph.op("NEG", x), x)
    else:
        squashing(model, x)
    delegated = Delegated(model.build())
    for _ in range(3):
        declined_after(delegated, model, [model.noise((30,)), *model.values[1:]])
    [refusal] = [x for x in delegated.reports[0].refusals if x.operator in ("WHILE", "IF")]
    assert refusal.reason == "it has a loop, and its shapes change with the data"


def test_a_loop_over_a_shape_from_an_input_is_left_to_the_host_unless_there_is_no_fallback():
    model = Model()
    squashing(model, free(model, "TILE", model.input((2,)), model.feed([3]), signature=[-1]))
    others = [model.values[0], np.int32([5])]
    assert "WHILE" in declined_after(Delegated(model.build()), model, model.values)
    check(model, then=[others], fallback="error")
