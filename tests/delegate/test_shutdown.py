"""A program exits cleanly, whatever its daemon threads are doing inside litecl."""

from support.process import run_python

START = """
import atexit, itertools, threading, time
import litecl
from support.graphs import one_node
from support.oracle import Delegated, check

model = one_node()

def keep_doing(work):
    started = threading.Event()

    def loop():
        while True:
            work()
            started.set()

    threading.Thread(target=loop, daemon=True).start()
    assert started.wait(120)
"""


def test_exit_while_daemons_invoke_build_load_and_free():
    code = f"""{START}
invoked, resized, lengths = check(model), check(model), itertools.count(4)
keep_doing(lambda: resized.run([model.noise((next(lengths), 5))]))
keep_doing(litecl.load_delegate)
keep_doing(lambda: Delegated(model.build(), invoked.delegate).interpreter.allocate_tensors())
keep_doing(invoked.interpreter.invoke)
"""
    assert "Traceback" not in run_python(code).stderr


def test_exit_while_daemons_run_and_stream_a_model():
    code = f"""{START}
shared = litecl.Model(model.build())
frames = shared.stream(itertools.repeat(model.values))
keep_doing(lambda: shared.run(model.values)[0].numpy())
keep_doing(lambda: shared.run(model.values)[0].wait())
keep_doing(lambda: next(frames))
"""
    assert "Traceback" not in run_python(code).stderr


def test_exit_does_not_wait_for_a_daemons_endless_work():
    code = f"""{START}
from litecl.engine import Engine
inside = threading.Event()

def endless(*_):
    try:
        while True:
            inside.set()
            time.sleep(0.001)
    finally:
        print("ended", flush=True)

Engine.acquire = endless
threading.Thread(target=Delegated(model.build()).interpreter.allocate_tensors, daemon=True).start()
assert inside.wait(120)
"""
    assert run_python(code).stdout == "ended\n"


def test_an_earlier_atexit_function_can_still_wait_for_a_daemons_inference():
    code = f"""{START}
exiting = threading.Event()

def serve():
    exiting.wait()
    print(delegated.run(model.values)[0].shape)

worker = threading.Thread(target=serve, daemon=True)
atexit.register(lambda: (exiting.set(), worker.join(60)))
delegated = check(model)
worker.start()
"""
    assert run_python(code).stdout == "(3, 5)\n"
