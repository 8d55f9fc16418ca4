"""Tests variable tensors, which live in the host and carry over from one invoke to the next."""

from unittest import mock

import numpy as np
import pytest

from cases.recurrent import lstm, rnn
from litecl.runtime.executable import Executable
from support.builder import Model
from support.layers import CPU_ONLY, add, on_cpu
from support.oracle import Delegated, check


def sequence_model():
    model = Model()
    lstm(model, "UNIDIRECTIONAL_SEQUENCE_LSTM", model.input((2, 3, 4)), 2, 5, time_major=False)
    return model


def test_the_state_carries_over_until_it_is_reset():
    model = sequence_model()
    delegated = Delegated(model.build(), fallback="error")
    first, second = (delegated.run(model.values) for _ in range(2))
    assert not np.allclose(first, second)
    delegated.interpreter.reset_all_variables()
    np.testing.assert_array_equal(delegated.run(model.values), first)


def test_the_sequence_length_may_change():
    model = sequence_model()
    check(model, then=[[model.noise((2, steps, 4))] for steps in (3, 1, 1, 40)])


def test_a_failed_invoke_does_not_advance_the_state():
    model, run = sequence_model(), Executable.run
    failing, steady = (Delegated(model.build()) for _ in range(2))

    def run_and_fail(*arguments):
        run(*arguments)
        raise KeyError

    with mock.patch.object(Executable, "run", run_and_fail), pytest.raises(RuntimeError):
        failing.run(model.values)
    np.testing.assert_array_equal(failing.run(model.values), steady.run(model.values))


@pytest.mark.parametrize("read_first", [False, True])
def test_a_node_may_write_its_result_to_a_variable(read_first):
    model = Model()
    state, x = model.tensor((4,), variable=True), model.op("EXP", model.input((4,)))
    x = add(model, x, state) if read_first else x
    model.op("TANH", x, outputs=[state])
    model.output(model.op("NEG", x if read_first else state))
    check(model, declined=model.operators, then=[model.values] * 2, xnnpack=False)


def test_nodes_on_the_cpu_that_share_a_variable_do_not_wait_for_different_partitions():
    model = Model()
    state = model.tensor((2, 3), variable=True)
    before = add(model, model.op("EXP", model.input((2, 3))), state)
    rnn(model, "RNN", model.input((2, 3)), state)
    model.op("TANH", add(model, on_cpu(model, before), state))
    check(model, declined={CPU_ONLY, "EXP", "ADD", "RNN"}, then=[model.values] * 2, xnnpack=False)


@pytest.mark.parametrize("split", [False, True])
def test_nodes_that_share_a_variable_see_it_change_in_their_order(split):
    model = Model()
    state = model.tensor((2, 3), variable=True)
    before = model.op("NEG", state)
    y = rnn(model, "RNN", add(model, before, model.input((2, 3))), state)
    model.output(before, add(model, on_cpu(model, y) if split else y, state))
    declined = {CPU_ONLY, "NEG", "RNN", "ADD"} if split else ()
    check(model, declined=declined, then=[model.values] * 2, xnnpack=False)
