"""Softmax, from a thread for each row to a whole group for each row."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from litecl.codegen.stage import Read, Stage, Write
from litecl.codegen.values import Vector, literal
from litecl.graph.heavy import Softmax
from litecl.kernels.cost import WAVE, Work, lines_touched
from litecl.kernels.variant import Job, Variant, ceil_div, next_power_of_two, powers_of_two


@dataclass(frozen=True)
class Rows(Variant):
    width: int
    lanes: int

    @property
    def _tiles(self) -> int:
        return ceil_div(self.job.tensor.shape[0] * self.lanes, self.job.threads)

    @property
    def _run(self) -> int:
        return ceil_div(self.job.tensor.shape[1], self.lanes * self.width)

    def work(self) -> list[Work]:
        extent = self.job.tensor.shape[1]
        run, lanes = self._run, min(self.lanes, WAVE)
        levels = 2 * math.log2(self.lanes)
        return [
            Work(
                tiles=self._tiles,
                arithmetic=run * self.width * 30,
                loads=3 * run,
                lines=4 * run * lines_touched(WAVE / lanes, lanes * self.width * 4, extent * 4),
                trips=run,
                traffic=self.job.tensor.nbytes * 2 / self._tiles,
                stores=run,
                local=levels,
            )
        ]

    def stages(self) -> list[Stage]:
        tensor = self.job.tensor
        assert isinstance(tensor.op, Softmax)
        rows, extent = tensor.shape
        threads = self.job.threads
        return [
            Stage(
                Path(__file__).with_suffix(".cl"),
                tiles=self._tiles,
                reads={"input": Read(tensor.operands[0], self.width)},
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
                    "unroll": 1 if self.job.device.is_cpu else min(self._run, 4),
                },
                scratch=threads * tensor.dtype.itemsize if self.lanes > 1 else 0,
            )
        ]


def applies(job: Job) -> bool:
    return isinstance(job.tensor.op, Softmax)


def candidates(job: Job) -> Iterator[Rows]:
    extent = job.tensor.shape[1]
    width = math.gcd(extent, job.traits.vector_width)
    for lanes in powers_of_two(min(job.threads, next_power_of_two(extent // width))):
        yield Rows(job, width, lanes)
