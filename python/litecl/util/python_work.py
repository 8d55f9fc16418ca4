"""Keeps litecl's long work in Python, such as planning, from pausing itself and other threads."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import threading
from collections.abc import Iterator

_SHORT_INTERVAL = 1e-4  # seconds

_lock = threading.RLock()
_working: set[object] = set()
_settings = contextlib.ExitStack()  # puts the program's own back


@contextlib.contextmanager
def long_python_work() -> Iterator[None]:
    """Shortens the switch interval and puts off garbage collection, for as long as any thread is inside.

    Another thread's inference takes the GIL several times, and would wait five milliseconds each time. A
    graph's many objects would bring about full collections, which stop all threads and find no garbage.
    """
    token = object()
    try:
        with _lock:
            _working.add(token)
            if len(_working) == 1:
                if (interval := sys.getswitchinterval()) > _SHORT_INTERVAL:
                    sys.setswitchinterval(_SHORT_INTERVAL)
                    _settings.callback(_restore_interval, interval, sys.getswitchinterval())
                if gc.isenabled():
                    _settings.callback(gc.enable)
                    gc.disable()
        yield
    finally:
        with _lock:
            _working.discard(token)
            if not _working:
                _settings.close()


def _restore_interval(usual: float, ours: float) -> None:
    if sys.getswitchinterval() == ours:  # or else the program has set another
        sys.setswitchinterval(usual + 5e-7)  # which is rounded down to microseconds


os.register_at_fork(after_in_child=_settings.close)
