"""Decides which nodes of a subgraph the delegate takes."""

from __future__ import annotations

import logging
from collections import defaultdict
from weakref import WeakValueDictionary

from litecl._shim import Context
from litecl.delegate import limits
from litecl.delegate.calls import Call, CallGraph, Role
from litecl.delegate.partition import Partition, Shared
from litecl.delegate.speculation import SpeculativePartition
from litecl.delegate.support_check import SupportCheck, check_support
from litecl.delegate.variables import variable_of, variables_for
from litecl.delegate.varying import Varying
from litecl.engine import Engine
from litecl.errors import LiteclError
from litecl.frontend.operators.composite import COMPOSITE
from litecl.frontend.resources import FIRST_RESOURCE, Resources
from litecl.frontend.subgraph import Subgraph, opened, operator_name, read_subgraph
from litecl.frontend.tensors import NUMERIC
from litecl.reporting import Refusal, node_place
from litecl.runtime.state import Variable

_log = logging.getLogger("litecl")

# A copy to or from the device costs this many element-wise operations for each element. The cost has no fixed
# part, because the decision has to hold after any resize.
COPY_COST = 2
# The CPU can do this many element-wise operations while a partition's data goes to the device and back.
ROUND_TRIP_COST = 1_000_000
_VARYING_LOOP = "it has a loop, and its shapes change with the data"
_VARYING = "its shapes change with the data, unlike those of the nodes after it"
_INSPECTED = "a CPU kernel reads its subgraph to learn what to compute"


class SubgraphReport:
    """Records which nodes of one subgraph were declined, and which partitions hold the others."""

    def __init__(self, calls: CallGraph | None, number: int, nodes: int) -> None:
        self.calls = calls  # kept for hosts that delegate again after a resize. An inlined one has none.
        self.subgraph = number
        self.nodes = nodes
        self.refusals: list[Refusal] = []
        self.variables: dict[int, Variable] = {}  # the tensors that hold recurrent state
        # The partitions that still exist, by their first node.
        self.partitions: WeakValueDictionary[int, Partition] = WeakValueDictionary()

    @property
    def is_whole(self) -> bool:
        return not self.refusals

    @property
    def declined(self) -> list[Refusal]:
        """Lists the nodes that were left to the host, and those whose present shapes put them on the CPU."""
        on_cpu = [
            Refusal(node.index, node.name, reason, self.subgraph)
            for partition in self.partitions.values()
            for node, reason in partition.nodes_on_cpu()
        ]
        return sorted(self.refusals + on_cpu, key=lambda refusal: refusal.node)


class Claim:
    """Claims nodes of the subgraph that the host offers.

    The shim asks the host to replace `nodes`, and calls `partition` for each part that the host cuts them
    into.
    """

    def __init__(self, context: Context, engine: Engine, calls: CallGraph) -> None:
        self._context, self._engine, self._calls = context, engine, calls
        self._tried: dict[int, _Choice] = {}
        number, role = calls.place(context)
        self._plan = context.execution_plan()
        self._variables = calls.variables = calls.variables or variables_for(context, calls, self._trial)
        self.nodes: list[int] = []
        self.is_inlined = self._is_inlined(number, set())
        self.report = SubgraphReport(None if self.is_inlined else calls, number, len(self._plan))
        if self.is_inlined:
            calls.inlined[number] = self.report
            return
        resources = self._variables.resources
        tried = None if resources.refusal else self._tried.get(number)
        self._choice = choice = tried or _Choice(context, engine, role, resources)
        self.nodes, calls.claimed[number] = choice.nodes, set(choice.nodes)
        if choice.unsupported and engine.options.fallback == "error":
            first = min(choice.unsupported)
            raise LiteclError(
                f"{operator_name(context, first)} ({node_place(first, number)}) was declined: "
                f"{choice.reasons[first]}. Declined in all: {len(choice.unsupported)} of "
                f"{len(self._plan)} nodes; fallback=cpu runs them on the CPU"
            )
        for index, reason in sorted(choice.reasons.items()):
            self.report.refusals.append(x := Refusal(index, operator_name(context, index), reason, number))
            _log.info("%s (%s) stays on the CPU: %s", x.operator, node_place(index, number), reason)
        if subgraph := choice.subgraph:
            constants = choice.support.constants
            self._shared = Shared(subgraph, number, context.address, constants, role, self._variables)
            self.report.variables = {
                index: variable_of(subgraph, number, index)
                for index, x in subgraph.tensors.items()
                if x.variable and index < FIRST_RESOURCE and x.type in NUMERIC
            }

    def partition(self, nodes: list[int], inputs: list[int], outputs: list[int]) -> Partition:
        subgraph, support = self._shared.subgraph, self._choice.support
        computed = [subgraph.nodes[index] for index in nodes if index not in self._choice.folded]
        # Other partitions hold the constants themselves, so only the model's outputs need writing.
        unread = {index for index in outputs if index in support.constants} - set(subgraph.outputs)
        # The host lists handles, in whose place the nodes have their variables.
        wanted = [index for index in outputs if index not in unread and index in subgraph.tensors]
        given = [index for index in inputs if index in subgraph.tensors]
        given += sorted({index for node in computed for index in node.inputs if index >= FIRST_RESOURCE})
        parts = (self._engine, self._shared, computed, given, wanted)
        if deciding := support.deciding.intersection(nodes):
            partition: Partition = SpeculativePartition(*parts, deciding.union(self._choice.staged))
        else:
            partition = Partition(*parts, first=self._plan[0] in nodes)
        whole = len(nodes) == len(self._plan) and not (support.unchecked or deciding)
        if whole and support.subgraph is subgraph:
            partition.offer(support.importer)
        partition.report = self.report
        self.report.partitions[nodes[0]] = partition
        return partition

    def _trial(self, number: int, resources: Resources) -> tuple[dict[int, str], Subgraph | None]:
        """Chooses the nodes of any subgraph, which the host may not have offered yet."""
        with opened(self._context, number) as context:
            choice = self._tried[number] = _Choice(context, self._engine, self._calls.role(number), resources)
        return choice.reasons, choice.subgraph

    def _is_inlined(self, number: int, callees: set[int]) -> bool:
        """Says whether the host will never run a subgraph, since all that calls it is claimed."""
        calls = self._calls

        def is_claimed(call: Call) -> bool:
            known = call.subgraph in calls.claimed
            if call.subgraph in calls.inlined or (
                not known and self._is_inlined(call.subgraph, callees | {number})
            ):
                return True
            if (
                call.operator == COMPOSITE
            ):  # whose decomposition is claimed, so that no other delegate packs it
                return False
            if not known:
                self._trial(call.subgraph, self._variables.resources)
                calls.claimed[call.subgraph] = set(self._tried[call.subgraph].nodes)
            return call.node in calls.claimed[call.subgraph]

        callers = calls.callers[number] if number and number not in callees else []
        return bool(callers) and all(map(is_claimed, callers))


class _Choice:
    """Chooses the nodes of one subgraph that the delegate takes."""

    def __init__(self, context: Context, engine: Engine, role: Role, resources: Resources) -> None:
        self._engine, self._role, self._plan = engine, role, context.execution_plan()
        self.subgraph: Subgraph | None = None  # unless all of it is declined unread
        if reason := _INSPECTED if role is Role.INSPECTED else limits.subgraph_refusal(context):
            self.reasons = dict.fromkeys(self._plan, reason)
        else:
            self.subgraph = self._subgraph = read_subgraph(context, resources)
            # A loop is checked at its declared shapes, since most are small even with free axes.
            check = SupportCheck if role is Role.LOOP else check_support
            speculates = role is Role.ENTRY and not any(x.variable for x in self._subgraph.tensors.values())
            self.support = check(self._subgraph, engine.target_device, engine.options.quantised, speculates)
            self.reasons = dict(self.support.reasons)
            self.folded = set(self.support.folded)
        self.unsupported = list(self.reasons)
        self.staged: list[int] = []  # nodes that go to the CPU whenever those that decide their shapes do
        if self.nodes:
            if self.support.varying and engine.options.fallback == "cpu":
                self._set_varying_apart()
            self._decline_until_stable(context)

    @property
    def nodes(self) -> list[int]:
        return [index for index in self._plan if index not in self.reasons]

    def _set_varying_apart(self) -> None:
        support = self.support
        by_inputs, by_data = (
            Varying(support, support.deciding),
            Varying(support, support.varying - support.deciding),
        )
        self.staged = by_inputs.light_before(ROUND_TRIP_COST)
        self.reasons = (
            dict.fromkeys(by_data.light_before(ROUND_TRIP_COST), _VARYING)
            | dict.fromkeys(by_inputs.loops() + by_data.loops(), _VARYING_LOOP)
            | self.reasons
        )

    def _decline_until_stable(self, context: Context) -> None:
        """Declines more nodes, where the device would be slower or would reorder the uses of a variable."""
        self._readers: dict[int, list[int]] = defaultdict(list)
        for node in self._subgraph.nodes.values():
            for index in node.inputs:
                if index >= 0:
                    self._readers[index].append(node.index)
        settled = -1 if self._role is Role.LOOP else 0
        while len(self.reasons) > settled:  # each node that goes to the CPU may cut the graph anew
            settled = len(self.reasons)
            self._limit_partitions(context)
            self._keep_variables_in_order(context)
            self._leave_constants_to_their_readers()

    def _limit_partitions(self, context: Context) -> None:
        options = self._engine.options
        parts = [
            ([index for index in nodes if index in self.support.computed], [*inputs, *outputs])
            for nodes, inputs, outputs in context.preview(self.nodes)
        ]
        kept = 0
        for nodes, boundary in sorted(parts, key=lambda part: len(part[0]), reverse=True):
            if not nodes:  # the partition only computes constants and shapes
                continue
            automatic = options.min_partition_nodes is None
            if automatic and self._role is Role.LOOP and self._is_cheap(nodes, boundary, ROUND_TRIP_COST):
                reason = "it is in a loop, with too little work in a turn to pay for a trip to the device"
            elif automatic and self._is_island(nodes) and self._is_cheap(nodes, boundary):
                reason = (
                    "it is in an island between declined nodes, with too little work to pay for two copies"
                )
            elif not self.reasons:
                continue
            elif len(nodes) < (options.min_partition_nodes or 0):
                reason = (
                    f"its partition has fewer than {options.min_partition_nodes} nodes (min_partition_nodes)"
                )
            elif options.max_partitions and kept == options.max_partitions:
                reason = f"its partition is not among the {options.max_partitions} largest (max_partitions)"
            else:
                kept += 1
                continue
            self.reasons.update(dict.fromkeys(nodes, reason))

    def _is_cheap(self, part: list[int], boundary: list[int], overhead: int = 0) -> bool:
        """Returns whether the CPU would finish `part` in the time that the copies and `overhead` take."""
        if self._role is not Role.LOOP and not self.support.unchecked.isdisjoint(part):
            return False  # the work of an unchecked node is unknown
        copied = sum(self.support.copied(index) for index in boundary)
        return sum(self.support.work(index) for index in part) <= COPY_COST * copied + overhead

    def _is_island(self, part: list[int]) -> bool:
        """Returns whether `part` both reads from and feeds nodes on the CPU."""
        nodes = self._subgraph.nodes
        constant_nodes = {*self.support.folded, *self.support.shape_arithmetic}
        cpu_nodes = self.reasons.keys() - constant_nodes
        cpu_results = {index for number in cpu_nodes for index in nodes[number].outputs}
        fed = any(index in cpu_results for number in part for index in nodes[number].inputs)
        return fed and any(self._read_on_cpu(number) for number in part)

    def _read_on_cpu(self, node: int) -> bool:
        outputs = self._subgraph.nodes[node].outputs
        return any(reader in self.reasons for index in outputs for reader in self._readers[index])

    def _keep_variables_in_order(self, context: Context) -> None:
        """Leaves nodes that share a variable to the CPU, with all they need, unless one partition has them.

        The host orders nodes and partitions by their results alone, and sees no writes to variables.
        """
        tensors, nodes = self._subgraph.tensors, self._subgraph.nodes
        users = defaultdict(set)
        for node in nodes.values():
            for index in (*node.inputs, *node.outputs):
                if index >= 0 and tensors[index].variable:
                    users[index].add(node.index)
        if not (sharers := [group for group in users.values() if len(group) > 1]):
            return
        parts = [set(part) for part, _, _ in context.preview(self.nodes)]
        split = {n for group in sharers if not any(group <= part for part in parts) for n in group}
        needed: set[int] = set()
        for node in reversed(nodes.values()):
            if node.index in split:
                self.reasons.setdefault(node.index, "it shares a variable with a node outside its partition")
            elif not needed.isdisjoint(node.outputs):
                self.reasons.setdefault(node.index, "it feeds nodes on the CPU that share a variable")
            else:
                continue
            needed.update(node.inputs)

    def _leave_constants_to_their_readers(self) -> None:
        for node in reversed(self.support.shape_arithmetic):
            readers = {n for index in self._subgraph.nodes[node].outputs for n in self._readers[index]}
            if readers and readers <= self.reasons.keys():
                self.reasons.setdefault(node, "it computes a shape that only nodes on the CPU read")
        for node in reversed(self.support.folded):
            if self._read_on_cpu(node):
                self.reasons[node] = "it makes a constant for a node on the CPU"
