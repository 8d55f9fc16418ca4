"""Wraps bodies in a kernel, and kernels in a program."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from litecl.codegen.body import Body, render
from litecl.graph.tensor import Tensor
from litecl.plan import ARENA_UNIT

# Bodies that run one after the other. Only bodies of one tile form chains of more than one.
Chain = Sequence[Body]


@dataclass(frozen=True)
class Kernel:
    name: str
    source: str
    bodies: tuple[Body, ...]
    tensors: tuple[Tensor, ...]  # its arguments after the arena
    groups: int


def write_kernel(chains: Sequence[Chain], group_size: int, most_groups: int | None) -> Kernel:
    """One launch of independent chains. Where groups are limited, each takes a run of tiles."""
    bodies = tuple(body for chain in chains for body in chain)
    numbers: dict[Tensor, int] = {}
    parameters = ["__global char* arena"]

    def pointer(tensor: Tensor, type_name: str) -> str:
        if tensor not in numbers:
            numbers[tensor] = number = len(numbers)
            parameters.append(f"{type_name} restrict w{number}" if tensor.known else f"const uint at{number}")
        number = numbers[tensor]
        return f"w{number}" if tensor.known else f"({type_name})(arena + (size_t)at{number} * {ARENA_UNIT})"

    described, end = [], 0
    for chain in chains:
        tiles = chain[0].tiles
        run = math.ceil(tiles / most_groups) if most_groups else 1
        start, end = end, end + math.ceil(tiles / run)
        calls = [f"{body.name}({', '.join(map(pointer, body.tensors, body.parameters))}" for body in chain]
        described.append({"start": start, "end": end, "tiles": tiles, "run": run, "calls": calls})

    scratch = math.ceil(max(body.scratch for body in bodies) / 16)
    template = Path(__file__).with_suffix(".cl")
    source = render(
        template,
        name="$name",
        group_size=group_size,
        parameters=parameters,
        scratch=scratch,
        chains=described,
    )
    name = f"launch_{hashlib.sha256(source.encode()).hexdigest()[:12]}"
    return Kernel(name, source.replace("$name", name), bodies, tuple(numbers), end)


def write_program(kernels: Iterable[Kernel]) -> str:
    """The source of all kernels, with each distinct function in it once."""
    functions = {"": Path(__file__).with_name("prelude.cl").read_text()}
    for kernel in kernels:
        functions.update({body.name: body.source for body in kernel.bodies})
        functions[kernel.name] = kernel.source
    return "\n\n".join(functions.values()) + "\n"
