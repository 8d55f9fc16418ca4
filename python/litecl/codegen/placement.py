"""Decides which intermediate tensors can be images. Each one that cannot falls back to a buffer."""

from __future__ import annotations

from litecl.codegen.images import KINDS, Texture
from litecl.codegen.spec import Write
from litecl.ir.tensor import FLOAT32, DType, Tensor
from litecl.target.info import DeviceInfo
from litecl.target.quirks import Quirk
from litecl.target.target import Target


def texture_for(
    tensor: Tensor, write: Write, dtype: DType, device: DeviceInfo, target: Target
) -> Texture | None:
    """Returns an image of the target's kind, if the device, the tensor and its writer allow one."""
    if target.storage not in KINDS or tensor.dtype != FLOAT32 or not _writes_whole_texels(write, tensor):
        return None
    texture = _texture(tensor, dtype, device, target)
    return texture if texture.features <= target.features and texture.image.fits(device) else None


def _writes_whole_texels(write: Write, tensor: Tensor) -> bool:
    row, channels = write.shape[-1], (1, *tensor.shape)[-1]
    if row == channels:
        return write.width >= min(4, channels)
    return write.width >= 4 and row % 4 == 0 and channels % 4 == 0


def _texture(tensor: Tensor, dtype: DType, device: DeviceInfo, target: Target) -> Texture:
    kind, channels = target.storage, (1, *tensor.shape)[-1]
    if Quirk.SLOW_TEXTURES in target.quirks:
        kind = "image_buffer"
    if kind == "single_texture_2d" and channels > 4:
        kind = "texture_2d"
    # Only OpenCL 2 guarantees texels of one and two channels.
    narrow = kind == "single_texture_2d" and channels <= 2 and device.opencl[0] == 2
    two_layers = kind == "texture_3d" or Quirk.SINGLE_LAYER_READS_ZERO in target.quirks
    return Texture(
        dtype,
        kind,
        tensor.shape,
        channels=channels if narrow else 4,
        least_layers=2 if two_layers else 1,
    )
