"""Holds the inputs and outputs of an executable that a host invokes, and moves them across the bus."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from litecl.opencl.device import Device
from litecl.opencl.events import check, wait_for
from litecl.plan import OUTPUT_BUFFER, Plan, TaskCounters
from litecl.runtime import host_memory
from litecl.runtime.allocation import packed
from litecl.runtime.copy_pool import copy

LARGE = 32 << 10  # the bytes from which a tensor is worth a transfer of its own, and is not staged
# A host lets a program write to a tensor that it has resized and not yet allocated. If the tensor lies in
# litecl's memory, the write must land somewhere, so that memory is followed by spare address space.
_LEAST_SPARE, _SPARE_FACTOR = 1 << 30, 16

Spans = Sequence[tuple[int, int]]  # the starts and ends of the bytes to move


class HostSlot(NamedTuple):
    """Describes the host memory from which the device takes an input, or to which it gives an output."""

    view: memoryview
    address: int
    room: int  # how many bytes may be written from `address` on, or 0 if no host's tensor should lie here
    mirror: PinnedMirror | SharedMirror | None = None
    offset: int = 0  # in the mirror


class PinnedMirror:
    """Pairs a buffer on a discrete GPU with pinned host memory, and copies between them."""

    def __init__(self, device: Device, queue: cl.CommandQueue, size: int, spare: int) -> None:
        self._queue, self._pinned = queue, host_memory.PinnedMemory(device, size, spare)
        self.memory, self._bytes = self._pinned.memory, self._pinned.bytes[:size]
        self.buffer = cl.Buffer(device.context, cl.mem_flags.READ_WRITE, size)

    def to_device(self, events: list[cl.Event], spans: Spans) -> None:
        for start, end in spans:
            part = self._bytes[start:end]
            events.append(
                cl.enqueue_copy(self._queue, self.buffer, part, dst_offset=start, is_blocking=False)
            )

    def to_host(self, events: list[cl.Event], spans: Spans) -> None:
        for start, end in spans:
            part = self._bytes[start:end]
            events.append(
                cl.enqueue_copy(self._queue, part, self.buffer, src_offset=start, is_blocking=False)
            )


class SharedMirror:
    """Holds a buffer over host memory, for a device that shares it. The buffer is mapped between runs."""

    def __init__(self, device: Device, queue: cl.CommandQueue, size: int, spare: int) -> None:
        self._queue, self.memory = queue, host_memory.allocate(size, spare)
        self.buffer = host_memory.buffer_over(device, self.memory)
        self._mapping: Any = None
        events: list[cl.Event] = []
        self.to_host(events, [(0, size)])
        check(events)

    def to_device(self, events: list[cl.Event], spans: Spans) -> None:
        mapping, self._mapping = self._mapping, None
        if mapping:
            events.append(mapping.release(self._queue))

    def to_host(self, events: list[cl.Event], spans: Spans) -> None:
        if not self._mapping:
            access = host_memory.READ_AND_WRITE
            self._mapping, event = host_memory.map_whole(self._queue, self.buffer, access, bool(spans))
            events.append(event)


def mirror_for(device: Device, queue: cl.CommandQueue, size: int, large: bool) -> PinnedMirror | SharedMirror:
    spare = max(_LEAST_SPARE, _SPARE_FACTOR * size) if large else 0
    if device.info.unified_memory:
        with contextlib.suppress(cl.Error):  # a driver may refuse to use the host's memory
            return SharedMirror(device, queue, size, spare)
    return PinnedMirror(device, queue, size, spare)


def _slot(mirror: PinnedMirror | SharedMirror, offset: int, size: int) -> HostSlot:
    memory = mirror.memory
    view = np.frombuffer(memory, np.uint8, size, offset).data
    room = size + memory.spare if memory.spare and size >= LARGE else 0
    return HostSlot(view, memory.address + offset, room, mirror, offset)


class Transfers:
    """Gives each large input a transfer of its own. The small ones share one, and so do all outputs.

    A tensor that already lies in its slot is not copied on the host.
    """

    def __init__(self, device: Device, plan: Plan) -> None:
        self.queue = cl.CommandQueue(device.context)
        groups = [[number] for number, size in enumerate(plan.inputs) if size >= LARGE]
        groups.append([number for number, size in enumerate(plan.inputs) if size < LARGE])
        self._sent: list[tuple[PinnedMirror | SharedMirror, Spans]] = []
        places = {}
        for group in filter(None, groups):
            sizes = [plan.inputs[number] for number in group]
            offsets, end = packed(sizes, device.info)
            mirror = mirror_for(device, self.queue, end, sizes[0] >= LARGE)
            self._sent.append((mirror, [(0, end)]))
            for number, offset, size in zip(group, offsets, sizes, strict=True):
                buffer = mirror.buffer.get_sub_region(offset, end - offset) if offset else mirror.buffer
                places[number] = buffer, _slot(mirror, offset, size)
        self.input_buffers = [places[number][0] for number in range(len(places))]
        self.inputs = [places[number][1] for number in range(len(places))]

        large = any(span.size >= LARGE for span in plan.outputs)
        self._output = mirror_for(device, self.queue, plan.buffers[OUTPUT_BUFFER], large)
        self._received: Spans = [(0, plan.buffers[OUTPUT_BUFFER])]
        self.output_buffer, self.output_bytes = self._output.buffer, memoryview(self._output.memory)
        self.outputs = [_slot(self._output, span.offset, span.size) for span in plan.outputs]

    def send(self, inputs: Sequence[memoryview]) -> list[cl.Event]:
        """Returns events. Dropping them waits for the copies, so hold them until the outputs are back."""
        events: list[cl.Event] = []
        self._fill(inputs)
        for mirror, spans in self._sent:
            mirror.to_device(events, spans)
        self._output.to_device(events, ())
        return events

    def receive(
        self, outputs: Iterable[memoryview], events: list[cl.Event], counters: TaskCounters | None
    ) -> None:
        """Waits for the outputs. After a failed command or a timeout, it copies none out of its slot."""
        self._events = events  # This releases the last run's while the device works.
        destinations = list(outputs)
        self.to_host(events)
        wait_for(events)
        if counters:
            counters.check(self.output_bytes, counters.report.offset)
        self._empty(destinations)

    def to_host(self, events: list[cl.Event]) -> None:
        for mirror, _ in self._sent:
            mirror.to_host(events, ())
        self._output.to_host(events, self._received)

    def _fill(self, inputs: Sequence[memoryview]) -> None:
        for slot, data in zip(self.inputs, inputs, strict=True):
            if data is not slot.view:
                copy(slot.view, data)

    def _empty(self, outputs: Sequence[memoryview]) -> None:
        for slot, data in zip(self.outputs, outputs, strict=True):
            if data is not slot.view:
                copy(data, slot.view)
