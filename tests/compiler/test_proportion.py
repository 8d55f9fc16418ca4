"""Source, memory and planning grow no faster than the model, and stop at the stated limits."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest

from litecl.compiler import lowering
from litecl.delegate import claim, limits
from litecl.ir.views import Reshape
from litecl.plan import Weight
from support.builder import Model, Quantization
from support.devices import plans_of
from support.layers import add, conv, pool
from support.oracle import Delegated, check, check_on_cpu

# Each reads its operand twice, at two positions.
TWICE = {
    "concatenation": lambda m, x: m.op("SLICE", m.op("CONCATENATION", x, x, axis=0), [3], [8]),
    "pack": lambda m, x: m.op(
        "SLICE", m.op("RESHAPE", m.op("PACK", x, x, axis=1, values_count=2), [16]), [3], [8]
    ),
    "reversal": lambda m, x: add(m, x, m.op("REVERSE_V2", x, [0])),
}


@pytest.mark.parametrize("step", TWICE)
def test_source_grows_linearly_with_a_chain(step):
    def chain(length):
        model = Model()
        x = model.input((8,))
        for _ in range(length):
            x = TWICE[step](model, x)
        return model

    short, long = (len(plans_of(chain(length))[0].source) for length in (6, 24))
    assert long < 4 * short
    check(chain(6))


def weight_bytes(plan):
    return sum({x.key: x.nbytes for x in plan.arguments if isinstance(x, Weight)}.values())


@pytest.mark.parametrize(
    ("constant", "shape", "first"),
    [
        ((4, 16, 16), (32, 4, 3, 16), False),
        ((4, 1, 16, 16), (1, 32, 3, 16), False),
        ((32, 16), (64, 16, 3), True),
    ],
)
def test_a_broadcast_constant_of_a_batch_matmul_is_stored_once(constant, shape, first):
    model = Model()
    operands = [model.input(shape), values := model.noise(constant)]
    model.op("BATCH_MATMUL", *operands[:: -1 if first else 1], adj_x=False, dtype="float32")
    assert weight_bytes(check(model).plans[0]) == values.nbytes


def test_a_constant_image_is_not_stored_once_for_each_tap_of_a_filter():
    model, image = Model(), np.ones((1, 40, 40, 4), np.float32)
    conv(model, model.constant(image), model.input((4, 9, 9, 4)), bias="input", padding="VALID")
    assert weight_bytes(check(model).plans[0]) == image.nbytes


@pytest.mark.parametrize(("name", "dtype"), [("MAX_POOL_2D", "float32"), ("AVERAGE_POOL_2D", "int8")])
def test_a_pool_of_a_constant_stores_no_windows(name, dtype):
    model, scheme = Model(), Quantization(0.5) if dtype == "int8" else None
    image = model.constant(model.noise((1, 64, 64, 8), dtype), quantization=scheme)
    options = {"padding": "SAME", "stride_h": 1, "stride_w": 1, "filter_height": 21, "filter_width": 21}
    model.op(name, image, quantization=scheme, **options)
    pool(model, "MAX_POOL_2D", model.input((1, 2, 2, 1)), (1, 1))
    check(model)  # which also imports what the measurement should not count
    tracemalloc.start()
    Delegated(model.build()).interpreter.allocate_tensors()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 64 * 64 * 8 * 21 * 21


def test_a_chain_of_shape_arithmetic_is_folded_once():
    model = Model()
    x = model.input((2, 3))
    shape = model.op("SHAPE", x, dtype="int32", out_type="INT32")
    for _ in range(100):
        shape = model.op("RESHAPE", model.op("RESHAPE", shape, [1, 2]), [2])
        x = model.op("RESHAPE", x, shape)
    with mock.patch.object(Reshape, "fold", autospec=True, side_effect=Reshape.fold) as fold:
        plans_of(model)
    assert fold.call_count < 1000


@pytest.mark.parametrize(("limit", "words"), [("MOST_NODES", "4 nodes"), ("MOST_OPERANDS", "8 operands")])
def test_a_subgraph_past_the_size_limits_is_declined_unread(limit, words):
    model = Model()
    for _ in range(4):
        model.op("TANH", model.input((3,)))
    with mock.patch.object(limits, limit, 3), mock.patch.object(claim, "read_subgraph") as read:
        delegated = check(model, declined={"TANH"})
    read.assert_not_called()
    assert f"{words}, and litecl's limit is 3" in delegated.declined[0].reason


def test_a_partition_past_the_source_limit_runs_on_the_cpu():
    model = Model()
    model.op("TANH", model.input((3,)))
    with mock.patch.object(lowering, "MOST_SOURCE", 100):
        assert "of source" in check_on_cpu(model).declined[0].reason
