"""Tests the stacks, in which the large weights of layers that are alike share a buffer and an argument."""

import contextlib
from unittest import mock

import numpy as np
import pytest

from litecl import engine, plan
from litecl.plan import Weight, WeightBuffer
from litecl.runtime import executable
from litecl.runtime import weights as uploads
from litecl.target.features import Merging
from support.builder import Model
from support.layers import weights
from support.oracle import check
from support.transfers import megakernels

WIDE, NARROW = 660, 420  # a matrix of these has just over 1 MiB of floats


def blocks():
    model = Model()
    x = model.input((3, NARROW))
    for shape in [(WIDE, NARROW), (NARROW, WIDE)] * 3:
        x = model.op("FULLY_CONNECTED", x, weights(model, shape), keep_num_dims=False)
    return model


@contextlib.contextmanager
def stacks_in_use():
    """Yields a list that says, for each stack that a megakernel is given, whether it is no copy."""
    found = []

    def recorded(device, wanted, held):
        buffer = uploads.weight_buffer(device, wanted, held)
        if wanted.is_stack:
            found.append(buffer is held[wanted.weights[0][0].key].stack)
        return buffer

    with megakernels(), mock.patch.object(executable, "weight_buffer", recorded):
        yield found


def test_a_megakernel_takes_one_argument_for_each_shape_and_copies_none_of_them():
    with stacks_in_use() as uncopied:
        [made] = check(blocks(), emulate="nvidia", dynamic_shapes="off").plans
    arguments = made.launches[0].arguments
    assert [len(x.weights) for x in arguments if isinstance(x, WeightBuffer) and x.is_stack] == [3, 3]
    assert not any(isinstance(x, Weight) for x in arguments)
    assert uncopied == [True, True] and made.activation_bytes < plan.LARGE_WEIGHT


def test_separate_launches_and_other_shapes_share_the_stacks():
    model = blocks()
    with stacks_in_use() as uncopied, mock.patch.object(uploads, "_write", wraps=uploads._write) as write:
        with mock.patch.object(engine, "merging_of", return_value=Merging.INDEPENDENT):
            delegated = check(model, emulate="nvidia", dynamic_shapes="off")
        [wanted], before = delegated.run(model.values), write.call_count
        assert before == 6 and not uncopied
        [result] = delegated.run([model.values[0][:2]])
    assert uncopied == [True, True] and write.call_count == before
    np.testing.assert_allclose(result, wanted[:2], rtol=1e-4, atol=1e-4 * np.abs(wanted).max())


@pytest.mark.parametrize(
    "upload", [lambda *_: [], lambda x, device: plan.stacks(x[::-1], device)], ids=["alone", "reversed"]
)
def test_weights_that_lie_otherwise_are_copied_into_place(upload):
    with stacks_in_use() as uncopied, mock.patch.object(uploads, "stacks", upload):
        check(blocks(), emulate="nvidia", dynamic_shapes="off")
    assert uncopied == [False, False]


def test_weights_that_would_be_too_large_together_are_not_stacked():
    with stacks_in_use() as uncopied, mock.patch.object(plan, "_LARGEST_STACK", 3 * plan.LARGE_WEIGHT):
        [made] = check(blocks(), emulate="nvidia", dynamic_shapes="off").plans
    assert not uncopied and sum(isinstance(x, Weight) for x in made.launches[0].arguments) == 6
