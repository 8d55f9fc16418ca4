"""Turns nodes into tensors of a Graph, inferring every shape on the way."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from litecl.errors import Declined, ShapeMismatch, require, require_shapes
from litecl.frontend.control_flow import Called, import_if, import_while
from litecl.frontend.operators.composite import CALLEES, COMPOSITE, IF, WHILE
from litecl.frontend.operators.declaration import HostNode, Node, Operator
from litecl.frontend.operators.quantised.forms import in_quantised_form
from litecl.frontend.operators.variables import CALL_ONCE, VAR_HANDLE
from litecl.frontend.resources import FIRST_RESOURCE
from litecl.frontend.subgraph import Subgraph
from litecl.frontend.turns import Doubts
from litecl.ir import elementwise as ew
from litecl.ir.tensor import FLOAT16, FLOAT32, DType, Shape, Tensor, constant, placeholder, topological

_TAKE_BLOCKS = ("FULLY_CONNECTED", "EMBEDDING_LOOKUP", COMPOSITE)
_PARTS = {COMPOSITE: "decomposition", IF: "branch", WHILE: "loop"}


def host_input(shape: Shape, dtype: DType) -> Tensor:
    """Returns an input for a tensor that the host provides, or a constant if it is empty."""
    return placeholder(shape, dtype) if all(shape) else constant(np.empty(shape, dtype))


def _unsupported(operator: str) -> str:
    if operator.startswith("Flex"):
        return "this operator is not supported: it is TensorFlow's own, which only the Flex delegate runs"
    if operator == "DELEGATE":
        return "another delegate has taken it"
    return "this operator is not supported"


class Importer:
    """Imports a subgraph's nodes one at a time, and holds the IR tensor for each of the host's."""

    def __init__(self, subgraph: Subgraph, values: dict[int, Tensor], doubts: Doubts | None = None) -> None:
        self._subgraph, self._doubts = subgraph, doubts
        self.values = values  # by the host's tensor index
        self.faults: list[tuple[Tensor, str]] = []  # bool scalars that fail the invoke, and their messages
        self.updated: dict[int, None] = {}  # the variables that have been given new values

    def value(self, index: int) -> Tensor:
        """Returns what was imported for a tensor, or else its constant or an input of its declared shape."""
        if index not in self.values:
            tensor = self._subgraph.tensors[index]
            require(min(tensor.shape, default=0) >= 0, "an input's shape is not known")
            self.values[index] = tensor.constant or host_input(tensor.shape, tensor.dtype)
        return self.values[index]

    def add(self, node: HostNode) -> None:
        """Imports a node, or raises Declined."""
        if node.operator is None:
            raise Declined(_unsupported(node.name))
        self._subgraph.resources.admit(node)
        require(
            min(node.outputs, default=-1) >= 0 or node.name in (CALL_ONCE, VAR_HANDLE), "an output is missing"
        )
        written = (self._subgraph.tensors[index] for index in node.outputs if index < FIRST_RESOURCE)
        require(not any(x.variable for x in written), "it writes its result to a variable tensor")
        if any(self._subgraph.tensors[index].blocks for index in (*node.inputs, *node.outputs) if index >= 0):
            require(node.name in _TAKE_BLOCKS, "blockwise quantisation is not supported for this operator")
        form = in_quantised_form(node, self._subgraph.tensors)
        if not form and node.name not in CALLEES:
            self._check_quantization(node, node.operator)
        node = form or node
        assert node.operator
        inputs = [self.value(index) if index >= 0 else None for index in node.inputs]
        view = Node(node, inputs, self._subgraph.tensors, lambda: self._decompose(node), self._doubts)
        result = node.operator.build(view)
        results = [result] if isinstance(result, Tensor) else result

        if len(results) != len(node.outputs):
            raise ShapeMismatch(f"it has {len(node.outputs)} outputs, not {len(results)}")
        if any(x and not x.size for x in inputs):
            _check_not_empty([*results, *view.updates.values()], inputs)
        outputs = {
            i: self._as_declared(i, x, node.operator) for i, x in zip(node.outputs, results, strict=True)
        }
        self.updated.update(
            {i: None for i, x in outputs.items() if i >= FIRST_RESOURCE and x is not self.values[i]}
        )
        self.values.update(outputs | view.updates)
        self.updated.update(dict.fromkeys(view.updates))
        self.faults += [(x, f"{node.name} (node {node.index}) failed: {cause}") for x, cause in view.faults]

    def _decompose(self, node: HostNode) -> list[Tensor]:
        _require_callable(self._subgraph, node)
        callees, given = self._subgraph.callees[node.index], list(map(self.value, node.inputs))
        call = partial(_call, _PARTS[node.name])
        if node.name == WHILE:
            is_fixed = not any(-1 in self._subgraph.tensors[index].signature for index in node.inputs)
            results, faults = import_while(call, callees[0], callees[1], given, is_fixed)
        else:
            results, faults = import_if(call, callees, given) if node.name == IF else call(callees[0], given)
        self.faults += faults
        return results

    def _check_quantization(self, node: HostNode, operator: Operator) -> None:
        tensors = [self._subgraph.tensors[index] for index in (*node.inputs, *node.outputs) if index >= 0]
        plain = not any(tensor.is_quantised for tensor in tensors)
        require(operator.raw or plain, "quantised tensors are not supported")

    def _as_declared(self, index: int, result: Tensor, operator: Operator) -> Tensor:
        wanted = self._subgraph.tensors[index].dtype
        if (result.dtype, wanted) == (FLOAT32, FLOAT16) and not operator.raw:
            result = ew.cast(result, FLOAT16)
        if result.dtype != wanted:
            raise Declined(f"an output of {wanted} from {result.dtype} is not supported")
        return result if result.size else host_input(result.shape, wanted)


def _call(part: str, callee: Subgraph, arguments: Sequence[Tensor], doubts: Doubts | None = None) -> Called:
    inner = Importer(callee, dict(zip(callee.inputs, arguments, strict=True)), doubts)
    for node in callee.nodes.values():
        try:
            inner.add(node)
        except Declined as refusal:
            raise type(refusal)(f"{node.name} in its {part} was declined: {refusal}") from None
    return Called([inner.value(index) for index in callee.outputs], inner.faults)


def _require_callable(subgraph: Subgraph, node: HostNode) -> None:
    """Declines a node unless all that it calls could also run on the host's kernels, at any shapes."""
    part = _PARTS[node.name]
    require(node.index in subgraph.callees, f"its {part} cannot be read")
    require(min(node.inputs, default=0) >= 0, "an input is missing")
    for callee in subgraph.callees[node.index]:
        for inner in callee.nodes.values():
            try:
                require(inner.operator, _unsupported(inner.name))
                callee.resources.admit(inner)
                _ = [callee.tensors[index].dtype for index in (*inner.inputs, *inner.outputs) if index >= 0]
                if inner.name in CALLEES:
                    _require_callable(callee, inner)
            except Declined as refusal:
                raise Declined(f"{inner.name} in its {part} was declined: {refusal}") from None
        state = [index for index, x in callee.tensors.items() if x.variable]
        is_passed = node.name != COMPOSITE and min(state, default=0) >= FIRST_RESOURCE
        require(not state or is_passed, f"its {part} has a state")


def _check_not_empty(results: Sequence[Tensor], inputs: Sequence[Tensor | None]) -> None:
    for tensor in topological([x for x in results if x.size], stop=set(inputs).__contains__):
        require_shapes(tensor.size, "it has no result for an empty input")
