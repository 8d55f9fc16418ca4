"""Turns nodes into tensors of a Graph, inferring every shape on the way."""

from __future__ import annotations

from litecl.errors import Declined, require
from litecl.graph.tensor import Tensor, placeholder, topological
from litecl.host.model import Subgraph
from litecl.host.operators.declaration import HostNode, Node

_MOST_ELEMENTS = 2**31 - 2**16  # kernels index with 32 bits, and may count a tile past the end


class Importer:
    def __init__(self, subgraph: Subgraph, values: dict[int, Tensor]) -> None:
        self._subgraph = subgraph
        self.values = values  # by the host's tensor index

    def value(self, index: int) -> Tensor:
        """What was imported for a tensor; failing that its constant, or an input of its declared shape."""
        if index not in self.values:
            tensor = self._subgraph.tensors[index]
            require(min(tensor.shape, default=0) >= 0, "an input's shape is not known")
            self.values[index] = tensor.constant or placeholder(tensor.shape, tensor.dtype)
        return self.values[index]

    def add(self, node: HostNode) -> None:
        """Import a node, or raise Declined."""
        if node.operator is None:
            raise Declined("this operator is not supported")
        tensors = self._subgraph.tensors
        inputs = [self.value(index) if index >= 0 else None for index in node.inputs]
        quantizations = [tensors[index].quantization if index >= 0 else None for index in node.inputs]
        declared = {index: tensors[index].shape for index in (*node.inputs, *node.outputs) if index >= 0}
        result = node.operator.build(Node(node, inputs, quantizations, declared))
        results = [result] if isinstance(result, Tensor) else result

        require(len(results) == len(node.outputs), f"it has {len(node.outputs)} outputs, not {len(results)}")
        for index, tensor in zip(node.outputs, results, strict=True):
            wanted = tensors[index].type
            require(
                tensor.dtype.name == wanted, f"an output of {wanted} from {tensor.dtype} is not supported"
            )
        for tensor in topological(results, stop=inputs.__contains__):
            require(tensor.size < _MOST_ELEMENTS, "a tensor is too large for 32-bit indices")
        self.values.update(zip(node.outputs, results, strict=True))
