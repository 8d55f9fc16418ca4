"""Sends a submission's arrays to the device, by way of pinned memory unless they lie in it.

Each function adds its copies to `events`, which also keep the arrays alive, and its memory to `blocks`.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyopencl as cl

from litecl._shim import copy_past_the_cache
from litecl.ir.tensor import Array
from litecl.runtime import copy_pool
from litecl.runtime.allocation import packed
from litecl.runtime.lanes import Lane
from litecl.runtime.pools import Block, HostBlock, is_pinned
from litecl.runtime.transfers import LARGE


def stage(array: Array, staging: HostBlock) -> Array:
    """Copies an array into pinned memory, and returns the copy."""
    staged = np.ndarray(array.shape, array.dtype, staging.bytes)
    if array.nbytes >= LARGE and array.flags.c_contiguous:
        copy_past_the_cache(staged, array)
    else:
        staged[...] = array
    return staged


def upload(lane: Lane, array: Array, events: list[cl.Event], blocks: list[Block]) -> cl.Buffer:
    queue, size = lane.queue, array.nbytes
    blocks.append(memory := lane.device_pool.take(size))
    buffer = memory.buffer
    if not is_pinned(array):
        blocks.append(staging := lane.host_pool.take(size))
        if size >= 2 * copy_pool.PIECE and array.flags.c_contiguous:
            _upload_in_pieces(queue, np.frombuffer(array, np.uint8), staging.bytes, buffer, events)
            return buffer
        array = stage(array, staging)
    events.append(cl.enqueue_copy(queue, buffer, array, is_blocking=False))
    return buffer


def _upload_in_pieces(
    queue: cl.CommandQueue, source: Array, staged: Array, buffer: cl.Buffer, events: list[cl.Event]
) -> None:
    def move(part: slice) -> None:
        copy_past_the_cache(staged[part], source[part])
        events.append(cl.enqueue_copy(queue, buffer, staged[part], dst_offset=part.start, is_blocking=False))

    copy_pool.in_pieces(source.size, move)


def upload_together(
    lane: Lane, arrays: Sequence[Array], events: list[cl.Event], blocks: list[Block]
) -> list[cl.Buffer]:
    """Sends several small arrays with one command."""
    offsets, size = packed([x.nbytes for x in arrays], lane.owner.device.info)
    staging, memory = lane.host_pool.take(size), lane.device_pool.take(size)
    blocks += (staging, memory)
    staged = staging.bytes[:size]
    for array, offset in zip(arrays, offsets, strict=True):
        np.ndarray(array.shape, array.dtype, staged, offset)[...] = array
    events.append(cl.enqueue_copy(lane.queue, memory.buffer, staged, is_blocking=False))
    return list(map(memory.from_offset, offsets))
