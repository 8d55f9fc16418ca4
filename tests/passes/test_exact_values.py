"""Ids, positions and angles keep their digits in half precision, and activations stay halves."""

import numpy as np
import pytest

from cases import CASES, model_of
from litecl.compiler import layers
from litecl.compiler.problems import problems_for
from litecl.compiler.selection import select
from litecl.ir.compute import Conv
from litecl.ir.elementwise import Map
from litecl.ir.tensor import topological
from litecl.options import parse_options
from litecl.passes.sensitivity import Sensitivity, sensitivity_of
from litecl.target.features import Merging
from litecl.target.profiles import PROFILES
from litecl.target.target import target_of
from support.builder import Model, Quantization
from support.devices import skip_unless_runnable
from support.layers import CPU_ONLY, add, binary, conv, depthwise, on_cpu, pool, weights
from support.oracle import check, compile_only, reference_of, run

DEVICES = ["none", "nvidia", "adreno-640"]
IDS = np.arange(24, dtype=np.int32) * 699_001 + 3  # the last needs all 24 bits
POSITIONS = np.arange(4001, 4017, dtype=np.int32).reshape(16, 1)
RATES = np.float32(10000 ** -(np.arange(8) / 8) * 0.9)


def stored(m, x):
    """Gives `x` a second reader, so that it goes through memory."""
    m.output(m.op("NEG", x))
    return x


def real(m, integers):
    return stored(m, m.op("CAST", m.feed(integers), dtype="float32"))


def scaled(m, x, factor=1.0):
    return stored(m, binary(m, "MUL", x, factor))


def dense(m, x, matrix):
    return m.op("FULLY_CONNECTED", x, matrix, keep_num_dims=False)


def one_hot(m, depth):
    return stored(m, m.op("ONE_HOT", m.integers(0, depth, (40,)), depth, 1.0, 0.0, dtype="float32", axis=-1))


def hidden(m, shape=(1, 8, 8, 16)):
    """Returns the activations of a second layer."""
    x = conv(m, m.input(shape), (shape[-1], 1, 1, shape[-1]), activation="RELU")
    return conv(m, x, (shape[-1], 1, 1, shape[-1]))


def exact_results(m):
    """Yields results that must equal the reference's."""
    floats = np.float32(IDS)
    yield m.op("CAST", real(m, IDS), dtype="int32")
    yield m.op("ABS", real(m, IDS.astype(np.int64)))
    yield binary(m, "SUB", scaled(m, m.feed(floats)), 3.0)
    yield m.op("ABS", stored(m, m.op("CUMSUM", real(m, np.full(300, 17, np.int32)), 0, exclusive=False)))
    yield m.op("ABS", stored(m, m.op("ABS", m.op("GATHER", floats, m.integers(0, 24, (9,)), axis=0))))
    yield m.op("ABS", scaled(m, dense(m, one_hot(m, 24), np.stack([floats, floats[::-1]] * 8))))
    yield m.op("ABS", scaled(m, dense(m, m.feed(np.eye(24, dtype=np.float32)), np.stack([floats] * 16))))
    near = np.float32(4096 + m.random.permutation(24))
    yield m.op("EQUAL", scaled(m, m.feed(near)), near[::-1] // 2 * 2, dtype="bool")
    yield m.op("ARG_MAX", scaled(m, m.feed(near)), 0, dtype="int32", output_type="INT32")
    yield m.op("BITCAST", scaled(m, m.input((24,))), dtype="int32")
    yield m.op("FLOOR_MOD", scaled(m, m.feed(near)), 7.0)
    for name in ("FLOOR", "CEIL", "ROUND"):
        yield m.op(name, scaled(m, m.feed(near), 0.25))
    scores = stored(m, m.op("TANH", m.input((24,))))
    detections = stored(m, m.op("ABS", m.op("CONCATENATION", scores, m.feed(floats), axis=0)))
    yield m.op("SLICE", detections, [24], [24])


def close_results(m):
    """Yields results that are useless if a half holds what leads to them."""
    yield m.op("SIN", scaled(m, real(m, POSITIONS), RATES))
    yield m.op("SIN", scaled(m, m.op("RANGE", 4001.0, 4017.0, 1.0), m.feed(RATES[:1])))
    rows = real(m, POSITIONS.reshape(1, 1, 16))
    yield m.op("COS", stored(m, m.op("BATCH_MATMUL", RATES.reshape(1, 8, 1), rows, adj_y=False)))
    points = m.feed(np.float32(m.random.uniform(0, 400, (32, 8))))
    features = stored(m, dense(m, scaled(m, points), weights(m, (32, 8))))
    yield m.op("SIN", features)
    yield m.op("SIN", stored(m, dense(m, dense(m, points, weights(m, (16, 8))), weights(m, (16, 16)))))
    audio = m.op("DEQUANTIZE", m.input((24,), "int16", quantization=Quantization(0.25)), dtype="float32")
    yield binary(m, "ADD", scaled(m, stored(m, audio)), 0.5)
    yield m.op("COS", scaled(m, stored(m, m.op("TANH", m.input((24,)))), 1000.0))
    yield m.op("LOG", stored(m, m.op("SOFTMAX", m.feed(np.float32([[0, 25, 3]])), beta=1)))
    growth = stored(m, m.op("EXP", scaled(m, m.op("TANH", m.input((24,))), 30.0)))
    yield m.op("LOG", growth)
    rates = dense(m, m.op("TANH", dense(m, m.input((1, 16)), weights(m, (16, 16)))), weights(m, (8, 16)))
    yield m.op("SIN", binary(m, "MUL", real(m, POSITIONS // 40), rates))
    ids = real(m, np.int32(IDS[:16] // 1000).reshape(1, 16))
    blend = stored(m, add(m, ids, m.op("TANH", m.input((1, 16)))))
    m.output(dense(m, blend, weights(m, (8, 16))))
    yield binary(m, "SUB", blend, ids)
    masked = stored(m, add(m, m.op("TANH", m.input((4,))), np.float32([0, -1e9, 0, -1e9])))
    yield binary(m, "MUL", masked, 1e-9)


def assert_matches(model, exact, close, declined=(), **options):
    model.output(*exact, *close)
    results = check(model, declined=declined, **options).run(model.values)
    expected = run(reference_of(model.build()), model.values)
    for tensor, got, wanted in zip(model.outputs, results, expected, strict=True):
        if tensor in exact:
            np.testing.assert_array_equal(got, wanted, tensor.name)
        elif tensor in close:
            np.testing.assert_allclose(got, wanted, 0, 5e-3, err_msg=tensor.name)


@pytest.mark.parametrize(("emulate", "precision"), list(zip(DEVICES, ["mixed", "fp16", "fp16"], strict=True)))
def test_ids_and_angles_are_not_rounded(emulate, precision):
    m = Model()
    exact, close = list(exact_results(m)), list(close_results(m))
    skip_unless_runnable(m, emulate=emulate, precision=precision)
    assert_matches(m, exact, close, emulate=emulate, precision=precision)


def test_ids_keep_all_their_bits_in_a_product_under_fp32():
    m = Model()
    ids = dense(m, one_hot(m, 96), np.float32(m.random.integers(2**23, 2**24, (64, 96))))
    assert_matches(m, [ids], [], emulate="nvidia")


def test_values_keep_their_digits_on_both_sides_of_a_cpu_node():
    m = Model()
    ids = m.op("CAST", scaled(m, on_cpu(m, scaled(m, real(m, IDS)))), dtype="int32")
    points = m.feed(np.float32(m.random.uniform(0, 400, (32, 8))))
    angles = [
        dense(m, on_cpu(m, real(m, POSITIONS)), RATES.reshape(8, 1)),
        dense(m, points, weights(m, (32, 8))),
    ]
    waves = [m.op("SIN", scaled(m, on_cpu(m, scaled(m, x)))) for x in angles]
    assert_matches(m, [ids], waves, [CPU_ONLY], emulate="nvidia", precision="fp16", min_partition_nodes=1)


@pytest.fixture
def graphs_of():
    """Returns a function from a model to its graphs. It keeps the interpreters, which own the constants."""
    alive = []

    def graphs(model):
        alive.append(compile_only(model))
        parts = [part for report in alive[-1].reports for part in report.partitions.values()]
        return [part.prepared.graph for part in parts if part.prepared]

    return graphs


ENDINGS = {
    "arg max": lambda m, x: m.op(
        "ARG_MAX", m.op("SOFTMAX", x, beta=1), 3, output_type="INT64", dtype="int64"
    ),
    "threshold": lambda m, x: m.op("GREATER", m.op("LOGISTIC", x), 0.5, dtype="bool"),
    "top k": lambda m, x: m.op("TOPK_V2", x, 3, outputs=[*m.results(1), *m.results(1, "int32")]),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_demand_for_floats_ends_at_a_hidden_layer(ending, graphs_of):
    m = Model()
    x = m.op("CAST", m.input((1, 8, 8, 16), "uint8"), dtype="float32")
    mask = m.op("CAST", m.integers(0, 2, (1, 8, 8, 1)), dtype="float32")
    for _ in range(3):
        y = pool(m, "MAX_POOL_2D", conv(m, x, (16, 3, 3, 16), activation="RELU6"), (3, 3))
        x = add(m, x, binary(m, "MUL", m.op("HARD_SWISH", y), mask))
    ENDINGS[ending](m, conv(m, x, (10, 1, 1, 16)))
    [graph] = graphs_of(m)
    device = PROFILES["adreno-640"]
    problems, _ = problems_for(graph.outputs, (), device, target_of(device, "fp16"))
    products = [problem for problem in problems.values() if isinstance(problem.tensor.op, Conv)]
    assert all(problem.target.stores_halves for problem in products)
    assert [problem.reads_halves for problem in products] == [False, True, True, True]


def test_products_of_one_shape_get_a_kernel_each_if_one_makes_angles():
    m = Model()
    for name in ("TANH", "SIN", "TANH"):
        x = m.feed(m.noise((1, 8, 8, 32)) * (1000 if name == "SIN" else 1))
        m.op(name, conv(m, x, (32, 1, 1, 32)))
    check(m, emulate="nvidia", precision="fp16")


@pytest.mark.parametrize(("name", "steps"), [("TANH", 1), ("SIN", 2)])
def test_no_fused_op_takes_in_a_product_that_makes_angles(name, steps):
    m = Model()
    x = m.op(name, conv(m, m.input((1, 32, 32, 8)), (32, 1, 1, 8)))
    conv(m, depthwise(m, x, (1, 3, 3, 32)), (8, 1, 1, 32))
    delegated = compile_only(m, emulate="nvidia", precision="fp16")
    assert len(delegated.steps) == steps


@pytest.mark.parametrize("reads", ["halves", "floats"])
def test_a_tuning_plan_stores_what_the_model_does(reads, graphs_of):
    m = Model()
    x = hidden(m) if reads == "halves" else scaled(m, m.input((1, 8, 8, 16)))
    m.output(conv(m, x, (8, 3, 3, 16)))
    [graph] = graphs_of(m)
    *_, layer = layers.layers(graph, PROFILES["nvidia"], parse_options({"precision": "fp16"})).values()
    plan = layers.compile_candidates(layer, [select(layer.problem, {})], Merging.INDEPENDENT)
    [source], [result] = layer.graph.inputs, layer.graph.outputs
    assert layer.problem.reads_halves == (reads == "halves")
    assert plan.arena_bytes == source.nbytes // (2 if reads == "halves" else 1) + result.nbytes


def test_every_map_of_floats_is_classified(graphs_of):
    """An unclassified map keeps its operands and its result as floats, which is right but slow."""
    graphs = [graph for name in CASES for graph in graphs_of(model_of(name))]
    tensors = topological([x for graph in graphs for x in graph.outputs], stop=lambda x: x.is_constant)
    maps = [x for x in tensors if isinstance(x.op, Map) and x.operands[0].dtype.kind == "f"]
    assert not {x.op.name for x in maps if sensitivity_of(x) is Sensitivity.UNKNOWN}
