"""A copy of a host's subgraph, taken while the host still allows it to be read."""

from __future__ import annotations

import ctypes
import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from litecl._shim import Context
from litecl.errors import Declined, require
from litecl.graph.tensor import DType, Shape, Tensor, constant
from litecl.host import codes
from litecl.host.operators import OPERATORS
from litecl.host.operators.declaration import HostNode
from litecl.host.sparse import Sparsity, densify


@dataclass(frozen=True)
class HostTensor:
    name: str
    type: str
    shape: Shape  # as the file declares it, which may be stale
    variable: bool
    quantization: tuple[list[float], list[int], int] | None
    sparsity: Sparsity | None = field(repr=False)
    data: memoryview | None = field(repr=False)  # a constant's bytes, valid while the interpreter lives

    @property
    def dtype(self) -> DType:
        if self.type not in codes.DTYPES:
            raise Declined(f"{self.type} tensors are not supported")
        return codes.DTYPES[self.type]

    @cached_property
    def constant(self) -> Tensor | None:
        if self.data is None:
            return None
        values = np.frombuffer(self.data, self.dtype, len(self.data) // self.dtype.itemsize)
        if self.sparsity:
            return constant(densify(values, self.shape, self.sparsity))
        require(values.size >= math.prod(self.shape), "a constant holds fewer values than its shape")
        return constant(values[: math.prod(self.shape)].reshape(self.shape))


@dataclass(frozen=True)
class Subgraph:
    nodes: dict[int, HostNode]  # in execution order
    tensors: dict[int, HostTensor]
    outputs: frozenset[int]


def read_subgraph(context: Context) -> Subgraph:
    nodes = {index: _read_node(context, index) for index in context.execution_plan()}
    used = {index for node in nodes.values() for index in (*node.inputs, *node.outputs) if index >= 0}
    # Hosts do not list a subgraph's outputs, but they are what leaves a partition of all its nodes.
    outputs = frozenset(index for _, _, leaving in context.preview(list(nodes)) for index in leaving)
    return Subgraph(nodes, {index: _read_tensor(context, index) for index in used}, outputs)


def _read_node(context: Context, index: int) -> HostNode:
    facts = context.node(index)
    name = codes.name_of(codes.BUILTINS, facts["code"])
    custom = name == "CUSTOM"
    if custom:
        name = facts["custom_name"]
    operator = OPERATORS.get((name, custom))
    data = b""
    if operator and custom:
        data = ctypes.string_at(facts["custom_data"], facts["custom_size"]) if facts["custom_size"] else b""
    elif operator and facts["builtin_data"]:
        # Never more than is declared: on an older host the rest is not there.
        data = ctypes.string_at(facts["builtin_data"], operator.layout.size)
    return HostNode(index, name, operator, tuple(facts["inputs"]), tuple(facts["outputs"]), data)


def _read_tensor(context: Context, index: int) -> HostTensor:
    facts = context.tensor(index)
    return HostTensor(
        name=facts["name"],
        type=codes.name_of(codes.TYPES, facts["type"]),
        shape=tuple(context.shape(index)),
        variable=facts["variable"],
        quantization=facts["quantization"],
        sparsity=facts["sparsity"],
        data=context.data(index) if facts["allocation"] == codes.CONSTANT_ALLOCATION else None,
    )
