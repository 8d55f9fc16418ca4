"""Turns the `device` option into an open device that is known to compile."""

from __future__ import annotations

import logging
import re
import threading
from functools import cache
from pathlib import Path

from litecl.device.info import DeviceInfo
from litecl.errors import LiteclError, OptionError
from litecl.runtime.device import Device
from litecl.runtime.drivers import how_to_get_a_driver, list_devices
from litecl.runtime.tensor_probe import with_tensor_cores

_log = logging.getLogger("litecl")
_PROBE = "__kernel void probe(__global float* x) { x[get_global_id(0)] += 1.0f; }"

_opened: dict[int, Device] = {}  # one context for each device, so that all delegates share weights
_opening = threading.Lock()


def choose_device(wanted: str, cache_dir: Path | None) -> Device:
    infos = [info for _, info in list_devices()]
    if not infos:
        raise LiteclError(f"no OpenCL device was found. {how_to_get_a_driver()}")
    if worker := re.fullmatch(r"gpu:([0-9]+)", wanted):
        peers = _peers(infos)
        wanted = str(peers[int(worker[1]) % len(peers)]) if peers else "auto"
    listing = "; ".join(f"{index}: {info.name} ({info.platform})" for index, info in enumerate(infos))
    matching = [index for index, info in enumerate(infos) if _matches(wanted, index, info, len(infos))]
    if not matching and wanted == "auto":
        raise LiteclError(f"the only OpenCL devices are simulators ({listing}). {how_to_get_a_driver()}")
    if not matching:
        raise OptionError(
            f"no device matches {wanted!r}; use auto, gpu:N, or an index or part of a name from: {listing}"
        )

    failures = []
    for index in sorted(matching, key=lambda index: _strength(infos[index]), reverse=True):
        try:
            device = open_device(index, cache_dir)
        except LiteclError as error:
            failures.append(str(error))
            continue
        for failure in failures:
            _say_once(f"skipping a device: {failure}")
        if wanted == "auto" and device.info.is_cpu:
            _say_once(
                f"no usable OpenCL GPU was found; running on {device.info.name} ({device.info.platform})"
            )
        return device
    raise LiteclError(f"{'; '.join(failures)}. Its driver is broken or incomplete. {how_to_get_a_driver()}")


def open_device(index: int, cache_dir: Path | None) -> Device:
    with _opening:
        if index not in _opened:
            device = Device(*list_devices()[index], index)
            if better := with_tensor_cores(device, cache_dir):
                device.info = better
            else:
                device.program(_PROBE, cache_dir)  # some drivers list a device and then compile nothing
            _opened[index] = device
        return _opened[index]


def _peers(infos: list[DeviceInfo]) -> list[int]:
    """The GPUs to spread work over: those of the strongest one's driver and kind. So none counts twice."""
    gpus = {index: info for index, info in enumerate(infos) if info.kind == "gpu"}
    best = max(gpus.values(), key=_strength, default=None)
    return [
        index
        for index, info in gpus.items()
        if best and (info.platform, info.unified_memory) == (best.platform, best.unified_memory)
    ]


def _matches(wanted: str, index: int, info: DeviceInfo, count: int) -> bool:
    if wanted == "auto":
        return info.kind != "simulator"
    # A number that can be no index, such as 4090, is part of a name.
    if wanted.isdecimal() and int(wanted) < max(count, 100):
        return int(wanted) == index
    return any(wanted in name.lower() for name in (info.name, info.platform, info.vendor))


def _strength(info: DeviceInfo) -> tuple[bool, ...] | tuple[int, ...]:
    if info.is_cpu:  # every CPU driver runs on the same cores, and Intel's compiler makes the best of them
        return (False, "intel" in info.platform.lower())
    return (info.kind == "gpu", not info.unified_memory, info.compute_units * info.clock_mhz)


@cache
def _say_once(message: str) -> None:
    _log.warning("litecl: %s", message)
