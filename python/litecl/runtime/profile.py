"""Finds out when the device works on each layer of a graph."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from litecl.compiler import compile_graph
from litecl.device.features import Sharing
from litecl.graph.tensor import Array, Graph
from litecl.kernels.select import Choices
from litecl.plan import Plan, Step
from litecl.runtime.engine import Engine
from litecl.runtime.executable import Executable

# What was timed: the plan's own launches; a launch for each body, where the plan's have several; or the
# tickets of the plan's one launch.
Method = Literal["launches", "separated launches", "one launch"]

_REPEATS = 15
_NANOSECOND = 1e-9


class Part(NamedTuple):
    """A launch, or a chain of bodies within the one launch. All times are in seconds."""

    steps: tuple[Step, ...]
    start: float  # in one typical run
    end: float
    seconds: float  # the median over all runs


class Ticket(NamedTuple):
    part: int
    group: int
    drawn: float
    ready: float
    done: float


@dataclass(frozen=True)
class Timeline:
    method: Method
    parts: Sequence[Part]
    seconds: float  # on the device, for all of them
    tickets: Sequence[Ticket] = ()
    handover: float | None = None  # in one launch, the usual time from one level's end to the next's work


def timeline(engine: Engine, graph: Graph, executable: Executable, by_layer: bool = True) -> Timeline:
    """Runs `graph` on noise. Without `by_layer`, the bodies that share a launch are timed together."""
    plan = executable.plan
    if not plan.launches:
        return Timeline("launches", [], 0)
    if plan.counters:
        stamped = _rebuilt(engine, graph, Sharing.EVERYTHING, stamped=True)
        runs = []
        for _ in range(_REPEATS):
            _run_on_noise(stamped, graph)
            runs.append(stamped.stamps())
        if runs[0][:, 1:].any():  # a CPU driver that emulates such a GPU has no clock
            return from_stamps(stamped.plan, runs)
    method: Method = "launches"
    if plan.counters or (by_layer and any(len(launch.steps) > 1 for launch in plan.launches)):
        method, executable = "separated launches", _rebuilt(engine, graph, Sharing.NOTHING, stamped=False)
    _run_on_noise(executable, graph)
    times = executable.time_launches(_REPEATS)
    spans = zip(executable.plan.launches, itertools.accumulate(times), times, strict=True)
    return Timeline(method, [Part(x.steps, end - time, end, time) for x, end, time in spans], sum(times))


def _rebuilt(engine: Engine, graph: Graph, sharing: Sharing, stamped: bool) -> Executable:
    def build(choices: Choices) -> Executable:
        plan = compile_graph(graph, engine.target, engine.options, choices, sharing, stamped)
        return Executable(plan, engine.device, engine.options.cache_dir)

    return engine._tuner.executable(graph, build) if engine._tuner else build({})


def _run_on_noise(executable: Executable, graph: Graph) -> None:
    """Integers may be indices, so they are zero."""
    random = np.random.default_rng(0)
    inputs = [random.random(x.size, np.float32).astype(x.dtype).view(np.uint8).data for x in graph.inputs]
    executable.run(inputs, [memoryview(bytearray(span.size)) for span in executable.plan.outputs])


def from_stamps(plan: Plan, runs: Sequence[Array]) -> Timeline:
    """A chain's time runs to its own end from the last end of another chain before its work began."""
    assert plan.counters
    chains = defaultdict(list)
    for step, first in zip(plan.launches[0].steps, plan.counters.firsts, strict=True):
        chains[first].append(step)
    firsts = sorted(chains)
    stamps = np.stack(runs)
    times = (stamps[..., 1:] - stamps[..., 1].min(axis=1)[:, None, None]) * _NANOSECOND
    begins = np.minimum.reduceat(times[..., 1], firsts, axis=1)  # by run and by chain
    ends = np.maximum.reduceat(times[..., 2], firsts, axis=1)
    starts = np.zeros_like(ends)
    for chain in range(1, len(firsts)):
        earlier = ends[:, :chain]
        starts[:, chain] = np.where(earlier <= begins[:, chain, None], earlier, 0).max(axis=1)

    totals = ends.max(axis=1)
    typical = np.argsort(totals)[len(runs) // 2]
    medians = np.median(ends - starts, axis=0)
    owners = np.searchsorted(firsts, np.arange(stamps.shape[1]), side="right") - 1
    gaps = (begins - starts)[starts > 0]
    return Timeline(
        "one launch",
        [
            Part(tuple(chains[first]), *map(float, (starts[typical, n], ends[typical, n], medians[n])))
            for n, first in enumerate(firsts)
        ],
        float(totals[typical]),
        [
            Ticket(int(owner), int(group), *row.tolist())
            for owner, group, row in zip(owners, stamps[typical, :, 0], times[typical], strict=True)
        ],
        float(np.median(gaps)) if gaps.size else None,
    )
