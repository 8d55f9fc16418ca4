"""Wraps all of a plan's bodies in one kernel, whose groups keep order among themselves."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from litecl.codegen.launch import Chain, Kernel, Places, Signature, named_kernel
from litecl.codegen.storage import Storage
from litecl.device.info import DeviceInfo
from litecl.graph.tensor import Tensor
from litecl.plan import ARENA_UNIT, Counters, Gathered, Weight

MOST_POLLS = 1 << 20  # about a second on a GPU, where a plan that takes this form needs a millisecond
LARGEST_GATHERED = 1 << 20  # bytes of a weight that is copied rather than passed as an argument of its own
_ALIGNMENT = 256
_MOST_ENTRIES = 200  # in one function: the time to assemble it grows faster than its length


class _Pointer(NamedTuple):
    """The two parts stay apart until inside the call. A compiler would make all sums early and spill."""

    base: str
    offset: int


class _Memory:
    """Finds each tensor behind the kernel's parameters."""

    def __init__(self, places: Places) -> None:
        self._places = places
        self._gathered: dict[object, tuple[Weight, int]] = {}
        self._gathered_bytes = 0
        self.signature = Signature(places)
        self._weights = self.signature.parameter(Gathered, "__global char*", "weights", Gathered((), 0))

    def activation(self, tensor: Tensor) -> _Pointer:
        place = self._places(tensor)
        assert isinstance(place, tuple)
        return _Pointer(self.signature.parameter(place[0], "__global char*", "arena", place[0]), place[1])

    def pointer(self, tensor: Tensor, storage: Storage) -> _Pointer:
        if not tensor.known:
            return self.activation(tensor)
        weight = Weight(tensor, storage.dtype)
        if weight.nbytes > LARGEST_GATHERED:
            return _Pointer(self.signature.parameter(weight.key, "__global char*", "weight", weight), 0)
        if weight.key not in self._gathered:
            self._gathered[weight.key] = (weight, self._gathered_bytes)
            self._gathered_bytes += weight.nbytes + -weight.nbytes % _ALIGNMENT
        return _Pointer(self._weights, self._gathered[weight.key][1])

    @property
    def gathered(self) -> Gathered:
        return Gathered(tuple(self._gathered.values()), self._gathered_bytes)


class _Kind(NamedTuple):
    """The code of a chain. Its parameters are p0, p1 and so on."""

    types: tuple[str, ...]
    calls: tuple[str, ...]
    tiles: int
    tickets: int


class _Entry(NamedTuple):
    """The tickets of one chain."""

    kind: int
    needs: int
    first: int
    pointers: list[_Pointer]


def _section(entries: Sequence[_Entry]) -> dict[str, object]:
    return {"entries": entries, "bases": sorted({x.base for entry in entries for x in entry.pointers})}


def _kind(chain: Chain, tickets: int) -> _Kind:
    types: list[str] = []
    calls = []
    for body in chain:
        calls.append(f"{body.name}({', '.join(f'p{len(types) + i}' for i in range(len(body.tensors)))}")
        types += [storage.parameter(x is body.target) for x, storage in body.tensors.items()]
    return _Kind(tuple(types), tuple(calls), chain[0].tiles, tickets)


def tickets_for(chain: Chain, device: DeviceInfo) -> int:
    """At most one for each compute unit, and all with about as many tiles."""
    return math.ceil(chain[0].tiles / math.ceil(chain[0].tiles / device.compute_units))


def write_ticket_kernel(
    levels: Sequence[Sequence[Chain]], places: Places, counters: Tensor, stamps: Tensor, device: DeviceInfo
) -> tuple[Kernel, list[int]]:
    """The kernel, and each body's first ticket followed by the number of all.

    The chains of a level need only those of earlier levels. Times go to `stamps` unless it is empty.
    """
    memory = _Memory(places)
    kinds: dict[_Kind, int] = {}  # layers that are alike share their code
    entries: list[_Entry] = []
    firsts: list[int] = []
    total = 0
    for level in levels:
        needs = total
        for chain in level:
            tickets = tickets_for(chain, device)
            kind = kinds.setdefault(_kind(chain, tickets), len(kinds))
            pointers = [memory.pointer(*held) for body in chain for held in body.tensors.items()]
            entries.append(_Entry(kind, needs, total, pointers))
            firsts += [total] * len(chain)
            total += tickets

    kernel = named_kernel(
        Path(__file__).with_suffix(".cl"),
        tuple(body for level in levels for chain in level for body in chain),
        memory.signature,
        groups=min(device.compute_units, total),  # a second group on a unit would only unbalance the levels
        least_scratch=1,
        control=memory.activation(counters),
        stamps=stamps.size and memory.activation(stamps),
        done_offset=Counters.DONE,
        sections=[_section(entries[i : i + _MOST_ENTRIES]) for i in range(0, len(entries), _MOST_ENTRIES)],
        kinds=list(kinds),
        unit=ARENA_UNIT,
        total=total,
        most_polls=MOST_POLLS,
    )
    return replace(kernel, arguments=(memory.gathered, *kernel.arguments[1:])), [*firsts, total]
