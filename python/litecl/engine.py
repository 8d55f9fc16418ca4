"""Turns an IR graph into an executable, by way of the tuner, the plan cache, the compiler and the driver."""

from __future__ import annotations

import logging
import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakSet, ref

from litecl.autotune.faults import FaultFile, avoiding
from litecl.autotune.spills import SpillAvoider
from litecl.cache import plan_cache, shape_history
from litecl.cache.shape_history import ShapeHistory
from litecl.errors import GroupTooLarge, LiteclError, OutOfMemory
from litecl.ir.compute import ComputeOp
from litecl.ir.embedding import Padding
from litecl.ir.integrity import require_unchanged
from litecl.ir.loops import may_not_end
from litecl.ir.tensor import Graph, topological
from litecl.opencl.device import driver_errors
from litecl.opencl.selection import choose_device
from litecl.opencl.tensor_probe import warpgroups_multiply_correctly
from litecl.options import Options
from litecl.plan import Plan
from litecl.runtime.allocation import require_room
from litecl.runtime.background import BackgroundBuilds
from litecl.runtime.executable import Executable
from litecl.runtime.weights import can_stack, device_weights
from litecl.target.emulation import runnable
from litecl.target.features import Merging, merging_of
from litecl.target.info import DeviceInfo
from litecl.util import forks
from litecl.util.progress import busy
from litecl.util.python_work import long_python_work
from litecl.util.recent import Recent

if TYPE_CHECKING:
    from litecl.compiler.selection import Choices

_log = logging.getLogger("litecl")

P = TypeVar("P", Plan, Plan | None)

MOST_SHAPES = 16  # for which idle executables are kept
_IDLE_SHARE = 1 / 8  # of the device's memory
_MOST_HISTORIES = 1 << 14
_FEWEST_PARTS_FOR_TIERS = 9  # of a megakernel's source. A smaller one is as quick to build as its layers.


def compile_graph(*arguments: Any) -> Plan:
    """Calls the compiler. It is imported here, so that a warm start is spared the kernels and Jinja2."""
    from litecl.compiler import pipeline

    return pipeline.compile_graph(*arguments)


def compile_specialised(*arguments: Any) -> Plan | None:
    from litecl.compiler import specialisation

    return specialisation.specialise(*arguments)


def _uses_warpgroups(plan: Plan) -> bool:
    return "warpgroup.cl" in plan.code.parts


class Engine:
    """Builds one delegate's executables, and keeps those that no partition is using at the moment.

    They are kept here and not in the partitions because some hosts make new partitions on every resize.
    """

    def __init__(self, options: Options) -> None:
        self.options = options
        self.device = choose_device(options.device, options.cache_dir)
        real = self.device.info
        self.target_device = runnable(options.emulate, real) if options.emulate else real  # plans are for it
        self.target_device = avoiding(self.target_device, FaultFile(real, options).read())
        self._spills = SpillAvoider(self.device, options)
        self.background = BackgroundBuilds(self.device, options)
        self.tiered = True  # whether `acquire` may return a plan that a faster one will replace
        self._tuner = None
        if options.tuning == "full":
            from litecl.autotune.tuner import Tuner  # which imports the compiler

            self._probe_warpgroups()
            self._tuner = Tuner(self.device, self.target_device, options)
        self._idle: deque[tuple[str, Executable]] = deque()
        self._partitions: WeakSet[object] = WeakSet()
        self._most_partitions = 1  # that have been alive at once
        self._histories: Recent[tuple[int, str], ShapeHistory] = Recent(_MOST_HISTORIES)
        self._lock = threading.RLock()  # garbage collection can free a partition while it is held
        # Threads plan in turns, so that one's kernels are compiled while the next has the GIL.
        self._planning = threading.RLock()
        forks.protect(self)

    def enrol(self, partition: object, subgraph: int, key: str) -> ShapeHistory:
        """Makes room for a partition's executables, and returns what is known of its shapes."""
        with self._lock:
            self._partitions.add(partition)
            self._most_partitions = max(self._most_partitions, len(self._partitions))
        return self._histories.get((subgraph, key), lambda _: shape_history.load(self.options.cache_dir, key))

    def take_idle(self, graph: Graph) -> Executable | None:
        with self._lock:
            for entry in list(self._idle):
                if entry[0] == graph.key and entry in self._idle:
                    self._idle.remove(entry)
                    return entry[1]
        return None

    def acquire(self, graph: Graph) -> Executable:
        """Returns an idle executable for the graph, or else builds one."""
        if executable := self.take_idle(graph):
            return executable
        executable = self.build(graph, merging_of(self.device.info), tiered=self.tiered)
        # Trimming comes last, since the one that was just released holds the weights that this one shares.
        self._trim(self.device.info.global_memory * _IDLE_SHARE)
        return executable

    def release(self, graph_key: str, executable: Executable) -> None:
        with self._lock:
            self._idle.append((graph_key, executable))
            if len(self._idle) > MOST_SHAPES * self._most_partitions:
                self._idle.popleft()

    def build(
        self, graph: Graph, merging: Merging, timestamped: bool = False, tiered: bool = False
    ) -> Executable:
        """Builds a new executable. Its kernels, and so its results, do not depend on `merging`.

        If it is `tiered`, it may be separate launches, which get a `successor` when the megakernel is built.
        """
        tuner = self._tuner if self._tuner and not may_not_end(graph) else None  # which would run it on noise
        build = partial(self._build, graph, self.target_device, merging, timestamped)
        if not tuner:
            return self._spills.build(graph, self.target_device, lambda choices: build(choices, tiered))
        choices, proven = tuner.choices(graph)
        if proven:
            return build(choices, tiered)
        untuned = cache(partial(build, {}, False))
        try:
            tuned = build(choices, False, untuned)
        except LiteclError as error:
            _log.info("the tuned model cannot be built: %s", error)
            tuned = None
        return tuner.race(graph, tuned, untuned())

    def specialise(
        self,
        with_graph: Callable[[Callable[[Graph], None]], None],
        padded: Graph,
        ranged: Executable,
        padding: Padding,
        is_wanted: Callable[[], bool],
        deliver: Callable[[Executable], None],
    ) -> None:
        """Starts to build a plan for one shape of a range, and delivers it if it gives the bits of `ranged`.

        `with_graph` calls a function with that shape's graph, unless the model is gone.
        """
        if (
            padding.has_gaps
            or not ranged.plan.launches
            or may_not_end(padded)  # since the two plans are compared on noise
            or all(x.extents == x.capacities for x in padding.inputs)
        ):
            return
        made: list[tuple[Plan, Graph, object]] = []

        def plan(true: Graph) -> None:
            graph = replace(true, room=tuple(span.size for span in ranged.plan.outputs), state=())
            choices = self._tuner.choices(padded)[0] if self._tuner else {}
            choices = choices or self._spills.choices(padded, self.target_device) or {}
            settings = (self.target_device, self.options, choices, merging_of(self.device.info))
            for stacked in (True, False):
                compile_anew = partial(compile_specialised, graph, *settings, padded, stacked)
                found = self._plan(graph, (*settings, padded.key, stacked), compile_anew)
                if not found or can_stack(self.device, found.arguments):
                    break
            if found and (not _uses_warpgroups(found) or self._probe_warpgroups()):
                require_room(found, self.device.info)
                with driver_errors(self.device.info, "set up the model"):
                    made.append((found, graph, device_weights(self.device, found.arguments)))

        def make_plan() -> Plan | None:
            with_graph(plan)
            return made[0][0] if made else None

        def check(executable: Executable) -> None:
            from litecl.runtime.agreement import same_bits

            if same_bits(executable, ranged.clone(), padding, made[0][1].inputs):
                deliver(executable)
            else:
                _log.info("a shape gets no plan of its own: its results would differ in their last bits")

        self.background.start(make_plan, is_wanted, check)

    def _build(
        self,
        graph: Graph,
        device: DeviceInfo,
        merging: Merging,
        timestamped: bool,
        choices: Choices,
        tiered: bool,
        meanwhile: Callable[[], object] | None = None,
    ) -> Executable:
        """Builds a plan. `meanwhile` is called while a worker compiles it, and perhaps more than once."""
        lowered: list[object] = []
        turn = ExitStack()

        def plan_with(merging: Merging, stacked: bool = True) -> Plan:
            arguments = (device, self.options, choices, merging, timestamped)

            def compile_anew() -> Plan:
                if not lowered:
                    turn.enter_context(self._planning)
                    self._expect(graph)
                return compile_graph(graph, *arguments, lowered, stacked)

            with busy("litecl is planning the model"):
                return self._plan(graph, (*arguments, stacked), compile_anew, checks=not lowered)

        cache_dir, workers = self.options.cache_dir, self.options.compile_workers
        with turn:
            plan = plan_with(merging)
            if not can_stack(self.device, plan.arguments):
                plan = plan_with(merging, stacked=False)
            require_room(plan, self.device.info)
            tiered = tiered and bool(plan.counters) and len(plan.code.parts) >= _FEWEST_PARTS_FOR_TIERS
            programs = self.device.cached(plan.code, cache_dir) if tiered else None
            is_split = tiered and not programs and self.background.is_possible()
            first = plan_with(Merging.NONE) if is_split else plan
        if _uses_warpgroups(plan) and not self._probe_warpgroups():
            return self._build(
                graph, replace(device, warpgroup_memory=0), merging, timestamped, choices, tiered, meanwhile
            )
        try:
            if meanwhile:
                finish = self.background.is_possible() and self.device.start_build(
                    plan.code, cache_dir, workers
                )
                meanwhile()
                programs = finish() if finish else None
            if programs:
                return Executable(plan, self.device, cache_dir, programs=programs)
            with busy(f"litecl is compiling the model for {self.device.info.name}"):
                executable = Executable(first, self.device, cache_dir, workers, plan)
            if first is not plan:
                owner = ref(executable)
                self.background.start(lambda: plan, owner, lambda x: setattr(owner(), "successor", x))
            return executable
        except GroupTooLarge as error:
            _log.info("%s; compiling for smaller groups", error)
            device = replace(device, max_group_size=error.allowed)
        except OutOfMemory:
            if not self._idle:
                raise
            self._trim(-1)
        return self._build(graph, device, merging, timestamped, choices, tiered, meanwhile)

    def _probe_warpgroups(self) -> bool:
        """Says whether wgmma, or its imitation, may run. It is asked late, so that few starts wait for it."""
        device = self.device
        if not device.info.warpgroup_memory or warpgroups_multiply_correctly(device, self.options.cache_dir):
            return True
        self.target_device = replace(self.target_device, warpgroup_memory=0)
        return False

    def _expect(self, graph: Graph) -> None:
        """Starts workers for a graph's distinct layers, so that they are ready when it has been planned."""
        order = topological(graph.outputs, stop=lambda x: x.is_constant)
        layers = {(x.op, x.shape, x.operands[0].shape) for x in order if isinstance(x.op, ComputeOp)}
        self.device.programs.expect(len(layers), self.options.compile_workers)

    def _plan(
        self, graph: Graph, arguments: tuple[object, ...], compile_anew: Callable[[], P], checks: bool = True
    ) -> Plan | P:
        """Loads a plan from the cache, or compiles it. Each argument of the compiler is part of its key."""
        path = plan_cache.path_for(self.options.cache_dir, graph, *arguments)
        if path and (stored := plan_cache.load(path, graph)):
            return stored
        with long_python_work():
            if plan := compile_anew():
                if checks:
                    require_unchanged(graph.outputs)
                if path:
                    plan_cache.save(path, plan, graph)
        return plan

    def _trim(self, budget: float) -> None:
        with self._lock:
            while self._idle and sum(idle.plan.activation_bytes for _, idle in list(self._idle)) > budget:
                self._idle.popleft()
