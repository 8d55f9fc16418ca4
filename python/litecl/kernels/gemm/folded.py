"""Computes a thin convolution on tensor cores with neighbouring pixels folded into its channels.

A product with few columns is bound by copying its patches. Those of neighbours overlap, so one wider window
serves them all. Its filters are the true ones, shifted along by zeros.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

from litecl.codegen.spec import KernelSpec
from litecl.ir import compute, views
from litecl.ir.compute import Conv, Window
from litecl.ir.tensor import FLOAT32
from litecl.kernels.cost import Work
from litecl.kernels.gemm import gemm_tensor, gemm_warpgroup
from litecl.kernels.map import map as plain_map
from litecl.kernels.tensor_cores import warp
from litecl.kernels.variant import Priority, Problem, Variant, ceil_div, variants_of
from litecl.util.stored import stored_as

_FEWEST_TERMS = 1 << 20  # in all the patches. With fewer, a layer's time is mostly latency.
_MOST_COLUMNS = 128
_THIN = 16  # channels


@stored_as("folded", "pixels")
@dataclass(frozen=True)
class FoldedConv(Variant):
    pixels: int  # of the result, that become one
    product: Variant  # for the convolution that `_folded` returns

    @property
    def label(self) -> str:
        return f"{super().label[:-1]},{self.product.label})"

    @property
    def order(self) -> Hashable:
        return type(self), self.pixels, self.product.order

    @property
    def priority(self) -> Priority:
        return max(self.product.priority, Priority.USUAL)

    @property
    def _copying(self) -> list[Problem]:
        """Returns the problem of storing the input in whole chunks, if its pixels are not."""
        x = self.product.problem.tensor.operands[0]
        return [] if _pixels_in_a_chunk(self.problem) == 1 else [replace(self.problem, tensor=x)]

    @property
    def _cropping(self) -> list[Problem]:
        """Returns the problem of dropping the pixels past each row's end, if the last fold has any."""
        wide, (batch, rows, columns, outputs) = self.product.problem.tensor, self.problem.tensor.shape
        if wide.size == self.problem.tensor.size:
            return []
        pixels = views.reshape(wide, (batch, rows, wide.shape[2] * self.pixels, outputs))
        return [replace(self.problem, tensor=views.part(pixels, 2, 0, columns))]

    @property
    def cost(self) -> float:
        return self.product.cost + sum(map(plain_map.cost, [*self._copying, *self._cropping]))

    def work(self) -> list[Work]:
        return [
            *map(plain_map.work, self._copying),
            *self.product.work(),
            *map(plain_map.work, self._cropping),
        ]

    def with_extents_of(self, problem: Problem) -> Variant | None:
        alike = (x for x in candidates(replace(problem, tuning=True)) if x.order == self.order)
        return min(alike, key=lambda x: x.cost, default=None)

    def for_problem(self, problem: Problem) -> Variant:
        return FoldedConv(problem, self.pixels, self.product.for_problem(_folded(problem, self.pixels)))

    def specs(self) -> list[KernelSpec]:
        *earlier, last = [*self.product.specs(), *map(plain_map.spec, self._cropping)]
        written = replace(last, write=replace(last.write, tensor=self.problem.tensor))
        return [*map(plain_map.spec, self._copying), *earlier, written]


def _pixels_in_a_chunk(problem: Problem) -> int:
    """Returns the fewest pixels of the input that are whole chunks of 16 bytes."""
    width = warp.expected_mode(problem).chunk_width
    return width // math.gcd(width, problem.tensor.operands[0].shape[-1])


def _folded(problem: Problem, pixels: int) -> Problem:
    """Returns a convolution whose result has the same elements in the same order, in rows of whole folds."""
    result, unit = problem.tensor, _pixels_in_a_chunk(problem)
    assert isinstance(result.op, Conv)
    (x, filters), (down, across) = result.operands, result.op.window.stride
    rows, columns, channels = filters.shape[1:]
    taps = ceil_div(columns + (pixels - 1) * across, unit)
    margins = ((shift * across, taps * unit - columns - shift * across) for shift in range(pixels))
    shifted = views.concat([views.pad(filters, ((0, 0), (0, 0), x, (0, 0))) for x in margins], 0)
    length = (result.shape[2] - 1) // pixels * pixels * across + taps * unit
    x = views.part(x, 2, 0, min(length, x.shape[2]))
    x = views.pad(x, ((0, 0), (0, 0), (0, length - x.shape[2]), (0, 0)))
    if unit > 1:
        x = views.copy(views.reshape(x, (*x.shape[:2], length // unit, unit * channels)))
    folded = compute.conv(
        x,
        views.reshape(shifted, (shifted.shape[0], rows, taps, unit * channels)),
        Window((rows, taps), (down, pixels * across // unit), (1, 1)),
    )
    return replace(problem, tensor=folded)


def applies(problem: Problem) -> bool:
    result = problem.tensor
    if not (gemm_tensor.applies(problem) and result.rank == 4):
        return False
    assert isinstance(result.op, Conv)
    (x, filters), window = result.operands, result.op.window
    (outputs, _, columns, channels), terms = filters.shape, filters.size // filters.shape[0]
    is_plain = filters.is_constant and x.dtype == filters.dtype == FLOAT32 and x.shape[-1] == channels
    overlaps = window.dilation == (1, 1) and columns > window.stride[1] and min(outputs, channels) <= _THIN
    fits = 2 * x.nbytes < problem.device.max_allocation
    return is_plain and overlaps and fits and result.size // outputs * terms >= _FEWEST_TERMS


def candidates(problem: Problem) -> Iterator[FoldedConv]:
    result, unit = problem.tensor, _pixels_in_a_chunk(problem)
    assert isinstance(result.op, Conv)
    # With few outputs, a megakernel is faster without wgmma, and needs no probe.
    is_narrow = problem.target.megakernel and result.shape[3] <= _THIN
    families = (gemm_tensor,) if is_narrow else (gemm_tensor, gemm_warpgroup)
    # A copy would hold floats, which a product of halves cannot take as they lie.
    for pixels in () if unit > 1 and problem.reads_halves else (2, 4, 8):
        if pixels * result.op.window.stride[1] % unit == 0 and pixels * result.shape[3] <= _MOST_COLUMNS:
            for product in variants_of(_folded(problem, pixels), families):
                yield FoldedConv(problem, pixels, product)
