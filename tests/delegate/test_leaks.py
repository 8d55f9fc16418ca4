"""Memory stays flat, however long a process runs."""

import json

import pytest

from support import environment
from support.process import run_python

# Prints what is in use after a warm-up, and again after `count` more iterations.
MEASURE = """
import ctypes, gc, itertools, json, sys
import litecl
from litecl.runtime.executable import Executable
from support.builder import Model
from support.layers import conv
from support.oracle import Delegated

kind, count = sys.argv[1], int(sys.argv[2])
model = Model()
conv(model, model.input((1, 16, 16, 64)), (64, 1, 1, 64))  # 144 KiB on the device
content, shared = model.build(), litecl.load_delegate()
one = Delegated(content, shared)
frames = litecl.Model(content).stream(itertools.repeat(model.values))
iterate = {
    "cycles": lambda: Delegated(content).run(model.values),
    "cycles of one delegate": lambda: Delegated(content, shared).run(model.values),
    "invokes": one.interpreter.invoke,
    "models": lambda: litecl.Model(content).run(model.values)[0].numpy(),
    "streamed frames": lambda: next(frames)[0].numpy(),
}[kind]
one.run(model.values)

def use():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    with open("/proc/self/status") as status:
        resident = next(int(line.split()[1]) for line in status if line.startswith("VmRSS"))
    return {
        "resident_kib": resident,
        "python_blocks": sys.getallocatedblocks(),
        "executables": sum(type(x) is Executable for x in gc.get_objects()),
        "context_holders": shared._delegate.engine.device.context.reference_count,
    }

uses = []
for iterations in (max(count // 5, 30), count):
    for _ in range(iterations):
        iterate()
    uses.append(use())
print(json.dumps(uses))
"""


@pytest.mark.parametrize(
    ("kind", "count", "slow"),
    [
        ("cycles", 100, False),
        ("cycles of one delegate", 60, False),
        ("invokes", 5_000, False),
        ("models", 60, False),
        ("streamed frames", 5_000, False),
        ("cycles", 1_000, True),
        ("cycles of one delegate", 1_000, True),
        ("invokes", 100_000, True),
    ],
)
def test_memory_stays_flat(kind, count, slow):
    environment.slow(slow)
    before, after = json.loads(run_python(MEASURE, kind, count).stdout)
    growth = {name: after[name] - before[name] for name in before}
    print(growth)
    assert growth["executables"] == 0
    # On most drivers, each buffer, queue and program holds a reference to the context.
    assert growth["context_holders"] <= 0
    assert growth["resident_kib"] < 2048
    assert growth["python_blocks"] < 1000  # Python's own caches fill up by some hundreds
