"""Allocates memory that both CUDA and OpenCL can use on an NVIDIA GPU, through CUDA's driver library.

Sharing works one way only: OpenCL can import memory that CUDA's virtual memory interface has exported. So
tensors cross between the two by one copy on the device, into or out of such a block.
"""

from __future__ import annotations

import contextlib
import ctypes
import logging
import os
import threading
from collections.abc import Iterator
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from functools import cache
from typing import cast

import pyopencl as cl

from litecl.errors import LiteclError, OutOfMemory
from litecl.opencl.device import Device, driver_errors
from litecl.opencl.events import check
from litecl.opencl.loader import icd_loader
from litecl.runtime.pools import DeviceBlock, Lease, Pool
from litecl.runtime.submission import Resident

_log = logging.getLogger("litecl")

_OUT_OF_MEMORY = 2
_PINNED = _FILE_DESCRIPTOR = _ON_DEVICE = _NON_BLOCKING = 1
_READ_AND_WRITE = 3
_DEVICE_UUID_KHR, _DEVICE_HANDLE_LIST_KHR, _OPAQUE_FD_KHR = 0x106A, 0x2051, 0x2060
_BUDGET = 256 << 20


class SharedBlock(DeviceBlock):
    """Holds a buffer, and the address at which CUDA sees the same bytes."""

    def __init__(self, cuda: Cuda, buffer: cl.Buffer, address: int) -> None:
        super().__init__(buffer)
        self._cuda, self.address = cuda, address
        self.exported = False  # if so, CUDA's streams may use it for a while after its consumer lets go

    def __del__(self) -> None:
        self._cuda.retired.append((self.address, self.size))  # collection is no time to wait for a device


class Cuda:
    """Holds the primary CUDA context of an OpenCL device, which is the one that PyTorch and CuPy use."""

    def __init__(self, device: Device) -> None:
        self._device, self._library = device, ctypes.CDLL("libcuda.so.1")
        self._call("cuInit", 0)
        self.ordinal = self._find_ordinal()
        self._context, stream, granularity = c_void_p(), c_void_p(), c_size_t()
        self._call("cuDevicePrimaryCtxRetain", byref(self._context), self.ordinal)
        self._properties = (c_int * 8)(_PINNED, _FILE_DESCRIPTOR, _ON_DEVICE, self.ordinal)
        with self._current():
            self._call("cuStreamCreate", byref(stream), _NON_BLOCKING)
            self._call("cuMemGetAllocationGranularity", byref(granularity), self._properties, 0)
        self.stream, self._granularity = stream.value or 0, granularity.value
        self.retired: list[tuple[int, int]] = []
        self._pool: Pool[SharedBlock] = Pool(self._allocate, _BUDGET, device.info.global_memory)
        self._lock = threading.Lock()
        Lease(self._take(1))  # which shows whether the driver can share at all

    def copy_in(self, address: int, size: int) -> SharedBlock:
        """Copies bytes out of CUDA's memory, after all that is on `stream`, and waits for that."""
        block = self._take(size)
        with self._current():
            self._call("cuMemcpyDtoDAsync_v2", *map(c_uint64, (block.address, address, size, self.stream)))
            self._call("cuStreamSynchronize", c_void_p(self.stream))
        return block

    def copy_out(self, tensor: Resident) -> Lease[SharedBlock]:
        """Copies a settled tensor to where CUDA sees it, and waits for that."""
        start, end, _, _ = tensor.place
        block = self._take(end - start)
        block.exported = True
        with driver_errors(self._device.info, "copy a tensor"):
            queue, source = self._device.side_queue, tensor.producer.output.buffer
            event = cl.enqueue_copy(queue, block.buffer, source, src_offset=start, byte_count=end - start)
            queue.finish()
            check([event])
        return Lease(block)

    def _take(self, size: int) -> SharedBlock:
        block = self._pool.take(size + -size % self._granularity)
        if block.exported or self.retired:
            with self._lock, self._current():
                retired = [self.retired.pop() for _ in range(len(self.retired))]
                self._call("cuCtxSynchronize")
                block.exported = False
                for address, mapped in retired:
                    self._call("cuMemUnmap", c_uint64(address), c_size_t(mapped))
                    self._call("cuMemAddressFree", c_uint64(address), c_size_t(mapped))
        return block

    def _allocate(self, size: int) -> SharedBlock:
        size += -size % self._granularity
        handle, address, descriptor, length, zero = (
            c_uint64(),
            c_uint64(),
            c_int(),
            c_size_t(size),
            c_uint64(),
        )
        with self._current():
            self._call("cuMemCreate", byref(handle), length, self._properties, zero)
            try:
                self._call("cuMemExportToShareableHandle", byref(descriptor), handle, _FILE_DESCRIPTOR, zero)
                buffer = self._import(descriptor.value, size)
                self._call("cuMemAddressReserve", byref(address), length, zero, zero, zero)
                self._call("cuMemMap", address, length, zero, handle, zero)
                access = (c_int * 3)(_ON_DEVICE, self.ordinal, _READ_AND_WRITE)
                self._call("cuMemSetAccess", address, length, access, c_size_t(1))
            finally:
                self._call("cuMemRelease", handle)  # the mapping and the buffer keep the memory
        return SharedBlock(self, buffer, address.value)

    def _import(self, descriptor: int, size: int) -> cl.Buffer:
        """Returns a buffer of exported memory. On success the driver owns the file descriptor."""
        create, status = icd_loader().clCreateBufferWithProperties, c_int()
        create.restype = c_void_p
        device, context = self._device.handle.int_ptr, c_void_p(self._device.context.int_ptr)
        properties = (c_uint64 * 6)(_OPAQUE_FD_KHR, descriptor, _DEVICE_HANDLE_LIST_KHR, device)
        flags = c_uint64(cl.mem_flags.READ_WRITE)
        if not (buffer := create(context, properties, flags, c_size_t(size), None, byref(status))):
            os.close(descriptor)
            raise LiteclError(f"OpenCL cannot import CUDA's memory (status {status.value})")
        return cast("cl.Buffer", cl.Buffer.from_int_ptr(buffer, retain=False))

    def _find_ordinal(self) -> int:
        ours, theirs, count = ctypes.create_string_buffer(16), ctypes.create_string_buffer(16), c_int()
        icd_loader().clGetDeviceInfo(
            c_void_p(self._device.handle.int_ptr), _DEVICE_UUID_KHR, c_size_t(16), ours, None
        )
        self._call("cuDeviceGetCount", byref(count))
        for ordinal in range(count.value):
            self._call("cuDeviceGetUuid_v2", theirs, ordinal)
            if theirs.raw == ours.raw:
                return ordinal
        raise LiteclError("CUDA does not list this device")

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        self._call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            self._call("cuCtxPopCurrent_v2", byref(c_void_p()))

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, name)(*arguments):
            kind = OutOfMemory if status == _OUT_OF_MEMORY else LiteclError
            raise kind(f"CUDA's {name} failed with status {status}")


@cache
def cuda_of(device: Device) -> Cuda | None:
    """Returns None if the device cannot share memory with CUDA."""
    if any(device.info.nvidia_capability):
        try:
            return Cuda(device)
        except (OSError, AttributeError, LiteclError) as error:  # no library, an old one, or a refusal
            _log.warning("litecl: DLPack tensors go through the host: %s", error)
    return None
