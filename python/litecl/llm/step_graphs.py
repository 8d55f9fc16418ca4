"""Builds one graph for each stage: its embedders, its mask and its signature, from a step and the states."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from functools import partial

from litecl.errors import Declined
from litecl.frontend.importer import Importer
from litecl.frontend.subgraph import Subgraph
from litecl.ir import views
from litecl.ir.tensor import INT32, Graph, Shape, Tensor, placeholder
from litecl.ir.updates import in_place, moving_axes
from litecl.llm import placeholders
from litecl.llm.outline import Signature, StepGraph
from litecl.llm.signatures import Call, Stage, outline_of
from litecl.passes.in_place import donate
from litecl.passes.rewrite import rewritten

_log = logging.getLogger("litecl")


class StepGraphs:
    """Imports the stages as they are needed, all for one length of the cache."""

    def __init__(self, stages: Sequence[Stage], context_length: int | None) -> None:
        """Raises Declined if `decode`, the first stage, cannot run on the device alone."""
        self._stages, self._decode, decode = {x.name: x for x in stages}, stages[0], stages[0]
        self._names = list(decode.states)
        self._declared = self.keys = declared_keys(decode)
        resized = None
        if placeholders.is_placeholder(self.keys):
            wanted = context_length and max([context_length, *(x.length for x in stages[1:2])])  # to prefill
            try:
                self.keys = placeholders.real_length(self._declared, wanted)
                resized = self._import(decode)
            except Declined as reason:
                _log.info("the cache keeps the length that its file declares: %s", reason)
                self.keys = self._declared
        self._decode_graph = resized or self._import(decode)
        graph = self._decode_graph.graph
        states = graph.inputs[1:]
        caches = [graph.outputs[number] for number in in_place(graph)]
        is_positional = len(caches) == len(states) and all(
            [x.shape[axis] for axis in moving_axes(x)] == [self.keys] for x in caches
        )
        self.outline = outline_of(stages, self.keys, is_positional, [x.nbytes for x in states])

    def of(self, signature: Signature) -> StepGraph:
        stage = self._stages[signature.name]
        return self._decode_graph if stage is self._decode else self._import(stage)

    def _shape(self, declared: Shape) -> Shape:
        return placeholders.resized_shape(declared, self._declared, self.keys)

    def _import(self, stage: Stage) -> StepGraph:
        faults: list[tuple[Tensor, str]] = []
        names: dict[Tensor, str] = {}

        def imported(call: Call, subgraph: Subgraph, inputs: Mapping[int, Tensor]) -> dict[int, Tensor]:
            graph, messages = _graph_of(call, subgraph, inputs)
            faults.extend(zip(graph.outputs[len(call.entry.outputs) :], messages, strict=True))
            names.update(graph.names)
            return {port.index: x for port, x in zip(call.entry.outputs, graph.outputs, strict=False)}

        def embed(call: Call, ids: Tensor) -> Tensor:
            return imported(call, _subgraph(call), {call.entry.inputs[0].index: ids})[
                call.entry.outputs[0].index
            ]

        subgraph = _subgraph(stage.call)
        if self.keys != self._declared:
            subgraph = placeholders.resized(subgraph, self._declared, self.keys)
        step, ports = placeholder((1 + stage.length,), INT32), [stage.states[name] for name in self._names]
        states = {x.index: placeholder(self._shape(x.declared), x.info.dtype) for x, _ in ports}
        results = imported(stage.call, subgraph, stage.inputs(step, self.keys, embed) | states)
        outputs = [
            views.reshape(results[x.index], state.shape)
            for (_, x), state in zip(ports, states.values(), strict=True)
        ]
        outputs += [results[stage.logits.index]] if stage is self._decode and stage.logits else []
        graph = Graph((step, *states.values()), (*outputs, *(flag for flag, _ in faults)), names)
        updated = [x for x, y in zip(states.values(), outputs, strict=False) if _updates(y, x)]
        return StepGraph(donate(graph, updated), [message for _, message in faults])


def declared_keys(decode: Stage) -> int:
    """Returns the cache's length: that of the mask, or without one the longest axis of a state."""
    return decode.keys or max(max(x.declared, default=1) for x, _ in decode.states.values())


def _updates(output: Tensor, state: Tensor) -> bool:
    return state in map(views.without_reshapes, views.without_reshapes(output).operands[:1])


def _graph_of(call: Call, subgraph: Subgraph, inputs: Mapping[int, Tensor]) -> StepGraph:
    """Returns a graph from these inputs to a signature's outputs. It imports the nodes only if it must."""
    importer = call.host.first_import(call.entry) if subgraph is _subgraph(call) else None
    if not importer:
        importer = Importer(subgraph, dict(inputs))
        for node in subgraph.nodes.values():
            importer.add(node)
    outputs = (*(importer.value(x.index) for x in call.entry.outputs), *(flag for flag, _ in importer.faults))
    names = {x: subgraph.tensors[i].name for i, x in importer.values.items() if i in subgraph.tensors}
    given = {importer.values[i]: x for i, x in inputs.items() if importer.values.get(i, x) is not x}
    graph = rewritten(Graph((), outputs, names), {old: partial(_just, new) for old, new in given.items()})
    return StepGraph(graph, [message for _, message in importer.faults])


def _just(tensor: Tensor, _: object) -> Tensor:
    return tensor


def _subgraph(call: Call) -> Subgraph:
    if subgraph := call.host.whole_subgraph(call.entry):
        return subgraph
    raise Declined(f"its signature {call.entry.name} is not delegated whole")
