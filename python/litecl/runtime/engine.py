"""Graphs in, executables out."""

from __future__ import annotations

import logging
import math
import threading
from collections import deque
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from litecl.device.features import Sharing, sharing_of
from litecl.device.info import DeviceInfo
from litecl.errors import GroupTooLarge, OutOfMemory
from litecl.graph.tensor import Graph
from litecl.options import Options
from litecl.plan import Plan
from litecl.runtime import forks, plan_cache
from litecl.runtime.allocation import require_room
from litecl.runtime.executable import Executable
from litecl.runtime.progress import busy
from litecl.runtime.selection import choose_device

if TYPE_CHECKING:
    from litecl.kernels.select import Choices

_log = logging.getLogger("litecl")

_MOST_IDLE = 16
_IDLE_SHARE = 1 / 8  # of the device's memory


def compile_graph(*arguments: Any) -> Plan:
    from litecl import compiler  # here, so that a warm start is spared the kernels and Jinja2

    return compiler.compile_graph(*arguments)


class Engine:
    """One delegate's device, and the executables that no partition is using at the moment.

    Those are kept here and not in the partitions because some hosts make new partitions on every resize.
    """

    def __init__(self, options: Options) -> None:
        self.options = options
        self.device = choose_device(options.device, options.cache_dir)
        self.target = _runnable(options.emulate, self.device.info) if options.emulate else self.device.info
        self._tuner = None
        if options.tuning == "full":
            from litecl.runtime.tuning import Tuner  # which imports the compiler

            self._tuner = Tuner(self.device, self.target, options)
        self._idle: deque[tuple[str, Executable]] = deque(maxlen=_MOST_IDLE)
        self._lock = threading.RLock()  # garbage collection can free a partition while it is held
        forks.protect(self)

    def acquire(self, graph: Graph) -> Executable:
        with self._lock:
            for entry in list(self._idle):
                if entry[0] == graph.key and entry in self._idle:
                    self._idle.remove(entry)
                    return entry[1]
        build = partial(self._build, graph, self.target, sharing_of(self.device.info))
        executable = self._tuner.executable(graph, build) if self._tuner else build({})
        # Only now, since the one that was just released holds the weights that this one shares.
        self._trim(self.device.info.global_memory * _IDLE_SHARE)
        return executable

    def in_separate_launches(self, graph: Graph) -> Executable:
        """For an inference whose one launch gave up."""
        return self._build(graph, self.target, Sharing.LEVELS, {})

    def release(self, graph_key: str, executable: Executable) -> None:
        with self._lock:
            self._idle.append((graph_key, executable))

    def _trim(self, budget: float) -> None:
        with self._lock:
            while self._idle and sum(idle.plan.activation_bytes for _, idle in list(self._idle)) > budget:
                self._idle.popleft()

    def _build(self, graph: Graph, target: DeviceInfo, sharing: Sharing, choices: Choices) -> Executable:
        # Whatever changes a plan has to be among these arguments, which are the key that it is stored under.
        cache_dir = self.options.cache_dir
        with busy("litecl is planning the model"):
            plan = plan_cache.stored(compile_graph, cache_dir, graph, target, self.options, choices, sharing)
        require_room(plan, self.device.info)
        try:
            with busy(f"litecl is compiling the model for {self.device.info.name}"):
                return Executable(plan, self.device, cache_dir)
        except GroupTooLarge as error:
            _log.info("%s; compiling for smaller groups", error)
            target = replace(target, max_group_size=error.allowed)
        except OutOfMemory:
            if not self._idle:
                raise
            self._trim(-1)
        return self._build(graph, target, sharing, choices)


def _can_emulate_tensor_cores(profile: DeviceInfo, real: DeviceInfo) -> bool:
    """NVIDIA's compiler takes the real instructions, and the others a stand-in with barriers in branches."""
    if real.local_memory < profile.local_memory:
        return False
    return real.tensor_cores if any(real.nvidia_capability) else sharing_of(real) is not Sharing.NOTHING


def _runnable(profile: DeviceInfo, real: DeviceInfo) -> DeviceInfo:
    """The profile, with alignments and room for arguments that also suit the real device."""
    images = profile.images
    if images and real.images:
        images = replace(
            images,
            pitch_alignment=math.lcm(images.pitch_alignment or 1, real.images.pitch_alignment),
            base_alignment=math.lcm(images.base_alignment or 1, real.images.base_alignment),
        )
    if profile.tensor_cores and not _can_emulate_tensor_cores(profile, real):
        profile = replace(profile, tensor_cores=False, local_memory=min(profile.local_memory, 48 << 10))
    return replace(
        profile,
        argument_bytes=min(profile.argument_bytes, real.argument_bytes),
        images=images,
        base_alignment=math.lcm(profile.base_alignment, real.base_alignment),
    )
