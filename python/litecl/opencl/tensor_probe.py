"""Finds out whether a device's tensor cores can be reached, by running a product on them."""

from __future__ import annotations

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyopencl as cl

from litecl.errors import LiteclError
from litecl.opencl.device import Device, driver_errors
from litecl.target.info import DeviceInfo

_log = logging.getLogger("litecl")

_HERE = Path(__file__)
_ROWS = 32  # 16 for the left operand, 8 for the right, and 8 spare rows that a load runs into


def with_tensor_cores(device: Device, cache_dir: Path | None) -> DeviceInfo | None:
    """Returns the device's facts with tensor cores and all its local memory, or None if the probe fails."""
    info = device.info
    if info.nvidia_capability < (8, 0) or info.third_party_driver:
        return None
    # Data-centre chips, whose minor number is 0, have room for two work groups of this size, or nearly so.
    local_memory = (99 if info.nvidia_capability[1] else 112) << 10
    try:
        if multiplies_correctly(device, local_memory, cache_dir):
            return replace(info, tensor_cores=True, local_memory=local_memory)
        _log.warning("litecl: the tensor cores of %s gave a wrong product, and stay unused", info.name)
    except LiteclError as error:
        _log.info("the tensor cores stay unused: %s", error)
    return None


def multiplies_correctly(device: Device, local_memory: int, cache_dir: Path | None) -> bool:
    f16, bf16, tf32, s8 = values = [
        (np.arange(_ROWS * depth).reshape(_ROWS, depth) ** 2 % 23 - 11).astype(np.float32)
        for depth in (16, 16, 8, 32)
    ]
    encoded = (
        f16.astype(np.float16),
        (bf16.view(np.uint32) >> 16).astype(np.uint16),
        tf32,
        s8.astype(np.int8),
    )
    words = b"".join(x.tobytes() for x in encoded)
    parts = (_HERE.parents[1] / "codegen" / "prelude.cl", _HERE.parents[1] / "codegen" / "tensor.cl")
    texts = (path.read_text() for path in (*parts, _HERE.with_suffix(".cl")))
    program = device.program("\n".join([f"#define LOCAL_BYTES {local_memory}", *texts]), cache_dir)

    # The axes are the type, lane // 4, lane % 4, the upper or lower row, and the column.
    fragments = np.zeros((4, 8, 4, 2, 2), np.float32)
    with driver_errors(device.info, "run a product on its tensor cores"):
        queue, kernel = cl.CommandQueue(device.context), cl.Kernel(program, "probe")
        flags = cl.mem_flags.COPY_HOST_PTR
        buffers = [cl.Buffer(device.context, flags, hostbuf=x) for x in (words, fragments)]
        for index, buffer in enumerate(buffers):
            kernel.set_arg(index, buffer)
        kernel.set_arg(2, np.int32((local_memory - len(words)) // 16))
        cl.enqueue_nd_range_kernel(queue, kernel, (32,), (32,))
        cl.enqueue_copy(queue, fragments, buffers[1])
    sums = fragments.transpose(0, 3, 1, 2, 4).reshape(4, 16, 8)
    return np.array_equal(sums, [(x[:16, None] * x[16:24]).sum(2) for x in values])
