"""Runs calls that release the GIL in other threads.

`concurrent.futures` will not do: it refuses work once the main thread has ended, though others may go on.
"""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic, TypeVar

from litecl.util import process

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 8  # more threads would only wait for memory
_BYTES_FOR_A_THREAD = 2 << 20


class Background(Generic[R]):
    """Runs a call in a thread of its own."""

    def __init__(self, call: Callable[[], R], optional: bool = False) -> None:
        """If the process may start no more threads, the call is made at once, or never if it is optional."""
        self._done = threading.Event()
        self._failure: BaseException | None = None
        run = partial(process.call_as_helper, partial(self._run, call))
        try:
            # The thread is not a daemon: a driver crashes if the process unloads it in the middle of a call.
            threading.Thread(target=run, name="litecl", daemon=False).start()
        except RuntimeError:
            if optional:
                self._done.set()
            else:
                self._run(call)

    def _run(self, call: Callable[[], R]) -> None:
        try:
            self._result = call()
        except BaseException as failure:
            self._failure = failure
        finally:
            self._done.set()

    def wait(self) -> None:
        """Waits for the call to finish. Ctrl-C ends the wait but not the call."""
        self._done.wait()

    def result(self) -> R:
        """Waits for the call, and returns its result or raises its exception. Call this only once."""
        self.wait()
        if self._failure:
            try:
                raise self._failure
            finally:
                self._failure = None  # its traceback holds this object, and all that the call had allocated
        return self._result


def for_each(call: Callable[[T], object], items: Sequence[T], size: Callable[[T], int]) -> None:
    """Applies `call` to each item, in as many threads as their sizes in bytes are worth.

    It returns only when every call has ended.
    """
    waiting = deque(sorted(items, key=size, reverse=True))

    def work() -> None:
        try:
            while True:
                try:
                    item = waiting.popleft()
                except IndexError:
                    return
                call(item)
        finally:
            waiting.clear()  # one failure stops all

    count = min(len(os.sched_getaffinity(0)), _MOST_THREADS, sum(map(size, items)) // _BYTES_FOR_A_THREAD)
    helpers = [Background(work) for _ in range(count - 1)]
    try:
        work()
    finally:
        for helper in helpers:
            helper.wait()
    for helper in helpers:
        helper.result()
