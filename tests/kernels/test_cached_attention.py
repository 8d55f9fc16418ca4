"""Tests attention over a cache, which skips the keys that its mask hides."""

from unittest import mock

import numpy as np
import pytest

from litecl.passes import cached_attention
from support.builder import Model
from support.layers import attend_to_cache, causal
from support.oracle import TARGETS, Delegated, check, reference_of, run
from support.variants import family_of

KEYS = 301  # enough for two splits


def attention_kernels(delegated):
    return [family for x in delegated.steps if "attention" in (family := family_of(x.kernel))]


def inputs_at(model, position, visible):
    """Returns the inputs of a model that is one `attend_to_cache`, for another position and mask."""
    _, *others, mask = model.values
    mask = visible if mask.dtype == bool else np.where(visible, 0, -2e38).astype(np.float32)
    return [np.array([position], np.int32), *others, mask]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("rows", "new", "time_last", "mask"),
    [(3, 1, (False, True), "add"), (1, 1, (True, False), "select"), (70, 70, (False, True), "select")],
)
def test_any_position_and_any_mask(rows, new, time_last, mask, target):
    model = Model()
    attend_to_cache(model, (2, KEYS, 32), rows, 0, causal(rows, KEYS, 0), new, time_last, mask)
    holes, blind = model.random.random((rows, KEYS)) < 0.02, causal(rows, KEYS, 150, window=9)
    holes[:, 77], blind[0] = True, False  # a query that sees nothing weighs all keys alike
    masks = [(at, causal(rows, KEYS, at)) for at in (1, 131, KEYS - new)]
    masks += [(200, causal(rows, KEYS, 200, window=37)), (5, holes), (150, blind), (-3, holes), (999, holes)]
    delegated = check(model, then=[inputs_at(model, *x) for x in masks], **TARGETS[target])
    on_tensor_cores = rows > 8 and delegated.delegate._delegate.engine.target_device.tensor_cores
    assert attention_kernels(delegated) == ["attention" if on_tensor_cores else "decode_attention"]


@pytest.mark.parametrize("rows", [2, 40])
def test_hidden_keys_count_when_the_visible_ones_score_as_low(rows):
    model = Model()
    attend_to_cache(model, (1, KEYS, 16), rows, 140, causal(rows, KEYS, 140, 20), 2, mask="select")
    model.values[1][:], model.values[2][:], model.values[5][:] = 25, 25, -25  # so each score is -10,000
    check(model, emulate="nvidia")


@pytest.mark.parametrize("rows", [2, 40])
def test_rows_far_from_the_visible_ones_are_not_read(rows):
    model = Model()
    attend_to_cache(model, (1, KEYS, 16), rows, 150, causal(rows, KEYS, 150, 20), 2)
    delegated = check(model, emulate="nvidia")
    [wanted] = delegated.run(model.values)
    for unused in (slice(64), slice(290, None)):
        model.values[1][:, unused] = model.values[3][:, :, unused] = np.nan
    np.testing.assert_array_equal(delegated.run(model.values)[0], wanted)


def test_a_nan_in_the_mask_reaches_its_query():
    model = Model()
    attend_to_cache(model, (1, KEYS, 16), 2, 9, causal(2, KEYS, 9))
    model.values[-1][1, 280] = np.nan
    delegated = Delegated(content := model.build())
    delegated.assert_delegated()
    [got], [wanted] = delegated.run(model.values), run(reference_of(content), model.values)
    assert attention_kernels(delegated) == ["decode_attention"]
    assert np.isnan(wanted[0, 1]).all()
    np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_a_long_cache_has_more_splits_than_its_reader_merges():
    model = Model()
    attend_to_cache(model, (1, 1500, 8), 2, 1400, causal(2, 1500, 1400))
    with mock.patch.object(cached_attention, "_LONG_CACHE", 1024):
        delegated = check(model, then=[inputs_at(model, 3, causal(2, 1500, 3))], emulate="nvidia")
    [splits] = [x.shape[0] for x in delegated.steps if "attention" in x.kernel]
    assert splits == 11
