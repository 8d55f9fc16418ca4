"""Checks the ends of short rows under emulation, which the vectoriser of Intel's CPU driver gets wrong."""

import pytest

from support import layers
from support.builder import Model
from support.devices import skip_unless_runnable
from support.oracle import check


def _product(model):
    """Adds a layer that takes its weights by sub-group broadcast on Intel's GPUs."""
    layers.conv(model, model.input((1, 16, 16, 256)), (256, 1, 1, 256))


@pytest.mark.parametrize("profile", ["nvidia", "intel", "amd", "mali-g76"])
@pytest.mark.parametrize("length", [5, 7])
def test_the_last_elements_are_right(profile, length):
    model = Model()
    if profile == "intel":
        _product(model)  # which shares the division's launch
    layers.binary(model, "DIV", model.input((length,)), model.feed([1.7]))
    skip_unless_runnable(model, emulate=profile)
    check(model, emulate=profile)


def test_real_sub_groups_agree_with_their_imitation(monkeypatch):
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "-DKEEP_VECTORISER")
    _product(model := Model())
    skip_unless_runnable(model, emulate="intel")
    assert "broadcast" in check(model, emulate="intel").steps[0].kernel
