"""Defines how an operator is declared, and what its import function sees of a node."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from types import SimpleNamespace

from litecl.errors import Declined, require, require_shapes
from litecl.frontend.attributes import Attributes
from litecl.frontend.codes import BUILTINS
from litecl.frontend.tensors import HostTensor
from litecl.frontend.turns import Doubts
from litecl.ir import compute, views
from litecl.ir import elementwise as ew
from litecl.ir import tensor as t
from litecl.ir.tensor import BOOL, FLOAT16, FLOAT32, INT32, INT64, Array, DType, Shape, Tensor

Build = Callable[["Node"], Tensor | Sequence[Tensor]]
Types = tuple[DType, ...]

FLOATS: Types = (FLOAT32, FLOAT16)
INTEGERS: Types = (INT32, INT64)
SMALL_INTEGERS: Types = (t.INT8, t.UINT8, t.INT16)
NUMBERS: Types = (*FLOATS, *INTEGERS)
ANY: Types = (*NUMBERS, BOOL, *SMALL_INTEGERS, t.UINT16, t.UINT32, t.COMPLEX64)


@dataclass(frozen=True)
class Operator:
    """Describes a supported operator: its options, its types, and the function that imports it."""

    name: str
    custom: bool
    build: Build
    # The fields of its options in the host's order, as `name` for an int32 or `name:format` with a
    # format of the struct module, whose count makes it a tuple. Only those that the oldest host has.
    options: str
    types: Types  # that its data inputs may have
    # Whether it takes elements as they are stored. If so it takes quantised tensors too, whatever their
    # scales. If not, it sees float16 as float32, and its results are rounded back.
    raw: bool
    notes: str  # for the operator table

    @cached_property
    def layout(self) -> struct.Struct:
        return struct.Struct("".join(field.partition(":")[2] or "i" for field in self.options.split()))


OPERATORS: dict[tuple[str, bool], Operator] = {}  # by name and whether it is custom


def operator(
    name: str, options: str = "", *, types: Types = (FLOAT32,), raw: bool = False, notes: str = ""
) -> Callable[[Build], Build]:
    """Declares an operator. A name that is no builtin's is a custom operator's."""

    def declare(build: Build) -> Build:
        custom = name not in BUILTINS
        OPERATORS[name, custom] = Operator(name, custom, build, options, types, raw, notes)
        return build

    return declare


def movement_operator(name: str, options: str = "", *, notes: str = "") -> Callable[[Build], Build]:
    """Declares an operator that computes nothing with its elements, and so takes any type."""
    return operator(name, options, types=ANY, raw=True, notes=notes)


@dataclass(frozen=True)
class HostNode:
    """Holds a copy of a host's node. Its inputs and outputs are the host's tensor indices."""

    index: int
    name: str
    operator: Operator | None
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    data: bytes  # its options
    intermediates: tuple[HostTensor, ...] = ()  # which hold the schemes of values inside the operator

    @cached_property
    def options(self) -> SimpleNamespace:
        assert self.operator
        layout = self.operator.layout
        require(len(self.data) >= layout.size, "its options are missing")
        values, options = iter(layout.unpack_from(self.data)), SimpleNamespace()
        for name, _, code in (field.partition(":") for field in self.operator.options.split()):
            setattr(options, name, tuple(islice(values, int(code[:-1]))) if code[:-1] else next(values))
        return options


class UnknownValues(Declined):
    """The node needs the values of some tensors to know its shape."""

    tensors: Sequence[Tensor] = ()  # none if it never takes them from an invoke, or if another node calls it

    @staticmethod
    def of(what: str, *tensors: Tensor) -> UnknownValues:
        refusal = UnknownValues(f"the {what} must be known before the model runs")
        refusal.tensors = tensors
        return refusal


def require_known_shape(is_known: object) -> None:
    if not is_known:
        raise UnknownValues("the shape of its result depends on data")


class Node:
    """Gives an import function a node's inputs and options.

    Asking for one that is missing or unsuitable declines the node.
    """

    def __init__(
        self,
        node: HostNode,
        inputs: Sequence[Tensor | None],
        tensors: Mapping[int, HostTensor],
        decompose: Callable[[], list[Tensor]],
        doubts: Doubts | None,
    ) -> None:
        assert node.operator
        self._operator = node.operator
        self.name = node.name
        self.intermediates = node.intermediates
        self.decompose = decompose  # the results of a composite's subgraph
        self.doubts = doubts  # only in a loop's body
        self._node = node
        self._inputs = inputs
        self._tensors = tensors
        self._dtype: DType | None = None  # of its data inputs
        self.faults: list[tuple[Tensor, str]] = []  # bool scalars that fail the invoke, and their causes
        self.updates: dict[int, Tensor] = {}  # new values of variables, by the host's tensor index

    @property
    def options(self) -> SimpleNamespace:
        return self._node.options

    @property
    def attributes(self) -> Attributes:
        """Returns the options of a custom operator that keeps them in a FlexBuffer."""
        return Attributes(self._node.data)

    def has(self, index: int) -> bool:
        return index < len(self._inputs) and self._inputs[index] is not None

    @property
    def output_count(self) -> int:
        return len(self._node.outputs)

    def declared_input(self, index: int) -> HostTensor:
        """Returns an input as the file declares it, so its shape may be stale or empty."""
        self.stored(index)
        return self._tensors[self._node.inputs[index]]

    def declared_output(self, index: int = 0) -> HostTensor:
        require(index < self.output_count and self._node.outputs[index] >= 0, f"output {index} is missing")
        return self._tensors[self._node.outputs[index]]

    def output_type(self, types: Types, index: int = 0) -> DType:
        dtype = self.declared_output(index).dtype
        require(dtype in types, f"{dtype} outputs are not supported")
        return dtype

    def stored(self, index: int) -> Tensor:
        """Returns an input of any type, without converting it."""
        tensor = self._inputs[index] if index < len(self._inputs) else None
        if tensor is None:
            raise Declined(f"input {index} is missing")
        return tensor

    def typed(self, index: int, types: Types, rank: int | None = None) -> Tensor:
        """Returns an input of one of `types`, which need not be the type of the data inputs."""
        tensor = self.stored(index)
        if tensor.dtype not in types:  # not `require`: NumPy is slow to name a type
            raise Declined(f"{tensor.dtype} inputs are not supported")
        require(rank in (None, tensor.rank), f"input {index} has rank {tensor.rank}, not {rank}")
        return tensor

    def input(self, index: int, rank: int | None = None) -> Tensor:
        """Returns a data input. All of a node's data inputs must have the same type."""
        tensor = self.typed(index, self._operator.types, rank)
        self._dtype = self._dtype or tensor.dtype
        if tensor.dtype != self._dtype:
            raise Declined(f"it mixes {self._dtype} and {tensor.dtype} inputs")
        return ew.cast(tensor, FLOAT32) if tensor.dtype == FLOAT16 and not self._operator.raw else tensor

    def inputs(self) -> list[Tensor]:
        return [self.input(index) for index in range(max(len(self._inputs), 1))]

    def indices(self, index: int, rank: int | None = None) -> Tensor:
        """Returns an input of integers as int32. Huge values are clamped, so they stay out of range."""
        tensor = self.typed(index, (*INTEGERS, t.INT16), rank)
        return ew.cast(ew.clamp(tensor, *t.limits(INT32)) if tensor.dtype == INT64 else tensor, INT32)

    def constant_values(self, index: int, what: str, count: int | None = None) -> Array:
        """Returns the values of an input that decides shapes, which must follow from constants and shapes."""
        tensor = self.stored(index)
        if not tensor.is_constant:
            raise UnknownValues.of(what, tensor)
        require_shapes(count in (None, tensor.size), f"the {what} must have {count} values")
        return tensor.evaluate().reshape(-1)

    def integers(self, index: int, what: str, count: int | None = None) -> list[int]:
        require(self.stored(index).dtype.kind == "i", f"the {what} must be integers")
        return [int(value) for value in self.constant_values(index, what, count)]

    def extents(self, index: int, what: str, count: int | None = None) -> Shape:
        values = self.integers(index, what, count)
        require_shapes(min(values, default=0) >= 0, f"the {what} cannot be negative")
        return tuple(values)

    def axis(self, index: int, rank: int) -> int:
        return normal_axis(self.integers(index, "axis", 1)[0], rank)

    def named_axes(self, index: int, rank: int) -> list[Tensor]:
        """Returns a bool scalar for each axis, which says whether an input of run-time values names it."""
        given = views.reshape(self.indices(index), (self.stored(index).size, 1))
        self.fail_where(ew.outside(ew.add(given, rank), 2 * rank), "an axis is out of range")
        axes = ew.select(ew.less(given, 0), ew.add(given, rank), given)
        return views.unstack(compute.reduce(ew.equal(axes, views.positions((rank,), 0)), [0], "max"), 0)

    def pad_value(self) -> int:
        """Returns the value that the CPU pads the first output with."""
        return self.declared_output().border

    def fail_where(self, wrong: Tensor, cause: str) -> None:
        """Fails any invoke in which `wrong` holds anywhere. What is computed meanwhile must be harmless."""
        fault = compute.reduce(wrong, range(wrong.rank), "max")
        if fault.is_constant:
            require_shapes(not fault.evaluate(), cause)
        else:
            self.faults.append((fault, cause))

    def update(self, index: int, value: Tensor) -> None:
        """Gives a new value to an input that is a variable."""
        require(self.declared_input(index).variable, f"input {index} is not a variable")
        self.updates[self._node.inputs[index]] = views.reshape(value, self.stored(index).shape)


def normal_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of range")
    return axis % rank
