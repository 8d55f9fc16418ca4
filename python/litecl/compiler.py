"""(Graph, DeviceInfo, Options, tuning results) -> Plan, as a pure function."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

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
from litecl.graph.tensor import Graph, Input, Tensor
from litecl.kernels import map as plain_map
from litecl.kernels.select import Choices, select
from litecl.kernels.variant import Job
from litecl.memory.offsets import Lifetime, align, greedy_by_size
from litecl.options import Options
from litecl.plan import ARENA_UNIT, Launch, Plan, Span, Step


@dataclass(frozen=True)
class _Task:
    stage: Stage
    target: Tensor
    step: Step


def compile_graph(graph: Graph, device: DeviceInfo, options: Options, choices: Choices | None = None) -> Plan:
    traits = traits_of(device)
    outputs = _distinct(graph.outputs)
    groups = fuse([output for output in outputs if output.size], traits.launch_loads)
    tasks = {task.target: task for task in _tasks(groups, graph, device, choices or {})}

    def storage(tensor: Tensor) -> Buffer | None:
        stored = tensor in tasks or isinstance(tensor.op, Input) or views.is_weight(tensor)
        return Buffer(tensor.dtype) if stored else None

    bodies = [write_body(task.stage, task.target, storage) for task in tasks.values()]
    if device.is_cpu:  # a group is a function call, and many small ones cost more than their work
        kernels = [write_kernel(chains, 1, 8 * device.compute_units) for chains in schedule.one_each(bodies)]
    else:
        launches = schedule.pack(bodies, small=device.compute_units)
        kernels = [write_kernel(chains, traits.group_size, None) for chains in launches]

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


def _tasks(groups: Iterable[Group], graph: Graph, device: DeviceInfo, choices: Choices) -> Iterator[_Task]:
    traits = traits_of(device)
    for group in groups:
        job = Job(group.anchor or group.target, device, traits)
        if group.anchor:
            variant = select(job, choices)
            stages, label = variant.stages(), variant.label
        else:
            stages, label = [plain_map.stage(job)], "map"
        name = graph.names.get(group.target, "")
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
