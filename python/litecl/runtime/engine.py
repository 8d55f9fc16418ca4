"""Graphs in, executables out."""

from __future__ import annotations

import math
import threading
from collections import deque
from dataclasses import replace

from litecl.compiler import compile_graph
from litecl.device.info import DeviceInfo
from litecl.graph.tensor import Graph
from litecl.kernels.select import Choices
from litecl.options import Options
from litecl.runtime.executable import Executable
from litecl.runtime.selection import choose_device
from litecl.runtime.tuning import Tuner

_MOST_IDLE = 16


class Engine:
    """One delegate's device, and the executables that no partition is using at the moment.

    Those are kept here and not in the partitions because some hosts make new partitions on every resize.
    """

    def __init__(self, options: Options) -> None:
        self.options = options
        self.device = choose_device(options.device, options.cache_dir)
        self.target = _runnable(options.emulate, self.device.info) if options.emulate else self.device.info
        self._tuner = Tuner(self.device, self.target, options) if options.tuning == "full" else None
        self._idle: deque[tuple[str, Executable]] = deque(maxlen=_MOST_IDLE)
        self._lock = threading.RLock()  # garbage collection can free a partition while it is held

    def acquire(self, graph: Graph) -> Executable:
        with self._lock:
            for entry in list(self._idle):
                if entry[0] == graph.key and entry in self._idle:
                    self._idle.remove(entry)
                    return entry[1]

        def build(choices: Choices) -> Executable:
            plan = compile_graph(graph, self.target, self.options, choices)
            return Executable(plan, self.device, self.options.cache_dir)

        return self._tuner.executable(graph, build) if self._tuner else build({})

    def release(self, graph_key: str, executable: Executable) -> None:
        with self._lock:
            self._idle.append((graph_key, executable))


def _runnable(profile: DeviceInfo, real: DeviceInfo) -> DeviceInfo:
    """The profile, with alignments that also satisfy the device that will run its plans."""
    images = profile.images
    if images and real.images:
        images = replace(
            images,
            pitch_alignment=math.lcm(images.pitch_alignment or 1, real.images.pitch_alignment),
            base_alignment=math.lcm(images.base_alignment or 1, real.images.base_alignment),
        )
    return replace(
        profile, images=images, base_alignment=math.lcm(profile.base_alignment, real.base_alignment)
    )
