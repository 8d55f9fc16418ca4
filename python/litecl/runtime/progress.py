"""Shows a long job's progress, on a terminal only."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")


def with_progress(items: Sequence[T], description: str) -> Iterable[T]:
    if not items or not (sys.stderr and sys.stderr.isatty()):
        return items
    from rich.console import Console  # here, so that importing the delegate loads no terminal library
    from rich.progress import track

    return track(items, description, console=Console(stderr=True), transient=True)
