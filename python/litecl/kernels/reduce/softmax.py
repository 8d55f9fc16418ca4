"""Computes softmax, with anything from one thread to a whole work group for each row."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from litecl.codegen.spec import KernelSpec, Read, Write
from litecl.codegen.values import Vector, literal
from litecl.ir import views
from litecl.ir.compute import Softmax
from litecl.kernels.cost import WAVE, Work, lines_touched
from litecl.kernels.variant import Problem, Variant, ceil_div, powers_of_two
from litecl.util.integers import next_power_of_two
from litecl.util.stored import stored_as


@stored_as("softmax", "width lanes")
@dataclass(frozen=True)
class RowSoftmax(Variant):
    width: int
    lanes: int

    @property
    def _tiles(self) -> int:
        return ceil_div(self.problem.tensor.shape[0] * self.lanes, self.problem.threads)

    @property
    def _run(self) -> int:
        return ceil_div(self.problem.tensor.shape[1], self.lanes * self.width)

    def with_extents_of(self, problem: Problem) -> RowSoftmax | None:
        op = problem.tensor.op
        assert isinstance(op, Softmax)
        return replace(self, problem=problem) if op.beta > 0 else None

    def work(self) -> list[Work]:
        extent = self.problem.tensor.shape[1]
        run, lanes = self._run, min(self.lanes, WAVE)
        levels = 2 * math.log2(self.lanes)
        return [
            Work(
                tiles=self._tiles,
                arithmetic=run * self.width * 30,
                loads=3 * run,
                cache_lines=4 * run * lines_touched(WAVE / lanes, lanes * self.width * 4, extent * 4),
                memory_waits=run,
                traffic=self.problem.tensor.nbytes * 2 / self._tiles,
                stores=run,
                local=levels,
            )
        ]

    def specs(self) -> list[KernelSpec]:
        tensor = self.problem.tensor
        assert isinstance(tensor.op, Softmax)
        rows, extent = tensor.shape
        threads = self.problem.threads
        return [
            KernelSpec(
                Path(__file__).with_suffix(".cl"),
                tiles=self._tiles,
                reads={
                    "input": Read(
                        views.pad_to_multiple(tensor.operands[0], {1: self.width}, -math.inf), self.width
                    )
                },
                write=Write(tensor, tensor.shape, self.width),
                constants={
                    "THREADS": threads,
                    "ROWS": rows,
                    "EXTENT": extent,
                    "WIDTH": self.width,
                    "LANES": self.lanes,
                    "RUN": self._run,
                },
                types={"acc_t": Vector(tensor.dtype, self.width)},
                snippets={
                    "beta": literal(np.array(tensor.op.beta)),
                    "unroll": 1 if self.problem.device.is_cpu else min(self._run, 4),
                },
                scratch=threads * tensor.dtype.itemsize if self.lanes > 1 else 0,
            )
        ]


def applies(problem: Problem) -> bool:
    return isinstance(problem.tensor.op, Softmax)


def candidates(problem: Problem) -> Iterator[RowSoftmax]:
    extent = problem.tensor.shape[1]
    width = math.gcd(extent, problem.target.vector_width)
    for lanes in powers_of_two(min(problem.threads, next_power_of_two(extent // width))):
        yield RowSoftmax(problem, width, lanes)
