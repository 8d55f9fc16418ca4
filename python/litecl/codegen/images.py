"""Stores tensors in images, as [batch, height, width, channels] with the channels in slices of four."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from litecl.codegen.block import Block
from litecl.codegen.position import Index, Position
from litecl.codegen.storage import Piece, Storage
from litecl.codegen.values import Vector
from litecl.ir.tensor import FLOAT16, FLOAT32, Shape, Tensor
from litecl.plan import ImageShape, Resources
from litecl.target.features import Feature

_TEXEL = Vector(FLOAT32, 4)

# For each kind of image: its type in OpenCL C, and the feature that it needs besides image support.
KINDS = {
    "image_buffer": ("image1d_buffer_t", Feature.IMAGE_ARRAYS_AND_BUFFERS),
    "texture_2d": ("image2d_t", Feature.IMAGES),
    "single_texture_2d": ("image2d_t", Feature.IMAGES),
    "texture_3d": ("image3d_t", Feature.WRITES_3D),
    "texture_array": ("image2d_array_t", Feature.IMAGE_ARRAYS_AND_BUFFERS),
}


@dataclass(frozen=True)
class Texture(Storage):
    """Stores a tensor in an image of one of the `KINDS`.

    The batch is interleaved with the width and the slices with the height. So in a texture, a read outside
    the height or the width of any batch is outside the image, and gives zeros.
    """

    name: str
    shape: Shape
    channels: int = 4  # in a texel
    least_layers: int = 1  # a 3D image needs two, and on some drivers so does an array

    @property
    def kind(self) -> str:
        return self.name

    @property
    def features(self) -> frozenset[Feature]:
        return frozenset((Feature.IMAGES, KINDS[self.name][1]))

    @property
    def _extents(self) -> tuple[int, int, int, int]:
        """Returns the batch, height, width and number of slices."""
        *batch, height, width, channels = (1, 1, 1, *self.shape)
        return math.prod(batch), height, width, -(-channels // 4)

    @property
    def image(self) -> ImageShape:
        batch, height, width, slices = self._extents
        if self.name == "image_buffer":
            return ImageShape("buffer", (width * batch * height * slices,), self.channels, self.dtype)
        if self.name in ("texture_3d", "texture_array"):
            size = (width * batch, height, max(slices, self.least_layers))
            return ImageShape("3d" if self.name == "texture_3d" else "array", size, self.channels, self.dtype)
        return ImageShape("2d", (width * batch, height * slices), self.channels, self.dtype)

    def resources(self, tensor: Tensor, written: bool) -> Resources:
        return Resources(1, read_images=int(not written), written_images=int(written))

    def parameter(self, written: bool) -> str:
        return f"{'__write_only' if written else '__read_only'} {KINDS[self.name][0]}"

    def _address(self, coordinates: Sequence[Index], block: Block) -> str:
        batches, height, width, slices = self._extents
        *_, y, x, channel = (Index(), Index(), Index(), *coordinates)
        batch = Position.at(self.shape[:-3], coordinates[:-3]).offset
        x = x * batches + batch
        piece = channel.divmod(4, block)[0] if slices > 1 else Index()
        if self.name == "image_buffer":
            return str((piece * height + y) * (width * batches) + x)
        if self.image.type == "2d":
            return f"(int2)({x}, {y * slices + piece})"
        return f"(int4)({x}, {y}, {piece}, 0)"

    def _read(
        self, name: str, coordinates: Sequence[Index], vector: Vector, sampler: str, block: Block
    ) -> str | None:
        channel = coordinates[-1] if coordinates else Index()
        if vector.width > 1 and (vector.width > min(4, self.shape[-1]) or not channel.aligned(vector.width)):
            return None
        lane = channel.constant % 4
        lane_is_known = (channel + -lane).aligned(4)
        if vector.width > 1 and not lane_is_known:
            return None
        if lane_is_known and coordinates:  # so that the lanes of one texel share a read
            coordinates = [*coordinates[:-1], channel + -lane]
        sampler = "" if self.name == "image_buffer" else f"{sampler}, "
        texel = block.let(_TEXEL, f"read_imagef({name}, {sampler}{self._address(coordinates, block)})")
        return (
            _TEXEL.lanes(texel, lane, vector.width) if lane_is_known else f"lane_of({texel}, ({channel}) & 3)"
        )

    def load(self, name: str, position: Position, vector: Vector, block: Block) -> str | None:
        if not position.in_one_row(self.shape, vector.width):
            return None
        return self._read(name, position.coordinates(self.shape, block), vector, "INSIDE", block)

    def zero_beyond(self, axis: int) -> bool:
        return self.name != "image_buffer" and len(self.shape) - axis in (2, 3)

    def load_at(self, name: str, coordinates: Sequence[Index], vector: Vector, block: Block) -> str | None:
        return self._read(name, coordinates, vector, "ZERO_BEYOND", block)

    def store(self, name: str, position: Position, pieces: Sequence[Piece], block: Block) -> None:
        texels: list[list[tuple[int, str]]] = []
        for vector, value in pieces:
            for first in range(0, vector.width, 4):
                if not texels or sum(count for count, _ in texels[-1]) == 4:
                    texels.append([])
                count = min(vector.width, 4)
                texels[-1].append((count, vector.lanes(value, first, count)))
        for number, parts in enumerate(texels):
            lanes = [value for _, value in parts] + ["0.0f"] * (4 - sum(count for count, _ in parts))
            texel = f"(float4)({', '.join(lanes)})"
            address = self._address(position.advance(4 * number).coordinates(self.shape, block), block)
            texel = f"round_to_half({texel})" if self.dtype == FLOAT16 else texel
            block.line(f"write_imagef({name}, {address}, {texel});")
