"""Tests litecl with many threads and with many GPUs."""

import threading
from types import SimpleNamespace
from unittest import mock

import pytest

from litecl.opencl import selection
from litecl.target.profiles import PROFILES
from litecl.util import threads
from support.devices import profile
from support.process import run_python


def test_an_interpreter_that_waits_for_the_device_holds_up_no_other():
    """The first inference waits for the second, which would deadlock if it held the GIL or any lock."""
    code = """
        import faulthandler, sys, threading
        import numpy as np, pyopencl as cl
        from support.graphs import one_node
        from support.oracle import check

        faulthandler.dump_traceback_later(120, exit=True)
        model = one_node()
        first = check(model)
        second = check(model, delegate=first.delegate)
        [partition] = first.reports[0].partitions.values()
        queue = partition.prepared.executable.transfers.queue
        gate, results, begun = cl.UserEvent(queue.context), [], threading.Event()
        cl.enqueue_barrier(queue, wait_for=[gate])
        transfers = partition.prepared.executable.transfers
        send = transfers.send
        transfers.send = lambda *arguments: (begun.set(), send(*arguments))[1]

        waiting = threading.Thread(target=lambda: results.append(first.run(model.values)))
        waiting.start()
        begun.wait()
        for _ in range(20):
            expected = second.run(model.values)
        print(len(results))
        gate.set_status(cl.command_execution_status.COMPLETE)
        waiting.join()
        print(np.array_equal(results, [expected]))
    """
    assert run_python(code).stdout == "0\nTrue\n"


def test_threads_may_load_delegates_at_once_and_after_the_main_thread_has_ended():
    code = """
        import threading
        from support.graphs import one_node
        from support.oracle import check

        def work():
            threading.main_thread().join()
            print(end=f"{check(one_node()).partitions}")

        for _ in range(4):
            threading.Thread(target=work).start()
    """
    assert run_python(code).stdout == "1111"


def chosen_by(infos, workers):
    with (
        mock.patch.object(selection, "list_devices", lambda: [(None, info) for info in infos]),
        mock.patch.object(selection, "open_device", lambda i, _: SimpleNamespace(info=infos[i], index=i)),
    ):
        return [selection.choose_device(f"gpu:{worker}", None).index for worker in range(workers)]


def test_workers_take_turns_over_the_gpus_of_the_best_driver():
    cpu, gpu = profile("intel", kind="cpu"), PROFILES["nvidia"]
    again = profile("nvidia", platform="another driver", compute_units=1)
    assert chosen_by([cpu, gpu, PROFILES["intel"], again, gpu], 5) == [1, 4, 1, 4, 1]
    assert chosen_by([profile("intel", kind="simulator"), cpu], 2) == [1, 1]


@pytest.mark.parametrize("may_start", [True, False])
def test_shared_work_is_all_done_and_a_failure_reaches_the_caller(may_start, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(4))
    if not may_start:
        monkeypatch.setattr(threading.Thread, "start", mock.Mock(side_effect=RuntimeError))
    done = []
    threads.for_each(done.append, range(100), lambda _: 1 << 20)
    assert sorted(done) == list(range(100))
    with pytest.raises(ZeroDivisionError):
        threads.for_each(lambda x: 1 / (x - 50), range(100), lambda _: 1 << 20)
