"""Tests that litecl fails an invoke on the values for which the CPU kernels do."""

import numpy as np
import pytest

from support.builder import Model
from support.graphs import INDEXED
from support.oracle import Delegated, check, reference_of, run

FAULTY = {
    **INDEXED,
    "DIV": lambda m, i: m.op(
        "DIV",
        [7, -(2**31)],
        m.op("SUB", i, 3, fused_activation_function="NONE"),
        fused_activation_function="NONE",
    ),
    "POW": lambda m, i: m.op("POW", [2, 1], i),
}
BAD_VALUES = {"DIV": [3], "POW": [-1]}


@pytest.mark.parametrize("name", FAULTY)
def test_an_invoke_fails_where_the_cpu_would_and_can_be_retried(name):
    model = Model()
    FAULTY[name](model, model.feed([1, 0]))
    delegated, oracle = check(model), reference_of(model.build())
    for bad in BAD_VALUES.get(name, [-(2**31), -1, 2, 3, 2**31 - 1]):
        values = [np.array([bad, 0], np.int32), *model.values[1:]]
        try:
            expected = run(oracle, values)
        except RuntimeError:
            with pytest.raises(RuntimeError, match=rf"litecl: {name} \(node \d\) failed"):
                delegated.run(values)
        else:
            np.testing.assert_array_equal(delegated.run(values), expected)
    np.testing.assert_array_equal(delegated.run(model.values), run(oracle, model.values))


def test_a_wide_index_does_not_wrap_into_range():
    model = Model()
    INDEXED["GATHER"](model, model.feed(np.array([1, 2**32], np.int64)))
    with pytest.raises(RuntimeError, match="out of range"):
        Delegated(model.build()).run(model.values)


def test_a_constant_index_out_of_range_is_declined():
    model = Model()
    INDEXED["GATHER"](model, [1, 3])
    [refusal] = Delegated(model.build()).declined
    assert "out of range" in refusal.reason
