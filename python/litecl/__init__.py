"""litecl runs .tflite models on OpenCL GPUs from a stock TFLite interpreter.

The names in `__all__` are the whole Python interface. Every submodule is private.
"""

from __future__ import annotations

import os

from litecl import _shim
from litecl.errors import LiteclError
from litecl.reporting import Refusal, Report

__all__ = ["LiteclError", "Refusal", "Report", "library_path", "load_delegate", "report"]


def library_path() -> str:
    """The library to hand to a host's `load_delegate`, or to a C or C++ program."""
    return os.path.join(os.path.dirname(_shim.__file__), "liblitecl.so")  # noqa: PTH118, PTH120


def load_delegate(**options: object) -> object:
    """A delegate for the `experimental_delegates` of any host's `Interpreter`.

    Raises ValueError for a bad option and LiteclError when no device can be used.
    """
    from litecl.host.delegate import LoadedDelegate  # loads PyOpenCL, which `library_path` does not need

    return LoadedDelegate(options)


def report(delegate: object) -> list[Report]:
    """What became of each subgraph of the interpreters that `delegate` serves, in the order they were made.

    `delegate` comes from `load_delegate`, litecl's or a host's. Raises ValueError for any other object.
    """
    from litecl.host.delegate import behind

    return behind(delegate).report()
