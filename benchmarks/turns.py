"""Defines the lock with which processes that compile at once take turns to time kernels."""

import fcntl
from contextlib import ContextDecorator
from pathlib import Path


class Turn(ContextDecorator):
    """Excludes the other processes that name the same file. One thread may enter it again while inside."""

    def __init__(self, path: Path) -> None:
        self._file, self._depth = path.open("a"), 0

    def __enter__(self) -> None:
        fcntl.flock(self._file, fcntl.LOCK_EX)
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            fcntl.flock(self._file, fcntl.LOCK_UN)
