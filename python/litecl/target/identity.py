"""Identifies a GPU's vendor and generation from the names that its driver reports."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum, IntEnum

from litecl.target.info import DeviceInfo


class Vendor(Enum):
    """Names a GPU vendor. Each value lists the words that identify it in a device's names."""

    ADRENO = ("qualcomm", "adreno", "freedreno")
    MALI = ("mali", "immortalis")
    POWERVR = ("powervr",)
    NVIDIA = ("nvidia",)
    AMD = ("advanced micro devices", "amd")
    INTEL = ("intel",)
    APPLE = ("apple",)
    UNKNOWN = ()


class Mali(IntEnum):
    MIDGARD = 1
    BIFROST_1 = 2
    BIFROST_2 = 3
    BIFROST_3 = 4
    VALHALL = 5  # and all that came after it


_BIFROST = {
    31: Mali.BIFROST_1,
    51: Mali.BIFROST_1,
    71: Mali.BIFROST_1,
    52: Mali.BIFROST_2,
    72: Mali.BIFROST_2,
    76: Mali.BIFROST_3,
}
_LATEST_ADRENO = 999  # for one whose name holds no number, such as the X1


@dataclass(frozen=True)
class Adreno:
    number: int

    @property
    def series(self) -> int:
        return self.number // 100

    @property
    def wave_sizes(self) -> tuple[int, int] | None:
        """Returns the threads in a half wave and in a full wave."""
        return None if self.series < 4 else (32, 64) if self.series < 6 else (64, 128)

    @property
    def waves(self) -> int | None:
        """Returns the most waves that a compute unit holds."""
        return None if self.series < 6 else 30 if self.number == 640 else 16

    @property
    def register_bytes(self) -> int | None:
        """Returns the size of a compute unit's register file."""
        return None if self.series < 6 else 128 * (144 if self.number == 640 else 96) * 16


@dataclass(frozen=True)
class Identity:
    vendor: Vendor
    adreno: Adreno | None = None
    mali: Mali | None = None
    midgard_series: int = 0  # 6 for a Mali T6xx

    def is_adreno(self, *series: int) -> bool:
        return self.adreno is not None and self.adreno.series in series


def identify(device: DeviceInfo) -> Identity:
    if device.kind != "gpu":  # Intel's CPU runtime must not be taken for an Intel GPU
        return Identity(Vendor.UNKNOWN)
    names = f"{device.name} {device.vendor}".lower()
    vendor = next((known for known in Vendor if any(word in names for word in known.value)), Vendor.UNKNOWN)
    if vendor is Vendor.ADRENO:
        texts = (
            text.lower().partition("adreno")[2] for text in (device.c_version, device.version, device.name)
        )
        found = [number for text in texts for number in re.findall(r"\d+", text)]
        numbers = map(int, found + re.findall(r"\bfd(\d{3})\b", names))  # Mesa calls a 630 FD630.
        return Identity(vendor, Adreno(next((number for number in numbers if number >= 300), _LATEST_ADRENO)))
    if vendor is Vendor.MALI:
        model = re.search(r"\b([tg])(\d+)", names)
        if model and model[1] == "t":
            return Identity(vendor, mali=Mali.MIDGARD, midgard_series=int(model[2][0]))
        return Identity(vendor, mali=_BIFROST.get(int(model[2]), Mali.VALHALL) if model else Mali.VALHALL)
    return Identity(vendor)
