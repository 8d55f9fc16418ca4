"""The OpenCL loader: which drivers it finds, and its two slow calls.

PyOpenCL holds the GIL while drivers start and while a context opens, a tenth of a second each on NVIDIA.
Through ctypes these run beside Python's imports, PyOpenCL's own among them.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import os
import sys
import threading
from ctypes import POINTER, byref, c_int, c_uint, c_void_p
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path

from litecl.runtime import forks

_EXTRA_DRIVERS = "OCL_ICD_FILENAMES"

_starting = threading.Lock()


def start_drivers() -> None:
    """Loads every driver, once. PyOpenCL then lists them at no cost, and reports whatever went wrong."""
    forks.require_own_drivers()
    with _starting:
        _start_drivers()


@cache
def _start_drivers() -> None:
    _shield_from_tensorflow()
    listed = [path for path in os.environ.get(_EXTRA_DRIVERS, "").split(os.pathsep) if path]
    # The loader reads this once, when platforms are first listed. Whoever names a vendors folder
    # has chosen the drivers already.
    if "OCL_ICD_VENDORS" not in os.environ and (runtime := _pip_runtime()) and runtime not in listed:
        os.environ[_EXTRA_DRIVERS] = os.pathsep.join([*listed, runtime])
    if library := _library():
        library.clGetPlatformIDs(0, None, byref(c_uint()))


def open_context(device: int) -> int | None:
    """The address of a new context, which the caller owns. None leaves it to PyOpenCL to say why not."""
    if library := _library():
        return library.clCreateContext(None, 1, c_void_p(device), None, None, c_int()) or None
    return None


@cache
def _library() -> ctypes.CDLL | None:
    """The very loader that PyOpenCL is linked with, which may be a private copy."""
    package = importlib.util.find_spec("pyopencl")
    extension = package and PathFinder.find_spec("_cl", package.submodule_search_locations)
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
    """Intel's CPU runtime, if pip installed it: the .icd file in that package names a wrong path."""
    for folder in sys.path:  # importlib.metadata would keep the drivers waiting for 20 ms
        with contextlib.suppress(OSError):
            for name in os.listdir(folder or "."):  # noqa: PTH208
                if name.startswith("intel_opencl_rt-") and name.endswith(".dist-info"):
                    lines = Path(folder, name, "RECORD").read_text().splitlines()
                    files = (Path(folder, line.partition(",")[0]) for line in lines)
                    return next((str(x.resolve()) for x in files if x.name == "libintelocl.so"), None)
    return None


def _shield_from_tensorflow() -> None:
    """TensorFlow exports an LLVM, and PoCL crashes as it loads unless it is bound to its own."""
    vendors = Path(os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors"))
    for listing in vendors.glob("*pocl*.icd") if "tensorflow" in sys.modules else ():
        with contextlib.suppress(OSError):
            ctypes.CDLL(listing.read_text().strip(), os.RTLD_DEEPBIND)
