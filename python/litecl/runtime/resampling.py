"""Converts, resizes and normalises frames on the device, with the kernel in resampling.cl."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pyopencl as cl

from litecl.ir.tensor import Array
from litecl.opencl.device import Device, driver_errors
from litecl.runtime.allocation import upload
from litecl.runtime.fixed_kernel import ELEMENTS, FixedKernel
from litecl.runtime.lanes import Lane
from litecl.runtime.submission import PlainWork


class Layout(NamedTuple):
    """Describes one picture of a model's input."""

    width: int
    height: int
    channels: int
    channels_first: bool
    red_last: bool
    fill: tuple[int, ...]  # a level for each channel


class Sampling(NamedTuple):
    """Describes which point of a frame each pixel of the model's input shows."""

    matrix: tuple[float, ...]  # two rows of three, from a pixel's column, row and 1 to the frame's x and y
    box: tuple[int, int, int, int]  # the pixels outside its left, top, right and bottom edges are filled


class Resampler:
    """Holds the kernel and the table for one input of a model."""

    def __init__(
        self,
        device: Device,
        cache_dir: Path | None,
        format: str,
        pixel_bytes: int,
        layout: Layout,
        table: Array,
    ) -> None:
        """`table` has, for each channel, what the model gets for each of the 256 levels."""
        macros = {format.upper(): 1, "PIXEL_BYTES": pixel_bytes, "ELEMENT": ELEMENTS[table.itemsize]}
        self.kernel = FixedKernel(device, cache_dir, Path(__file__).with_suffix(".cl"), "resample", macros)
        with driver_errors(device.info, "set up the model"):
            table_buffer = upload(device.context, table, None)
        width, height, channels, channels_first, red_last, fill = layout
        strides = (1, width * height) if channels_first else (channels, 1)
        fills = int.from_bytes(bytes(fill), "little")
        self.arguments = (
            table_buffer,
            struct.pack("8i", width, height, channels, *strides, red_last, fills, 0),
        )
        self.pixels, self.picture_bytes = width * height, width * height * channels * table.itemsize


class ResampleWork(PlainWork):
    """Resamples `count` frames of one size."""

    def __init__(
        self, resampler: Resampler, size: tuple[int, int], frame_bytes: int, count: int, sampling: Sampling
    ) -> None:
        self._resampler, self._count, matrix = resampler, count, sampling.matrix
        self.output_bytes = count * resampler.picture_bytes
        self._arguments = (
            *resampler.arguments,
            struct.pack("4i", *size, frame_bytes, count),
            struct.pack("4i", *sampling.box),
            struct.pack("8f", *matrix[:3], 0, *matrix[3:], 0),
        )

    def enqueue(
        self, lane: Lane, inputs: Sequence[cl.Buffer], output: cl.Buffer, events: list[cl.Event], sharers: int
    ) -> None:
        arguments = (*inputs, output, *self._arguments)
        events.append(self._resampler.kernel.enqueue(lane, arguments, self._resampler.pixels, self._count))
