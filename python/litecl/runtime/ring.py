"""Streams one array at a time through a plan with small outputs, at the least cost on the host.

A small model takes a large GPU less time than a `Submission` takes Python. So a ring keeps the memory of each
run in flight from one frame to the next, and hands the outputs over as bytes.
"""

from __future__ import annotations

import numpy as np
import pyopencl as cl

from litecl.errors import LiteclError
from litecl.ir.tensor import Array, DType, Shape
from litecl.opencl.device import driver_errors
from litecl.opencl.events import CommandFailed, check, has_ended, wait_for
from litecl.runtime.lanes import Lane
from litecl.runtime.padded import PaddedWork
from litecl.runtime.plan_work import PlanWork
from litecl.runtime.pools import HostBlock, Lease, is_pinned
from litecl.runtime.submission import Submission, fail, submit
from litecl.runtime.uploads import stage

_MOST_INPUT_BYTES, _MOST_OUTPUT_BYTES = 2 << 20, 256 << 10

AnyWork = PlanWork | PaddedWork


def suits(work: AnyWork) -> bool:
    """Says whether a plan of one input is small enough for the host's time to matter."""
    return sum(work.plan.inputs) <= _MOST_INPUT_BYTES and 0 < work.output_bytes <= _MOST_OUTPUT_BYTES


class Flight:
    """Holds the memory and the events of one run."""

    def __init__(self, lane: Lane, work: AnyWork, input_bytes: int) -> None:
        self._leases = [Lease(lane.device_pool.take(size)) for size in (input_bytes, work.output_bytes)]
        self.input, self.output = (lease.block for lease in self._leases)
        self.arrival = Lease(lane.host_pool.take(work.output_bytes))
        self.content = self.arrival.block.view[: work.output_bytes]
        self.staging: Lease[HostBlock] | None = None
        self.lane = lane
        self.events: list[cl.Event] = []

    def is_finished(self) -> bool:
        return has_ended(self.events[-1])


class Ring:
    """Runs `work` on arrays of one shape and type. The caller finishes every flight that it starts."""

    def __init__(self, work: AnyWork, shape: Shape, dtype: DType) -> None:
        self.work, self.shape, self.dtype = work, shape, dtype
        self._idle: list[Flight] = []

    def start(self, array: Array, lane: Lane, sharers: int) -> Flight:
        queue, copy = lane.queue, cl.enqueue_copy
        try:
            flight = self._idle.pop() if self._idle else Flight(lane, self.work, array.nbytes)
            flight.lane, source, output = lane, flight.input.buffer, flight.output.buffer
            if not is_pinned(array):
                flight.staging = flight.staging or Lease(lane.host_pool.take(array.nbytes))
                array = stage(array, flight.staging.block)
            events = flight.events = [copy(queue, source, array, is_blocking=False)]
            with lane.lock:
                self.work.enqueue(lane, (source,), output, events, sharers)
                lane.last_event = None
            events.append(copy(queue, flight.content, output, is_blocking=False))
            queue.flush()
        except BaseException as error:
            fail(lane, error)
        return flight

    def finish(self, flight: Flight) -> bytes | Submission:
        """Waits, and returns the output. After anything unusual, it returns a submission that has settled."""
        work = self.work
        try:
            wait_for(flight.events)
            if work.status and (instead := work.check(flight.content, 0)):
                return self._repeat(flight, instead)
        except (CommandFailed, LiteclError) as error:
            return Submission.failed(flight.lane, work.output_bytes, error)
        content = flight.content.tobytes()
        self._idle.append(flight)
        return content

    def _repeat(self, flight: Flight, work: AnyWork) -> Submission:
        sent = np.empty(self.shape, self.dtype)  # the caller may have changed its own array by now
        with driver_errors(flight.lane.owner.device.info, "run the model"):
            check([cl.enqueue_copy(flight.lane.queue, sent, flight.input.buffer)])
        again = submit(flight.lane, work, [sent], download=True)
        again.settle()
        return again
