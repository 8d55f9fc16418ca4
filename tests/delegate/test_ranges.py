"""Tests plans that serve a range of shapes. A larger input of NaNs first fills each one's padding."""

from unittest import mock

import numpy as np
import pytest

import litecl
from cases.shapes import shape_of
from litecl import engine
from litecl.delegate import shapes as shape_cache
from litecl.devtools.accuracy import FP32_BOUND, relative_error
from litecl.runtime import agreement
from litecl.runtime.allocation import Memory
from support import zoo
from support.builder import Model, Quantization
from support.graphs import attention, attention_inputs
from support.layers import add, attend, bottleneck, conv, layer_norm, pool, strided_slice, weights
from support.oracle import TARGETS, Delegated, check, reference_of, run
from support.transfers import MIRRORS, megakernels, mirrored

ALL = slice(None)


def prepared(delegated):
    [partition] = delegated.reports[0].partitions.values()
    return partition.prepared


def assert_ranged(model, input_sets, **options):
    """Asserts that each set runs in a range and gives the oracle's results. Returns the Delegated."""
    delegated, oracle = check(model, **options), reference_of(model.build())
    for values in input_sets:
        longer = np.where(np.not_equal(values[0].shape, model.values[0].shape), 1, 0)
        if len(values) == 1 and values[0].dtype.kind == "f":
            delegated.run([np.full(values[0].shape + longer, np.nan, np.float32)])
        assert max(map(relative_error, delegated.run(values), run(oracle, values))) <= FP32_BOUND
        assert prepared(delegated).shaped.padding
    delegated.assert_delegated()
    return delegated


def _length(model, x):
    return strided_slice(model, shape_of(model, x), (1,))


SEQUENCES = {  # functions of a model and of [2, length, 4]
    "mean": lambda m, x: m.op("MEAN", x, [1], keep_dims=False),
    "product": lambda m, x: m.op("REDUCE_PROD", x, [0, 1], keep_dims=False),
    "maximum of negatives": lambda m, x: m.op(
        "REDUCE_MAX", m.op("NEG", m.op("ABS", x)), [1, 2], keep_dims=True
    ),
    "arg min": lambda m, x: m.op("ARG_MIN", x, [1], dtype="int32", output_type="INT32"),
    "softmax": lambda m, x: m.op("SOFTMAX", m.op("TRANSPOSE", x, [0, 2, 1]), beta=0.5),
    "normalisation": lambda m, x: layer_norm(m, x, (1,)),
    "contraction": lambda m, x: m.op("BATCH_MATMUL", x, x, adj_x=True),
    "attention": lambda m, x: attend(m, x, x, x),
    "running sum from the end": lambda m, x: m.op("CUMSUM", x, 1, reverse=True),
    "last element": lambda m, x: m.op("TANH", strided_slice(m, x, (ALL, -1))),
    "differences": lambda m, x: add(m, *(strided_slice(m, x, (ALL, y)) for y in (slice(1, None), slice(-1)))),
    "every other from the end": lambda m, x: strided_slice(m, x, (ALL, slice(None, None, -2))),
    "joined": lambda m, x: m.op("CONCATENATION", x, m.noise((2, 3, 4)), m.op("NEG", x), axis=1),
    "border": lambda m, x: m.op("PADV2", x, [[0, 0], [2, 3], [0, 1]], 7.0),
    "mirror": lambda m, x: m.op("MIRROR_PAD", x, [[0, 0], [2, 1], [1, 0]], mode="REFLECT"),
    "flattened and sliced": lambda m, x: strided_slice(m, m.op("RESHAPE", x, [-1, 4]), (slice(2, -1),)),
    "length as a number": lambda m, x: add(m, x, m.op("CAST", _length(m, x), dtype="float32")),
    "table of positions": lambda m, x: add(
        m, x, m.op("SLICE", m.noise((21, 4)), [0, 0], m.op("PACK", _length(m, x), 4, axis=0, values_count=2))
    ),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", SEQUENCES)
def test_padding_along_a_sequence_never_leaks(name, target):
    model = Model()
    model.output(SEQUENCES[name](model, model.input((2, 6, 4))))
    assert_ranged(model, [[model.noise((2, n, 4))] for n in (20, 13, 3)], **TARGETS[target])


def segmenter():
    model = Model()
    x = conv(model, model.input((1, 6, 6, 3)), (8, 3, 3, 3), stride=(2, 2))
    y = pool(model, "AVERAGE_POOL_2D", bottleneck(model, x, (8, 16, 8)), (3, 3), (2, 2))
    size = strided_slice(model, shape_of(model, x), (slice(1, 3),))
    y = model.op("RESIZE_BILINEAR", pool(model, "MAX_POOL_2D", y, (3, 3)), size, half_pixel_centers=True)
    model.output(layer_norm(model, add(model, x, y), (1, 2)))
    return model


@pytest.mark.parametrize("target", TARGETS)
def test_pictures_of_any_size_keep_their_borders(target):
    model, sizes = segmenter(), [(2, 29, 17), (3, 22, 27), (2, 9, 30)]
    assert_ranged(model, [[model.noise((*size, 3))] for size in sizes], **TARGETS[target])


def test_padding_stays_out_of_a_method_that_mixes_neighbouring_windows():
    model = Model()
    conv(model, model.input((1, 9, 9, 64)), (64, 3, 3, 64), padding="VALID")
    delegated = assert_ranged(
        model, [[model.noise((1, n, n, 64))] for n in (31, 27)], emulate="mali-g610", storage="buffer"
    )
    assert delegated.steps[-1].kernel == "winograd()"


@pytest.mark.parametrize("target", TARGETS)
def test_batch_and_length_vary_together_under_a_causal_mask(target):
    input_sets = [attention_inputs(*shape) for shape in [(3, 17), (2, 9), (4, 32)]]
    assert_ranged(attention(), input_sets, **TARGETS[target])


def test_a_cache_and_its_mask_may_differ_by_a_constant():
    model = Model()
    joined = model.op("CONCATENATION", model.input((5, 4)), model.input((1, 4)), axis=0)
    model.op("SUM", add(model, joined, model.input((6, 1))), [0], keep_dims=False)
    assert_ranged(model, [[model.noise(x) for x in ((n, 4), (1, 4), (n + 1, 1))] for n in (20, 9)])


def test_a_quantised_border_is_the_zero_point():
    model, steps = Model(), Quantization(0.1, 9)
    x = model.input((1, 5, 5, 4), "int8", quantization=steps)
    model.op("PAD", x, [[0, 0], [1, 2], [1, 2], [0, 0]], quantization=steps)
    sets = [[np.full((1, *size, 4), value, np.int8)] for size, value in [((12, 12), 99), ((9, 7), -50)]]
    assert_ranged(model, sets)


def test_a_bad_index_fails_only_while_it_is_in_use():
    model = Model()
    model.op("GATHER", model.noise((5, 3)), model.feed(np.zeros(2, np.int32)), axis=0, dtype="float32")
    delegated = check(model)
    with pytest.raises(RuntimeError, match="out of range"):
        delegated.run([np.int32([0, 1, 2, 3, 99])])
    assert delegated.run([np.int32([4, 1, 2])])[0].shape == (3, 3)


def test_a_graph_that_takes_no_padding_gets_a_plan_for_each_shape():
    model = Model()
    model.op(
        "TANH",
        model.op(
            "RESHAPE", model.op("TRANSPOSE", model.op("RESHAPE", model.input((4,)), [2, -1]), [1, 0]), [-1]
        ),
    )
    assert not prepared(check(model, then=[[model.noise((n,))] for n in (10, 6)])).shaped.padding


def test_any_length_of_a_real_encoder_takes_few_plans(tmp_path):
    content = zoo.model_path("encoder_any_length_f32", tmp_path).read_bytes()
    model, oracle, random = (
        litecl.Model(content, fallback="error"),
        reference_of(content),
        np.random.default_rng(0),
    )
    with mock.patch.object(engine, "compile_graph", wraps=engine.compile_graph) as compile_graph:
        for length in random.integers(2, 65, 40):
            tokens = random.integers(0, 100, (1, length), np.int32)
            assert relative_error(model.run(tokens)[0].numpy(), run(oracle, [tokens])[0]) <= FP32_BOUND
    assert compile_graph.call_count == 3


@pytest.mark.parametrize("target", TARGETS)
def test_a_real_encoder_keeps_its_specialised_plan_while_other_lengths_come(target, tmp_path):
    content = zoo.model_path("encoder_any_length_f32", tmp_path).read_bytes()
    delegated = Delegated(content, compile_workers=1, **TARGETS[target])
    first, other, staying = ([np.arange(length, dtype=np.int32)[None]] for length in (20, 25, 9))
    *_, expected = map(delegated.run, (first, other, staying))
    litecl.wait_for_builds(delegated.delegate)
    with mock.patch.object(Memory, "__init__", side_effect=AssertionError):
        np.testing.assert_equal(list(map(delegated.run, (staying, other, staying)))[::2], [expected] * 2)
    assert prepared(delegated)._specialised


def test_a_megakernel_is_specialised_as_a_megakernel(tmp_path):
    content = zoo.model_path("encoder_any_length_f32", tmp_path).read_bytes()
    delegated = Delegated(content, compile_workers=1, emulate="nvidia")
    with mock.patch.object(engine, "compile_specialised", return_value=None) as asked:
        for length in (50, 60, 33):
            delegated.run([np.zeros((1, length), np.int32)])
        litecl.wait_for_builds(delegated.delegate)
    *settings, _, padded, _ = asked.call_args.args
    assert engine.compile_specialised(*settings, engine.Merging.MEGAKERNEL, padded).counters


@pytest.mark.parametrize(("axes", "specialised"), [([0, 1, 2], False), ([1], True)])
def test_a_sum_is_specialised_only_if_no_padding_lies_among_its_terms(axes, specialised):
    model = Model()
    model.op("SUM", model.op("SQUARE", model.input((2, 3, 4))), axes, keep_dims=False)
    input_sets = [[model.noise((2, 90, 4))] for _ in range(9)]
    delegated = check(model, compile_workers=1, emulate="nvidia")
    expected = list(map(delegated.run, input_sets))
    with mock.patch.object(agreement, "same_bits", return_value=True):
        litecl.wait_for_builds(delegated.delegate)
    np.testing.assert_equal(list(map(delegated.run, input_sets)), expected)
    assert bool(prepared(delegated)._specialised) == specialised


def test_a_border_or_a_table_that_vanishes_at_even_sizes_is_no_obstacle():
    model = Model()
    x = pool(model, "MAX_POOL_2D", model.input((1, 6, 6, 3)), (2, 2), (2, 2))
    size = strided_slice(model, shape_of(model, model.inputs[0]), (slice(1, 3),))
    model.op("RESIZE_NEAREST_NEIGHBOR", x, size)
    assert_ranged(model, [[model.noise((1, *size, 3))] for size in [(29, 17), (20, 27), (12, 12)]])


def two_outputs():
    model = Model()
    x = model.op(
        "FULLY_CONNECTED",
        model.input((2, 3, 64), shapeSignature=[-1, -1, 64]),
        weights(model, (96, 64)),
        None,
        keep_num_dims=True,
    )
    for _ in range(2):
        x = layer_norm(model, attend(model, x, x, x))
    model.output(x, model.op("MEAN", x, [1], keep_dims=False))
    return model


@pytest.mark.parametrize("way", MIRRORS)
@pytest.mark.parametrize("batch", [1, 2], ids=["dense", "strided"])
def test_every_path_gives_the_same_bits(batch, way):
    model = two_outputs()
    input_sets = [[model.noise((batch, n, 64))] for n in (3, 250, 200, 256, 5)]
    with mirrored(way):
        stock, opened = Delegated(model.build()), litecl.Model(model.build())
        expected = list(map(stock.run, input_sets))
    np.testing.assert_allclose(expected[2][0], run(reference_of(model.build()), input_sets[2])[0], atol=1e-4)
    resident = [tuple(map(litecl.Tensor, values)) for values in input_sets]
    for results in (map(opened.run, input_sets), opened.stream(input_sets), opened.stream(resident)):
        np.testing.assert_equal([list(map(np.asarray, x)) for x in results], expected)


def test_post_processing_follows_the_range():
    model = Model()
    model.op("NEG", model.input((1, 3, 7), shapeSignature=[1, -1, 7]))
    opened = litecl.Model(model.build(), postprocess=litecl.ArgMax(1))
    with mock.patch.object(engine, "compile_graph", wraps=engine.compile_graph) as compile_graph:
        for x in (model.noise((1, n, 7)) for n in (3, 30, 20, 9, 4)):
            np.testing.assert_array_equal(opened.run(x)[0], x.argmin(1))
    assert compile_graph.call_count == 4


@pytest.mark.parametrize("target", TARGETS)
def test_a_shape_that_stays_gets_a_plan_of_its_own_with_the_same_bits(target, monkeypatch):
    monkeypatch.setattr(shape_cache, "RUNS_THAT_MAKE_A_STAY", 3)
    model, options = two_outputs(), {"compile_workers": 1, **TARGETS[target]}
    values = [model.noise((2, 27, 64))]
    delegated, opened = check(model, **options), litecl.Model(model.build(), **options)
    opened.run(model.values)
    expected = delegated.run(values)
    for owner, call in ((delegated.delegate, delegated.run), (opened, opened.run)):
        for _ in range(2):
            for _ in range(3):
                np.testing.assert_equal(list(map(np.asarray, call(values))), expected)
            assert litecl.wait_for_builds(owner)
    assert prepared(delegated)._specialised.plan.inputs == (values[0].nbytes,)
    assert type(opened._runners[None].last.work).__name__ == "SpecialisedWork"
    np.testing.assert_equal(delegated.run(model.values), check(model, **options).run(model.values))


def test_a_specialised_plan_with_other_bits_is_not_used():
    model = two_outputs()
    delegated = check(model, then=[values := [model.noise((2, 27, 64))]], compile_workers=1)
    with mock.patch.object(agreement, "same_bits", return_value=False) as compared:
        litecl.wait_for_builds(delegated.delegate)
    delegated.run(values)
    assert compared.called and not prepared(delegated)._specialised


def test_a_range_survives_a_megakernels_timeout(caplog):
    model = two_outputs()
    input_sets = [model.values, [model.noise((2, 27, 64))], [model.noise((2, 9, 64))]]
    expected = list(map(Delegated(model.build(), emulate="nvidia").run, input_sets))
    with megakernels(polls=0):
        stock, opened = (
            Delegated(model.build(), emulate="nvidia"),
            litecl.Model(model.build(), emulate="nvidia"),
        )
        for call in (stock.run, opened.run):
            np.testing.assert_equal([list(map(np.asarray, call(x))) for x in input_sets], expected)
    assert caplog.text.count("now runs as separate launches") == 4
