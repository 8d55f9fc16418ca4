"""An open device: its context, and the programs and weights that its plans share."""

from __future__ import annotations

import logging
import os
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
import pyopencl as cl

from litecl.device.info import DeviceInfo
from litecl.errors import LiteclError, OutOfMemory
from litecl.plan import Weight
from litecl.runtime import cache
from litecl.runtime.allocation import upload
from litecl.runtime.loader import open_context
from litecl.runtime.threads import for_each

_log = logging.getLogger("litecl")
_BUILD_OPTIONS = ["-w"]

# PyOpenCL would keep pickles for every kernel in the user's home, and fail where it cannot write them.
cl._PYOPENCL_NO_CACHE = True


@contextmanager
def driver_errors(device: DeviceInfo, action: str) -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        kind = OutOfMemory if isinstance(error, cl.MemoryError) else LiteclError
        raise kind(f"{device.name} could not {action}: {_cause(error)}") from error


def _cause(error: cl.Error) -> str:
    """The compiler's first complaint, or else the status: hosts show only the start of a message."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return next((line for line in lines[1:] if "error" in line.lower()), lines[0])


@dataclass(frozen=True)
class Resident:
    """Stays on the device for as long as something holds it."""

    memory: cl.Buffer | cl.Image


class Device:
    def __init__(self, handle: cl.Device, info: DeviceInfo) -> None:
        self.info = info
        self.handle = handle
        with driver_errors(info, "be opened"):
            address = open_context(handle.int_ptr)
            self.context = cl.Context.from_int_ptr(address, retain=False) if address else cl.Context([handle])
        self._weights: WeakValueDictionary[object, Resident] = WeakValueDictionary()
        self._utilities: dict[str, cl.Program] = {}
        self._building = threading.Lock()

    def weights(self, weights: Iterable[Weight]) -> dict[object, Resident]:
        """By their keys. Several are packed at a time."""
        distinct = list({weight.key: weight for weight in weights}.values())
        held: dict[object, Resident] = {}
        for_each(lambda x: held.update({x.key: self.weight(x)}), distinct, lambda x: x.tensor.nbytes)
        return held

    def weight(self, weight: Weight) -> Resident:
        """The device's copy of a weight. It is packed and sent only if no live plan has it."""
        resident = self._weights.get(weight.key)
        if resident is None:
            values = np.ascontiguousarray(weight.tensor.evaluate(), weight.dtype)
            resident = self._weights[weight.key] = Resident(upload(self.context, values, weight.image))
        return resident

    def utility(self, source: str) -> cl.Program:
        """A small fixed program, built once."""
        if source not in self._utilities:
            self._utilities[source] = self.program(source, None)
        return self._utilities[source]

    def program(self, source: str, cache_dir: Path | None) -> cl.Program:
        info = self.info
        driver = (info.name, info.platform_version, info.driver_version, info.vector_width)
        flags = (_BUILD_OPTIONS, os.environ.get("PYOPENCL_BUILD_OPTIONS"))
        path = cache_dir and cache.entry(cache_dir, "programs", f"{driver}{flags}{source}")
        with self._building, driver_errors(info, "compile a program"):
            if path and (binary := cache.read(path)):
                try:
                    return _build(cl.Program(self.context, [self.handle], [binary]))
                except cl.Error as error:
                    _log.info("rebuilding %s, which the driver refused: %s", path, error)
            _log.info("compiling %d lines for %s", source.count("\n"), info.name)
            program = _build(cl.Program(self.context, source))
            if path:
                cache.write(path, program.binaries[0])
            return program


def _build(program: cl.Program) -> cl.Program:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)  # some drivers log every success
        # False turns off PyOpenCL's own cache, which would ignore the cache_dir option.
        program.build(_BUILD_OPTIONS, cache_dir=False)  # type: ignore[arg-type]
    return program
