"""Operations that combine many elements into each result, and so need a kernel of their own."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from litecl.errors import require
from litecl.graph import views
from litecl.graph.tensor import Op, Shape, Tensor

Combiner = Literal["sum", "max"]


@dataclass(frozen=True)
class Window:
    """A filter's place on the spatial axes of [batch, *space, channels]. Any padding is a view below it."""

    size: Shape
    stride: Shape
    dilation: Shape

    @property
    def span(self) -> Shape:
        return tuple((size - 1) * gap + 1 for size, gap in zip(self.size, self.dilation, strict=True))

    def positions(self, space: Shape) -> Shape:
        """How many times the filter fits along each axis."""
        counts = tuple(
            (extent - span) // stride + 1
            for extent, span, stride in zip(space, self.span, self.stride, strict=True)
        )
        require(min(counts, default=1) > 0, "the filter is larger than the input")
        return counts

    def patches(self, x: Tensor) -> Tensor:
        """A view of `x` as [batch, *positions, *taps, channels]."""
        shape = (x.shape[0], *self.positions(x.shape[1:-1]), *self.size, x.shape[-1])
        steps = [(0, 1), *enumerate(self.stride, 1), *enumerate(self.dilation, 1), (x.rank - 1, 1)]
        return views.affine(x, shape, steps)


@dataclass(frozen=True)
class Heavy(Op):
    def reads(self, result: Tensor, operand: int) -> int:
        """About how many elements of an operand its kernel loads, counting repeats."""
        return result.operands[operand].size


@dataclass(frozen=True)
class Conv(Heavy):
    """[batch, *space, channels] by filters of [outputs, *taps, channels of a group], without bias."""

    window: Window

    def reads(self, result: Tensor, operand: int) -> int:
        filters = result.operands[1]
        outputs = filters.shape[0]
        rows, depth = result.size // outputs, filters.size // outputs
        reuse = 32  # a typical tile's edge
        return depth * (outputs * math.ceil(rows / reuse) if operand else rows * math.ceil(outputs / reuse))


@dataclass(frozen=True)
class Depthwise(Heavy):
    """[batch, height, width, channels] by filters of [rows, columns, channels], without bias."""

    window: Window

    def reads(self, result: Tensor, operand: int) -> int:
        return result.size * math.prod(self.window.size)


@dataclass(frozen=True)
class Reduce(Heavy):
    """[outer, extent, inner] to [outer, inner]."""

    combiner: Combiner


@dataclass(frozen=True)
class Softmax(Heavy):
    """Along each row of [rows, extent]."""

    beta: float

    def reads(self, result: Tensor, operand: int) -> int:
        return 3 * result.size


def conv(x: Tensor, filters: Tensor, window: Window) -> Tensor:
    groups, rest = divmod(x.shape[-1], filters.shape[-1])
    require(not rest and filters.shape[0] % groups == 0, "the filters do not match the input's channels")
    shape = (x.shape[0], *window.positions(x.shape[1:-1]), filters.shape[0])
    return Tensor(Conv(window), (x, filters), shape, x.dtype)


def depthwise(x: Tensor, filters: Tensor, window: Window) -> Tensor:
    multiplier, rest = divmod(filters.shape[-1], x.shape[-1])
    require(not rest, "the filters do not match the input's channels")
    shape = (x.shape[0], *window.positions(x.shape[1:-1]), filters.shape[-1])
    return Tensor(Depthwise(window), (views.repeat(x, 3, multiplier), filters), shape, x.dtype)


def reduce(x: Tensor, axes: Collection[int], combiner: Combiner) -> Tensor:
    """`x` without `axes`."""
    kept = [axis for axis in range(x.rank) if axis not in axes]
    shape = [x.shape[axis] for axis in kept]
    extent = math.prod(x.shape[axis] for axis in axes)
    if extent == 1:
        return views.reshape(x, shape)
    before = [axis for axis in kept if axis < max(axes)]
    outer, inner = math.prod(shape[: len(before)]), math.prod(shape[len(before) :])
    gathered = views.transpose(x, [*before, *sorted(axes), *kept[len(before) :]])
    operand = views.reshape(gathered, (outer, extent, inner))
    return views.reshape(Tensor(Reduce(combiner), (operand,), (outer, inner), x.dtype), shape)


def softmax(x: Tensor, beta: float) -> Tensor:
    rows = views.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))
    return views.reshape(Tensor(Softmax(beta), (rows,), rows.shape, x.dtype), x.shape)
