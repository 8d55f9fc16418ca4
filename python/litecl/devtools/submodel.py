"""Cuts smaller models out of the main subgraph of another, for bisection."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from litecl.devtools.model_file import callees, indices, operator_of, pack
from litecl.devtools.signatures import Signature
from litecl.ir.tensor import Array


def some_nodes(model: Any, nodes: Iterable[int], outputs: Sequence[int]) -> bytes:
    """Returns a model of these nodes, with all the original inputs and with these tensors as outputs."""
    main = copy.copy(model.subgraphs[0])
    main.operators, main.outputs = [main.operators[number] for number in nodes], list(outputs)
    submodel = copy.copy(model)
    submodel.subgraphs, submodel.signatureDefs = [main, *model.subgraphs[1:]], None
    return pack(submodel)


def with_main(model: Any, signature: Signature) -> Any:
    """Returns the model with a signature's subgraph as its main one, and its inputs in that order."""
    if not signature.subgraph:
        return model
    main, submodel = copy.copy(model.subgraphs[signature.subgraph]), copy.copy(model)
    main.inputs, main.outputs = [x.index for x in signature.inputs], list(signature.output_tensors)
    submodel.subgraphs, submodel.signatureDefs = [main, *model.subgraphs[1:]], None
    return submodel


def one_node(model: Any, number: int, values: Mapping[int, Array]) -> tuple[bytes, list[Array]]:
    """Returns a model of just one node and its weights, and the values for that model's inputs.

    `values` holds the inputs of `model`, and what its nodes compute from them.
    """
    main, varying = model.subgraphs[0], _varying(model)
    node = copy.copy(main.operators[number])
    kept = list(dict.fromkeys([*indices(node.inputs), *indices(node.outputs), *indices(node.intermediates)]))
    buffers, tensors, fed = [schema.BufferT()], [], []
    for index in kept:
        tensor = copy.copy(main.tensors[index])
        buffer = model.buffers[tensor.buffer]
        if index in values:
            tensor.shape, tensor.shapeSignature = list(values[index].shape), None
            if index in indices(node.inputs) and index in varying:
                fed.append(index)
            elif index in indices(node.inputs):
                buffer = schema.BufferT(data=np.frombuffer(values[index].tobytes(), np.uint8))
        tensors.append(_with_buffer(tensor, buffer, buffers))

    def renumbered(vector: Any) -> list[int] | None:
        return None if vector is None else [kept.index(index) if index >= 0 else -1 for index in vector]

    node.inputs, node.outputs, node.intermediates = map(
        renumbered, (node.inputs, node.outputs, node.intermediates)
    )
    codes = [model.operatorCodes[node.opcodeIndex]]
    graphs = [
        schema.SubGraphT(tensors=tensors, inputs=renumbered(fed), outputs=node.outputs, operators=[node])
    ]
    if callees(node):
        codes, graphs = model.operatorCodes, [*graphs, *map(copy.copy, model.subgraphs[1:])]
        for graph in graphs[1:]:
            graph.tensors = [_with_buffer(x, model.buffers[x.buffer], buffers) for x in graph.tensors or []]
    else:
        node.opcodeIndex = 0
    submodel = schema.ModelT(version=model.version, operatorCodes=codes, subgraphs=graphs, buffers=buffers)
    return pack(submodel), [values[index] for index in fed]


def _with_buffer(tensor: Any, buffer: Any, buffers: list[Any]) -> Any:
    tensor = copy.copy(tensor)
    tensor.buffer = 0
    if buffer.data is not None:
        tensor.buffer = len(buffers)
        buffers.append(buffer)
    return tensor


def constants(model: Any) -> dict[int, int]:
    """Returns the tensors that are made from weights alone, each with the node that makes it."""
    main = model.subgraphs[0]
    found: dict[int, int] = {}
    for number, node in enumerate(main.operators):
        inputs = indices(node.inputs)
        if inputs and all(
            i in found or model.buffers[main.tensors[i].buffer].data is not None for i in inputs
        ):
            found |= dict.fromkeys(indices(node.outputs), number)
    return found


def _varying(model: Any) -> set[int]:
    """Returns the tensors that depend on more than weights and shapes. litecl folds the others."""
    main = model.subgraphs[0]
    found = {*indices(main.inputs), *(index for index, x in enumerate(main.tensors) if x.isVariable)}
    for node in main.operators:
        if operator_of(model, node) not in ("SHAPE", "RANK") and found.intersection(indices(node.inputs)):
            found.update(indices(node.outputs))
    return found
