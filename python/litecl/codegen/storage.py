"""How a stored tensor's elements are loaded and stored."""

from __future__ import annotations

from dataclasses import dataclass

from litecl.codegen.block import Block
from litecl.codegen.position import Position
from litecl.codegen.values import Vector
from litecl.graph.tensor import DType


@dataclass(frozen=True)
class Buffer:
    """Dense, in the model's own axis order, at an address that is aligned for any vector."""

    dtype: DType

    def parameter(self, written: bool) -> str:
        # Never restrict: activations share the arena, and one launch may write and then read them.
        return f"__global {'' if written else 'const '}{Vector(self.dtype)}*"

    def load(self, name: str, position: Position, vector: Vector, block: Block) -> str:
        offset = position.offset
        if vector.width == 1:
            return f"{name}[{offset}]"
        if offset.aligned(vector.width):
            return f"*(__global const {vector}*)({name} + ({offset}))"
        return f"vload{vector.width}(0, {name} + ({offset}))"

    def store(self, name: str, position: Position, vector: Vector, value: str, block: Block) -> None:
        offset = position.offset
        if vector.width == 1:
            block.line(f"{name}[{offset}] = {value};")
        elif offset.aligned(vector.width):
            block.line(f"*(__global {vector}*)({name} + ({offset})) = {value};")
        else:
            block.line(f"vstore{vector.width}({value}, 0, {name} + ({offset}));")
