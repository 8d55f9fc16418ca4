"""Defines the interface through which generated code loads and stores tensors, and implements buffers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from litecl.codegen.block import Block
from litecl.codegen.position import Index, Position
from litecl.codegen.values import Vector, literal
from litecl.ir.tensor import FLOAT16, UINT32, Array, DType, Tensor
from litecl.plan import ImageShape, Resources
from litecl.target.features import Feature

Piece = tuple[Vector, str]  # a type, and an expression of that type


@dataclass(frozen=True)
class Storage(ABC):
    dtype: DType  # in memory; halves are floats once they are loaded

    @property
    @abstractmethod
    def kind(self) -> str:
        """Returns this storage's name, as the `storage` option spells it."""

    @property
    def image(self) -> ImageShape | None:
        return None

    @property
    def features(self) -> frozenset[Feature]:
        return frozenset()

    @abstractmethod
    def resources(self, tensor: Tensor, written: bool) -> Resources:
        """Returns the resources that a kernel uses up by taking `tensor` as an argument."""

    @abstractmethod
    def parameter(self, written: bool) -> str:
        """Returns the OpenCL C type of a parameter for this storage."""

    @abstractmethod
    def load(self, name: str, position: Position, vector: Vector, block: Block) -> str | None:
        """Returns an expression, or None if the elements have to be loaded in narrower pieces."""

    @abstractmethod
    def store(self, name: str, position: Position, pieces: Sequence[Piece], block: Block) -> None:
        """Emits the stores of pieces that follow each other from `position` on."""

    def zero_beyond(self, axis: int) -> bool:
        """Returns whether `load_at` gives zeros outside this axis, so that padding needs no test."""
        return False

    def load_at(self, name: str, coordinates: Sequence[Index], vector: Vector, block: Block) -> str | None:
        """Works like `load`, for coordinates in the tensor's own shape that may be out of range."""
        return None

    def load_if(self, name: str, position: Position, vector: Vector, test: str, fill: Array) -> str | None:
        """Returns an expression for the elements if `test` holds and else `fill`, or None for a branch."""
        return None


@dataclass(frozen=True)
class Buffer(Storage):
    """Stores a tensor densely, in the model's own axis order, at an address aligned for any vector."""

    space: str = "__global"

    @property
    def kind(self) -> str:
        return "buffer"

    def resources(self, tensor: Tensor, written: bool) -> Resources:
        if self.space == "__constant":
            return Resources(1, constant_arguments=1, constant_memory=tensor.size * self.dtype.itemsize)
        return Resources(1)

    def parameter(self, written: bool) -> str:
        # No pointer is `restrict`. Activations share the arena, and one launch may write and then read them.
        # Weights cannot be either: where a load may be of a weight or an activation, as in a concatenation,
        # NVIDIA's compiler would take it through a cache that does not see such writes.
        element = "half" if self.dtype == FLOAT16 else Vector(self.dtype)
        return f"{self.space} {'' if written else 'const '}{element}*"

    def load(self, name: str, position: Position, vector: Vector, block: Block) -> str:
        offset = position.offset
        aligned = vector.width > 1 and offset.aligned(vector.width)
        if self.dtype == FLOAT16 and aligned and vector.width <= 8:
            return f"LOAD_HALVES({vector.width}, {self.space}, {_words(vector)}, {name} + ({offset}))"
        if self.dtype == FLOAT16 and vector.width == 1:
            return f"ONE_OF_HALVES({self.space}, {name} + ({offset}))"
        if self.dtype == FLOAT16:
            return f"vload{'a' * aligned}_half{vector.suffix}(0, {name} + ({offset}))"
        if vector.width == 1:
            return f"{name}[{offset}]"
        if aligned:
            return f"*({self.space} const {vector}*)({name} + ({offset}))"
        return f"vload{vector.width}(0, {name} + ({offset}))"

    def load_if(self, name: str, position: Position, vector: Vector, test: str, fill: Array) -> str | None:
        """Widens halves after the test. A GPU has too few predicates to keep one for each load in flight."""
        offset, width = position.offset, vector.width
        if self.dtype != FLOAT16 or width not in (2, 4, 8) or not offset.aligned(width):
            return None
        if fill != 0 and not np.isinf(fill):  # other fills may not be exact as halves
            return None
        word = 0x10001 * fill.astype(FLOAT16).view(np.uint16).item()
        at = f"{self.space}, {_words(vector)}, {name} + ({offset})"
        return f"LOAD_HALVES_IF({width}, {at}, {test}, {word:#x}u, {literal(fill)})"

    def store(self, name: str, position: Position, pieces: Sequence[Piece], block: Block) -> None:
        offset = position.offset
        for vector, value in pieces:
            aligned = vector.width > 1 and offset.aligned(vector.width)
            if self.dtype == FLOAT16 and aligned and vector.width <= 8:
                block.line(f"STORE_HALVES({vector.width}, {_words(vector)}, {value}, {name} + ({offset}));")
            elif self.dtype == FLOAT16:
                block.line(f"vstore{'a' * aligned}_half{vector.suffix}_rte({value}, 0, {name} + ({offset}));")
            elif vector.width == 1:
                block.line(f"{name}[{offset}] = {value};")
            elif aligned:
                block.line(f"*({self.space} {vector}*)({name} + ({offset})) = {value};")
            else:
                block.line(f"vstore{vector.width}({value}, 0, {name} + ({offset}));")
            offset += vector.width


def _words(halves: Vector) -> Vector:
    return Vector(UINT32, halves.width // 2)
