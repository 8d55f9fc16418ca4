"""Spreads an inference's host copies over threads, since one core cannot fill a PCIe link."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import cache, partial
from queue import SimpleQueue

import numpy as np

Task = Callable[[], object]

_MOST_THREADS = 4
PIECE = 1 << 20  # the fewest bytes that pay for waking a thread


class _WorkItem:
    """Runs a task once, in whichever thread comes first. Any other thread waits for it to finish."""

    def __init__(self, task: Task) -> None:
        self._task: Task | None = task
        self._lock = threading.Lock()
        self.failure: Exception | None = None

    def run(self) -> None:
        with self._lock:
            try:
                if self._task:
                    self._task()
            except Exception as failure:
                self.failure = failure
            self._task = None  # the task holds views of the host's tensors

    def cancel(self) -> None:
        with self._lock:
            self._task = None


def _serve(queue: SimpleQueue[_WorkItem | None]) -> None:
    while item := queue.get():
        item.run()
        del item


def _stop_threads(queue: SimpleQueue[_WorkItem | None], count: int) -> None:
    for _ in range(count):
        queue.put(None)


class CopyPool:
    """Runs tasks on waiting threads, which end when the pool is collected.

    It uses no futures, which would take longer than the threads save.
    """

    def __init__(self, helpers: int) -> None:
        self._queue: SimpleQueue[_WorkItem | None] = SimpleQueue()
        self._size = 0
        with contextlib.suppress(RuntimeError):  # the process may start no more threads
            while self._size < helpers:
                threading.Thread(
                    target=_serve, args=(self._queue,), name="litecl copies", daemon=True
                ).start()
                self._size += 1
        weakref.finalize(self, _stop_threads, self._queue, self._size).atexit = False

    def run(self, tasks: Sequence[Task]) -> None:
        """Runs the tasks: the pool's threads take the first ones, and the caller works back from the last.

        No task outlives the call, even after Ctrl-C.
        """
        items = [_WorkItem(task) for task in tasks]
        try:
            for item in items[: self._size][: len(items) - 1]:
                self._queue.put(item)
            for item in reversed(items):
                item.run()
        except BaseException:
            while items:
                with contextlib.suppress(BaseException):  # an interrupt is on its way already
                    items[-1].cancel()
                    items.pop()
            raise
        if failure := next((item.failure for item in items if item.failure), None):
            raise failure


@cache
def _threads() -> int:
    return min(_MOST_THREADS, len(os.sched_getaffinity(0)))


@cache
def _shared_pool() -> CopyPool:
    return CopyPool(_threads() - 1)


def in_pieces(size: int, move: Callable[[slice], object]) -> None:
    """Calls `move` for slices that cover `size` bytes, in as many threads as they are worth."""
    count = max(1, min(size // PIECE, _threads()))
    step = -(-size // (count * 64)) * 64
    _shared_pool().run([partial(move, slice(at, min(at + step, size))) for at in range(0, size, step)])


def copy(destination: memoryview, source: memoryview) -> None:
    """Copies bytes between views of one length."""
    if len(destination) < 2 * PIECE or len(source) != len(destination):
        destination[:] = source
    else:
        to, origin = np.frombuffer(destination, np.uint8), np.frombuffer(source, np.uint8)
        in_pieces(to.size, lambda part: np.copyto(to[part], origin[part]))  # NumPy releases the GIL
