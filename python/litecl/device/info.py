"""The facts that a driver reports about a device."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Kind = Literal["gpu", "cpu", "simulator"]


@dataclass(frozen=True)
class DeviceInfo:
    name: str
    vendor: str
    kind: Kind
    platform: str
    platform_version: str
    driver_version: str
    c_version: str
    compute_units: int
    clock_mhz: int
    vector_width: int  # floats in a native vector
    max_group_size: int
    local_memory: int
    global_memory: int
    max_allocation: int
    base_alignment: int  # bytes
    unified_memory: bool
    extensions: frozenset[str]

    @property
    def is_cpu(self) -> bool:
        return self.kind == "cpu"
