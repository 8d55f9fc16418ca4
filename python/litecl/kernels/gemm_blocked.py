"""The convolution for GPUs without fast local memory, in all the forms that their vendors favour."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from litecl.codegen.images import Texture
from litecl.codegen.launch import SUB_GROUP_SIZE
from litecl.codegen.stage import Read, Stage
from litecl.codegen.storage import Buffer
from litecl.device.features import Feature
from litecl.device.habits import WeightPath
from litecl.graph import elementwise as ew
from litecl.graph import views
from litecl.graph.tensor import FLOAT16, FLOAT32, Array, Tensor, constant
from litecl.kernels import gemm as products
from litecl.kernels.gemm import Gemm
from litecl.kernels.gemm_direct import Direct
from litecl.kernels.variant import Job, Standing, ceil_div, next_power_of_two

_NEEDS = {
    WeightPath.BROADCAST: {Feature.SUB_GROUPS, Feature.SUB_GROUP_SIZE},
    WeightPath.TEXTURES: {Feature.IMAGES},
}
_PACKED_ONLY = (WeightPath.CONSTANT, WeightPath.ASYNC, WeightPath.TEXTURES)  # no use for run-time weights
_SHARED = (
    WeightPath.LOCAL,
    WeightPath.ASYNC,
    WeightPath.BROADCAST,
)  # among threads that make the same channels


@dataclass(frozen=True)
class Blocked(Direct):
    """A thread's `rows` are a block in space. `depth` unrolls the loop over input channels."""

    weights: WeightPath
    block_y: int = 1
    block_z: int = 1
    group_x: int = 0  # threads of a group along the width; 0 flattens the space
    flat: bool = False  # flattens the output channels too
    channels_first: bool = False  # in the order of launch
    dot: bool = False  # each vector of weights holds four input channels, not four output channels
    half: bool = False  # multiplies halves

    @property
    def _space(self) -> tuple[int, int, int]:
        z, y, x = (1, 1, *self.job.tensor.shape[1:-1])[-3:]
        return z, y, x

    @property
    def _block(self) -> tuple[int, int, int]:
        return self.block_z, self.block_y, self.rows // (self.block_y * self.block_z)

    @property
    def _blocks(self) -> tuple[int, int, int]:
        """Planes of blocks, counting all batches, and the rows and columns of each."""
        z, y, x = map(ceil_div, self._space, self._block)
        return z * self.job.tensor.shape[0], y, x

    @property
    def _tiles_m(self) -> int:
        planes, down, across = self._blocks
        if not self.group_x:
            return ceil_div(planes * down * across, self.job.threads)
        return planes * ceil_div(down, self.job.threads // self.group_x) * ceil_div(across, self.group_x)

    @property
    def busy_threads(self) -> int:
        return math.prod(self._blocks) * self.gemm.groups * ceil_div(self.gemm.n, self.tile_n)

    @property
    def tiles(self) -> int:
        if self.flat:
            return ceil_div(self.busy_threads, self.job.threads)
        return self._tiles_m * self.gemm.groups * ceil_div(self.gemm.n, self.tile_n)

    @property
    def _weight_shape(self) -> tuple[int, int]:
        """Rows and columns, with the padding."""
        gemm = self.gemm
        rows = math.prod(gemm.taps) * self._steps * self.depth
        return rows, gemm.groups * ceil_div(gemm.n, self.tile_n) * self.tile_n

    @property
    def weight_bytes(self) -> int:
        return math.prod(self._weight_shape) * 4

    @property
    def possible(self) -> bool:
        job, path = self.job, self.weights
        if not _NEEDS.get(path, set()) <= job.traits.features or (self.flat and path in _SHARED):
            return False
        floats = job.tensor.dtype == job.tensor.operands[1].dtype == FLOAT32
        if not floats and (self.dot or self.half or path not in (WeightPath.GLOBAL, WeightPath.LOCAL)):
            return False
        if path in _PACKED_ONLY and not job.tensor.operands[1].known:
            return False
        if path is WeightPath.TEXTURES:
            rows, columns = self._weight_shape
            return Texture(FLOAT32, "texture_2d", (rows // 4, columns // 4, 4)).image.fits(job.device)
        if path is WeightPath.BROADCAST:
            return job.threads >= SUB_GROUP_SIZE
        return path is not WeightPath.CONSTANT or self.weight_bytes <= job.device.constant_memory

    @property
    def standing(self) -> Standing:
        """Too few rows are better served by threads that share the channels of one."""
        return Standing.PREFERRED if self.gemm.m >= self.job.threads // 2 else Standing.TUNING_ONLY

    def _unroll(self) -> list[int]:
        return [1, 1, 1, self.depth]

    def _weight_reads(self, result: Tensor, half: bool) -> dict[str, Read]:
        reads = {}
        if half:
            x, filters = result.operands
            scales = _half_scales(filters)
            scaled = ew.multiply(filters, constant((1 / scales).reshape((-1,) + (1,) * (filters.rank - 1))))
            result = replace(result, operands=(x, scaled))
            reads["scale"] = Read(constant(scales.reshape(self.gemm.groups, self.gemm.n)), 4)
        return reads | self._packed_reads(result)

    def _packed_reads(self, result: Tensor) -> dict[str, Read]:
        packed = self.gemm.right(result, self.tile_n, channel_multiple=self.depth)
        if result.operands[1].dtype != FLOAT32:
            return {"right": self.job.read_filters(packed, 4)}
        groups, panels, k, _ = packed.shape
        quads = views.reshape(packed, (groups * panels, k // 4, 4, self.vectors, 4))
        if self.dot:
            quads = views.transpose(quads, (0, 1, 4, 3, 2))
        dtype = self.job.filter_type(result.operands[1])
        if self.weights is WeightPath.TEXTURES:
            shape = (k // 4, groups * panels * self.vectors, 4)
            by_channel = views.transpose(quads, (2, 1, 0, 3, 4))
            parts = (views.reshape(views.strided(by_channel, {0: range(d, d + 1)}), shape) for d in range(4))
            return {f"right{d}": Read(x, 4, Texture(dtype, "texture_2d", shape)) for d, x in enumerate(parts)}
        storage = Buffer(dtype, "__constant" if self.weights is WeightPath.CONSTANT else "__global")
        width = 1 if self.weights is WeightPath.BROADCAST else 4
        address = self.weights is WeightPath.ASYNC
        return {"right": Read(views.reshape(quads, packed.shape), width, storage, address)}

    def stages(self) -> list[Stage]:
        [stage] = super().stages()
        filters = self.job.tensor.operands[1]
        halves = self.job.filter_type(filters) == FLOAT16
        half = self.half and halves and self.job.traits.multiplies_halves and self.job.reads_halves
        planes, down, across = self._blocks
        constants = {
            **stage.constants,
            **dict(zip(("OUT_Z", "OUT_Y", "OUT_X"), self._space, strict=True)),
            **dict(zip(("BLOCK_Z", "BLOCK_Y", "BLOCK_X"), self._block, strict=True)),
            "PLANES": planes,
            "BLOCKS_Z": planes // self.job.tensor.shape[0],
            "BLOCKS_Y": down,
            "BLOCKS_X": across,
            "TILES_M": self._tiles_m,
            "WHOLE_TILES": False,
            "GROUP_X": self.group_x,
            "FLAT": self.flat,
            "M_FIRST": not self.channels_first,
            "PANEL": self.tile_n,
            "TAP_PITCH": self._steps * self.depth,
            "DOT": self.dot,
            "HALF": half,
            "HALF_WEIGHTS": halves,
            "SUB_GROUP": SUB_GROUP_SIZE,
        }
        return [
            replace(
                stage,
                template=Path(__file__).with_suffix(".cl"),
                reads={"left": stage.reads["left"], **self._weight_reads(self.job.tensor, half)},
                constants=constants,
                snippets={**stage.snippets, "weights": self.weights},
                scratch=self.depth
                * self.tile_n
                * self.job.tensor.dtype.itemsize
                * (self.weights in (WeightPath.LOCAL, WeightPath.ASYNC)),
                features=frozenset(_NEEDS.get(self.weights, set()) | ({Feature.HALF} if half else set())),
            )
        ]


def _half_scales(filters: Tensor) -> Array:
    """For each output, a power of two that brings its weights below 1/4, where no four products overflow."""
    largest = np.abs(filters.evaluate()).reshape(filters.shape[0], -1).max(axis=1)
    return np.asarray(np.ldexp(4.0, np.maximum(np.frexp(largest * 1.01)[1], -100)), np.float32)


def applies(job: Job) -> bool:
    return products.applies(job) and not job.device.is_cpu and (job.tuning or bool(job.traits.habits.block))


def _favourite(job: Job, gemm: Gemm) -> Blocked:
    """The vendor's usual form, with a block that shrinks until the GPU has enough threads."""
    habits = job.traits.habits
    *_, height, width = (1, *job.tensor.shape[1:-1])
    x, y, vectors = habits.block or (2, 1, 2)
    x, y, vectors = min(x, width), min(y, height), min(vectors, next_power_of_two(ceil_div(gemm.n, 4)))
    while True:
        variant = Blocked(job, gemm, 4, x * y, vectors, 1, 1, 4, WeightPath.GLOBAL, block_y=y)
        if x * y * vectors == 1 or variant.busy_threads >= job.device.compute_units * habits.busy_threads:
            break
        x, y, vectors = (
            (x, y, vectors // 2) if vectors > x * y else (x, 1, vectors) if y > 1 else (1, 1, vectors)
        )

    # A group keeps its shape only where the image is large enough to fill it.
    group_x = min(habits.group_width, job.threads)
    shaped = group_x and width // x >= group_x and height // y >= job.threads // group_x
    floats = job.tensor.operands[1].dtype == FLOAT32
    half = job.traits.multiplies_halves and job.reads_halves and floats
    variant = replace(
        variant, group_x=group_x if shaped else 0, dot=habits.dot_products and floats and not half, half=half
    )
    small = variant.weight_bytes // (2 if job.traits.stores_halves else 1) <= habits.small_filter
    paths = (*[WeightPath.CONSTANT] * small, *habits.weights, WeightPath.GLOBAL)
    return next(choice for path in paths if (choice := _with_path(variant, path)).possible)


def _with_path(variant: Blocked, path: WeightPath) -> Blocked:
    """Weights that pass through local memory come in longer runs, which need fewer barriers."""
    staged = path in (WeightPath.LOCAL, WeightPath.ASYNC)
    depth = next(
        depth for depth in (16, 8, 4) if depth == 4 or (staged and variant.gemm.channels % depth == 0)
    )
    return replace(variant, weights=path, depth=depth if variant.rows == 1 else min(depth, 8))


def candidates(job: Job) -> Iterator[Blocked]:
    """The favourite and, for tuning, all that differ from it in one respect."""
    base = _favourite(job, Gemm.of(job.tensor))
    if not job.tuning:
        return iter([base])
    blocks = ((1, 1, 1), (1, 1, 2), (1, 2, 1), (1, 2, 2), (1, 1, 4), (2, 1, 1), (2, 2, 1))
    found = [
        base,
        *(_with_path(base, path) for path in WeightPath),
        *(
            replace(base, rows=z * y * x, block_y=y, block_z=z)
            for z, y, x in blocks
            if all(map(int.__le__, (z, y, x), base._space))
        ),
        *(replace(base, vectors=vectors) for vectors in (1, 2, 4, 8) if vectors * 2 < max(base.gemm.n, 3)),
        *(replace(base, depth=depth) for depth in (4, 8, 16) if depth < max(2 * base.gemm.channels, 5)),
        *(replace(base, group_x=group_x) for group_x in (0, 4, 8, 16) if group_x <= job.threads),
        replace(base, weights=WeightPath.GLOBAL, group_x=0, flat=True),
        replace(base, channels_first=True),
        replace(base, dot=not base.dot, half=False),
        replace(base, half=False),
    ]
    room = job.traits.habits.registers
    usable = (variant for variant in found if variant.possible and variant.rows * variant.tile_n <= room)
    return iter({variant.label: variant for variant in (base, *usable)}.values())
