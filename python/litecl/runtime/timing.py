"""Times launches on the device."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence

import numpy as np
import pyopencl as cl

from litecl.opencl.device import Device
from litecl.opencl.events import check
from litecl.target.quirks import Quirk

# A kernel with its arguments set, the global size and the local size.
BoundLaunch = tuple[cl.Kernel, tuple[int], tuple[int]]

_HEAD_START = """
__kernel void head_start(__global float* sink, const int iterations) {
  float x = 1.0f;
  for (int i = 0; i < iterations; ++i) x = x * 0.5f + (float)i;
  *sink = x;
}
"""
_ITERATIONS_PER_LAUNCH = 15_000  # some 30 microseconds on a fast GPU
_MOST_ITERATIONS = 3_000_000
_LAUNCHES_BETWEEN_WAITS = 8


def time_launches(
    device: Device, launches: Sequence[BoundLaunch], quirks: frozenset[Quirk], repeats: int
) -> list[float]:
    """Returns each launch's median time in seconds, when all run in order as in an inference."""
    if Quirk.NO_PROFILING_QUEUE in quirks:
        queue = cl.CommandQueue(device.context)
        rounds = [[_by_the_clock(queue, launch) for launch in launches] for _ in range(repeats)]
        return [statistics.median(times) for times in zip(*rounds, strict=True)]

    queue = cl.CommandQueue(device.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    rounds, longest = [], 0.0
    for _ in range(repeats):
        start = time.perf_counter()
        rounds.append(_by_events(device, queue, launches, wait=Quirk.EVENTS_LEAK in quirks))
        longest = max(longest, time.perf_counter() - start)
    samples: list[Sequence[float]] = list(zip(*rounds, strict=True))
    if Quirk.WRONG_EVENT_TIMES in quirks:
        samples = [[sample for sample in times if 0 < sample <= longest] or [longest] for times in samples]
    return [statistics.median(times) for times in samples]


def _by_the_clock(queue: cl.CommandQueue, launch: BoundLaunch) -> float:
    start = time.perf_counter()
    cl.enqueue_nd_range_kernel(queue, *launch).wait()
    return time.perf_counter() - start


def _by_events(
    device: Device, queue: cl.CommandQueue, launches: Sequence[BoundLaunch], wait: bool
) -> list[float]:
    if device.info.kind == "gpu" and not device.info.unified_memory:
        # A fast GPU that waits for the host adds microseconds of noise to a launch, so keep it
        # busy while the launches are enqueued.
        sink = cl.Buffer(device.context, cl.mem_flags.WRITE_ONLY, 4)
        head_start = cl.Kernel(device.utility(_HEAD_START), "head_start")
        head_start.set_arg(0, sink)
        head_start.set_arg(1, np.int32(min(_ITERATIONS_PER_LAUNCH * len(launches), _MOST_ITERATIONS)))
        cl.enqueue_nd_range_kernel(queue, head_start, (1,), None)
    events = []
    for number, launch in enumerate(launches, 1):
        events.append(cl.enqueue_nd_range_kernel(queue, *launch))
        if wait and number % _LAUNCHES_BETWEEN_WAITS == 0:
            events[-1].wait()
    queue.finish()
    check(events)
    return [(event.profile.end - event.profile.start) * 1e-9 for event in events]
