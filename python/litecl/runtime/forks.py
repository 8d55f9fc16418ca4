"""A driver's threads do not survive `fork`, so a child that touched its objects would hang."""

from __future__ import annotations

import ctypes
import os
from weakref import WeakSet

from litecl.errors import LiteclError

_users: list[int] = []  # the first is the process that started the drivers
_protected: WeakSet[object] = WeakSet()


def is_child() -> bool:
    return bool(_users) and _users[0] != os.getpid()


def require_own_drivers() -> None:
    """Comes before any use of a driver, and before any lock: its holder may have stayed in the parent."""
    if not _users:
        _users.append(os.getpid())
    if _users[0] != os.getpid():
        raise LiteclError(
            "this process was forked from one that had loaded the delegate, and OpenCL does not survive a "
            "fork. Start workers with multiprocessing's spawn or forkserver method, or fork before loading it"
        )


def protect(holder: object) -> None:
    """`holder` has some of a driver's objects, so a child must never free it, not even as it exits."""
    _protected.add(holder)


def _abandon() -> None:
    for holder in list(_protected):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))


os.register_at_fork(after_in_child=_abandon)
