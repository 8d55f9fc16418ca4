"""Tells the OpenCL ICD loader where drivers are, and makes its two slow calls without the GIL.

PyOpenCL holds the GIL while drivers start and while a context opens, a tenth of a second each on NVIDIA.
Through ctypes these calls overlap Python's imports, including that of PyOpenCL.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import os
import sys
import threading
from ctypes import POINTER, byref, c_int, c_uint, c_void_p
from functools import cache, partial
from importlib.machinery import PathFinder
from pathlib import Path

from litecl.errors import LiteclError
from litecl.opencl import worker
from litecl.util import forks, process
from litecl.util.threads import Background

_EXTRA_DRIVERS = "OCL_ICD_FILENAMES"
_NVIDIA_DRIVER = "libnvidia-opencl.so.1"

_starting = threading.Lock()
_early: dict[int, Background[int]] = {}  # a context that is opening, by its device


def start_drivers(any_device: bool = False) -> None:
    """Loads every driver, once. PyOpenCL then lists them at no cost, and reports whatever went wrong.

    With `any_device`, a lone NVIDIA GPU is likely to be chosen, and its context opens while the others load.
    """
    forks.require_own_drivers()
    with _starting:
        if any_device and not _start_drivers.cache_info().currsize and "OCL_ICD_VENDORS" not in os.environ:
            process.call_driver(_open_nvidia_early)
        process.call_driver(_start_drivers)


def _open_nvidia_early() -> None:
    with contextlib.suppress(OSError):
        if len(devices := [x for each in worker.devices_of(_NVIDIA_DRIVER) for x in each]) == 1:
            _early[devices[0]] = Background(partial(worker.create_context, devices[0]))


@cache
def _start_drivers() -> None:
    if package := _package_folder():
        # The loader in PyOpenCL's wheels also takes drivers from the `.libs` of the folder that this names.
        # PyOpenCL sets it as it is imported, which may be too late.
        os.environ["PYOPENCL_HOME"] = package
    _shield_from_tensorflow()
    listed = [path for path in os.environ.get(_EXTRA_DRIVERS, "").split(os.pathsep) if path]
    # The loader reads this once, when platforms are first listed. Whoever names a vendors folder
    # has chosen the drivers already.
    if "OCL_ICD_VENDORS" not in os.environ and (runtime := _pip_runtime()) and runtime not in listed:
        os.environ[_EXTRA_DRIVERS] = os.pathsep.join([*listed, runtime])
    if library := _library():
        library.clGetPlatformIDs(0, None, byref(c_uint()))


def open_context(device: int) -> int | None:
    """Returns the address of a new context, which the caller owns.

    It returns None on failure. The caller then tries through PyOpenCL, which reports the cause.
    """
    while _early:
        opened, opening = _early.popitem()
        if (context := opening.result()) and opened == device:
            return context
        if context:
            worker.release_context(context)
    if library := _library():
        return library.clCreateContext(None, 1, c_void_p(device), None, None, c_int()) or None
    return None


def icd_loader() -> ctypes.CDLL:
    """Returns OpenCL's own functions, for the few that PyOpenCL lacks or cannot call in the way needed."""
    if not (library := _library()):
        raise LiteclError("the OpenCL library that PyOpenCL uses was not found; install PyOpenCL again")
    return library


def _package_folder() -> str | None:
    package = importlib.util.find_spec("pyopencl")
    return str(Path(package.origin).absolute().parent) if package and package.origin else None


@cache
def _library() -> ctypes.CDLL | None:
    """Returns the ICD loader that PyOpenCL is linked with, which may be a private copy."""
    package = _package_folder()
    extension = PathFinder.find_spec("_cl", [package]) if package else None
    if not extension:
        return None
    try:
        library = ctypes.CDLL(extension.origin)
        create = library.clCreateContext
    except (OSError, AttributeError):
        return None
    create.restype = c_void_p
    create.argtypes = [c_void_p, c_uint, POINTER(c_void_p), c_void_p, c_void_p, POINTER(c_int)]
    return library


def _pip_runtime() -> str | None:
    """Returns the path of Intel's CPU runtime if pip installed it. Its .icd file names a wrong path."""
    for folder in sys.path:  # importlib.metadata would keep the drivers waiting for 20 ms
        with contextlib.suppress(OSError):
            for name in os.listdir(folder or "."):  # noqa: PTH208
                if name.startswith("intel_opencl_rt-") and name.endswith(".dist-info"):
                    lines = Path(folder, name, "RECORD").read_text().splitlines()
                    files = (Path(folder, line.partition(",")[0]) for line in lines)
                    return next((str(x.resolve()) for x in files if x.name == "libintelocl.so"), None)
    return None


def _shield_from_tensorflow() -> None:
    """Loads PoCL bound to its own LLVM, since it crashes on loading with the one that TensorFlow exports."""
    if "tensorflow" not in sys.modules:
        return
    folders = [Path(os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors"))]
    folders += [Path(package, ".libs")] if (package := _package_folder()) else []
    for listing in (path for folder in folders for path in folder.glob("*pocl*.icd")):
        with contextlib.suppress(OSError):
            name = listing.read_text().strip()
            beside = listing.parent / name
            ctypes.CDLL(str(beside) if beside.exists() else name, os.RTLD_DEEPBIND)
