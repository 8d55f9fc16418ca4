"""The optional parts of OpenCL that a plan may need, and which of them a device really has."""

from __future__ import annotations

from enum import IntEnum, StrEnum

from litecl.device.info import DeviceInfo
from litecl.device.quirks import Quirk, quirks_of


class Feature(StrEnum):
    """Named as in an error message. Those that are extensions carry the extension's name."""

    IMAGES = "images"
    IMAGE_ARRAYS_AND_BUFFERS = "image arrays and image buffers (OpenCL 1.2)"
    IMAGES_ON_SUB_BUFFERS = "images on sub-buffers"
    IMAGE_FROM_BUFFER = "cl_khr_image2d_from_buffer"
    WRITES_3D = "cl_khr_3d_image_writes"
    HALF = "cl_khr_fp16"
    SUB_GROUPS = "cl_intel_subgroups"
    SUB_GROUP_SIZE = "cl_intel_required_subgroup_size"


def features_of(device: DeviceInfo) -> frozenset[Feature]:
    quirks = quirks_of(device)
    found = {feature for feature in Feature if feature in device.extensions}
    if Quirk.UNLISTED_HALF in quirks:
        found.add(Feature.HALF)
    if not device.images:
        return frozenset(found - {Feature.IMAGE_FROM_BUFFER, Feature.WRITES_3D})
    found.add(Feature.IMAGES)
    if min(device.opencl, device.opencl_c) >= (1, 2):
        found.add(Feature.IMAGE_ARRAYS_AND_BUFFERS)
    if Quirk.UNLISTED_3D_WRITES in quirks:
        found.add(Feature.WRITES_3D)
    if Quirk.NO_3D_IMAGES in quirks:
        found.discard(Feature.WRITES_3D)
    if Feature.IMAGE_FROM_BUFFER in found and not quirks & {
        Quirk.NO_SUB_BUFFERS,
        Quirk.NO_IMAGE_ON_SUB_BUFFER,
    }:
        found.add(Feature.IMAGES_ON_SUB_BUFFERS)
    return frozenset(found)


class Sharing(IntEnum):
    """How much may go into one launch."""

    NOTHING = 0
    LEVELS = 1  # bodies that do not wait for other groups
    EVERYTHING = 2  # layers whose groups wait for each other's writes


def sharing_of(device: DeviceInfo) -> Sharing:
    if Quirk.NO_BARRIERS_IN_BRANCHES in quirks_of(device):
        return Sharing.NOTHING
    return Sharing.EVERYTHING if device.orders_groups else Sharing.LEVELS


def rounds_halves_to_nearest(device: DeviceInfo) -> bool:
    quirks, rounding = quirks_of(device), device.half_rounding
    if rounding == "unreported" and Quirk.HALF_ROUNDS_AS_FLOAT in quirks:
        rounding = device.float_rounding
    return rounding == "nearest" and Quirk.ROUNDS_TOWARD_ZERO not in quirks
