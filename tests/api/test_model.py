"""Tests `Model.run` and its results against the stock interpreter with the delegate."""

import gc
import logging
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pyopencl as cl
import pytest

import litecl
from cases.recurrent import lstm
from litecl import engine
from litecl.errors import OutOfMemory
from litecl.runtime import submission
from support import environment, zoo
from support.builder import Model, Quantization
from support.devices import emulating
from support.graphs import INDEXED, classifier, one_node, tower
from support.layers import add, on_cpu
from support.oracle import TARGETS, Delegated
from support.process import run_python
from support.transfers import megakernels


def assert_same(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(np.asarray(result), wanted, strict=True)


def assert_all_paths_agree(content, input_sets, **options):
    stock, model = Delegated(content, **options), litecl.Model(content, **options)
    expected = [stock.run(values) for values in input_sets]
    for way in (
        map(model.run, input_sets),
        model.stream(input_sets),
        model.stream(map(resident, input_sets)),
    ):
        model.reset_state()
        for results, wanted in zip(list(way), expected, strict=True):
            assert_same(results, wanted)
    return model


def resident(values):
    return tuple(map(litecl.Tensor, values))


@pytest.mark.parametrize(
    ("name", "precision"),
    [("face_det_short_f16", "fp16"), ("tiny_kws_dr", "fp32"), ("mnist_lstm_f32", "fp32")],
)
def test_all_paths_give_the_same_bits_on_a_real_model(name, precision, tmp_path):
    path = zoo.model_path(name, tmp_path)
    input_sets = [zoo.inputs_for(path, photo) for photo in ("astronaut.jpg", "chelsea.png")]
    assert_all_paths_agree(path.read_bytes(), input_sets * 2, precision=precision)


def test_megakernels_side_by_side_give_the_same_bits():
    network = tower()
    with megakernels():
        assert_all_paths_agree(
            network.build(), [[network.noise((1, 24, 24, 4))] for _ in range(9)], emulate="nvidia"
        )


def partly_delegated(model):
    model.op("TANH", on_cpu(model, model.op("NEG", model.input((3, 5)))))


def with_state(model):
    lstm(model, "LSTM", model.input((3, 5)), 3, 7)


def with_outputs_that_need_no_work(model):
    x = model.input((3, 5))
    y = model.op("NEG", x)
    model.output(y, x, y, model.op("SHAPE", y, dtype="int32", out_type="INT32"))


def with_only_shapes(model):
    model.op("SHAPE", model.input((3, 5)), dtype="int32", out_type="INT32")


def with_scalars_empties_and_an_unused_input(model):
    model.input((2,))
    model.output(model.op("NEG", model.input(())), model.op("NEG", model.input((0, 3))))


def with_large_and_small_tensors(model):
    for length in (3, 400_000, 20_000, 5):
        model.op("NEG", model.input((length,)))


@pytest.mark.parametrize(
    "build",
    [
        partly_delegated,
        with_state,
        with_outputs_that_need_no_work,
        with_only_shapes,
        with_scalars_empties_and_an_unused_input,
        with_large_and_small_tensors,
    ],
)
def test_any_model_works(build):
    build(network := Model())
    assert_all_paths_agree(
        network.build(), [[network.noise(x.shape) for x in network.values] for _ in range(3)]
    )


def test_new_shapes_need_no_resize_and_old_ones_no_compiling():
    network = Model()
    network.op("TANH", network.input((2, 5), shapeSignature=[-1, 5]))
    model = assert_all_paths_agree(network.build(), [[network.noise((n, 5))] for n in (2, 7, 0, 2)])
    assert model.inputs[0].shape == (None, 5)
    with mock.patch.object(engine, "compile_graph", side_effect=AssertionError):
        assert model.run(network.noise((7, 5)))[0].shape == (7, 5)


def test_a_batch_of_one_may_grow_if_the_model_allows():
    network = classifier()
    assert_all_paths_agree(network.build(), [[network.noise((n, 9, 7, 3))] for n in (1, 3)])
    for shape in ([1, -1], [1, 6]):
        network = Model()
        network.op("RESHAPE", network.op("NEG", network.input((1, 2, 3))), shape)
        with pytest.raises(ValueError, match=r"batch of 1|\(1, 2, 3\)"):
            litecl.Model(network.build()).run(network.noise((2, 2, 3)))


@pytest.mark.parametrize("shape", [(), (1, 4)])
@pytest.mark.parametrize("last", [lambda _, x: x, on_cpu], ids=["whole", "partly delegated"])
def test_a_batch_that_an_output_would_lose_is_refused(shape, last):
    network = Model()
    axes = [0] if shape else [0, 1]
    last(network, network.op("REDUCE_MAX", network.input((1, 4)), axes, keep_dims=bool(shape)))
    with pytest.raises(ValueError, match="only a batch of 1"):
        litecl.Model(network.build()).run(network.noise((3, 4)))


def test_a_shape_past_the_devices_limits_runs_on_the_cpu():
    network = Model()
    network.op("NEG", network.input((1, 5)))
    with emulating("apple", max_allocation=1 << 16) as options:
        assert_all_paths_agree(network.build(), [[network.noise((n, 5))] for n in (1, 5000, 1)], **options)


def two_signatures():
    network = Model()
    add(network, network.input((3,), name="left"), network.input((3,), name="right"))
    second = network.subgraph()
    second.op("DEQUANTIZE", second.input((2,), "int8", quantization=Quantization(0.5, 1)), dtype="float32")
    network.signature("sum", network), network.signature("a dequantise", second)
    return network


def test_inputs_and_results_take_positions_and_names(tmp_path):
    (path := tmp_path / "é.tflite").write_bytes(two_signatures().build())
    model, (a, b) = litecl.Model(path), np.float32([[1, 2, 3], [4, 5, 6]])
    assert list(model.signatures) == ["sum", "a dequantise"] and model.inputs.keys() == ("x0", "x1")
    info = model.signatures["a dequantise"].inputs["x0"]
    assert (info.name, info.shape, info.dtype, info.quantization) == ("x0", (2,), np.int8, (0.5, 1))
    for given in ((a, b), [a, b], {"x1": b, "x0": a}, {"left": a, 1: b}, (a, [4, 5, 6])):
        results = model.run(given)
        assert_same([results["y0"], results[-1], *dict(results).values()], [a + b] * 3)
    assert_same(model.run(np.int8([3, 1]), signature="a dequantise"), [np.float32([1, 0])])
    assert [x.partitions for x in litecl.report(model)] == [1, 1]


@pytest.mark.parametrize(
    ("given", "error", "words"),
    [
        (lambda a: a, ValueError, r"2 inputs \('x0', 'x1'\)"),
        (lambda a: {"x0": a, "y": a}, ValueError, "no input is named 'y'; the inputs are 'x0', 'x1'"),
        (lambda a: {"x0": a}, ValueError, "'x1' is missing"),
        (lambda a: {"x0": a, "left": a}, ValueError, "twice"),
        (lambda a: (a, a.astype(float)), TypeError, "'x1' .float32.* float64"),
        (lambda a: (a, a.astype("u1")), TypeError, "uint8"),
        (lambda a: (a, [0.1, 1, 2]), TypeError, "exactly"),
        (lambda a: (a, [2**24 + 1, 1, 2]), TypeError, "exactly"),
        (lambda a: (a, [2**60 + 1, 1.0, 2]), TypeError, "exactly"),
        (lambda a: (a, None), TypeError, "NoneType"),
        (lambda a: (a, [[1], [2, 3]]), ValueError, "must be an array"),
        (lambda a: (a, np.ma.masked_array(a)), TypeError, "mask"),
        (lambda a: (a, a[:2]), ValueError, r"shape \(3,\)\) cannot take shape \(2,\)"),
        (lambda a: (a, a[None]), ValueError, r"\(1, 3\)"),
        (lambda a: (a, litecl.Region(a, (0, 0), (1, 1))), TypeError, "Picture"),
    ],
)
def test_bad_input_is_refused_with_what_was_expected(given, error, words):
    with pytest.raises(error, match=words):
        litecl.Model(two_signatures().build()).run(given(np.ones(3, np.float32)))


def test_other_mistakes_are_named(tmp_path):
    model = litecl.Model(classifier().build())
    with pytest.raises(ValueError, match="channels last"):
        model.run(np.zeros((1, 3, 9, 7), np.float32))
    with pytest.raises(ValueError, match="lacks the batch axis"):
        model.run(np.zeros((9, 7, 3), np.float32))
    with pytest.raises(ValueError, match="no signature is named 'decode'"):
        model.stream([], signature="decode")
    with pytest.raises(FileNotFoundError):
        litecl.Model(tmp_path / "missing.tflite")
    for content in (b"", b"no model"):
        with pytest.raises(ValueError, match="cannot be loaded"):
            litecl.Model(content)
    with pytest.raises(ValueError, match="unknown option"):
        litecl.Model(one_node().build(), presicion="fp16")


def test_a_tensor_of_another_device_is_refused():
    network = one_node()
    theirs = litecl.Tensor(network.values[0], device=environment.pocl())
    with pytest.raises(ValueError, match="must be on device"):
        litecl.Model(network.build(), device=environment.intel()).run(theirs)


@pytest.mark.parametrize("rows", [3, 40_000])
def test_any_layout_works_and_an_array_may_be_overwritten_at_once(rows):
    network = Model()
    network.op("NEG", network.input((rows, 16)))
    model, [x] = litecl.Model(network.build()), network.values
    frozen, pinned = x.copy(), litecl.empty_pinned((2, *x.shape))
    frozen.flags.writeable, pinned[1] = False, x
    for given in (np.asfortranarray(x), x[::-1].copy()[::-1], x.astype(">f4"), frozen, pinned[1]):
        assert_same(model.run(given), [-x])
    scratch = x.copy()
    results = model.run(scratch)
    scratch[:] = 0
    assert_same(results, [-x])


@pytest.mark.parametrize("length", [5, 100_000])
def test_a_result_is_a_value_that_outlives_its_model(length):
    network = Model()
    network.op("NEG", network.input((length,)))
    with litecl.Model(network.build()) as model:
        tensors = [model.run(np.full(length, n, np.float32))[0] for n in range(40)]
        arrays = [np.asarray(model.run(np.full(length, n, np.float32))[0])[1:] for n in range(40)]
    assert all(
        (x == -n).all() and (np.asarray(y) == -n).all()
        for n, (x, y) in enumerate(zip(arrays, tensors, strict=True))
    )
    with pytest.raises(ValueError, match="WRITEABLE"):
        tensors[0].numpy().flags.writeable = True
    assert np.array(tensors[1]).flags.writeable and np.asarray(tensors[1], np.int8)[0] == -1
    with pytest.raises(TypeError, match=r"np\.asarray"):
        pickle.dumps(tensors[0])
    with pytest.raises(litecl.LiteclError, match="closed"):
        model.run(tensors[0])


def test_closing_frees_the_executables():
    network = one_node()
    model = litecl.Model(network.build())
    result = model.run(network.values)
    work = weakref.ref(model._runners[None].last.work)
    model.close()
    gc.collect()
    assert not work() and result[0].numpy().any()


def test_run_neither_waits_nor_copies_between_models():
    network = Model()
    network.output(network.op("TANH", x := network.input((3, 5))), network.op("NEG", x))
    first, second = litecl.Model(network.build()), litecl.Model(one_node().build())
    wanted = np.array(second.run(first.run(network.values)[1])[0])
    x, queue = litecl.Tensor(network.values[0]), first._lanes.of_thread().queue
    first._lanes.release_memory()
    cl.enqueue_barrier(queue, [gate := cl.UserEvent(queue.context)])
    try:
        with mock.patch.object(cl, "enqueue_copy", side_effect=AssertionError):
            results = second.run(first.run(x)[1])
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert_same(results, [wanted])


def test_a_chain_that_is_never_read_holds_only_a_few_runs():
    network = Model()
    add(network, network.input((4,)), 1.0)
    model, x = litecl.Model(network.build()), np.zeros(4, np.float32)
    for _ in range(2000):
        [x] = model.run(x)
    gc.collect()
    assert sum(type(y) is submission.Submission for y in gc.get_objects()) < 200
    assert (x.numpy() == 2000).all()


def test_reading_the_end_of_a_chain_visits_each_run_a_few_times():
    network, Submission = Model(), submission.Submission
    for _ in range(3):
        add(network, network.input((4,)), 1.0)
    model, runs = litecl.Model(network.build()), [np.zeros((3, 4), np.float32)] * 2
    for _ in range(10):
        runs.append(model.run((runs[-1][0], runs[-1][1], runs[-2][2])))
    with mock.patch.object(Submission, "_fetch", autospec=True, side_effect=Submission._fetch) as fetch:
        assert_same(runs[-1], np.float32([[10] * 4, [10] * 4, [5] * 4]))
    assert fetch.call_count < 100


def test_a_read_that_finds_no_room_can_be_tried_again():
    network = one_node()
    model = litecl.Model(network.build())
    wanted, [result] = np.array(model.run(network.values)[0]), model.run(network.values)
    full = mock.patch.object(model._lanes.host_pool, "take", side_effect=OutOfMemory("no room"))
    with full, pytest.raises(litecl.LiteclError, match="no room"):
        result.numpy()
    assert_same([result], [wanted])


def test_a_pinned_array_is_free_once_a_tensor_is_made_or_any_result_is_read():
    network = Model()
    y = network.op("NEG", network.input((1, 9000)))
    network.output(network.op("SHAPE", y, dtype="int32", out_type="INT32"), y)
    model, pinned = litecl.Model(network.build()), litecl.empty_pinned(np.array([1, 9000]))
    model.run(pinned)[1].wait()
    queue = model._lanes.of_thread().queue

    def read_the_shape():
        shape, negated = model.run(pinned)
        shape.numpy()
        return negated

    for use, wanted in ((lambda: litecl.Tensor(pinned), 1), (read_the_shape, -1)):
        pinned[:] = 1
        cl.enqueue_barrier(queue, [gate := cl.UserEvent(queue.context)])  # as if the device were busy
        threading.Timer(0.1, gate.set_status, [cl.command_execution_status.COMPLETE]).start()
        tensor = use()
        pinned[:] = 2
        assert (tensor.numpy() == wanted).all()
    with pytest.raises(litecl.LiteclError, match="limit"):
        litecl.empty_pinned((1 << 40, 1 << 40))


def test_a_bad_index_surfaces_where_it_or_a_later_result_is_read():
    network = Model()
    INDEXED["EMBEDDING_LOOKUP"](network, network.feed([1, 0, 2]))
    model, later = litecl.Model(network.build()), litecl.Model(one_node().build())
    [bad], [good] = (model.run(np.int32([1, index, 2])) for index in (9, 0))
    [early] = later.run(bad)
    for read in (early.numpy, bad.wait, bad.numpy, lambda: later.run(bad)[0].numpy()):
        with pytest.raises(litecl.LiteclError, match="EMBEDDING_LOOKUP"):
            read()
    assert good.numpy().any()


def test_waiting_for_the_latest_run_finds_a_bad_index_each_time():
    network = Model()
    INDEXED["EMBEDDING_LOOKUP"](network, network.feed([1, 0, 2]))
    model = litecl.Model(network.build())
    wanted = model.run(np.int32([1, 0, 2]))[0].numpy()
    [good] = model.run(np.int32([1, 0, 2]))
    good.wait()
    good.wait()
    [bad] = model.run(np.int32([1, 9, 2]))
    for read in (bad.wait, bad.wait, bad.numpy):
        with pytest.raises(litecl.LiteclError, match="EMBEDDING_LOOKUP"):
            read()
    assert_same([good], [wanted])


def test_after_a_timeout_a_run_and_those_that_read_it_are_repeated(caplog):
    network = tower()
    content, stock = network.build(), Delegated(network.build(), emulate="nvidia")
    wanted = stock.run(stock.run(stock.run(network.values)))
    with megakernels(polls=0), caplog.at_level(logging.WARNING, "litecl"):
        model = litecl.Model(content, emulate="nvidia", postprocess=None)
        middle = model.run(model.run(network.values))
        last, positions = (
            model.run(middle),
            litecl.Model(content, emulate="nvidia", postprocess=litecl.ArgMax()).run(middle),
        )
        assert_same(last, wanted)
        np.testing.assert_array_equal(positions[0], wanted[0].argmax(-1))
        assert_same(model.run(middle), wanted)
    assert caplog.text.count("gave up waiting") == 2


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("build", [partly_delegated, lambda m: m.op("TANH", m.op("NEG", m.input((3, 5))))])
def test_threads_share_a_model_and_each_others_tensors(build, target):
    build(network := Model())
    model, values = litecl.Model(network.build(), **TARGETS[target]), network.noise((200, 3, 5))
    with ThreadPoolExecutor(12) as pool:
        results = list(pool.map(lambda x: model.run(x)[0].numpy(), pool.map(model.run, values)))
    np.testing.assert_allclose(results, np.tanh(-np.tanh(-values)), atol=1e-5)


def test_exit_fork_and_ctrl_c_with_runs_in_flight():
    code = """
        import os, signal, numpy as np, litecl
        from support.graphs import tower

        network = tower(64)
        model, [x] = litecl.Model(network.build()), network.values
        wanted = np.asarray(model.run(model.run(x))[0])
        armed = caught = 0

        def interrupt(*_):
            global armed
            if armed:
                armed = False
                raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, interrupt)
        while caught < 200:
            out = None
            try:
                armed = True
                signal.setitimer(signal.ITIMER_REAL, 1e-5 * (caught + 1))
                while armed:
                    out = model.run(model.run(x))
                    assert np.array_equal(out[0], wanted)
            except KeyboardInterrupt:
                assert not out or np.array_equal(out[0], wanted)
            caught += 1

        pending, kept = model.run(x), wanted.copy()
        if not (child := os.fork()):
            try:
                pending[0].numpy()
            except litecl.LiteclError:
                raise SystemExit(not np.array_equal(wanted, kept))
            os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        frames = model.stream([x] * 99)
        next(frames), model.run(x)
    """
    assert "nanobind" not in run_python(code).stderr
