"""A plan made ready on a device."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyopencl as cl

from litecl.errors import LiteclError
from litecl.plan import Launch, Plan
from litecl.runtime.device import Device, driver_errors
from litecl.runtime.timing import BoundLaunch, time_launches
from litecl.runtime.transfers import DirectTransfers, PinnedTransfers


class Executable:
    """Owns an arena and a queue, so one thread may run it at a time."""

    def __init__(self, plan: Plan, device: Device, cache_dir: Path | None) -> None:
        self.plan = plan
        self._device = device
        if not plan.launches:  # every output is empty
            return
        program = device.program(plan.source, cache_dir)
        with driver_errors(device.info, "set up the model"):
            self._queue = cl.CommandQueue(device.context)
            self._arena = cl.Buffer(device.context, cl.mem_flags.READ_WRITE, plan.intermediates.end)
            self._weights = {key: device.weight(tensor) for key, tensor in plan.weights.items()}
            transfers = DirectTransfers if device.info.unified_memory else PinnedTransfers
            self._transfers = transfers(self._queue, self._arena, plan)
            self._launches = [self._bind(program, launch) for launch in plan.launches]

    def _bind(self, program: cl.Program, launch: Launch) -> BoundLaunch:
        kernel = cl.Kernel(program, launch.kernel)
        kernel.set_arg(0, self._arena)
        for index, argument in enumerate(launch.arguments, 1):
            value = np.uint32(argument) if isinstance(argument, int) else self._weights[argument.key].buffer
            kernel.set_arg(index, value)
        return kernel, (launch.groups * launch.group_size,), (launch.group_size,)

    def run(self, inputs: Sequence[memoryview], outputs: Sequence[memoryview]) -> None:
        if not self.plan.launches:
            return
        queue, enqueue = self._queue, cl.enqueue_nd_range_kernel
        try:
            sending = self._transfers.send(inputs)
            for kernel, threads, group in self._launches:
                enqueue(queue, kernel, threads, group)
            self._transfers.receive(outputs)
            del sending
        except cl.Error as error:
            raise LiteclError(f"{self._device.info.name} could not run the model: {error}") from error

    def time_launches(self, repeats: int) -> list[float]:
        """Each launch's median time on the device, in seconds, on whatever inputs the arena holds."""
        with driver_errors(self._device.info, "time the model"):
            return time_launches(self._device, self._launches, repeats)
