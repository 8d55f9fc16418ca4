"""Counts a loop's turns before it runs, by following in NumPy the counters that its condition reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from litecl.errors import require_shapes
from litecl.ir.tensor import Array, Tensor, constant, topological

MOST_COUNTED = 4096  # turns. The device decides the condition of a longer loop.
_LARGEST = 64  # elements of a counter, and of all that is computed from it

Fault = tuple[Tensor, str]  # a bool scalar that fails the invoke, and its message


class Counted(NamedTuple):
    turns: int
    lasts: dict[Tensor, Tensor]  # the counters' values in the end, by their placeholders
    faults: list[Fault]  # those that depend on more than the counters


class Doubts:
    """Lets a loop's body assume what holds in the first turn, if it can be shown to hold in all."""

    def __init__(self, firsts: Mapping[Tensor, Tensor]) -> None:
        self._firsts = firsts
        self.flags: list[Tensor] = []  # bool scalars, each true in a turn that breaks an assumption

    def first_value(self, x: Tensor) -> int | None:
        """Returns an integer's value in the first turn, if it follows from counters alone."""
        values: dict[Tensor, Array] = {}
        with np.errstate(all="ignore"):
            for y in topological([x], stop=lambda y: y.is_constant):
                if (first := self._firsts.get(y, y)).is_constant:
                    values[y] = first.evaluate()
                elif y.size <= _LARGEST and y.op.foldable:
                    values[y] = _folded(y, values)
                else:
                    return None
        return int(values[x])


def _folded(x: Tensor, values: Mapping[Tensor, Array]) -> Array:
    return np.asarray(x.op.fold(x, *(values[y] for y in x.operands)), x.dtype)


def count_turns(
    firsts: Mapping[Tensor, Tensor], nexts: Mapping[Tensor, Tensor], goes_on: Tensor, faults: Sequence[Fault]
) -> Counted | None:
    """Counts the turns of a loop that has at least one. `goes_on` says whether another follows a turn."""

    def counting(root: Tensor) -> list[Tensor] | None:
        """Returns all that `root` follows from in any turn, unless some of it is not known."""
        roots = [root]
        while True:
            order = topological(roots, stop=lambda x: x.is_constant)
            if not (more := [nexts[x] for x in order if x in nexts and nexts[x] not in roots]):
                break
            roots += more
        small = all(x.size <= _LARGEST or x.is_constant for x in order)
        known = (firsts[x].is_constant if x in firsts else x.op.foldable for x in order)
        return order if small and all(known) else None

    if not (needed := counting(goes_on)):
        return None
    foreseen = {fault: found for fault in faults if (found := counting(fault[0]))}
    order = list(dict.fromkeys([*needed, *(x for found in foreseen.values() for x in found)]))
    values: dict[Tensor, Array] = {
        x: firsts.get(x, x).evaluate() for x in order if x.is_constant or x in firsts
    }
    computed, counters = [x for x in order if x not in values], [x for x in order if x in nexts]
    with np.errstate(all="ignore"):
        for turn in range(1, MOST_COUNTED + 1):
            for x in computed:
                values[x] = _folded(x, values)
            for flag, message in foreseen:
                require_shapes(not values[flag], message)
            is_last = not values[goes_on]
            values |= {x: values[nexts[x]] for x in counters}
            if is_last:
                lasts = {x: constant(values[x].copy()) for x in counters}
                return Counted(turn, lasts, [x for x in faults if x not in foreseen])
    return None
