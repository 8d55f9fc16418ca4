"""Describes a model's signatures: the names, shapes, types and quantisation of their inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np

from litecl.ir.tensor import DType, Shape

T = TypeVar("T")


class Names:
    """Finds a position by a tensor's name in its signature, or else by its name in the file."""

    def __init__(self, names: Sequence[str], aliases: Sequence[str]) -> None:
        self.listed = tuple(names)
        self.positions = {name: n for each in (aliases, names) for n, name in reversed(list(enumerate(each)))}

    def position(self, key: object) -> int | None:
        if isinstance(key, int | np.integer) and -len(self.listed) <= key < len(self.listed):
            return int(key) % len(self.listed)
        return self.positions.get(key) if isinstance(key, str) else None

    def __str__(self) -> str:
        return ", ".join(map(repr, self.listed)) or "none"


class Named(Sequence[T]):
    """Is a sequence that also takes names. With `keys`, it can be given to `dict` or spread with `**`."""

    __slots__ = ("_items", "_names")

    def __init__(self, items: Sequence[T], names: Names) -> None:
        self._items, self._names = items, names

    @overload
    def __getitem__(self, key: int | str) -> T: ...
    @overload
    def __getitem__(self, key: slice) -> Sequence[T]: ...
    def __getitem__(self, key: int | str | slice) -> T | Sequence[T]:
        if not isinstance(key, str):
            return self._items[key]
        if key not in self._names.positions:
            raise KeyError(f"no tensor is named {key!r}; the names are {self._names}")
        return self._items[self._names.positions[key]]

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[T]:
        return iter(self._items)

    def __contains__(self, item: object) -> bool:
        return item in self._names.positions if isinstance(item, str) else item in self._items

    def keys(self) -> tuple[str, ...]:
        return self._names.listed

    def __repr__(self) -> str:
        return f"[{', '.join(map(repr, self._items))}]"


class Quantization(NamedTuple):
    """Says that an integer q stands for `scale * (q - zero_point)`."""

    scale: float
    zero_point: int


@dataclass(frozen=True)
class TensorInfo:
    """Describes an input or an output. A free axis has an extent of None."""

    name: str
    shape: tuple[int | None, ...]
    dtype: DType
    quantization: Quantization | None


@dataclass(frozen=True)
class Signature:
    """Describes one way to call a model."""

    inputs: Named[TensorInfo]
    outputs: Named[TensorInfo]


class Port(NamedTuple):
    """Describes an input or an output as the interpreter knows it."""

    info: TensorInfo
    alias: str  # its name in the file
    index: int  # type: ignore[assignment]
    declared: Shape  # with the file's extents on free axes

    def __str__(self) -> str:
        return f"{self.info.name!r} ({self.info.dtype.name} of shape {self.info.shape})"


class Entry(NamedTuple):
    """Describes a subgraph that a program can call."""

    name: str
    subgraph: int
    inputs: list[Port]
    outputs: list[Port]


def entries_of(interpreter: Any) -> dict[str, Entry]:
    """Returns the signatures by name. The main subgraph comes first, as "" if no signature names it."""
    entries = []
    for name in filter(None, interpreter.get_signature_list()):
        runner = interpreter.get_signature_runner(name)
        named = (runner.get_input_details(), runner.get_output_details())
        if subgraph := runner._subgraph_index:
            entries.append(Entry(name, subgraph, *([_port(*pair) for pair in x.items()] for x in named)))
        else:
            entries.append(_main(interpreter, name, *named))
    if all(entry.subgraph for entry in entries):
        entries.append(_main(interpreter, "", {}, {}))
    return {entry.name: entry for entry in sorted(entries, key=lambda entry: entry.subgraph)}


def _main(interpreter: Any, name: str, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Entry:
    def ports(details: list[Any], named: Mapping[str, Any]) -> list[Port]:
        unused = [(key, x["index"]) for key, x in named.items()]  # one tensor may be several outputs
        found = []
        for detail in details:
            pair = next((pair for pair in unused if pair[1] == detail["index"]), None)
            unused = [x for x in unused if x is not pair]
            found.append(_port(pair[0] if pair else detail["name"], detail))
        return found

    return Entry(
        name,
        0,
        ports(interpreter.get_input_details(), inputs),
        ports(interpreter.get_output_details(), outputs),
    )


def _port(name: str, detail: Mapping[str, Any]) -> Port:
    declared = tuple(map(int, detail["shape"]))
    free = {axis for axis, extent in enumerate(detail["shape_signature"]) if extent < 0}
    shape = tuple(None if axis in free else extent for axis, extent in enumerate(declared))
    scale, zero_point = detail["quantization"]
    info = TensorInfo(
        name, shape, np.dtype(detail["dtype"]), Quantization(scale, zero_point) if scale else None
    )
    return Port(info, detail["name"], int(detail["index"]), declared)


def names_of(ports: Sequence[Port]) -> Names:
    return Names([x.info.name for x in ports], [x.alias for x in ports])


def described(ports: Sequence[Port]) -> Named[TensorInfo]:
    return Named(tuple(x.info for x in ports), names_of(ports))
