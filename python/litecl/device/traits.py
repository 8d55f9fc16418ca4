"""All that the compiler goes by: what litecl makes of a device's facts and the user's wishes."""

from __future__ import annotations

from dataclasses import dataclass

from litecl.device.features import Feature, features_of, rounds_halves_to_nearest
from litecl.device.habits import Habits, habits_of
from litecl.device.info import DeviceInfo
from litecl.device.quirks import Quirk, quirks_of


@dataclass(frozen=True)
class Traits:
    habits: Habits
    quirks: frozenset[Quirk]
    features: frozenset[Feature]
    group_size: int  # 1 means no local memory and no barriers
    vector_width: int  # floats that a thread loads at once
    launch_loads: int  # the cost of a launch, in elements that could be loaded meanwhile
    storage: str  # the kind that activations get where they fit
    frugal: bool  # memory comes before speed
    precision: str
    rounds_to_nearest: bool  # when it writes halves to an image

    @property
    def stores_halves(self) -> bool:
        return self.precision != "fp32"

    @property
    def multiplies_halves(self) -> bool:
        return self.precision == "fp16" and Feature.HALF in self.features

    @property
    def writes_texels(self) -> bool:
        """Whether kernels should store four channels at a time, so that their results can be images."""
        return self.storage != "buffer"


def traits_of(device: DeviceInfo, precision: str = "fp32", storage: str = "auto") -> Traits:
    habits = habits_of(device)
    return Traits(
        habits=habits,
        quirks=quirks_of(device),
        features=features_of(device),
        group_size=min(habits.group_size, 1 << (device.max_group_size.bit_length() - 1)),
        vector_width=min(max(device.vector_width, 4), 16) if device.is_cpu else 4,
        launch_loads=50_000 if device.is_cpu else device.compute_units * 80_000,
        storage={"auto": habits.fastest, "smallest": habits.smallest}.get(storage, storage),
        frugal=storage == "smallest",
        precision=precision,
        rounds_to_nearest=rounds_halves_to_nearest(device),
    )
