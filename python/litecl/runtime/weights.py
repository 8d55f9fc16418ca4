"""Uploads weights, and shares each among all the plans of a device that use it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
import pyopencl as cl

from litecl.ir.integrity import require_unchanged
from litecl.opencl.device import Device
from litecl.plan import Weight
from litecl.runtime.allocation import upload
from litecl.util.threads import for_each


@dataclass(frozen=True)
class DeviceWeight:
    """Keeps a weight on the device for as long as an executable holds this object."""

    memory: cl.Buffer | cl.Image


_uploaded: WeakKeyDictionary[Device, WeakValueDictionary[object, DeviceWeight]] = WeakKeyDictionary()


def device_weights(device: Device, weights: Iterable[Weight]) -> dict[object, DeviceWeight]:
    """Returns the device's copies by their keys. Only those that no live plan has are packed and sent."""
    shared = _uploaded.setdefault(device, WeakValueDictionary())
    distinct = {weight.key: weight for weight in weights}
    held: dict[object, DeviceWeight] = {key: x for key in distinct if (x := shared.get(key))}
    missing = [weight for key, weight in distinct.items() if key not in held]

    def send(weight: Weight) -> None:
        values = np.ascontiguousarray(weight.tensor.evaluate(), weight.dtype)
        held[weight.key] = DeviceWeight(upload(device.context, values, weight.image))

    for_each(send, missing, lambda weight: weight.tensor.nbytes)
    require_unchanged(weight.tensor for weight in missing)
    shared.update(held)
    return held
