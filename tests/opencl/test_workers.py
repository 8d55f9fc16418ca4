"""Tests compiling in other processes, and starting with separate launches while a megakernel is built."""

import gc
import logging
import os
import signal
import sys
import textwrap
import threading
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import litecl
from litecl import engine
from litecl.autotune import tuner
from litecl.opencl import workers
from litecl.opencl.programs import Programs
from support.builder import Model
from support.layers import conv
from support.oracle import Delegated, check
from support.process import run_python
from support.transfers import megakernels

OPTIONS = {"compile_workers": 2, "cache_dir": "off"}


def network():
    model = Model()
    x = model.input((1, 24, 24, 4))
    for channels in range(4, 32, 4):
        x = conv(model, x, (channels + 4, 3, 3, channels))
    return model


def worker_ids(parent):
    def is_worker(process):
        try:
            *_, script, _, _, _, owner, _ = (process / "cmdline").read_bytes().split(b"\0")
        except (OSError, ValueError):
            return False
        return script.endswith(b"worker.py") and owner == b"%d" % parent

    return [int(x.name) for x in Path("/proc").iterdir() if x.name.isdecimal() and is_worker(x)]


def until(condition):
    end = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < end
        time.sleep(0.01)
    return result


@pytest.fixture
def pool(monkeypatch):
    """Gives the device new workers, with seats that no other test's process competes for."""
    programs = litecl.load_delegate()._delegate.engine.device.programs
    fresh = workers.Workers(programs._handle, programs._info())
    monkeypatch.setitem(vars(programs), "_workers", fresh)
    monkeypatch.setattr(workers, "_SEAT", f"\0litecl-test-{os.getpid()}-{id(fresh)}")
    monkeypatch.setattr(workers, "IDLE_SECONDS", 1)
    yield fresh
    until(lambda: not worker_ids(os.getpid()))  # which also shows that idle workers end


@pytest.fixture
def only_in_workers(pool):
    with mock.patch.object(pool, "withdraw", return_value=False):
        yield


def test_workers_build_the_same_kernels(only_in_workers, tmp_path):
    model = network()
    expected = check(model).run(model.values)
    with mock.patch.object(Programs, "_compile", side_effect=AssertionError):
        for count in (2, 0):  # the second start finds the workers' binaries
            delegated = check(model, compile_workers=count, cache_dir=tmp_path)
            np.testing.assert_equal(delegated.run(model.values), expected)
            litecl.wait_for_builds(delegated.delegate)
            delegated.delegate._delegate.engine.device.programs._live.clear()


def test_workers_build_the_variants_and_the_tuned_model(only_in_workers, pool):
    model = Model()
    conv(model, model.input((1, 9, 11, 20)), (24, 3, 3, 20))
    with (
        mock.patch.multiple(tuner, MOST_VARIANTS=2, _RACE_SECONDS=0),
        mock.patch.object(tuner, "launch_price", side_effect=[1e12, 0]),  # so that the second wins
        mock.patch.object(Programs, "_compile", side_effect=AssertionError),
        mock.patch.object(pool, "submit", wraps=pool.submit) as submit,
    ):
        check(model, tuning="full", **OPTIONS)
    assert submit.call_count == 3  # the variants, and the two models of the race


@pytest.mark.parametrize("moment", ["starting", "compiling"])
def test_killing_the_workers_costs_only_a_rebuild(moment, only_in_workers, pool, caplog):
    def kill():
        until(lambda: len(worker_ids(os.getpid())) == 2)
        if moment == "compiling":
            until(lambda: 0 < len(pool._jobs) < 5)
        for number in worker_ids(os.getpid()):
            os.kill(number, signal.SIGKILL)

    caplog.set_level(logging.INFO, "litecl")
    (killer := threading.Thread(target=kill)).start()
    check(network(), **OPTIONS)
    killer.join()
    assert "a worker" in caplog.text


@pytest.mark.parametrize("executable", ["/nowhere/python3", "/usr/sbin/uwsgi", None])
def test_without_a_python_to_start_it_builds_in_the_process(executable, pool, monkeypatch):
    monkeypatch.setattr(sys, "executable", executable)
    pool.__init__(pool._handle, pool._info)
    with megakernels():
        delegated = check(model := network(), emulate="nvidia", **OPTIONS)
        assert litecl.wait_for_builds(delegated.delegate)
    delegated.run(model.values)
    assert delegated.plans[0].counters


def test_processes_share_the_cores(pool, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(3))
    other = workers.Workers(pool._handle, pool._info)
    assert [pool.start(9, None), other.start(9, None)] == [2, 1]


@pytest.mark.parametrize("through", ["interpreter", "run", "stream"])
def test_the_megakernel_replaces_separate_launches_with_the_same_bits(through, pool):
    model, may_finish = network(), threading.Event()
    finish = Programs.compile_elsewhere

    def late(*arguments):
        may_finish.wait(60)
        return finish(*arguments)

    with megakernels(), mock.patch.object(Programs, "compile_elsewhere", late):
        if through == "interpreter":
            delegated = Delegated(model.build(), emulate="nvidia", **OPTIONS)
            owner, plan = delegated.delegate, lambda: delegated.plans[0]
            results = iter(lambda: delegated.run(model.values), None)
        else:
            owner = litecl.Model(model.build(), emulate="nvidia", **OPTIONS)
            plan, frames = lambda: owner._runners[None].last.work.plan, model.values * 99
            results = owner.stream(frames, max_in_flight=1) if through == "stream" else map(owner.run, frames)
        before = [np.asarray(next(results)[0]) for _ in range(2)]
        assert len(plan().launches) > 1 and not litecl.wait_for_builds(owner, timeout=0)
        may_finish.set()
        assert litecl.wait_for_builds(owner)
    np.testing.assert_equal([np.asarray(next(results)[0]) for _ in range(2)], before)
    assert len(plan().launches) == 1


def test_a_model_that_is_gone_is_not_built_any_further(pool):
    may_finish, finish = threading.Event(), Programs.compile_elsewhere
    with (
        megakernels(),
        mock.patch.object(Programs, "compile_elsewhere", lambda *x: may_finish.wait(60) and finish(*x)),
    ):
        model = litecl.Model((built := network()).build(), emulate="nvidia", **OPTIONS)
        model.run(built.values)
        background = model._host.delegate.engine.background
        model.close()
        gc.collect()
        with mock.patch.object(pool, "submit") as submit:
            may_finish.set()
            assert background.wait(60)
    submit.assert_not_called()


@pytest.mark.parametrize("end", ["sys.exit()", "os.kill(os.getpid(), signal.SIGKILL)"])
def test_a_process_does_not_wait_for_a_worker_and_takes_it_along(end, tmp_path):
    """The worker is stopped, so a process that waited for it would never end."""
    code = f"""
        import os, signal, sys, litecl
        from litecl.opencl import workers
        from opencl.test_workers import *
        workers._SEAT += str(os.getpid())
        submit = workers.Workers.submit

        def stop_first(self, jobs, urgent):
            if not urgent:
                until(lambda: worker_ids(os.getpid()))
                for number in worker_ids(os.getpid()):
                    os.kill(number, signal.SIGSTOP)
                print(os.getpid(), flush=True)
                stopped.set()
            submit(self, jobs, urgent)

        workers.Workers.submit, stopped = stop_first, threading.Event()
        with megakernels():
            delegated = check(network(), emulate="nvidia", compile_workers=1, cache_dir=sys.argv[1])
        stopped.wait()
        {end}
    """
    start = "import subprocess, sys; subprocess.run([sys.executable, '-c', *sys.argv[1:]])"
    parent = int(run_python(start, textwrap.dedent(code), tmp_path).stdout)
    for number in worker_ids(parent):
        os.kill(number, signal.SIGCONT)
    until(lambda: not worker_ids(parent))
    with megakernels():
        check(network(), emulate="nvidia", cache_dir=tmp_path)


def test_the_collector_cannot_free_a_model_while_a_background_build_reads_it(pool):
    model, upload, collecting = Model(), engine.device_weights, []
    conv(model, model.input((1, 5, 5, 4)), (8, 3, 3, 4))
    delegated = check(model, then=[[model.noise((3, 5, 5, 4))]], **OPTIONS)
    with mock.patch.object(
        engine, "device_weights", lambda *x: collecting.append(gc.isenabled()) or upload(*x)
    ):
        litecl.wait_for_builds(delegated.delegate)
    assert collecting == [False] and gc.isenabled()


def test_a_c_program_outlives_a_dead_workers_socket():
    code = """
        import os, signal, litecl
        from opencl.test_workers import *
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        workers._SEAT += str(os.getpid())
        take = workers.Workers._next

        def kill_first(self):
            if job := take(self):
                for number in worker_ids(os.getpid()):
                    os.kill(number, signal.SIGKILL)
                until(lambda: not worker_ids(os.getpid()))
            return job

        workers.Workers._next, workers.Workers.withdraw = kill_first, lambda *_: False
        print(check(network(), compile_workers=1, cache_dir="off").partitions)
    """
    assert run_python(code).stdout == "1\n"


def test_a_build_holds_up_no_inference_in_another_thread():
    model, is_planning, may_finish = Model(), threading.Event(), threading.Event()
    model.op("TANH", model.input((1, 5)))
    opened, compile_graph = litecl.Model(model.build()), engine.compile_graph
    known = [model.noise((rows, 5)) for rows in (1, 9)]
    expected = [opened.run(x)[0].numpy() for x in known]
    settings = sys.getswitchinterval(), gc.isenabled()

    def slow(*arguments):
        is_planning.set()
        assert may_finish.wait(60)
        return compile_graph(*arguments)

    with mock.patch.object(engine, "compile_graph", slow):
        (builder := threading.Thread(target=opened.run, args=(model.noise((300, 5)),))).start()
        assert is_planning.wait(60)
        np.testing.assert_equal([opened.run(x)[0].numpy() for x in known], expected)
        np.testing.assert_equal(opened.run(known[1][:7])[0].numpy(), expected[1][:7])  # new, in a known range
        assert sys.getswitchinterval() < settings[0]
        may_finish.set()
        builder.join()
    assert (sys.getswitchinterval(), gc.isenabled()) == settings
