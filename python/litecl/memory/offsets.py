"""Places tensors side by side in an arena."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from litecl.memory.lifetimes import Assignment, align
from litecl.plan import Lifetime


def greedy_by_size(lifetimes: Sequence[Lifetime], alignment: int, limit: int) -> Assignment:
    """The largest go first, each into the tightest gap that holds it. A new buffer begins at `limit`."""
    sizes: list[int] = []
    places = [(0, 0)] * len(lifetimes)
    occupied: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)  # by buffer and launch
    for index, lifetime in sorted(enumerate(lifetimes), key=lambda item: -item[1].size):
        for buffer in range(len(sizes) + 1):
            neighbours = {span for launch in lifetime.launches for span in occupied[buffer, launch]}
            offset = _tightest_gap(sorted(neighbours), lifetime.size)
            if offset == 0 or offset + lifetime.size <= limit:
                break
        if buffer == len(sizes):
            sizes.append(0)
        sizes[buffer] = max(sizes[buffer], offset + lifetime.size)
        places[index] = (buffer, offset)
        for launch in lifetime.launches:
            occupied[buffer, launch].append((offset, align(offset + lifetime.size, alignment)))
    return Assignment(sizes, places)


def _tightest_gap(spans: Sequence[tuple[int, int]], size: int) -> int:
    gaps, end = [], 0
    for start, stop in spans:
        if start - end >= size:
            gaps.append((start - end, end))
        end = max(end, stop)
    return min(gaps)[1] if gaps else end
