"""Large copies go in pieces, each with a thread."""

import gc
import logging
import threading
from unittest import mock

import pytest

from cases.recurrent import lstm
from litecl.codegen import tickets
from litecl.device.features import Sharing
from litecl.runtime import engine, executable, transfers
from litecl.runtime.crew import Crew
from support.builder import Model
from support.layers import conv
from support.oracle import check
from support.process import run_python


@pytest.fixture
def in_pieces():
    with (
        mock.patch.object(executable, "DirectTransfers", transfers.PinnedTransfers),
        mock.patch.multiple(transfers, _INPUT_PIECE=100, _OUTPUT_PIECE=100),
        mock.patch.object(transfers.os, "sched_getaffinity", return_value=range(8)),
        mock.patch.object(Crew, "run", autospec=True, side_effect=Crew.run) as run,
    ):
        yield
    assert {len(call.args[1]) for call in run.call_args_list} == {4}


def test_pieces_cut_across_tensors(in_pieces):
    model = Model()
    for length in (1, 3001, 7, 1250):
        model.op("TANH", model.input((length,)))
    check(model, then=[[-x for x in model.values]])


def test_no_piece_of_a_launch_that_gave_up_reaches_the_state(in_pieces, caplog):
    model = Model()
    x = model.input((1, 24, 24, 4))
    for _ in range(5):
        x = conv(model, x, (4, 3, 3, 4))
    lstm(model, "LSTM", model.input((3, 5)), 3, 7)
    with (
        mock.patch.object(engine, "sharing_of", return_value=Sharing.EVERYTHING),
        mock.patch.object(tickets, "MOST_POLLS", 0),
        caplog.at_level(logging.WARNING, "litecl"),
    ):
        check(model, then=[model.values], emulate="nvidia")
    assert "gave up waiting" in caplog.text


def test_a_crew_survives_ctrl_c_at_any_moment():
    run_python(
        """
import signal, time
from litecl.runtime.crew import Crew

crew, caught, armed = Crew(3), 0, False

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
            crew.run([lambda: time.sleep(0)] * 4)
    except KeyboardInterrupt:
        caught += 1
signal.setitimer(signal.ITIMER_REAL, 0)
"""
    )


def test_a_crew_finishes_every_task_before_it_reports_a_failure_and_ends_with_its_owner():
    before = set(threading.enumerate())
    crew, done, started = Crew(2), [], threading.Event()
    threads = set(threading.enumerate()) - before

    def fail():
        started.set()
        raise KeyError

    with pytest.raises(KeyError):
        crew.run([fail, lambda: done.append(started.wait(60)), fail])
    assert done == [True] and len(threads) == 2
    del crew
    for _ in range(600):
        gc.collect()  # a failure's traceback holds the crew until a helper has let go of its task
        for thread in threads:
            thread.join(0.05)
        if not any(thread.is_alive() for thread in threads):
            return
    pytest.fail("its threads are still there")
