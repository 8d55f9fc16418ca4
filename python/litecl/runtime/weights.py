"""Uploads weights, and shares each among all the plans of a device that use it."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from dataclasses import dataclass
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
import pyopencl as cl

from litecl.ir.integrity import require_unchanged
from litecl.ir.tensor import Array
from litecl.opencl.device import Device
from litecl.opencl.events import check, wait_for
from litecl.plan import ImageShape, Weight, WeightBuffer, stacks
from litecl.runtime.allocation import upload
from litecl.target.features import Merging, merging_of
from litecl.util.threads import for_each

# A buffer that is made from this many bytes is written, since a driver would first copy them on the host.
_WRITTEN = 256 << 10


@dataclass(frozen=True)
class DeviceWeight:
    """Keeps a weight on the device for as long as an executable holds this object."""

    memory: cl.Buffer | cl.Image
    stack: cl.Buffer | None = None  # that it is a sub-buffer of
    offset: int = 0


_Shared = WeakValueDictionary[object, DeviceWeight]
_uploaded: WeakKeyDictionary[Device, tuple[_Shared, threading.RLock]] = WeakKeyDictionary()


def _uploaded_copy(device: Device, values: Array, image: ImageShape | None) -> cl.Buffer | cl.Image:
    if image or device.info.unified_memory or values.nbytes < _WRITTEN:
        return upload(device.context, values, image)
    buffer = cl.Buffer(device.context, cl.mem_flags.READ_ONLY, values.nbytes)
    _write(device, buffer, values)
    return buffer


def _write(device: Device, buffer: cl.Buffer, values: Array, offset: int = 0) -> None:
    wait_for([cl.enqueue_copy(device.side_queue, buffer, values, dst_offset=offset, is_blocking=False)])


def device_weights(device: Device, weights: Iterable[Weight]) -> dict[object, DeviceWeight]:
    """Returns the device's copies by their keys. Only those that no live plan has are packed and sent."""
    shared, lock = _uploaded.setdefault(device, (WeakValueDictionary(), threading.RLock()))
    with lock:  # or else two plans that are built at once would each get a copy
        return _shared_or_sent(device, {weight.key: weight for weight in weights}, shared)


def _shared_or_sent(
    device: Device, distinct: dict[object, Weight], shared: _Shared
) -> dict[object, DeviceWeight]:
    held: dict[object, DeviceWeight] = {key: x for key in distinct if (x := shared.get(key))}
    missing = [weight for key, weight in distinct.items() if key not in held]

    stacked: dict[object, DeviceWeight] = {}
    for stack in stacks(missing, device.info) if merging_of(device.info) is Merging.MEGAKERNEL else ():
        whole = cl.Buffer(device.context, cl.mem_flags.READ_ONLY, stack.size)
        for member, offset in stack.weights:
            stacked[member.key] = DeviceWeight(whole.get_sub_region(offset, member.nbytes), whole, offset)

    def send(weight: Weight) -> None:
        values = np.ascontiguousarray(weight.tensor.evaluate(), weight.dtype)
        if (place := stacked.get(weight.key)) and place.stack:
            _write(device, place.stack, values, place.offset)
        held[weight.key] = place or DeviceWeight(_uploaded_copy(device, values, weight.image))

    for_each(send, missing, lambda weight: weight.tensor.nbytes)
    require_unchanged(weight.tensor for weight in missing)
    shared.update(held)
    return held


def weight_buffer(device: Device, wanted: WeightBuffer, held: dict[object, DeviceWeight]) -> cl.Buffer:
    """Returns the stack in which the weights lie at their offsets, or else a new buffer with copies."""
    places = [(held[weight.key], offset) for weight, offset in wanted.weights]
    stack = places[0][0].stack if places else None
    if stack and all(x.stack is stack and x.offset == offset for x, offset in places):
        return stack
    gathered = cl.Buffer(device.context, cl.mem_flags.READ_ONLY, wanted.size or 1)
    queue, copies = device.side_queue, []
    for weight, offset in wanted.weights:
        source = held[weight.key].memory
        assert isinstance(source, cl.Buffer)
        copies.append(cl.enqueue_copy(queue, gathered, source, dst_offset=offset, byte_count=weight.nbytes))
    queue.finish()
    check(copies)
    return gathered
