"""Tests loops and branches that run inside their partition."""

from unittest import mock

import numpy as np
import pytest

import litecl
from litecl.compiler import loops
from litecl.delegate.partition import Partition
from litecl.errors import LimitExceeded
from litecl.plan import Weight
from support import environment
from support.builder import Model, Subgraph
from support.control_flow import extend, for_, if_, set_by_slices, set_by_update, while_
from support.devices import skip_unless_runnable
from support.layers import add, binary, conv, dense, weights
from support.oracle import TARGETS, Delegated, check, check_on_cpu, compile_only, reference_of, run

APPENDS = {"update": set_by_update, "slices": set_by_slices, "extend": extend}


@pytest.fixture(params=["one group", "several launches of one group", "launches"])
def way(request, monkeypatch):
    """Makes small loops run in each of the ways in which larger ones do."""
    if request.param == "launches":
        monkeypatch.setattr(loops, "_MOST_WORK_IN_A_GROUP", 0)
    elif request.param != "one group":
        monkeypatch.setattr(loops, "_MOST_WORK_IN_A_LAUNCH", 100_000)
    return request.param


def whole(model, **options):
    delegated = check(model, fallback="error", **options)
    assert [len(x.partitions) for x in delegated.reports if x.partitions] == [1]
    return delegated


def rnn(model, steps, append, count=None):
    """Adds a recurrent layer that keeps the result of each step."""

    def turn(body, i, xs, h, rows):
        drive = dense(body, body.op("GATHER", xs, i, axis=0, shape=(1, 5)), weights(body, (8, 5)))
        h = body.op("TANH", add(body, dense(body, h, weights(body, (8, 8))), drive), shape=(1, 8))
        return xs, h, append(body, rows, i, h)

    rows = model.noise((2 if append is extend else steps, 8))
    given = model.input((steps, 1, 5)), np.zeros((1, 8), np.float32), rows
    model.output(*for_(model, steps if count is None else count, turn, *given)[1:])
    return model


def halving(graph, x):
    """Adds a loop that halves `x` until it is small, and returns it and the number of turns."""
    return while_(
        graph,
        lambda test, x, _: test.op(
            "GREATER", test.op("REDUCE_MAX", x, [0], keep_dims=False), 1.0, dtype="bool"
        ),
        lambda body, x, n: [binary(body, "MUL", x, 0.5), add(body, n, 1)],
        x,
        0,
    )


@pytest.mark.parametrize("append", APPENDS)
def test_a_recurrent_layer_appends_in_any_way(append, way):
    model = rnn(Model(), 6, APPENDS[append])
    [plan] = whole(model, then=[[model.noise((6, 1, 5))]]).plans
    assert bool(plan.repeats) == (way != "one group")


@pytest.mark.parametrize("options", [TARGETS["nvidia"], "pocl"])
def test_a_loop_runs_as_on_other_devices(options):
    whole(rnn(Model(), 6, set_by_slices), **(environment.on_pocl() if options == "pocl" else options))


def test_a_body_may_keep_its_tensors_in_images(way):
    def turn(body, _, x):
        return [body.op("TANH", conv(body, conv(body, x, (8, 3, 3, 4)), (4, 1, 1, 8)))]

    model = Model()
    for_(model, 3, turn, conv(model, model.input((1, 4, 4, 4)), (4, 1, 1, 4)))
    options = {"emulate": "adreno-740", "precision": "mixed", "storage": "texture_2d"}
    skip_unless_runnable(model.build(), **options)
    [plan] = whole(model, **options).plans
    assert ("texture_2d" in plan.storages) == (way == "launches")


@pytest.mark.parametrize("append", APPENDS)
def test_neither_source_nor_weights_grow_with_the_count(append):
    short, long = (
        compile_only(rnn(Model(), n, APPENDS[append]), emulate="nvidia").plans[0] for n in (64, 2048)
    )
    assert len(long.source) < 1.2 * len(short.source)
    assert len(long.launches) == len(short.launches)
    assert sum(isinstance(x, Weight) and x.tensor.size == 64 for x in long.arguments) == 1


@pytest.mark.parametrize("append", [set_by_update, set_by_slices])
def test_the_count_may_be_an_input(append, way):
    model = Model()
    rnn(model, 6, append, model.feed(4))
    whole(model, then=[[np.int32(count), model.values[1]] for count in (0, 1, 6)])


def test_the_count_may_follow_from_a_shape():
    model = Model()
    xs = model.input((3, 4), shapeSignature=[-1, 4])
    count = model.op("GATHER", model.op("SHAPE", xs, dtype="int32", out_type="INT32"), 0, axis=0, shape=())

    def turn(body, i, xs, y):
        return [xs, add(body, body.op("TANH", y), body.op("GATHER", xs, i, axis=0))]

    model.output(for_(model, count, turn, xs, model.noise((4,)))[1])
    whole(model, then=[[model.noise((steps, 4))] for steps in (1, 7, 0, 6)])


def test_a_condition_may_depend_on_data(way):
    model = Model()
    halving(model, model.feed([3.0, 40.0]))
    later = [[np.float32(x)] for x in ([0, 1], [1e30, 2], [1.5, 0])]
    whole(model, then=later)
    ours, reference = litecl.Model(model.build()), reference_of(model.build())
    for values, results in zip(later, ours.stream(x for [x] in later), strict=True):
        np.testing.assert_equal(list(map(np.asarray, results)), run(reference, values))


def test_a_launch_of_a_loop_with_no_bound_has_a_bounded_number_of_turns():
    model = Model()
    halving(model, model.feed([3.0, 40.0]))
    [plan] = compile_only(model).plans
    [repeat] = plan.repeats
    assert repeat.guard and repeat.stop == repeat.first + 1
    assert max(x for x in plan.launches[repeat.first].arguments if isinstance(x, int)) < 100_000


def test_loops_nest_and_follow_each_other(way):
    def outer(body, _, x):
        [y] = for_(body, 3, lambda inner, _, y: [add(inner, y, x.shape[0] * 1.0)], x)
        return [binary(body, "MUL", halving(body, y)[0], 3.0)]

    def counted(body, _, x):
        return for_(body, 2, lambda inner, _, y: [inner.op("SIN", y)], add(body, x, x))

    model = Model()
    [x] = for_(model, 4, outer, model.input((3,)))
    add(model, for_(model, 3, counted, x)[0], for_(model, 2, counted, x)[0])
    whole(model)


def test_what_a_loop_calls_is_not_reported_as_declined_wherever_it_is_in_the_file():
    model = Model()
    model.op("NEG", model.input((3,)))
    part = model.subgraph()
    part.op("TANH", part.input((3,)))
    other = Subgraph(model, None)
    for_(other, 2, lambda body, _, x: body.composite(part, x), other.input((3,)))
    other.index = len(model._subgraphs)  # after the subgraphs that it calls
    model._subgraphs.append(other)
    model.signature("other", other)
    model.signature("first", model)
    delegated = check(model, fallback="error")
    assert [len(x.partitions) for x in delegated.reports] == [1, 0, 0, 0, 1]


def test_a_body_with_much_work_is_launched_for_each_turn():
    model = Model()
    for_(
        model,
        3,
        lambda body, _, x: [body.op("TANH", conv(body, x, (32, 3, 3, 32)))],
        model.input((1, 16, 16, 32)),
    )
    [plan] = whole(model).plans
    assert [x.times for x in plan.repeats] == [3]


def test_an_update_does_not_overwrite_what_the_turn_still_reads():
    def turn(body, i, rows, other, total):
        updated = set_by_update(body, rows, i, body.op("SUM", other, [0], keep_dims=True))
        return (
            set_by_update(body, other, i, total),
            updated,
            add(body, total, body.op("SUM", rows, [0], keep_dims=True)),
        )

    model = Model()
    for_(model, 4, turn, model.input((4, 3)), model.input((4, 3)), model.input((1, 3)))
    whole(model)


def test_a_short_loop_whose_shapes_change_is_unrolled():
    model = Model()
    for_(
        model,
        3,
        lambda body, _, x: [body.op("CONCATENATION", x, body.op("TANH", x), axis=0)],
        model.input((2,)),
    )
    [plan] = whole(model).plans
    assert not plan.repeats


def test_slices_that_leave_out_other_rows_are_no_update():
    def shifted(graph, rows, i, row):
        head = graph.op("SLICE", rows, [1, 0], graph.op("PACK", i, -1, axis=0, values_count=2))
        tail = graph.op(
            "SLICE", rows, graph.op("PACK", add(graph, i, 1), 0, axis=0, values_count=2), [-1, -1]
        )
        return graph.op("CONCATENATION", head, row, tail, axis=0)

    whole(rnn(Model(), 4, shifted))


def test_a_bad_index_in_a_turn_fails_the_invoke_and_ends_the_loop(way):
    model = Model()
    table = np.int32([1, 2, 3, 4, 0, 7])
    while_(
        model,
        lambda test, i: test.op("NOT_EQUAL", i, 0, dtype="bool"),
        lambda body, i: body.op("GATHER", table, i, axis=0, shape=()),
        model.feed(1),
    )
    delegated = whole(model)
    with pytest.raises(RuntimeError, match=r"GATHER .* out of range"):
        delegated.run([np.int32(5)])  # whose clamped successors never reach 0
    assert delegated.run(model.values) == [0]


def test_a_counter_that_leaves_its_range_is_declined():
    assert "out of range" in Delegated(rnn(Model(), 3, set_by_update, 4).build(False)).declined[0].reason


def framing(count, begin, end, stride=1, **fields):
    """Returns a model whose loop sums `x[:, a * i + b : c * i + d : stride]`, given (a, b) and (c, d)."""

    def turn(body, i, x, total):
        places = (add(body, binary(body, "MUL", i, scale), shift) for scale, shift in (begin, end))
        bounds = [body.op("PACK", 0, place, axis=0, values_count=2, shape=(2,)) for place in places]
        frame = body.op("STRIDED_SLICE", x, *bounds, [1, stride], begin_mask=1, end_mask=1)
        sums = body.op("SUM", body.op("TANH", frame), [1], keep_dims=False, shape=(3,))
        return x, add(body, binary(body, "MUL", total, 0.9), sums)

    model = Model()
    given = model.input((3, 200), **fields), np.zeros(3, np.float32)
    model.output(for_(model, count or model.feed(60), turn, *given)[1])
    return model


@pytest.mark.parametrize(
    "window", [(60, (1, 0), (1, 1)), (49, (4, 0), (4, 8)), (60, (-3, 190), (-3, 197), 3)]
)
def test_a_window_moves_with_the_turns(window, way):
    whole(framing(*window))


@pytest.mark.parametrize(
    "model",
    [
        lambda: framing(50, (4, 0), (4, 8)),  # the last is cut short
        lambda: framing(60, (1, 0), (2, 1)),
        lambda: framing(60, (1, -5), (1, -2)),  # from the end, and then empty
        lambda: framing(None, (4, 0), (4, 8)),
        lambda: framing(60, (1, 0), (1, 1), shapeSignature=[3, -1]),
    ],
    ids=["short", "growing", "negative", "unknown count", "free axis"],
)
def test_a_window_that_could_change_its_length_leaves_the_loop_to_the_host(model):
    model = model()
    delegated = Delegated(model.build())
    assert [x.operator for x in delegated.reports[0].refusals] == ["WHILE"]
    expected = run(reference_of(model.build()), model.values)
    np.testing.assert_allclose(delegated.run(model.values), expected, atol=1e-4)


def test_a_window_is_judged_only_by_turns_that_happen():
    def turn(body, i, x, total):
        begin = body.op("RESHAPE", body.op("POW", 2, add(body, i, -1), shape=()), [1], shape=(1,))
        window = body.op("STRIDED_SLICE", x, begin, add(body, begin, 4), [1], begin_mask=0, shape=(4,))
        for _ in range(50):  # too long to unroll
            total = body.op("TANH", total)
        return add(body, i, 1), x, add(body, total, window)

    model = Model()
    while_(
        model,
        lambda test, i, *_: test.op("LESS", i, 7, dtype="bool"),
        turn,
        1,
        model.input((40,)),
        model.input((4,)),
    )
    whole(model)


def test_a_counter_with_a_negative_exponent_is_declined():
    model = Model()
    while_(
        model,
        lambda test, i: test.op("LESS", i, 7, dtype="bool"),
        lambda body, i: body.op("POW", 2, add(body, i, -1), shape=()),
        0,
    )
    assert "exponent is negative" in Delegated(model.build(False)).declined[0].reason


def test_a_short_last_window_is_declined_behind_a_free_axis_too():
    def turn(body, i, x, total):
        begin = body.op("RESHAPE", i, [1], shape=(1,))
        window = body.op("STRIDED_SLICE", x, begin, add(body, begin, 4), [1], begin_mask=0)
        return x, add(body, total, body.op("SUM", window, [0], keep_dims=False, shape=()))

    model = Model()
    x = model.op("MEAN", model.input((1, 60), shapeSignature=[-1, 60]), [0], keep_dims=False, shape=(60,))
    for_(model, 60, turn, x, 0.0)
    assert [x.operator for x in Delegated(model.build()).reports[0].refusals] == ["WHILE"]


def test_a_loop_of_no_turns_needs_no_body_that_suits_its_shapes():
    def turn(body, i, xs, total):
        place = body.op("RESHAPE", i, [1], shape=(1,))
        return xs, add(
            body, total, body.op("STRIDED_SLICE", xs, place, place, [1], shrink_axis_mask=1, shape=(4,))
        )

    model = Model()
    xs = model.input((3, 4), shapeSignature=[-1, 4])
    count = model.op("GATHER", model.op("SHAPE", xs, dtype="int32", out_type="INT32"), 0, axis=0)
    model.output(model.op("NEG", for_(model, count, turn, xs, model.input((4,)))[1]))
    whole(model, then=[[np.zeros((0, 4), np.float32), model.values[1]]])


def test_a_condition_may_be_a_carried_flag_and_a_branch_may_be_empty():
    model = Model()
    x = model.feed([5.0])

    def turn(body, _, x):
        return [body.op("LESS", x, 9.0, dtype="bool"), add(body, x, 1.0)]

    _, y = while_(model, lambda _, flag, x: flag, turn, [True], x)
    if_(model, model.op("LESS", x, 7.0, dtype="bool"), lambda _, y: y, lambda other, y: other.op("NEG", y), y)
    whole(model, then=[[np.float32([20])]])


def test_a_known_condition_leaves_one_branch():
    model = Model()
    if_(
        model,
        False,
        lambda then, x: conv(then, x, (3, 1, 1, 3)),
        lambda other, x: other.op("NEG", x),
        model.input((1, 2, 2, 3)),
    )
    assert [x.kernel for x in whole(model).steps] == ["map"]


def test_a_branch_that_is_not_taken_neither_fails_nor_loops():
    def risky(then, i, x):
        return halving(then, add(then, x, then.op("GATHER", [1.0, 2.0], i, axis=0)))[0]

    for then in (risky, lambda then, i, x: add(then, x, then.op("GATHER", [1.0, 2.0], i, axis=0))):
        model = Model()
        if_(
            model,
            model.feed(True),
            then,
            lambda other, _, x: other.op("NEG", x),
            model.feed(1),
            model.feed([9.0]),
        )
        delegated = whole(model, then=[[np.bool_(False), np.int32(5), np.float32([np.inf])]])
        with pytest.raises(RuntimeError, match="out of range"):
            delegated.run([np.bool_(True), np.int32(5), np.float32([1])])


def test_costly_branches_run_only_when_they_are_taken():
    model = Model()

    def costly(branch, x):
        return conv(branch, x, (64, 3, 3, 32))

    if_(model, model.feed(True), costly, costly, model.input((1, 16, 16, 32)))
    [plan] = whole(model, then=[[np.bool_(False), model.values[1]]]).plans
    assert [(x.times, bool(x.guard)) for x in plan.repeats] == [(0, True)] * 2


def test_loops_and_branches_fall_back_to_the_cpu():
    model = Model()
    rnn(model, 4, set_by_slices)

    def negated(branch, x):
        return branch.op("NEG", x)

    model.output(
        *if_(model, model.feed(False), negated, lambda other, x: halving(other, x)[0], model.feed([9.0]))
    )
    with mock.patch.object(Partition, "_executable_for", side_effect=LimitExceeded("too large")):
        check_on_cpu(model)


@pytest.mark.parametrize("is_bounded", [True, False])
def test_a_plan_with_loops_is_stored_and_tuned(is_bounded, stored_plans, tmp_path):
    model = Model()
    if is_bounded:
        rnn(model, 3, set_by_update)
    else:
        halving(model, model.feed([3.0, 40.0]))
    first = whole(model, cache_dir=tmp_path, tuning="full")
    with mock.patch("litecl.engine.compile_graph", side_effect=AssertionError):
        assert whole(model, cache_dir=tmp_path, tuning="full").plans[0].repeats == first.plans[0].repeats
