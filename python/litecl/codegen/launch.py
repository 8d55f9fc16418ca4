"""Wraps tile functions in a kernel, and kernels in a program."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from litecl.codegen.storage import Storage
from litecl.codegen.tile_function import TileFunction, render
from litecl.ir.tensor import Tensor
from litecl.plan import ARENA_UNIT, Argument, Image, Region, Source, Weight
from litecl.target.features import Feature
from litecl.target.instructions import MATRIX_UNITS

SUB_GROUP_SIZE = 16

_EXTENSIONS = (Feature.WRITES_3D, Feature.HALF)
# Each file of helpers, and the texts that show that a program uses it. Not every driver can compile them all.
_PRELUDES = {
    "prelude.cl": "",
    "images.cl": "_imagef(",
    "integers.cl": "dot4|UNIT_PRODUCT",
    "doubles.cl": "round_product(",
    "halves.cl": "_HALVES",
    "tensor.cl": "mma_|UNIT_PRODUCT",
    "units/operands.cl": "UNIT_PRODUCT",
    **{f"units/{unit}.cl": f"units/{unit}.cl" for unit in MATRIX_UNITS},
    "units/products.cl": "UNIT_PRODUCT",
    "warpgroup.cl": "wgmma_",
    "gate.cl": "gate_t",
    "teams.cl": "team_sum",
    "streams.cl": "stream_",
}

# Tile functions that run one after the other. A chain has more than one only if each has a single tile.
Chain = Sequence[TileFunction]
# Returns where an activation lies: in an image, or at an offset into a buffer.
Places = Callable[[Tensor], Image | tuple[Region, int]]


@dataclass(frozen=True)
class Kernel:
    """Holds a kernel's source and the arguments of one launch.

    Memory offsets are arguments and not literals, so layers that are alike share one kernel.
    """

    name: str
    source: str
    functions: tuple[TileFunction, ...]
    arguments: tuple[Argument, ...]
    groups: int
    scratch: int


class Signature:
    """Collects a kernel's parameters and arguments as its tile functions ask for tensors."""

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
        if tensor.is_constant:
            weight = Weight(tensor, storage.dtype, storage.image)
            return self.parameter((tensor, storage), type_name, "weight", weight)
        place = self._places(tensor)
        if isinstance(place, Image):
            return self.parameter(tensor, type_name, "image", place)
        region, start = place
        arena = self.parameter(region, "__global char*", "arena", region)
        offset = self.parameter(tensor, "const uint", "at", start // ARENA_UNIT)
        return f"({type_name})({arena} + (size_t){offset} * {ARENA_UNIT})"

    def references(self, function: TileFunction) -> list[str]:
        return [
            self.reference(x, storage, x is function.destination) for x, storage in function.tensors.items()
        ]


def named_kernel(
    template: Path,
    functions: tuple[TileFunction, ...],
    signature: Signature,
    groups: int,
    least_scratch: int = 0,
    **variables: object,
) -> Kernel:
    """Renders `template` as a kernel that calls `functions`. Equal kernels get equal names."""
    scratch = math.ceil(max(least_scratch, *(function.scratch for function in functions)) / 16)
    source = render(
        template,
        name="$name",
        group_size=functions[0].threads,
        parameters=signature.parameters,
        scratch=scratch,
        **variables,
    )
    name = f"launch_{hashlib.sha256(source.encode()).hexdigest()[:12]}"
    return Kernel(
        name, source.replace("$name", name), functions, tuple(signature.arguments), groups, scratch * 16
    )


def write_kernel(chains: Sequence[Chain], places: Places, most_groups: int | None) -> Kernel:
    """Writes a kernel that runs independent chains. Under `most_groups`, a group takes a run of tiles."""
    functions = tuple(function for chain in chains for function in chain)
    signature = Signature(places)
    described, end = [], 0
    for chain in chains:
        tiles = chain[0].tiles
        run = math.ceil(tiles / most_groups) if most_groups else 1
        start, end = end, end + math.ceil(tiles / run)
        calls = [(f"{x.name}({', '.join(signature.references(x))}", x.early is not None) for x in chain]
        described.append({"start": start, "end": end, "tiles": tiles, "run": run, "calls": calls})

    features = {feature for function in functions for feature in function.features}
    assert can_share_a_launch(functions)
    return named_kernel(
        Path(__file__).with_suffix(".cl"),
        functions,
        signature,
        end,
        chains=described,
        sub_group_size=SUB_GROUP_SIZE * (Feature.SUB_GROUP_SIZE in features),
        on_matrix_unit=Feature.MATRIX_UNIT in features,
    )


def can_share_a_launch(functions: Sequence[TileFunction]) -> bool:
    """Says whether the functions agree on a sub-group's size, which a matrix unit has its own of."""
    sized = {Feature.SUB_GROUP_SIZE, Feature.MATRIX_UNIT}
    return not sized <= {feature for function in functions for feature in function.features}


def write_source(kernels: Iterable[Kernel]) -> Source:
    """Returns the source of all kernels, with each distinct function in it once."""
    parts = {x.value: f"#pragma OPENCL EXTENSION {x} : enable" for x in _EXTENSIONS}
    parts |= {name: (Path(__file__).parent / name).read_text() for name in _PRELUDES}
    needs = {}
    for kernel in {kernel.name: kernel for kernel in kernels}.values():
        own = {function.name: function.source for function in kernel.functions} | {kernel.name: kernel.source}
        extensions = [x.value for x in _EXTENSIONS if any(x in y.features for y in kernel.functions)]
        preludes = [
            name
            for name, markers in _PRELUDES.items()
            if any(marker in x for marker in markers.split("|") for x in own.values())
        ]
        needs[kernel.name] = (*extensions, *preludes, *own)
        parts |= own
    used = {name for names in needs.values() for name in names}
    return Source({name: text for name, text in parts.items() if name in used}, needs)
