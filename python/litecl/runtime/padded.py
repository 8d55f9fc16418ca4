"""Runs a plan for a range of shapes at one of them: it moves tensors into and out of its larger buffers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import pyopencl as cl

from litecl.errors import MegakernelTimeout
from litecl.ir.embedding import Embedding, Padding
from litecl.runtime.copy_pool import copy
from litecl.runtime.lanes import Lane
from litecl.runtime.plan_work import PlanWork
from litecl.runtime.transfers import LARGE, HostSlot, Transfers

_SMALL_GAP = 256 << 10  # bytes of padding that are quicker to copy than to leave out


class PaddedTransfers(Transfers):
    """Uses another's memory for smaller tensors, and sends little more than their bytes across the bus."""

    def __init__(self, whole: Transfers, padding: Padding) -> None:
        vars(self).update(vars(whole))
        self._whole, self._padding = whole, padding
        count = len(padding.inputs)
        self.inputs = list(map(_narrowed, whole.inputs, padding.inputs))
        self.outputs = list(map(_narrowed, whole.outputs, padding.outputs))
        self.input_buffers = whole.input_buffers[: count + len(padding.arguments)]
        ends = [*(x.end for x in padding.inputs), *(x.nbytes for x in padding.arguments)]
        self._sent = [
            (
                mirror,
                _joined(
                    (x.offset, x.offset + end)
                    for x, end in zip(whole.inputs, ends, strict=False)
                    if x.mirror is mirror
                ),
            )
            for mirror, _ in whole._sent
        ]
        used = [(x.offset, x.offset + y.end) for x, y in zip(whole.outputs, padding.outputs, strict=True)]
        last = whole.outputs[-1]
        self._received = _joined(
            [*used, (last.offset + len(last.view), whole._received[0][1])]
        )  # and the status

    def _fill(self, inputs: Sequence[memoryview]) -> None:
        slots, padding = self._whole.inputs, self._padding
        for slot, narrowed, place, data in zip(slots, self.inputs, padding.inputs, inputs, strict=False):
            if not place.is_prefix:
                place.within(slot.view)[...] = np.ndarray(place.extents, np.uint8, data)
            elif data is not narrowed.view:
                copy(narrowed.view, data)
        for slot, values in zip(slots[len(inputs) :], padding.arguments, strict=False):
            slot.view[:] = values.view(np.uint8).data

    def _empty(self, outputs: Sequence[memoryview]) -> None:
        for slot, narrowed, place, data in zip(
            self._whole.outputs, self.outputs, self._padding.outputs, outputs, strict=True
        ):
            if not place.is_prefix:
                np.ndarray(place.extents, np.uint8, data)[...] = place.within(slot.view)
            elif data is not narrowed.view:
                copy(data, narrowed.view)


def _narrowed(slot: HostSlot, place: Embedding) -> HostSlot:
    """Returns the part of a slot that a tensor uses. The host's tensor can lie there only if it is dense."""
    return slot._replace(
        view=slot.view[: place.nbytes], room=slot.room * (place.is_prefix and place.nbytes >= LARGE)
    )


def _joined(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for start, end in spans:
        if joined and start - joined[-1][1] <= _SMALL_GAP:
            start = joined.pop()[0]
        if end > start:
            joined.append((start, end))
    return joined


class PaddedWork:
    """Runs a range's work on dense inputs, and leaves each output dense at its usual offset."""

    def __init__(self, inner: PlanWork, padding: Padding) -> None:
        self.inner, self.padding = inner, padding
        self.status, self.may_fail, self.output_bytes = inner.status, inner.may_fail, inner.output_bytes
        self.plan, self.bytes_for_a_run = inner.plan, inner.bytes_for_a_run
        self._outputs_are_dense = all(x.is_prefix for x in padding.outputs)

    def latest(self) -> PaddedWork:
        inner = self.inner.latest()
        return self if inner is self.inner else PaddedWork(inner, self.padding)

    def enqueue(
        self, lane: Lane, inputs: Sequence[cl.Buffer], output: cl.Buffer, events: list[cl.Event], sharers: int
    ) -> None:
        executable, queue, padding = self.inner.executable_on(lane), lane.queue, self.padding
        buffers = list(inputs)
        for number, place in enumerate(padding.inputs):
            if place.extents != place.capacities:  # kernels read the padding, which a dense buffer lacks
                buffers[number] = executable.spare_buffer(number)
                events.append(_copy(queue, buffers[number], inputs[number], 0, place, spreads=True))
        for number, values in enumerate(padding.arguments, len(inputs)):
            buffers.append(executable.spare_buffer(number))
            events.append(cl.enqueue_copy(queue, buffers[-1], values, is_blocking=False))
        written = output if self._outputs_are_dense else executable.spare_buffer(None)
        executable.use(buffers, written)
        executable.enqueue(queue, events, sharers)
        if written is not output:
            for span, place in zip(self.plan.outputs, padding.outputs, strict=True):
                events.append(_copy(queue, output, written, span.offset, place, spreads=False))
            if counters := self.plan.counters:
                report = Embedding((counters.report.size,), (counters.report.size,))
                events.append(_copy(queue, output, written, counters.report.offset, report, spreads=False))

    def check(self, content: memoryview, start: int) -> PaddedWork | None:
        instead = self.inner.check(content, start)
        return PaddedWork(instead, self.padding) if instead else None


class SpecialisedWork(PaddedWork):
    """Runs a plan that is specialised for one shape. After a timeout, the range's work takes over again."""

    def __init__(self, ranged: PaddedWork, inner: PlanWork) -> None:
        super().__init__(inner, ranged.padding)
        self._ranged, self._timed_out = ranged, False

    def latest(self) -> PaddedWork:
        return self._ranged.latest() if self._timed_out else self

    def enqueue(
        self, lane: Lane, inputs: Sequence[cl.Buffer], output: cl.Buffer, events: list[cl.Event], sharers: int
    ) -> None:
        self.inner.enqueue(lane, inputs, output, events, sharers)

    def check(self, content: memoryview, start: int) -> PaddedWork | None:
        try:
            self.inner.verify(content, start)
        except MegakernelTimeout as failure:
            self._timed_out = True
            return PaddedWork(self._ranged.inner.after_timeout(failure), self.padding)
        return None


def _copy(
    queue: cl.CommandQueue, to: cl.Buffer, source: cl.Buffer, offset: int, place: Embedding, spreads: bool
) -> cl.Event:
    """Copies a tensor from its dense form into its padded one, or back. Both start at `offset`."""
    if place.is_prefix:
        return cl.enqueue_copy(
            queue, to, source, byte_count=place.nbytes, src_offset=offset, dst_offset=offset
        )
    dense, padded = ((x[-1], x[-1] * x[-2]) for x in place)
    origin, region = (offset, 0, 0), (*place.extents[::-1], 1)[:3]
    before, after = (dense, padded) if spreads else (padded, dense)
    return cl.enqueue_copy(
        queue,
        to,
        source,
        src_origin=origin,
        dst_origin=origin,
        region=region,
        src_pitches=before,
        dst_pitches=after,
    )
