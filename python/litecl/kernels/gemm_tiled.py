"""A matrix product tiled in registers and local memory, with k split in and across groups."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from litecl.codegen.stage import Read, Stage
from litecl.codegen.values import Vector
from litecl.graph import views
from litecl.kernels import gemm as products
from litecl.kernels import gemm_tensor
from litecl.kernels.cost import Work
from litecl.kernels.gemm import Gemm, GemmVariant, mostly_empty
from litecl.kernels.reduce import finishing_work, split_stages
from litecl.kernels.variant import Job, Standing, ceil_div, next_power_of_two, powers_of_two

_UNROLLED_PRODUCTS = 512
# This kernel takes about half as long again to compile as the direct one, so it has to win clearly.
_PRICE_OF_COMPILING_NS = 1500
_FEWEST_PRODUCTS = 10_000_000  # with which it does, so that a small layer is spared the search


@dataclass(frozen=True)
class Tiled(GemmVariant):
    tile_k: int
    splits: int

    @property
    def steps(self) -> int:
        return ceil_div(self.gemm.k, self.tile_k * self.splits)

    @property
    def scratch(self) -> int:
        copy = self.job.tensor.dtype.itemsize * (self.tile_m * (self.tile_k + 4) + self.tile_k * self.tile_n)
        return max(min(self.steps, 2) * copy, self.slice_scratch)

    @property
    def _turns(self) -> int:
        return self.tile_k // (4 * self.slices)

    @property
    def _unroll(self) -> int:
        return max(1, min(self._turns, _UNROLLED_PRODUCTS // (16 * self.rows * self.vectors)))

    @property
    def standing(self) -> Standing:
        return Standing.USUAL if self.job.traits.habits.fast_local_memory else Standing.TUNING_ONLY

    @property
    def cost(self) -> float:
        return super().cost + _PRICE_OF_COMPILING_NS

    def work(self) -> list[Work]:
        steps, sums = self.steps, self.rows * self.vectors
        quads = 4 * self.job.threads
        left, right = ceil_div(self.tile_m * self.tile_k, quads), ceil_div(self.tile_n * self.tile_k, quads)
        left_loads = left * (1 if self.gemm.channels % 4 == 0 else 4)
        left_lines = left_loads * max(4, 128 / min(self.tile_k, self.gemm.channels))
        work = Work(
            tiles=self.tiles * self.splits,
            arithmetic=steps * self._turns * 16 * sums,
            loads=steps * (left_loads * (1 if self.gemm.k == self.gemm.channels else 2) + right),
            lines=steps * (left_lines + right * max(4, 128 / self.tile_n)),
            trips=steps,
            traffic=4 * steps * self.tile_k * (self.tile_m + self.tile_n),
            stores=self.stores,
            local=steps * (self._turns * (self.rows + 4 * self.vectors) + 2 * (left + right))
            + 3 * sums * (self.slices > 1),
            registers=32 + 4 * (sums + self.rows + left + right),
            scratch=self.scratch,
            barriers=steps + 1,
        )
        return [work, *finishing_work(self.job, self.splits)]

    def stages(self) -> list[Stage]:
        gemm, result = self.gemm, self.job.tensor
        panel = ceil_div(gemm.n, 4) * 4
        left = views.reshape(gemm.left(result), (gemm.groups, gemm.m, gemm.k))
        stage = Stage(
            Path(__file__).with_suffix(".cl"),
            tiles=self.tiles * self.splits,
            reads={"left": Read(left, 4), "right": self.read_right(panel)},
            write=self.write,
            constants={
                **self.constants,
                "K": gemm.k,
                "TILE_K": self.tile_k,
                "STEPS": self.steps,
                "WHOLE_STEPS": self.splits * self.steps * self.tile_k == gemm.k,
                "PANEL": panel,
            },
            types={"acc_t": Vector(result.dtype, 4)},
            snippets={"unroll": self._unroll, "multiply_add": self.multiply_add},
            scratch=self.scratch,
        )
        return split_stages(self.job, stage, self.splits)


def applies(job: Job) -> bool:
    return products.applies(job) and job.threads >= 32


def candidates(job: Job) -> Iterator[Tiled]:
    gemm = Gemm.of(job.tensor)
    if not job.tuning and (job.tensor.size * gemm.k < _FEWEST_PRODUCTS or gemm_tensor.applies(job)):
        return
    for rows, vectors in ((2, 1), (4, 1), (8, 1), (4, 2), (8, 2)):
        if rows * vectors * 8 > job.traits.habits.registers:
            continue
        for columns in (2, 4, 8, 16):
            for slices in powers_of_two(min(32, job.threads // columns // 2)):
                tile_m, tile_n = rows * job.threads // (columns * slices), columns * vectors * 4
                if mostly_empty(tile_m, gemm.m) or mostly_empty(tile_n, max(gemm.n, 8)):
                    continue
                deepest = min(
                    next_power_of_two(gemm.k),
                    8192 // next_power_of_two(tile_m + tile_n),
                    16 * slices,
                    4 * job.threads,
                )
                for tile_k in powers_of_two(deepest, start=max(8, 4 * slices, deepest // 2)):
                    for splits in (1, 4, 8, 16):
                        variant = Tiled(job, gemm, 4, rows, vectors, columns, slices, tile_k, splits)
                        crowded = variant.tiles * splits > 3 * job.device.compute_units
                        if splits > 1 and (crowded or gemm.k < splits * max(tile_k, 256)):
                            break
                        if variant.scratch <= job.device.local_memory:
                            yield variant
