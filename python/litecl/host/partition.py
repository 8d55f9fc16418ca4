"""One delegate kernel: some nodes of a subgraph, compiled for the shapes of their inputs."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace

from litecl._shim import Context
from litecl.errors import Declined, GaveUp, LiteclError
from litecl.graph.tensor import Graph, Shape, Tensor, topological
from litecl.host.importer import Importer, arriving
from litecl.host.model import Subgraph
from litecl.host.operators.declaration import HostNode
from litecl.runtime import forks
from litecl.runtime.engine import Engine
from litecl.runtime.executable import Executable

_log = logging.getLogger("litecl")


@dataclass(frozen=True)
class Prepared:
    """A partition at one set of input shapes. Tensors are named by the host's indices."""

    given: list[tuple[Shape, str | None]]  # each input's shape, and its key if its values are known
    results: dict[int, Tensor]
    graph: Graph
    executable: Executable
    sent: list[int]
    # The graph's outputs are these, which end with `variables`, and then a byte for each fault.
    received: list[int]
    variables: list[int]
    faults: list[tuple[memoryview, str]]
    known: dict[int, bytes]  # results that the device has no part in


class Partition:
    def __init__(
        self,
        engine: Engine,
        subgraph: Subgraph,
        constants: dict[int, Tensor],
        from_shapes: dict[int, Tensor],
        nodes: list[HostNode],
        inputs: list[int],
        outputs: list[int],
    ) -> None:
        """`from_shapes` is shared by a subgraph's partitions, which the host prepares in order. Each leaves
        in it those of its results that follow from shapes alone, for later ones to fold."""
        self._engine = engine
        self._subgraph = subgraph
        self._constants = constants
        self._from_shapes = from_shapes
        self._nodes = nodes
        self._inputs = [i for i in inputs if i not in constants and subgraph.tensors[i].data is None]
        self._outputs = outputs
        self._refusal = ""  # why there is nothing prepared
        self._offered: Importer | None = None
        self._put_off: dict[int, Tensor] | None = None  # the inputs to build for
        self.prepared: Prepared | None = None
        self.outcome: object = None  # the report on its subgraph, which lives as long as a partition does
        forks.protect(self)

    def offer(self, importer: Importer) -> None:
        """An import of just these nodes, which spares the first `prepare` its own if the shapes are alike."""
        if not importer.updated and all(index in importer.values for index in self._inputs):
            self._offered = importer  # which still has its inputs, since none is a variable that it replaced

    def prepare(self, context: Context, interrupted: bool = False) -> None:
        """After Ctrl-C it only gives the outputs their shapes, and leaves the build to the first invoke."""
        forks.require_own_drivers()
        tensors = self._subgraph.tensors
        inputs = {
            i: self._from_shapes.get(i) or arriving(tuple(context.shape(i)), tensors[i].dtype)
            for i in self._inputs
        }
        self._put_off = None
        if self.prepared and self.prepared.given != _describe(inputs):
            self.close()
        try:
            if interrupted and not self.prepared:
                importer, self._put_off = self._import(inputs), inputs
                results = {index: importer.value(index) for index in self._outputs}
            else:
                self.prepared = self.prepared or self._compile(inputs)
                results = self.prepared.results
        except Declined as refusal:
            # These shapes may never run: they may be a file's stand-ins, or a branch's that is not taken.
            self._refusal = str(refusal)
            return
        for index, result in results.items():
            context.resize(index, result.shape)
            self._from_shapes.pop(index, None)
            if result.known:
                self._from_shapes[index] = result

    def invoke(self, context: Context, interrupted: bool = False) -> None:
        forks.require_own_drivers()
        if self._put_off is not None:
            if interrupted:
                raise KeyboardInterrupt
            self.prepared, self._put_off = self._compile(self._put_off), None
        prepared, data = self.prepared, context.data
        if not prepared:
            raise LiteclError(self._refusal)
        earlier = [(index, bytes(data(index))) for index in prepared.variables]
        try:
            outputs = [data(index) for index in prepared.received] + [flag for flag, _ in prepared.faults]
            self._run(prepared, [data(index) for index in prepared.sent], outputs)
            for flag, message in prepared.faults:
                if flag[0]:
                    raise LiteclError(message)
            for index, content in prepared.known.items():
                data(index)[:] = content
        except BaseException:  # after Ctrl-C the shim invokes again, which must not be a second step
            for index, content in earlier:
                data(index)[:] = content
            raise

    def _run(self, prepared: Prepared, inputs: list[memoryview], outputs: list[memoryview]) -> None:
        try:
            prepared.executable.run(inputs, outputs)
        except GaveUp as failure:  # which leaves the inputs and the state as they were
            _log.warning("litecl: %s, so this model now runs as separate launches", failure)
            self.prepared = replace(prepared, executable=self._engine.in_separate_launches(prepared.graph))
            self.prepared.executable.run(inputs, outputs)

    def close(self) -> None:
        if self.prepared and not forks.is_child():
            self._engine.release(self.prepared.graph.key, self.prepared.executable)
            self.prepared = None

    def listing(self) -> list[tuple[HostNode, list[str]]]:
        """The nodes that it computes, each with the names of its outputs."""
        return [(node, [self._subgraph.tensors[i].name for i in node.outputs]) for node in self._nodes]

    def _import(self, inputs: dict[int, Tensor]) -> Importer:
        importer = Importer(self._subgraph, {**self._constants, **inputs})
        for node in self._nodes:
            try:
                importer.add(node)
            except Declined as refusal:
                given = ", ".join(str(list(x.shape)) for x in inputs.values())
                raise Declined(
                    f"{node.name} (node {node.index}) cannot run: {refusal}. The inputs are {given}"
                ) from None
        return importer

    def _compile(self, inputs: dict[int, Tensor]) -> Prepared:
        importer, self._offered = self._offered, None
        if importer and _describe(alike := {i: importer.values[i] for i in inputs}) == _describe(inputs):
            inputs = alike
        else:
            importer = self._import(inputs)
        results = {index: importer.value(index) for index in self._outputs}
        variables = [index for index in importer.updated if importer.values[index].size]
        received = [*(index for index, x in results.items() if not x.known), *variables]
        outputs = (*(importer.values[index] for index in received), *(flag for flag, _ in importer.faults))
        needed = set(topological(outputs, stop=lambda x: x.known))
        sent = [index for index, x in inputs.items() if x in needed and not x.known]
        names = {tensor: self._subgraph.tensors[index].name for index, tensor in importer.values.items()}
        graph = Graph(tuple(inputs[index] for index in sent), outputs, names)
        return Prepared(
            given=_describe(inputs),
            results=results,
            graph=graph,
            executable=self._engine.acquire(graph),
            sent=sent,
            received=received,
            variables=variables,
            faults=[(memoryview(bytearray(1)), message) for _, message in importer.faults],
            known={index: x.evaluate().tobytes() for index, x in results.items() if x.known and x.size},
        )


def _describe(inputs: dict[int, Tensor]) -> list[tuple[Shape, str | None]]:
    return [(x.shape, x.key) for x in inputs.values()]
