"""Each layer's time beside its floor, for `litecl bench --profile`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from rich.table import Table

from litecl.cli.output import shape_text, shortened, table
from litecl.plan import Step
from litecl.runtime.ceilings import Ceilings
from litecl.runtime.profile import Timeline

_METHODS = {
    "launches": "the plan's launches",
    "separated launches": "a launch for each kernel, though in an inference some share one",
    "one launch": "the layers within the plan's one launch",
}


@dataclass(frozen=True)
class Layer:
    tensors: list[str]  # several where one work group runs layers back to back, and they are timed together
    kernels: list[str]
    shape: tuple[int, ...]  # of the last
    time_us: float
    multiply_adds: int
    bytes: int
    floor_us: float
    bound_by: str
    share_of_floor: float | None


@dataclass(frozen=True)
class Profile:
    """Of one partition."""

    timed: str
    device_us: float
    latency_us: float
    layers: list[Layer]


def profile(timeline: Timeline, ceilings: Ceilings, precision: str) -> Profile:
    latency = ceilings.latency if timeline.handover is None else timeline.handover
    layers = []
    # The first stages of a layer wait here for its last, by their tensor's name and their kernel.
    unfinished: dict[tuple[str, str], float] = {}
    for part in timeline.parts:
        seconds = part.seconds + sum(unfinished.pop((step.tensor, step.kernel), 0) for step in part.steps)
        if steps := [step for step in part.steps if step.effort]:
            layers.append(_layer(steps, seconds, ceilings, latency, precision))
        else:
            unfinished[part.steps[-1].tensor, part.steps[-1].kernel] = seconds
    return Profile(timeline.method, timeline.seconds * 1e6, latency * 1e6, layers)


def _layer(
    steps: Sequence[Step], seconds: float, ceilings: Ceilings, latency: float, precision: str
) -> Layer:
    efforts = [(step.kernel, step.effort) for step in steps if step.effort]
    moved = sum(effort.bytes for _, effort in efforts)
    floors = {
        "latency": latency,
        "bytes": moved / ceilings.bytes,
        "arithmetic": sum(x.operations / ceilings.rate(kernel, x, precision) for kernel, x in efforts),
    }
    bound_by = max(floors, key=floors.__getitem__)
    return Layer(
        tensors=[step.tensor for step in steps],
        kernels=[step.kernel for step in steps],
        shape=steps[-1].shape,
        time_us=seconds * 1e6,
        multiply_adds=sum(effort.operations for _, effort in efforts),
        bytes=moved,
        floor_us=floors[bound_by] * 1e6,
        bound_by=bound_by,
        share_of_floor=floors[bound_by] / seconds if seconds else None,
    )


def text(profiles: Sequence[Profile], ceilings: Ceilings) -> list[str | Table]:
    tensor = ceilings.tensor_multiply_adds
    lines: list[str | Table] = [
        f"Ceilings: {ceilings.bytes / 1e9:,.0f} GB/s, {ceilings.multiply_adds / 5e8:,.0f} GFLOP/s"
        + (f", {tensor / 5e8:,.0f} GFLOP/s in halves on tensor cores" if tensor else "")
    ]
    headings = ("Time us", "Floor us", "Share", "Bound by", "GFLOP/s", "GB/s", "Shape", "Kernel", "Tensor")
    for number, found in enumerate(profiles, 1):
        floor = sum(layer.floor_us for layer in found.layers)
        lines += [
            f"Partition {number}: {found.device_us:,.1f} us on the device, against floors of {floor:,.1f} us "
            f"with {found.latency_us:.1f} us of latency. Timed: {_METHODS[found.timed]}.",
            table(headings, [row for layer in found.layers for row in _rows(layer)]),
        ]
    return lines


def _rows(layer: Layer) -> list[tuple[str, ...]]:
    nanoseconds = layer.time_us * 1e3 or float("inf")
    figures = (
        f"{layer.time_us:.1f}",
        f"{layer.floor_us:.1f}",
        f"{layer.share_of_floor or 0:.0%}",
        layer.bound_by,
        f"{2 * layer.multiply_adds / nanoseconds:,.0f}",
        f"{layer.bytes / nanoseconds:,.0f}",
        shape_text(layer.shape),
    )
    return [
        (*(("",) * len(figures) if number else figures), kernel, shortened(tensor))
        for number, (kernel, tensor) in enumerate(zip(layer.kernels, layer.tensors, strict=True))
    ]
