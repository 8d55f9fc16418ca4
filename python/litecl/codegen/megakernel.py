"""Writes a megakernel: one kernel for a whole plan, whose work groups synchronise through counters."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from litecl.codegen.launch import Chain, Kernel, Places, Signature, named_kernel
from litecl.codegen.storage import Storage
from litecl.codegen.tile_function import TileFunction
from litecl.ir.tensor import Tensor
from litecl.ir.updates import UpdateInPlace
from litecl.ir.views import without_reshapes
from litecl.plan import ARENA_UNIT, TaskCounters, Weight, WeightBuffer
from litecl.target.info import DeviceInfo

MOST_POLLS = 1 << 20  # about a second on a GPU, where a whole megakernel needs a millisecond
_LARGEST_GATHERED = 1 << 20
_LARGEST_GATHERED_MATRIX = 64 << 10
_MOST_GATHERED = 24 << 20
_ALIGNMENT = 256
_LARGEST_STACK = 1 << 30
MOST_ENTRIES = 200  # in one dispatch function, whose time to assemble grows faster than its length


def is_gathered(weight: Tensor, many: bool) -> bool:
    """Says whether a weight is copied into one buffer with others, or else is read where it lies.

    Each argument adds to the cost of a launch, and each copy to the memory of a model with `many` weights.
    """
    return weight.nbytes <= (_LARGEST_GATHERED_MATRIX if many else _LARGEST_GATHERED)


def has_many_weights(functions: Sequence[TileFunction]) -> bool:
    """Says whether copies of a plan's quantised weights would be too large, or be made by each signature."""
    if any(isinstance(function.destination.op, UpdateInPlace) for function in functions):
        return True
    weights = {x.key: x for function in functions for x in function.tensors if x.is_constant}.values()
    return sum(x.nbytes for x in weights if x.dtype.itemsize == 1 and is_gathered(x, False)) > _MOST_GATHERED


def _stacks(functions: Sequence[TileFunction], device: DeviceInfo) -> Iterator[WeightBuffer]:
    """Groups large weights by shape. Layers that are alike pack alike, so other plans can share a group."""
    alike: dict[object, dict[object, Weight]] = {}
    for tensor, storage in (held for function in functions for held in function.tensors.items()):
        if tensor.is_constant and (weight := Weight(tensor, storage.dtype)).nbytes > _LARGEST_GATHERED:
            alike.setdefault((without_reshapes(tensor).shape, weight.dtype), {})[weight.key] = weight
    for members in (list(x.values()) for x in alike.values()):
        pitch = members[0].nbytes + -members[0].nbytes % max(device.base_alignment, _ALIGNMENT)
        if len(members) > 1 and (size := pitch * len(members)) <= min(device.max_allocation, _LARGEST_STACK):
            yield WeightBuffer(tuple(zip(members, range(0, size, pitch), strict=True)), size, is_stack=True)


class _Pointer(NamedTuple):
    """Holds a base and an offset, which only the called function adds.

    Otherwise a compiler would compute all the sums early, and spill registers.
    """

    base: str
    offset: int


class _Memory:
    """Finds each tensor as an offset from one of the kernel's parameters, and packs the small weights."""

    def __init__(self, places: Places, many_weights: bool, stacks: Iterable[WeightBuffer]) -> None:
        self._places, self._many_weights = places, many_weights
        self._stacked = {x.key: (stack, offset) for stack in stacks for x, offset in stack.weights}
        self._gathered: dict[object, tuple[Weight, int]] = {}
        self._gathered_bytes = 0
        self.signature = Signature(places)
        self._weights = self.signature.parameter(
            WeightBuffer, "__global char*", "weights", WeightBuffer((), 0)
        )

    def activation(self, tensor: Tensor) -> _Pointer:
        place = self._places(tensor)
        assert isinstance(place, tuple)
        return _Pointer(self.signature.parameter(place[0], "__global char*", "arena", place[0]), place[1])

    def pointer(self, tensor: Tensor, storage: Storage) -> _Pointer:
        if not tensor.is_constant:
            return self.activation(tensor)
        weight = Weight(tensor, storage.dtype)
        if weight.key in self._stacked:
            stack, offset = self._stacked[weight.key]
            return _Pointer(self.signature.parameter(id(stack), "__global char*", "stack", stack), offset)
        if not is_gathered(tensor, self._many_weights):
            return _Pointer(self.signature.parameter(weight.key, "__global char*", "weight", weight), 0)
        if weight.key not in self._gathered:
            self._gathered[weight.key] = (weight, self._gathered_bytes)
            self._gathered_bytes += weight.nbytes + -weight.nbytes % _ALIGNMENT
        return _Pointer(self._weights, self._gathered[weight.key][1])

    @property
    def gathered(self) -> WeightBuffer:
        return WeightBuffer(tuple(self._gathered.values()), self._gathered_bytes)


class _Call(NamedTuple):
    start: str  # up to the tensors
    gated: bool
    reads_early: bool  # whether it reads earlier results before its gate


class _Kind(NamedTuple):
    """Describes the code of a chain, which equal chains share. Its parameters are p0, p1 and so on."""

    types: tuple[str, ...]
    calls: tuple[_Call, ...]
    tiles: int
    tasks: int
    is_inlined: bool  # since the assembler makes each wgmma in a called function wait for the one before


class _Entry(NamedTuple):
    """Describes the tasks of one chain."""

    kind: int  # the index of its `_Kind`
    needs: int  # how many tasks must be done before these start
    early_needs: int  # and before a gated function loads what it can while it waits
    first: int  # the number of its first task
    pointers: list[_Pointer]


def _reads_early(function: TileFunction) -> bool:
    return any(not x.is_constant for x in function.early or ())


def _kind(chain: Chain, tasks: int) -> _Kind:
    types: list[str] = []
    calls = []
    for function in chain:
        pointers = ", ".join(f"p{len(types) + i}" for i in range(len(function.tensors)))
        calls.append(_Call(f"{function.name}({pointers}", function.early is not None, _reads_early(function)))
        types += [storage.parameter(x is function.destination) for x, storage in function.tensors.items()]
    return _Kind(tuple(types), tuple(calls), chain[0].tiles, tasks, any(x.uses_wgmma for x in chain))


def task_count(chain: Chain, device: DeviceInfo) -> int:
    """Returns a chain's number of tasks: at most one for each compute unit, with about equal tiles each."""
    return math.ceil(chain[0].tiles / math.ceil(chain[0].tiles / device.compute_units))


def write_megakernel(
    levels: Sequence[Sequence[Chain]],
    places: Places,
    counters: Tensor,
    report: Tensor,
    timestamps: Tensor,
    device: DeviceInfo,
    stacked: bool,
) -> tuple[Kernel, list[int]]:
    """Returns the kernel, and a list of each tile function's first task followed by the number of tasks.

    The chains of a dependency level need only those of earlier levels. The kernel records times in
    `timestamps` unless that is empty.
    """
    functions = tuple(function for level in levels for chain in level for function in chain)
    many_weights = has_many_weights(functions)
    memory = _Memory(places, many_weights, _stacks(functions, device) if stacked and not many_weights else ())
    ready: dict[Tensor, int] = {}  # how many tasks are done when a tensor's level is
    kinds: dict[_Kind, int] = {}  # layers that are alike share their code
    entries: list[_Entry] = []
    firsts: list[int] = []
    total = 0
    for level in levels:
        needs = total
        for chain in level:
            tasks = task_count(chain, device)
            kind = kinds.setdefault(_kind(chain, tasks), len(kinds))
            pointers = [memory.pointer(*held) for function in chain for held in function.tensors.items()]
            early_needs = max((ready.get(x, 0) for x in chain[0].early or ()), default=0)
            entries.append(_Entry(kind, needs, early_needs, total, pointers))
            firsts += [total] * len(chain)
            total += tasks
        ready |= {function.destination: total for chain in level for function in chain}

    kernel = named_kernel(
        Path(__file__).with_suffix(".cl"),
        functions,
        memory.signature,
        groups=min(device.compute_units, total),  # a second group on a unit would only unbalance the levels
        least_scratch=1,
        control=memory.activation(counters),
        report=memory.activation(report),
        timestamps=timestamps.size and memory.activation(timestamps),
        done_offset=TaskCounters.DONE,
        bases=sorted({x.base for entry in entries for x in entry.pointers}),
        sections=[entries[i : i + MOST_ENTRIES] for i in range(0, len(entries), MOST_ENTRIES)],
        kinds=list(kinds),
        inlined_kinds={number for kind, number in kinds.items() if kind.is_inlined},
        unit=ARENA_UNIT,
        total=total,
        most_polls=MOST_POLLS,
    )
    return replace(kernel, arguments=(memory.gathered, *kernel.arguments[1:])), [*firsts, total]
