"""One library under each of the three hosts, loaded by its path as their documentation says."""

import json

import numpy as np
import pytest

from cases import CASES
from litecl.cli.accuracy import FP32_BOUND, Oracle, relative_error
from support import zoo
from support.builder import Model
from support.graphs import attention, attention_inputs, classifier
from support.hosts import HOSTS, TEARDOWNS, assert_torn_down, python_of, teardown_model
from support.layers import on_cpu
from support.oracle import reference_of, run
from support.process import run_python
from support.products import product

RUN = """
import json, sys, numpy as np, litecl, support
from unittest import mock
from litecl.runtime import engine
model, fallback, xnnpack, *problems = sys.argv[1:]
delegate = load_delegate(litecl.library_path(), {"fallback": fallback})
resolvers = sys.modules[Interpreter.__module__].OpResolverType
resolver = resolvers.AUTO if xnnpack == "True" else resolvers.BUILTIN_WITHOUT_DEFAULT_DELEGATES
interpreter = Interpreter(model, experimental_delegates=[delegate], experimental_op_resolver_type=resolver)
partitions, compiled = sum(node["op_name"] == "DELEGATE" for node in interpreter._get_ops_details()), []
for problem in problems:
    inputs = list(zip(interpreter.get_input_details(), np.load(problem).values()))
    with mock.patch.object(engine, "compile_graph", wraps=engine.compile_graph) as compile_graph:
        for source, value in inputs:
            if tuple(source["shape"]) != value.shape:
                interpreter.resize_tensor_input(source["index"], value.shape)
        interpreter.allocate_tensors()
        for source, value in inputs:
            interpreter.set_tensor(source["index"], value)
        interpreter.invoke()
    compiled.append(compile_graph.call_count)
    np.savez(problem, *(interpreter.get_tensor(x["index"]) for x in interpreter.get_output_details()))
print(json.dumps([partitions, compiled]))
"""


def run_in(host, path, problems, fallback, scratch, xnnpack=True):
    """The number of partitions; and for each list of inputs in turn, the plans compiled and the outputs."""
    files = [scratch / f"{number}.npz" for number in range(len(problems))]
    for file, inputs in zip(files, problems, strict=True):
        np.savez(file, *inputs)
    process = run_python(HOSTS[host][0] + RUN, path, fallback, xnnpack, *files, python=[python_of(host)])
    return *json.loads(process.stdout), [list(np.load(file).values()) for file in files]


def assert_right(model, host, problems, scratch, **settings):
    """Returns the number of partitions, and how many plans each problem compiled."""
    path = scratch / "model.tflite"
    path.write_bytes(model.build())
    partitions, compiled, results = run_in(host, path, problems, "cpu", scratch, **settings)
    oracle = reference_of(path.read_bytes())
    for inputs, outputs in zip(problems, results, strict=True):
        assert max(map(relative_error, outputs, run(oracle, inputs))) <= FP32_BOUND
    return partitions, compiled


@pytest.mark.parametrize("host", HOSTS)
def test_a_real_model(host, tmp_path):
    path = zoo.model_path("face_det_short_f16", tmp_path)
    inputs = zoo.inputs_for(path)
    partitions, _, [outputs] = run_in(host, path, [inputs], "error", tmp_path)
    assert partitions == 1
    zoo.assert_within_bounds(Oracle.ask(path, inputs), outputs)


def batches():
    model = classifier()
    return model, [[model.noise((batch, 9, 7, 3))] for batch in (1, 5, 2, 5)], 1


def batches_of_a_split_model():
    """With a node that XNNPACK takes, which makes tflite-runtime delegate anew on every resize."""
    model, problems, _ = batches()
    model.op("TANH", on_cpu(model, model.op("RELU", on_cpu(model, model.outputs[0]))))
    return model, problems, 2


def sequence_lengths():
    return attention(length=1), [attention_inputs(1, length) for length in (1, 5, 2, 5)], 1


@pytest.mark.parametrize("xnnpack", [True, False])
@pytest.mark.parametrize("resizes", [batches, batches_of_a_split_model, sequence_lengths])
@pytest.mark.parametrize("host", HOSTS)
def test_a_shape_that_comes_back_compiles_nothing(host, resizes, xnnpack, tmp_path):
    model, problems, partitions = resizes()
    found = assert_right(model, host, problems, tmp_path, xnnpack=xnnpack)
    assert found == (partitions, [partitions] * 3 + [0])


@pytest.mark.parametrize("host", HOSTS)
def test_options_states_and_composites_are_read_alike(host, tmp_path):
    model = Model()
    for name in (
        "UNIDIRECTIONAL_SEQUENCE_RNN",
        "LSTM",
        *["STABLEHLO_COMPOSITE"] * (host != "tflite-runtime"),
    ):
        CASES[name][0](model, name)
    assert assert_right(model, host, [model.values] * 2, tmp_path) == (1, [1, 0])


@pytest.mark.parametrize("host", HOSTS)
def test_quantised_results_are_ai_edge_literts_under_every_host(host, tmp_path):
    model = Model()
    product(model, "FULLY_CONNECTED", "int8", (40, 22), (19, 22), per_channel=False)
    assert assert_right(model, host, [model.values], tmp_path)[0] == 1


@pytest.mark.parametrize("host", HOSTS)
def test_every_order_of_teardown(host, tmp_path):
    python = [python_of(host)]
    library = run_python("import litecl; print(litecl.library_path())", python=python).stdout.strip()
    assert_torn_down(run_python(HOSTS[host][0] + TEARDOWNS, library, teardown_model(tmp_path), python=python))
