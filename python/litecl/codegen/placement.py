"""Decides which intermediate tensors can be images. The others fall back to buffers, each alone."""

from __future__ import annotations

from litecl.codegen.images import KINDS, Texture
from litecl.codegen.stage import Write
from litecl.device.info import DeviceInfo
from litecl.device.quirks import Quirk
from litecl.device.traits import Traits
from litecl.graph.tensor import FLOAT16, FLOAT32, DType, Tensor


def texture_for(
    tensor: Tensor, write: Write, dtype: DType, device: DeviceInfo, traits: Traits
) -> Texture | None:
    """An image of the wanted kind, if the device, the tensor and the kernel that writes it allow one."""
    if traits.storage not in KINDS or tensor.dtype != FLOAT32 or not _writes_whole_texels(write, tensor):
        return None
    texture = _texture(tensor, dtype, device, traits)
    return texture if texture.features <= traits.features and texture.image.fits(device) else None


def _writes_whole_texels(write: Write, tensor: Tensor) -> bool:
    row, channels = write.shape[-1], (1, *tensor.shape)[-1]
    if row == channels:
        return write.width >= min(4, channels)
    return write.width >= 4 and row % 4 == 0 and channels % 4 == 0


def _texture(tensor: Tensor, dtype: DType, device: DeviceInfo, traits: Traits) -> Texture:
    kind, channels = traits.storage, (1, *tensor.shape)[-1]
    if Quirk.SLOW_TEXTURES in traits.quirks:
        kind = "image_buffer"
    if kind == "single_texture_2d" and channels > 4:
        kind = "texture_2d"
    # Only OpenCL 2 guarantees texels of one and two channels.
    narrow = kind == "single_texture_2d" and channels <= 2 and device.opencl[0] == 2
    two_layers = kind == "texture_3d" or Quirk.SINGLE_LAYER_READS_ZERO in traits.quirks
    return Texture(
        dtype,
        kind,
        tensor.shape,
        channels=channels if narrow else 4,
        least_layers=2 if two_layers else 1,
        round_first=dtype == FLOAT16 and not traits.rounds_to_nearest,
    )
