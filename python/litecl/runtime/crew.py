"""Threads that stand by to share the copies of an inference, since one core cannot fill a PCIe link."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Sequence
from queue import SimpleQueue

Task = Callable[[], object]


class _Order:
    """Done once, by whichever thread comes first. Any other waits for that."""

    def __init__(self, task: Task) -> None:
        self._task: Task | None = task
        self._lock = threading.Lock()
        self.failure: Exception | None = None

    def carry_out(self) -> None:
        with self._lock:
            try:
                if self._task:
                    self._task()
            except Exception as failure:
                self.failure = failure
            self._task = None  # which holds views of the host's tensors

    def withdraw(self) -> None:
        with self._lock:
            self._task = None


def _serve(orders: SimpleQueue[_Order | None]) -> None:
    while order := orders.get():
        order.carry_out()
        del order


def _dismiss(orders: SimpleQueue[_Order | None], count: int) -> None:
    for _ in range(count):
        orders.put(None)


class Crew:
    """A pool without futures, which would take longer than they save. Its threads end with it."""

    def __init__(self, helpers: int) -> None:
        self._orders: SimpleQueue[_Order | None] = SimpleQueue()
        self._size = 0
        with contextlib.suppress(RuntimeError):  # the process may start no more threads
            while self._size < helpers:
                threading.Thread(
                    target=_serve, args=(self._orders,), name="litecl copies", daemon=True
                ).start()
                self._size += 1
        weakref.finalize(self, _dismiss, self._orders, self._size).atexit = False

    def run(self, tasks: Sequence[Task]) -> None:
        """The caller works from the last task backwards. None outlives the call, not even after Ctrl-C."""
        orders = [_Order(task) for task in tasks]
        try:
            for order in orders[: self._size][: len(orders) - 1]:
                self._orders.put(order)
            for order in reversed(orders):
                order.carry_out()
        except BaseException:
            while orders:
                with contextlib.suppress(KeyboardInterrupt):  # one is on its way already
                    orders[-1].withdraw()
                    orders.pop()
            raise
        if failure := next((order.failure for order in orders if order.failure), None):
            raise failure
