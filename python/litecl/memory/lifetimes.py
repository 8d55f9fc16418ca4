"""What a memory planner takes and gives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from litecl.plan import Lifetime


@dataclass(frozen=True)
class Assignment:
    sizes: list[int]  # of the objects to allocate
    places: list[tuple[int, int]]  # for each lifetime, an object and an offset into it

    @property
    def total(self) -> int:
        return sum(self.sizes)


def align(size: int, alignment: int) -> int:
    return size + -size % alignment


def breadths(lifetimes: Sequence[Lifetime]) -> Counter[int]:
    """For each launch, the bytes that are live during it."""
    live: Counter[int] = Counter()
    for lifetime in lifetimes:
        for launch in lifetime.launches:
            live[launch] += lifetime.size
    return live


def lower_bound(lifetimes: Sequence[Lifetime]) -> int:
    return max(breadths(lifetimes).values(), default=0)
