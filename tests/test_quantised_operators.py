"""Quantised operators, node by node and bit for bit. QUANTISED_SEEDS=10 draws ten times as many cases."""

import os
import zlib

import pytest

from cases.quantised import CASES
from litecl.host.operators.quantised.forms import FORMS
from support.builder import Model
from support.oracle import TARGETS, check

SEEDS = range(int(os.environ.get("QUANTISED_SEEDS", 1)))
_TESTED_APART = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV", "BATCH_MATMUL"}


def model_of(operator, *seed):
    model = Model(seed=[zlib.crc32(operator.encode()), *seed])
    CASES[operator](model, operator)
    return model


def test_every_quantised_form_has_cases():
    assert set(FORMS) - _TESTED_APART <= set(CASES)
    assert all(name in model_of(name).operators for name in CASES)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("operator", CASES)
def test_operator(operator, target, seed):
    check(model_of(operator, seed, list(TARGETS).index(target)), **TARGETS[target])
