"""A Plan as JSON. Reading one builds litecl's own records and nothing else.

Records are found by their kind, so a new field, dataclass, NamedTuple or enum needs no code here. A weight
is stored as its recipe, down to tensors that the graph has and small constants that the compiler made.
"""

from __future__ import annotations

import binascii
import dataclasses
import importlib
import json
import sys
from collections.abc import Iterator
from enum import Enum
from functools import cache
from typing import Any

import numpy as np

from litecl.graph.tensor import Graph, Op, Tensor, topological
from litecl.plan import Plan

_HOMES = ("plan", "graph", "device", "kernels", "codegen", "memory")  # of all that a file may name
_MOST_ARRAY_BYTES = 16 << 20
_PLAIN = (type(None), bool, int, float, str)
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "list": list, "frozenset": frozenset}


class Inexpressible(Exception):
    """The plan holds something that has no stored form."""


def encode(plan: Plan, graph: Graph) -> bytes:
    writer = _Writer(graph)
    root = writer.form(plan)
    return json.dumps([writer.tensors, root], separators=(",", ":")).encode()


def decode(content: bytes, graph: Graph) -> Plan:
    """Raises ValueError unless `content` is a plan whose weights follow from `graph`."""
    try:
        tensors, root = json.loads(content)
        reader = _Reader(graph)
        for tensor in tensors:
            reader.add(*tensor)
        plan = reader.value(root)
    except (LookupError, TypeError, AttributeError, ImportError, RecursionError) as error:
        raise ValueError(repr(error)) from error
    if not isinstance(plan, Plan):
        raise ValueError("it is no plan")
    return plan


class _Writer:
    """Anything but a plain value becomes a list that starts with a tag."""

    def __init__(self, graph: Graph) -> None:
        tensors = topological(graph.outputs)
        self._keys = {tensor.key for tensor in tensors}
        self._owners = {id(tensor.op): tensor.key for tensor in tensors if tensor.known}
        self._numbers: dict[str | None, int] = {}
        self._array_bytes = 0
        self.tensors: list[list[Any]] = []  # a key, then a recipe unless the graph has it; operands first

    def form(self, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if kind in _COLLECTIONS.values():
            return [kind.__name__, *map(self.form, value)]
        if kind is dict:
            return ["dict", *map(self.form, value.items())]
        if isinstance(value, Tensor):
            return ["tensor", self._number(value)]
        if isinstance(value, np.dtype):
            return ["dtype", value.str]
        if isinstance(value, np.ndarray | np.generic):
            return self._array(value)
        if (
            not _is_at_home(kind.__module__)
            or getattr(sys.modules[kind.__module__], kind.__name__, 0) != kind
        ):
            raise Inexpressible(f"a {kind.__name__} cannot be stored")
        parts = _parts(value)
        if isinstance(value, Op) and any(map(callable, parts)):
            return self._reference(value)
        return [f"{kind.__module__}:{kind.__name__}", *map(self.form, parts)]

    def _number(self, root: Tensor) -> int:
        if not root.known:
            raise Inexpressible("it holds a tensor that is not known")
        for tensor in topological([root], stop=lambda x: x.key in self._keys or x.key in self._numbers):
            if tensor.key not in self._numbers:
                recipe = [] if tensor.key in self._keys else map(self.form, _parts(tensor))
                self.tensors.append([tensor.key, *recipe])
                self._numbers[tensor.key] = len(self._numbers)
        return self._numbers[root.key]

    def _array(self, value: Any) -> list[Any]:
        self._array_bytes += value.nbytes
        if self._array_bytes > _MOST_ARRAY_BYTES or value.dtype.kind not in "biufc":
            raise Inexpressible("the compiler made constants that are too large to store")
        content = binascii.b2a_base64(value.tobytes(), newline=False).decode()
        return ["array" if isinstance(value, np.ndarray) else "scalar", value.dtype.str, value.shape, content]

    def _reference(self, op: Op) -> list[Any]:
        """An operation that holds a function is named: as that of a tensor of the graph, or as a global."""
        if id(op) in self._owners:
            return ["op", self._owners[id(op)]]
        for module, name in _globals_that_are(op):
            return ["global", module, name]
        raise Inexpressible(f"{op} is no global")


class _Reader:
    def __init__(self, graph: Graph) -> None:
        self._known = {tensor.key: tensor for tensor in topological(graph.outputs) if tensor.known}
        self._tensors: list[Tensor] = []

    def add(self, key: str, *recipe: Any) -> None:
        tensor = Tensor(*map(self.value, recipe)) if recipe else self._known[key]
        if tensor.key != key:
            raise ValueError("a weight's recipe has changed")
        self._tensors.append(tensor)

    def value(self, form: Any) -> Any:
        if type(form) is not list:
            return form
        tag, *parts = form
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](map(self.value, parts))
        if ":" in tag:
            return _record(tag)(*map(self.value, parts))
        match form:
            case ["dict", *items]:
                return dict(map(self.value, items))
            case ["tensor", number]:
                return self._tensors[number]
            case ["dtype", name]:
                return np.dtype(name)
            case ["array" | "scalar", name, shape, content]:
                array = np.frombuffer(binascii.a2b_base64(content), name).reshape(shape)
                return array if tag == "array" else array[()]
            case ["op", key]:
                return self._known[key].op
            case ["global", module, name] if isinstance(op := _look_up(module, name), Op):
                return op
        raise ValueError(f"{tag!r} cannot be read")


def _parts(record: Any) -> list[Any]:
    """What its class makes it from."""
    if isinstance(record, Enum):
        return [record.value]
    if isinstance(record, tuple) and hasattr(record, "_fields"):
        return list(record)
    if dataclasses.is_dataclass(record) and not any(field.kw_only for field in dataclasses.fields(record)):
        return [getattr(record, field.name) for field in dataclasses.fields(record) if field.init]
    raise Inexpressible(f"a {type(record).__name__} cannot be stored")


def _is_at_home(module: str) -> bool:
    return f"{module}.".startswith(tuple(f"litecl.{home}." for home in _HOMES))


def _globals_that_are(value: object) -> Iterator[tuple[str, str]]:
    """Those of the graph's modules first, which a reader has imported anyway."""
    for module in sorted(filter(_is_at_home, list(sys.modules)), key=lambda name: ".graph." not in name):
        yield from ((module, name) for name, x in list(vars(sys.modules[module]).items()) if x is value)


def _look_up(module: str, name: str) -> Any:
    if not _is_at_home(module):
        raise ValueError(f"{module} is no part of a plan")
    return getattr(importlib.import_module(module), name)


@cache
def _record(tag: str) -> Any:
    kind = _look_up(*tag.split(":"))
    is_record = dataclasses.is_dataclass(kind) or issubclass(kind, Enum | tuple)
    if not (isinstance(kind, type) and is_record and _is_at_home(kind.__module__)):
        raise ValueError(f"{tag} is no record")
    return kind
