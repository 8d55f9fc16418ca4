"""The compiler's result: all that the runtime needs to run one graph, as frozen data."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from litecl.device.features import Feature, features_of
from litecl.device.info import DeviceInfo
from litecl.device.quirks import Quirk
from litecl.graph.effort import Effort
from litecl.graph.tensor import DType, Tensor

ARENA_UNIT = 64  # launches give offsets in units of this many bytes, so that 32 bits are enough
EDGE = 0  # the buffer that holds the inputs and then the outputs, so that each transfer is one copy


@dataclass(frozen=True)
class Span:
    """Bytes of a buffer."""

    offset: int
    size: int

    @property
    def end(self) -> int:
        return self.offset + self.size


@dataclass(frozen=True)
class Counters:
    """Of a plan that is one launch. They lie between the inputs and the outputs, and travel with both."""

    span: Span
    tickets: int  # what the count of finished ones must come to
    firsts: tuple[int, ...]  # for each step, its first ticket; the steps of a chain share their tickets
    # In a plan made for profiling: four 64-bit words for each ticket. They are the group that took it,
    # and the nanoseconds at which it was drawn, its inputs were ready, and it was done.
    stamps: Span | None = None
    STAMP: ClassVar[int] = 32
    DONE: ClassVar[int] = 128  # that count's offset, a cache line behind the count of drawn ones
    SIZE: ClassVar[int] = 256


@dataclass(frozen=True)
class Lifetime:
    size: int
    first: int  # the launch that writes it
    last: int  # the last launch that reads it


class Slot(NamedTuple):
    """Where an intermediate lies, for people to read."""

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
    """One of the plan's buffers, or a sub-buffer of it."""

    buffer: int
    span: Span | None = None


@dataclass(frozen=True)
class Backing:
    """The memory that an image lies in."""

    region: Region
    pitch: int  # bytes from one row to the next; 0 for an image buffer


@dataclass(frozen=True)
class Image:
    """Equal ones are one object on the device, which tensors whose lifetimes do not meet may share."""

    shape: ImageShape
    number: int = 0  # tells apart images of one shape that have memory of their own
    backing: Backing | None = None


@dataclass(frozen=True)
class Weight:
    """A known tensor in the form in which a kernel reads it."""

    tensor: Tensor
    dtype: DType
    image: ImageShape | None = None

    @property
    def key(self) -> tuple[object, ...]:
        return (self.tensor.key, self.dtype, self.image)

    @property
    def nbytes(self) -> int:
        return self.tensor.size * self.dtype.itemsize


@dataclass(frozen=True)
class Gathered:
    """A buffer of the plan's own with copies of weights, since each argument adds to the cost of a launch."""

    weights: tuple[tuple[Weight, int], ...]  # and their offsets
    size: int


Argument = Region | int | Image | Weight | Gathered  # the integers are offsets


class Demands(NamedTuple):
    """What one launch uses of the things that a device limits."""

    arguments: int = 0
    read_images: int = 0
    written_images: int = 0
    constant_arguments: int = 0
    constant_memory: int = 0

    def plus(self, other: Demands) -> Demands:
        return Demands(*map(int.__add__, self, other))

    def excess(self, device: DeviceInfo) -> str | None:
        images = (device.images.read_arguments, device.images.write_arguments) if device.images else (0, 0)
        pointers_and_offsets = device.argument_bytes // 12
        allowed = Demands(pointers_and_offsets, *images, device.constant_arguments, device.constant_memory)
        over = (
            f"{name.replace('_', ' ')} of {used}"
            for name, used, most in zip(self._fields, self, allowed, strict=True)
            if used > most
        )
        return next(over, None)


@dataclass(frozen=True)
class Step:
    """One kernel body of a launch, for people to read."""

    tensor: str
    shape: tuple[int, ...]
    kernel: str
    tiles: int
    effort: Effort | None = None  # of its whole layer, on that layer's last step only


@dataclass(frozen=True)
class Launch:
    kernel: str
    groups: int
    group_size: int
    arguments: tuple[Argument, ...]
    local_memory: int
    demands: Demands
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class Plan:
    source: str
    launches: tuple[Launch, ...]
    buffers: tuple[int, ...]  # their sizes: EDGE, then those of the arena
    inputs: tuple[Span, ...]
    outputs: tuple[Span, ...]
    lifetimes: tuple[Lifetime, ...]  # of the intermediates
    arena_bytes: int  # all the device memory for intermediates, images included
    storages: dict[str, int]  # how many activations live in each kind of storage
    features: frozenset[Feature]
    quirks: frozenset[Quirk]  # of the device that it was made for
    counters: Counters | None = None
    slots: tuple[Slot, ...] = ()

    @property
    def arguments(self) -> list[Argument]:
        """With the weights of a `Gathered` one after it."""
        found: list[Argument] = []
        for argument in (x for launch in self.launches for x in launch.arguments):
            found.append(argument)
            found += [weight for weight, _ in argument.weights] if isinstance(argument, Gathered) else []
        return found

    @property
    def activation_bytes(self) -> int:
        """The device memory that it does not share with other plans."""
        gathered = sum(x.size for x in self.arguments if isinstance(x, Gathered))
        return self.buffers[EDGE] + self.arena_bytes + gathered

    def unmet_need(self, device: DeviceInfo) -> str | None:
        """Something that the plan needs and `device` lacks."""
        if missing := sorted(self.features - features_of(device)):
            return " and ".join(missing)
        if max(self.buffers) > device.max_allocation:
            return f"a buffer of {max(self.buffers)} bytes"
        for argument in self.arguments:
            shape = argument.shape if isinstance(argument, Image) else getattr(argument, "image", None)
            if shape and not shape.fits(device):
                return f"an image of {' by '.join(map(str, shape.size))} texels"
        for launch in self.launches:
            if launch.group_size > device.max_group_size:
                return f"work groups of {launch.group_size}"
            if launch.local_memory > device.local_memory:
                return f"local memory of {launch.local_memory} bytes"
            if excess := launch.demands.excess(device):
                return excess
        return None
