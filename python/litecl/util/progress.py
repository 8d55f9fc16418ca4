"""Shows the progress of long work, on a terminal only.

Rich is imported when there is something to show, so that the delegate loads no terminal library otherwise.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from litecl.util.threads import Background

T = TypeVar("T")

_PATIENCE = 1.0  # seconds before a spinner appears
_terminal = threading.Lock()  # two displays would garble each other


def _on_a_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # a service may drop it, close it, or put a logger in its place
        return False


@contextmanager
def _the_terminal() -> Iterator[bool]:
    mine = _on_a_terminal() and _terminal.acquire(blocking=False)
    try:
        yield mine
    finally:
        if mine:
            _terminal.release()


def with_progress(items: Sequence[T], description: str) -> Iterator[T]:
    with _the_terminal() as mine:
        if mine and items:
            from rich.console import Console
            from rich.progress import track

            yield from track(items, description, console=Console(stderr=True), transient=True)
        else:
            yield from items


@contextmanager
def busy(description: str) -> Iterator[None]:
    """Shows a spinner and a clock for work of unknown length, once it has taken a while."""
    with _the_terminal() as mine:
        done = threading.Event()
        display = Background(lambda: _spin(description, done), optional=True) if mine else None
        try:
            yield
        finally:
            done.set()
            if display:
                display.wait()


def _spin(description: str, done: threading.Event) -> None:
    if done.wait(_PATIENCE):
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        progress.add_task(description, total=None)
        done.wait()
