"""A program's signal handlers stay in place, and what they raise reaches the program."""

import pytest

from support import environment
from support.process import run_python

# Sends a signal from inside each of litecl's callbacks in turn, for each kind of exception.
RAISING = """
import contextlib, signal
from unittest import mock
import numpy as np
from ai_edge_litert.interpreter import Interpreter, load_delegate
import litecl
from cases.recurrent import lstm
from litecl import options
from litecl.delegate.claim import Claim
from litecl.engine import Engine
from litecl.runtime.executable import Executable
from support.builder import Model
from support.layers import on_cpu
from support.oracle import Delegated, reference_of, run

model = Model()
lstm(model, "LSTM", model.input((3, 5)), 3, 7)
model.op("TANH", on_cpu(model, model.op("NEG", model.input((4,)))))
content = model.build()

@contextlib.contextmanager
def signalled(owner, name, error, swallowing=True):
    real, calls = getattr(owner, name), []

    def handler(number, frame):
        calls.append(number)
        raise error

    def once(*arguments):
        result = real(*arguments)
        if not calls:
            with contextlib.suppress(*[Exception] * swallowing):  # as the cache does with an OSError
                signal.raise_signal(signal.SIGALRM)
        return result

    signal.signal(signal.SIGALRM, handler)
    caught = None
    with mock.patch.object(owner, name, once):
        try:
            yield
        except BaseException as escaped:
            caught = escaped
    assert caught is error, (name, error, caught)
    assert len(calls) == 1 and signal.getsignal(signal.SIGALRM) is handler

for error in (SystemExit(42), TimeoutError(), RuntimeError("the program's own"), KeyboardInterrupt()):
    with signalled(options, "parse_options", error):
        litecl.load_delegate()
    with signalled(options, "parse_options", error):
        load_delegate(litecl.library_path())
    delegate = litecl.load_delegate()
    for name in ("__init__", "partition"):
        with signalled(Claim, name, error):
            Interpreter(model_content=content, experimental_delegates=[delegate])

    ours, theirs = Delegated(content, delegate), reference_of(content)
    assert ours.partitions == 2
    with signalled(Engine, "acquire", error):
        ours.interpreter.allocate_tensors()
    for detail, value in zip(ours.interpreter.get_input_details(), model.values):
        ours.interpreter.set_tensor(detail["index"], value)
    # The first inference builds. Each is one whole step of the LSTM.
    for owner, name, swallowing in ((Engine, "acquire", True), *[(Executable, "run", False)] * 2):
        with signalled(owner, name, error, swallowing):
            ours.interpreter.invoke()
        for detail, wanted in zip(ours.interpreter.get_output_details(), run(theirs, model.values)):
            np.testing.assert_allclose(ours.interpreter.get_tensor(detail["index"]), wanted, atol=1e-5)
        for detail, value in zip(ours.interpreter.get_input_details(), model.values):
            ours.interpreter.set_tensor(detail["index"], value)
print("done")
"""


def test_what_a_handler_raises_reaches_the_program_with_results_and_state_intact():
    assert run_python(RAISING).stdout == "done\n"


KEPT = """
import ctypes, faulthandler, signal

def handlers():
    libc, found = ctypes.CDLL(None), {}
    for number in sorted(signal.valid_signals() - {signal.SIGFPE}):
        action = (ctypes.c_size_t * 32)()
        libc.sigaction(number, None, action)
        found[number] = action[0]
    stack = (ctypes.c_size_t * 3)()
    libc.sigaltstack(None, stack)
    return found, list(stack)

calls = []
faulthandler.enable()
signal.signal(signal.SIGHUP, signal.SIG_IGN)
for number in (signal.SIGUSR1, signal.SIGQUIT, signal.SIGFPE):
    signal.signal(number, lambda number, _: calls.append(number))

from support.graphs import one_node
from support.oracle import check
from litecl.opencl.drivers import list_devices

before = handlers()
list_devices()
device = check(one_node(), cache_dir="off").delegate._delegate.engine.device
assert handlers() == before
for number in (signal.SIGHUP, signal.SIGUSR1, signal.SIGQUIT, signal.SIGFPE):
    signal.raise_signal(number)
assert calls == [signal.SIGUSR1, signal.SIGQUIT, signal.SIGFPE]

# PoCL survives this only by a handler of its own.
import numpy as np, pyopencl as cl
kernel = cl.Kernel(device.utility("__kernel void divide(__global int* x) { x[0] = x[1] / x[2]; }"), "divide")
buffer = cl.Buffer(device.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.int32([0, 7, 0]))
kernel(cl.CommandQueue(device.context), (1,), (1,), buffer).wait()
assert handlers() == before
"""


@pytest.mark.parametrize("driver", [environment.intel, environment.pocl])
def test_a_driver_leaves_the_programs_handlers_and_keeps_those_that_it_needs(driver):
    run_python(KEPT, LITECL_DEVICE=driver())


def test_a_handler_that_is_set_while_a_driver_works_stays():
    code = """
        import signal
        from litecl.opencl import drivers
        from litecl.util import process

        calls = []

        def meanwhile():
            drivers._list_devices()
            signal.signal(signal.SIGUSR1, lambda *_: calls.append(1))

        process.call_driver(meanwhile)
        signal.raise_signal(signal.SIGUSR1)
        print(calls)
    """
    assert run_python(code).stdout == "[1]\n"
