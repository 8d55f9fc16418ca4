"""The facts that a driver reports about a device."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

Kind = Literal["gpu", "cpu", "simulator"]
Rounding = Literal["nearest", "zero", "unreported"]


@dataclass(frozen=True)
class ImageLimits:
    """In texels."""

    size_2d: tuple[int, int]
    size_3d: tuple[int, int, int]
    layers: int
    buffer_size: int
    pitch_alignment: int  # of a row of a 2D image that lies in a buffer
    base_alignment: int  # of the start of such an image
    read_arguments: int  # of one kernel
    write_arguments: int


@dataclass(frozen=True)
class DeviceInfo:
    """Users keep these as profiles, so a new field needs a default."""

    name: str
    vendor: str
    kind: Kind
    platform: str
    platform_version: str
    driver_version: str
    version: str
    c_version: str
    compute_units: int
    clock_mhz: int
    vector_width: int  # floats in a native vector
    max_group_size: int
    local_memory: int
    constant_memory: int
    constant_arguments: int
    global_memory: int
    max_allocation: int
    base_alignment: int  # bytes
    unified_memory: bool
    float_rounding: Rounding
    half_rounding: Rounding
    images: ImageLimits | None
    extensions: frozenset[str]
    argument_bytes: int = 1024  # of one kernel
    nvidia_capability: tuple[int, int] = (0, 0)
    # Whether NVIDIA's passed the probe. `local_memory` is then what that used, more than is reported.
    tensor_cores: bool = False

    @property
    def is_cpu(self) -> bool:
        return self.kind == "cpu"

    @property
    def orders_groups(self) -> bool:
        """Whether a group can wait for another's writes. OpenCL promises nothing here, but NVIDIA does."""
        return self.kind == "gpu" and self.nvidia_capability >= (7, 0)

    @property
    def opencl(self) -> tuple[int, int]:
        return _version(self.version)

    @property
    def opencl_c(self) -> tuple[int, int]:
        return _version(self.c_version)


def _version(text: str) -> tuple[int, int]:
    found = re.search(r"(\d+)\.(\d+)", text)
    return (int(found[1]), int(found[2])) if found else (1, 0)
