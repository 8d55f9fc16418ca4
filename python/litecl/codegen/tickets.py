"""Wraps all of a plan's bodies in one kernel, whose groups keep order among themselves."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from litecl.codegen.launch import Chain, Kernel, Places, Signature, named_kernel
from litecl.codegen.storage import Buffer
from litecl.device.info import DeviceInfo
from litecl.graph.tensor import Tensor
from litecl.plan import Counters

MOST_POLLS = 1 << 20  # about a second on a GPU, where a plan that takes this form needs a millisecond
_CACHED_WEIGHTS = 12 << 20  # with more bytes than this, each level asks for the weights of the next


class _Kind(NamedTuple):
    """The code of a chain."""

    parameters: tuple[tuple[str, str], ...]  # types and names
    calls: tuple[str, ...]


def _describe(chain: Chain, signature: Signature) -> tuple[_Kind, dict[str, str]]:
    """Its kind, and what each of that kind's parameters points to."""
    pointers: dict[str, str] = {}
    parameters, calls = [], []
    for body in chain:
        names = []
        for (tensor, storage), pointer in zip(body.tensors.items(), signature.references(body), strict=True):
            names.append(f"p{len(pointers)}")
            parameters.append((storage.parameter(tensor is body.target), names[-1]))
            pointers[names[-1]] = pointer
        calls.append(f"{body.name}({', '.join(names)}")
    return _Kind(tuple(parameters), tuple(calls)), pointers


def tickets_for(chain: Chain, groups: int) -> int:
    """At most one for each group, and all with about as many tiles."""
    return math.ceil(chain[0].tiles / math.ceil(chain[0].tiles / groups))


def write_ticket_kernel(
    levels: Sequence[Sequence[Chain]], places: Places, counters: Tensor, stamps: Tensor, device: DeviceInfo
) -> tuple[Kernel, list[int]]:
    """The kernel, and each body's first ticket followed by the number of all.

    The chains of a level need only those of earlier levels. Times go to `stamps` unless it is empty.
    """
    firsts: list[int] = []
    signature = Signature(places, literal_offsets=True)
    kinds: dict[_Kind, int] = {}  # layers that are alike share their code
    entries: list[dict[str, object]] = []
    total, groups = 0, device.compute_units  # a second group on a unit would only unbalance the levels
    weights = [
        [(x, body.tensors[x]) for chain in level for body in chain for x in body.streamed] for level in levels
    ]
    size = sum(x.size * storage.dtype.itemsize for level in weights for x, storage in level)
    prefetches = device.nvidia_capability >= (9, 0) and size > _CACHED_WEIGHTS
    for level, coming in zip(levels, [*weights[1:], []], strict=True):
        needs = total
        for chain in level:
            kind, pointers = _describe(chain, signature)
            tickets = tickets_for(chain, groups)
            firsts += [total] * len(chain)
            entries.append(
                {
                    "kind": kinds.setdefault(kind, len(kinds)),
                    "needs": needs,
                    "first": total,
                    "tickets": tickets,
                    "tiles": chain[0].tiles,
                    "pointers": pointers,
                    "coming": [
                        (signature.reference(x, storage, written=False), x.size * storage.dtype.itemsize)
                        for x, storage in coming
                        if prefetches and chain is level[0]
                    ],
                }
            )
            total += tickets

    kernel = named_kernel(
        Path(__file__).with_suffix(".cl"),
        tuple(body for level in levels for chain in level for body in chain),
        signature,
        groups=min(groups, total),
        least_scratch=1,
        control=signature.reference(counters, Buffer(counters.dtype), written=True),
        stamps=stamps.size and signature.reference(stamps, Buffer(stamps.dtype), written=True),
        done_offset=Counters.DONE,
        entries=entries,
        kinds=list(kinds),
        pointers=sorted({name for kind in kinds for _, name in kind.parameters}),
        total=total,
        most_polls=MOST_POLLS,
    )
    return kernel, [*firsts, total]
