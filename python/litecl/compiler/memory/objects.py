"""Gives each tensor a whole memory object, which tensors that are not live together may share."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from litecl.compiler.memory.lifetimes import Assignment, breadths, in_turn
from litecl.plan import Lifetime


def _share(lifetimes: Sequence[Lifetime], order: Sequence[int], equal: bool = False) -> Assignment:
    """Gives each tensor, in `order`, the smallest free object that holds it.

    If none does, the largest free one grows, and if none is free, a new one is made. With `equal`, only
    objects of the tensor's own size count.
    """
    sizes, numbers = np.zeros((2, len(lifetimes)), np.int64)
    count = 0  # of objects
    for index, neighbours in in_turn(lifetimes, order):
        size = lifetimes[index].size
        free = sizes[:count] == size if equal else np.ones(count, bool)
        free[numbers[neighbours]] = False
        roomy = free & (sizes[:count] >= size)
        [choices] = (roomy if roomy.any() else free).nonzero()
        number = int(choices[abs(sizes[choices] - size).argmin()]) if choices.size else count
        count = max(count, number + 1)
        sizes[number], numbers[index] = max(sizes[number], size), number
    return Assignment(sizes[:count].tolist(), [(number, 0) for number in numbers.tolist()])


def _by(lifetimes: Sequence[Lifetime], key: Callable[[Lifetime], tuple[int, ...]]) -> list[int]:
    return sorted(range(len(lifetimes)), key=lambda index: key(lifetimes[index]))


def no_sharing(lifetimes: Sequence[Lifetime]) -> Assignment:
    return Assignment(
        [lifetime.size for lifetime in lifetimes], [(index, 0) for index in range(len(lifetimes))]
    )


def equal_sizes(lifetimes: Sequence[Lifetime]) -> Assignment:
    return _share(lifetimes, _by(lifetimes, lambda lifetime: (lifetime.first,)), equal=True)


def greedy_in_order(lifetimes: Sequence[Lifetime]) -> Assignment:
    return _share(lifetimes, _by(lifetimes, lambda lifetime: (lifetime.first,)))


def greedy_by_size(lifetimes: Sequence[Lifetime]) -> Assignment:
    return _share(lifetimes, _by(lifetimes, lambda lifetime: (-lifetime.size,)))


def greedy_by_breadth(lifetimes: Sequence[Lifetime]) -> Assignment:
    """Takes the launches with the most live bytes first, and within each launch the largest tensors."""
    live = breadths(lifetimes)

    def turn(lifetime: Lifetime) -> tuple[int, ...]:
        broadest = lifetime.first + int(live[lifetime.first : lifetime.last + 1].argmax())
        return (-int(live[broadest]), broadest, -lifetime.size)

    return _share(lifetimes, _by(lifetimes, turn))
