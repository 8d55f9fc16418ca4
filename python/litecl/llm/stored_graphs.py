"""Keeps a language model's graphs in the cache, so that a warm start needs no interpreter and no import."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import threading
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from litecl.cache import graph_format, op_format, plan_cache, store
from litecl.delegate.delegate import LoadedDelegate
from litecl.errors import Declined
from litecl.llm.outline import Outline, Signature, StepGraph
from litecl.util.python_work import long_python_work
from litecl.util.threads import for_each

if TYPE_CHECKING:
    from litecl.llm.signatures import Stage
    from litecl.llm.step_graphs import StepGraphs

_log = logging.getLogger("litecl")
T = TypeVar("T")

_PIECE = 8 << 20  # bytes that a thread hashes at once


class StoredGraphs:
    """Finds the outline and each signature's graph in the cache, or else imports them for `save`."""

    def __init__(
        self, models: Mapping[str, bytes], loaded: LoadedDelegate, name: str, context_length: int | None
    ) -> None:
        self._models, self._loaded, self._name, self._context_length = models, loaded, name, context_length
        self._engine = loaded._delegate.engine
        self._digest = self._engine.options.cache_dir and _digest(models)
        self._graphs: dict[Signature, StepGraph] = {}
        self._unsaved: dict[Path, Callable[[], bytes]] = {}
        self._lock = threading.RLock()

    def stages(self) -> list[Stage]:
        """Opens the models in interpreters, which makes the delegate's reports."""
        with self._lock:
            return self._stages

    def outline(self) -> Outline:
        """Raises Declined if the model cannot run on the device alone."""
        decode = partial(op_format.decode, kind=Outline)
        return self._stored("", decode, lambda: self._importer.outline, op_format.encode)

    def of(self, signature: Signature) -> StepGraph:
        models = list(self._models.values())
        with self._lock:
            if signature not in self._graphs:
                self._graphs[signature] = self._stored(
                    signature.name,
                    lambda content: StepGraph(*graph_format.decode(content, models)),
                    lambda: self._importer.of(signature),
                    lambda found: graph_format.encode(*found, models),
                )
            return self._graphs[signature]

    def save(self) -> None:
        """Stores all that has been imported since the last call, unless the file has been overwritten."""
        with self._lock:
            unsaved, self._unsaved = self._unsaved, {}
        contents = {}
        for path, encode in unsaved.items():
            with long_python_work(), contextlib.suppress(op_format.Inexpressible):
                contents[path] = encode()
        if contents and _digest(self._models) == self._digest:
            for path, content in contents.items():
                plan_cache.write(path, content)

    @cached_property
    def _stages(self) -> list[Stage]:
        from litecl.api.host import Host
        from litecl.llm.signatures import stages_of

        with long_python_work():
            hosts = {role: Host(x, self._loaded, self._name) for role, x in self._models.items()}
        return stages_of(hosts, self._name)

    @cached_property
    def _importer(self) -> StepGraphs:
        from litecl.llm.step_graphs import StepGraphs

        if not all(x.call.host.whole_subgraph(x.call.entry) for x in self.stages()):
            raise Declined("some of its nodes were declined, which litecl.report lists")
        return StepGraphs(self.stages(), self._context_length)

    def _stored(
        self, name: str, decode: Callable[[bytes], T], make: Callable[[], T], encode: Callable[[T], bytes]
    ) -> T:
        engine = self._engine
        facts = (
            "graph",
            name,
            self._digest,
            self._context_length,
            engine.target_device,
            engine.options.quantised,
        )
        path = plan_cache.path_of(engine.options.cache_dir, *facts)
        with long_python_work():
            if path and (content := store.read(path)):
                try:
                    return decode(content)
                except ValueError as error:
                    _log.info("importing again, since %s cannot be read: %s", path, error)
            made = make()
            if path:
                self._unsaved[path] = partial(encode, made)
            return made


def _digest(models: Mapping[str, bytes]) -> str:
    pieces = {(role, at): b"" for role, x in models.items() for at in range(0, len(x), _PIECE)}

    def digest(piece: tuple[str, int]) -> None:
        role, at = piece
        pieces[piece] = hashlib.sha256(memoryview(models[role])[at : at + _PIECE]).digest()

    for_each(digest, list(pieces), lambda _: _PIECE)
    return hashlib.sha256(repr(pieces).encode()).hexdigest()
