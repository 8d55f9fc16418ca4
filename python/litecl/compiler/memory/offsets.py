"""Places tensors side by side in an arena."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from litecl.compiler.memory.lifetimes import Assignment, align, in_turn
from litecl.ir.tensor import Array
from litecl.plan import Lifetime


def greedy_by_size(lifetimes: Sequence[Lifetime], alignment: int, limit: int) -> Assignment:
    """Places the largest tensors first, each in the tightest gap. Starts a new buffer at `limit` bytes."""
    sizes: list[int] = []
    buffers, starts, stops = np.zeros((3, len(lifetimes)), np.int64)
    order = sorted(range(len(lifetimes)), key=lambda index: -lifetimes[index].size)
    for index, neighbours in in_turn(lifetimes, order):
        size = lifetimes[index].size
        for buffer in range(len(sizes) + 1):
            here = neighbours[buffers[neighbours] == buffer]
            offset = _tightest_gap(starts[here], stops[here], size)
            if offset == 0 or offset + size <= limit:
                break
        if buffer == len(sizes):
            sizes.append(0)
        sizes[buffer] = max(sizes[buffer], offset + size)
        buffers[index], starts[index], stops[index] = buffer, offset, align(offset + size, alignment)
    return Assignment(sizes, list(zip(buffers.tolist(), starts.tolist(), strict=True)))


def _tightest_gap(starts: Array, stops: Array, size: int) -> int:
    order = starts.argsort(kind="stable")
    ends = np.maximum.accumulate(np.concatenate(([0], stops[order])))  # of all spans before each, then of all
    gaps = starts[order] - ends[:-1]
    [wide] = (gaps >= size).nonzero()
    return int(ends[wide[gaps[wide].argmin()] if wide.size else -1])
