"""Waits for enqueued commands, and checks whether they have failed.

A command can fail after it was enqueued. OpenCL then records that in its event alone: `finish` and later
commands may all succeed, and a read then returns what an earlier inference left.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, cast

import pyopencl as cl

_STATUS: Any = cl.event_info.COMMAND_EXECUTION_STATUS
_OUT_OF_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)


class CommandFailed(Exception):
    """A command ended with an error status. `driver_errors` turns this into a LiteclError."""

    def __init__(self, status: int) -> None:
        name = cast("Any", cl.status_code).to_string(status, "status %d")  # Its stubs misdescribe this.
        super().__init__(f"a command failed with {name}")
        self.out_of_memory = status in _OUT_OF_MEMORY


def has_ended(event: cl.Event) -> bool:
    return cast("int", event.get_info(_STATUS)) <= 0


def check(events: Iterable[cl.Event]) -> None:
    """Raises CommandFailed for the first command that has failed so far. It does not wait."""
    for event in events:
        status: Any = event.get_info(_STATUS)
        if status < 0:
            raise CommandFailed(status)


def wait_for(events: Sequence[cl.Event]) -> None:
    """Waits for commands of which the last follows all others, and raises CommandFailed if any has failed."""
    if events:
        try:
            events[-1].wait()
        except cl.Error as error:
            check(events)  # A failed wait does not say what the status was.
            raise CommandFailed(error.code) from error
        check(events)
