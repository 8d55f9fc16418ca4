"""Writes a tensor that no other kernel could take into its store hook."""

from __future__ import annotations

from pathlib import Path

from litecl.codegen.position import lane_axis
from litecl.codegen.stage import Read, Stage, Write
from litecl.codegen.values import Vector
from litecl.graph import views
from litecl.kernels.cost import Work, estimate
from litecl.kernels.variant import Job, ceil_div

_LONGEST_RUN = 3


def stage(job: Job) -> Stage:
    tensor = job.tensor
    extent = tensor.shape[lane_axis(tensor.shape)] if tensor.size > 1 else 1
    if job.traits.writes_texels:
        extent = (1, *tensor.shape)[-1]
    elif extent < job.traits.vector_width:  # too short to fill a vector: run across the rows
        extent = tensor.size
    rows, width = tensor.size // extent, job.vector_width(extent)
    vectors = ceil_div(extent, width)
    run = 1
    if job.device.orders_groups:  # with one group on a unit, nothing else hides the wait for a load
        run = min(ceil_div(rows * vectors, job.threads * job.device.compute_units), _LONGEST_RUN)
    return Stage(
        Path(__file__).with_suffix(".cl"),
        tiles=ceil_div(rows * vectors, job.threads * run),
        reads={"input": Read(views.reshape(tensor, (rows, extent)), width)},
        write=Write(tensor, (rows, extent), width),
        constants={"THREADS": job.threads, "ROWS": rows, "VECTORS": vectors, "WIDTH": width, "RUN": run},
        types={"vector_t": Vector(tensor.dtype, width)},
    )


def cost(job: Job) -> float:
    size = job.threads * job.traits.vector_width
    work = Work(ceil_div(job.tensor.size, size), arithmetic=16, loads=2, lines=12, trips=1, traffic=12 * size)
    return estimate([work], job.device, job.threads)
