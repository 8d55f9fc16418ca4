"""Launches a hand-written kernel that takes its sizes as arguments, and so is built only once."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyopencl as cl

from litecl.opencl.device import Device, driver_errors
from litecl.runtime.lanes import Lane
from litecl.util import forks, process

ELEMENTS = {1: "uchar", 2: "ushort", 4: "uint", 8: "uint2"}  # types that move elements of so many bytes
_GROUP_SIZE = 128


class FixedKernel:
    def __init__(
        self, device: Device, cache_dir: Path | None, file: Path, name: str, macros: Mapping[str, object]
    ) -> None:
        source = "".join(f"#define {macro} {value}\n" for macro, value in macros.items()) + file.read_text()
        program = device.program(source, cache_dir)
        with driver_errors(device.info, "set up the model"):
            self._kernel = cl.Kernel(program, name)
            allowed = self._kernel.get_work_group_info(
                cl.kernel_work_group_info.WORK_GROUP_SIZE, device.handle
            )
        self._group = min(allowed or _GROUP_SIZE, _GROUP_SIZE)
        self._lock, self._launched = threading.Lock(), False
        forks.protect(self)

    def enqueue(self, lane: Lane, arguments: Sequence[Any], columns: int, rows: int = 1) -> cl.Event:
        """Launches a thread for each column of each row, and some past the last column."""
        if not self._launched:  # Some drivers compile a kernel at its first launch.
            self._launched = True
            return process.call_driver(lambda: self.enqueue(lane, arguments, columns, rows))
        kernel, group = self._kernel, self._group
        with self._lock:
            for index, argument in enumerate(arguments):
                kernel.set_arg(index, argument)
            return cl.enqueue_nd_range_kernel(
                lane.queue, kernel, (columns + -columns % group, rows), (group, 1)
            )
