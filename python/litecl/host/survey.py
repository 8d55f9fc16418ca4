"""Imports a whole subgraph on trial, to learn which of its nodes litecl can take and what they are worth."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from litecl.errors import Declined, require
from litecl.graph.heavy import Heavy
from litecl.graph.tensor import Tensor, topological
from litecl.graph.views import Reshape
from litecl.host.importer import Importer
from litecl.host.model import Subgraph
from litecl.host.operators.declaration import HostNode

_TRIAL_EXTENT = 480  # large, and a multiple of most strides, blocks and splits
_QUANTISED_IS_OFF = "it is quantised, which the options rule out (quantised, or experimental_flags)"


class Survey:
    def __init__(self, subgraph: Subgraph, quantised: bool) -> None:
        """`quantised` lets in nodes that have quantised tensors."""
        self.subgraph = subgraph
        self.importer = Importer(subgraph, {})
        self.reasons: dict[int, str] = {}  # why each declined node is
        self.constants: dict[int, Tensor] = {}  # every tensor that is the same on every invoke
        self.folded: list[int] = []  # the nodes that make those
        self.shape_arithmetic: list[int] = []  # the other nodes whose results are known before an invoke
        self.computed: dict[
            int, tuple[Collection[Tensor], set[Tensor]]
        ] = {}  # results and inputs of the rest
        for node in subgraph.nodes.values():
            try:
                require(quantised or not _is_quantised(node, subgraph), _QUANTISED_IS_OFF)
                self._add(node)
            except Declined as refusal:
                self.reasons[node.index] = str(refusal)

    def _add(self, node: HostNode) -> None:
        inputs = [index for index in node.inputs if index >= 0]
        given = {self.importer.value(index) for index in inputs if node.operator}
        self.importer.add(node)
        results = {index: self.importer.values[index] for index in node.outputs}
        if not all(tensor.known for tensor in results.values()):
            self.computed[node.index] = (results.values(), given)
        elif all(
            index in self.constants or self.subgraph.tensors[index].data is not None for index in inputs
        ):
            self.constants.update(results)
            self.folded.append(node.index)
        else:
            self.shape_arithmetic.append(node.index)

    def work(self, node: int) -> int:
        """About how many element-wise operations a computed node is worth."""
        results, given = self.computed[node]
        made = [x for x in topological(results, stop=given.__contains__) if x not in given]
        heavy = sum(x.op.operations(x) for x in made if isinstance(x.op, Heavy))
        return heavy or sum(x.size for x in results if x not in given and not isinstance(x.op, Reshape))

    def copied(self, index: int) -> int:
        """How many elements have to be copied for a tensor to cross between partitions."""
        tensor = self.importer.values.get(index)
        return tensor.size if tensor and not tensor.known else 0


def _is_quantised(node: HostNode, subgraph: Subgraph) -> bool:
    if inner := subgraph.decompositions.get(node.index):
        return any(_is_quantised(part, inner[0]) for part in inner[0].nodes.values())
    return any(subgraph.tensors[index].quantization for index in (*node.inputs, *node.outputs) if index >= 0)


def survey(subgraph: Subgraph, quantised: bool) -> Survey:
    """At the declared shapes, or with room along the free axes if that lets more nodes in.

    Converters declare 1 for an axis of any extent, which is too small for most filters.
    """
    declared = Survey(subgraph, quantised)
    roomy = {
        index: replace(
            x,
            shape=tuple(
                _TRIAL_EXTENT if axis and free < 0 else extent
                for axis, (extent, free) in enumerate(zip(x.shape, x.signature, strict=True))
            ),
        )
        for index, x in subgraph.tensors.items()
        if declared.reasons and len(x.signature) == len(x.shape) and -1 in x.signature[1:] and x.data is None
    }
    if not roomy:
        return declared
    other = Survey(replace(subgraph, tensors=subgraph.tensors | roomy), quantised)
    return other if len(other.reasons) < len(declared.reasons) else declared
