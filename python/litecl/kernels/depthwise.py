"""Depthwise convolution, blocked along the width."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from litecl.codegen.stage import Read, Stage, Write
from litecl.codegen.values import Vector
from litecl.graph.heavy import Depthwise, Window
from litecl.kernels.cost import WAVE, Work
from litecl.kernels.variant import Job, Variant, ceil_div


@dataclass(frozen=True)
class Blocked(Variant):
    window: Window
    width: int
    block: int
    unroll: bool  # the loop over the filter's rows

    @property
    def _taps(self) -> list[tuple[int, list[tuple[int, int]]]]:
        uses = defaultdict(list)
        for i in range(self.block):
            for kx in range(self.window.size[1]):
                uses[i * self.window.stride[1] + kx * self.window.dilation[1]].append((i, kx))
        return sorted(uses.items())

    @property
    def _tiles(self) -> int:
        batch, height, width, channels = self.job.tensor.shape
        threads = batch * height * ceil_div(width, self.block) * ceil_div(channels, self.width)
        return ceil_div(threads, self.job.threads)

    def work(self) -> list[Work]:
        rows, columns = self.window.size
        inputs = len(self._taps)
        loads = rows * (inputs + columns)
        scalars = 1 if self.job.device.is_cpu else self.width
        return [
            Work(
                tiles=self._tiles,
                arithmetic=rows * columns * self.block * scalars,
                loads=loads,
                lines=loads * WAVE * self.width / 32,
                trips=1 if self.unroll else rows,
                traffic=self.job.threads * self.width * 4 * (rows + 1) * self.block,
                stores=self.block,
                registers=32 + self.width * (self.block + columns + inputs),
            )
        ]

    def stages(self) -> list[Stage]:
        tensor, window = self.job.tensor, self.window
        x, filters = tensor.operands
        batch, height, width, channels = tensor.shape
        blocks = ceil_div(width, self.block)
        return [
            Stage(
                Path(__file__).with_suffix(".cl"),
                tiles=self._tiles,
                reads={"input": Read(x, self.width), "filter": Read(filters, self.width)},
                write=Write(tensor, (batch * height, width, channels), self.width),
                constants={
                    "THREADS": self.job.threads,
                    "BATCH": batch,
                    "IN_W": x.shape[2],
                    "OUT_H": height,
                    "OUT_W": width,
                    "FILTER_H": window.size[0],
                    "FILTER_W": window.size[1],
                    "STRIDE_Y": window.stride[0],
                    "STRIDE_X": window.stride[1],
                    "DILATION_Y": window.dilation[0],
                    "BLOCK": self.block,
                    "BLOCKS": blocks,
                    "WIDTH": self.width,
                    "VECTORS": ceil_div(channels, self.width),
                },
                types={"acc_t": Vector(tensor.dtype, self.width)},
                snippets={
                    "taps": self._taps,
                    "last_safe_column": x.shape[2] - 1 - (blocks - 1) * self.block * window.stride[1],
                    "unroll": window.size[0] if self.unroll else 1,
                },
            )
        ]


def applies(job: Job) -> bool:
    return isinstance(job.tensor.op, Depthwise)


def candidates(job: Job) -> Iterator[Blocked]:
    assert isinstance(job.tensor.op, Depthwise)
    window = job.tensor.op.window
    *_, columns, channels = job.tensor.shape
    on_cpu = job.device.is_cpu
    widest = job.vector_width(channels)
    for width in dict.fromkeys((widest, widest if on_cpu else 1)):
        for block in (1, 2, 4, 7, 8) if on_cpu else (1, 2, 4):
            for unroll in (False,) if on_cpu or window.size[0] > 7 else (True, False):
                if block <= columns:
                    yield Blocked(job, window, width, block, unroll)
