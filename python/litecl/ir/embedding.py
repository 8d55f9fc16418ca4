"""Describes where a tensor's elements lie in a larger one, whose other elements are padding."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from litecl.ir.tensor import Array, Shape


class Unpaddable(Exception):
    """A graph at one shape cannot be shown to run inside its twin at a larger shape."""


def ensure(condition: object, reason: str) -> None:
    if not condition:
        raise Unpaddable(reason)


class Factor(NamedTuple):
    """Describes a digit of an element's index. The first `extent` of its `capacity` values are in use."""

    extent: int
    capacity: int
    varies: bool = False  # whether `extent` may be less than `capacity`, at this shape or at another
    unit: int = 1  # divides every extent that it can have
    zeros: bool = False  # whether its padding holds zeros, wherever the other digits are in use


Factors = tuple[Factor, ...]  # of an axis or of a whole tensor, outermost first


def merged(factors: Iterable[Factor]) -> Factors:
    """Joins each factor that does not vary with the one before it, which gives equal layouts one form."""
    result: list[Factor] = []
    for factor in factors:
        size = factor.capacity
        if factor.varies or (size > 1 and not result):
            result.append(factor)
        elif size > 1:
            extent, capacity, varies, unit, zeros = result[-1]
            result[-1] = Factor(extent * size, capacity * size, varies, unit * size, zeros)
    return tuple(result)


@lru_cache(maxsize=1024)  # networks repeat their shapes
def by_axis(whole: Factors, extents: Shape, capacities: Shape) -> tuple[Factors, ...]:
    """Shares a tensor's factors among the axes of a shape."""
    ensure(len(extents) == len(capacities), "a tensor's rank changes")
    rest, axes = list(whole), []
    for extent, capacity in zip(reversed(extents), reversed(capacities), strict=True):
        own: Factors = ()
        while capacity > 1:
            last = rest.pop()
            if last.capacity > capacity:  # the axis takes only its inner part, which must then be whole
                ensure(not (last.extent % capacity or last.capacity % capacity), "a reshape cuts the padding")
                outer, unit = last.capacity // capacity, last.unit // math.gcd(last.unit, capacity)
                rest.append(Factor(last.extent // capacity, outer, last.varies, unit, last.zeros))
                last = Factor(capacity, capacity)
            ensure(not (extent % last.extent or capacity % last.capacity), "a reshape cuts the padding")
            own, extent, capacity = (last, *own), extent // last.extent, capacity // last.capacity
        ensure(extent == 1, "a reshape cuts the padding")
        axes.append(merged(own))
    return tuple(axes[::-1])


def varies(factors: Factors) -> bool:
    return bool(factors) and factors[-1].varies


def agree(first: Factors, second: Factors) -> bool:
    return first == second or [x[:3] for x in first] == [x[:3] for x in second]


def places(factors: Factors) -> Array:
    """Returns the index of each element that is in use."""
    indices: Array = np.zeros(1, np.int32)
    for factor in factors:
        indices = (indices[:, None] * factor.capacity + np.arange(factor.extent, dtype=np.int32)).reshape(-1)
    return indices


class Embedding(NamedTuple):
    """Says that a tensor's bytes, seen as `extents`, fill the first corner of `capacities` in a buffer."""

    extents: Shape
    capacities: Shape

    @staticmethod
    def of(factors: Factors, itemsize: int) -> Embedding:
        whole = merged([*factors, Factor(itemsize, itemsize)]) or (Factor(1, 1),)
        return Embedding(tuple(x.extent for x in whole), tuple(x.capacity for x in whole))

    @property
    def is_prefix(self) -> bool:
        """Says whether no padding lies between the elements."""
        return self.extents[1:] == self.capacities[1:]

    @property
    def nbytes(self) -> int:
        return math.prod(self.extents)

    @property
    def end(self) -> int:
        """Returns an offset from which on the buffer is all padding."""
        return self.extents[0] * math.prod(self.capacities[1:])

    def dense(self) -> Embedding:
        return Embedding((self.nbytes,), (self.nbytes,))

    def within(self, buffer: memoryview) -> Array:
        return np.ndarray(self.capacities, np.uint8, buffer)[tuple(map(slice, self.extents))]


class Padding(NamedTuple):
    """Holds what a plan for a range of shapes needs to run at one of them."""

    inputs: Sequence[Embedding]
    outputs: Sequence[Embedding]
    arguments: Sequence[Array]  # the plan's last inputs: extents, masks, and constants that follow the shape
    has_gaps: bool = (
        False  # whether a sum meets padding among its terms, so that no dense plan adds as it does
    )

    def dense(self) -> Padding:
        """Returns the same for a plan that is specialised for this shape, and has no padding."""
        return Padding([x.dense() for x in self.inputs], [x.dense() for x in self.outputs], ())
