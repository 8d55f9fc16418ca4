"""Tests the stacks, in which the large weights of layers that are alike share a buffer and an argument."""

from unittest import mock

import numpy as np
import pytest

import litecl
from litecl import engine
from litecl.codegen import megakernel
from litecl.plan import Weight, WeightBuffer
from litecl.runtime import executable, weights
from support.builder import Model
from support.oracle import check
from support.transfers import megakernels

SIDE = 520  # a square matrix of floats then has just over 1 MiB
OPTIONS = {"emulate": "nvidia", "dynamic_shapes": "off"}


@pytest.fixture
def matrices(request):
    """Returns weights that no other test has uploaded."""
    random = np.random.default_rng(list(request.node.name.encode()))
    return random.standard_normal((6, SIDE, SIDE), np.float32) / SIDE**0.5


@pytest.fixture(autouse=True)
def uncopied():
    """Yields a list that says, for each stack that a megakernel is given, whether it is no copy."""
    found = []

    def recorded(device, wanted, held):
        buffer = weights.weight_buffer(device, wanted, held)
        if wanted.is_stack:
            found.append(buffer is held[wanted.weights[0][0].key].stack)
        return buffer

    with megakernels(), mock.patch.object(executable, "weight_buffer", recorded):
        yield found


def towers(*groups):
    model = Model()
    for group in groups:
        x = model.input((3, SIDE))
        for matrix in group:
            x = model.op("FULLY_CONNECTED", x, model.constant(matrix), keep_num_dims=False)
    return model


def arguments_of(delegated):
    """Returns how many weights each stack has, and how many weights are arguments of their own."""
    [launch] = delegated.plans[0].launches
    stacks = [len(x.weights) for x in launch.arguments if isinstance(x, WeightBuffer) and x.is_stack]
    return stacks, sum(isinstance(x, Weight) for x in launch.arguments)


def test_layers_that_are_alike_take_one_argument_which_other_shapes_share(matrices, uncopied):
    model = towers(matrices)
    with mock.patch.object(weights, "_write", wraps=weights._write) as write:
        delegated = check(model, then=[[model.noise((2, SIDE))]], **OPTIONS)
    assert arguments_of(delegated) == ([6], 0) and delegated.plans[0].activation_bytes < matrices[0].nbytes
    assert uncopied == [True, True] and write.call_count == 6


def test_the_first_tier_reads_the_stacks_of_the_final_plan(matrices, uncopied, tmp_path):
    model = towers(matrices[:4], matrices[4:])  # whose two plans meet the weights in different orders
    with mock.patch.object(engine, "_FEWEST_PARTS_FOR_TIERS", 1):
        delegated = check(model, **OPTIONS, compile_workers=1, cache_dir=tmp_path)
        first = delegated.run(model.values)
        litecl.wait_for_builds(delegated.delegate)
    np.testing.assert_array_equal(delegated.run(model.values), first)
    assert uncopied == [True] and arguments_of(delegated) == ([6], 0)


@pytest.mark.parametrize(
    ("part", "arguments"),
    [(slice(0, 4), ([4], 0)), (slice(1, 5), ([], 4)), (slice(0, 6), ([], 6))],
    ids=["its start", "its end", "more"],
)
def test_a_plan_that_shares_part_of_a_stack_copies_none_of_it(matrices, uncopied, part, arguments):
    earlier = check(towers(matrices[:5]), **OPTIONS)
    later = check(towers(matrices[part]), **OPTIONS)
    assert (arguments_of(earlier), arguments_of(later)) == (([5], 0), arguments) and all(uncopied)


def test_a_stack_is_copied_together_if_another_thread_was_first(matrices, uncopied):
    earlier = check(towers(matrices[1:]), **OPTIONS)
    with mock.patch.object(engine, "can_stack", return_value=True):
        check(towers(matrices), **OPTIONS)
    assert earlier.plans and uncopied == [True, False]


def test_weights_that_would_be_too_large_together_are_not_stacked(matrices):
    with mock.patch.object(megakernel, "_LARGEST_STACK", matrices[:5].nbytes):
        assert arguments_of(check(towers(matrices), **OPTIONS)) == ([], 6)
