"""Threads that stand by to share the copies of an inference, since one core cannot fill a PCIe link."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from queue import SimpleQueue

Task = Callable[[], object]
_Order = tuple[Task, "SimpleQueue[BaseException | None]"]


def _serve(orders: SimpleQueue[_Order | None]) -> None:
    while order := orders.get():
        task, outcomes = order
        outcome = None
        try:
            task()
        except BaseException as failure:
            outcome = failure
        del order, task  # which hold views of the host's tensors
        outcomes.put(outcome)


def _dismiss(orders: SimpleQueue[_Order | None], count: int) -> None:
    for _ in range(count):
        orders.put(None)


class Crew:
    """A pool without futures, which would take longer than they save. Its threads end with it."""

    def __init__(self, helpers: int) -> None:
        self._orders: SimpleQueue[_Order | None] = SimpleQueue()
        self._size = 0
        try:
            while self._size < helpers:
                threading.Thread(
                    target=_serve, args=(self._orders,), name="litecl copies", daemon=True
                ).start()
                self._size += 1
        except RuntimeError:  # the process may start no more threads
            pass
        weakref.finalize(self, _dismiss, self._orders, self._size).atexit = False

    def run(self, tasks: Sequence[Task]) -> None:
        """The caller does the last task. None outlives the call, not even after Ctrl-C."""
        shared = tasks[:-1] if self._size else ()
        outcomes: SimpleQueue[BaseException | None] = SimpleQueue()
        failures: list[BaseException | None] = []
        pending = 0
        try:
            for task in shared:
                pending += 1
                self._orders.put((task, outcomes))
            for task in tasks[len(shared) :]:
                task()
        finally:
            while pending:
                try:
                    failures.append(outcomes.get())
                    pending -= 1
                except KeyboardInterrupt as interrupt:
                    failures.append(interrupt)
        if failure := next(filter(None, failures), None):
            raise failure
