"""Graphs in, executables out."""

from __future__ import annotations

import threading
from collections import deque

from litecl.compiler import compile_graph
from litecl.device.profiles import PROFILES
from litecl.graph.tensor import Graph
from litecl.options import Options
from litecl.runtime.executable import Executable
from litecl.runtime.selection import choose_device

_MOST_IDLE = 16


class Engine:
    """One delegate's device, and the executables that no partition is using at the moment.

    Those are kept here and not in the partitions because some hosts make new partitions on every resize.
    """

    def __init__(self, options: Options) -> None:
        self.options = options
        self.device = choose_device(options.device, options.cache_dir)
        self.target = PROFILES[options.emulate] if options.emulate else self.device.info
        self._idle: deque[tuple[str, Executable]] = deque(maxlen=_MOST_IDLE)
        self._lock = threading.RLock()  # garbage collection can free a partition while it is held

    def acquire(self, graph: Graph) -> Executable:
        with self._lock:
            for entry in list(self._idle):
                if entry[0] == graph.key and entry in self._idle:
                    self._idle.remove(entry)
                    return entry[1]
        plan = compile_graph(graph, self.target, self.options)
        return Executable(plan, self.device, self.options.cache_dir)

    def release(self, graph_key: str, executable: Executable) -> None:
        with self._lock:
            self._idle.append((graph_key, executable))
