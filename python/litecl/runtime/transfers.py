"""Moves a plan's inputs and outputs between the host's tensors and the device."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import pyopencl as cl

from litecl.errors import GaveUp
from litecl.graph.tensor import Array
from litecl.plan import Counters, Plan, Span
from litecl.runtime.crew import Crew

_ZEROED_COUNTERS = memoryview(bytes(Counters.SIZE))
_MOST_THREADS = 4
# The fewest bytes that pay for a thread. For an input, the device waits while the thread wakes up.
_INPUT_PIECE, _OUTPUT_PIECE = 2 << 20, 1 << 20


def _check(counters: Counters, content: memoryview) -> None:
    if content[Counters.DONE :].cast("i")[0] != counters.tickets:
        raise GaveUp("a work group gave up waiting for an earlier layer")


class DirectTransfers:
    """For a device that shares the host's memory, where staging would only add a copy."""

    def __init__(self, queue: cl.CommandQueue, edge: cl.Buffer, plan: Plan) -> None:
        self._queue, self._edge, self._plan = queue, edge, plan
        # Intel's CPU runtime keeps a record for ever of each host address in a copy that does not block.
        self._blocks = bool(queue.device.type & cl.device_type.CPU)

    def send(self, inputs: Sequence[memoryview]) -> object:
        """Returns events. Dropping them waits for the copies, so hold them until the outputs are back."""
        parts = list(zip(inputs, self._plan.inputs, strict=True))
        if counters := self._plan.counters:
            parts.append((_ZEROED_COUNTERS, counters.span))
        return [
            cl.enqueue_copy(self._queue, self._edge, data, dst_offset=span.offset, is_blocking=self._blocks)
            for data, span in parts
            if span.size
        ]

    def receive(self, outputs: Sequence[memoryview]) -> None:
        """Writes nothing if the launch gave up."""
        if counters := self._plan.counters:
            content = memoryview(bytearray(Counters.SIZE))
            cl.enqueue_copy(self._queue, content, self._edge, src_offset=counters.span.offset)
            _check(counters, content)
        copies = [
            cl.enqueue_copy(self._queue, data, self._edge, src_offset=span.offset, is_blocking=self._blocks)
            for data, span in zip(outputs, self._plan.outputs, strict=True)
            if span.size
        ]
        self._queue.finish()
        del copies


class _Piece(NamedTuple):
    """What one thread moves."""

    offset: int  # in the device's buffer
    memory: Array
    runs: list[tuple[int, slice, Array]]  # a tensor's number, some of its bytes, and their place in `memory`


class _Staging:
    """Pinned host memory that mirrors some neighbouring spans, and the counters beside them."""

    def __init__(
        self, queue: cl.CommandQueue, spans: Sequence[Span], counters: Counters | None, piece_bytes: int
    ) -> None:
        covered = [*spans, *([counters.span] if counters else [])]
        self.offset = min((span.offset for span in covered), default=0)
        self.size = max((span.end for span in covered), default=0) - self.offset
        buffer = cl.Buffer(queue.context, cl.mem_flags.ALLOC_HOST_PTR, self.size or 1)
        access = cast("cl.map_flags", cl.map_flags.READ | cl.map_flags.WRITE)
        self.memory: Array = cl.enqueue_map_buffer(
            queue, buffer, access, 0, (self.size or 1,), np.dtype("u1")
        )[0]
        self.parts = [self.part(span).data for span in spans]
        self.counters = self.part(counters.span).data if counters else memoryview(b"")
        if counters:
            self.counters[:] = _ZEROED_COUNTERS
        count = max(1, min(self.size // piece_bytes, _MOST_THREADS, len(os.sched_getaffinity(0))))
        edges = [self.offset + self.size * number // count // 64 * 64 for number in range(count)]
        self.pieces = [
            self._piece(spans, *ends) for ends in itertools.pairwise([*edges, self.offset + self.size])
        ]

    def part(self, span: Span) -> Array:
        return self.memory[span.offset - self.offset :][: span.size]

    def _piece(self, spans: Sequence[Span], start: int, end: int) -> _Piece:
        runs = []
        for number, span in enumerate(spans):
            first, last = max(span.offset, start), min(span.end, end)
            if first < last:
                within = slice(first - span.offset, last - span.offset)
                runs.append((number, within, self.part(Span(first, last - first))))
        return _Piece(start, self.part(Span(start, end - start)), runs)


class PinnedTransfers:
    """For a device with memory of its own: one copy each way, from memory that it can reach directly.

    A large one goes in pieces, each with a thread, so that the host's copies overlap the device's.
    """

    def __init__(self, queue: cl.CommandQueue, edge: cl.Buffer, plan: Plan) -> None:
        self._queue, self._edge, self._counters = queue, edge, plan.counters
        self._in = _Staging(queue, plan.inputs, plan.counters, _INPUT_PIECE)
        self._out = _Staging(queue, plan.outputs, plan.counters, _OUTPUT_PIECE)
        self._crew = Crew(max(len(self._in.pieces), len(self._out.pieces)) - 1)

    def send(self, inputs: Sequence[memoryview]) -> object:
        """Returns events. Dropping them waits for the copies, so hold them until the outputs are back."""
        if not self._in.size:
            return None
        if self._in.pieces[1:]:
            events: list[cl.Event] = []
            self._crew.run([partial(self._send_piece, piece, inputs, events) for piece in self._in.pieces])
            return events
        for part, data in zip(self._in.parts, inputs, strict=True):
            part[:] = data
        return cl.enqueue_copy(self._queue, self._edge, self._in.memory, is_blocking=False)

    def _send_piece(self, piece: _Piece, inputs: Sequence[memoryview], events: list[cl.Event]) -> None:
        for number, within, place in piece.runs:
            place[:] = np.frombuffer(inputs[number][within], np.uint8)  # NumPy releases the GIL
        events.append(
            cl.enqueue_copy(self._queue, self._edge, piece.memory, dst_offset=piece.offset, is_blocking=False)
        )

    def receive(self, outputs: Sequence[memoryview]) -> None:
        """Writes nothing if the launch gave up."""
        if self._out.pieces[1:]:
            tasks = []
            for piece in self._out.pieces:
                arrival = cl.enqueue_copy(
                    self._queue, piece.memory, self._edge, src_offset=piece.offset, is_blocking=False
                )
                tasks.append(partial(self._receive_piece, piece, arrival, outputs))
            self._queue.flush()
            self._crew.run(tasks)  # the threads wake up while the device works
            return
        cl.enqueue_copy(self._queue, self._out.memory, self._edge, src_offset=self._out.offset)
        if self._counters:
            _check(self._counters, self._out.counters)
        for part, data in zip(self._out.parts, outputs, strict=True):
            data[:] = part

    def _receive_piece(self, piece: _Piece, arrival: cl.Event, outputs: Sequence[memoryview]) -> None:
        arrival.wait()
        if self._counters:  # they came with the first piece
            _check(self._counters, self._out.counters)
        for number, within, place in piece.runs:
            np.frombuffer(outputs[number][within], np.uint8)[:] = place
