"""Defines the compiler's result: all that the runtime needs to run one graph, as frozen data."""

from __future__ import annotations

import math
import struct
from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from litecl.errors import MegakernelTimeout
from litecl.ir.op_counts import OpCounts
from litecl.ir.tensor import DType, Tensor
from litecl.ir.views import without_reshapes
from litecl.target.features import Feature, features_of
from litecl.target.info import DeviceInfo
from litecl.target.quirks import Quirk

ARENA_UNIT = 64  # launches give offsets in units of this many bytes, so that 32 bits are enough
OUTPUT_BUFFER = 0  # holds all the outputs, so that one copy brings them to the host
COUNTER_BUFFER = -1  # holds a megakernel's counters


def input_buffer(number: int) -> int:
    """Returns an input's buffer. Each has its own, so that any run's result can be an input where it lies."""
    return -2 - number


@dataclass(frozen=True)
class Span:
    """Describes a range of bytes in a buffer."""

    offset: int
    size: int

    @property
    def end(self) -> int:
        return self.offset + self.size


@dataclass(frozen=True)
class TaskCounters:
    """Describes a megakernel's two counters: of the tasks that were taken, and of those that are done.

    They have a buffer of their own. The megakernel ends by reporting the second, and zeroing both.
    """

    report: Span  # in the output buffer, after the outputs
    tasks: int  # what the count of finished tasks must come to
    first_tasks: tuple[int, ...]  # for each step, its first task; the steps of a chain share their tasks
    # In a plan made for profiling: four 64-bit words for each task. They are the group that took it,
    # and the nanoseconds at which it was taken, its inputs were ready, and it was done.
    timestamps: Span | None = None
    TIMESTAMP_BYTES: ClassVar[int] = 32
    DONE: ClassVar[int] = 128  # the offset of the finished count, a cache line after the taken count
    SIZE: ClassVar[int] = 256

    def check(self, content: memoryview, offset: int) -> None:
        """Raises MegakernelTimeout unless the report at this offset counts every task."""
        if struct.unpack_from("i", content, offset)[0] != self.tasks:
            raise MegakernelTimeout("a work group gave up waiting for an earlier layer")


@dataclass(frozen=True)
class Lifetime:
    size: int
    first: int  # the launch that writes it
    last: int  # the last launch that reads it


class Slot(NamedTuple):
    """Describes where an intermediate tensor lies, for people to read."""

    lifetime: Lifetime
    buffer: int | None = None  # none for an image with memory of its own
    offset: int = 0
    tensor: str = ""


@dataclass(frozen=True)
class ImageShape:
    type: Literal["buffer", "2d", "3d", "array"]
    size: tuple[int, ...]  # in texels
    channels: int
    dtype: DType

    @property
    def texel_bytes(self) -> int:
        return self.channels * self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return math.prod(self.size) * self.texel_bytes

    def fits(self, device: DeviceInfo) -> bool:
        if not (limits := device.images) or self.nbytes > device.max_allocation:
            return False
        largest = {
            "buffer": (limits.buffer_size,),
            "2d": limits.size_2d,
            "3d": limits.size_3d,
            "array": (*limits.size_2d, limits.layers),
        }[self.type]
        return all(map(int.__le__, self.size, largest))


@dataclass(frozen=True)
class Region:
    """Names one of the plan's buffers, or a sub-buffer of it."""

    buffer: int
    span: Span | None = None


@dataclass(frozen=True)
class Backing:
    """Describes the buffer memory that an image lies in."""

    region: Region
    pitch: int  # bytes from one row to the next; 0 for an image buffer


@dataclass(frozen=True)
class Image:
    """Describes an image. Equal ones are one device object, shared by tensors that are not live together."""

    shape: ImageShape
    number: int = 0  # tells apart images of one shape that have memory of their own
    backing: Backing | None = None


@dataclass(frozen=True)
class Weight:
    """Describes a constant tensor in the form in which a kernel reads it."""

    tensor: Tensor
    dtype: DType
    image: ImageShape | None = None

    @property
    def key(self) -> tuple[object, ...]:
        return ((self.tensor if self.image else without_reshapes(self.tensor)).key, self.dtype, self.image)

    @property
    def nbytes(self) -> int:
        return self.tensor.size * self.dtype.itemsize


@dataclass(frozen=True)
class WeightBuffer:
    """Packs weights into one buffer, since each argument adds to the cost of a launch."""

    weights: tuple[tuple[Weight, int], ...]  # and their offsets
    size: int
    is_stack: bool = False  # whether they are uploaded into it, for all plans, or else are copied


Argument = Region | int | Image | Weight | WeightBuffer  # the integers are offsets


class Resources(NamedTuple):
    """Counts what one launch uses of the resources that a device limits."""

    arguments: int = 0
    read_images: int = 0
    written_images: int = 0
    constant_arguments: int = 0
    constant_memory: int = 0

    def plus(self, other: Resources) -> Resources:
        return Resources(*map(int.__add__, self, other))

    @staticmethod
    def allowed(device: DeviceInfo) -> Resources:
        images = (device.images.read_arguments, device.images.write_arguments) if device.images else (0, 0)
        pointers_and_offsets = device.argument_bytes // 12
        return Resources(pointers_and_offsets, *images, device.constant_arguments, device.constant_memory)

    def excess(self, device: DeviceInfo) -> str | None:
        over = (
            f"{name.replace('_', ' ')} of {used}"
            for name, used, most in zip(self._fields, self, Resources.allowed(device), strict=True)
            if used > most
        )
        return next(over, None)


@dataclass(frozen=True)
class Step:
    """Describes one tile function of a launch, for people to read."""

    tensor: str
    shape: tuple[int, ...]
    kernel: str
    tiles: int
    op_counts: OpCounts | None = None  # of its whole layer, on that layer's last step only


@dataclass(frozen=True)
class Launch:
    kernel: str
    groups: int
    group_size: int
    arguments: tuple[Argument, ...]
    local_memory: int
    resources: Resources
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class Repeat:
    """Describes launches that are enqueued so many times, and then for as long as a bool is true."""

    first: int
    stop: int
    times: int
    guard: tuple[Region, int] | None  # where that bool lies


@dataclass(frozen=True)
class Source:
    """Holds OpenCL C in parts, from which a program of any of its kernels can be put together."""

    parts: dict[str, str]  # by name, each after those that it needs
    kernels: dict[str, tuple[str, ...]]  # the parts that each needs, in that order

    def text(self, kernels: Collection[str]) -> str:
        needed = dict.fromkeys(part for kernel in kernels for part in self.kernels[kernel])
        if len(kernels) > 1:
            needed = dict.fromkeys(part for part in self.parts if part in needed)
        return "\n\n".join(self.parts[part] for part in needed) + "\n"

    def length(self, kernel: str) -> int:
        return sum(len(self.parts[part]) for part in self.kernels[kernel])


@dataclass(frozen=True)
class Plan:
    """Holds a compiled graph: its OpenCL C, its launches in order, and the memory that they use."""

    code: Source
    launches: tuple[Launch, ...]
    buffers: tuple[int, ...]  # the sizes of OUTPUT_BUFFER, and then of the arena's buffers
    inputs: tuple[int, ...]  # their sizes
    outputs: tuple[Span, ...]  # in OUTPUT_BUFFER
    lifetimes: tuple[Lifetime, ...]  # of the intermediates
    arena_bytes: int  # all the device memory for intermediates, images included
    storages: dict[str, int]  # how many activations live in each kind of storage
    features: frozenset[Feature]
    quirks: frozenset[Quirk]  # of the device that it was made for
    counters: TaskCounters | None = None
    slots: tuple[Slot, ...] = ()
    repeats: tuple[Repeat, ...] = ()  # One may lie within another.

    @property
    def source(self) -> str:
        return self.code.text(self.code.kernels)

    @property
    def arguments(self) -> list[Argument]:
        """Returns the arguments of all launches, with each `WeightBuffer` followed by its weights."""
        found: list[Argument] = []
        for argument in (x for launch in self.launches for x in launch.arguments):
            found.append(argument)
            found += [weight for weight, _ in argument.weights] if isinstance(argument, WeightBuffer) else []
        return found

    @property
    def activation_bytes(self) -> int:
        """Returns the bytes of device memory that the plan does not share with other plans."""
        gathered = sum(x.size for x in self.arguments if isinstance(x, WeightBuffer) and not x.is_stack)
        return sum(self.inputs) + self.buffers[OUTPUT_BUFFER] + self.arena_bytes + gathered

    def unmet_need(self, device: DeviceInfo) -> str | None:
        """Names something that the plan needs and `device` lacks, or returns None."""
        if missing := sorted(self.features - features_of(device)):
            return " and ".join(missing)
        if (largest := max(self.buffers + self.inputs)) > device.max_allocation:
            return f"a buffer of {largest} bytes"
        for argument in self.arguments:
            shape = argument.shape if isinstance(argument, Image) else getattr(argument, "image", None)
            if shape and not shape.fits(device):
                return f"an image of {' by '.join(map(str, shape.size))} texels"
        for launch in self.launches:
            if launch.group_size > device.max_group_size:
                return f"work groups of {launch.group_size}"
            if launch.local_memory > device.scratch_limit(with_wgmma=True):
                return f"local memory of {launch.local_memory} bytes"
            if excess := launch.resources.excess(device):
                return excess
        return None
