"""litecl runs .tflite models on OpenCL GPUs from a stock TFLite interpreter.

The names in `__all__` are the whole Python interface. Every submodule is private.
"""

from __future__ import annotations

from litecl import _shim
from litecl.errors import LiteclError

__all__ = ["LiteclError", "library_path", "load_delegate"]


def library_path() -> str:
    """The library to hand to a host's `load_delegate`."""
    return _shim.__file__


def load_delegate(**options: object) -> object:
    """A delegate for the `experimental_delegates` of any host's `Interpreter`.

    Raises ValueError for a bad option and LiteclError when no device can be used.
    """
    from litecl.host.delegate import LoadedDelegate  # loads PyOpenCL, which `library_path` does not need

    return LoadedDelegate(options)
