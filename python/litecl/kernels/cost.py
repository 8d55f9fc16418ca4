"""Estimates a variant's time from counts of what it does, so that `tuning=fast` times nothing."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import NamedTuple

from litecl.device.info import DeviceInfo


class Work(NamedTuple):
    """One stage. Counts are for each thread unless they say otherwise."""

    tiles: int
    arithmetic: float  # multiply-adds on single values; on a CPU, on vectors
    loads: float  # accessor calls
    lines: float  # cache lines that those touch, counted for a whole wave of threads
    trips: float  # waits for global memory that cannot overlap
    traffic: float  # distinct bytes that a tile reads and writes
    stores: float = 1
    local: float = 0  # 16-byte accesses to local memory
    registers: int = 32
    scratch: int = 0
    products: float = 0  # instructions for a tensor core
    barriers: float = 0


class Terms(NamedTuple):
    """Quantities to which a stage's time is about proportional, each where it is the bottleneck."""

    launches: float
    rounds: float  # of groups that are resident together
    trips: float
    serial_loads: float
    tiles: float
    arithmetic: float
    loads: float
    lines: float
    stores: float
    local: float
    traffic: float
    products: float = 0
    barriers: float = 0


# Nanoseconds for one of each term. The GPU's come from benchmarks/fit.py on an H200.
GPU = Terms(3030, 198, 51.7, 16.6, 3.52, 1.04, 0, 0.944, 0, 2.37, 0.00251)
# Where a plan is one launch: one group is on each compute unit, and `launches` counts waits between levels.
ONE_LAUNCH = Terms(877, 105, 113, 1.82, 105, 1.44, 1.82, 2.06, 64.2, 17, 0.00765, 3.67, 36.2)
CPU = Terms(10000, 0, 0, 0, 6, 0.16, 0.25, 0, 1, 0, 0.01)

WAVE = 32
_RESIDENT_THREADS, _RESIDENT_REGISTERS, _RESIDENT_SCRATCH = 2048, 65536, 220 << 10


def weights_for(device: DeviceInfo) -> Terms:
    return CPU if device.is_cpu else ONE_LAUNCH if device.orders_groups else GPU


def terms(work: Work, device: DeviceInfo, threads: int) -> Terms:
    share = -(-work.tiles // device.compute_units)
    resident = min(
        min(_RESIDENT_THREADS, _RESIDENT_REGISTERS // work.registers) // threads,
        _RESIDENT_SCRATCH // (work.scratch or 1),
    )
    rounds = share if device.orders_groups else max(1, share / max(resident, 1))
    return Terms(
        launches=1,
        rounds=rounds,
        trips=rounds * work.trips,
        serial_loads=rounds * work.loads,
        tiles=share,
        arithmetic=share * work.arithmetic,
        loads=share * work.loads,
        lines=share * work.lines,
        stores=share * work.stores,
        local=share * work.local,
        traffic=share * work.traffic,
        products=share * work.products,
        barriers=share * work.barriers,
    )


# A stage after the first costs the host a launch, which takes longer than the GPU needs to start one.
_EXTRA_STAGE_NS = 4000
# A body of one tile can follow another in the same group, and often saves a launch.
_SINGLE_TILE_NS = -3000


def estimate(stages: Sequence[Work], device: DeviceInfo, threads: int) -> float:
    """Nanoseconds. Only comparisons between variants of one job mean anything."""
    weights = weights_for(device)
    time: float = sum(sum(map(operator.mul, weights, terms(work, device, threads))) for work in stages)
    return time + launch_price(stages, device)


def launch_price(stages: Sequence[Work], device: DeviceInfo) -> float:
    """Nanoseconds that a variant adds to an inference, or saves it, beyond its own time on the device."""
    if device.is_cpu:
        return 0
    if device.orders_groups:
        return -ONE_LAUNCH.launches / 2 * (stages[-1].tiles == 1)
    return _EXTRA_STAGE_NS * (len(stages) - 1) + _SINGLE_TILE_NS * (stages[-1].tiles == 1)


def lines_touched(pieces: float, size: float, stride: float) -> float:
    """Cache lines under `pieces` runs of `size` bytes that start `stride` bytes apart."""
    return max(1, pieces * min(max(size, 128), max(stride, size)) / 128)
