"""Compares each layer's measured time with its roofline time, for `litecl bench --profile`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from litecl.devtools.timeline import Timeline
from litecl.plan import Step
from litecl.runtime.roofline import Roofline


@dataclass(frozen=True)
class Layer:
    tensors: list[str]  # several where one work group runs layers back to back, and they are timed together
    kernels: list[str]
    shape: tuple[int, ...]  # of the last tensor
    time_us: float
    multiply_adds: int
    bytes: int
    floor_us: float  # the roofline time: the least that latency, bandwidth and arithmetic allow
    bound_by: str
    share_of_floor: float | None  # the roofline time over the measured time


@dataclass(frozen=True)
class Profile:
    """Holds the times of one partition and its layers."""

    timed: str
    device_us: float
    latency_us: float
    layers: list[Layer]


def profile(timeline: Timeline, roofline: Roofline, precision: str) -> Profile:
    latency = roofline.latency if timeline.handover is None else timeline.handover
    layers = []
    # A layer may have several steps. The time of its earlier ones waits here, by tensor name and kernel.
    unfinished: dict[tuple[str, str], float] = {}
    for part in timeline.parts:
        seconds = part.seconds + sum(unfinished.pop((step.tensor, step.kernel), 0) for step in part.steps)
        if steps := [step for step in part.steps if step.op_counts]:
            layers.append(_layer(steps, seconds, roofline, latency, precision))
        else:
            unfinished[part.steps[-1].tensor, part.steps[-1].kernel] = seconds
    return Profile(timeline.method, timeline.seconds * 1e6, latency * 1e6, layers)


def _layer(
    steps: Sequence[Step], seconds: float, roofline: Roofline, latency: float, precision: str
) -> Layer:
    counts = [(step.kernel, step.op_counts) for step in steps if step.op_counts]
    moved = sum(op_counts.bytes for _, op_counts in counts)
    roofline_times = {
        "latency": latency,
        "bytes": moved / roofline.bytes,
        "arithmetic": sum(x.operations / roofline.rate(kernel, x, precision) for kernel, x in counts),
    }
    bound_by = max(roofline_times, key=roofline_times.__getitem__)
    return Layer(
        tensors=[step.tensor for step in steps],
        kernels=[step.kernel for step in steps],
        shape=steps[-1].shape,
        time_us=seconds * 1e6,
        multiply_adds=sum(op_counts.operations for _, op_counts in counts),
        bytes=moved,
        floor_us=roofline_times[bound_by] * 1e6,
        bound_by=bound_by,
        share_of_floor=roofline_times[bound_by] / seconds if seconds else None,
    )
