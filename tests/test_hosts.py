"""One library under each of the three hosts, loaded by its path as their documentation says."""

import sys

import numpy as np
import pytest

from litecl.cli.accuracy import Oracle
from support import environment, zoo
from support.graphs import classifier
from support.layers import on_cpu
from support.process import run_python

# How each host is imported, and the variable that names a Python with it and litecl.
HOSTS = {
    "ai-edge-litert": ("from ai_edge_litert.interpreter import Interpreter, load_delegate", None),
    "tflite-runtime": (
        "from tflite_runtime.interpreter import Interpreter, load_delegate",
        "LITECL_TEST_TFLITE_RUNTIME",
    ),
    "tensorflow": (
        "import tensorflow as tf\n"
        "Interpreter, load_delegate = tf.lite.Interpreter, tf.lite.experimental.load_delegate",
        "LITECL_TEST_TENSORFLOW",
    ),
}

RUN = """
import sys, numpy as np, litecl
model, fallback, *problems = sys.argv[1:]
delegate = load_delegate(litecl.library_path(), {"fallback": fallback})
interpreter = Interpreter(model, experimental_delegates=[delegate])
print(sum(node["op_name"] == "DELEGATE" for node in interpreter._get_ops_details()))
for problem in problems:
    [source], value = interpreter.get_input_details(), np.load(problem)
    if tuple(source["shape"]) != value.shape:
        interpreter.resize_tensor_input(source["index"], value.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(source["index"], value)
    interpreter.invoke()
    np.savez(problem, *(interpreter.get_tensor(x["index"]) for x in interpreter.get_output_details()))
"""


def run_in(host, path, images, fallback, scratch):
    """The number of partitions, and the outputs for each of `images` in turn."""
    imports, variable = HOSTS[host]
    python = environment.path_in(variable, f"a Python with {host}") if variable else sys.executable
    files = [scratch / f"{number}.npy" for number in range(len(images))]
    for file, image in zip(files, images, strict=True):
        np.save(file, image)
    partitions = int(run_python(imports + RUN, path, fallback, *files, python=[python]).stdout)
    return partitions, [list(np.load(f"{file}.npz").values()) for file in files]


@pytest.mark.parametrize("host", HOSTS)
def test_a_real_model(host, tmp_path):
    path = zoo.model_path("face_det_short_f16", tmp_path)
    inputs = zoo.inputs_for(path)
    partitions, [outputs] = run_in(host, path, inputs, "error", tmp_path)
    assert partitions == 1
    zoo.assert_within_bounds(Oracle.ask(path, inputs), outputs)


@pytest.mark.parametrize("host", HOSTS)
def test_a_split_model_through_a_resize(host, tmp_path):
    paths, images = [], []
    for shape in [(1, 9, 7, 3), (3, 6, 5, 3)]:
        model = classifier(shape)
        model.op("TANH", on_cpu(model, model.outputs[0]))
        paths.append(tmp_path / f"batch{shape[0]}.tflite")
        paths[-1].write_bytes(model.build())
        images += model.values
    partitions, results = run_in(host, paths[0], images, "cpu", tmp_path)
    assert partitions == 2
    for path, image, outputs in zip(paths, images, results, strict=True):
        zoo.assert_within_bounds(Oracle.ask(path, [image]), outputs)
