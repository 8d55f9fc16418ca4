"""Makes the buffers and images that a plan names."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import pyopencl as cl

from litecl.errors import LiteclError, OutOfMemory
from litecl.ir.tensor import FLOAT16, Array
from litecl.plan import (
    ARENA_UNIT,
    COUNTER_BUFFER,
    OUTPUT_BUFFER,
    Image,
    ImageShape,
    Plan,
    Region,
    TaskCounters,
    Weight,
)
from litecl.target.info import DeviceInfo

_ORDERS = {1: cl.channel_order.R, 2: cl.channel_order.RG, 4: cl.channel_order.RGBA}
_TYPES = {
    "buffer": cl.mem_object_type.IMAGE1D_BUFFER,
    "2d": cl.mem_object_type.IMAGE2D,
    "3d": cl.mem_object_type.IMAGE3D,
    "array": cl.mem_object_type.IMAGE2D_ARRAY,
}


def require_room(plan: Plan, device: DeviceInfo) -> None:
    """Raises OutOfMemory if the plan cannot fit. Some drivers would only say so at the first launch."""
    weights = {x.key: x.nbytes for x in plan.arguments if isinstance(x, Weight)}
    if (largest := max(weights.values(), default=0)) > device.max_allocation:
        raise OutOfMemory(
            f"the model has a weight of {largest:,} bytes, "
            f"and {device.name} allows {device.max_allocation:,} in one piece"
        )
    if (total := plan.activation_bytes + sum(weights.values())) > device.global_memory:
        raise OutOfMemory(
            f"the model needs {total:,} bytes of memory, and {device.name} has {device.global_memory:,}"
        )


def packed(sizes: Iterable[int], device: DeviceInfo) -> tuple[list[int], int]:
    """Returns offsets at which sub-buffers of these sizes can follow each other, and the size of them all."""
    alignment = max(device.base_alignment, ARENA_UNIT)
    *offsets, end = itertools.accumulate((-(-(x or 1) // alignment) * alignment for x in sizes), initial=0)
    return offsets, end


def _format(context: cl.Context, shape: ImageShape) -> cl.ImageFormat:
    element = cl.channel_type.HALF_FLOAT if shape.dtype == FLOAT16 else cl.channel_type.FLOAT
    wanted = cl.ImageFormat(_ORDERS[shape.channels], element)
    if shape.channels < 4 and wanted not in cl.get_supported_image_formats(
        context, cl.mem_flags.READ_WRITE, _TYPES[shape.type]
    ):
        raise LiteclError(
            f"{context.devices[0].name} lacks images of {shape.channels} channels, which the plan needs"
        )
    return wanted


def _image(context: cl.Context, flags: int, shape: ImageShape, **details: Any) -> cl.Image:
    return cl.create_image(
        context, flags, _format(context, shape), shape.size, is_array=shape.type == "array", **details
    )


def upload(context: cl.Context, values: Array, shape: ImageShape | None) -> cl.Buffer | cl.Image:
    flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
    return (
        _image(context, flags, shape, hostbuf=values) if shape else cl.Buffer(context, flags, hostbuf=values)
    )


class Memory:
    """Owns the device buffers and images that hold a plan's intermediates."""

    def __init__(self, context: cl.Context, plan: Plan) -> None:
        self._context = context
        self._regions = {
            Region(number): cl.Buffer(context, cl.mem_flags.READ_WRITE, max(size, 1))
            for number, size in enumerate(plan.buffers)
            if number != OUTPUT_BUFFER
        }
        if plan.counters:
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
            self._regions[Region(COUNTER_BUFFER)] = cl.Buffer(
                context, flags, hostbuf=bytes(TaskCounters.SIZE)
            )
        self.images = {
            image: self._allocate(image) for image in set(plan.arguments) if isinstance(image, Image)
        }

    def region(self, region: Region) -> cl.Buffer:
        if region.span and region not in self._regions:
            whole = self._regions[Region(region.buffer)]
            self._regions[region] = whole.get_sub_region(region.span.offset, region.span.size)
        return self._regions[region]

    def _allocate(self, image: Image) -> cl.Image:
        shape, backing, flags = image.shape, image.backing, cl.mem_flags.READ_WRITE
        if not backing:
            return _image(self._context, flags, shape)
        description: Any = cl.ImageDescriptor()  # create_image cannot put a 2D image on a buffer
        description.image_type = _TYPES[shape.type]
        description.shape = shape.size
        description.pitches = (backing.pitch, 0)
        description.buffer = self.region(backing.region)
        return cl.Image(self._context, flags, _format(self._context, shape), desc=description)
