"""(Graph, DeviceInfo, Options, tuning results) -> Plan, as a pure function."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from litecl import schedule
from litecl.codegen.body import write_body
from litecl.codegen.launch import write_kernel, write_program
from litecl.codegen.placement import texture_for
from litecl.codegen.stage import Stage
from litecl.codegen.storage import Buffer, Storage
from litecl.codegen.tickets import tickets_for, write_ticket_kernel
from litecl.device.features import Sharing, sharing_of
from litecl.device.info import DeviceInfo
from litecl.device.traits import Traits, traits_of
from litecl.errors import LiteclError
from litecl.graph import views
from litecl.graph.effort import effort
from litecl.graph.fusion import Group
from litecl.graph.tensor import (
    FLOAT16,
    FLOAT32,
    UINT8,
    Graph,
    Input,
    Tensor,
    extract,
    placeholder,
    rebuild,
)
from litecl.jobs import jobs_for, with_blocks
from litecl.kernels import map as plain_map
from litecl.kernels.select import Choices, select
from litecl.kernels.variant import Job, Variant
from litecl.memory.layout import footprint, lay_out, pitch
from litecl.options import Options
from litecl.plan import Counters, Demands, Launch, Plan, Span, Step


@dataclass(frozen=True)
class Layer:
    """A job, and a graph of it alone with all that is fused into it, on which its variants can be timed."""

    job: Job
    graph: Graph


@dataclass(frozen=True)
class _Task:
    stage: Stage
    threads: int
    target: Tensor
    temporary: bool  # between two stages of one variant
    step: Step
    nanoseconds: float  # an estimate


def compile_graph(
    graph: Graph,
    device: DeviceInfo,
    options: Options,
    choices: Choices | None = None,
    sharing: Sharing = Sharing.LEVELS,
    stamped: bool = False,
) -> Plan:
    """`sharing` is the most that the device which will run the plan can bear.

    If the plan is one launch, `stamped` makes it note when it works on what.
    """
    chosen: dict[tuple[str, bool], Variant] = {}

    def choose(job: Job) -> Variant:
        if job.kind not in chosen:  # networks repeat their layers
            chosen[job.kind] = select(job, choices or {})
        return chosen[job.kind].for_job(job)

    traits = traits_of(device, options.precision, options.storage)
    sharing = Sharing.NOTHING if device.is_cpu else min(sharing, sharing_of(device))
    return _compile(with_blocks(graph, device, traits), device, traits, choose, sharing, stamped=stamped)


def layers(graph: Graph, device: DeviceInfo, options: Options) -> dict[str, Layer]:
    """A layer for each distinct job of `graph`, by the job's key."""
    traits = traits_of(device, options.precision, options.storage)
    graph = with_blocks(graph, device, traits)
    jobs, _ = jobs_for(_distinct(graph.outputs), (), device, traits)
    stored = {*graph.inputs, *(group.target for group in jobs)}
    return {job.key: Layer(job, extract(group.target, stored)) for group, job in jobs.items() if group.anchor}


def compile_trials(layer: Layer, variants: Sequence[Variant], sharing: Sharing) -> Plan:
    """A plan that computes the layer once with each variant in turn, into an output each.

    Each body is a launch, or a level of a stamped one where the model's layers would share a launch.
    """
    job, [root] = layer.job, layer.graph.outputs
    # Inputs and outputs are plain buffers. Copies give the layer the storage that it has in the model,
    # and in one launch give the first variant a level to wait for, as the others have.
    plain = not (job.traits.stores_halves or job.traits.writes_texels or job.device.orders_groups)
    leaves = {x: x if plain else views.copy(x) for x in layer.graph.inputs}
    results = [rebuild(root, leaves) for _ in variants]
    graph = Graph(layer.graph.inputs, tuple(x if plain else views.copy(x) for x in results))
    waiting = iter(variants)
    return _compile(
        graph,
        job.device,
        job.traits,
        lambda twin: next(waiting).for_job(replace(twin, reads_halves=job.reads_halves)),
        min(sharing, sharing_of(job.device)),
        also_stored=[] if plain else [*leaves.values(), *results],
        stamped=True,
        in_turn=True,
    )


def _compile(
    graph: Graph,
    device: DeviceInfo,
    traits: Traits,
    choose: Callable[[Job], Variant],
    sharing: Sharing,
    also_stored: Sequence[Tensor] = (),
    stamped: bool = False,
    in_turn: bool = False,
) -> Plan:
    outputs = _distinct(graph.outputs)
    jobs, wide = jobs_for(outputs, also_stored, device, traits)
    edge: dict[Tensor, Storage] = {tensor: Buffer(tensor.dtype) for tensor in (*graph.inputs, *outputs)}
    tasks = {task.target: task for task in _tasks(jobs, graph, choose)}
    inner = {x: _storage(task, x in wide, device, traits) for x, task in tasks.items() if x not in edge}

    def storage(tensor: Tensor) -> Storage | None:
        if views.is_weight(tensor):
            return Buffer(tensor.dtype)
        return inner.get(tensor) or edge.get(tensor)

    bodies = [write_body(task.stage, task.threads, task.target, storage) for task in tasks.values()]
    if sharing >= Sharing.LEVELS and not in_turn:
        bundles = schedule.pack(bodies, device, small=0 if traits.frugal else max(device.compute_units, 8))
    else:
        bundles = schedule.one_each(bodies)

    estimate = sum(task.nanoseconds for task in tasks.values())
    merged = sharing is Sharing.EVERYTHING and schedule.suits_one_launch(bundles, estimate, device)
    counters = placeholder((Counters.SIZE * merged,), UINT8)
    levels = [bundle.chains for bundle in bundles]
    stamp_count = sum(tickets_for(chain, device) for level in levels for chain in level if merged and stamped)
    stamps = placeholder((Counters.STAMP * stamp_count,), UINT8)
    forms = {tensor: kept.image or kept.dtype for tensor, kept in inner.items()}
    layout = lay_out(
        [bundle.tensors for bundle in bundles], [*graph.inputs, counters, *outputs, stamps], forms, device
    )

    def span(tensor: Tensor) -> Span:
        return Span(layout.dense[tensor][1], tensor.nbytes)

    if merged:
        kernel, (*firsts, tickets) = write_ticket_kernel(levels, layout.place, counters, stamps, device)
        control = Counters(span(counters), tickets, tuple(firsts), span(stamps) if stamped else None)
        kernels, demands = [kernel], [Demands(len(kernel.arguments))]
    else:
        # On a CPU a group is a function call, and many small ones cost more than their work.
        most_groups = 8 * device.compute_units if device.is_cpu else None
        kernels = [write_kernel(bundle.chains, layout.place, most_groups) for bundle in bundles]
        demands = [bundle.demands for bundle in bundles]
    features = layout.features.union(*(body.features for body in bodies))
    plan = Plan(
        source=write_program(kernels, features),
        launches=tuple(
            Launch(
                kernel=kernel.name,
                groups=kernel.groups,
                group_size=kernel.bodies[0].threads,
                arguments=kernel.arguments,
                local_memory=kernel.scratch,
                demands=demand,
                steps=tuple(tasks[body.target].step for body in kernel.bodies),
            )
            for kernel, demand in zip(kernels, demands, strict=True)
        ),
        buffers=layout.buffers,
        inputs=tuple(map(span, graph.inputs)),
        outputs=tuple(map(span, outputs)),
        lifetimes=layout.lifetimes,
        arena_bytes=layout.arena_bytes,
        storages=dict(Counter(kept.kind for kept in (*edge.values(), *inner.values()))),
        features=features,
        quirks=traits.quirks,
        counters=control if merged else None,
        slots=tuple(slot._replace(tensor=tasks[x].step.tensor) for x, slot in layout.slots.items()),
    )
    if need := plan.unmet_need(device):
        raise LiteclError(f"the model needs {need}, more than {device.name} allows; use smaller inputs")
    return plan


def _distinct(outputs: Iterable[Tensor]) -> list[Tensor]:
    """The outputs, with a copy in place of any that no launch would write for it alone."""
    result: dict[Tensor, None] = {}
    for output in outputs:
        shared = output.known or isinstance(output.op, Input) or output in result
        result[views.copy(output) if shared else output] = None
    return list(result)


def _tasks(jobs: Mapping[Group, Job], graph: Graph, choose: Callable[[Job], Variant]) -> Iterator[_Task]:
    stored = {group.target for group in jobs}
    for group, job in jobs.items():
        if group.anchor:
            variant = choose(job)
            stages, label, threads, cost = variant.stages(), variant.label, variant.job.threads, variant.cost
        else:
            stages, label, threads, cost = [plain_map.stage(job)], "map", job.threads, plain_map.cost(job)
        name = graph.name_near(group.target)
        for stage in stages:
            temporary = stage is not stages[-1]
            target = stage.write.tensor if temporary else group.target
            least = None if temporary else effort(target, stored, job.traits.stores_halves)
            yield _Task(
                stage,
                threads,
                target,
                temporary,
                Step(name, target.shape, label, stage.tiles, least),
                cost / len(stages),
            )


def _storage(task: _Task, wide: bool, device: DeviceInfo, traits: Traits) -> Storage:
    tensor = task.target
    if task.temporary:
        return Buffer(tensor.dtype)
    dtype = FLOAT16 if traits.stores_halves and tensor.dtype == FLOAT32 and not wide else tensor.dtype
    texture = texture_for(tensor, task.stage.write, dtype, device, traits)
    if texture and traits.frugal:  # then only an image that takes no more room than a buffer would
        snug = footprint(tensor, texture.image, device) == footprint(tensor, dtype, device)
        if not snug or pitch(texture.image, device) is None:
            return Buffer(dtype)
    return texture or Buffer(dtype)
