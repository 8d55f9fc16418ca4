"""Reads .npy and .npz files, and converts their arrays to an input's type."""

from __future__ import annotations

import re
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from litecl.errors import LiteclError
from litecl.ir.tensor import Array

SUFFIXES = (".npy", ".npz")
# NumPy parses a header as Python, and zipfile raises RuntimeError for what it cannot unpack.
_DAMAGE = (ValueError, EOFError, OSError, RuntimeError, OverflowError, MemoryError, SyntaxError, TypeError)


def read(path: Path) -> list[tuple[str | None, Array]]:
    """Returns each array with its key. Those that were saved without one have None, and keep their order."""
    with path.open("rb") as file:
        try:
            content = np.load(file, allow_pickle=False)
            arrays = {"arr_0": content} if isinstance(content, np.ndarray) else dict(content)
        except (*_DAMAGE, tokenize.TokenError, zipfile.BadZipFile, zlib.error):
            raise LiteclError(f"{path} is damaged, or holds something other than arrays of numbers") from None
    if not arrays:
        raise LiteclError(f"{path} holds no array")
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise LiteclError(f"{path} holds something other than arrays")
    numbered = {int(key[4:]): arrays.pop(key) for key in list(arrays) if re.fullmatch(r"arr_\d+", key)}
    return [*arrays.items(), *((None, numbered[number]) for number in sorted(numbered))]


def converted(array: Array, dtype: np.dtype[Any], name: str, path: Path) -> Array:
    """Converts an array to an input's type: it may round floats, or change the width of integers that fit.

    It refuses any other conversion, which would be a guess.
    """
    problem = f"input {name} is {dtype.name}, but {path} holds {array.dtype.name}"
    if dtype.kind == "S" and array.dtype.kind == "U":
        array = np.char.encode(array, "utf-8")
    if array.dtype.kind != dtype.kind and not {array.dtype.kind, dtype.kind} <= {"i", "u"}:
        raise LiteclError(problem)
    with np.errstate(over="ignore"):
        result = np.asarray(array, dtype, order="C")
    if dtype.kind in "fc":
        fits = np.array_equal(np.isfinite(result), np.isfinite(array))
    else:
        fits = np.array_equal(result, array)
    if not fits:
        raise LiteclError(f"{problem} with values beyond that range")
    return result
