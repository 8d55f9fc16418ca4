"""Moves a plan's inputs and outputs between the host's tensors and the arena."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np
import pyopencl as cl

from litecl.graph.tensor import Array
from litecl.plan import Plan, Span


class DirectTransfers:
    """For a device that shares the host's memory, where staging would only add a copy."""

    def __init__(self, queue: cl.CommandQueue, arena: cl.Buffer, plan: Plan) -> None:
        self._queue, self._arena, self._plan = queue, arena, plan

    def send(self, inputs: Sequence[memoryview]) -> object:
        """Returns events. Dropping them waits for the copies, so hold them until the outputs are back."""
        return [
            cl.enqueue_copy(self._queue, self._arena, data, dst_offset=span.offset, is_blocking=False)
            for data, span in zip(inputs, self._plan.inputs, strict=True)
            if span.size
        ]

    def receive(self, outputs: Sequence[memoryview]) -> None:
        copies = [
            cl.enqueue_copy(self._queue, data, self._arena, src_offset=span.offset, is_blocking=False)
            for data, span in zip(outputs, self._plan.outputs, strict=True)
            if span.size
        ]
        self._queue.finish()
        del copies


class _Staging:
    """Pinned host memory that mirrors some neighbouring spans of the arena."""

    def __init__(self, queue: cl.CommandQueue, spans: Sequence[Span]) -> None:
        self.offset = spans[0].offset if spans else 0
        size = max(spans[-1].end - self.offset if spans else 0, 1)
        buffer = cl.Buffer(queue.context, cl.mem_flags.ALLOC_HOST_PTR, size)
        access = cast("cl.map_flags", cl.map_flags.READ | cl.map_flags.WRITE)
        self.memory: Array = cl.enqueue_map_buffer(queue, buffer, access, 0, (size,), np.dtype(np.uint8))[0]
        self.parts = [self.memory[span.offset - self.offset :][: span.size].data for span in spans]


class PinnedTransfers:
    """For a device with memory of its own: one copy each way, from memory that it can reach directly."""

    def __init__(self, queue: cl.CommandQueue, arena: cl.Buffer, plan: Plan) -> None:
        self._queue, self._arena = queue, arena
        self._in, self._out = _Staging(queue, plan.inputs), _Staging(queue, plan.outputs)
        self._has_inputs = any(span.size for span in plan.inputs)

    def send(self, inputs: Sequence[memoryview]) -> object:
        """Returns an event. Dropping it waits for the copy, so hold it until the outputs are back."""
        if not self._has_inputs:
            return None
        for part, data in zip(self._in.parts, inputs, strict=True):
            part[:] = data
        return cl.enqueue_copy(self._queue, self._arena, self._in.memory, is_blocking=False)

    def receive(self, outputs: Sequence[memoryview]) -> None:
        cl.enqueue_copy(self._queue, self._out.memory, self._arena, src_offset=self._out.offset)
        for part, data in zip(self._out.parts, outputs, strict=True):
            data[:] = part
