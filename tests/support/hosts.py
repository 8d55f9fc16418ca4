"""Describes the three hosts, and the orders in which they may destroy a delegate and its interpreter."""

import os
import sys

from litecl.opencl.drivers import list_devices
from support import environment
from support.graphs import one_node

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

# Goes through every order with one loader and then the other, and leaves some of each alive at exit.
# Its arguments are the library and `teardown_model`.
TEARDOWNS = """
import gc, sys, threading
library, model = sys.argv[1:]

def by_the_host(**options):
    return load_delegate(library, options)

def by_litecl(**options):
    return sys.modules["litecl"].load_delegate(**options)

def made(load, run=True):
    delegate = load(fallback="error")
    interpreter = Interpreter(model, experimental_delegates=[delegate])
    if run:
        interpreter.allocate_tensors()
        interpreter.invoke()
    return delegate, interpreter

alive = []
for load in (by_the_host, by_litecl):
    try:
        load(precision="none")  # the host then destroys a null delegate
    except ValueError:
        print("refused")
    load()
    made(load, run=False)

    delegate, interpreter = made(load)
    del interpreter, delegate

    delegate, interpreter = made(load)
    del delegate
    interpreter.invoke()
    del interpreter

    delegate, interpreter = made(load)
    view = interpreter.tensor(0)()
    del interpreter, delegate, view

    cycle = [*made(load)]
    cycle.append(cycle)
    del cycle
    gc.collect()

    thread = threading.Thread(target=[made(load)].clear)
    thread.start()
    thread.join()

    try:
        [made(load), 1 / 0]  # freed while the exception unwinds
    except ZeroDivisionError:
        print("unwound")

    cycle = [made(load), made(load)[1].get_signature_runner(), made(load)[1].tensor(0)()]
    cycle.append(cycle)
    alive += [cycle, made(load), made(load)[1].get_signature_runner()]
"""


def python_of(host):
    variable = HOSTS[host][1]
    return environment.path_in(variable, f"a Python with {host}") if variable else sys.executable


def our_drivers():
    """Returns the variables that offer another Python the drivers of this one, including one from pip.

    All hosts then run on the device under test, and find each other's programs in the cache.
    """
    list_devices()
    return {"OCL_ICD_FILENAMES": os.environ.get("OCL_ICD_FILENAMES")}


def teardown_model(folder):
    model = one_node()
    model.signature("main", model)
    path = folder / "model.tflite"
    path.write_bytes(model.build())
    return path


def assert_torn_down(process):
    assert process.stdout == "refused\nunwound\n" * 2
    assert "Traceback" not in process.stderr
    assert "nanobind" not in process.stderr  # which would list PyOpenCL's objects as leaked
