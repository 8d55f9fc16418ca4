"""Keeps a forked child away from OpenCL.

A driver's threads do not survive `fork`, so a child that touched the driver's objects would hang.
"""

from __future__ import annotations

import ctypes
import os
from weakref import WeakSet

from litecl.errors import LiteclError

_users: list[int] = []  # the first is the process that started the drivers
seen: list[None] = []  # is filled in a child that Python has forked, and is quicker to ask than the kernel
_protected: WeakSet[object] = WeakSet()


def is_child() -> bool:
    return bool(_users) and _users[0] != os.getpid()


def require_own_drivers() -> None:
    """Raises LiteclError if this process was forked from one that had started the drivers.

    Call it before any use of a driver, and before taking a lock, whose holder may have stayed in the parent.
    """
    if not _users:
        _users.append(os.getpid())
    if _users[0] != os.getpid():
        raise LiteclError(
            "this process was forked from one that had loaded the delegate, and OpenCL does not survive a "
            "fork. Start workers with multiprocessing's spawn or forkserver method, or fork before loading it"
        )


def protect(holder: object) -> None:
    """Keeps a forked child from ever freeing `holder`, even at exit, since it owns a driver's objects."""
    _protected.add(holder)


def _abandon() -> None:
    seen.append(None)
    for holder in list(_protected):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))


os.register_at_fork(after_in_child=_abandon)
