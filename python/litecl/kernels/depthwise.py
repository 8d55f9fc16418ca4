"""Depthwise convolution, with a block of outputs for each thread."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from litecl.codegen.stage import Read, Stage, Write
from litecl.codegen.values import Vector
from litecl.device.quirks import Quirk
from litecl.graph import views
from litecl.graph.heavy import Depthwise, Window
from litecl.graph.widening import widen
from litecl.kernels.cost import WAVE, Work
from litecl.kernels.variant import Job, Standing, Variant, ceil_div


@dataclass(frozen=True)
class Blocked(Variant):
    window: Window
    width: int
    block: int
    unroll: bool  # the loop over the filter's rows
    block_y: int = 1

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
        threads = (
            batch
            * ceil_div(height, self.block_y)
            * ceil_div(width, self.block)
            * ceil_div(channels, self.width)
        )
        return ceil_div(threads, self.job.threads)

    @property
    def _rows(self) -> int:
        """Of the input, under one block."""
        return self.window.size[0] + (self.block_y - 1) * self.window.stride[0]

    @property
    def standing(self) -> Standing:
        habits = self.job.traits.habits
        if self.block_y > 1:
            return (
                Standing.SPECIALISED
                if self.window.stride[0] in habits.depthwise_3x3
                else Standing.TUNING_ONLY
            )
        # Single channels pay only where there are far more threads than work, and never as halves.
        narrow = self.width < self.job.vector_width(self.job.tensor.shape[-1])
        return (
            Standing.TUNING_ONLY
            if narrow and (habits.block or self.job.traits.stores_halves)
            else Standing.USUAL
        )

    def work(self) -> list[Work]:
        rows, columns = self.window.size
        inputs = len(self._taps)
        loads = self._rows * inputs + rows * columns
        scalars = 1 if self.job.device.is_cpu else self.width
        return [
            Work(
                tiles=self._tiles,
                arithmetic=rows * columns * self.block * self.block_y * scalars,
                loads=loads,
                lines=loads * WAVE * self.width / 32,
                trips=1 if self.unroll else rows,
                traffic=self.job.threads * self.width * 4 * (self._rows + self.block_y) * self.block,
                stores=self.block * self.block_y,
                registers=32 + self.width * (self.block + columns + inputs),
            )
        ]

    def stages(self) -> list[Stage]:
        tensor, window = self.job.tensor, self.window
        assert isinstance(tensor.op, Depthwise)
        x, filters = tensor.operands
        batch, height, width, channels = tensor.shape
        blocks = ceil_div(width, self.block)
        padded = views.pad_to_multiple(filters, {2: self.width}) if filters.known else filters
        return [
            Stage(
                Path(__file__).with_suffix(".cl"),
                tiles=self._tiles,
                reads={
                    "input": Read(widen(x, tensor.op.zeros.input, tensor), self.width),
                    "filter": self.job.read_filters(padded, self.width),
                },
                write=Write(tensor, (batch * height, width, channels), self.width),
                constants={
                    "THREADS": self.job.threads,
                    "BATCH": batch,
                    "IN_H": x.shape[1],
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
                    "BLOCK_Y": self.block_y,
                    "BLOCKS_Y": ceil_div(height, self.block_y),
                    "WIDTH": self.width,
                    "VECTORS": ceil_div(channels, self.width),
                },
                types={"acc_t": Vector(tensor.dtype, self.width)},
                snippets={
                    "taps": self._taps,
                    "last_safe_column": x.shape[2] - 1 - (blocks - 1) * self.block * window.stride[1],
                    "unroll": self._rows if self.unroll else 1,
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
    for width in dict.fromkeys((widest, widest if on_cpu or job.traits.writes_texels else 1)):
        for block in (1, 2, 4, 7, 8) if on_cpu else (1, 2, 4):
            for unroll in (False,) if on_cpu or window.size[0] > 7 else (True, False):
                if block <= columns:
                    yield Blocked(job, window, width, block, unroll)
    if _takes_2x2_blocks(job, window):
        yield Blocked(job, window, widest, block=2, unroll=True, block_y=2)


def _takes_2x2_blocks(job: Job, window: Window) -> bool:
    """The kernel for 3x3 filters at strides 1 and 2, which loads 16 inputs for four outputs at stride 1."""
    traits = job.traits
    if window.size != (3, 3) or window.dilation != (1, 1) or max(window.stride) > 2:
        return False
    if Quirk.DEPTHWISE_3X3_NEEDS_HALF_TEXTURES in traits.quirks and not (
        traits.stores_halves and "texture" in traits.storage
    ):
        return False
    return Quirk.NO_DEPTHWISE_3X3 not in traits.quirks
