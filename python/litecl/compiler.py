"""(Graph, DeviceInfo, Options, tuning results) -> Plan, as a pure function."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from litecl import schedule
from litecl.codegen.body import write_body
from litecl.codegen.launch import Kernel, write_kernel, write_program
from litecl.codegen.stage import Stage
from litecl.codegen.storage import Buffer
from litecl.device.info import DeviceInfo
from litecl.device.traits import traits_of
from litecl.errors import LiteclError
from litecl.graph import views
from litecl.graph.fusion import Group, fuse
from litecl.graph.tensor import Graph, Input, Tensor, extract, rebuild
from litecl.kernels import map as plain_map
from litecl.kernels.select import Choices, select
from litecl.kernels.variant import Job, Variant
from litecl.memory.offsets import Lifetime, align, greedy_by_size
from litecl.options import Options
from litecl.plan import ARENA_UNIT, Launch, Plan, Span, Step


@dataclass(frozen=True)
class Layer:
    """A job, and a graph of it alone with all that is fused into it, on which its variants can be timed."""

    job: Job
    graph: Graph


@dataclass(frozen=True)
class _Task:
    stage: Stage
    target: Tensor
    step: Step


def compile_graph(graph: Graph, device: DeviceInfo, options: Options, choices: Choices | None = None) -> Plan:
    chosen: dict[str, Variant] = {}

    def choose(job: Job) -> Variant:
        if job.key not in chosen:  # networks repeat their layers
            chosen[job.key] = select(job, choices or {})
        return replace(chosen[job.key], job=job)

    return _compile(graph, device, options, choose, share_launches=not device.is_cpu)


def layers(graph: Graph, device: DeviceInfo) -> dict[str, Layer]:
    """A layer for each distinct job of `graph`, by the job's key."""
    traits = traits_of(device)
    groups = fuse([output for output in _distinct(graph.outputs) if output.size], traits.launch_loads)
    stored = {*graph.inputs, *(group.target for group in groups)}
    jobs = ((Job(group.anchor, device, traits), group.target) for group in groups if group.anchor)
    return {job.key: Layer(job, extract(target, stored)) for job, target in jobs}


def compile_trials(layer: Layer, variants: Sequence[Variant], options: Options) -> Plan:
    """A plan that computes the layer once with each variant, into an output each, in launches of its own."""
    inputs = layer.graph.inputs
    outputs = tuple(rebuild(layer.graph.outputs[0], {x: x for x in inputs}) for _ in variants)
    waiting = iter(variants)

    def choose(job: Job) -> Variant:
        return replace(next(waiting), job=job)

    return _compile(Graph(inputs, outputs), layer.job.device, options, choose, share_launches=False)


def _compile(
    graph: Graph, device: DeviceInfo, options: Options, choose: Callable[[Job], Variant], share_launches: bool
) -> Plan:
    traits = traits_of(device)
    outputs = _distinct(graph.outputs)
    groups = fuse([output for output in outputs if output.size], traits.launch_loads)
    tasks = {task.target: task for task in _tasks(groups, graph, device, choose)}

    def storage(tensor: Tensor) -> Buffer | None:
        stored = tensor in tasks or isinstance(tensor.op, Input) or views.is_weight(tensor)
        return Buffer(tensor.dtype) if stored else None

    bodies = [write_body(task.stage, task.target, storage) for task in tasks.values()]
    launches = (
        schedule.pack(bodies, small=device.compute_units) if share_launches else schedule.one_each(bodies)
    )
    # On a CPU a group is a function call, and many small ones cost more than their work.
    most_groups = 8 * device.compute_units if device.is_cpu else None
    kernels = [write_kernel(chains, traits.group_size, most_groups) for chains in launches]

    spans, intermediates = _lay_out(
        kernels, [*graph.inputs, *outputs], max(device.base_alignment, ARENA_UNIT)
    )
    if intermediates.end > device.max_allocation:
        raise LiteclError(
            f"the model needs {intermediates.end} bytes in one buffer, and {device.name} allows "
            f"{device.max_allocation}; use a smaller batch"
        )
    return Plan(
        source=write_program(kernels),
        launches=tuple(
            Launch(
                kernel.name,
                kernel.groups,
                traits.group_size,
                tuple(x if x.known else spans[x].offset // ARENA_UNIT for x in kernel.tensors),
                tuple(tasks[body.tensors[0]].step for body in kernel.bodies),
            )
            for kernel in kernels
        ),
        inputs=tuple(spans[x] for x in graph.inputs),
        outputs=tuple(spans[x] for x in outputs),
        intermediates=intermediates,
        storages={"buffer": len(spans)},
    )


def _distinct(outputs: Iterable[Tensor]) -> list[Tensor]:
    """The outputs, with a copy in place of any that no launch would write for it alone."""
    result: dict[Tensor, None] = {}
    for output in outputs:
        shared = output.known or isinstance(output.op, Input) or output in result
        result[views.copy(output) if shared else output] = None
    return list(result)


def _tasks(
    groups: Iterable[Group], graph: Graph, device: DeviceInfo, choose: Callable[[Job], Variant]
) -> Iterator[_Task]:
    traits = traits_of(device)
    for group in groups:
        job = Job(group.anchor or group.target, device, traits)
        if group.anchor:
            variant = choose(job)
            stages, label = variant.stages(), variant.label
        else:
            stages, label = [plain_map.stage(job)], "map"
        name = graph.name_near(group.target)
        for stage in stages:
            target = group.target if stage is stages[-1] else stage.write.tensor
            yield _Task(stage, target, Step(name, target.shape, label, stage.tiles))


def _lay_out(
    kernels: Sequence[Kernel], edge: Sequence[Tensor], alignment: int
) -> tuple[dict[Tensor, Span], Span]:
    """A place for every activation, and the part of the arena behind the inputs and outputs."""
    spans, start = {}, 0
    for tensor in edge:
        spans[tensor] = Span(start, tensor.nbytes)
        start += align(tensor.nbytes, alignment)

    lifetimes: dict[Tensor, Lifetime] = {}
    for number, kernel in enumerate(kernels):
        for tensor in kernel.tensors:
            if not tensor.known and tensor not in spans:
                first = lifetimes[tensor].first if tensor in lifetimes else number
                lifetimes[tensor] = Lifetime(tensor.nbytes, first, number)
    offsets = greedy_by_size(list(lifetimes.values()), alignment)
    spans.update(
        {tensor: Span(start + at, tensor.nbytes) for tensor, at in zip(lifetimes, offsets, strict=True)}
    )
    end = max((span.end for span in spans.values()), default=0)
    return spans, Span(start, max(end - start, 0))
