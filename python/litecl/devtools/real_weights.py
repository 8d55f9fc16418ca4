"""Makes a copy of a dynamic-range model with float weights in place of the integers that multiply floats.

The CPU kernels quantise such a layer's activations on the fly, which costs them about 1%. litecl does
not, so the copy is its oracle.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from litecl.devtools import model_file
from litecl.frontend.operators.convolution import PRODUCTS
from litecl.frontend.tensors import unpack_int4
from litecl.ir.tensor import Array


def with_real_weights(content: bytes, on_cpu: Collection[tuple[int, int]] = ()) -> bytes | None:
    """Returns the copy, or None if litecl runs no dynamic-range layer.

    `on_cpu` has each declined node's subgraph and number.
    """
    model = model_file.unpack(content)
    found = [
        _widen(model, graph, node)
        for subgraph, graph in enumerate(model.subgraphs)
        for number, node in enumerate(graph.operators or [])
        if (subgraph, number) not in on_cpu
    ]
    return model_file.pack(model) if any(found) else None


def _widen(model: Any, graph: Any, node: Any) -> bool:
    product = PRODUCTS.get(model_file.operator_of(model, node))
    if not product or graph.tensors[node.inputs[product.data]].type != schema.TensorType.FLOAT32:
        return False
    weights = graph.tensors[node.inputs[product.filters]]
    data = model.buffers[weights.buffer].data
    if (
        weights.type not in (schema.TensorType.INT8, schema.TensorType.INT4)
        or data is None
        or weights.sparsity
    ):
        return False
    if weights.quantization is None or weights.quantization.scale is None:
        return False
    model.buffers.append(schema.BufferT(data=_real(np.asarray(data).view(np.int8), weights).view(np.uint8)))
    graph.tensors.append(schema.TensorT(shape=weights.shape, buffer=len(model.buffers) - 1))
    node.inputs = np.array(node.inputs)
    node.inputs[product.filters] = len(graph.tensors) - 1
    return True


def _real(steps: Array, tensor: Any) -> Array:
    if tensor.type == schema.TensorType.INT4:
        steps = unpack_int4(steps)[: np.prod(tensor.shape)]
    scheme = tensor.quantization
    along = (-1,) + (1,) * (len(tensor.shape) - 1 - scheme.quantizedDimension)
    zeros = 0 if scheme.zeroPoint is None else np.reshape(scheme.zeroPoint, along)
    real: Array = (steps.reshape(tensor.shape).astype(int) - zeros) * np.reshape(scheme.scale, along)
    return real.astype(np.float32).reshape(-1)
