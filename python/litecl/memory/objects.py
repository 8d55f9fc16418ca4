"""Gives each tensor a whole object, which tensors that are not live together may share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from litecl.memory.lifetimes import Assignment, breadths
from litecl.plan import Lifetime


def _share(
    lifetimes: Sequence[Lifetime], order: Iterable[int], suits: Callable[[int, int], bool]
) -> Assignment:
    """In `order`, each takes the smallest free object that holds it, or else makes the largest one grow."""
    sizes: list[int] = []
    places = [(0, 0)] * len(lifetimes)
    busy: dict[int, set[int]] = defaultdict(set)  # for each launch
    for index in order:
        size, launches = lifetimes[index].size, lifetimes[index].launches
        taken = set().union(*(busy[launch] for launch in launches))
        free = (number for number, room in enumerate(sizes) if number not in taken and suits(room, size))
        number = min(free, key=lambda n: (sizes[n] < size, abs(sizes[n] - size)), default=len(sizes))
        if number == len(sizes):
            sizes.append(0)
        sizes[number] = max(sizes[number], size)
        places[index] = (number, 0)
        for launch in launches:
            busy[launch].add(number)
    return Assignment(sizes, places)


def _by(lifetimes: Sequence[Lifetime], key: Callable[[Lifetime], tuple[int, ...]]) -> list[int]:
    return sorted(range(len(lifetimes)), key=lambda index: key(lifetimes[index]))


def _always(room: int, size: int) -> bool:
    return True


def no_sharing(lifetimes: Sequence[Lifetime]) -> Assignment:
    return Assignment(
        [lifetime.size for lifetime in lifetimes], [(index, 0) for index in range(len(lifetimes))]
    )


def equal_sizes(lifetimes: Sequence[Lifetime]) -> Assignment:
    return _share(lifetimes, _by(lifetimes, lambda lifetime: (lifetime.first,)), int.__eq__)


def greedy_in_order(lifetimes: Sequence[Lifetime]) -> Assignment:
    return _share(lifetimes, _by(lifetimes, lambda lifetime: (lifetime.first,)), _always)


def greedy_by_size(lifetimes: Sequence[Lifetime]) -> Assignment:
    return _share(lifetimes, _by(lifetimes, lambda lifetime: (-lifetime.size,)), _always)


def greedy_by_breadth(lifetimes: Sequence[Lifetime]) -> Assignment:
    """The tensors of the launch with the most live bytes go first, largest first; then the next launch's."""
    live = breadths(lifetimes)

    def turn(lifetime: Lifetime) -> tuple[int, ...]:
        return (*min((-live[launch], launch) for launch in lifetime.launches), -lifetime.size)

    return _share(lifetimes, _by(lifetimes, turn), _always)
