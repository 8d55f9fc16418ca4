"""Places tensors in one arena so that none overlaps another that is live at the same time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Lifetime:
    size: int
    first: int  # the launch that writes it
    last: int  # the last launch that reads it

    @property
    def launches(self) -> range:
        return range(self.first, self.last + 1)


def align(size: int, alignment: int) -> int:
    return size + -size % alignment


def greedy_by_size(lifetimes: Sequence[Lifetime], alignment: int) -> list[int]:
    """An offset for each lifetime. The largest go first, each into the tightest gap that holds it."""
    offsets = [0] * len(lifetimes)
    occupied: dict[int, list[tuple[int, int]]] = defaultdict(list)  # for each launch
    for index, lifetime in sorted(enumerate(lifetimes), key=lambda item: -item[1].size):
        size = align(lifetime.size, alignment)
        gaps, end = [], 0
        for start, stop in sorted({span for launch in lifetime.launches for span in occupied[launch]}):
            if start - end >= size:
                gaps.append((start - end, end))
            end = max(end, stop)
        offsets[index] = offset = min(gaps)[1] if gaps else end
        for launch in lifetime.launches:
            occupied[launch].append((offset, offset + size))
    return offsets
