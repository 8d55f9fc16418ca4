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
from litecl.runtime import cache, forks, invokers
from litecl.runtime.allocation import upload
from litecl.runtime.loader import open_context
from litecl.runtime.threads import Background, for_each

_log = logging.getLogger("litecl")
_BUILD_OPTIONS = ["-w"]
_RECENT_PROGRAMS = 8


@contextmanager
def driver_errors(device: DeviceInfo, action: str) -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        if isinstance(error, cl.MemoryError) or "OUT_OF_HOST_MEMORY" in str(error):
            raise OutOfMemory(f"{device.name} ran out of memory and could not {action}: {error}") from error
        raise LiteclError(f"{device.name} could not {action}: {_cause(error)}") from error


def _cause(error: cl.Error) -> str:
    """The compiler's first complaint, or else the status: hosts show only the start of a message."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return next((line for line in lines[1:] if "error" in line.lower()), lines[0])


@dataclass(frozen=True)
class Resident:
    """Stays on the device for as long as something holds it."""

    memory: cl.Buffer | cl.Image


class Device:
    def __init__(self, handle: cl.Device, info: DeviceInfo, index: int) -> None:
        invokers.keep_in_memory()
        self.info = info
        self.index = index  # as the `device` option counts
        self.handle = handle
        with driver_errors(info, "be opened"):
            address = open_context(handle.int_ptr)
            self.context = cl.Context.from_int_ptr(address, retain=False) if address else cl.Context([handle])
        self._weights: WeakValueDictionary[object, Resident] = WeakValueDictionary()
        self._utilities: dict[str, cl.Program] = {}
        # By their files. Drivers lose some memory with each program, so a model that is opened again
        # and again must not make a new one each time.
        self._recent: dict[Path, cl.Program] = {}
        self._building = threading.Lock()
        forks.protect(self)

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
        if path and (program := self._recent.get(path)):
            return program
        # No driver can be interrupted. So another thread builds, and after Ctrl-C still fills the cache.
        return Background(lambda: self._load(source, path)).result()

    def _load(self, source: str, path: Path | None) -> cl.Program:
        with self._building, driver_errors(self.info, "compile a program"):
            program = self._read(path) if path else None
            if not program:
                _log.info("compiling %d lines for %s", source.count("\n"), self.info.name)
                program = _build(cl.Program(self.context, source))
                if path:
                    cache.write(path, program.binaries[0])
            if path:
                self._recent[path] = program
                if len(self._recent) > _RECENT_PROGRAMS:
                    del self._recent[next(iter(self._recent))]
            return program

    def _read(self, path: Path) -> cl.Program | None:
        if binary := cache.read(path):
            try:
                return _build(cl.Program(self.context, [self.handle], [binary]))
            except cl.Error as error:
                _log.info("rebuilding %s, which the driver refused: %s", path, error)
        return None


def _build(program: cl.Program) -> cl.Program:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)  # some drivers log every success
        # False turns off PyOpenCL's own cache, which would ignore the cache_dir option.
        program.build(_BUILD_OPTIONS, cache_dir=False)  # type: ignore[arg-type]
    return program
