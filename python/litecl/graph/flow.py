"""Walks a graph forwards, and rewrites it."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from litecl.graph.tensor import Graph, Tensor, topological

# Makes a replacement. It is handed a function from the old graph's tensors to the new one's.
Rewrite = Callable[[Callable[[Tensor], Tensor]], Tensor]


class Flow:
    """Who reads what, among tensors that come in an order in which they can be computed."""

    def __init__(self, order: Sequence[Tensor]) -> None:
        self.order = order
        self._place = {tensor: index for index, tensor in enumerate(order)}
        self.users: dict[Tensor, list[Tensor]] = defaultdict(list)
        for tensor in order:
            for operand in dict.fromkeys(tensor.operands):
                self.users[operand].append(tensor)

    @staticmethod
    def of(graph: Graph) -> Flow:
        return Flow(topological(graph.outputs, stop=lambda tensor: tensor.known))

    def after(self, start: Tensor) -> Iterator[tuple[Tensor, bool]]:
        """What depends on `start`, in order, and whether all the rest depends on it through that alone."""
        waiting = sorted(self._place[user] for user in self.users[start])
        seen = set(waiting)
        while waiting:
            tensor = self.order[heapq.heappop(waiting)]
            yield tensor, not waiting
            for place in {self._place[user] for user in self.users[tensor]} - seen:
                seen.add(place)
                heapq.heappush(waiting, place)


def rewritten(graph: Graph, rewrites: Mapping[Tensor, Rewrite]) -> Graph:
    """The graph with replacements for some tensors, which take over their names."""
    if not rewrites:
        return graph
    new: dict[Tensor, Tensor] = {}

    def renewed(tensor: Tensor) -> Tensor:
        return new.get(tensor, tensor)

    for tensor in topological(graph.outputs, stop=lambda tensor: tensor.known):
        if tensor in rewrites:
            new[tensor] = rewrites[tensor](renewed)
        elif not new.keys().isdisjoint(tensor.operands):
            new[tensor] = replace(tensor, operands=tuple(map(renewed, tensor.operands)))
    names = {renewed(tensor): name for tensor, name in graph.names.items()}
    return Graph(graph.inputs, tuple(map(renewed, graph.outputs)), names)
