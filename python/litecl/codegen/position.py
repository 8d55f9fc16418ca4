"""Does symbolic index arithmetic, which tracks enough to skip divisions and to prove alignment."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from litecl.codegen.block import Block
from litecl.errors import LimitExceeded
from litecl.ir.tensor import MOST_ELEMENTS, Shape


@dataclass(frozen=True)
class Index:
    """Represents a constant plus named integers times factors. Each name has a number known to divide it."""

    terms: tuple[tuple[str, int, int], ...] = ()  # name, its divisor, factor
    constant: int = 0

    @staticmethod
    def named(name: str, multiple: int = 1) -> Index:
        return Index(((name, multiple, 1),))

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.constant + other)
        return Index(self.terms + other.terms, self.constant + other.constant)

    def __mul__(self, scale: int) -> Index:
        terms = tuple((name, multiple, factor * scale) for name, multiple, factor in self.terms)
        return Index(terms, self.constant * scale)

    def __str__(self) -> str:
        parts = [name if factor == 1 else f"{name} * {factor}" for name, _, factor in self.terms]
        if self.constant or not parts:
            parts.append(str(self.constant))
        return " + ".join(parts).replace("+ -", "- ")

    @property
    def multiple(self) -> int:
        """Returns a number that divides this index, or 0 if the index is 0."""
        return math.gcd(self.constant, *(multiple * factor for _, multiple, factor in self.terms))

    def aligned(self, width: int) -> bool:
        return self.multiple % width == 0

    def divmod(self, divisor: int, block: Block) -> tuple[Index, Index]:
        if not self.terms:
            return Index((), self.constant // divisor), Index((), self.constant % divisor)
        whole = block.let("int", str(self))
        quotient = block.let("int", f"udiv({whole}, {divisor})")
        remainder = block.let("int", f"umod({whole}, {divisor})")
        return Index.named(quotient), Index.named(remainder, math.gcd(self.multiple, divisor))


def require_indexable(count: int) -> None:
    if count > MOST_ELEMENTS:
        raise LimitExceeded(f"a kernel would count to {count:,}, which is past the limit of 32-bit indices")


def lane_axis(shape: Shape) -> int:
    """Returns the axis along which neighbours in memory lie: the last that is longer than 1."""
    return max((axis for axis, extent in enumerate(shape) if extent > 1), default=-1)


@dataclass(frozen=True)
class Position:
    """Locates the first of some neighbouring elements, which all lie in one row.

    A position is valid for every tensor of the same size, whatever its shape, which is why a reshape costs
    nothing: coordinates are converted only where an operation needs those of its own shape.
    """

    axes: tuple[tuple[int, Index], ...]  # extent and coordinate, without the axes of extent 1

    @staticmethod
    def at(shape: Shape, coordinates: Iterable[Index]) -> Position:
        require_indexable(max(shape, default=1))
        return Position(tuple(axis for axis in zip(shape, coordinates, strict=True) if axis[0] > 1))

    @property
    def offset(self) -> Index:
        return _flatten(self.axes)

    def advance(self, count: int) -> Position:
        if not count:
            return self
        extent, coordinate = self.axes[-1]
        return Position((*self.axes[:-1], (extent, coordinate + count)))

    def in_one_row(self, shape: Shape, width: int) -> bool:
        """Returns whether `width` elements from here also lie in one row of `shape`."""
        if width == 1:
            return True
        row = shape[lane_axis(shape)]
        return row % self.axes[-1][0] == 0 or (row % width == 0 and self.offset.aligned(width))

    def coordinates(self, shape: Shape, block: Block) -> list[Index]:
        """Returns the coordinates in `shape`. Runs of axes with equal products are converted separately."""
        result = [Index()] * len(shape)
        mine = list(self.axes)
        theirs = [axis for axis, extent in enumerate(shape) if extent > 1]
        while mine:
            source, target = [mine.pop(0)], [theirs.pop(0)]
            while excess := math.prod(extent for extent, _ in source) - math.prod(shape[a] for a in target):
                if excess < 0:
                    source.append(mine.pop(0))
                else:
                    target.append(theirs.pop(0))
            require_indexable(math.prod(extent for extent, _ in source))
            rest = _flatten(source)
            for axis in reversed(target[1:]):
                rest, result[axis] = rest.divmod(shape[axis], block)
            result[target[0]] = rest
        return result


def _flatten(axes: Sequence[tuple[int, Index]]) -> Index:
    offset = Index()
    for extent, coordinate in axes:
        offset = offset * extent + coordinate
    return offset
