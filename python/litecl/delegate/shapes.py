"""Remembers how a partition runs at each shape that it has met, so that going back to one imports nothing."""

from __future__ import annotations

import logging
import threading
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar

from litecl.cache.shape_history import ShapeHistory, Shapes
from litecl.delegate.imports import Given, Imported, shapes_key
from litecl.engine import MOST_SHAPES, Engine
from litecl.errors import LiteclError
from litecl.ir.embedding import Padding
from litecl.ir.tensor import Graph, placeholder
from litecl.runtime.executable import Executable
from litecl.util.python_work import long_python_work
from litecl.util.recent import Recent

if TYPE_CHECKING:
    from litecl.delegate.ranges import Ranges

_log = logging.getLogger("litecl")

T = TypeVar("T")

RUNS_THAT_MAKE_A_STAY = 100  # in a row, after which a shape in a range is worth a plan of its own
_MOST_SPECIALISED = 4
# What a partition remembers, in bytes. A shape in a range needs little more than its arguments.
_ROOM, _LEAST_SIZE = 64 << 20, 16 << 10
_GRAPH_SIZE = _ROOM // (4 * MOST_SHAPES)


@dataclass(eq=False)
class Shaped:
    """Says how a partition runs at one set of input shapes."""

    given: Given
    imported: Imported  # with the range's graph, if there is padding
    padding: Padding | None = None
    specialised: Executable | None = None  # which a background build may deliver
    has_stayed: bool = False

    @cached_property
    def constant_results(self) -> dict[int, bytes]:
        results = self.imported.results.items()
        return {index: x.evaluate().tobytes() for index, x in results if x.is_constant and x.size}

    @property
    def size(self) -> int:
        constants = sum(x.nbytes for x in self.imported.results.values() if x.is_constant)
        held = _LEAST_SIZE + sum(x.nbytes for x in self.padding.arguments) if self.padding else _GRAPH_SIZE
        return held + constants


class ShapeCache:
    """Gives the first shape a graph of its own. Once an axis has varied, a graph serves a range of it."""

    def __init__(self, engine: Engine, import_at: Callable[[Given], Imported], history: ShapeHistory) -> None:
        self._engine, self._import_at, self._history = engine, import_at, history
        self._known: Recent[Hashable, Shaped] = Recent(_ROOM, lambda shaped: shaped.size)
        self._specialised: deque[Shaped] = deque()
        self._importing = threading.RLock()
        # It is held while another thread reads the model's weights, which the host frees after `close`.
        self._reading_weights, self._closed = threading.RLock(), False
        self._last: Shaped | None = None
        self._executable: Executable | None = None  # that ran it
        self._runs = 0
        self._too_large: set[str] = set()

    def get(self, given: Given, exact: bool = False) -> Shaped:
        """Raises Declined if the nodes cannot run at these shapes."""

        def make(_: object) -> Shaped:
            with self._importing, long_python_work():
                return self._make(given, exact)

        return self._known.get((shapes_key(given), exact), make)

    def obtain(self, shaped: Shaped, make: Callable[[Graph], T]) -> tuple[Shaped, T]:
        """Calls `make` for a shape's graph. If its range is too large for the device, it gets its own."""
        if shaped.padding and shaped.imported.graph.key not in self._too_large:
            try:
                return shaped, make(shaped.imported.graph)
            except LiteclError as error:
                _log.info("a range of shapes gets no plan: %s", error)
                self._too_large.add(shaped.imported.graph.key)
        exact = self.get(shaped.given, exact=True) if shaped.padding else shaped
        return exact, make(exact.imported.graph)

    def note_run(self, shaped: Shaped, executable: Executable) -> None:
        """Counts a run, which may start a background build."""
        if shaped is not self._last:
            self._last, self._runs = shaped, 0
            self._history.first = self._history.first or _shapes(shaped.given)
        self._runs += 1
        self._executable = executable
        if self._runs == RUNS_THAT_MAKE_A_STAY:
            self.specialise()

    def specialise(self) -> None:
        """Starts to build a plan for the shape that ran last, if that is one of a range."""
        shaped, ranged = self._last, self._executable
        if not (shaped and ranged and shaped.padding) or shaped.has_stayed:
            return
        if not self._engine.background.is_possible():  # a worker may be free after as many more runs
            self._runs = 0
            return
        shaped.has_stayed = True
        with_graph, deliver = partial(self._with_graph, shaped), partial(self._deliver, shaped)
        self._engine.specialise(
            with_graph, shaped.imported.graph, ranged, shaped.padding, lambda: not self._closed, deliver
        )

    def close(self) -> None:
        self._closed = True
        with self._reading_weights:
            self._last = self._executable = None

    @cached_property
    def _ranges(self) -> Ranges:
        from litecl.delegate.ranges import Ranges  # which a program with one shape is spared

        return Ranges(self._import_at, self._engine.target_device)

    def _make(self, given: Given, exact: bool) -> Shaped:
        history, shapes, true = self._history, _shapes(given), self._import_at(given)
        if is_dynamic := self._engine.options.dynamic_shapes:
            history.note(shapes)
        if not (is_dynamic and history.varying):
            history.exact.add(shapes)
        is_exact = exact or shapes in history.exact or not true.graph.outputs
        if is_exact or not (fitted := self._ranges.fit(given, true, history.varying)):
            return Shaped(given, true)
        # Placeholders let go of the true graph.
        results = {i: x if x.is_constant else placeholder(x.shape, x.dtype) for i, x in true.results.items()}
        return Shaped(given, replace(true, graph=fitted[0], results=results), fitted[1])

    def _with_graph(self, shaped: Shaped, use: Callable[[Graph], None]) -> None:
        # With no garbage collection, neither this thread nor one that it waits for can close the model.
        with long_python_work(), self._reading_weights:
            if not self._closed:
                with self._importing:
                    graph = self._import_at(shaped.given).graph
                use(graph)

    def _deliver(self, shaped: Shaped, executable: Executable) -> None:
        shaped.specialised = executable
        self._specialised.append(shaped)
        if len(self._specialised) > _MOST_SPECIALISED:
            oldest = self._specialised.popleft()
            oldest.specialised, oldest.has_stayed = None, False


def _shapes(given: Given) -> Shapes:
    return tuple(x.shape for x in given.values())
