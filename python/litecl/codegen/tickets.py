"""Wraps all of a plan's bodies in one kernel, whose groups keep order among themselves."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from litecl.codegen.launch import Chain, Kernel, Places, Signature, named_kernel
from litecl.codegen.storage import Storage
from litecl.device.info import DeviceInfo
from litecl.graph.tensor import Tensor
from litecl.plan import Counters, Gathered, Weight

MOST_POLLS = 1 << 20  # about a second on a GPU, where a plan that takes this form needs a millisecond
LARGEST_GATHERED = 1 << 20  # bytes of a weight that is copied rather than passed as an argument of its own
_ALIGNMENT = 256
_CACHED_WEIGHTS = 12 << 20  # with more bytes than this, each level asks for the weights of the next


class _Pointer(NamedTuple):
    """The two parts stay apart until the call. A compiler would make all the sums at once, and spill them."""

    base: str
    offset: int


class _Range(NamedTuple):
    base: str
    offset: int
    size: int


class _Memory:
    """Finds each tensor behind the kernel's parameters."""

    def __init__(self, places: Places) -> None:
        self._places = places
        self._gathered: dict[object, tuple[Weight, int]] = {}
        self.gathered_bytes = 0
        self.signature = Signature(places)
        self.weights = self.signature.parameter(Gathered, "__global char*", "weights", Gathered((), 0))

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
            self._gathered[weight.key] = (weight, self.gathered_bytes)
            self.gathered_bytes += weight.nbytes + -weight.nbytes % _ALIGNMENT
        return _Pointer(self.weights, self._gathered[weight.key][1])

    @property
    def gathered(self) -> Gathered:
        return Gathered(tuple(self._gathered.values()), self.gathered_bytes)


class _Kind(NamedTuple):
    """The code of a chain. Its parameters are p0, p1 and so on."""

    types: tuple[str, ...]
    calls: tuple[str, ...]


@dataclass
class _Entry:
    """The tickets of one chain."""

    kind: int
    needs: int
    first: int
    tickets: int
    tiles: int
    pointers: list[_Pointer]
    coming: Sequence[_Range] = ()  # weights of the next level


def _kind(chain: Chain) -> _Kind:
    types: list[str] = []
    calls = []
    for body in chain:
        calls.append(f"{body.name}({', '.join(f'p{len(types) + i}' for i in range(len(body.tensors)))}")
        types += [storage.parameter(x is body.target) for x, storage in body.tensors.items()]
    return _Kind(tuple(types), tuple(calls))


def tickets_for(chain: Chain, device: DeviceInfo) -> int:
    """At most one for each compute unit, and all with about as many tiles."""
    return math.ceil(chain[0].tiles / math.ceil(chain[0].tiles / device.compute_units))


def _largest_streamed(level: Sequence[Chain], memory: _Memory) -> list[_Range]:
    found = [
        _Range(*memory.pointer(x, body.tensors[x]), x.size * body.tensors[x].dtype.itemsize // 16 * 16)
        for chain in level
        for body in chain
        for x in body.streamed
    ]
    return sorted((x for x in found if x.base != memory.weights), key=lambda x: x.size)[-1:]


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
    total, opening = 0, 0
    for level in levels:
        needs, before, previous, opening = total, memory.gathered_bytes, opening, len(entries)
        for chain in level:
            kind, tickets = kinds.setdefault(_kind(chain), len(kinds)), tickets_for(chain, device)
            pointers = [memory.pointer(*held) for body in chain for held in body.tensors.items()]
            entries.append(_Entry(kind, needs, total, tickets, chain[0].tiles, pointers))
            firsts += [total] * len(chain)
            total += tickets
        small = _Range(memory.weights, before, memory.gathered_bytes - before)
        entries[previous].coming = [small, *_largest_streamed(level, memory)] if needs else ()
    streamed = sum(x.size for entry in entries for x in entry.coming)

    # For each kind's pointers, the base if all its entries have the same.
    bases: dict[int, list[str | None]] = {}
    for entry in entries:
        earlier = bases.setdefault(entry.kind, [x.base for x in entry.pointers])
        earlier[:] = [
            base if base == x.base else None for base, x in zip(earlier, entry.pointers, strict=True)
        ]

    kernel = named_kernel(
        Path(__file__).with_suffix(".cl"),
        tuple(body for level in levels for chain in level for body in chain),
        memory.signature,
        groups=min(device.compute_units, total),  # a second group on a unit would only unbalance the levels
        least_scratch=1,
        control=memory.activation(counters),
        stamps=stamps.size and memory.activation(stamps),
        done_offset=Counters.DONE,
        entries=entries,
        kinds=list(kinds),
        bases=bases,
        slots=max(len(kind.types) for kind in kinds),
        prefetches=device.nvidia_capability >= (9, 0) and streamed > _CACHED_WEIGHTS,
        total=total,
        most_polls=MOST_POLLS,
    )
    return replace(kernel, arguments=(memory.gathered, *kernel.arguments[1:])), [*firsts, total]
