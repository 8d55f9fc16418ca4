"""A copy of a host's subgraph, taken while the host still allows it to be read."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass

from litecl._shim import Context
from litecl.host import codes
from litecl.host.operators import OPERATORS
from litecl.host.operators.declaration import HostNode
from litecl.host.tensors import HostTensor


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
    kind, quantization = codes.name_of(codes.TYPES, facts["type"]), facts["quantization"]
    return HostTensor(
        name=facts["name"],
        type=kind,
        shape=tuple(context.shape(index)),
        variable=facts["variable"],
        quantization=quantization if quantization and any(quantization[0]) and "int" in kind else None,
        sparsity=facts["sparsity"],
        data=context.data(index) if facts["allocation"] == codes.CONSTANT_ALLOCATION else None,
    )
