"""Moves a plan's inputs and outputs between the host's tensors and the device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np
import pyopencl as cl

from litecl.errors import GaveUp
from litecl.graph.tensor import Array
from litecl.plan import Counters, Plan, Span

_ZEROED_COUNTERS = memoryview(bytes(Counters.SIZE))


def _check(counters: Counters, content: memoryview) -> None:
    if content[Counters.DONE :].cast("i")[0] != counters.tickets:
        raise GaveUp("a work group gave up waiting for an earlier layer")


class DirectTransfers:
    """For a device that shares the host's memory, where staging would only add a copy."""

    def __init__(self, queue: cl.CommandQueue, edge: cl.Buffer, plan: Plan) -> None:
        self._queue, self._edge, self._plan = queue, edge, plan

    def send(self, inputs: Sequence[memoryview]) -> object:
        """Returns events. Dropping them waits for the copies, so hold them until the outputs are back."""
        parts = list(zip(inputs, self._plan.inputs, strict=True))
        if counters := self._plan.counters:
            parts.append((_ZEROED_COUNTERS, counters.span))
        return [
            cl.enqueue_copy(self._queue, self._edge, data, dst_offset=span.offset, is_blocking=False)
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
            cl.enqueue_copy(self._queue, data, self._edge, src_offset=span.offset, is_blocking=False)
            for data, span in zip(outputs, self._plan.outputs, strict=True)
            if span.size
        ]
        self._queue.finish()
        del copies


class _Staging:
    """Pinned host memory that mirrors some neighbouring spans, and the counters beside them."""

    def __init__(self, queue: cl.CommandQueue, spans: Sequence[Span], counters: Counters | None) -> None:
        covered = [*spans, *([counters.span] if counters else [])]
        self.offset = min((span.offset for span in covered), default=0)
        self.size = max((span.end for span in covered), default=0) - self.offset
        buffer = cl.Buffer(queue.context, cl.mem_flags.ALLOC_HOST_PTR, self.size or 1)
        access = cast("cl.map_flags", cl.map_flags.READ | cl.map_flags.WRITE)
        self.memory: Array = cl.enqueue_map_buffer(
            queue, buffer, access, 0, (self.size or 1,), np.dtype("u1")
        )[0]
        self.parts = [self.part(span) for span in spans]
        if counters:
            self.part(counters.span)[:] = _ZEROED_COUNTERS

    def part(self, span: Span) -> memoryview:
        return self.memory[span.offset - self.offset :][: span.size].data


class PinnedTransfers:
    """For a device with memory of its own: one copy each way, from memory that it can reach directly."""

    def __init__(self, queue: cl.CommandQueue, edge: cl.Buffer, plan: Plan) -> None:
        self._queue, self._edge, self._counters = queue, edge, plan.counters
        self._in, self._out = (_Staging(queue, spans, plan.counters) for spans in (plan.inputs, plan.outputs))

    def send(self, inputs: Sequence[memoryview]) -> object:
        """Returns an event. Dropping it waits for the copy, so hold it until the outputs are back."""
        if not self._in.size:
            return None
        for part, data in zip(self._in.parts, inputs, strict=True):
            part[:] = data
        return cl.enqueue_copy(self._queue, self._edge, self._in.memory, is_blocking=False)

    def receive(self, outputs: Sequence[memoryview]) -> None:
        """Writes nothing if the launch gave up."""
        cl.enqueue_copy(self._queue, self._out.memory, self._edge, src_offset=self._out.offset)
        if self._counters:
            _check(self._counters, self._out.part(self._counters.span))
        for part, data in zip(self._out.parts, outputs, strict=True):
            data[:] = part
