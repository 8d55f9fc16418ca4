"""Runs a compiled graph as a submission's work, on any lane."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Sequence

import pyopencl as cl

from litecl.errors import LiteclError, MegakernelTimeout
from litecl.plan import OUTPUT_BUFFER
from litecl.runtime.executable import Executable
from litecl.runtime.lanes import Lane
from litecl.util import forks

_log = logging.getLogger("litecl")


class PlanWork:
    """Keeps an executable for each lane that the plan has run on."""

    def __init__(
        self, executable: Executable, faults: Sequence[str], separate: Callable[[], Executable]
    ) -> None:
        """The last outputs are a byte for each of `faults`. `separate` builds a plan with no megakernel."""
        self.plan = plan = executable.plan
        self.executable, self._separate = executable, separate
        self._executables: dict[Lane, Executable] = {}
        self._messages = faults
        flags = plan.outputs[len(plan.outputs) - len(faults) :]
        self._faults = [(flag.offset, message) for flag, message in zip(flags, faults, strict=True)]
        parts = [*flags, *([plan.counters.report] if plan.counters else [])]
        self.status = (parts[0].offset, parts[-1].end) if parts else None
        self.may_fail = bool(faults)
        self.output_bytes = plan.buffers[OUTPUT_BUFFER]
        self.bytes_for_a_run = plan.activation_bytes
        self._replacement: PlanWork | None = None  # after a timeout or a background build
        self._lock = threading.Lock()
        forks.protect(self)

    def latest(self) -> PlanWork:
        """Returns the work that new runs should do."""
        if not self._replacement and (successor := self.executable.successor):
            with self._lock:
                self._replacement = self._replacement or PlanWork(successor, self._messages, self._separate)
        return self._replacement.latest() if self._replacement else self

    def executable_on(self, lane: Lane) -> Executable:
        if not (executable := self._executables.get(lane)):
            with self._lock:
                executable = self._executables[lane] = (
                    self.executable.clone() if self._executables else self.executable
                )
        return executable

    def enqueue(
        self, lane: Lane, inputs: Sequence[cl.Buffer], output: cl.Buffer, events: list[cl.Event], sharers: int
    ) -> None:
        executable = self._executables.get(lane) or self.executable_on(lane)
        executable.use(inputs, output)
        executable.enqueue(lane.queue, events, sharers)

    def check(self, content: memoryview, start: int) -> PlanWork | None:
        try:
            self.verify(content, start)
        except MegakernelTimeout as failure:
            return self.after_timeout(failure)
        return None

    def after_timeout(self, failure: MegakernelTimeout) -> PlanWork:
        with self._lock:
            if not self._replacement or self._replacement.plan.counters:
                _log.warning("litecl: %s, so this model now runs as separate launches", failure)
                self._replacement = PlanWork(self._separate(), self._messages, self._separate)
            return self._replacement

    def verify(self, content: memoryview, start: int) -> None:
        if counters := self.plan.counters:
            counters.check(content, counters.report.offset - start)
        for offset, message in self._faults:
            if content[offset - start]:
                raise LiteclError(message)
