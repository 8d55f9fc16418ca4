"""Wraps bodies in a kernel, and kernels in a program."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from litecl.codegen.body import Body, render
from litecl.codegen.storage import Storage
from litecl.device.features import Feature
from litecl.graph.tensor import Tensor
from litecl.plan import ARENA_UNIT, Argument, Image, Region, Weight

SUB_GROUP_SIZE = 16

# Files of helper functions, and what shows that a program uses one. Not every driver could compile all.
_PRELUDES = {
    "prelude.cl": "",
    "images.cl": "_imagef(",
    "integers.cl": "dot4",
    "doubles.cl": "round_product(",
    "halves.cl": "_HALVES(",
    "tensor.cl": "mma_",
}

# Bodies that run one after the other. Only bodies of one tile form chains of more than one.
Chain = Sequence[Body]
# Where an activation lies: in an image, or at an offset into a buffer.
Places = Callable[[Tensor], Image | tuple[Region, int]]


@dataclass(frozen=True)
class Kernel:
    """Places are arguments and not literals, so layers that are alike share one kernel."""

    name: str
    source: str
    bodies: tuple[Body, ...]
    arguments: tuple[Argument, ...]
    groups: int
    scratch: int


class Signature:
    """A kernel's parameters, made as its bodies ask for tensors."""

    def __init__(self, places: Places) -> None:
        self._places = places
        self._names: dict[object, str] = {}
        self.parameters: list[str] = []
        self.arguments: list[Argument] = []

    def parameter(self, key: object, type_name: str, stem: str, argument: Argument) -> str:
        if key not in self._names:
            self._names[key] = f"{stem}{len(self._names)}"
            self.parameters.append(f"{type_name} {self._names[key]}")
            self.arguments.append(argument)
        return self._names[key]

    def reference(self, tensor: Tensor, storage: Storage, written: bool) -> str:
        type_name = storage.parameter(written)
        if tensor.known:
            weight = Weight(tensor, storage.dtype, storage.image)
            return self.parameter((tensor, storage), type_name, "weight", weight)
        place = self._places(tensor)
        if isinstance(place, Image):
            return self.parameter(tensor, type_name, "image", place)
        region, start = place
        arena = self.parameter(region, "__global char*", "arena", region)
        offset = self.parameter(tensor, "const uint", "at", start // ARENA_UNIT)
        return f"({type_name})({arena} + (size_t){offset} * {ARENA_UNIT})"

    def references(self, body: Body) -> list[str]:
        return [self.reference(x, storage, x is body.target) for x, storage in body.tensors.items()]


def named_kernel(
    template: Path,
    bodies: tuple[Body, ...],
    signature: Signature,
    groups: int,
    least_scratch: int = 0,
    **variables: object,
) -> Kernel:
    """The wrapper that `template` writes around `bodies`. Equal ones get equal names."""
    scratch = math.ceil(max(least_scratch, *(body.scratch for body in bodies)) / 16)
    source = render(
        template,
        name="$name",
        group_size=bodies[0].threads,
        parameters=signature.parameters,
        scratch=scratch,
        **variables,
    )
    name = f"launch_{hashlib.sha256(source.encode()).hexdigest()[:12]}"
    return Kernel(
        name, source.replace("$name", name), bodies, tuple(signature.arguments), groups, scratch * 16
    )


def write_kernel(chains: Sequence[Chain], places: Places, most_groups: int | None) -> Kernel:
    """One launch of independent chains. Where groups are limited, each takes a run of tiles."""
    bodies = tuple(body for chain in chains for body in chain)
    signature = Signature(places)
    described, end = [], 0
    for chain in chains:
        tiles = chain[0].tiles
        run = math.ceil(tiles / most_groups) if most_groups else 1
        start, end = end, end + math.ceil(tiles / run)
        calls = [f"{body.name}({', '.join(signature.references(body))}" for body in chain]
        described.append({"start": start, "end": end, "tiles": tiles, "run": run, "calls": calls})

    sub_group_size = SUB_GROUP_SIZE * any(Feature.SUB_GROUP_SIZE in body.features for body in bodies)
    template = Path(__file__).with_suffix(".cl")
    return named_kernel(template, bodies, signature, end, chains=described, sub_group_size=sub_group_size)


def write_program(kernels: Iterable[Kernel], features: frozenset[Feature]) -> str:
    """The source of all kernels, with each distinct function in it once."""
    switches = sorted(features & {Feature.HALF, Feature.WRITES_3D})
    parts = [f"#pragma OPENCL EXTENSION {extension} : enable" for extension in switches]
    functions = {}
    for kernel in kernels:
        functions.update({body.name: body.source for body in kernel.bodies})
        functions[kernel.name] = kernel.source
    code = "\n\n".join(functions.values())
    parts += [Path(__file__).with_name(name).read_text() for name, sign in _PRELUDES.items() if sign in code]
    return "\n\n".join([*parts, code]) + "\n"
