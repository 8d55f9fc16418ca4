"""Defines a memory planner's result, and the queries on lifetimes that its strategies share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from litecl.ir.tensor import Array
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


def breadths(lifetimes: Sequence[Lifetime]) -> Array:
    """Returns, for each launch, the bytes that are live during it."""
    changes = [0] * (max((lifetime.last for lifetime in lifetimes), default=0) + 2)
    for lifetime in lifetimes:
        changes[lifetime.first] += lifetime.size
        changes[lifetime.last + 1] -= lifetime.size
    return np.cumsum(changes)


def lower_bound(lifetimes: Sequence[Lifetime]) -> int:
    return int(breadths(lifetimes).max())


def in_turn(lifetimes: Sequence[Lifetime], order: Sequence[int]) -> Iterator[tuple[int, Array]]:
    """Yields each index of `order`, with the earlier indices whose lifetimes overlap its own."""
    indices = np.array(order, int)
    firsts = np.array([lifetimes[index].first for index in order], np.int32)
    lasts = np.array([lifetimes[index].last for index in order], np.int32)
    for turn, index in enumerate(order):
        yield index, indices[:turn][(firsts[:turn] <= lasts[turn]) & (lasts[:turn] >= firsts[turn])]
