"""Plans on disk, so that a warm start neither runs nor imports the compiler."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from litecl.graph.tensor import Graph, topological
from litecl.plan import Plan
from litecl.runtime import cache, plan_format

_log = logging.getLogger("litecl")


def stored(compile_graph: Callable[..., Plan], cache_dir: Path | None, graph: Graph, *rest: object) -> Plan:
    """`compile_graph(graph, *rest)`, from the folder if it is there. Every argument is part of the key."""
    if not cache_dir:
        return compile_graph(graph, *rest)
    path = cache.entry(cache_dir, "plans", _key(graph, rest))
    if content := cache.read(path):
        try:
            return plan_format.decode(content, graph)
        except ValueError as error:
            _log.info("planning again, since %s cannot be read: %s", path, error)
    plan = compile_graph(graph, *rest)
    try:
        if _sources() == _SOURCES_AT_START:  # or else litecl was upgraded under this process
            cache.write(path, plan_format.encode(plan, graph))
    except plan_format.Inexpressible as reason:
        _log.info("the plan is not stored: %s", reason)
    return plan


def _key(graph: Graph, rest: tuple[object, ...]) -> str:
    names = [graph.names.get(tensor) for tensor in topological([*graph.inputs, *graph.outputs])]
    facts = [_SOURCES_AT_START, np.__version__, graph.key, names, rest]
    return json.dumps(facts, default=_plain, sort_keys=True)


def _plain(value: Any) -> object:
    """The same in every process, which the repr of a set is not."""
    if dataclasses.is_dataclass(value):
        return {
            field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.compare
        }
    return sorted(map(repr, value)) if isinstance(value, frozenset | set) else repr(value)


def _sources() -> str:
    """A digest of litecl itself. Of contents, since images and packages give all their files one time."""
    digest = hashlib.sha256()
    for folder, folders, files in os.walk(Path(__file__).parents[1]):
        folders[:] = sorted(set(folders) - {"__pycache__", "cli"})
        for name in sorted(files):
            if name.endswith((".py", ".pyc", ".cl")):
                with open(f"{folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
                    digest.update(name.encode() + file.read())
    return digest.hexdigest()


_SOURCES_AT_START = _sources()
