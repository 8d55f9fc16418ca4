"""A plan made ready on a device."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyopencl as cl

from litecl.device.quirks import Quirk, quirks_of
from litecl.errors import GroupTooLarge, LiteclError
from litecl.graph.tensor import Array
from litecl.plan import EDGE, Counters, Gathered, Image, Launch, Plan, Region, Weight
from litecl.runtime.allocation import Memory
from litecl.runtime.device import Device, driver_errors
from litecl.runtime.timing import BoundLaunch, time_launches
from litecl.runtime.transfers import DirectTransfers, PinnedTransfers

_LAUNCHES_BETWEEN_FLUSHES = 24


class Executable:
    """Owns its memory and a queue, so one thread may run it at a time."""

    def __init__(self, plan: Plan, device: Device, cache_dir: Path | None) -> None:
        self.plan = plan
        self._device = device
        self._quirks = plan.quirks | quirks_of(device.info)
        if not plan.launches:  # every output is empty
            return
        if need := plan.unmet_need(device.info):
            raise LiteclError(f"the plan needs {need}, which {device.info.name} does not have")
        self._program = device.program(plan.source, cache_dir)
        with driver_errors(device.info, "set up the model"):
            self._queue = cl.CommandQueue(device.context)
            self._memory = Memory(device.context, plan)
            self._weights = device.weights(x for x in plan.arguments if isinstance(x, Weight))
            transfers = DirectTransfers if device.info.unified_memory else PinnedTransfers
            self._transfers = transfers(self._queue, self._memory.region(Region(EDGE)), plan)
            self._bind_all()

    def _bind_all(self) -> None:
        self._launches = [self._bind(launch) for launch in self.plan.launches]
        count = _LAUNCHES_BETWEEN_FLUSHES if Quirk.NEEDS_FLUSHES in self._quirks else len(self._launches)
        self._batches = [self._launches[i : i + count] for i in range(0, len(self._launches), count)]

    def _bind(self, launch: Launch) -> BoundLaunch:
        kernel = cl.Kernel(self._program, launch.kernel)
        allowed = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._device.handle)
        if 0 < allowed < launch.group_size:
            raise GroupTooLarge(launch.group_size, allowed)
        for index, argument in enumerate(launch.arguments):
            match argument:
                case Region():
                    kernel.set_arg(index, self._memory.region(argument))
                case Image():
                    kernel.set_arg(index, self._memory.images[argument])
                case Weight():
                    kernel.set_arg(index, self._weights[argument.key].memory)
                case Gathered():
                    kernel.set_arg(index, self._gather(argument))
                case int():
                    kernel.set_arg(index, np.uint32(argument))
        return kernel, (launch.groups * launch.group_size,), (launch.group_size,)

    def _gather(self, gathered: Gathered) -> cl.Buffer:
        self._gathered = cl.Buffer(self._device.context, cl.mem_flags.READ_ONLY, gathered.size or 1)
        for weight, offset in gathered.weights:
            source = self._weights[weight.key].memory
            assert isinstance(source, cl.Buffer)
            cl.enqueue_copy(self._queue, self._gathered, source, dst_offset=offset, byte_count=weight.nbytes)
        self._queue.finish()
        return self._gathered

    def run(self, inputs: Sequence[memoryview], outputs: Sequence[memoryview]) -> None:
        if not self.plan.launches:
            return
        queue, enqueue = self._queue, cl.enqueue_nd_range_kernel
        try:
            sending = self._transfers.send(inputs)
            for number, batch in enumerate(self._batches):
                if number:
                    queue.flush()
                for kernel, threads, group in batch:
                    enqueue(queue, kernel, threads, group)
            self._transfers.receive(outputs)
            del sending
        except cl.Error as error:
            raise LiteclError(f"{self._device.info.name} could not run the model: {error}") from error

    def stamps(self) -> Array:
        """A row for each ticket of the last run. `Counters` says what is in it."""
        assert self.plan.counters and self.plan.counters.stamps
        rows = np.empty((self.plan.counters.tickets, Counters.STAMP // 8), np.int64)
        with driver_errors(self._device.info, "time the model"):
            edge = self._memory.region(Region(EDGE))
            cl.enqueue_copy(self._queue, rows, edge, src_offset=self.plan.counters.stamps.offset)
        return rows

    def time_launches(self, repeats: int) -> list[float]:
        """Each launch's time on the device, in seconds, on whatever inputs its memory holds."""
        assert not self.plan.counters, "only `run` resets them"
        with driver_errors(self._device.info, "time the model"):
            times = time_launches(self._device, self._launches, self._quirks, repeats)
            if Quirk.EVENTS_LEAK in self._quirks:
                self._bind_all()
        return times
