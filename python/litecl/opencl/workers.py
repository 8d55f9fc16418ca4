"""Keeps the processes that compile for one device. A driver's compiler uses one core in each process.

Nothing relies on them: a job that no worker finishes goes back to its caller, who builds it in this process.
"""

from __future__ import annotations

import contextlib
import ctypes
import logging
import marshal
import os
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pyopencl as cl

from litecl.opencl import worker
from litecl.target.info import DeviceInfo

_log = logging.getLogger("litecl")

IDLE_SECONDS = 5.0  # after which a worker ends, and gives its context's memory back
_MEMORY_SHARE = 1 / 8  # of the device's, for the workers' contexts
_CONTEXT_BYTES, _CONTEXT_BYTES_FOR_A_UNIT = 128 << 20, 3 << 20
# NVIDIA's driver opens one context at a time, and takes a third as long for one with a single channel.
_VARIABLES = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
_SEAT = f"\0litecl-worker-{os.geteuid()}"


@dataclass(eq=False)
class Job:
    source: str
    options: str
    keep: Callable[[bytes], object]  # gets the binary, even if nobody waits for it any more
    is_wanted: Callable[[], object] = lambda: True  # is asked when its turn comes
    binary: bytes | None = None
    ended: threading.Event = field(default_factory=threading.Event)


class Workers:
    """Starts workers on demand, and gives each a thread that feeds it jobs."""

    def __init__(self, handle: cl.Device, info: DeviceInfo) -> None:
        self._handle, self._info = handle, info
        self._changed = threading.Condition()
        self._jobs: deque[Job] = deque()
        self._count = 0
        # The executable of a frozen program, or of a server that embeds Python, would start it again.
        python = Path(sys.executable or "").name.lower().startswith("python")
        self._usable = python and not getattr(sys, "frozen", False)

    def start(self, wanted: int, most: int | None) -> int:
        """Starts workers until there are `wanted`, as far as limits allow. Returns how many there are.

        `most` is the `compile_workers` option.
        """
        cores, info = len(os.sched_getaffinity(0)), self._info
        if most is None:
            context = _CONTEXT_BYTES + _CONTEXT_BYTES_FOR_A_UNIT * info.compute_units
            most = min(cores - 1, int(info.global_memory * _MEMORY_SHARE / context))
        with self._changed:
            while self._usable and self._count < min(wanted, most) and (seat := _take_seat(max(cores, most))):
                try:
                    threading.Thread(
                        target=self._feed, args=(seat,), name="litecl worker", daemon=True
                    ).start()
                except RuntimeError:
                    seat.close()
                    break
                self._count += 1
            return min(self._count, most)

    def submit(self, jobs: list[Job], urgent: bool) -> None:
        """Queues jobs in this order. Urgent ones go before all others."""
        with self._changed:
            if urgent:
                self._jobs.extendleft(reversed(jobs))
            else:
                self._jobs.extend(jobs)
            self._abandon_without_workers()
            self._changed.notify_all()

    def withdraw(self, job: Job) -> bool:
        """Takes a job back. Returns false if it is no longer in the queue."""
        with self._changed:
            if queued := job in self._jobs:
                self._jobs.remove(job)
            return queued

    def _feed(self, seat: socket.socket) -> None:
        ready, job = False, None
        try:
            with contextlib.ExitStack() as stack:
                stack.enter_context(seat)
                ours, theirs = map(stack.enter_context, socket.socketpair())
                ours.settimeout(None)  # a program may have set a default, which makes both ends non-blocking
                theirs.settimeout(None)
                process = stack.enter_context(self._spawn(theirs))
                stack.callback(process.kill)
                theirs.close()
                answers = stack.enter_context(ours.makefile("rb"))
                ready = marshal.load(answers) == b""
                while job := self._next():
                    if job.is_wanted():
                        # A C host does not ignore SIGPIPE, which a dead worker's socket would raise.
                        ours.sendall(
                            marshal.dumps((job.source.encode(), job.options.encode())), socket.MSG_NOSIGNAL
                        )
                        job.binary = marshal.load(answers)
                        if job.binary:
                            job.keep(job.binary)
                    job.ended.set()
                return
        except Exception as error:
            _log.info("a worker %s: %r", "has died" if ready else "cannot start", error)
        with self._changed:
            self._usable &= ready
            self._count -= 1
            self._abandon_without_workers()
        if job:
            job.ended.set()

    def _next(self) -> Job | None:
        """Returns a job, or else counts the worker out."""
        with self._changed:
            if self._changed.wait_for(lambda: self._jobs, IDLE_SECONDS):
                return self._jobs.popleft()
            self._count -= 1
            return None

    def _abandon_without_workers(self) -> None:
        while self._jobs and not self._count:
            self._jobs.pop().ended.set()

    def _spawn(self, channel: socket.socket) -> subprocess.Popen[bytes]:
        platform = self._handle.platform
        driver = _library_at(worker.function_address(platform.int_ptr, worker.GET_DEVICE_IDS))
        arguments = (driver, platform.get_devices().index(self._handle), self._info.name, os.getpid())
        return subprocess.Popen(
            [sys.executable, "-I", "-S", worker.__file__, *map(str, arguments)],
            stdin=channel.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | _VARIABLES,
            start_new_session=True,  # Ctrl-C is the program's to handle
        )


def _take_seat(seats: int) -> socket.socket | None:
    """Takes one of the seats that this user's processes share, so that together they keep to the cores.

    A seat is a name in Linux's abstract namespace, which is freed however its holder ends.
    """
    for number in range(seats):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            seat = stack.enter_context(socket.socket(socket.AF_UNIX))
            seat.bind(f"{_SEAT}-{number}")
            stack.pop_all()
            return seat
    return None


def _library_at(address: int) -> str:
    found = (ctypes.c_char_p * 4)()  # a Dl_info, whose first member is the file's name
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), found)
    return os.fsdecode(found[0] or b"")
