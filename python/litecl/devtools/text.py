"""Formats counts, shapes, names and errors for people to read."""

from __future__ import annotations

import sys
from collections.abc import Sequence

FORESEEN = (RuntimeError, ValueError, OSError, MemoryError)  # hosts raise the first two for everything
_LONGEST_NAME = 100


def say(message: str) -> None:
    """Prints one line on stderr."""
    print(f"litecl: {printable(message)}", file=sys.stderr)


def cause(error: BaseException) -> str:
    """Returns an error as one line. Hosts put a delegate's message first, and their own lines after it."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error).strip().partition("\n")[0].removeprefix("litecl: ") or type(error).__name__


def counted(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def shortened(name: str) -> str:
    """Cuts the middle out of a long name. Converters join the names of all the nodes that they fuse."""
    half = _LONGEST_NAME // 2 - 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}...{name[-half:]}"


def printable(value: object) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(value))
