"""Keeps in memory the Python code that PyOpenCL generates for every kernel.

Left alone, it pickles that code into the user's home, and fails where it cannot write there. With its
caches off, it leaks the code's text for every kernel that is made.
"""

from __future__ import annotations

import functools
import importlib
from typing import Any

import pyopencl as cl

# This is private to PyOpenCL, so tests watch for both the pickling and the leak.
_GENERATOR = "_generate_enqueue_and_set_args_module"


@functools.cache
def keep_in_memory() -> None:
    cl._PYOPENCL_NO_CACHE = True
    # Imported after the flag is set, since it opens its cache on import.
    invoker = importlib.import_module("pyopencl.invoker")
    if generate := getattr(invoker, _GENERATOR, None):
        remembered = functools.cache(generate)

        def generate_once(*key: Any) -> Any:
            plain = all(isinstance(part, str | int | None) for part in key)  # as for all of litecl's kernels
            return (remembered if plain else generate)(*key)

        setattr(invoker, _GENERATOR, generate_once)
