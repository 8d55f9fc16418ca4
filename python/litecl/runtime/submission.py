"""Enqueues work without waiting for it, and finds out what became of it when a result is read.

A submission keeps its inputs until it has settled. So if a megakernel times out, it can be run again, and so
can every submission that has meanwhile read its results.

The host's time here bounds a stream's rate, so the usual path makes few calls and few objects.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Sequence
from typing import NamedTuple, NoReturn, Protocol

import numpy as np
import pyopencl as cl

from litecl.errors import LiteclError, OutOfMemory
from litecl.ir.tensor import Array, DType, Shape
from litecl.opencl.device import failure_of
from litecl.opencl.events import CommandFailed, has_ended, wait_for
from litecl.runtime.lanes import Lane
from litecl.runtime.pools import Block, DeviceBlock, HostBlock, Lease, array_over
from litecl.runtime.transfers import LARGE
from litecl.runtime.uploads import upload, upload_together

MOST_IN_FLIGHT = 16  # on one lane. Past that, a new submission waits for the oldest.
_MOST_BYTES_IN_FLIGHT = 512 << 20  # of outputs on one lane, unless there are only two submissions
_SMALL = 64 << 10  # A download of at most this many bytes is copied out of pinned memory, which is scarce.
_READ_WHOLE = 1 << 20  # Outputs of at most this many bytes in all come to the host together.

Extent = tuple[int, int]  # the start and the end of some bytes


class Work(Protocol):
    """Describes commands that read some buffers and write one."""

    output_bytes: int
    status: Extent | None  # the part of the output that `check` needs
    may_fail: bool  # whether `check` can raise

    def enqueue(
        self, lane: Lane, inputs: Sequence[cl.Buffer], output: cl.Buffer, events: list[cl.Event], sharers: int
    ) -> None:
        """Enqueues the commands, and adds their events to the list. The caller holds the lane's lock."""

    def check(self, content: memoryview, start: int) -> Work | None:
        """Raises LiteclError if the work has failed. It may return other work to do in its place.

        `content` has the output's bytes from `start` on.
        """


class PlainWork:
    """Is the base of work that has no status to check."""

    status: Extent | None = None
    may_fail = False

    def check(self, content: memoryview, start: int) -> None:
        pass


class Place(NamedTuple):
    """Describes a tensor within an output."""

    start: int
    end: int
    shape: Shape
    dtype: DType


class Resident:
    """Describes a tensor in device memory, which lies in the output of `producer`."""

    __slots__ = ("dtype", "place", "producer", "shape")

    def __init__(self, producer: Submission, place: Place) -> None:
        self.producer, self.place, self.shape, self.dtype = producer, place, place[2], place[3]

    @staticmethod
    def filling(producer: Submission, shape: Shape, dtype: DType) -> Resident:
        return Resident(producer, Place(0, producer.size, shape, dtype))


Value = Array | Resident


def submit(
    lane: Lane, work: Work, inputs: Sequence[Value], sharers: int = 1, download: bool = False
) -> Submission:
    """Uploads the inputs that are arrays, and enqueues the work. Ordinary arrays are not used after that.

    With `download`, the output starts for the host as soon as it is written.
    """
    try:
        started = Submission(lane, work.output_bytes, work, inputs, sharers, download)
    except OutOfMemory:
        lane.owner.release_memory()
        started = Submission(lane, work.output_bytes, work, inputs, sharers, download)
    if (count := len(lane.in_flight)) > 2 and (
        count > MOST_IN_FLIGHT or count * started.size > _MOST_BYTES_IN_FLIGHT
    ):
        for oldest in list(lane.in_flight)[:1]:
            oldest.settle()
    return started


class Submission:
    """Holds one piece of enqueued work, its output, and in the end its outcome."""

    output: DeviceBlock
    error: LiteclError | None = None
    settled = False
    _work: Work | None = None
    _written: cl.Event | None = None  # of the last command that writes the output
    _parents: tuple[Submission, ...] = ()  # the producers of its inputs that had not settled
    _producers: tuple[Submission, ...] = ()  # of all its resident inputs
    _stale = _redone = False
    _shown = 0  # the bytes that come to the host together, if a model's state follows them
    donated: frozenset[int] = frozenset()  # the starts of its tensors that later work overwrites

    def __init__(
        self,
        lane: Lane,
        size: int,
        work: Work | DeviceBlock,
        values: Sequence[Value] = (),
        sharers: int = 1,
        download: bool = False,
    ) -> None:
        """In place of `work` it takes a block whose first `size` bytes have been written already."""
        self.lane, self.size, self._lock = lane, size, threading.Lock()
        self._events: list[cl.Event] = []
        self._blocks: list[Block] = []  # that it gives back when its commands have finished
        self._downloads: list[tuple[int, int, Lease[HostBlock] | HostBlock | bytes]] = []
        self._inputs: list[cl.Buffer] = []
        if isinstance(work, DeviceBlock):
            self.output, self.settled = work, True
            return
        self._work = work
        try:
            self.output = lane.device_pool.take(size)
            self._gather(values)
            self._enqueue(work, sharers)
            if download:
                self._download(0, size, lane.queue)
            lane.queue.flush()
            lane.in_flight[self] = None
        except BaseException as error:
            fail(lane, error)

    @staticmethod
    def failed(lane: Lane, size: int, error: CommandFailed | LiteclError) -> Submission:
        """Returns a submission that has settled with an error."""
        self = Submission(lane, size, lane.device_pool.take(size))
        try:
            fail(lane, error)
        except LiteclError as failure:
            self.error = type(failure)(*failure.args)
        return self

    def __del__(self) -> None:
        if output := self.__dict__.get("output"):
            output.home.append(output)

    def _gather(self, values: Sequence[Value]) -> None:
        lane, events, inputs = self.lane, self._events, self._inputs
        together = None
        if len(values) > 1 and (
            small := [x for x in values if not isinstance(x, Resident) and x.nbytes < LARGE]
        ):
            together = iter(upload_together(lane, small, events, self._blocks))
        for value in values:
            if isinstance(value, Resident):
                producer = value.producer
                if producer.donated:
                    producer.require_intact(value.place)
                inputs.append(producer.output.from_offset(value.place[0]))
                if producer in self._producers:
                    continue
                self._producers += (producer,)
                if not producer.settled or producer.error:
                    self._parents += (producer,)
                    if producer.lane is not lane and (written := producer._written):
                        events.append(cl.enqueue_barrier(lane.queue, [written]))
            elif together and value.nbytes < LARGE:
                inputs.append(next(together))
            else:
                inputs.append(upload(lane, value, events, self._blocks))

    def _enqueue(self, work: Work, sharers: int) -> None:
        lane = self.lane
        with lane.lock:
            work.enqueue(lane, self._inputs, self.output.buffer, self._events, sharers)
            self._written = lane.last_event = self._events[-1]

    def show_only(self, size: int, download: bool) -> None:
        """Keeps all but the output's first bytes on the device, unless they are read. Call it at once."""
        self._shown = size
        if download and size:
            try:
                with self._lock:
                    self._download(0, size, self.lane.queue)
                self.lane.queue.flush()
            except BaseException as error:
                fail(self.lane, error)

    def is_finished(self) -> bool:
        """Says whether the last of its commands so far has ended."""
        events = self._events
        return not events or has_ended(events[-1])

    def settle(self) -> None:
        """Waits until the output is final, or `error` is set."""
        with self._lock:
            self._settle(None)

    def abandon(self) -> None:
        """Waits for work whose output nobody has. It takes no lock, so a finaliser may call it."""
        self.lane.queue.finish()
        self.lane.in_flight.pop(self, None)

    def wait(self) -> None:
        """Waits for the commands, and raises any error. It leaves a timeout, which is none, to `settle`."""
        with self._lock:
            if self._work and not self._parents and self._ends_well(self._work):
                return
            self._settle(None)
        self.raise_error()

    def _ends_well(self, work: Work) -> bool:
        """Waits, and says whether nothing failed. It leaves the tidying to `settle`, beside later work."""
        try:
            if not (work.may_fail and work.status):
                wait_for(self._events)
                return True
            if self._written is not self.lane.last_event:
                return False
            self._fetch(None, self.lane.queue, set())
            status = self._status(work)
            assert status
            wait_for(self._events)
            return not work.check(*status)
        except (cl.Error, CommandFailed, LiteclError):  # which `_settle` meets again, and records
            return False

    def _status(self, work: Work) -> tuple[memoryview, int] | None:
        """Returns the arguments for `work.check`, if its status is being downloaded."""
        if not (work.status and (found := self._find(*work.status))):
            return None
        start, _, memory = found
        block = memory.block if isinstance(memory, Lease) else memory
        assert not isinstance(block, bytes)
        return block.view, start

    def raise_error(self) -> None:
        if self.error:
            raise type(self.error)(*self.error.args)

    def require_intact(self, place: Place) -> None:
        if place.start in self.donated:
            raise ValueError(
                "this tensor was donated to a run, which has overwritten it; use that run's result"
            )

    def reads_from(self, producer: Submission) -> bool:
        return producer in self._producers

    def read(self, place: Place) -> Array:
        """Returns a read-only array of a tensor in the output."""
        start, end, shape, dtype = place
        if self.donated:
            self.require_intact(place)
        with self._lock:
            if not self.settled or self._events or not (found := self._find(start, end)):
                size = self._shown if end <= self._shown else self.size
                whole = size <= _READ_WHOLE or size <= 2 * (end - start)
                wanted = None if self._find(start, end) else (0, size) if whole else (start, end)
                self._settle(wanted)
                self.raise_error()
                if self._events or not (found := self._find(start, end)):  # it had settled, or was repeated
                    self._wait(wanted or (start, end))
                    self._let_go()
                    found = self._find(start, end)
        assert found
        first, _, memory = found
        if isinstance(memory, Lease):
            return array_over(memory, memory.block.address + start - first, shape, dtype, read_only=True)
        assert isinstance(memory, bytes)
        return np.ndarray(shape, dtype, memory, start - first)

    def _settle(self, wanted: Extent | None) -> None:
        if work := self._work:
            try:
                self._confirm(work, wanted)
            except LiteclError as error:
                self.error = type(error)(*error.args)  # with no traceback, which would hold the inputs
                self._downloads = []
            self.settled, self._work, self._written = True, None, None
            self._let_go()
        self.lane.in_flight.pop(self, None)

    def _let_go(self) -> None:
        """Releases what the finished commands used."""
        downloads = self._downloads
        for number, (start, end, memory) in enumerate(downloads):
            if isinstance(memory, HostBlock):
                downloads[number] = start, end, memory.view[: end - start].tobytes()
        blocks, self._blocks, self._inputs, self._parents, self._producers = self._blocks, [], [], (), ()
        for block in blocks:
            block.home.append(block)
        self._events = []

    def _confirm(self, work: Work, wanted: Extent | None) -> None:
        self._wait(wanted)
        for parent in self._parents:
            parent.settle()
            parent.raise_error()
            self._stale |= parent._redone
        while True:
            if self._stale:
                self._redone, self._downloads = True, []
                try:
                    self._enqueue(work, 1)
                except BaseException as error:
                    fail(self.lane, error)
                self._wait(wanted)
            if not ((status := self._status(work)) and (instead := work.check(*status))):
                return
            self._stale = True
            self._work = work = instead

    def _wait(self, wanted: Extent | None) -> None:
        """Downloads the status and the `wanted` bytes, and waits for those and for the work."""
        lane, work = self.lane, self._work
        try:
            if wanted or self._parents or (work and work.status and not self._find(*work.status)):
                queue = lane.queue
                if not self._written or self._written is not lane.last_event:
                    queue = lane.owner.device.side_queue  # on the lane it would wait for later work too
                    wait_for(self._events)
                self._fetch(wanted, queue, set())
            wait_for(self._events)
        except (cl.Error, CommandFailed) as error:
            self._events, self._downloads = [], []
            fail(lane, error)
        except OutOfMemory as error:
            fail(lane, error)

    def _fetch(self, wanted: Extent | None, queue: cl.CommandQueue, seen: set[Submission]) -> None:
        """Enqueues the downloads that are missing, its parents' too. On `queue` they follow the work."""
        for parent in self._parents:
            if not parent.settled and parent.lane is self.lane and parent not in seen:
                seen.add(parent)
                with parent._lock:
                    parent._fetch(None, queue, seen)
        if wanted and not self._find(*wanted):
            try:
                self._download(*wanted, queue)
            except OutOfMemory:  # which is no fault of the output's: `read` meets it again after settling
                if self.settled:
                    raise
        if self._work and (status := self._work.status) and not self._find(*status):
            self._download(*status, queue)

    def _download(self, start: int, end: int, queue: cl.CommandQueue) -> None:
        block = self.lane.host_pool.take(end - start)
        destination, source = block.view[: end - start], self.output.buffer
        self._events.append(cl.enqueue_copy(queue, destination, source, src_offset=start, is_blocking=False))
        if end - start > _SMALL:
            self._downloads.append((start, end, Lease(block)))
        else:
            self._blocks.append(block)
            self._downloads.append((start, end, block))

    def _find(self, start: int, end: int) -> tuple[int, int, Lease[HostBlock] | HostBlock | bytes] | None:
        for download in self._downloads:
            if download[0] <= start and end <= download[1]:
                return download
        return None


def fail(lane: Lane, error: BaseException) -> NoReturn:
    """Raises an error once no command can still use the memory that its unwinding will release."""
    device = lane.owner.device
    for queue in (lane.queue, device.side_queue):
        with contextlib.suppress(cl.Error):
            queue.finish()
    if isinstance(error, cl.Error | CommandFailed):
        raise failure_of(device.info, "run the model", error) from error
    raise error
