"""How an operator is declared, and what its import function sees of a node."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace

from litecl.errors import Declined, require
from litecl.graph.tensor import FLOAT32, INT32, Array, DType, Shape, Tensor
from litecl.host.codes import BUILTINS

Build = Callable[["Node"], Tensor | Sequence[Tensor]]
Quantization = tuple[list[float], list[int], int]


@dataclass(frozen=True)
class Operator:
    name: str
    custom: bool
    build: Build
    # The fields of its options in the host's order, as `name` for an int32 or `name:format` with a
    # format of the struct module. Only those that the oldest host has.
    options: str
    types: tuple[DType, ...]  # that its data inputs may have
    notes: str  # for the operator table

    @cached_property
    def layout(self) -> struct.Struct:
        return struct.Struct("".join(field.partition(":")[2] or "i" for field in self.options.split()))


OPERATORS: dict[tuple[str, bool], Operator] = {}  # by name and whether it is custom


def operator(
    name: str, options: str = "", *, types: tuple[DType, ...] = (FLOAT32,), notes: str = ""
) -> Callable[[Build], Build]:
    """Declares an operator. A name that is no builtin's is a custom operator's."""

    def declare(build: Build) -> Build:
        custom = name not in BUILTINS
        OPERATORS[name, custom] = Operator(name, custom, build, options, types, notes)
        return build

    return declare


@dataclass(frozen=True)
class HostNode:
    index: int
    name: str
    operator: Operator | None
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    data: bytes  # its options


class Node:
    """A node's inputs and options. Asking for what is not there, or not right, declines the node."""

    def __init__(
        self,
        node: HostNode,
        inputs: Sequence[Tensor | None],
        quantizations: Sequence[Quantization | None],
        declared_shapes: Mapping[int, Shape],
    ) -> None:
        assert node.operator
        self._operator = node.operator
        self._node = node
        self._declared_shapes = declared_shapes  # by the host's tensor index
        self._inputs = inputs
        self.quantizations = quantizations

    @cached_property
    def options(self) -> SimpleNamespace:
        layout = self._operator.layout
        require(len(self._node.data) >= layout.size, "its options are missing")
        names = (field.partition(":")[0] for field in self._operator.options.split())
        return SimpleNamespace(**dict(zip(names, layout.unpack_from(self._node.data), strict=True)))

    def has(self, index: int) -> bool:
        return index < len(self._inputs) and self._inputs[index] is not None

    def declared_input_shape(self, index: int) -> Shape:
        """As the file has it, which may be stale or empty."""
        return self._declared_shapes[self._node.inputs[index]]

    def declared_output_shape(self, index: int) -> Shape:
        require(index < len(self._node.outputs), f"output {index} is missing")
        return self._declared_shapes.get(self._node.outputs[index], ())

    def is_integer_list(self, index: int) -> bool:
        return self.has(index) and self._any(index).rank == 1 and self._any(index).dtype == INT32

    def _any(self, index: int) -> Tensor:
        tensor = self._inputs[index] if index < len(self._inputs) else None
        if tensor is None:
            raise Declined(f"input {index} is missing")
        return tensor

    def input(self, index: int, rank: int | None = None) -> Tensor:
        tensor = self._any(index)
        require(tensor.dtype in self._operator.types, f"{tensor.dtype} inputs are not supported")
        require(rank in (None, tensor.rank), f"input {index} has rank {tensor.rank}, not {rank}")
        require(tensor.size > 0, "empty tensors are not supported")
        return tensor

    def inputs(self) -> list[Tensor]:
        return [self.input(index) for index in range(max(len(self._inputs), 1))]

    def integers(self, index: int, what: str, count: int | None = None) -> list[int]:
        """An input that decides shapes, and so has to be known when the plan is made."""
        tensor = self._any(index)
        require(tensor.known, f"the {what} must be constant")
        require(tensor.dtype.kind == "i", f"the {what} must be integers")
        require(count in (None, tensor.size), f"the {what} must have {count} values")
        values: Array = tensor.evaluate()
        return [int(value) for value in values.flat]


def normal_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of range")
    return axis % rank
