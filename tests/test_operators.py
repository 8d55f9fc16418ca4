"""Every operator, node by node, against the oracle."""

import numpy as np
import pytest

from cases import CASES, model_of
from cases.convolution import transpose_conv_with_bias
from litecl.host.operators import OPERATORS
from support.builder import Model
from support.layers import weights, window_options
from support.oracle import TARGETS, check


def test_every_declared_operator_has_cases():
    assert set(CASES) == {operator.name for operator in OPERATORS.values()}
    assert all(name in model_of(name).operators for name in CASES)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("operator", CASES)
def test_operator(operator, target):
    check(model_of(operator), **TARGETS[target])


def test_mediapipe_transpose_conv_follows_the_oracle_through_a_resize():
    model = Model()
    transpose_conv_with_bias(model, model.input((1, 4, 3, 2)), (3, 2, 3, 2), (2, 2), "SAME", (1, 8, 6, 3))
    check(model, then=[[model.noise((2, 5, 6, 2))]])


@pytest.mark.parametrize(
    ("filters", "stride", "declared", "shape"),
    [
        ((3, 1, 2, 2), (3, 4), (1, 11, 12, 3), (1, 11, 12, 3)),  # filters smaller than the stride
        ((3, 3, 3, 2), (2, 2), (), (1, 8, 5, 3)),  # no shape in the file, so MediaPipe's rule holds
    ],
)
def test_mediapipe_transpose_conv_that_xnnpack_refuses_agrees_with_the_builtin(
    filters, stride, declared, shape
):
    model, twin = Model(), Model()
    transpose_conv_with_bias(model, model.input((1, 4, 3, 2)), filters, stride, "SAME", declared)
    x, w, bias = twin.input((1, 4, 3, 2)), weights(twin, filters), weights(twin, filters[:1])
    twin.op("TRANSPOSE_CONV", shape, w, x, bias, dtype="float32", **window_options("SAME", stride, "NONE"))
    check(model, reference=twin)


@pytest.mark.parametrize("omitted", [[], [None]])
def test_a_convolution_without_a_bias_adds_nothing(omitted):
    def convolution(*bias):
        model = Model()
        x, filters = model.input((3, 4, 5, 3)), weights(model, (7, 3, 2, 3))
        model.op("CONV_2D", x, filters, *bias, **window_options("SAME", (1, 2), "RELU"))
        return model

    check(convolution(*omitted), reference=convolution(np.zeros(7, np.float32)))
