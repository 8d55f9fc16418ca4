"""What litecl makes of a device's facts."""

from __future__ import annotations

from dataclasses import dataclass

from litecl.device.info import DeviceInfo


@dataclass(frozen=True)
class Traits:
    group_size: int  # of every launch; 1 means no local memory and no barriers
    vector_width: int  # floats that a thread loads at once
    registers: int  # floats that a thread may keep live without spilling
    launch_loads: int  # the cost of a launch, in elements that could be loaded meanwhile


def traits_of(device: DeviceInfo) -> Traits:
    if device.is_cpu:
        width = min(max(device.vector_width, 4), 16)
        return Traits(1, width, width * (16 if width == 8 else 32), launch_loads=50_000)
    discrete = any(word in device.vendor.lower() for word in ("nvidia", "advanced micro devices"))
    size = min(256 if discrete else 64, 1 << (device.max_group_size.bit_length() - 1))
    return Traits(size, 4, 128 if discrete else 64, launch_loads=device.compute_units * 80_000)
