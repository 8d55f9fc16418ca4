"""Imports a whole subgraph, to learn which of its nodes litecl supports and how much work each is."""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping
from dataclasses import replace
from functools import cached_property

from litecl.delegate import limits
from litecl.errors import Declined, ShapeMismatch, require
from litecl.frontend.importer import Importer
from litecl.frontend.operators.declaration import HostNode, UnknownValues
from litecl.frontend.subgraph import Subgraph
from litecl.frontend.tensors import HostTensor
from litecl.ir.compute import ComputeOp
from litecl.ir.tensor import Tensor, topological
from litecl.ir.views import Reshape
from litecl.target.info import DeviceInfo

# Extents to try for a free first axis and for the other free axes. They are multiples of most strides,
# blocks and splits. None keeps the declared extent.
_TRIAL_EXTENTS = ((None, 480), (48, None), (None, 30720), (480, 480))
_LARGEST_ARGUMENT = 16  # elements, as the paddings of eight axes have
_QUANTISED_IS_OFF = "it is quantised, which the options rule out (quantised, or experimental_flags)"


class SupportCheck:
    """Imports a subgraph at one set of shapes, and sorts its nodes into declined, constant and computed."""

    def __init__(
        self,
        subgraph: Subgraph,
        device: DeviceInfo,
        quantised: bool,
        speculates: bool = False,
        trial: bool = False,
    ) -> None:
        """`quantised` admits nodes with quantised tensors. `trial` says that the shapes are made up.

        `speculates` admits nodes whose shapes follow from the values of the subgraph's small inputs.
        """
        self.subgraph = subgraph
        self.importer = Importer(subgraph, {})
        self.reasons: dict[int, str] = {}  # by node: why it is declined
        self.constants: dict[int, Tensor] = {}  # every tensor that is the same on every invoke
        self.folded: list[int] = []  # the nodes that compute those constants
        self.shape_arithmetic: list[int] = []  # the other nodes whose results need no invoke
        # The remaining nodes, each with its results and its inputs.
        self.computed: dict[int, tuple[Collection[Tensor], set[Tensor]]] = {}
        self.unchecked: set[int] = set()  # computed nodes that need other extents along a free axis
        self.deciding: set[int] = set()  # computed nodes that need the values of inputs
        self.varying: set[int] = set()  # those, and the nodes that are declined for want of other values
        free = {index for index, x in subgraph.tensors.items() if _has_free_axis(x)}
        for node in subgraph.nodes.values():
            if resizable := not free.isdisjoint(node.inputs):
                free.update(node.outputs)
            try:
                require(quantised or not _is_quantised(node, subgraph), _QUANTISED_IS_OFF)
                self._add(node, device, trial)
            except Declined as refusal:
                if isinstance(refusal, UnknownValues):
                    self.varying.add(node.index)
                if resizable and isinstance(refusal, ShapeMismatch):
                    self.computed[node.index] = ((), set())
                    self.unchecked.add(node.index)
                elif (
                    speculates and isinstance(refusal, UnknownValues) and arguments_of(refusal, self._inputs)
                ):
                    self.computed[node.index] = ((), set())
                    self.deciding.add(node.index)
                    free.update(node.outputs)
                else:
                    self.reasons[node.index] = str(refusal)

    @property
    def _inputs(self) -> dict[int, Tensor]:
        """Returns the subgraph's own inputs that nodes have read so far."""
        return {index: x for index, x in self.importer.values.items() if index not in self._made}

    @cached_property
    def _made(self) -> set[int]:
        return {index for node in self.subgraph.nodes.values() for index in node.outputs}

    def _add(self, node: HostNode, device: DeviceInfo, trial: bool) -> None:
        inputs = [index for index in node.inputs if index >= 0]
        self.subgraph.resources.admit(node)
        given = {self.importer.value(index) for index in inputs if node.operator}
        self.importer.add(node)
        results = {index: self.importer.values[index] for index in node.outputs}
        if not all(tensor.is_constant for tensor in results.values()):
            limits.check_node(given, results.values(), device, real_shapes=not trial)
            self.computed[node.index] = (results.values(), given)
        elif all(
            index in self.constants or self.subgraph.tensors[index].data is not None for index in inputs
        ):
            self.constants.update(results)
            self.folded.append(node.index)
        else:
            self.shape_arithmetic.append(node.index)

    @property
    def shortfall(self) -> tuple[int, int]:
        """Returns a sort key that is lower for a check with fewer declined and unchecked nodes."""
        return len(self.reasons) + len(self.unchecked), len(self.reasons)

    def work(self, node: int) -> int:
        """Estimates how many element-wise operations a computed node is worth."""
        return work(*self.computed[node])

    def copied(self, index: int) -> int:
        """Returns how many elements have to be copied for a tensor to cross between partitions."""
        tensor = self.importer.values.get(index)
        return tensor.size if tensor and not tensor.is_constant else 0


def work(results: Collection[Tensor], inputs: Container[Tensor]) -> int:
    """Estimates how many element-wise operations the CPU would need to make `results` from `inputs`."""
    made = [x for x in topological(results, stop=lambda x: x.is_constant or x in inputs) if x not in inputs]
    compute_work = sum(x.op.operations(x) for x in made if isinstance(x.op, ComputeOp) and not x.is_constant)
    return compute_work or sum(x.size for x in results if x not in inputs and not isinstance(x.op, Reshape))


def arguments_of(unknown: UnknownValues, inputs: Mapping[int, Tensor]) -> list[int]:
    """Returns the small inputs from which alone the values follow, or none if they depend on more."""
    small = {x: index for index, x in inputs.items() if x.size <= _LARGEST_ARGUMENT}
    needed = [x for x in topological(unknown.tensors, stop=lambda x: x.is_constant) if not x.is_constant]
    return (
        [small[x] for x in needed if x in small] if all(x in small or x.op.foldable for x in needed) else []
    )


def _is_quantised(node: HostNode, subgraph: Subgraph) -> bool:
    if callees := subgraph.callees.get(node.index):
        return any(_is_quantised(part, callee) for callee in callees for part in callee.nodes.values())
    return any(subgraph.tensors[index].is_quantised for index in (*node.inputs, *node.outputs) if index >= 0)


def _has_free_axis(x: HostTensor) -> bool:
    return len(x.signature) == len(x.shape) and -1 in x.signature and x.data is None


def _resized(x: HostTensor, first: int | None, others: int | None) -> HostTensor:
    axes = enumerate(zip(x.shape, x.signature, strict=True))
    return replace(
        x, shape=tuple((free < 0 and (others if n else first)) or size for n, (size, free) in axes)
    )


def check_support(subgraph: Subgraph, device: DeviceInfo, quantised: bool, speculates: bool) -> SupportCheck:
    """Imports at the declared shapes, or with other extents along the free axes if that lets more nodes in.

    Converters declare 1 for an axis of any extent, which is too small for most filters. A node that suits
    none of the extents is taken on trust: if it does not suit the real ones either, it runs on the CPU.
    """
    best = SupportCheck(subgraph, device, quantised, speculates)
    free = {index: x for index, x in subgraph.tensors.items() if _has_free_axis(x)}
    tried = [[x.shape for x in free.values()]]
    for extents in _TRIAL_EXTENTS:
        resized = {index: _resized(x, *extents) for index, x in free.items()}
        shapes = [x.shape for x in resized.values()]
        if best.unchecked and shapes not in tried:
            tried.append(shapes)
            other = SupportCheck(
                replace(subgraph, tensors=subgraph.tensors | resized),
                device,
                quantised,
                speculates,
                trial=True,
            )
            best = min(best, other, key=lambda check: check.shortfall)
    return best
