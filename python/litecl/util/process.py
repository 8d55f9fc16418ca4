"""Protects the process around litecl: its signal handlers, their exceptions, and its exit.

The shim does the work, since Python code can be interrupted between any two instructions. Python does not
shut down until each of these calls has returned.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

from litecl.util import forks

P = ParamSpec("P")
R = TypeVar("R")

_library = ctypes.PyDLL(importlib.import_module("litecl._shim").__file__)
_Entry = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)
_uninterrupted = _Entry(("litecl_call_uninterrupted", _library))
_driver = _Entry(("litecl_call_driver", _library))
_as_visitor = _Entry(("litecl_call_as_visitor", _library))
_as_helper = _Entry(("litecl_call_as_helper", _library))


def call_uninterrupted(call: Callable[[], R]) -> R:
    """Makes the call, and only afterwards raises what a signal handler raised during it."""
    return cast("R", _uninterrupted(call))


def call_driver(call: Callable[[], R]) -> R:
    """Makes a call that may start a driver's compiler, and restores the signal handlers that it took."""
    return cast("R", _driver(call))


def call_as_visitor(call: Callable[[], R]) -> R:
    """Makes a daemon thread's call. Shutdown raises SystemExit in it, and never lets the thread go on."""
    return cast("R", _as_visitor(call))


def call_as_helper(call: Callable[[], R]) -> R:
    """Makes a helper thread's call, which is allowed during shutdown while a thread may be waiting for it."""
    return cast("R", _as_helper(call))


def entry_point(function: Callable[P, R]) -> Callable[P, R]:
    """Protects a public function that uses a driver from a forked child, and from a daemon at exit."""
    main, current = threading.main_thread().ident, threading.get_ident

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        if forks.seen:
            forks.require_own_drivers()
        if current() == main:
            return function(*arguments, **keywords)
        return cast("R", _as_visitor(functools.partial(function, *arguments, **keywords)))

    return call
