"""Runs a compiled graph on values, and keeps the graphs of the shapes that were used last."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Generic, TypeVar

import numpy as np

from litecl.api.tensor import read_only
from litecl.engine import Engine
from litecl.ir.tensor import Array, Graph, Tensor
from litecl.runtime.executable import Executable
from litecl.runtime.lanes import Lane
from litecl.runtime.plan_work import PlanWork
from litecl.runtime.submission import Place, Resident, Submission, Value, submit
from litecl.target.features import Merging

MOST_SHAPES = 16

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Recent(Generic[K, V]):
    """Keeps the values of the keys that were used last. Only making a new one takes a lock."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._values: OrderedDict[K, V] = OrderedDict()

    def get(self, key: K, make: Callable[[K], V]) -> V:
        try:
            self._values.move_to_end(key)
            return self._values[key]
        except KeyError:
            pass
        with self._lock:
            if key not in self._values:
                if len(self._values) == MOST_SHAPES:
                    self._values.popitem(last=False)
                self._values[key] = make(key)
            return self._values[key]


class Compiled:
    """Holds a graph's work, and says where each result of a run lies."""

    def __init__(
        self,
        engine: Engine,
        graph: Graph,
        executable: Executable,
        sent: Sequence[int],
        results: Sequence[Tensor],
        faults: Sequence[str] = (),
    ) -> None:
        """`sent` has the positions of the graph's inputs among a run's values. A result may be a constant."""
        self.work = PlanWork(executable, faults, partial(engine.build, graph, Merging.INDEPENDENT))
        self._sent, self.shapes = sent, [x.shape for x in results]
        self.inputs = [(x.shape, x.dtype) for x in graph.inputs]
        self.has_constants = any(x.is_constant for x in results)
        self._in_order = list(sent) == list(range(len(sent)))
        spans = dict(zip(graph.outputs, executable.plan.outputs, strict=True))
        self._results: list[Place | Array] = [
            read_only(x.evaluate().copy())
            if x.is_constant
            else Place(spans[x].offset, spans[x].end, x.shape, x.dtype)
            for x in results
        ]

    def submit(
        self, values: Sequence[Value], lane: Lane, started: list[Submission], sharers: int, download: bool
    ) -> list[Value]:
        """Returns the results, and adds the submission to `started`."""
        work = self.work = self.work.replacement or self.work
        if not work.output_bytes:
            return [x for x in self._results if not isinstance(x, Place)]
        sent = values[: len(self._sent)] if self._in_order else [values[n] for n in self._sent]
        started.append(producer := submit(lane, work, sent, sharers, download))
        return [Resident(producer, x) if isinstance(x, Place) else x for x in self._results]

    def values_in(self, output: bytes | Submission) -> list[Value]:
        """Returns the results of a run whose output has come to the host, or is a submission's."""
        if isinstance(output, bytes):
            return [
                np.ndarray(x[2], x[3], output, x[0]) if isinstance(x, Place) else x for x in self._results
            ]
        return [Resident(output, x) if isinstance(x, Place) else x for x in self._results]
