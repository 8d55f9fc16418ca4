"""3x3 convolution by Winograd's method: 4x4 outputs from 6x6 inputs, with a quarter of the products."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from litecl.codegen.stage import Read, Stage, Write
from litecl.codegen.values import Vector, literal
from litecl.graph import heavy, views
from litecl.graph.heavy import Conv, Window
from litecl.graph.tensor import FLOAT32, Array, Op, Shape, Tensor, constant, placeholder
from litecl.kernels import gemm_blocked, gemm_direct, gemm_tiled
from litecl.kernels.cost import Work
from litecl.kernels.variant import Job, Standing, Variant, best, ceil_div, offers

_PLAIN_3X3 = Window((3, 3), (1, 1), (1, 1))
_PATCH = Window((6, 6), (4, 4), (1, 1))
_FEWEST_CHANNELS, _FEWEST_PATCHES = 64, 32

# Polynomials are evaluated at these points and at infinity. They lose less precision than 0, 1 and 2.
_POINTS = np.array([0, 0.5**0.5, -(0.5**0.5), 2**0.5, -(2**0.5)])


def _evaluation(coefficients: int) -> Array:
    return np.vstack([np.vander(_POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])


_INPUT = np.linalg.inv(_evaluation(6)).T.round(12)
_FILTER = _evaluation(3)
_OUTPUT = _evaluation(4).T


@dataclass(frozen=True)
class _TransformedFilters(Op):
    """[outputs, 3, 3, channels] to [36 * outputs, 1, channels]."""

    foldable = True

    def fold(self, result: Tensor, *operands: Array) -> Array:
        both_axes = np.kron(_FILTER, _FILTER).astype(np.float32)
        taps = operands[0].transpose(1, 2, 0, 3).reshape(9, -1)
        transformed: Array = both_axes @ taps
        return transformed.reshape(result.shape)


@dataclass(frozen=True)
class Winograd(Variant):
    """Transforms the patches, multiplies them as 36 groups, and transforms the results back."""

    @property
    def _grid(self) -> tuple[int, int]:
        return ceil_div(self.job.tensor.shape[1], 4), ceil_div(self.job.tensor.shape[2], 4)

    @property
    def _patches(self) -> int:
        return self.job.tensor.shape[0] * math.prod(self._grid)

    @cached_property
    def _product(self) -> Variant:
        filters = self.job.tensor.operands[1]
        outputs, *_, channels = filters.shape
        transformed = Tensor(_TransformedFilters(), (filters,), (36 * outputs, 1, channels), FLOAT32)
        patches = placeholder((1, self._patches, 36 * channels), FLOAT32)
        # The transforms magnify values and their rounding errors, so the product stays in floats.
        traits = replace(self.job.traits, precision="fp32")
        product = heavy.conv(patches, transformed, Window((1,), (1,), (1,)))
        job = replace(self.job, tensor=product, traits=traits, tuning=False)
        return best(offers(job, (gemm_tiled, gemm_direct, gemm_blocked)))

    @property
    def standing(self) -> Standing:
        habits, (outputs, *_, channels) = self.job.traits.habits, self.job.tensor.operands[1].shape
        wide = min(outputs, channels) >= _FEWEST_CHANNELS * habits.winograd_scale
        if not wide or self._patches < _FEWEST_PATCHES * habits.winograd_scale or self.job.traits.frugal:
            return Standing.TUNING_ONLY
        return Standing.SPECIALISED if habits.block else Standing.USUAL

    def _transform_tiles(self, side: int, channels: int) -> int:
        return ceil_div(
            self._patches * side * ceil_div(channels, self.job.vector_width(channels)), self.job.threads
        )

    def work(self) -> list[Work]:
        def transform(side: int, channels: int) -> Work:
            scalars = 1 if self.job.device.is_cpu else 4
            traffic = self.job.threads * self.job.vector_width(channels) * 4 * 12
            return Work(self._transform_tiles(side, channels), 54 * scalars, 36, 144, 4, traffic, stores=side)

        outputs, *_, channels = self.job.tensor.operands[1].shape
        return [transform(6, channels), *self._product.work(), transform(4, outputs)]

    def _transform(
        self, source: Tensor, matrix: Array, target: Tensor, shape: Shape, grid: tuple[int, int]
    ) -> Stage:
        side, channels = len(matrix), shape[-1]
        width = self.job.vector_width(channels)
        sums = [
            " + ".join(f"{literal(np.array(a))} * row[{j}]" for j, a in enumerate(row) if a) for row in matrix
        ]
        return Stage(
            Path(__file__).with_suffix(".cl"),
            tiles=self._transform_tiles(side, channels),
            reads={
                "input": Read(views.reshape(source, (self._patches, 6, 6, channels)), width),
                "matrix": Read(constant(matrix, np.float32)),
            },
            write=Write(target, shape, width),
            constants={
                "THREADS": self.job.threads,
                "PATCHES": self._patches,
                "SIDE": side,
                "DOWN": grid[0],
                "ACROSS": grid[1],
                "OUT_H": shape[1],
                "OUT_W": shape[2],
                "WIDTH": width,
                "VECTORS": ceil_div(channels, width),
            },
            types={"acc_t": Vector(FLOAT32, width)},
            snippets={"sums": sums},
        )

    def stages(self) -> list[Stage]:
        result, product = self.job.tensor, self._product.job.tensor
        x = views.pad(
            result.operands[0], ((0, 0), *((0, -extent % 4) for extent in result.shape[1:3]), (0, 0))
        )
        return [
            self._transform(
                _PATCH.patches(x), _INPUT, product.operands[0], (self._patches, 6, 6, x.shape[-1]), (1, 1)
            ),
            *self._product.stages(),
            self._transform(product, _OUTPUT, result, result.shape, self._grid),
        ]


def applies(job: Job) -> bool:
    if not isinstance(job.tensor.op, Conv) or job.tensor.op.window != _PLAIN_3X3:
        return False
    x, filters = job.tensor.operands
    fits = 4 * 36 * max(x.size, job.tensor.size) < min(job.device.max_allocation, 2**33)
    return filters.known and filters.dtype == FLOAT32 and x.shape[-1] == filters.shape[-1] and fits


def candidates(job: Job) -> Iterator[Winograd]:
    yield Winograd(job)
