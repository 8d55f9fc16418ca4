"""Turns an IR graph into an executable, by way of the tuner, the plan cache, the compiler and the driver."""

from __future__ import annotations

import logging
import threading
from collections import deque
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from litecl.cache import plan_cache
from litecl.errors import GroupTooLarge, LiteclError, OutOfMemory
from litecl.ir.integrity import require_unchanged
from litecl.ir.tensor import Graph
from litecl.opencl.selection import choose_device
from litecl.options import Options
from litecl.plan import Plan
from litecl.runtime.allocation import require_room
from litecl.runtime.executable import Executable
from litecl.target.emulation import runnable
from litecl.target.features import Merging, merging_of
from litecl.target.info import DeviceInfo
from litecl.util import forks
from litecl.util.progress import busy

if TYPE_CHECKING:
    from litecl.compiler.selection import Choices

_log = logging.getLogger("litecl")

_MOST_IDLE = 16
_IDLE_SHARE = 1 / 8  # of the device's memory


def compile_graph(*arguments: Any) -> Plan:
    """Calls the compiler. It is imported here, so that a warm start is spared the kernels and Jinja2."""
    from litecl.compiler import pipeline

    return pipeline.compile_graph(*arguments)


class Engine:
    """Builds one delegate's executables, and keeps those that no partition is using at the moment.

    They are kept here and not in the partitions because some hosts make new partitions on every resize.
    """

    def __init__(self, options: Options) -> None:
        self.options = options
        self.device = choose_device(options.device, options.cache_dir)
        real = self.device.info
        self.target_device = runnable(options.emulate, real) if options.emulate else real  # plans are for it
        self._tuner = None
        if options.tuning == "full":
            from litecl.autotune.tuner import Tuner  # which imports the compiler

            self._tuner = Tuner(self.device, self.target_device, options)
        self._idle: deque[tuple[str, Executable]] = deque(maxlen=_MOST_IDLE)
        self._lock = threading.RLock()  # garbage collection can free a partition while it is held
        forks.protect(self)

    def acquire(self, graph: Graph) -> Executable:
        """Returns an idle executable for the graph, or else builds one."""
        with self._lock:
            for entry in list(self._idle):
                if entry[0] == graph.key and entry in self._idle:
                    self._idle.remove(entry)
                    return entry[1]
        executable = self.build(graph, merging_of(self.device.info))
        # Trimming comes last, since the one that was just released holds the weights that this one shares.
        self._trim(self.device.info.global_memory * _IDLE_SHARE)
        return executable

    def release(self, graph_key: str, executable: Executable) -> None:
        with self._lock:
            self._idle.append((graph_key, executable))

    def build(self, graph: Graph, merging: Merging, timestamped: bool = False) -> Executable:
        """Builds a new executable. Its kernels, and so its results, do not depend on `merging`."""
        choices, proven = self._tuner.choices(graph) if self._tuner else ({}, True)
        if proven:
            return self._build(graph, self.target_device, choices, merging, timestamped)
        assert self._tuner
        untuned = self._build(graph, self.target_device, {}, merging, timestamped)
        try:
            tuned = self._build(graph, self.target_device, choices, merging, timestamped)
        except LiteclError as error:
            _log.info("the tuned model cannot be built: %s", error)
            tuned = None
        return self._tuner.race(graph, tuned, untuned)

    def _build(
        self, graph: Graph, device: DeviceInfo, choices: Choices, merging: Merging, timestamped: bool
    ) -> Executable:
        plan = self._plan(graph, device, self.options, choices, merging, timestamped)
        require_room(plan, self.device.info)
        try:
            with busy(f"litecl is compiling the model for {self.device.info.name}"):
                return Executable(plan, self.device, self.options.cache_dir)
        except GroupTooLarge as error:
            _log.info("%s; compiling for smaller groups", error)
            device = replace(device, max_group_size=error.allowed)
        except OutOfMemory:
            if not self._idle:
                raise
            self._trim(-1)
        return self._build(graph, device, choices, merging, timestamped)

    def _plan(self, graph: Graph, *arguments: object) -> Plan:
        """Loads a plan from the cache, or compiles it. Each argument of the compiler is part of its key."""
        with busy("litecl is planning the model"):
            path = plan_cache.path_for(self.options.cache_dir, graph, *arguments)
            if path and (plan := plan_cache.load(path, graph)):
                return plan
            plan = compile_graph(graph, *arguments)
            require_unchanged(graph.outputs)
            if path:
                plan_cache.save(path, plan, graph)
            return plan

    def _trim(self, budget: float) -> None:
        with self._lock:
            while self._idle and sum(idle.plan.activation_bytes for _, idle in list(self._idle)) > budget:
                self._idle.popleft()
