"""Holds what all the models on one device share: the queues that their runs take turns on, and the pools."""

from __future__ import annotations

import atexit
import contextlib
import itertools
import os
import threading
from typing import TYPE_CHECKING

import pyopencl as cl

from litecl.opencl.device import Device, driver_errors
from litecl.runtime.pools import device_pool, host_pool
from litecl.util import forks

if TYPE_CHECKING:
    from litecl.runtime.submission import Submission

GPU_LANES, CPU_LANES = 8, 2


class Lane:
    """Holds an in-order queue, and the submissions on it whose outcome is not yet known."""

    def __init__(self, owner: Lanes) -> None:
        self.owner, self.device_pool, self.host_pool = owner, owner.device_pool, owner.host_pool
        self.queue = cl.CommandQueue(owner.device.context)
        self.lock = threading.Lock()  # held while one submission's commands are enqueued
        self.in_flight: dict[Submission, None] = {}  # oldest first
        self.last_event: cl.Event | None = None


class Lanes:
    """Gives each thread a lane of its own, while there are enough.

    So one thread's runs follow each other with no event between them, and those of several run side by side.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self.device_pool, self.host_pool = device_pool(device), host_pool(device)
        with driver_errors(device.info, "make a queue"):
            self.all = [Lane(self) for _ in range(CPU_LANES if device.info.is_cpu else GPU_LANES)]
        self._turns, self._local = itertools.cycle(self.all), threading.local()
        forks.protect(self)
        # A driver crashes if it is unloaded while it works. In a forked child it waits for that work at exit.
        atexit.register(self._finish)
        os.register_at_fork(before=self._finish)

    def of_thread(self) -> Lane:
        try:
            lane: Lane = self._local.lane
        except AttributeError:
            lane = self._local.lane = next(self._turns)
        return lane

    def release_memory(self) -> None:
        """Waits for all that is in flight, and frees the idle blocks."""
        for lane in self.all:
            for submission in list(lane.in_flight):
                submission.settle()
        self.device_pool.clear()
        self.host_pool.clear()

    def _finish(self) -> None:
        for lane in self.all if not forks.is_child() else ():
            with contextlib.suppress(cl.Error):
                lane.queue.finish()


_of_device: dict[Device, Lanes] = {}


def lanes_of(device: Device) -> Lanes:
    return _of_device.get(device) or _of_device.setdefault(device, Lanes(device))
