"""Uploads weights, and shares each among all the plans of a device that use it."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
import pyopencl as cl

from litecl.ir.integrity import require_unchanged
from litecl.ir.tensor import Array
from litecl.opencl.device import Device
from litecl.opencl.events import check, wait_for
from litecl.plan import Argument, ImageShape, Weight, WeightBuffer
from litecl.runtime.allocation import upload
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


def _of(device: Device) -> tuple[_Shared, threading.RLock]:
    return _uploaded.setdefault(device, (WeakValueDictionary(), threading.RLock()))


def _stacks(arguments: Iterable[Argument]) -> list[WeightBuffer]:
    return [x for x in arguments if isinstance(x, WeightBuffer) and x.is_stack]


def _is_new(stack: WeightBuffer, held: Mapping[object, DeviceWeight]) -> bool:
    return not any(weight.key in held for weight, _ in stack.weights)


def _holding(wanted: WeightBuffer, held: Mapping[object, DeviceWeight]) -> cl.Buffer | None:
    """Returns the stack in which all these weights lie at their offsets, if there is one."""
    places = [(held.get(weight.key), offset) for weight, offset in wanted.weights]
    stack = first.stack if places and (first := places[0][0]) else None
    return stack if all(x and x.stack is stack and x.offset == offset for x, offset in places) else None


def can_stack(device: Device, arguments: Iterable[Argument]) -> bool:
    """Says whether a plan's stacks need no copies. They would, if another plan had uploaded part of one."""
    shared, _ = _of(device)
    return all(_is_new(stack, shared) or _holding(stack, shared) for stack in _stacks(arguments))


def device_weights(device: Device, arguments: Sequence[Argument]) -> dict[object, DeviceWeight]:
    """Returns the weights among `arguments`, by their keys. Only those that no live plan has are sent."""
    shared, lock = _of(device)
    with lock:  # or else two plans that are built at once would each get a copy
        return _shared_or_sent(device, arguments, shared)


def _shared_or_sent(
    device: Device, arguments: Sequence[Argument], shared: _Shared
) -> dict[object, DeviceWeight]:
    distinct = {x.key: x for x in arguments if isinstance(x, Weight)}
    held: dict[object, DeviceWeight] = {key: x for key in distinct if (x := shared.get(key))}
    missing = [weight for key, weight in distinct.items() if key not in held]
    for stack in [x for x in _stacks(arguments) if _is_new(x, held)]:
        whole = cl.Buffer(device.context, cl.mem_flags.READ_ONLY, stack.size)
        for member, offset in stack.weights:
            held[member.key] = DeviceWeight(whole.get_sub_region(offset, member.nbytes), whole, offset)

    def send(weight: Weight) -> None:
        values = np.ascontiguousarray(weight.tensor.evaluate(), weight.dtype)
        if (place := held.get(weight.key)) and place.stack:
            _write(device, place.stack, values, place.offset)
        else:
            held[weight.key] = DeviceWeight(_uploaded_copy(device, values, weight.image))

    for_each(send, missing, lambda weight: weight.tensor.nbytes)
    require_unchanged(weight.tensor for weight in missing)
    shared.update(held)
    return held


def weight_buffer(device: Device, wanted: WeightBuffer, held: dict[object, DeviceWeight]) -> cl.Buffer:
    """Returns the stack in which the weights lie at their offsets, or else a new buffer with copies."""
    if stack := _holding(wanted, held):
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
