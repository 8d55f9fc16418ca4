"""Compares `ArgMax` and `TopK` with NumPy."""

import numpy as np
import pytest

import litecl
from support.builder import Model
from support.layers import on_cpu
from support.oracle import TARGETS


def reversal(shape=(2, 5, 300), dtype="float32", outputs=1, split=False):
    """Returns a model that reverses its first axis, and an input with many ties."""
    network = Model()
    x = network.feed(network.random.integers(0, 50, shape).astype(dtype))
    for number in range(outputs):
        network.op(
            "REVERSE_V2",
            on_cpu(network, x) if split else x,
            [0],
            outputs=[network.tensor(shape, dtype, name=f"y{number}")],
        )
    return network.build(), network.values[0]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("dtype", "split"), [("float32", False), ("float32", True), ("uint8", False)])
def test_they_agree_with_numpy(dtype, split, target):
    content, x = reversal(dtype=dtype, outputs=4, split=split)
    steps = {0: litecl.ArgMax(), "y1": litecl.TopK(5), 3: litecl.ArgMax(axis=1)}
    model, y = litecl.Model(content, postprocess=steps, **TARGETS[target]), x[::-1]
    order = np.argsort(-y.astype(int), kind="stable")[..., :5].astype(np.int32)
    expected = [
        y.argmax(-1).astype(np.int32),
        np.take_along_axis(y, order, -1),
        order,
        y,
        y.argmax(1).astype(np.int32),
    ]
    for results in (model.run(x), *model.stream([x] * 3)):
        assert results.keys() == ("y0", "y1_values", "y1_indices", "y2", "y3")
        for result, info, wanted in zip(results, model.outputs, expected, strict=True):
            np.testing.assert_array_equal(result.numpy(), wanted, strict=True)
            assert (info.shape, info.dtype) == (wanted.shape, wanted.dtype)


@pytest.mark.parametrize("shape", [(7,), (3, 1)])
def test_the_smallest_results(shape):
    content, x = reversal(shape)
    np.testing.assert_array_equal(
        litecl.Model(content, postprocess=litecl.ArgMax()).run(x)[0], x[::-1].argmax(-1)
    )
    values, _ = litecl.Model(content, postprocess=litecl.TopK(shape[-1])).run(x)
    np.testing.assert_array_equal(values, -np.sort(-x[::-1]))


@pytest.mark.parametrize(
    ("step", "outputs", "words"),
    [
        (litecl.ArgMax(), 2, "which output"),
        (litecl.ArgMax(3), 1, "no axis 3"),
        (litecl.TopK(301), 1, "300 values"),
        ({1: litecl.TopK(1)}, 1, "no output 1"),
        ({0: litecl.TopK(1), "y0": litecl.ArgMax()}, 1, "two steps"),
    ],
)
def test_mistakes_are_named(step, outputs, words):
    with pytest.raises(ValueError, match=words):
        litecl.Model(reversal(outputs=outputs)[0], postprocess=step)
