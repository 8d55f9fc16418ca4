"""Chooses the range of shapes that a new shape belongs to, and fits its graph into that range's."""

from __future__ import annotations

import contextlib
import logging
import math
from collections.abc import Callable, Collection, Hashable, Iterator
from functools import partial

from litecl.delegate.imports import Given, Imported, shapes_key
from litecl.errors import Declined
from litecl.ir import views
from litecl.ir.compute import ComputeOp
from litecl.ir.embedding import Padding, Unpaddable, ensure
from litecl.ir.tensor import Graph, placeholder, topological
from litecl.passes.padding.graph import PaddedGraph
from litecl.target.info import DeviceInfo
from litecl.util.integers import next_power_of_two
from litecl.util.recent import Recent

_log = logging.getLogger("litecl")

_LEAST_CAPACITY, _LEAST_COARSE_CAPACITY = 4, 32
_FIRST_HALF_STEP = 12  # from here on, fine capacities also lie half way between the powers of two
# While a layer starts and waits for memory, each compute unit could do about this many multiply-adds.
_IDLE_WORK = 4_000_000
_LIGHT_INPUT_BYTES = 1 << 20
_MOST_RANGES = 32

_Extents = dict[tuple[int, int], int]  # of the axes that vary, by input and axis
_Range = tuple[PaddedGraph, Imported]  # and the partition at the range's largest shape


class Ranges:
    """Holds a padded graph for each range that a partition has met."""

    def __init__(self, import_at: Callable[[Given], Imported], device: DeviceInfo) -> None:
        self._import_at, self._device = import_at, device
        self._ranges: Recent[Hashable, _Range | None] = Recent(_MOST_RANGES)
        self._needs_spelling_out = False

    def fit(
        self, given: Given, true: Imported, axes: Collection[tuple[int, int]]
    ) -> tuple[Graph, Padding] | None:
        """Returns a graph that serves this shape among others, and its padding, if there is one."""
        inputs = list(given.values())
        # An extent of 1 is kept, since operators drop such axes, and the graph would be another.
        extents = {
            (number, axis): extent
            for number, x in enumerate(inputs)
            for axis, extent in enumerate(x.shape)
            if (number, axis) in axes and extent > 1 and not x.is_constant
        }
        for wanted in self._capacities(extents, true.graph) if extents else ():
            for spelled_out in (True,) if self._needs_spelling_out else (False, True):
                try:
                    fitted = self._fit(given, true, extents, wanted, spelled_out)
                except Unpaddable as reason:
                    _log.info(
                        "%s cannot run inside %s: %s",
                        [x.shape for x in inputs],
                        list(wanted.values()),
                        reason,
                    )
                else:
                    self._needs_spelling_out = spelled_out
                    return fitted
        return None

    def _fit(
        self, given: Given, true: Imported | None, extents: _Extents, wanted: _Extents, spelled_out: bool
    ) -> tuple[Graph, Padding]:
        key = spelled_out, tuple(wanted), shapes_key(_resized(given, wanted))
        token = views.SPELLED_OUT.set(spelled_out)
        try:
            found = self._ranges.get(key, partial(self._open, given, extents, wanted))
            true = self._attempt(given, extents) if found and spelled_out else true
        finally:
            views.SPELLED_OUT.reset(token)
        if not (found and true):
            raise Unpaddable("the model does not run at a larger shape")
        padded, large = found
        ensure(
            (large.sent, large.received) == (true.sent, true.received), "its results change with the shape"
        )
        return padded.fit(true.graph)

    def _capacities(self, extents: _Extents, graph: Graph) -> Iterator[_Extents]:
        """Yields the capacities to try. Where padding costs next to nothing, the ranges are wide."""
        order = topological(graph.outputs, lambda x: x.is_constant)
        layers = [x.op.operations(x) for x in order if isinstance(x.op, ComputeOp)]
        work = sum(layers) + sum(x.size for x in graph.inputs)
        coarse = {key: max(next_power_of_two(x), _LEAST_COARSE_CAPACITY) for key, x in extents.items()}
        growth = max(
            math.prod(coarse[key] / extents[key] for key in extents if key[0] == n) for n, _ in extents
        )
        idle = _IDLE_WORK * self._device.compute_units * max(len(layers), 1)
        is_light = (
            work * growth <= idle and growth * sum(x.nbytes for x in graph.inputs) <= _LIGHT_INPUT_BYTES
        )
        yield (wanted := coarse if is_light else {key: _fine(x) for key, x in extents.items()})
        # Extents may have to differ by a constant, as those of a cache and of its mask do.
        longest = max(extents, key=extents.__getitem__)
        if (shifted := {key: x + wanted[longest] - extents[longest] for key, x in extents.items()}) != wanted:
            yield shifted

    def _open(self, given: Given, extents: _Extents, wanted: _Extents, _: object) -> _Range | None:
        capacities, large = wanted, self._attempt(given, wanted)
        if not large and len({(extents[key], wanted[key]) for key in wanted}) == 1:
            # A table of positions may end before the capacity. The search finds its length.
            low, high = min(extents.values()), min(wanted.values())
            large, capacities = self._attempt(given, extents), extents
            while high - low > 1:
                middle = dict.fromkeys(wanted, (low + high) // 2)
                if larger := self._attempt(given, middle):
                    large, capacities, low = larger, middle, (low + high) // 2
                else:
                    high = (low + high) // 2
        if not large:
            return None
        padded = PaddedGraph(large.graph)
        # A typical smaller shape shows what follows the shape, so that the first plan serves later ones.
        if smaller := self._attempt(given, {key: x - max(x // 4, 1) for key, x in capacities.items()}):
            with contextlib.suppress(Unpaddable):
                padded.observe(smaller.graph)
        return padded, large

    def _attempt(self, given: Given, extents: _Extents) -> Imported | None:
        try:
            return self._import_at(_resized(given, extents))
        except (Declined, ValueError):
            return None


def _resized(given: Given, extents: _Extents) -> Given:
    return {
        index: x
        if x.is_constant
        else placeholder(tuple(extents.get((n, axis), size) for axis, size in enumerate(x.shape)), x.dtype)
        for n, (index, x) in enumerate(given.items())
    }


def _fine(extent: int) -> int:
    whole = max(next_power_of_two(extent), _LEAST_CAPACITY)
    return between if max(extent, _FIRST_HALF_STEP) <= (between := whole * 3 // 4) else whole
