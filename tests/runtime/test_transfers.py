"""Tests the host's side of transfers: pinning, forks, and copies in pieces."""

import dataclasses
import gc
import threading
from pathlib import Path
from unittest import mock

import numpy as np
import pyopencl as cl
import pytest

import litecl
from litecl.runtime import copy_pool, host_memory
from litecl.runtime.copy_pool import CopyPool
from support.builder import Model
from support.oracle import check
from support.process import run_python


def negations():
    model = Model()
    for length in (1, 30001, 7, 1250):
        model.op("NEG", model.input((length,)))
    return model


def test_large_copies_go_in_pieces():
    model = negations()
    with (
        mock.patch.object(copy_pool, "PIECE", 100),
        mock.patch.object(copy_pool, "_threads", return_value=4),
        mock.patch.object(CopyPool, "run", autospec=True, side_effect=CopyPool.run) as run,
    ):
        check(model, then=[[-x for x in model.values]])
        results = litecl.Model(model.build()).run(model.values)
    assert all(np.array_equal(y, -x) for x, y in zip(model.values, results, strict=True))
    assert {len(call.args[1]) for call in run.call_args_list} == {4}


@pytest.mark.parametrize("unified", [True, False])
def test_a_driver_may_refuse_to_use_the_hosts_memory(unified):
    model, real = negations(), cl.Buffer

    def buffer(context, flags, *rest, **details):
        return (
            real(context, flags, 0)
            if flags & cl.mem_flags.USE_HOST_PTR
            else real(context, flags, *rest, **details)
        )

    delegate = litecl.load_delegate()
    device = delegate._delegate.engine.device
    with (
        mock.patch.object(device, "info", dataclasses.replace(device.info, unified_memory=unified)),
        mock.patch.object(
            host_memory, "cl", mock.Mock(wraps=cl, Buffer=buffer, Error=cl.Error, mem_flags=cl.mem_flags)
        ),
    ):
        check(model, delegate=delegate, then=[[-x for x in model.values]])


def test_host_memory_is_unmapped_once_the_driver_has_let_go():
    def mapped(address):
        ranges = (line.split()[0].split("-") for line in Path("/proc/self/maps").read_text().splitlines())
        return any(int(start, 16) <= address < int(end, 16) for start, end in ranges)

    memory = host_memory.allocate(1 << 20, 1 << 30)
    buffer = host_memory.buffer_over(litecl.load_delegate()._delegate.engine.device, memory)
    far = memory.address + (1 << 29)
    del memory
    assert mapped(far)
    del buffer
    assert not mapped(far)


def test_a_forked_child_has_its_own_copy_of_pinned_tensors():
    code = """
        import os, numpy as np
        from litecl._shim import HostMemory
        memory = HostMemory(1 << 20, 1 << 30)
        memory.keep_pages_through_forks()
        values = np.frombuffer(memory, np.uint8)
        values[:] = 7
        if not (child := os.fork()):
            right = (values == 7).all()
            values[:] = 1
            os._exit(not right)
        assert os.waitpid(child, 0)[1] == 0 and (values == 7).all()
    """
    run_python(code)


def test_a_copy_pool_survives_ctrl_c_at_any_moment():
    run_python(
        """
import signal, time
from litecl.runtime.copy_pool import CopyPool

pool, caught, armed = CopyPool(3), 0, False

def interrupt(*_):
    global armed
    if armed:
        armed = False
        raise KeyboardInterrupt

signal.signal(signal.SIGALRM, interrupt)
signal.setitimer(signal.ITIMER_REAL, 0.0003, 0.0003)
while caught < 1000:
    try:
        armed = True
        while True:
            pool.run([lambda: time.sleep(0)] * 4)
    except KeyboardInterrupt:
        caught += 1
signal.setitimer(signal.ITIMER_REAL, 0)
"""
    )


def test_a_copy_pool_finishes_every_task_before_it_reports_a_failure_and_ends_with_its_owner():
    before = set(threading.enumerate())
    pool, done, started = CopyPool(2), [], threading.Event()
    threads = set(threading.enumerate()) - before

    def fail():
        started.set()
        raise KeyError

    with pytest.raises(KeyError):
        pool.run([fail, lambda: done.append(started.wait(60)), fail])
    assert done == [True] and len(threads) == 2
    del pool
    for _ in range(600):
        gc.collect()  # a failure's traceback holds the pool until a helper has let go of its task
        for thread in threads:
            thread.join(0.05)
        if not any(thread.is_alive() for thread in threads):
            return
    pytest.fail("its threads are still there")
