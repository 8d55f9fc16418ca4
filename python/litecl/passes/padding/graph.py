"""Checks that a graph runs inside its twin at a larger shape, and edits the twin so that padding never leaks.

Nothing is assumed about how a model follows its input's shape. Each new shape is imported as it is, and is
compared with the large graph tensor by tensor. Whatever differs becomes an argument, or the shape is refused.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from litecl.ir import views
from litecl.ir.embedding import Embedding, Factor, Factors, Padding, ensure, merged
from litecl.ir.tensor import INT32, Array, DType, Graph, Input, Tensor, placeholder, topological
from litecl.passes.padding.node import Key, Kind, Needs, Node, Operand
from litecl.passes.padding.rules import layout_of

_MOST_ARGUMENT_BYTES = 4 << 20  # they are uploaded for every run
_MOST_COMPARED = 1 << 22  # elements of a constant that follows the shape
_MOST_FACTORS = 3  # of an input or an output, since OpenCL copies boxes of three axes
_ALIGNMENT = 16  # elements
_DIFFERENT = "the graph changes with the shape"

_Pair = tuple[Tensor, Tensor]  # a tensor of the large graph, and its twin


class PaddedGraph:
    """Serves the shapes up to those of `large`, with as few distinct graphs as they allow."""

    def __init__(self, large: Graph) -> None:
        self._large = large
        self._order = [x for x in topological([*large.inputs, *large.outputs]) if x is _source(x)]
        self._values: dict[Tensor, Array] = {}  # of its constants that follow the shape
        self._flags: set[Key] = set()
        self._slots: dict[Key, int] = {}  # arguments that have always been equal share one, and so their code
        self._graph: Graph | None = None

    def observe(self, true: Graph) -> None:
        """Learns from a shape that will not be run. Raises Unpaddable."""
        self._match(true)

    def fit(self, true: Graph) -> tuple[Graph, Padding]:
        """Returns a graph that computes `true`, and what to run it with. Raises Unpaddable."""
        nodes, needs, inputs, outputs = self._match(true)
        values = {slot: needs.values[key] for key, slot in self._slots.items()}
        offsets, arrays = _packed(values)
        ensure(sum(x.nbytes for x in arrays.values()) <= _MOST_ARGUMENT_BYTES, "too much follows the shape")
        if not self._graph:
            buffers = {dtype: placeholder(x.shape, dtype) for dtype, x in arrays.items()}
            given = {
                slot: views.reshape(views.part(buffers[x.dtype], 0, at, at + x.size), x.shape)
                for (slot, x), at in zip(values.items(), offsets, strict=True)
            }
            used = {
                node.large: (buffers[INT32], offsets[self._slots[number, "used"]])
                for number, node in nodes.items()
                if (number, "used") in self._slots
            }
            arguments = {key: given[slot] for key, slot in self._slots.items()}
            self._graph = self._edited(nodes, arguments, tuple(buffers.values()), used)
        return self._graph, Padding(inputs, outputs, list(arrays.values()), needs.has_gaps)

    def _match(self, true: Graph) -> tuple[dict[int, Node], Needs, list[Embedding], list[Embedding]]:
        needs, large = Needs(set(self._flags)), self._large
        ensure((len(large.inputs), len(large.outputs)) == (len(true.inputs), len(true.outputs)), _DIFFERENT)
        nodes, layouts = self._paired(true, needs), dict[Tensor, Factors]()
        for number, node in nodes.items():
            if node.kind is Kind.OPERATION:
                node.operands = [
                    Operand(node, n, layouts[_source(x)]) for n, x in enumerate(node.large.operands)
                ]
                layout = merged(x for axis in layout_of(node.large.op, node) for x in axis)
            else:
                layout = self._of_leaf(node)
            layouts[self._order[number]] = layout
            _note_extent(node, layout)
        inputs, outputs = (
            [Embedding.of(layouts[_source(x)], x.dtype.itemsize) for x in each]
            for each in (large.inputs, large.outputs)
        )
        ensure(all(len(x.extents) <= _MOST_FACTORS for x in (*inputs, *outputs)), "too many axes vary")

        kinds: dict[Hashable, int] = {}
        slots = {
            key: kinds.setdefault((self._slots.get(key), x.dtype, x.shape, x.tobytes()), len(kinds))
            for key, x in needs.values.items()
        }
        if (needs.flags, slots) != (self._flags, self._slots):
            self._flags, self._slots, self._graph = needs.flags, slots, None
        return nodes, needs, inputs, outputs

    def _paired(self, true: Graph, needs: Needs) -> dict[int, Node]:
        """Finds each tensor's twin, from the outputs backwards. Reshapes move nothing, and are skipped."""
        pairs: dict[Tensor, _Pair] = {}

        def pair(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> None:
            ensure(len(ours) == len(theirs), _DIFFERENT)
            for our, their in zip(ours, theirs, strict=True):
                if (earlier := pairs.setdefault(_source(our), (our, their))[1]) is not their:
                    first, second = _source(earlier), _source(their)
                    ensure(first is second or (first.key and first.key == second.key), _DIFFERENT)

        pair([*self._large.inputs, *self._large.outputs], [*true.inputs, *true.outputs])
        nodes = []
        for number, large in reversed(list(enumerate(self._order))):
            if large not in pairs:
                continue
            node = Node(number, large, twin := _source(pairs[large][1]), needs)
            ensure(large.dtype == twin.dtype, _DIFFERENT)
            if large.is_constant and twin.is_constant:
                _classify_constant(node, pairs[large])
            else:
                ensure(type(large.op) is type(twin.op), _DIFFERENT)
                node.kind = Kind.CORNER if isinstance(large.op, Input) else Kind.OPERATION
            if node.kind is Kind.OPERATION:
                pair(large.operands, twin.operands)
            nodes.append((number, node))
        return dict(reversed(nodes))

    def _of_leaf(self, node: Node) -> Factors:
        large, true = node.large, node.true
        if node.kind is Kind.FIXED:
            return merged([Factor(large.size, large.size)])
        ensure(large.rank == true.rank, _DIFFERENT)
        layout = merged(x for axis in range(large.rank) for x in node.result_corner(axis))
        if node.kind is Kind.VALUES:
            ensure(large.size <= _MOST_COMPARED, "too much follows the shape")
            if large not in self._values:
                self._values[large] = large.evaluate()
            corner, values = tuple(map(slice, true.shape)), true.evaluate()
            if node.ever("given", self._values[large][corner].tobytes() != values.tobytes()):
                padded = np.zeros(large.shape, large.dtype)
                padded[corner] = values
                node.argument("given", padded)
        return layout

    def _edited(
        self,
        nodes: dict[int, Node],
        arguments: dict[Key, Tensor],
        buffers: tuple[Tensor, ...],
        used: dict[Tensor, tuple[Tensor, int]],
    ) -> Graph:
        new: dict[Tensor, Tensor] = {}
        seen_as: dict[Tensor, Tensor] = {}

        def renewed(x: Tensor) -> Tensor:
            """Returns a tensor's replacement, with the same reshapes, by which the passes know it."""
            run = []
            while x not in new and x not in seen_as and x is not _source(x):
                run.append(x)
                x = x.operands[0]
            result = seen_as.get(x) or new.get(x, x)
            for reshape in reversed(run):
                result = seen_as[reshape] = (
                    reshape if result is reshape.operands[0] else replace(reshape, operands=(result,))
                )
            return result

        for number, node in nodes.items():
            old = self._order[number]
            if (number, "given") in arguments:
                new[old] = views.reshape(arguments[number, "given"], old.shape)
            elif node.kind is Kind.OPERATION:
                operands = []
                for operand, x in zip(node.operands, old.operands, strict=True):
                    edited = renewed(x)
                    for edit in operand.edits:
                        edited = edit(edited, arguments)
                    operands.append(views.reshape(edited, x.shape))
                if node.replacement:
                    result = node.replacement(operands[0], arguments)
                else:
                    result = (
                        old if tuple(operands) == old.operands else replace(old, operands=tuple(operands))
                    )
                new[old] = node.afterwards(result, arguments) if node.afterwards else result
        large = self._large
        return Graph(
            (*large.inputs, *buffers),
            tuple(map(renewed, large.outputs)),
            {renewed(x): name for x, name in large.names.items()},
            {new[x]: place for x, place in used.items()},
        )


def _classify_constant(node: Node, as_read: _Pair) -> None:
    large, true = node.large, node.true
    are_views = isinstance(large.op, views.Affine) and isinstance(true.op, views.Affine)
    if not node.ever("differs", large.key != true.key):
        node.kind = Kind.FIXED
    elif node.ever("values", not are_views):
        node.kind, (node.large, node.true) = Kind.VALUES, as_read
    elif not node.ever("followed", large.op != true.op or large.operands[0].key != true.operands[0].key):
        node.kind = Kind.CORNER  # more or less of the same broadcast or slice


def _note_extent(node: Node, layout: Factors) -> None:
    """Checks a result's layout, and declares the index from which it is all padding."""
    extent = capacity = 1
    for factor in layout:
        extent, capacity = extent * factor.extent, capacity * factor.capacity
    ensure((extent, capacity) == (node.true.size, node.large.size), _DIFFERENT)
    is_computed = node.kind is Kind.OPERATION and not node.large.op.is_view
    if is_computed and layout and (outer := layout[0]).varies and not outer.zeros:
        node.argument("used", np.array(capacity // outer.capacity * outer.extent, INT32))


def _source(x: Tensor) -> Tensor:
    while type(x.op) is views.Reshape:
        x = x.operands[0]
    return x


def _packed(values: dict[int, Array]) -> tuple[list[int], dict[DType, Array]]:
    """Packs the arguments into an array for each type. Returns each one's offset, and the arrays."""
    ends: dict[DType, int] = defaultdict(int)
    offsets = []
    for x in values.values():
        offsets.append(start := ends[x.dtype] + -ends[x.dtype] % min(x.size, _ALIGNMENT))
        ends[x.dtype] = start + x.size
    arrays = {dtype: np.zeros(end + -end % _ALIGNMENT, dtype) for dtype, end in ends.items()}
    for x, start in zip(values.values(), offsets, strict=True):
        arrays[x.dtype][start : start + x.size] = x.reshape(-1)
    return offsets, arrays
