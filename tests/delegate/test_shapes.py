"""Tests shapes that change, shapes that are computed, and empty shapes."""

from unittest import mock

import numpy as np
import pytest

from cases.shapes import shape_of
from litecl import engine
from litecl.frontend.importer import Importer
from litecl.plan import Weight
from litecl.runtime.weights import device_weights
from support.builder import Model
from support.devices import emulating
from support.graphs import attention, attention_inputs, classifier
from support.layers import CPU_ONLY, add, conv, on_cpu, strided_slice, weights
from support.oracle import TARGETS, Delegated, check, reference_of, run


@pytest.mark.parametrize("target", TARGETS)
def test_attention_follows_the_batch_and_the_length(target):
    later = [attention_inputs(*shape) for shape in [(3, 17), (2, 1)]]
    assert check(attention(), then=later, **TARGETS[target]).partitions == 1


def _ids_on_the_device(delegated, wanted):
    [plan], device = delegated.plans, delegated.delegate._delegate.engine.device
    chosen = [x for x in plan.arguments if isinstance(x, Weight) and wanted(x)]
    return {x.memory.int_ptr for x in device_weights(device, chosen).values()}


def test_weights_stay_on_the_device_through_a_resize():
    model = classifier()
    with emulating("nvidia", tensor_cores=False) as options:
        delegated = check(model, **options)

    def matrices():
        return _ids_on_the_device(delegated, lambda x: x.tensor.rank == 4)

    before = matrices()
    delegated.run([model.noise((5, 9, 7, 3))])
    assert len(before) == 3
    assert matrices() == before


def test_on_tensor_cores_large_weights_have_one_packing_at_every_shape():
    model = Model()
    x = model.op("FULLY_CONNECTED", model.input((1, 96)), weights(model, (400, 96)), keep_num_dims=False)
    model.op("FULLY_CONNECTED", x, weights(model, (90, 400)), keep_num_dims=False)
    delegated = check(model, emulate="nvidia")
    before = _ids_on_the_device(delegated, bool)
    delegated.run([model.noise((150, 96))])
    assert len(before) == 2
    assert _ids_on_the_device(delegated, bool) == before


def test_only_so_many_shapes_are_kept_however_many_partitions_there_are(monkeypatch):
    model = Model()
    model.op("NEG", on_cpu(model, model.op("TANH", model.input((1,)))))
    monkeypatch.setattr(engine, "MOST_SHAPES", 2)
    later = [[model.noise((length,))] for length in range(2, 6)]
    delegated = check(model, declined={CPU_ONLY}, then=later, dynamic_shapes="off")
    with mock.patch.object(engine, "compile_graph", wraps=engine.compile_graph) as compile_graph:
        for length, compiled in [(3, 0), (4, 0), (1, 2)]:
            delegated.run([model.noise((length,))])
            assert compile_graph.call_count == compiled


@pytest.mark.parametrize("dynamic", ["on", "off"])
def test_going_back_to_a_shape_imports_nothing(dynamic):
    later = [attention_inputs(1, length) for length in (9, 4)]
    delegated = check(attention(), then=later, dynamic_shapes=dynamic)
    expected = list(map(delegated.run, later))
    with mock.patch.object(Importer, "add", side_effect=AssertionError):
        np.testing.assert_equal(list(map(delegated.run, later)), expected)


def test_segments_of_a_shape_fold_as_in_an_einsum_from_keras():
    model = Model()
    x = model.input((2, 3, 4, 5))
    merged = model.op("UNSORTED_SEGMENT_PROD", shape_of(model, x), [0, 1, 2, 2], 3)
    model.op("SOFTMAX", model.op("RESHAPE", model.op("TANH", x), merged), beta=1)
    assert check(model, then=[[model.noise((1, 7, 4, 5))]]).partitions == 1


def shape_around_the_cpu():
    model = Model()
    x = model.input((2, 3, 4))
    shape = shape_of(model, x)
    size = model.op("REDUCE_PROD", shape, [0], keep_dims=True)
    flat = on_cpu(model, model.op("RESHAPE", model.op("TANH", x), size))
    model.op("SOFTMAX", model.op("RESHAPE", model.op("NEG", flat), shape), beta=1)
    return model, [[model.noise(shape)] for shape in [(4, 3, 2), (1, 5, 2), (2, 3, 4)]]


def test_a_computed_shape_crosses_partitions_even_when_no_other_input_changes():
    model, later = shape_around_the_cpu()
    assert check(model, declined={CPU_ONLY}, then=later).partitions == 2


def test_a_computed_shape_outlives_a_partition_that_is_left_to_the_cpu():
    model, later = shape_around_the_cpu()
    check(model, declined={CPU_ONLY, "TANH", "RESHAPE", "REDUCE_PROD"}, then=later, max_partitions=1)


def test_shape_arithmetic_needs_no_launch():
    model = Model()
    model.op("REVERSE_V2", shape_of(model, model.input((2, 3))), [0])
    assert not check(model, then=[[model.noise((7, 1))]]).steps


def test_a_shape_that_depends_on_data_may_change_between_invokes():
    model = Model()
    x = model.input((9,))
    places = model.op("WHERE", model.op("GREATER", x, 0.0, dtype="bool"), dtype="int64", shape=(1, 1))
    model.op("SUM", model.op("GATHER_ND", x, places), [0], keep_dims=False)
    delegated, oracle = check(model, declined={"WHERE"}), reference_of(model.build())
    with mock.patch.object(engine, "compile_graph") as compile_graph:
        for values in ([model.noise((9,)) + shift] for shift in (1, -10, 10)):
            np.testing.assert_allclose(delegated.run(values), run(oracle, values), rtol=1e-6)
    compile_graph.assert_not_called()  # for so little work
    delegated.run(model.values)
    delegated.assert_delegated({"WHERE"})


def test_a_shape_that_depends_on_data_is_built_once_it_is_worth_it(monkeypatch):
    monkeypatch.setattr("litecl.delegate.partition._WORK_WORTH_A_BUILD", 1)
    model = Model()
    x = model.input((9,))
    places = model.op("WHERE", model.op("GREATER", x, 0.0, dtype="bool"), dtype="int64", shape=(1, 1))
    model.op("SUM", model.op("GATHER_ND", x, places), [0], keep_dims=False)
    check(model, declined={"WHERE"}, then=[[model.noise((9,)) + shift] for shift in (1, 10)])


def test_empty_tensors():
    model = Model()
    x, empty, none = model.input((2, 3)), model.input((2, 0)), model.input((0,), "int32")
    no_rows = model.op("TANH", strided_slice(model, x, (slice(1, 1),)))
    results = [
        add(model, empty, model.input((2, 1))),
        model.op("TRANSPOSE", empty, [1, 0]),
        model.op("RESHAPE", empty, [0, 7]),
        model.op("CONCATENATION", empty, x, empty, axis=1),
        model.op("PADV2", empty, [[0, 1], [2, 1]], 3.0),
        model.op("TILE", x, [0, 2]),
        model.op("GATHER", x, none, axis=1),
        model.op("UNSORTED_SEGMENT_SUM", no_rows, none, 2),
        model.op("FULLY_CONNECTED", no_rows, weights(model, (4, 3)), keep_num_dims=False),
        model.op("CUMSUM", empty, 0, exclusive=False),
        *(
            model.op(name, empty, [1], keep_dims=False)
            for name in ("SUM", "MEAN", "REDUCE_MAX", "REDUCE_PROD")
        ),
    ]
    for y in results:  # hosts cannot always hand out an empty tensor itself
        model.output(
            shape_of(model, y), model.op("CONCATENATION", model.op("RESHAPE", y, [-1]), [1.0], axis=0)
        )
    check(model)


def test_a_batch_may_become_empty_and_fill_again():
    model = Model()
    model.op("SUM", conv(model, model.input((1, 3, 3, 2)), (4, 3, 3, 2)), [0], keep_dims=False)
    delegated = check(model)
    [nothing] = delegated.run([model.noise((0, 3, 3, 2))])
    np.testing.assert_array_equal(nothing, np.zeros((3, 3, 4)))
    assert delegated.run(model.values)[0].any()


def test_a_free_axis_is_not_judged_by_the_1_that_stands_in_for_it():
    model = Model()
    x = model.input((1, 1, 1, 3), shapeSignature=[1, -1, -1, 3])
    x = model.op("MIRROR_PAD", x, [[0, 0], [1, 1], [1, 1], [0, 0]], mode="REFLECT")
    conv(model, x, (4, 3, 3, 3), padding="VALID")
    content, image = model.build(infer_shapes=False), model.noise((1, 16, 9, 3))
    delegated = Delegated(content, fallback="error")
    delegated.interpreter.allocate_tensors()
    np.testing.assert_allclose(delegated.run([image]), run(reference_of(content), [image]), atol=1e-5)


NEED_ROOM = {
    "a long filter": lambda m, x: conv(m, x, (2, 1, 900, 1), padding="VALID", stride=(1, 400)),
    "a filter longer than any trial": lambda m, x: conv(m, x, (2, 1, 35000, 1), padding="VALID"),
    "several rows of the batch": lambda m, x: m.op("SLICE", x, [1, 0, 0, 0], [2, 1, 1, 1]),
    "constant indices": lambda m, x: m.op("GATHER", x, [1, 2], axis=0),
    "a number of outputs": lambda m, x: m.op(
        "ADD_N", *m.op("UNPACK", x, outputs=m.results(3), num=3, axis=0)
    ),
    "a multiple of 7": lambda m, x: m.op("TANH", m.op("RESHAPE", x, [-1, 7], shape=(1, 7))),
    "one extent": lambda m, x: add(m, m.op("RESHAPE", x, [3, 35007], shape=(3, 35007)), m.noise((35007,))),
}


@pytest.mark.parametrize("need", NEED_ROOM)
def test_a_node_that_suits_only_some_extents_of_a_free_axis_is_delegated(need):
    model = Model()
    NEED_ROOM[need](model, model.input((1, 1, 1, 1), shapeSignature=[-1, 1, -1, 1]))
    content, signal = model.build(infer_shapes=False), model.noise((3, 1, 35007, 1))
    delegated = Delegated(content, fallback="error")
    np.testing.assert_allclose(delegated.run([signal]), run(reference_of(content), [signal]), atol=1e-4)
