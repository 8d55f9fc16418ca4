"""Compiles a graph into a Plan. It is a pure function of the graph, the device's facts and the options."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from functools import partial

from litecl.compiler.assembly import assemble
from litecl.compiler.loops import lower_with_loops
from litecl.compiler.lowering import Lowered, lower
from litecl.compiler.problems import match_fused_ops
from litecl.compiler.selection import Choices, select
from litecl.ir.loops import has_loops
from litecl.ir.tensor import Graph
from litecl.kernels.variant import Problem, Variant
from litecl.options import Options
from litecl.plan import Plan
from litecl.target.features import Merging, merging_of
from litecl.target.info import DeviceInfo
from litecl.target.target import Target, target_of


def compile_graph(
    graph: Graph,
    device: DeviceInfo,
    options: Options,
    choices: Choices | None = None,
    merging: Merging = Merging.MEGAKERNEL,
    timestamped: bool = False,
    shared: list[Lowered] | None = None,
    stacked: bool = True,
) -> Plan:
    """Returns the plan for `device`, with the variants that tuning has chosen in `choices`.

    `merging` limits what may share a launch, for a plan that will run on a less capable device.
    A `timestamped` megakernel records when it works on each task, and a `stacked` one takes stacks.
    Calls that differ only in those three can be given one `shared` list, and then lower the graph only once.
    """
    shared = [] if shared is None else shared
    if not shared:
        shared.append(lower_model(graph, device, options, choices or {}))
    return assemble(shared[0], allowed_merging(merging, device), timestamped, stacked=stacked)


def allowed_merging(merging: Merging, device: DeviceInfo) -> Merging:
    return Merging.NONE if device.is_cpu else min(merging, merging_of(device))


def lower_model(graph: Graph, device: DeviceInfo, options: Options, choices: Choices) -> Lowered:
    """Chooses kernels for a megakernel, and chooses again if the model turns out to need separate launches.

    The `merging` of `compile_graph` plays no part, so a plan gives the same bits when it is split.
    """
    target = target_of(device, options.precision, options.storage)
    if has_loops(graph):
        return lower_with_loops(graph, device, target, partial(_lower_for, choices=choices))
    lowered = _lower_for(graph, device, target, choices)
    if target.megakernel and not lowered.suits_megakernel(lowered.bundles()):
        return _lower_for(graph, device, replace(target, megakernel=False), choices)
    return lowered


def _lower_for(graph: Graph, device: DeviceInfo, target: Target, choices: Choices) -> Lowered:
    chosen: dict[Hashable, Variant] = {}

    def choose(problem: Problem) -> Variant:
        if problem.kind not in chosen:  # networks repeat their layers
            chosen[problem.kind] = select(problem, choices)
        return chosen[problem.kind].for_problem(problem)

    *_, fused = match_fused_ops(graph, device, target).values()
    return lower(fused, device, target, choose)
