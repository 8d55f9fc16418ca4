"""Maps neighbouring elements of a view to their coordinates in the view's operand."""

from __future__ import annotations

from dataclasses import dataclass

from litecl.codegen.block import Block
from litecl.codegen.position import Index, lane_axis
from litecl.codegen.values import Vector
from litecl.ir import views
from litecl.ir.tensor import Tensor


@dataclass(frozen=True)
class Request:
    """Describes `width` elements of a view that lie in one of its rows, from `coordinates` on."""

    tensor: Tensor
    coordinates: list[Index]
    width: int

    @property
    def vector(self) -> Vector:
        return Vector(self.tensor.dtype, self.width)

    def runs_along(self, axis: int) -> bool:
        return self.width > 1 and axis >= lane_axis(self.tensor.shape)

    def may_straddle(self, axis: int, *borders: int) -> bool:
        """Returns whether the elements may lie on both sides of one of the `borders` on `axis`."""
        aligned = self.coordinates[axis].aligned(self.width) and not any(at % self.width for at in borders)
        return self.runs_along(axis) and not aligned

    def moved(self, axis: int, coordinate: Index) -> list[Index]:
        return [coordinate if i == axis else old for i, old in enumerate(self.coordinates)]

    def stays_together(self, op: views.Affine) -> bool:
        """Returns whether the elements are neighbours in the operand too."""
        source = self.tensor.operands[0]
        return self.width == 1 or op.steps[lane_axis(self.tensor.shape)] == (lane_axis(source.shape), 1)

    def under_affine(self, op: views.Affine) -> list[Index]:
        coordinates = [Index((), first) for first in op.start]
        for step, coordinate in zip(op.steps, self.coordinates, strict=True):
            if step:
                coordinates[step[0]] += coordinate * step[1]
        return coordinates

    def under_pad(self, op: views.Pad) -> tuple[list[Index], list[str]] | None:
        """Returns the operand's coordinates and their bounds checks, or None if only some lanes may pass."""
        coordinates, inside = [], []
        extents = self.tensor.operands[0].shape
        for axis, ((before, after), extent) in enumerate(zip(op.margins, extents, strict=True)):
            coordinates.append(self.coordinates[axis] + -before)
            if before or after:
                if self.may_straddle(axis, before, extent):
                    return None
                inside.append(f"(uint)({coordinates[-1]}) < {extent}u")
        return coordinates, inside

    def under_mirror(self, op: views.Mirror, block: Block) -> list[Index] | None:
        coordinates, extents = list(self.coordinates), self.tensor.operands[0].shape
        for axis, (margin, extent) in enumerate(zip(op.margins, extents, strict=True)):
            if any(margin):
                if self.runs_along(axis):
                    return None
                call = f"mirror({coordinates[axis] + -margin[0]}, {extent}, {int(op.repeat_edge)})"
                coordinates[axis] = Index.named(block.let("int", call))
        return coordinates
