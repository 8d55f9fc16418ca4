"""One delegate kernel: some nodes of a subgraph, compiled for the shapes of their inputs."""

from __future__ import annotations

from dataclasses import dataclass

from litecl._shim import Context
from litecl.errors import Declined, LiteclError
from litecl.graph.tensor import Graph, Shape, Tensor, placeholder
from litecl.host.importer import Importer
from litecl.host.model import Subgraph
from litecl.host.operators.declaration import HostNode
from litecl.runtime.engine import Engine
from litecl.runtime.executable import Executable


@dataclass(frozen=True)
class Prepared:
    input_shapes: list[Shape]
    graph: Graph
    executable: Executable


class Partition:
    def __init__(
        self,
        engine: Engine,
        subgraph: Subgraph,
        constants: dict[int, Tensor],
        nodes: list[HostNode],
        inputs: list[int],
        outputs: list[int],
    ) -> None:
        self._engine = engine
        self._subgraph = subgraph
        self._constants = constants
        self._nodes = nodes
        self._inputs = [i for i in inputs if i not in constants and subgraph.tensors[i].data is None]
        self._outputs = outputs
        self.prepared: Prepared | None = None

    def prepare(self, context: Context) -> None:
        shapes = [tuple(context.shape(index)) for index in self._inputs]
        if not self.prepared or self.prepared.input_shapes != shapes:
            self.close()
            graph = self._import(shapes)
            self.prepared = Prepared(shapes, graph, self._engine.acquire(graph))
        for index, output in zip(self._outputs, self.prepared.graph.outputs, strict=True):
            context.resize(index, output.shape)

    def invoke(self, context: Context) -> None:
        assert self.prepared
        data = context.data
        self.prepared.executable.run([data(i) for i in self._inputs], [data(i) for i in self._outputs])

    def close(self) -> None:
        if self.prepared:
            self._engine.release(self.prepared.graph.key, self.prepared.executable)
            self.prepared = None

    def _import(self, shapes: list[Shape]) -> Graph:
        tensors = self._subgraph.tensors
        inputs = {
            i: placeholder(shape, tensors[i].dtype) for i, shape in zip(self._inputs, shapes, strict=True)
        }
        importer = Importer(self._subgraph, {**self._constants, **inputs})
        for node in self._nodes:
            try:
                importer.add(node)
            except Declined as refusal:
                given = ", ".join(str(list(shape)) for shape in shapes)
                raise LiteclError(
                    f"{node.name} (node {node.index}) cannot run: {refusal}. The inputs are {given}"
                ) from None
        outputs = tuple(importer.value(index) for index in self._outputs)
        names = {tensor: tensors[index].name for index, tensor in importer.values.items()}
        return Graph(tuple(inputs.values()), outputs, names)
