"""Tests the order, the bounds and the ends of `Model.stream`."""

import itertools
import threading
from unittest import mock

import numpy as np
import pytest

import litecl
from litecl.api.runner import Results
from litecl.runtime import ring
from support.builder import Model
from support.graphs import INDEXED, tower
from support.transfers import megakernels


@pytest.fixture(params=["on a ring", "by submissions"])
def model(request, monkeypatch):
    if request.param == "by submissions":
        monkeypatch.setattr(ring, "suits", lambda _: False)
    network = Model()
    network.op("NEG", network.input((1, 9000)))
    return litecl.Model(network.build())


def frames(taken, count=None):
    """Yields one array again and again, as a decoder does, and records each number."""
    frame = np.empty((1, 9000), np.float32)
    for number in itertools.islice(itertools.count(), count):
        taken.append(number)
        frame[:] = number
        yield frame


@pytest.mark.parametrize("most", [None, 1, 3])
def test_results_come_in_order_with_few_in_flight(model, most):
    taken, results = [], []
    for number, out in enumerate(model.stream(frames(taken, 100), max_in_flight=most)):
        assert len(taken) - number <= (most or 16)
        results.append(out[0].numpy())
    assert [set(x.flat) for x in results] == [{-number} for number in range(100)]


def test_a_consumer_may_stop_or_raise(model):
    model._lanes.release_memory()
    for _ in model.stream(frames([])):
        break
    with pytest.raises(KeyError):
        for _ in model.stream(frames([])):
            raise KeyError
    assert not any(lane.in_flight for lane in model._lanes.all)


def test_a_stream_may_be_collected_while_its_input_is_being_read(model):
    [x] = model.run(np.ones((1, 9000), np.float32))
    with mock.patch.object(Results, "_is_finished", return_value=False):
        results = model.stream([np.zeros((1, 9000), np.float32), x], max_in_flight=2)
        next(results)
    with x._value.producer._lock:  # as a read holds it
        (closing := threading.Thread(target=results.close, daemon=True)).start()
        closing.join(20)
        assert not closing.is_alive()
    assert (x.numpy() == -1).all()


@pytest.mark.parametrize("error", [ZeroDivisionError, TypeError])
def test_results_before_a_failure_are_not_lost(model, error):
    def source():
        yield from frames([], 20)
        yield "no array" if error is TypeError else 1 / 0

    results = []
    with pytest.raises(error):
        results.extend(model.stream(source()))
    assert [x[0].numpy()[0, 0] for x in results] == [-number for number in range(20)]


def test_a_bad_index_spoils_only_its_own_result():
    network = Model()
    INDEXED["EMBEDDING_LOOKUP"](network, network.feed([1]))
    first, bad, last = litecl.Model(network.build()).stream(np.int32([[1], [9], [1]]))
    np.testing.assert_array_equal(first[0], last[0])
    with pytest.raises(litecl.LiteclError, match="EMBEDDING_LOOKUP"):
        bad[0].numpy()


def test_streams_feed_each_other_until_a_model_is_closed(model):
    twice = model.stream(model.stream(frames([])))
    assert [next(twice)[0].numpy()[0, 0] for _ in range(50)] == list(range(50))
    model.close()
    with pytest.raises(litecl.LiteclError, match="closed"):
        list(twice)


def test_frames_in_flight_at_a_timeout_are_repeated():
    network = tower()
    values, content = network.noise((9, 1, 24, 24, 4)), network.build()
    expected = [x[0].numpy() for x in litecl.Model(content, emulate="nvidia").stream(values)]
    with megakernels(polls=0), mock.patch.object(ring.Flight, "is_finished", return_value=False):
        model = litecl.Model(content, emulate="nvidia")
        with mock.patch.object(Results, "_is_finished", return_value=False):
            np.testing.assert_array_equal([x[0].numpy() for x in model.stream(values)], expected)


def test_shapes_and_kinds_of_input_may_change_in_a_stream(model):
    pinned = litecl.empty_pinned((1, 9000))
    pinned[:] = 5
    arrays = [np.full((n, 9000), n, np.float32) for n in (1, 1, 1, 2, 2, 2, 1)]
    items = [*arrays, pinned, litecl.Tensor(pinned), arrays[3][::2], pinned.astype(">f4")]
    for item, [result] in zip(items, model.stream(items), strict=True):
        np.testing.assert_array_equal(result, -np.asarray(item))
