"""Tests thin convolutions whose neighbouring pixels are folded into channels."""

from unittest import mock

import numpy as np
import pytest

from litecl.kernels.gemm import folded
from support.builder import Model
from support.layers import add, conv
from support.oracle import Delegated, reference_of, run
from support.variants import check_variants, choosing, covering_sample, of_family, problem_of

NVIDIA = {"emulate": "nvidia"}


@pytest.fixture(autouse=True)
def small_layers_too():
    with mock.patch.object(folded, "_FEWEST_TERMS", 0):
        yield


def mirrored_halves(m):
    x = conv(m, m.input((1, 7, 16, 1)), (8, 1, 1, 1), activation="RELU6")
    x = m.op("MIRROR_PAD", x, [[0, 0], [2, 2], [2, 2], [0, 0]], mode="REFLECT")
    return add(m, conv(m, x, (3, 5, 5, 8), padding="VALID"), m.input((1, 7, 16, 3)))


LAYERS = {
    "a picture": (lambda m: conv(m, m.input((2, 9, 31, 3)), (20, 3, 7, 3), stride=(1, 2)), "fp32"),
    "unread columns and a ragged fold": (
        lambda m: conv(m, m.input((1, 7, 31, 6)), (5, 2, 5, 6), stride=(2, 3), padding="VALID"),
        "fp32",
    ),
    "halves": (mirrored_halves, "fp16"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_each_fold(name):
    layer, precision = LAYERS[name]
    options = NVIDIA | {"precision": precision}
    sample = covering_sample([layer], offer=of_family("folded"), **options)
    assert len(sample) >= 2
    check_variants(sample, **options)


def test_a_nan_stays_within_the_folds_that_read_it():
    def layer(model):
        conv(model, model.input((1, 5, 16, 4)), (4, 3, 3, 4))

    layer(model := Model())
    model.values[0][0, 2, 5, 0] = np.nan
    problem = problem_of(layer, **NVIDIA)
    label = next(x.label for x in of_family("folded")(problem) if x.pixels == 4)
    with choosing({problem.key: label}):
        delegated = Delegated(model.build(), **NVIDIA)
        [got] = delegated.run(model.values)
    [wanted] = run(reference_of(model.build()), model.values)
    assert delegated.steps[-1].kernel == label and np.isnan(got[np.isnan(wanted)]).all()
    got[:, 1:4, 4:8] = wanted[:, 1:4, 4:8]
    np.testing.assert_allclose(got, wanted, atol=1e-4)
