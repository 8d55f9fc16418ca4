"""Emulates devices that the machine does not have, and makes plans for them."""

import contextlib
import dataclasses
from types import SimpleNamespace
from unittest import mock

from litecl.target import quirks
from litecl.target.profiles import PROFILES
from support.environment import need
from support.oracle import compile_only


def profile(name, /, **changes):
    return dataclasses.replace(PROFILES[name], **changes)


@contextlib.contextmanager
def emulating(name, /, **changes):
    """Yields the options that emulate a profile with some of its facts changed."""
    with mock.patch.dict(PROFILES, changed=profile(name, **changes)):
        yield {"emulate": "changed"}


def without(quirk):
    """Returns a context in which no device has `quirk`."""
    return mock.patch.object(quirks, "TABLE", [row for row in quirks.TABLE if row.quirk is not quirk])


def _compiled(model, options):
    return compile_only(
        SimpleNamespace(build=lambda: model) if isinstance(model, bytes) else model, **options
    )


def plans_of(model, **options):
    """Returns the plans for a Model or its bytes, without building their programs."""
    delegated = _compiled(model, options)
    return delegated.plans


def skip_unless_runnable(model, **options):
    """Skips if the device under test lacks a feature that the plan needs, as NVIDIA does for some."""
    delegated = _compiled(model, options)
    for plan in delegated.plans:
        if lack := plan.unmet_need(delegated.delegate._delegate.engine.device.info):
            need(False, f"this device lacks {lack}")
