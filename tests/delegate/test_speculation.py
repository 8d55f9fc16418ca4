"""Tests nodes whose shapes follow from the values of small inputs."""

from unittest import mock

import numpy as np
import pytest

import litecl
from litecl.engine import Engine
from support.builder import Model
from support.layers import add, dense, weights
from support.oracle import Delegated, assert_close, check, reference_of, run

# For each operator: a function that adds it with run-time arguments, and other values for those.
NODES = {
    "RESHAPE": (lambda m, x: m.op("RESHAPE", x, m.feed([3, 8])), [[12, -1]]),
    "FILL": (lambda m, x: m.op("FILL", m.feed([2, 3]), m.op("SUM", x, [0, 1]), dtype="float32"), [[4, 0]]),
    "SLICE": (lambda m, x: m.op("SLICE", x, m.feed([1, 2]), m.feed([2, -1])), [[0, 1], [3, 2]]),
    "STRIDED_SLICE": (
        lambda m, x: m.op("STRIDED_SLICE", x, m.feed([1]), m.feed([3]), m.feed([1]), begin_mask=0),
        [[2], [4], [1]],
    ),
    "TOPK_V2": (
        lambda m, x: m.op("TOPK_V2", x, m.feed(2), outputs=[m.tensor(()), m.tensor((), "int32")])[0],
        [5],
    ),
    "TILE": (lambda m, x: m.op("TILE", x, add(m, m.feed([0, 1]), 1)), [[2, 0]]),
    "PAD": (lambda m, x: m.op("PAD", x, m.feed([[1, 0], [0, 2]])), [[[0, 1], [2, 0]]]),
    "TRANSPOSE": (lambda m, x: m.op("TRANSPOSE", x, m.feed([1, 0])), [[0, 1]]),
    "MEAN": (lambda m, x: m.op("MEAN", x, m.feed([0]), keep_dims=False), [[1]]),
}


def around(name):
    """Returns a model with such a node between others, and inputs with other arguments."""
    model, (build, arguments) = Model(), NODES[name]
    x = model.op("TANH", model.input((4, 6)))
    model.output(
        model.op("NEG", y := build(model, x)), x, model.op("SHAPE", y, dtype="int32", out_type="INT32")
    )
    return model, [model.noise((4, 6)), *map(np.int32, arguments)]


@pytest.mark.parametrize("name", NODES)
def test_a_node_is_on_the_device_whenever_its_arguments_are_the_first(name):
    model, others = around(name)
    delegated = check(model)
    [plan] = delegated.plans
    for values in (others, others, [others[0], *model.values[1:]]):
        # A new reference each time, since its RESHAPE keeps the first shape that it is given.
        assert_close(delegated.run(values), run(reference_of(model.build()), values))
        assert (name in {x.operator for x in delegated.declined}) == (values is others)
    assert not delegated.declined and delegated.plans == [plan]


def test_a_window_that_moves_costs_no_build_and_leaves_the_rest_on_the_device():
    model = Model()
    rows = dense(model, model.input((40, 6)), weights(model, (5, 6)))
    window = model.op(
        "STRIDED_SLICE", rows, model.feed([0]), model.feed([4]), [1], begin_mask=0, shape=(4, 5)
    )
    dense(model, window, weights(model, (3, 5)))
    delegated, reference = check(model), reference_of(model.build())
    with mock.patch.object(Engine, "build", autospec=True, side_effect=Engine.build) as build:
        for start in range(1, 30):
            values = [model.values[0], np.int32([start]), np.int32([start + 4])]
            assert_close(delegated.run(values), run(reference, values))
    assert build.call_count == 2 and [x.operator for x in delegated.declined] == ["STRIDED_SLICE"]


@pytest.mark.parametrize("fallback", ["cpu", "error"])
def test_values_that_fail_are_not_assumed(fallback):
    model, others = around("RESHAPE")
    delegated = Delegated(model.build(), fallback=fallback)
    with pytest.raises(RuntimeError, match="RESHAPE"):
        delegated.run([others[0], np.int32([5, 5])])
    assert_close(delegated.run(others), expected := run(reference_of(model.build()), others))
    with pytest.raises(RuntimeError, match="RESHAPE"):
        delegated.run([others[0], np.int32([5, 5])])
    assert_close(delegated.run(others), expected)
    delegated.assert_delegated()


def test_with_no_fallback_each_value_gets_a_plan():
    model, others = around("TOPK_V2")
    check(model, then=[others, model.values], fallback="error")


def test_the_other_inputs_may_be_resized():
    model = Model()
    model.op("TANH", model.op("RESHAPE", model.input((2, 6), shapeSignature=[-1, 6]), model.feed([-1, 3])))
    check(model, then=[[model.noise((rows, 6)), model.values[1]] for rows in (5, 7, 2)])


def test_a_model_takes_any_arguments():
    model, others = around("SLICE")
    ours, reference = litecl.Model(model.build()), reference_of(model.build())
    for values in (model.values, others, model.values):
        assert_close(ours.run(values), run(reference, values))


def test_a_shape_that_follows_from_much_data_is_declined():
    model = Model()
    count = model.op("ARG_MAX", model.input((40,)), 0, dtype="int32", output_type="INT32")
    model.op("FILL", model.op("RESHAPE", count, [1]), 1.0)
    assert "must be known" in check(model, declined={"FILL"}).declined[0].reason
