"""Computes a large matrix product with Hopper's wgmma, in the main loop of `gemm_tensor`."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from litecl.codegen.spec import KernelSpec, Read
from litecl.codegen.storage import Buffer
from litecl.ir import views
from litecl.ir.tensor import FLOAT16, Tensor
from litecl.kernels.cost import RESIDENT_SCRATCH, Work
from litecl.kernels.gemm import gemm_tensor
from litecl.kernels.gemm.common import Gemm, mostly_empty
from litecl.kernels.map import map as plain_map
from litecl.kernels.reduce.reduce import with_final_reduction
from litecl.kernels.tensor_cores import warp
from litecl.kernels.tensor_cores.units import WGMMA
from litecl.kernels.tensor_cores.warp import THREADS, Mode
from litecl.kernels.variant import Priority, Problem, Variant, ceil_div
from litecl.util.stored import stored_as

_TILE_K = 32  # words, as the unit's swizzle has them
_SPARE = 1024 + 64  # bytes to align the stages, and for their barriers
_FEWEST_ROWS = 512  # of a product for which `cost` has been measured
_LEAST_IN_A_MEGAKERNEL = 1 << 28  # multiply-adds. Smaller products would not repay the probe.
# Each tile's blocks of 64 rows for a warpgroup, its columns, and its stages.
_SHAPES = (
    *((1, 64, 4), (1, 96, 6), (1, 128, 6), (1, 128, 3), (1, 160, 5)),
    *((1, 192, 4), (1, 224, 4), (1, 256, 4), (2, 64, 4)),
)


@stored_as("gemm_warpgroup", "rows tile_n stages splits")
@dataclass(frozen=True)
class WarpgroupGemm(Variant):
    gemm: Gemm  # with its channels padded
    rows: int  # blocks of a warpgroup
    tile_n: int
    stages: int
    splits: int = 1

    @property
    def tile_m(self) -> int:
        return self.rows * WGMMA.rows * THREADS // WGMMA.threads

    @property
    def tiles(self) -> int:
        gemm = self.gemm
        return gemm.groups * ceil_div(gemm.m, self.tile_m) * ceil_div(gemm.n, self.tile_n) * self.splits

    @property
    def steps(self) -> int:
        words = gemm_tensor.words_of(self.gemm, warp.expected_mode(self.problem))
        return ceil_div(words, _TILE_K * self.splits)

    @property
    def scratch(self) -> int:
        return _SPARE + min(self.stages, self.steps) * 4 * _TILE_K * (self.tile_m + self.tile_n)

    @property
    def priority(self) -> Priority:
        gemm, least = self.gemm, _LEAST_IN_A_MEGAKERNEL * self.problem.target.megakernel
        is_large = gemm.m >= _FEWEST_ROWS and gemm.groups * gemm.m * gemm.n * gemm.k >= least
        return gemm_tensor.priority_of(self.problem) if is_large else Priority.TUNING_ONLY

    @property
    def cost(self) -> float:
        """Has weights of its own, from least squares over 59 layers of ResNet-50 and of transformers."""
        gemm, area = self.gemm, self.tile_m * self.tile_n / 128**2
        share = ceil_div(self.tiles, self.problem.device.compute_units)
        is_shared = area <= 1 and 2 * self.scratch <= RESIDENT_SCRATCH and not self.problem.target.megakernel
        rounds = ceil_div(share, 1 + is_shared)
        waiting = rounds * (230 + 240 * self.steps + 218 * area)  # which a second group on the unit hides
        copying = self.rows * (124 + 58 * (gemm.k > gemm.channels))
        working = share * (self.steps * (191 * area + copying) + 1234 * area)
        joining = (self.splits > 1) * (4560 + 2.08e-3 * self.splits * self.problem.tensor.size)
        padding = (gemm != Gemm.of(self.problem.tensor)) * (
            4000 + 2e-3 * self.problem.tensor.operands[0].size
        )
        return 1100 + waiting + working + joining + padding

    @property
    def order(self) -> Hashable:
        return type(self), self.splits, self.splits > 1 and self.gemm.k

    def work(self) -> list[Work]:
        steps, loads = self.steps, self.steps * (self.tile_m + self.tile_n) // 32
        return [
            Work(self.tiles, 4 * loads, loads, 4 * loads, steps, 16 * THREADS * loads, scratch=self.scratch)
        ]

    def specs(self) -> list[KernelSpec]:
        result, padded = self.problem.tensor, replace(self.problem, tensor=_with_whole_chunks(self.problem))
        x, filters = padded.tensor.operands
        spec = gemm_tensor.main_loop(padded, WGMMA, (self.tile_m, self.tile_n, _TILE_K), self.splits, 8)
        in_flight = int(self.stages > 3)  # which needs a stage of its own
        is_bulk = views.is_weight(filters) and filters.dtype == result.dtype
        spec = replace(
            spec,
            reads=spec.reads | ({"right": self._staged(filters)} if is_bulk else {}),
            write=replace(spec.write, tensor=result),
            constants=spec.constants
            | {
                "ROWS": self.rows,
                "SPLITS": self.splits,
                "STAGES": min(self.stages, self.steps),
                "AHEAD": self.steps if self.steps <= self.stages else self.stages - 1 - in_flight,
                "IN_FLIGHT": in_flight,
                "UNIT_COPIES": is_bulk,
                "PADDED_N": self.gemm.n + -self.gemm.n % 32,
                "BATCH": math.gcd(self.tile_n // 32, 2),
            },
            scratch=self.scratch,
            uses_wgmma=True,
        )
        first = [] if padded.tensor is result else [plain_map.spec(replace(self.problem, tensor=x))]
        return [*first, *with_final_reduction(self.problem, spec, self.splits)]

    def _staged(self, filters: Tensor) -> Read:
        """Returns the weights step by step, with rows shuffled and chunks swizzled as in a stage."""
        gemm, mode = self.gemm, warp.expected_mode(self.problem)
        steps, width = self.steps * self.splits, mode.chunk_width
        matrix = views.reshape(filters, (gemm.groups, gemm.n, gemm.k))
        matrix = views.pad_to_multiple(matrix, {1: 32, 2: steps * 8 * width})
        runs = matrix.shape[1] // 32
        parts = views.reshape(matrix, (gemm.groups, runs, 32, steps, 8 * width))
        chunks = views.reshape(
            views.transpose(parts, (0, 3, 1, 2, 4)), (gemm.groups * steps * runs, 256, width)
        )
        row, chunk = np.divmod(np.arange(256), 8)
        column = row & 1 | (row & 6) << 2 | (row & 24) >> 2
        staged = views.take(chunks, 1, 8 * column + (chunk ^ row & 7))
        storage = Buffer(FLOAT16 if mode is Mode.F16 else filters.dtype)
        return Read(views.reshape(staged, (staged.size,)), 1, storage, address=True)


def _with_whole_chunks(problem: Problem) -> Tensor:
    """Returns the convolution with its input copied into whole chunks, if it would gather single floats."""
    result = problem.tensor
    (x, filters), gemm = result.operands, Gemm.of(result)
    gathers = gemm.channels % 4 and gemm.k > gemm.channels and gemm.groups == 1 and filters.is_constant
    if not (
        gathers and warp.expected_mode(problem) is Mode.TF32 and 4 * x.nbytes < problem.device.max_allocation
    ):
        return result
    wide, wide_filters = (views.pad_to_multiple(y, {y.rank - 1: 4}) for y in (x, filters))
    return result.with_operands((views.copy(wide), wide_filters))


def applies(problem: Problem) -> bool:
    usable = problem.device.warpgroup_memory and gemm_tensor.applies(problem)
    return bool(usable) and warp.expected_mode(problem) in WGMMA.modes


def candidates(problem: Problem) -> Iterator[WarpgroupGemm]:
    gemm, device = Gemm.of(_with_whole_chunks(problem)), problem.device
    for shape in _SHAPES:
        for splits in (1, 2, 3, 4):
            variant = WarpgroupGemm(problem, gemm, *shape, splits)
            pays = splits == 1 or (variant.tiles <= device.compute_units and variant.steps >= 4)
            fits = variant.scratch <= device.warpgroup_memory
            if pays and fits and not mostly_empty(variant.tile_n, max(gemm.n, 33)):
                yield variant
