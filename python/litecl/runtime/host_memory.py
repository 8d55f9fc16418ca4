"""Allocates host memory that a device can read and write directly."""

from __future__ import annotations

import logging
from ctypes import c_void_p
from typing import Any, cast

import numpy as np
import pyopencl as cl

from litecl._shim import HostMemory
from litecl.errors import OutOfMemory
from litecl.opencl.device import Device
from litecl.opencl.events import CommandFailed, check
from litecl.opencl.loader import icd_loader
from litecl.util import forks

_log = logging.getLogger("litecl")

_BYTE = np.dtype(np.uint8)
READ_AND_WRITE = cast("cl.map_flags", cl.map_flags.READ | cl.map_flags.WRITE)


def allocate(size: int, spare: int = 0) -> HostMemory:
    try:
        return HostMemory(size, spare)
    except MemoryError:
        raise OutOfMemory(f"the host has no room for {size:,} bytes of inputs or outputs") from None


def buffer_over(device: Device, memory: HostMemory) -> cl.Buffer:
    """Returns a buffer that uses `memory`, which stays mapped until the driver has let go of it."""
    if not device.info.is_cpu:
        memory.keep_pages_through_forks()
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
    buffer = cl.Buffer(device.context, flags, hostbuf=np.frombuffer(memory, _BYTE))
    icd_loader().clSetMemObjectDestructorCallback(*map(c_void_p, (buffer.int_ptr, *memory.retain())))
    return buffer


def map_whole(queue: cl.CommandQueue, buffer: cl.Buffer, access: Any, blocking: bool) -> tuple[Any, cl.Event]:
    """Returns the mapping, whose `release` unmaps it, and the command's event."""
    array, event = cl.enqueue_map_buffer(
        queue, buffer, access, 0, (buffer.size,), _BYTE, is_blocking=blocking
    )
    return array.base, event


class PinnedMemory:
    """Holds host memory that a discrete GPU copies at the speed of its bus.

    If the driver refuses to pin it, it is ordinary memory, and copies are only slower.
    """

    def __init__(self, device: Device, size: int, spare: int = 0) -> None:
        self.memory = allocate(size, spare)
        self.bytes = np.frombuffer(self.memory, _BYTE)
        self.view = self.bytes.data
        self.size, self.address = self.bytes.size, self.memory.address
        forks.protect(self)
        if not device.info.unified_memory:
            try:
                # Mapping makes the driver pin the pages. The buffer's own contents are never used.
                buffer = buffer_over(device, self.memory)
                self._mapping, event = map_whole(device.side_queue, buffer, cl.map_flags.READ, True)
                check([event])
            except (cl.Error, CommandFailed) as error:
                _log.info("the driver does not pin %d bytes: %s", size, error)
