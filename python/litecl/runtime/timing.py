"""Times launches on the device."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyopencl as cl

from litecl.runtime.device import Device

BoundLaunch = tuple[cl.Kernel, tuple[int], tuple[int]]  # a kernel with its arguments set, threads, group

_HEAD_START = """
__kernel void head_start(__global float* sink, const int turns) {
  float x = 1.0f;
  for (int i = 0; i < turns; ++i) x = x * 0.5f + (float)i;
  *sink = x;
}
"""
_TURNS_FOR_A_LAUNCH = 15_000  # some 30 microseconds on a fast GPU
_MOST_TURNS = 3_000_000


def time_launches(device: Device, launches: Sequence[BoundLaunch], repeats: int) -> list[float]:
    """Each launch's median time in seconds, when all run in turn as in an inference.

    A GPU that waits for the host adds microseconds of noise to a launch, so each round begins
    with a kernel that keeps it busy while the rest are enqueued.
    """
    queue = cl.CommandQueue(device.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    sink = cl.Buffer(device.context, cl.mem_flags.WRITE_ONLY, 4)
    head_start = cl.Kernel(device.utility(_HEAD_START), "head_start")
    turns = min(_TURNS_FOR_A_LAUNCH * len(launches), _MOST_TURNS) if device.info.kind == "gpu" else 0
    head_start.set_arg(0, sink)
    head_start.set_arg(1, np.int32(turns))
    rounds = []
    for _ in range(repeats):
        cl.enqueue_nd_range_kernel(queue, head_start, (1,), None)
        events = [cl.enqueue_nd_range_kernel(queue, *launch) for launch in launches]
        queue.finish()
        rounds.append([(event.profile.end - event.profile.start) * 1e-9 for event in events])
    return [float(time) for time in np.median(rounds, axis=0)]
