"""Decides which nodes of a subgraph the delegate takes."""

from __future__ import annotations

import logging
from collections import defaultdict
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from litecl._shim import Context
from litecl.errors import LiteclError
from litecl.graph.tensor import Tensor
from litecl.host.model import read_subgraph
from litecl.host.partition import Partition
from litecl.host.survey import survey
from litecl.reporting import Refusal
from litecl.runtime.engine import Engine

_log = logging.getLogger("litecl")

# What a copy to or from the device costs, in element-wise operations on as many elements. The rule has no
# fixed part because it has to hold after any resize.
_COPY_COST = 2


@dataclass(frozen=True)
class Outcome:
    """What became of one subgraph."""

    nodes: int
    declined: list[Refusal]
    # The partitions that still exist, by their first node.
    partitions: WeakValueDictionary[int, Partition] = field(default_factory=WeakValueDictionary)


class Claim:
    """The shim replaces `nodes`, and calls `partition` for each part that the host cuts them into."""

    def __init__(self, context: Context, engine: Engine) -> None:
        self._engine = engine
        self._subgraph = subgraph = read_subgraph(context)
        self._survey = survey(subgraph, engine.options.quantised)
        self._reasons = dict(self._survey.reasons)
        self._from_shapes: dict[int, Tensor] = {}
        self._readers: dict[int, list[int]] = defaultdict(list)
        for node in subgraph.nodes.values():
            for index in node.inputs:
                if index >= 0:
                    self._readers[index].append(node.index)
        if self._reasons and engine.options.fallback == "error":
            first = self._refusals()[0]
            raise LiteclError(
                f"{first.operator} (node {first.node}) was declined: {first.reason}. Declined in all: "
                f"{len(self._reasons)} of {len(subgraph.nodes)} nodes; fallback=cpu runs them on the CPU"
            )
        settled = 0
        while len(self._reasons) > settled:  # each node that goes to the CPU may cut the graph anew
            settled = len(self._reasons)
            self._limit_partitions(context)
            self._keep_variables_in_order(context)
            self._leave_known_values_to_their_readers()
        self.report = Outcome(len(subgraph.nodes), self._refusals())
        for refusal in self.report.declined:
            _log.info("%s (node %d) stays on the CPU: %s", refusal.operator, refusal.node, refusal.reason)

    @property
    def nodes(self) -> list[int]:
        return [index for index in self._subgraph.nodes if index not in self._reasons]

    def partition(self, nodes: list[int], inputs: list[int], outputs: list[int]) -> Partition:
        folded = set(self._survey.folded)
        computed = [self._subgraph.nodes[index] for index in nodes if index not in folded]
        # Other partitions hold the constants themselves, so only the model's outputs need writing.
        unread = {index for index in outputs if index in self._survey.constants} - set(self._subgraph.outputs)
        wanted = [index for index in outputs if index not in unread]
        partition = Partition(
            self._engine, self._subgraph, self._survey.constants, self._from_shapes, computed, inputs, wanted
        )
        if len(nodes) == len(self._subgraph.nodes) and self._survey.subgraph is self._subgraph:
            partition.offer(self._survey.importer)
        partition.outcome = self.report
        self.report.partitions[nodes[0]] = partition
        return partition

    def _refusals(self) -> list[Refusal]:
        nodes = self._subgraph.nodes
        return [Refusal(index, nodes[index].name, reason) for index, reason in sorted(self._reasons.items())]

    def _limit_partitions(self, context: Context) -> None:
        options = self._engine.options
        parts = [
            ([index for index in nodes if index in self._survey.computed], [*inputs, *outputs])
            for nodes, inputs, outputs in context.preview(self.nodes)
        ]
        kept = 0
        for nodes, edge in sorted(parts, key=lambda part: len(part[0]), reverse=True):
            if not nodes:  # it only has known values
                continue
            if options.min_partition_nodes is None and self._is_island(nodes) and self._is_cheap(nodes, edge):
                reason = (
                    "it is in an island between declined nodes, with too little work to pay for two copies"
                )
            elif len(nodes) < (options.min_partition_nodes or 0):
                reason = (
                    f"its partition has fewer than {options.min_partition_nodes} nodes (min_partition_nodes)"
                )
            elif options.max_partitions and kept == options.max_partitions:
                reason = f"its partition is not among the {options.max_partitions} largest (max_partitions)"
            else:
                kept += 1
                continue
            self._reasons.update(dict.fromkeys(nodes, reason))

    def _is_cheap(self, part: list[int], edge: list[int]) -> bool:
        copied = sum(self._survey.copied(index) for index in edge)
        return sum(self._survey.work(index) for index in part) <= _COPY_COST * copied

    def _is_island(self, part: list[int]) -> bool:
        nodes = self._subgraph.nodes
        known = {*self._survey.folded, *self._survey.shape_arithmetic}
        left_behind = {index for number in self._reasons.keys() - known for index in nodes[number].outputs}
        fed = any(index in left_behind for number in part for index in nodes[number].inputs)
        return fed and any(self._read_on_cpu(number) for number in part)

    def _read_on_cpu(self, node: int) -> bool:
        outputs = self._subgraph.nodes[node].outputs
        return any(reader in self._reasons for index in outputs for reader in self._readers[index])

    def _keep_variables_in_order(self, context: Context) -> None:
        """The host orders partitions by their results alone, and sees no writes to variables."""
        tensors = self._subgraph.tensors
        sharers = [set(nodes) for index, nodes in self._readers.items() if tensors[index].variable]
        while sharers:
            parts = [set(nodes) for nodes, _, _ in context.preview(self.nodes)]
            split = {n for nodes in sharers if not any(nodes <= part for part in parts) for n in nodes}
            if not (split := split - self._reasons.keys()):
                break
            self._reasons.update(
                dict.fromkeys(split, "it shares a variable with a node outside its partition")
            )

    def _leave_known_values_to_their_readers(self) -> None:
        for node in reversed(self._survey.shape_arithmetic):
            readers = {n for index in self._subgraph.nodes[node].outputs for n in self._readers[index]}
            if readers and readers <= self._reasons.keys():
                self._reasons.setdefault(node, "it computes a shape that only nodes on the CPU read")
        for node in reversed(self._survey.folded):
            if self._read_on_cpu(node):
                self._reasons[node] = "it makes a constant for a node on the CPU"
