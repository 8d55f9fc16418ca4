"""Tries the memory planning strategies that a device allows, and takes the smallest result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from litecl.compiler.memory import objects, offsets
from litecl.compiler.memory.lifetimes import Assignment, lower_bound
from litecl.plan import Lifetime

Strategy = Callable[[Sequence[Lifetime]], Assignment]

SHARED_OBJECTS: dict[str, Strategy] = {
    "objects, greedy by size": objects.greedy_by_size,
    "objects, greedy by breadth": objects.greedy_by_breadth,
    "objects, greedy in order": objects.greedy_in_order,
    "objects of equal sizes": objects.equal_sizes,
    "no sharing": objects.no_sharing,
}


def strategies(alignment: int, limit: int) -> dict[str, Strategy]:
    by_offset = partial(offsets.greedy_by_size, alignment=alignment, limit=limit)
    return {"offsets, greedy by size": by_offset, **SHARED_OBJECTS}


def smallest(lifetimes: Sequence[Lifetime], allowed: dict[str, Strategy]) -> Assignment:
    """Returns the smallest assignment that the `allowed` strategies find, and the first one on a tie."""
    bound, plans = lower_bound(lifetimes), []
    for strategy in allowed.values():
        plans.append(strategy(lifetimes))
        if plans[-1].total == bound:
            break
    return min(plans, key=lambda plan: plan.total)
