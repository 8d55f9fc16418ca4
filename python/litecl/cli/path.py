"""Implements `litecl path`, which prints the path of the delegate's shared library."""

from __future__ import annotations

import litecl
from litecl.cli.output import Outcome
from litecl.devtools.session import GivenOptions


def path(given: GivenOptions) -> Outcome:
    """Print the library that a host loads as an external delegate."""
    return Outcome({"path": litecl.library_path()}, [litecl.library_path()])
