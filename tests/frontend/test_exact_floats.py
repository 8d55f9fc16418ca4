"""Checks float arithmetic where the last bit or the end of the range matters."""

import numpy as np
import pytest

from support.builder import Model
from support.layers import add, binary
from support.oracle import TARGETS, Delegated, check


@pytest.mark.parametrize("target", TARGETS)
def test_nothing_is_contracted_and_quotients_and_roots_are_correctly_rounded(target):
    model, shape = Model(), (1 << 16, 4)
    a, b, c = (
        model.feed(model.noise(shape) * np.float32(10 ** model.random.uniform(-6, 6, shape)))
        for _ in range(3)
    )
    positive = model.feed(np.abs(model.values[0]))
    add(model, binary(model, "MUL", a, b), c)
    binary(model, "DIV", a, b)
    binary(model, "DIV", a, model.constant(np.float32(0.3)))
    model.op("SQRT", positive)
    a, b, c, positive = model.values
    outputs = check(model, **TARGETS[target]).run(model.values)
    for output, expected in zip(
        outputs, [a * b + c, a / b, a / np.float32(0.3), np.sqrt(positive)], strict=True
    ):
        np.testing.assert_array_equal(output, expected)


def test_the_ends_of_the_range_survive_the_correction():
    model = Model()
    values = np.float32([0, -0.0, 1, -3, 1e-30, 3e38, np.inf, -np.inf, np.nan])
    a, b = model.feed(values[:, None]), model.feed(values)
    binary(model, "DIV", a, b)
    model.op("SQRT", b)
    quotients, roots = Delegated(model.build(), fallback="error").run(model.values)
    with np.errstate(all="ignore"):
        largest = np.finfo(np.float32).max
        np.testing.assert_allclose(
            quotients, np.clip(values[:, None] / values, -largest, largest), rtol=1e-6, atol=1e-37
        )
        np.testing.assert_allclose(roots, np.sqrt(values), rtol=1e-6)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("lowest", [np.finfo(np.float32).min, -np.inf])
def test_stacked_masks_saturate_as_on_the_cpu(lowest, precision):
    model = Model()
    causal = np.triu(np.full((3, 3), lowest, np.float32), 1)
    masks = add(model, model.feed(causal), model.feed(np.float32([lowest, 0, lowest])))
    model.op("SOFTMAX", add(model, model.input((3, 3)), masks), beta=1)
    check(model, precision=precision)
