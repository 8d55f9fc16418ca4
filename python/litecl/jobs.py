"""Cuts a graph into jobs: first into the blocks that the device has kernels for, then by fusion."""

from __future__ import annotations

import math
from collections.abc import Sequence

from litecl.device.info import DeviceInfo
from litecl.device.traits import Traits
from litecl.graph.attention import fuse_attention
from litecl.graph.bottleneck import fuse_bottlenecks
from litecl.graph.fusion import Group, fuse
from litecl.graph.normalisation import fuse_normalisations
from litecl.graph.precision import multiplies_as_halves, must_stay_wide
from litecl.graph.tensor import Graph, Tensor
from litecl.graph.views import View
from litecl.kernels import warp
from litecl.kernels.select import FAMILIES
from litecl.kernels.variant import Job, best, offers


def with_blocks(graph: Graph, device: DeviceInfo, traits: Traits) -> Graph:
    graph = fuse_normalisations(graph)
    if not device.tensor_cores or traits.group_size != warp.THREADS:
        return graph
    prices: dict[tuple[str, bool], float] = {}

    wide = _wide(graph.outputs, traits) | set(graph.inputs)

    def takes_halves(x: Tensor) -> bool:
        return traits.stores_halves and multiplies_as_halves(x, lambda y: not isinstance(y.op, View), wide)

    def price(tensor: Tensor) -> float:
        job = Job(tensor, device, traits, reads_halves=takes_halves(tensor))
        if job.kind not in prices:
            variants = offers(job, FAMILIES)
            prices[job.kind] = best(variants).cost if variants else math.inf
        return prices[job.kind]

    if (fused := fuse_attention(graph, price)) is not graph:
        wide = _wide(fused.outputs, traits) | set(graph.inputs)
    return fuse_bottlenecks(fused, price, takes_halves)


def jobs_for(
    outputs: Sequence[Tensor], also_stored: Sequence[Tensor], device: DeviceInfo, traits: Traits
) -> tuple[dict[Group, Job], set[Tensor]]:
    """A job for each tensor that is stored, and the tensors that are floats even where halves are allowed."""
    groups = fuse([x for x in (*also_stored, *outputs) if x.size], traits.launch_loads)
    stored, wide = {group.target for group in groups}, _wide(outputs, traits)
    jobs = {}
    for group in groups:
        tensor = group.anchor or group.target
        halves = traits.stores_halves and multiplies_as_halves(tensor, stored.__contains__, wide)
        jobs[group] = Job(tensor, device, traits, reads_halves=halves)
    return jobs, wide


def _wide(outputs: Sequence[Tensor], traits: Traits) -> set[Tensor]:
    return must_stay_wide(outputs) | set(outputs) if traits.stores_halves else set()
