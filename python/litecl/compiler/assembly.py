"""Assembles tile functions into a Plan: it schedules them, places their tensors and writes the launches."""

from __future__ import annotations

from collections import Counter

from litecl.codegen.launch import Kernel, write_kernel, write_source
from litecl.codegen.loop import Phase, write_loops
from litecl.codegen.megakernel import task_count, write_megakernel
from litecl.compiler import schedule
from litecl.compiler.loops import LoopBundle, Schedule
from litecl.compiler.lowering import Lowered
from litecl.compiler.memory.layout import lay_out
from litecl.errors import LimitExceeded
from litecl.ir.tensor import INT32, UINT8, Tensor, placeholder
from litecl.ir.updates import in_place
from litecl.plan import COUNTER_BUFFER, Launch, Plan, Repeat, Resources, Span, TaskCounters, input_buffer
from litecl.target.features import Merging


def assemble(
    lowered: Lowered, merging: Merging, timestamped: bool, in_turn: bool = False, stacked: bool = False
) -> Plan:
    """Returns the plan, or raises LimitExceeded. With `in_turn`, no two functions run side by side."""
    device, inputs = lowered.device, lowered.graph.inputs
    side_by_side = merging >= Merging.INDEPENDENT and not in_turn
    order = Schedule(lowered.bundles if side_by_side else schedule.one_each, device)
    order.add(lowered.phases or [Phase(lowered.functions)])
    bundles = order.bundles
    megakernel = (
        merging is Merging.MEGAKERNEL and lowered.target.megakernel and lowered.suits_megakernel(bundles)
    )

    # A megakernel's report and timestamps follow the outputs. Its separate launches leave room for the
    # report, so that either plan can take over the other's buffer.
    levels = [bundle.chains for bundle in bundles]
    timed = sum(
        task_count(chain, device) for level in levels for chain in level if megakernel and timestamped
    )
    counters, report = (
        placeholder((TaskCounters.SIZE,), UINT8),
        placeholder((1 * lowered.target.megakernel,), INT32),
    )
    timestamps = placeholder((TaskCounters.TIMESTAMP_BYTES * timed,), UINT8)
    forms = {tensor: storage.image or storage.dtype for tensor, storage in lowered.intermediates.items()}
    apart = {tensor: input_buffer(number) for number, tensor in enumerate(inputs)} | {
        counters: COUNTER_BUFFER
    }
    state = dict.fromkeys(lowered.outputs[number] for number in lowered.graph.state)
    outputs = {
        x: x.nbytes for x in (*(y for y in lowered.outputs if y not in state), report, timestamps, *state)
    }
    outputs |= zip(lowered.outputs, lowered.graph.room, strict=False)
    for output, number in in_place(lowered.graph).items():
        apart[lowered.outputs[output]] = input_buffer(number)
        del outputs[lowered.outputs[output]]
    layout = lay_out(list(order.touched()), apart, outputs, forms, device, lowered.aliases)

    def span(tensor: Tensor) -> Span:
        return Span(layout.dense[tensor][1], 0 if tensor in apart else tensor.nbytes)

    if megakernel:
        kernel, (*firsts, tasks) = write_megakernel(
            levels, layout.place, counters, report, timestamps, device, stacked
        )
        control = TaskCounters(span(report), tasks, tuple(firsts), span(timestamps) if timestamped else None)
        kernels, resources = [kernel], [Resources(-(-2 * len(kernel.arguments) // 3))]  # with no offsets
    else:
        # On a CPU a work group is a function call, and many small ones cost more than their work.
        most_groups = 8 * device.compute_units if device.is_cpu else None
        kernels = [
            write_loops(x.loops, layout.place)
            if isinstance(x, LoopBundle)
            else write_kernel(x.chains, layout.place, most_groups)
            for x in bundles
        ]
        control, resources = None, [bundle.resources for bundle in bundles]

    features = layout.features.union(*(function.features for function in lowered.functions))
    plan = Plan(
        code=write_source(kernels),
        launches=tuple(_launch(*pair, lowered) for pair in zip(kernels, resources, strict=True)),
        buffers=layout.buffers,
        inputs=tuple(x.nbytes for x in inputs),
        outputs=tuple(map(span, lowered.outputs)),
        lifetimes=layout.lifetimes,
        arena_bytes=layout.arena_bytes,
        storages=dict(Counter(x.kind for x in (lowered.io | lowered.intermediates).values())),
        features=features,
        quirks=lowered.target.quirks,
        counters=control,
        slots=tuple(slot._replace(tensor=lowered.kernels[x].step.tensor) for x, slot in layout.slots.items()),
        repeats=tuple(
            Repeat(span.start, span.stop, times, layout.dense[loop.guard] if loop.guard else None)
            for span, times, loop in order.ranges
        ),
    )
    if need := plan.unmet_need(device):
        raise LimitExceeded(f"the model needs {need}, which is past the limit of {device.name}")
    return plan


def _launch(kernel: Kernel, resources: Resources, lowered: Lowered) -> Launch:
    return Launch(
        kernel=kernel.name,
        groups=kernel.groups,
        group_size=kernel.functions[0].threads,
        arguments=kernel.arguments,
        local_memory=kernel.scratch,
        resources=resources,
        steps=tuple(lowered.kernels[function.destination].step for function in kernel.functions),
    )
