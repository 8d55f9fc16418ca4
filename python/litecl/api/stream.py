"""Runs a signature on a sequence of inputs, with several runs in flight on several queues."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np

from litecl.api.compiled import Compiled
from litecl.api.runner import Results, Runner
from litecl.runtime import ring
from litecl.runtime.lanes import Lane, Lanes
from litecl.util import forks
from litecl.util.process import entry_point

# Megakernels run side by side, each on a share of the device. The shares add up to twice the device, since
# some of the runs in flight are always being copied.
SIDE_BY_SIDE = 8
_OVERLAPPED = 3  # other plans fill the device, so they only overlap an upload, a run and a download
_MEMORY_SHARE = 1 / 8  # of the device's, for the runs in flight

# A run in flight: a function that says whether it has finished, and its results or its place on a ring.
_Run = tuple[Callable[[], bool], Results] | tuple[Callable[[], bool], ring.Flight, ring.Ring, Compiled]


def stream(
    runner: Callable[[], Runner], lanes: Lanes, inputs: Iterator[Any], most: int | None
) -> Generator[Results, None, None]:
    """Yields results in order, each once it has reached the host. `runner` raises if the model is closed."""
    pipeline = _Pipeline(runner(), lanes, most)
    start, land, flying = entry_point(pipeline.start), entry_point(pipeline.land), pipeline.flying
    try:
        try:
            for item in inputs:
                runner()
                start(item)
                while flying and (len(flying) >= pipeline.depth or flying[0][0]()):
                    yield land()
        except Exception:  # the results of the inputs before a bad one are not lost
            while flying:
                yield land()
            raise
        while flying:
            yield land()
    finally:
        if not forks.is_child():
            entry_point(pipeline.abandon)()


class _Pipeline:
    """Holds the runs in flight, and chooses a lane for each."""

    def __init__(self, runner: Runner, lanes: Lanes, most: int | None) -> None:
        self._runner, self._lanes, self._most = runner, lanes, most
        self.flying: deque[_Run] = deque()
        self._turn = 0
        self._adapt(None)

    def start(self, item: Any) -> None:
        used, on_ring, flying = self._used, self._ring, self.flying
        turn = self._turn = self._turn + 1
        lane, sharers = used[turn % len(used)], min(len(flying) + 1, len(used)) // 2
        if (
            on_ring
            and type(item) is np.ndarray
            and item.dtype is on_ring.dtype
            and item.shape == on_ring.shape
            and self._compiled
            and self._compiled.next_work() is on_ring.work
        ):
            flight = on_ring.start(item, lane, sharers)
            flying.append((flight.is_finished, flight, on_ring, self._compiled))
            return
        results = self._runner.run(item, lane, sharers, download=True)
        flying.append((results._is_finished, results))
        last = self._runner.last
        if last is not self._compiled or (last and last.work is not self._work):
            self._adapt(last)

    def land(self) -> Results:
        """Waits for the oldest run, and returns its results."""
        oldest = self.flying[0]
        if len(oldest) == 2:
            results = oldest[1]
            for submission in reversed(results._submissions):
                submission.settle()
        else:
            _, flight, on_ring, compiled = oldest
            results = self._runner.results(compiled.values_in(on_ring.finish(flight)), self._lanes)
        self.flying.popleft()
        return results

    def abandon(self) -> None:
        """Waits for the runs in flight, whose results nobody will take."""
        while self.flying:
            oldest = self.flying.popleft()
            if len(oldest) == 2:
                for submission in oldest[1]._submissions:
                    submission.abandon()
            else:
                oldest[1].lane.queue.finish()

    def _adapt(self, compiled: Compiled | None) -> None:
        """Chooses the lanes for a plan. Each needs an arena, and memory for two runs."""
        self._compiled, self._work, self._ring = compiled, compiled and compiled.work, None
        count, every = 1, self._lanes.all
        if compiled:
            work, memory = compiled.work, int(self._lanes.device.info.global_memory * _MEMORY_SHARE)
            affordable = memory // (2 * work.bytes_for_a_run or 1)
            count = max(
                1,
                min(
                    SIDE_BY_SIDE if work.plan.counters else _OVERLAPPED, affordable, self._most or affordable
                ),
            )
            if self._runner.is_plain and len(compiled.inputs) == 1 and ring.suits(work):
                self._ring = ring.Ring(work, *compiled.inputs[0])
        first = every.index(self._lanes.of_thread())
        self._used: list[Lane] = [*every[first:], *every[:first]][:count]
        self.depth = self._most or 2 * len(self._used)
