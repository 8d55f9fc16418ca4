"""Recycles device buffers and pinned host memory, which are slow to allocate.

Whoever enqueues a command keeps its blocks until it has finished, so a block in a pool is never in use.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import pyopencl as cl

from litecl.errors import OutOfMemory
from litecl.ir.tensor import Array, DType, Shape
from litecl.opencl.device import Device
from litecl.runtime.host_memory import PinnedMemory
from litecl.util import forks

_PAGE = 4096
_MOST_IDLE = 4096  # blocks of one size
_MOST_SIZES = 1024  # whose class is remembered


class Block(Protocol):
    """Describes memory from a pool. `block.home.append(block)` gives it back."""

    size: int
    home: deque[Any]


T = TypeVar("T", bound=Block)


def size_class(size: int) -> int:
    """Rounds a size up by at most a quarter, so that tensors of similar sizes share blocks."""
    step = max(_PAGE, 1 << max(size.bit_length() - 3, 0))
    return -(-size // step) * step or _PAGE


class Pool(Generic[T]):
    """Keeps idle blocks by size, within about a budget of bytes. It has no lock, since finalisers use it."""

    def __init__(self, make: Callable[[int], T], budget: int, largest: int) -> None:
        self._make, self._budget, self._largest = make, budget, largest
        self._classes: dict[int, deque[T]] = {}
        self._by_size: dict[int, deque[T]] = {}

    def take(self, size: int) -> T:
        try:
            return self._by_size[size].pop()
        except LookupError:
            pass
        if size > self._largest:
            raise OutOfMemory(f"a tensor has {size:,} bytes, and the limit is {self._largest:,}")
        rounded = min(size_class(size), self._largest)
        if len(self._by_size) > _MOST_SIZES:
            self._by_size = {}
        most = max(2, min(_MOST_IDLE, self._budget // rounded))
        home = self._by_size[size] = self._classes.setdefault(rounded, deque(maxlen=most))
        try:
            return home.pop()
        except IndexError:
            pass
        if sum(each * len(idle) for each, idle in list(self._classes.items())) > self._budget:
            self.clear()  # of sizes that may never be asked for again
        try:
            block = self._make(rounded)
        except OutOfMemory:
            self.clear()
            block = self._make(rounded)
        block.home = home
        return block

    def clear(self) -> None:
        for idle in list(self._classes.values()):
            idle.clear()


class Lease(Generic[T]):
    """Gives a block back when it is collected."""

    __slots__ = ("block",)

    def __init__(self, block: T) -> None:
        self.block = block

    def __del__(self) -> None:
        self.block.home.append(self.block)


class DeviceBlock:
    """Holds a device buffer, and the sub-buffers that have been made of it."""

    home: deque[Any]

    def __init__(self, buffer: cl.Buffer) -> None:
        self.buffer, self.size = buffer, buffer.size
        self._tails = {0: buffer}
        forks.protect(self)

    def from_offset(self, offset: int) -> cl.Buffer:
        if offset not in self._tails:
            self._tails[offset] = self.buffer.get_sub_region(offset, self.size - offset)
        return self._tails[offset]


class HostBlock(PinnedMemory):
    home: deque[Any]


def device_pool(device: Device) -> Pool[DeviceBlock]:
    def make(size: int) -> DeviceBlock:
        return DeviceBlock(cl.Buffer(device.context, cl.mem_flags.READ_WRITE, size))

    return Pool(make, min(device.info.global_memory // 16, 1 << 30), device.info.max_allocation)


def host_pool(device: Device) -> Pool[HostBlock]:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return Pool(lambda size: HostBlock(device, size), min(memory // 16, 1 << 30), memory)


class Exporter:
    """Is the base of a NumPy array over leased memory, and so holds the lease while the array lives."""

    __slots__ = ("__array_interface__", "lease")

    def __init__(self, lease: Lease[Any], address: int, shape: Shape, dtype: DType, read_only: bool) -> None:
        self.lease = lease
        self.__array_interface__ = {
            "shape": shape,
            "typestr": dtype.str,
            "data": (address, read_only),
            "version": 3,
        }


def array_over(lease: Lease[Any], address: int, shape: Shape, dtype: DType, read_only: bool) -> Array:
    return np.asarray(Exporter(lease, address, shape, dtype, read_only))


def is_pinned(array: Array) -> bool:
    """Says whether an array is dense and lies in leased host memory, so that it can be sent as it is."""
    base: Any = array.base
    if type(base) is np.ndarray:
        base = base.base
    return type(base) is Exporter and array.flags.c_contiguous
