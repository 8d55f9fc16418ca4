"""Tests that a `Model` keeps its recurrent state until it is asked to reset it."""

import numpy as np
import pytest

import litecl
from cases.recurrent import lstm
from support.builder import Model


@pytest.mark.parametrize("in_main", [True, False])
def test_state_carries_over_new_shapes_and_refused_runs(in_main):
    network = Model()
    if not in_main:
        network.op("NEG", network.input((3,)))
    graph = network if in_main else network.subgraph()
    steps = graph.input((1, 4, 5), shapeSignature=[1, -1, 5])
    lstm(graph, "UNIDIRECTIONAL_SEQUENCE_LSTM", steps, 1, 7, time_major=False)
    network.signature("listen", graph)
    model, x = litecl.Model(network.build()), network.noise((1, 8, 5))
    [whole] = model.run(x, signature="listen")
    model.reset_state()
    [first] = model.run(x[:, :5], signature="listen")
    with pytest.raises(ValueError, match="cannot run on"):
        model.run(network.noise((2, 4, 5)), signature="listen")
    [rest] = model.run(x[:, 5:], signature="listen")
    np.testing.assert_allclose(np.concatenate([first, rest], 1), whole, atol=1e-6)


def test_a_reset_keeps_the_weights_of_a_file_that_is_gone(tmp_path):
    network, path = Model(), tmp_path / "model.tflite"
    lstm(network, "LSTM", network.input((1, 5)), 1, 7)
    path.write_bytes(network.build())
    model = litecl.Model(path)
    [first] = model.run(network.values)
    path.unlink()
    path.write_bytes(b"another file")
    model.reset_state()
    np.testing.assert_array_equal(model.run(network.values)[0], first)
