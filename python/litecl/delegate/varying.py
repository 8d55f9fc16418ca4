"""Finds the nodes whose shapes change with the data, and that a partition would be better off without.

At each new shape, a partition runs all its nodes on the CPU, and a loop's turns from Python.
"""

from __future__ import annotations

from collections.abc import Container, Sequence

from litecl.delegate.support_check import SupportCheck
from litecl.frontend.operators.composite import WHILE
from litecl.frontend.subgraph import Subgraph
from litecl.frontend.tensors import HostTensor

_LIGHT = 8  # operations for each element that a node reads or writes


class Varying:
    """Follows the results of the nodes `sources`, by the free axes that the converter declared."""

    def __init__(self, support: SupportCheck, sources: Container[int]) -> None:
        self._support = support
        self._readers: list[int] = []
        self._later: list[int] = []  # the nodes that follow from those, and have steady shapes again
        tensors, arithmetic = support.subgraph.tensors, set(support.shape_arithmetic)
        varying, following = set[int](), set[int]()
        for node in support.subgraph.nodes.values():
            made = [index for index in node.outputs if index >= 0]
            if node.index in sources:
                varying.update(i for i in made if -1 in tensors[i].signature)
            elif read := [tensors[i] for i in node.inputs if i in varying]:
                self._readers.append(node.index)
                varying.update(i for i in made if node.index in arithmetic or _varies(tensors[i], read))
                following.update(made)
            elif not following.isdisjoint(node.inputs):
                self._later.append(node.index)
                following.update(made)

    def loops(self) -> list[int]:
        return [index for index in self._readers if _has_loop(self._support.subgraph, index)]

    def light_before(self, work: int) -> list[int]:
        """Returns the nodes with varying shapes, if all are light and over `work` follows at steady ones."""
        support = self._support
        later = sum(support.work(index) for index in self._later if index in support.computed)
        return self._readers if later > work and all(map(self._is_light, self._readers)) else []

    def _is_light(self, node: int) -> bool:
        """Goes by the work for each element, since the extents that were checked are not the real ones."""
        support = self._support
        if node not in support.computed:
            return True
        ends = support.subgraph.nodes[node]
        elements = sum(map(support.copied, (*ends.inputs, *ends.outputs)))
        return node not in support.unchecked and support.work(node) <= _LIGHT * elements


def _varies(result: HostTensor, read: Sequence[HostTensor]) -> bool:
    """Takes a free first axis for a batch, if it is all that is left of several."""
    is_batched = any(x.signature[:1] == (-1,) and -1 in x.signature[1:] for x in read)
    return -1 in result.signature[is_batched:]


def _has_loop(subgraph: Subgraph, node: int) -> bool:
    inner = (_has_loop(callee, index) for callee in subgraph.callees.get(node, ()) for index in callee.nodes)
    return subgraph.nodes[node].name == WHILE or any(inner)
