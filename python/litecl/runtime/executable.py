"""Sets a plan up on a device, and runs it."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyopencl as cl

from litecl.errors import GroupTooLarge, LiteclError
from litecl.ir.tensor import Array
from litecl.opencl.device import Device, driver_errors, failure_of
from litecl.opencl.events import CommandFailed
from litecl.opencl.programs import Built
from litecl.plan import OUTPUT_BUFFER, Image, Launch, Plan, Region, Weight, WeightBuffer, input_buffer
from litecl.runtime.allocation import Memory
from litecl.runtime.repeats import enqueue_with_repeats
from litecl.runtime.timing import BoundLaunch, time_launches
from litecl.runtime.transfers import Transfers
from litecl.runtime.weights import device_weights, weight_buffer
from litecl.target.quirks import Quirk, quirks_of
from litecl.util import process

_LAUNCHES_BETWEEN_FLUSHES = 24


class Executable:
    """Runs one plan. It owns the plan's intermediates, so its runs must follow each other on one queue."""

    def __init__(
        self,
        plan: Plan,
        device: Device,
        cache_dir: Path | None,
        most_workers: int | None = 0,
        final: Plan | None = None,
        programs: Built | None = None,
    ) -> None:
        """It builds the plan's kernels, unless `programs` has them.

        A `final` plan has the same weights and will replace this one, so they are uploaded as it needs them.
        """
        self.plan = plan
        # A faster executable with the same results, inputs and outputs, which a background build may deliver.
        self.successor: Executable | None = None
        self._spare: dict[int | None, cl.Buffer] = {}
        self._device = device
        self._quirks = plan.quirks | quirks_of(device.info)
        self._launched = False
        self._weight_buffers: dict[int, cl.Buffer] = {}
        if not plan.launches:  # every output is empty
            return
        if need := plan.unmet_need(device.info):
            raise LiteclError(f"the plan needs {need}, which {device.info.name} does not have")
        self._programs = programs or device.build(plan.code, cache_dir, most_workers)
        with driver_errors(device.info, "set up the model"):
            self._memory = Memory(device.context, plan)
            self._weights = device_weights(device, (final or plan).arguments)
            self._bind_all()

    def clone(self) -> Executable:
        """Returns an executable that can run beside this one. The two share their program and weights."""
        twin = copy.copy(self)
        vars(twin).pop("transfers", None)
        twin.successor, twin._spare = None, {}
        with driver_errors(self._device.info, "set up the model"):
            twin._memory = Memory(self._device.context, self.plan)
            twin._bind_all()
        return twin

    @cached_property
    def transfers(self) -> Transfers:
        """Returns the memory for the inputs and outputs of `run`."""
        with driver_errors(self._device.info, "set up the model"):
            return Transfers(self._device, self.plan)

    def hand_over(self, other: Executable) -> Executable:
        """Gives an executable of the same graph this one's `transfers`, in which a host's tensors may lie."""
        other.transfers = self.transfers
        return other

    def spare_buffer(self, number: int | None) -> cl.Buffer:
        """Returns a buffer of its own that is as large as an input, or else as the outputs."""
        if number not in self._spare:
            size = self.plan.buffers[OUTPUT_BUFFER] if number is None else self.plan.inputs[number]
            self._spare[number] = cl.Buffer(self._device.context, cl.mem_flags.READ_WRITE, size)
        return self._spare[number]

    def _bind_all(self) -> None:
        """Sets every argument but the buffers of the inputs and the outputs, which each run brings."""
        buffers = [*map(input_buffer, range(len(self.plan.inputs))), OUTPUT_BUFFER]
        uses: dict[int, list[tuple[cl.Kernel, int]]] = {buffer: [] for buffer in buffers}
        self._launches = [self._bind(launch, uses) for launch in self.plan.launches]
        self._uses = [(*use, number) for number, each in enumerate(uses.values()) for use in each]
        count = _LAUNCHES_BETWEEN_FLUSHES if Quirk.NEEDS_FLUSHES in self._quirks else len(self._launches)
        self._batches = [self._launches[i : i + count] for i in range(0, len(self._launches), count)]

    def _bind(self, launch: Launch, uses: dict[int, list[tuple[cl.Kernel, int]]]) -> BoundLaunch:
        kernel = cl.Kernel(self._programs[launch.kernel], launch.kernel)
        allowed = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._device.handle)
        if 0 < allowed < launch.group_size:
            raise GroupTooLarge(launch.group_size, allowed)
        for index, argument in enumerate(launch.arguments):
            match argument:
                case Region(buffer) if buffer in uses:
                    uses[buffer].append((kernel, index))
                case Region():
                    kernel.set_arg(index, self._memory.region(argument))
                case Image():
                    kernel.set_arg(index, self._memory.images[argument])
                case Weight():
                    kernel.set_arg(index, self._weights[argument.key].memory)
                case WeightBuffer():
                    if (key := id(argument)) not in self._weight_buffers:
                        self._weight_buffers[key] = weight_buffer(self._device, argument, self._weights)
                    kernel.set_arg(index, self._weight_buffers[key])
                case int():
                    kernel.set_arg(index, np.uint32(argument))
        return kernel, (launch.groups * launch.group_size,), (launch.group_size,)

    def use(self, inputs: Sequence[cl.Buffer], outputs: cl.Buffer) -> None:
        """Makes later launches read and write these buffers, which the caller keeps alive."""
        buffers = (*inputs, outputs)
        for kernel, index, number in self._uses:
            kernel.set_arg(index, buffers[number])

    def enqueue(self, queue: cl.CommandQueue, events: list[cl.Event], sharers: int = 1) -> None:
        """Enqueues the launches, and adds their events to the list.

        A megakernel takes only its share of the device, if `sharers` of them are to run side by side.
        """
        if not self._launched:  # Some drivers compile a kernel at its first launch.
            self._launched = True
            return process.call_driver(lambda: self.enqueue(queue, events, sharers))
        if sharers > 1 and self.plan.counters:
            [(kernel, (threads,), group)] = self._launches
            share = -(-self._device.info.compute_units // sharers) * group[0]
            return events.append(cl.enqueue_nd_range_kernel(queue, kernel, (min(threads, share),), group))
        if self.plan.repeats:
            repeats, batch_size = self.plan.repeats, len(self._batches[0])
            return enqueue_with_repeats(self._launches, repeats, self._memory, queue, events, batch_size)
        for number, batch in enumerate(self._batches):
            if number:
                queue.flush()
            for kernel, size, group in batch:
                events.append(cl.enqueue_nd_range_kernel(queue, kernel, size, group))
        return None

    def run(
        self, inputs: Sequence[memoryview], outputs: Iterable[memoryview], transfers: Transfers | None = None
    ) -> None:
        """Runs one inference and waits for it. If a command fails, it raises LiteclError.

        `outputs` is not iterated until the device is at work. After a failure, only those that lie in the
        slots of `transfers`, which are by default its own, have been written.
        """
        if self._launched:
            self._run(inputs, outputs, transfers or self.transfers)
        elif self.plan.launches:
            process.call_driver(lambda: self._run(inputs, outputs, transfers or self.transfers))

    def _run(self, inputs: Sequence[memoryview], outputs: Iterable[memoryview], transfers: Transfers) -> None:
        try:
            events = transfers.send(inputs)
            self.use(transfers.input_buffers, transfers.output_buffer)
            self.enqueue(transfers.queue, events)
            transfers.receive(outputs, events, self.plan.counters)
        except BaseException as error:
            with contextlib.suppress(cl.Error):
                transfers.queue.finish()  # No copy may reach the host's tensors after the call.
                transfers.to_host([])
            if isinstance(error, cl.Error | CommandFailed):
                raise failure_of(self._device.info, "run the model", error) from error
            raise

    def timestamps(self) -> Array:
        """Returns a row for each task of a megakernel's last `run`. `TaskCounters` describes the columns."""
        assert self.plan.counters and self.plan.counters.timestamps
        span = self.plan.counters.timestamps
        words = np.frombuffer(self.transfers.output_bytes[span.offset : span.end], np.int64)
        return words.reshape(self.plan.counters.tasks, -1).copy()

    def time_launches(self, repeats: int) -> list[float]:
        """Returns each launch's time on the device, in seconds, on the inputs of the last `run`."""
        transfers = self.transfers
        with driver_errors(self._device.info, "time the model"):
            events = transfers.send([slot.view for slot in transfers.inputs])
            self.use(transfers.input_buffers, transfers.output_buffer)
            try:
                transfers.queue.finish()
                times = time_launches(self._device, self._launches, self._quirks, repeats)
            finally:
                transfers.to_host(events)
            if Quirk.EVENTS_LEAK in self._quirks:
                self._bind_all()
        return times
