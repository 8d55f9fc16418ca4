"""Opens a device, and builds and caches its programs."""

from __future__ import annotations

import logging
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import pyopencl as cl

from litecl.cache import store
from litecl.errors import LiteclError, OutOfMemory
from litecl.opencl import invokers
from litecl.opencl.events import CommandFailed
from litecl.opencl.loader import open_context
from litecl.target.info import DeviceInfo
from litecl.util import forks, process
from litecl.util.threads import Background

_log = logging.getLogger("litecl")
_RECENT_PROGRAMS = 8


@contextmanager
def driver_errors(device: DeviceInfo, action: str) -> Iterator[None]:
    try:
        yield
    except (cl.Error, CommandFailed) as error:
        raise failure_of(device, action, error) from error


def failure_of(device: DeviceInfo, action: str, error: cl.Error | CommandFailed) -> LiteclError:
    if isinstance(error, CommandFailed):
        out_of_memory = error.out_of_memory
    else:
        out_of_memory = isinstance(error, cl.MemoryError) or "OUT_OF_HOST_MEMORY" in str(error)
    if out_of_memory:
        return OutOfMemory(f"{device.name} ran out of memory and could not {action}: {error}")
    return LiteclError(f"{device.name} could not {action}: {_cause(error)}")


def _cause(error: Exception) -> str:
    """Returns the compiler's first error, or else the status, since hosts show only a message's start."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return next((line for line in lines[1:] if "error" in line.lower()), lines[0])


class Device:
    """Holds an open device: its facts, its context, and the programs that its plans share."""

    def __init__(self, handle: cl.Device, info: DeviceInfo, index: int) -> None:
        invokers.keep_in_memory()
        self.info = info
        self.index = index  # the number by which the `device` option selects it
        self.handle = handle
        with driver_errors(info, "be opened"):
            self.context = process.call_driver(lambda: _open(handle))
        self._utilities: dict[str, cl.Program] = {}
        # The latest programs, by their cache files. Drivers leak some memory with each program, so a model
        # that is opened again and again must not make a new one each time.
        self._recent: dict[Path, cl.Program] = {}
        self._building = threading.Lock()
        forks.protect(self)

    @cached_property
    def side_queue(self) -> cl.CommandQueue:
        """Returns a queue for short commands that must not wait behind any inference."""
        return cl.CommandQueue(self.context)

    def utility(self, source: str) -> cl.Program:
        """Returns a small fixed program, which is built only once."""
        if source not in self._utilities:
            self._utilities[source] = self.program(source, None)
        return self._utilities[source]

    def program(self, source: str, cache_dir: Path | None) -> cl.Program:
        info = self.info
        driver = (info.name, info.platform_version, info.driver_version, info.vector_width)
        flags = (build_options(info, source), os.environ.get("PYOPENCL_BUILD_OPTIONS"))
        path = cache_dir and store.entry(cache_dir, "programs", f"{driver}{flags}{source}")
        if path and (program := self._recent.get(path)):
            return program
        # No driver can be interrupted. So another thread builds, and after Ctrl-C still fills the cache.
        return Background(lambda: process.call_driver(lambda: self._load(source, path))).result()

    def _load(self, source: str, path: Path | None) -> cl.Program:
        with self._building, driver_errors(self.info, "compile a program"):
            options = build_options(self.info, source)
            program = self._read(path, options) if path else None
            if not program:
                _log.info("compiling %d lines for %s", source.count("\n"), self.info.name)
                program = _build(cl.Program(self.context, source), options)
                if path:
                    store.write(path, program.binaries[0])
            if path:
                self._recent[path] = program
                if len(self._recent) > _RECENT_PROGRAMS:
                    del self._recent[next(iter(self._recent))]
            return program

    def _read(self, path: Path, options: list[str]) -> cl.Program | None:
        if binary := store.read(path):
            try:
                return _build(cl.Program(self.context, [self.handle], [binary]), options)
            except cl.Error as error:
                _log.info("rebuilding %s, which the driver refused: %s", path, error)
        return None


def _open(handle: cl.Device) -> cl.Context:
    address = open_context(handle.int_ptr)
    return cl.Context.from_int_ptr(address, retain=False) if address else cl.Context([handle])


def build_options(device: DeviceInfo, source: str) -> list[str]:
    """Returns the compiler's flags.

    They name an NVIDIA GPU's generation, or ask for OpenCL C 3.0 where that brings integer dot products.
    """
    if any(device.nvidia_capability):  # NVIDIA's dot products are inline PTX
        major, minor = device.nvidia_capability
        return ["-w", f"-DNVIDIA_CAPABILITY={10 * major + minor}"]
    listed = "cl_khr_integer_dot_product" in device.extensions and device.opencl >= (3, 0)
    return ["-w", "-cl-std=CL3.0"] if listed and "dot_4x8packed" in source else ["-w"]


def _build(program: cl.Program, options: list[str]) -> cl.Program:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)  # some drivers log every success
        # False turns off PyOpenCL's own cache, which would ignore the cache_dir option.
        program.build(options, cache_dir=False)  # type: ignore[arg-type]
    return program
