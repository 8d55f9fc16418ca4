"""Builds plans in workers while inferences go on with plans that were quicker to get."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from litecl.errors import LiteclError
from litecl.opencl.device import Device, driver_errors
from litecl.options import Options
from litecl.plan import Plan
from litecl.runtime.executable import Executable
from litecl.util import process

_log = logging.getLogger("litecl")

T = TypeVar("T")


class BackgroundBuilds:
    """Gives each build a daemon thread, so that a process does not wait for one at exit."""

    def __init__(self, device: Device, options: Options) -> None:
        self._device, self._options = device, options
        self._running: set[threading.Event] = set()

    def is_possible(self) -> bool:
        """Says whether there is a worker. A build in this process could not be abandoned at exit."""
        return self._device.programs.has_worker(self._options.compile_workers)

    def start(
        self,
        plan: Callable[[], Plan | None],
        is_wanted: Callable[[], object],
        deliver: Callable[[Executable], None],
    ) -> None:
        """Calls `plan`, builds what it returns, and hands that over. A failure is only logged."""
        self._running.add(done := threading.Event())
        try:
            run = partial(self._run, plan, is_wanted, deliver, done)
            threading.Thread(target=run, name="litecl build", daemon=True).start()
        except RuntimeError as error:
            _log.info("a faster plan is not built: %s", error)
            self._running.discard(done)

    def wait(self, timeout: float | None) -> bool:
        end = time.monotonic() + (timeout or 0)
        while running := list(self._running):
            if not running[0].wait(None if timeout is None else max(end - time.monotonic(), 0)):
                return False
        return True

    def _run(
        self,
        make_plan: Callable[[], Plan | None],
        is_wanted: Callable[[], object],
        deliver: Callable[[Executable], None],
        done: threading.Event,
    ) -> None:
        device, cache_dir, most = self._device, self._options.cache_dir, self._options.compile_workers

        def with_driver(call: Callable[[], T]) -> T:
            with driver_errors(device.info, "compile a program"):
                return process.call_as_visitor(lambda: process.call_driver(call))

        try:
            if plan := process.call_as_visitor(make_plan):
                programs, code = device.programs, plan.code
                cached = with_driver(lambda: programs.cached(code, cache_dir))
                binary = programs.compile_elsewhere(code, cached, cache_dir, most, is_wanted)
                if _owner := is_wanted():  # which holds the weights, while the model's own may be gone
                    built = with_driver(lambda: programs.completed(code, cached, cache_dir, binary))
                    with_driver(lambda: deliver(Executable(plan, device, cache_dir, programs=built)))
        except (LiteclError, MemoryError) as error:
            _log.info("a faster plan is not built: %s", error)
        finally:
            self._running.discard(done)
            done.set()
