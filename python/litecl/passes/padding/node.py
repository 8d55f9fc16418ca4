"""Pairs a tensor of the largest graph with its twin at the true shape, and collects its edits."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from litecl.ir import elementwise as ew
from litecl.ir import views
from litecl.ir.embedding import Factor, Factors, by_axis, ensure, merged, places, varies
from litecl.ir.tensor import Array, Shape, Tensor

_LONGEST_TABLE = 1 << 18

Key = tuple[int, Hashable]  # a node's number, and a name within that node
Arguments = Mapping[Key, Tensor]
Edit = Callable[[Tensor, Arguments], Tensor]


@dataclass
class Needs:
    """Holds what the shapes seen so far need of the padded graph. It only grows, so its plan soon settles."""

    flags: set[Key]
    values: dict[Key, Array] = field(default_factory=dict)  # of the arguments, at the present shape
    has_gaps: bool = False  # whether padding lies among the terms of a float sum, and not only after them


class Kind(Enum):
    OPERATION = auto()  # a rule derives its layout from those of its operands
    FIXED = auto()  # a constant that is the same at every shape
    CORNER = auto()  # an input or a constant, whose twin is its first corner
    VALUES = auto()  # a constant whose values have to be compared


class Node:
    def __init__(self, number: int, large: Tensor, true: Tensor, needs: Needs) -> None:
        self.large, self.true = large, true
        self.number, self.needs = number, needs
        self.kind = Kind.OPERATION
        self.operands: list[Operand] = []
        self.replacement: Edit | None = None  # makes the result from the first operand, in place of the op
        self.afterwards: Edit | None = None

    def ever(self, name: Hashable, condition: object) -> bool:
        """Returns whether a condition holds at this shape, or has held at an earlier one."""
        if condition:
            self.needs.flags.add((self.number, name))
        return (self.number, name) in self.needs.flags

    def argument(self, name: Hashable, value: Array) -> Key:
        """Declares a value that is given at launch."""
        self.needs.values[self.number, name] = value
        return self.number, name

    def adds_over(self, factors: Factors) -> None:
        self.needs.has_gaps |= len(factors) > 1 and self.large.dtype.kind == "f"

    def corner(self, name: Hashable, extent: int, capacity: int) -> Factors:
        """Returns the layout of an axis whose first elements are the ones in use."""
        ensure(extent <= capacity, "a tensor is larger at a smaller shape")
        varying = self.ever(name, extent != capacity)
        return (Factor(extent, capacity, varying),) if varying or capacity > 1 else ()

    def result_corner(self, axis: int) -> Factors:
        return self.corner(axis, self.true.shape[axis], self.large.shape[axis])


def table(indices: Array, length: int) -> Array:
    """Returns indices for a `Take`, which are followed by zeros for the padding."""
    ensure(length <= _LONGEST_TABLE, "an axis is too long to be reordered")
    return np.pad(indices.astype(np.int32), (0, length - len(indices)))


class Operand:
    """Holds an operand's layout along each axis, and the edits after which it has that layout."""

    def __init__(self, node: Node, number: int, whole: Factors) -> None:
        self._values, self._place, self.whole = node.needs.values, (node.number, number), whole
        self.extents, self.capacities = node.true.operands[number].shape, node.large.operands[number].shape
        self.edits: list[Edit] = []
        self._axes: list[Factors] | None = None

    @property
    def axes(self) -> list[Factors]:
        if self._axes is None:
            self._axes = list(by_axis(self.whole, self.extents, self.capacities))
        return self._axes

    def split(self, axis: int, extent: int, capacity: int) -> None:
        """Sees an axis as two, of which the first has this size."""
        whole = merged(x for factors in self.axes for x in factors)
        self.extents = views.replace_axis(self.extents, axis, extent, self.extents[axis] // extent)
        self.capacities = views.replace_axis(
            self.capacities, axis, capacity, self.capacities[axis] // capacity
        )
        self._axes = list(by_axis(whole, self.extents, self.capacities))

    def mask(self, axis: int, fill: float) -> None:
        """Replaces the padding along an axis with a value."""
        before, after = math.prod(self.capacities[:axis]), math.prod(self.capacities[axis:])
        for factor in self.axes[axis]:
            after //= factor.capacity
            if factor.varies and not (factor.zeros and fill == 0):
                steps = np.arange(0, factor.capacity, factor.unit)
                self._select(steps < factor.extent, (before, len(steps), after * factor.unit), fill)
            before *= factor.capacity

    def _select(self, wanted: Array, shape: Shape, fill: float) -> None:
        key, capacities = self._argument(wanted), self.capacities
        # A mask keeps the operand's own shape where it can, so that the passes still find their patterns.
        axis = next(
            (
                n
                for n in range(len(capacities))
                if math.prod(capacities[:n]) == shape[0] and capacities[n] == shape[1]
            ),
            None,
        )
        shape, axis = (shape, 1) if axis is None else (capacities, axis)
        column = (-1, *[1] * (len(shape) - axis - 1))

        def select(x: Tensor, given: Arguments) -> Tensor:
            return ew.select(
                views.reshape(given[key], wanted.reshape(column).shape), views.reshape(x, shape), fill
            )

        self.edits.append(select)

    def gather(self, axis: int, indices: Array) -> None:
        """Reorders an axis by a table, with the elements in use first."""
        capacities, key = self.capacities, self._argument(table(indices, self.capacities[axis]))
        self.edits.append(lambda x, given: views.take(views.reshape(x, capacities), axis, given[key]))

    def compact(self, axis: int) -> None:
        """Moves the elements in use to the start of an axis."""
        if len(factors := self.axes[axis]) > 1:
            self.gather(axis, places(factors))
            self.axes[axis] = (Factor(self.extents[axis], self.capacities[axis], varies=True),)

    def is_fixed(self) -> bool:
        return not varies(self.whole)

    def _argument(self, value: Array) -> Key:
        node, number = self._place
        self._values[key := (node, (number, len(self.edits)))] = value
        return key
